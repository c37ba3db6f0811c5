"""Variables as ranks, so that units, outliers and monotone maps cannot matter."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special


@dataclass
class Column:
    """One column: the rank of each row's value among the distinct values, and their counts."""

    name: str
    codes: np.ndarray
    counts: np.ndarray
    ordered: bool
    discrete: bool

    @property
    def centred_ranks(self) -> np.ndarray:
        """Twice each value's mean rank, centred: whole numbers that reversing only negates."""
        return 2 * self.counts.cumsum() - self.counts - len(self.codes)

    def normal_scores(self) -> np.ndarray:
        ranks = self.centred_ranks
        scores = -np.sign(ranks) * special.ndtri(0.5 - np.abs(ranks) / (2 * len(self.codes)))
        scores = scores[self.codes]
        return (scores - scores.mean()) / scores.std()

    def frequent(self, limit: int) -> np.ndarray:
        """The values, `limit` at most, that deserve an indicator: categories and point masses."""
        levels = len(self.counts)
        if levels == 2:
            return np.arange(0 if self.ordered else 1)
        n = len(self.codes)
        each = not self.ordered or (self.discrete and levels <= min(limit, 32, n / 50))
        size = int((self.counts >= (2 if each else max(5, n / 20))).sum())
        return np.argsort(-self.counts, kind="stable")[: max(min(size, limit), not self.ordered)]


def row_codes(columns: Sequence[Column]) -> np.ndarray:
    """Number the distinct rows of some columns from 0."""
    codes = np.zeros(len(columns[0].codes), dtype=np.int64)
    for column in columns:
        codes = np.unique(codes * len(column.counts) + column.codes, return_inverse=True)[1]
        if codes.max() + 1 == len(codes):
            break
    return codes


class Variable:
    """The columns of x or y, and the features that models see: normal scores, then indicators."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = list(columns)
        self.discrete = all(column.discrete for column in columns)
        ordered = [column for column in columns if column.ordered]
        self.scores = np.empty((len(columns[0].codes), len(ordered)), dtype=np.float32)
        for j, column in enumerate(ordered):
            self.scores[:, j] = column.normal_scores()
        self._marks = [(column, column.frequent(max(8, 512 // len(columns)))) for column in columns]
        self.dimension = sum(1 if c.ordered else len(values) for c, values in self._marks)
        self.width = len(ordered) + sum(len(values) for _, values in self._marks)

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def codes(self) -> np.ndarray:
        return row_codes(self.columns)

    @cached_property
    def is_label(self) -> bool:
        """Whether the distinct rows are few enough to sum over."""
        return self.discrete and bool(self.codes.max() < min(2048, len(self) / 2))

    def features(self, rows: np.ndarray) -> np.ndarray:
        """Return an array of shape ``(len(rows), width)``."""
        marks = [c.codes[rows, None] == values for c, values in self._marks if len(values)]
        return np.hstack([self.scores[rows], *(2 * mark for mark in marks)], dtype=np.float64)
