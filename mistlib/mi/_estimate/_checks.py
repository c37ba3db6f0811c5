"""Looks at the data that do not rest on the chosen model."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from mistlib.mi._estimate._variable import Column, Variable

_ROWS = 5000


def permutation_test(x: Variable, y: Variable, rng: np.random.Generator) -> float:
    """The p-value of the summed squared correlations: the strongest test of a weak trend."""
    rows = np.arange(min(len(x), 20_000))
    a, b = (v.features(rows) for v in (x, y))
    a, b = ((v - v.mean(0)) / np.maximum(v.std(0), 1e-9) for v in (a, b))
    work = a.shape[1] * b.shape[1]
    a, b = a[: max(200, 10**7 // work)], b[: max(200, 10**7 // work)]
    count = 999 if len(a) * work <= 10**6 else 199
    seen = np.square(a.T @ b).sum() * (1 - 1e-9)
    above = sum(np.square(a.T @ b[rng.permutation(len(b))]).sum() >= seen for _ in range(count))
    return (1 + int(above)) / (1 + count)


def determined(source: Variable, target: Variable) -> str | None:
    """The name of a continuous column of `target` that is a function of `source`, if any.

    For a function, a row's nearest neighbour in the source is as much nearer in the target than
    its eighth is. With noise, both are about as far.
    """
    columns = [column for column in target.columns if not column.discrete][:200]
    if not columns or len(source) < 50:
        twins = {c.codes.tobytes() for c in source.columns}
        return next((c.name for c in columns if c.codes.tobytes() in twins), None)
    values = np.column_stack([_ranks(column) for column in columns])
    for points in _subspaces(source):
        distance, near = KDTree(points).query(points, [2, 9])
        change = np.abs(values[near] - values[:, None])
        change = np.minimum(change, np.quantile(change[:, 1], 0.98, axis=0)).mean(0)  # jumps
        shrink = distance[:, 0].mean() / max(distance[:, 1].mean(), 1e-9)
        found = change[0] < shrink ** (1 - 0.35 / points.shape[1]) * change[1]
        if found.any():
            return columns[int(found.argmax())].name
    return None


def _ranks(column: Column) -> np.ndarray:
    return column.centred_ranks[column.codes[:_ROWS]] / len(column.codes)


def _subspaces(source: Variable) -> Iterator[np.ndarray]:
    ranks = [_ranks(column) for column in source.columns if not column.discrete][:200]
    yield from (column[:, None] for column in ranks)
    if ranks and 1 < len(source.columns) <= 3:
        yield np.column_stack([_ranks(column) for column in source.columns])


def linearly_determined(source: pd.DataFrame, target: pd.DataFrame) -> bool:
    """Whether a continuous column of `target` is linear in `source`, which ranks would blur."""

    def numbers(table: pd.DataFrame) -> np.ndarray:
        table = table.iloc[:_ROWS].select_dtypes("number", exclude="timedelta")
        values = table.loc[:, (table.nunique() > len(table) / 2).to_numpy()].to_numpy(float)
        values = values / np.abs(values).max(0, initial=0)
        return values - np.median(values, axis=0)

    a, b = numbers(source), numbers(target)
    if not a.size or not b.size or len(a) < 2 * (a.shape[1] + b.shape[1]):
        return False
    design = np.column_stack([a, np.ones(len(a))])
    residual = b - design @ np.linalg.lstsq(design, b, rcond=None)[0]
    return bool((np.abs(residual).max(0) < 1e-4 * np.median(np.abs(b), axis=0)).any())
