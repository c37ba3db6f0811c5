"""Work on a clone of the book: store new outputs in it, or run all of it and render that."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed
from tqdm import tqdm

from mistlib import chapters
from mistlib._files import write_atomically

_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
_LANGUAGE = {"file_extension": ".py", "name": "python", "pygments_lexer": "ipython3"}


def refresh(names: Sequence[str], jobs: int) -> None:
    """Rerun the named pages, or all of them, in place. A page that fails stays as it was."""
    _root()
    pages = chapters._pages()
    names = [Path(name).stem for name in names] or list(pages)
    if unknown := [name for name in names if name not in pages]:
        raise ValueError(f"there is no page {unknown[0]!r}; the pages are: {', '.join(pages)}")
    _run_all({name: partial(_rerun, pages[name], {}) for name in names}, jobs)


def build(profile: str | None, jobs: int) -> Path:
    """Run a copy of every page under ``_build/``, render the copy, and return its first page."""
    root = _root()
    changes = {name: chapters._changes(name, {}, profile) for name in chapters.names()}
    copy = root / "_build" / "run"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(root / "book", copy / "book")
    for file in ("_config.yml", "_toc.yml"):
        shutil.copy(root / file, copy)
    tasks = {
        name: partial(_rerun, copy / page.relative_to(root), changes.get(name, {}))
        for name, page in chapters._pages().items()
    }
    _run_all(tasks, jobs)
    print("Rendering the pages", file=sys.stderr)
    jupyter_book = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()"]
    arguments = ["build", "--quiet", "--all", str(copy), "--path-output", str(root)]
    if subprocess.run([*jupyter_book, *arguments], stdout=subprocess.DEVNULL).returncode:
        raise RuntimeError(f"Jupyter Book could not render {copy}")
    return root / "_build" / "html" / "index.html"


def _root() -> Path:
    root = chapters._BOOK.parent
    if not (root / "_toc.yml").is_file():
        raise RuntimeError(
            "this command works on a clone of mistlib, installed with pip install -e"
        )
    return root


def _run_all(tasks: Mapping[str, Callable[[], None]], jobs: int) -> None:
    """Run every task, whatever becomes of the others, and then raise the failures."""
    failures = []
    pool = Parallel(min(jobs, len(tasks)), return_as="generator_unordered", batch_size=1)
    finished = pool(delayed(_attempt)(name, task) for name, task in tasks.items())
    for line, failure in tqdm(finished, total=len(tasks), unit="page", disable=None):
        tqdm.write(line, file=sys.stderr)
        failures += [failure] if failure else []
    if failures:
        raise RuntimeError("; ".join(failures))


def _attempt(name: str, task: Callable[[], None]) -> tuple[str, str | None]:
    sys.stderr.write(f"{name}: started\n")  # in one piece, as other processes write too
    start = time.perf_counter()
    try:
        task()
    except RuntimeError as error:
        return f"{name}: failed", str(error)
    return f"{name}: done in {time.perf_counter() - start:.0f} s", None


def _rerun(page: Path, changes: dict[str, Any]) -> None:
    """Replace the page's outputs. It runs in an empty folder, as a downloaded copy would."""
    import nbformat

    folder = tempfile.mkdtemp(prefix="mistlib-")
    output = Path(folder) / page.name
    chapters._execute(page, output, changes, cwd=folder)  # a failure keeps the folder, to be read
    notebook = nbformat.read(output, as_version=4)
    shutil.rmtree(folder)
    _strip(notebook)
    write_atomically(page, (nbformat.writes(notebook) + "\n").encode())


def _strip(notebook: Any) -> None:
    """Drop all that differs between two runs with the same results."""
    for key in ("papermill", "widgets", "jupytext"):
        notebook.metadata.pop(key, None)
    notebook.metadata.update(kernelspec=_KERNEL, language_info=_LANGUAGE)
    for cell in notebook.cells:
        for key in ("papermill", "execution", "lines_to_next_cell"):
            cell.metadata.pop(key, None)
        if not cell.metadata.get("tags"):
            cell.metadata.pop("tags", None)
        if cell.cell_type == "code":
            # The kernel cuts printed text into pieces by the clock.
            joined: list[Any] = []
            for output in cell.outputs:
                if (
                    output.output_type == "stream"
                    and joined
                    and joined[-1].get("name") == output.name
                ):
                    joined[-1].text += output.text
                else:
                    joined.append(output)
            cell.outputs = joined
