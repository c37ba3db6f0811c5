import random
import subprocess
import sys

import nbformat
import pytest
import torch
from nbformat.v4 import new_code_cell, new_notebook

from mistlib import chapters
from mistlib.cli._book import _value

PARAMETERS = 'device = "cpu"\nsteps: int = 2  # how many\nsizes = [\n  1, 2\n]'


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A book of one chapter, in place of the real one."""
    book = tmp_path / "clone" / "book"
    book.mkdir(parents=True)
    (book.parent / "_toc.yml").write_text("format: jb-book\nroot: book/toy\n")
    (book.parent / "_config.yml").write_text("execute: {execute_notebooks: 'off'}\n")
    cells = [
        new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]}),
        new_code_cell("print('answer', end=' ', flush=True)\nprint(84 // steps, sizes)"),
    ]
    profiles = {"gpu": {"steps": 21}, "tiny": {"steps": 1}}
    notebook = new_notebook(cells=cells, metadata={"mistlib": {"profiles": profiles}})
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "", "language": "python"}
    notebook.cells.insert(0, nbformat.v4.new_markdown_cell("# Toy"))
    nbformat.write(notebook, book / "toy.ipynb")
    monkeypatch.setattr(chapters, "_BOOK", book)
    return book / "toy.ipynb"


def last_output(path):
    return "".join(output.text for output in nbformat.read(path, 4).cells[-1].outputs)


def test_run_alone_lists_chapters_and_parameters(cli, toy):
    assert cli("run").out == "toy\n    device = 'cpu'\n    steps = 2\n    sizes = [1, 2]\n"
    assert "device = 'cuda'\n    steps = 21" in cli("run", "--profile", "gpu").out


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["tyo"], "no chapter 'tyo'; the chapters are: toy"),
        (
            ["toy", "-p", "step", "3"],
            "no parameter 'step'; its parameters are: device, steps, sizes",
        ),
        (["toy", "-p", "steps", "many"], "steps takes a value like its default, 2; got 'many'"),
        (["toy", "--profile", "big"], "no profile 'big'; it has: gpu, tiny"),
        (["toy", "--profile", "gpu"], "no such CUDA GPU"),
        (["toy", "-p", "device", "cuda"], "no such CUDA GPU"),
        (["toy", "-p", "device", "xla"], "PyTorch cannot use it here"),
        (["toy", "-p", "device", "gpu"], "must be 'auto', 'cpu' or 'cuda'"),
        (["toy", "-o", "clone/book/toy.ipynb"], "a page of the book itself"),
        (["toy", "-o", "table.csv"], "must end in .ipynb"),
    ],
)
def test_mistakes_stop_before_a_kernel_starts(cli, toy, monkeypatch, args, message):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(chapters, "_execute", lambda *_, **__: pytest.fail("a kernel started"))
    assert message in cli.error("run", *args)


@pytest.mark.parametrize(
    ("text", "default", "value"),
    [
        ("1e4", 5, 10000),
        ("1", 0.5, 1.0),
        ("true", False, True),
        ("007", "a", "007"),
        ("None", 5, None),
        ("3", None, 3),
        ("1,3", [5], [1, 3]),
        ("3", (5, 7), [3]),
        ("mine, js", ["nwj"], ["mine", "js"]),
    ],
)
def test_values_take_the_type_of_the_default(text, default, value):
    assert repr(_value("name", text, default)) == repr(value)


@pytest.mark.parametrize(("text", "default"), [("2.5", 2), ("no", True), ("2", True), ("[1]", 1)])
def test_values_of_another_type_are_refused(text, default):
    with pytest.raises(ValueError, match="like its default"):
        _value("name", text, default)


def test_setup_seeds_and_keeps_to_one_thread(monkeypatch):
    import matplotlib
    import numpy as np

    def draws(seed):
        assert chapters.setup("cpu", seed) == torch.device("cpu")
        return {random.random(), np.random.rand(), torch.rand(()).item()}

    monkeypatch.setattr("os.environ", {})
    threads = torch.get_num_threads()
    with matplotlib.rc_context():
        assert draws(1) == draws(1) and not draws(1) & draws(2)
    assert torch.get_num_threads() == 1
    torch.set_num_threads(threads)


def test_help_imports_nothing_heavy():
    code = "import sys, mistlib.cli as c; c.main([]); print({'numpy', 'torch'} & set(sys.modules))"
    out = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert out.startswith("usage: mistlib") and out.endswith("set()\n")


@pytest.mark.slow
def test_run_takes_values_over_the_profile_and_leaves_the_chapter(cli, toy):
    before = toy.read_bytes()
    values = ["-p", "device", "cpu", "-p", "sizes", "7"]
    run = cli("run", "toy", "--profile", "gpu", *values)
    assert run.out == "answer 4 [7]\nWrote mistlib-toy.ipynb\n"
    assert last_output("mistlib-toy.ipynb") == "answer 4 [7]\n"
    assert "ZeroDivisionError" in cli.error("run", "toy", "-p", "steps", "0", "-o", "a/b.ipynb")
    assert toy.read_bytes() == before
    toy.write_bytes(before.replace(b"print(84 // steps, sizes)", b"import os; os._exit(1)"))
    assert "its kernel died" in cli.error("run", "toy")


@pytest.mark.slow
def test_refresh_is_byte_stable_and_keeps_a_page_that_fails(cli, toy):
    cli("refresh", "toy")
    first = toy.read_bytes()
    cli("refresh")
    assert toy.read_bytes() == first and last_output(toy) == "answer 42 [1, 2]\n"
    toy.write_bytes(broken := first.replace(b"int = 2", b"int = 0"))
    assert "ZeroDivisionError" in cli.error("refresh", "toy")
    assert toy.read_bytes() == broken


@pytest.mark.slow
def test_build_renders_new_outputs_and_leaves_the_sources(cli, toy):
    before, html = toy.read_bytes(), toy.parents[1] / "_build" / "html"
    assert cli("build", "--profile", "tiny").out == f"Open {html / 'index.html'}\n"
    assert "answer 84" in (html / "book/toy.html").read_text()
    assert toy.read_bytes() == before and (html / "index.html").is_file()
