"""Doing the runs that a file still lacks: here, in several processes, or on a cluster."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from mistlib._device import resolve_device
from mistlib.avda._recipe import NAMES
from mistlib.reproduce import _experiment
from mistlib.reproduce._plan import plan
from mistlib.results import _append

_Row = dict[str, Any]
_KEY = ["task", "variant", "shots", "seed", "recipe", "settings", "data"]
_RESULTS = [
    *("status", "validation_accuracy", "validation_log_loss", "test_accuracy", "seconds"),
    *("cpu_seconds", "peak_mb", "version", "torch", "hardware", "message"),
]


def run(
    table: str,
    *,
    seeds: int = 5,
    shots: int | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    out: str | os.PathLike[str] = "mistlib-runs.csv",
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Do the runs of a table that ``out`` lacks, and return the table's rows.

    Each run is added to ``out`` as it ends, so the job can be killed at any moment and started
    again. A run that fails gets a row with the ``status`` ``"failed"`` and a ``message``; the next
    call tries it again, and keeps that row too. Rows made with other settings or other data stay
    in the file, but are neither counted as done nor returned.

    Args:
        table: ``"table1"``, ``"table2"``, ``"ablations"`` or ``"baselines"``.
        seeds: Runs a cell, with seeds from 0. A seed draws the weights, the target's labelled
            rows and, in Table 1, the 2,000 source images.
        shots: Only the cells with this many target labels a class.
        jobs: How many runs go on at once on this machine.
        scheduler: The address of a Dask scheduler, whose workers then do the runs. They need
            mistlib and the data, and one thread each (``--nthreads 1``).
        out: The CSV file. Tables may share one, and then share their common runs.
        device: ``"auto"``, ``"cpu"`` or ``"cuda"``.
        settings: Changes to the recipes, such as ``{"steps": 4000}``.
        progress: Whether to show the runs done and the time left.
    """
    runs, out = plan(table, seeds, shots), Path(out)
    if unknown := sorted(set(settings or ()) - set(NAMES)):
        raise ValueError(f"settings must be among {', '.join(NAMES)}; got {unknown}")
    if not out.parent.is_dir():
        raise FileNotFoundError(f"cannot write {out.name}: there is no folder {out.parent}")
    if scheduler is None:
        resolve_device(device)
    stored = _read(out)
    _experiment.forget()
    try:
        # Task by task, so that each data set is read once.
        known = {run: _experiment.identity(run, settings or {}) for run in sorted(runs)}
        wanted = [known[run] for run in runs]
        done = set(stored.loc[stored["status"] == "ok", _KEY].itertuples(index=False, name=None))
        todo = [row for row in wanted if tuple(row[name] for name in _KEY) not in done]
        rows = _on_cluster(todo, device, scheduler) if scheduler else _here(todo, device, jobs)
        counts = {"total": len(wanted), "initial": len(wanted) - len(todo)}
        for row in tqdm(rows, table, unit="run", smoothing=0, disable=not progress, **counts):
            _append(out, dict.fromkeys(_KEY + _RESULTS) | row)
    finally:
        _experiment.forget()
    return pd.DataFrame(wanted).merge(_read(out), on=_KEY)


def _read(path: Path) -> pd.DataFrame:
    if not path.exists() or not path.stat().st_size:
        return pd.DataFrame(columns=_KEY + _RESULTS)
    try:
        rows = pd.read_csv(path, dtype={"version": str})
        if missing := [name for name in _KEY + _RESULTS if name not in rows]:
            raise ValueError(f"it has no column {missing[0]!r}")
    except ValueError as error:
        raise ValueError(
            f"{path} is not a file of runs as the runner writes it (UTF-8, commas): "
            f"{str(error).strip()}. It was left as it is; name another file"
        ) from None
    return rows


def _here(todo: Sequence[_Row], device: str, jobs: int) -> Iterator[_Row]:
    parallel = Parallel(jobs, return_as="generator_unordered", batch_size=1)
    yield from parallel(delayed(_experiment.execute)(row, device) for row in todo)


def _on_cluster(todo: Sequence[_Row], device: str, scheduler: str) -> Iterator[_Row]:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise ImportError("a scheduler needs Dask: install mistlib's extra 'cluster'") from None
    with Client(scheduler, set_as_default=False) as client:
        rows = {client.submit(_experiment.execute, row, device, pure=False): row for row in todo}
        for future in as_completed(rows, loop=client.loop):
            error = future.exception()  # The run killed its workers, or they lack mistlib.
            yield _experiment.failure(rows[future], error) if error else future.result()
