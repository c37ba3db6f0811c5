"""KSG, where the dimension is low enough to rely on it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mistlib.mi._direct import KSG
from mistlib.mi._estimate._sample import Problem, Sample
from mistlib.mi._estimate._variable import Variable

_MAX_DIMENSION = 4
_MAX_GROUPS = 20
_EVERY = slice(None)

_Features = np.ndarray | slice


def is_small(x: Variable, y: Variable) -> bool:
    """Whether KSG suits all the columns at once."""
    width = x.width + (1 if y.is_label else y.width)
    few = len(x.columns + y.columns) <= _MAX_DIMENSION and width <= 12
    return few and not (x.discrete and y.discrete)


def neighbours(
    x: Variable, y: Variable, limit: int, i: _Features = _EVERY, j: _Features = _EVERY
) -> np.ndarray:
    """KSG's term for each of the first rows, from the features `i` of x and `j` of y."""
    rows = np.arange(min(len(x), limit))
    # Labels are set far apart, so that a row's neighbours share its label.
    b = 20.0 * y.codes[rows, None] if y.is_label else y.features(rows)[:, j]
    return KSG()._rows(x.features(rows)[:, i], b)


def counter(problem: Problem) -> Callable[[int], np.ndarray] | None:
    """A function from a number of rows to their terms, if KSG suits the data or its groups.

    The information of independent groups of features adds up. They are found on the choosing
    rows, which are never scored.
    """
    x, y = problem.x, problem.y
    if is_small(x, y):
        return partial(neighbours, x, y)
    if x.discrete and y.discrete or len(problem.choosing) < 250:
        return None
    groups = Sample(problem, problem.choosing, 10_000).blocks()
    sizes = [len(i) + (1 if y.is_label else len(j)) for i, j in groups]
    if not 0 < len(groups) <= (1 if y.is_label else _MAX_GROUPS) or max(sizes) > _MAX_DIMENSION:
        return None
    return lambda limit: np.sum([neighbours(x, y, limit, i, j) for i, j in groups], axis=0)
