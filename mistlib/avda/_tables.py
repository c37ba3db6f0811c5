"""Users' tables (arrays, sparse matrices, DataFrames) to the encoder's tensors and back."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from mistlib.avda import _units

MAX_CATEGORIES = 100
ENOUGH_ROWS = 20_000


@dataclass
class Table:
    """A table's columns, and how one domain's numbers are scaled.

    The encoder sees the numbers, then a flag for each column that had gaps, then each category.
    """

    names: list[str] | None
    categories: list[list[str] | None]  # One entry a column; None for numbers.
    gaps: list[int]
    scaling: str
    center: list[float]
    scale: list[float]

    @property
    def shape(self) -> list[int]:
        return [len(self.center) + len(self.gaps) + sum(map(len, filter(None, self.categories)))]

    @property
    def n_features(self) -> int:
        return len(self.categories)

    def encode(self, X: Any, name: str) -> Tensor:
        X = self.aligned(X, name)
        numbers = self.numbers(X, name)
        flags = [np.isnan(numbers[:, self.gaps]), *self.one_hot(X)]
        x = numbers - self.center
        x /= self.scale
        x[np.isnan(x)] = 0
        if self.scaling == "standard":
            parts = [np.arcsinh(x, out=x), *flags]  # Linear near 0; tames outliers and counts.
        else:
            parts = [x.clip(-1e6, 1e6), *(2.0 * flag - 1 for flag in flags)]
        return torch.from_numpy(np.concatenate(parts, 1, dtype=np.float32)).contiguous()

    def decode(self, x: Tensor) -> np.ndarray | pd.DataFrame:
        values = x.double().cpu().numpy()
        numbers, rest = np.split(values, [len(self.center)], 1)
        numbers = np.sinh(numbers) if self.scaling == "standard" else numbers
        columns, rest = iter((numbers * self.scale + self.center).T), rest[:, len(self.gaps) :]
        out = []
        for categories in self.categories:
            if categories is None:
                out.append(next(columns))
            elif categories:
                scores, rest = np.split(rest, [len(categories)], 1)
                out.append(np.array([word or None for word in categories])[scores.argmax(1)])
            else:
                out.append(np.full(len(x), None))
        frame = pd.DataFrame(dict(enumerate(out)))
        return frame.set_axis(self.names, axis=1) if self.names else frame.to_numpy()

    def aligned(self, X: Any, name: str) -> pd.DataFrame:
        """X with the source's columns, in the source's order."""
        if X.ndim != 2:
            raise ValueError(f"{name} must be a table with one row an example, got shape {X.shape}")
        if self.names and (names := column_names(X, name)):
            ours, theirs = set(self.names), set(names)
            missing = [column for column in self.names if column not in theirs]
            extra = [column for column in names if column not in ours]
            if missing or extra:
                raise ValueError(
                    f"{name} must have the source's columns; missing: {missing[:10]}, "
                    f"not in the source: {extra[:10]}"
                )
            return X[self.names]
        if X.shape[1] != len(self.categories):
            raise ValueError(
                f"{name} has {X.shape[1]} features, but AVDA is expecting {len(self.categories)} "
                "features as input, as in the source"
            )
        return pd.DataFrame(X)

    def one_hot(self, X: pd.DataFrame) -> Iterator[np.ndarray]:
        """Flags for each column of categories. A category that is new has none set."""
        for i, categories in enumerate(self.categories):
            if categories:
                words = pd.Index(_words(X.iloc[:, i]), dtype=object)
                codes = pd.Index(categories, dtype=object).get_indexer(words)
                yield codes[:, None] == np.arange(len(categories))

    def numbers(self, X: pd.DataFrame, name: str) -> np.ndarray:
        """The number columns as floats, with NaN for a gap."""
        X = X.iloc[:, [i for i, categories in enumerate(self.categories) if categories is None]]
        if all(isinstance(dtype, np.dtype) and dtype.kind in "buif" for dtype in X.dtypes):
            numbers = X.to_numpy(float)
        else:
            numbers = np.stack([_floats(column, name) for _, column in X.items()], 1)
        if np.isinf(numbers).any():
            row, column = np.argwhere(np.isinf(numbers))[0]
            raise ValueError(
                f"{name} must be finite (NaN marks a gap), but column {X.columns[column]!r} is "
                f"infinite in row {row}"
            )
        return numbers


def fit(
    domains: Sequence[Any],
    names: Sequence[str],
    scaling: str,
    y_source: np.ndarray,
    y_target: np.ndarray,
) -> tuple[list[Table], np.ndarray]:
    """One description a domain, each with its own scale, and the target's likely proportions."""
    source = pd.DataFrame(domains[0])
    table = Table(column_names(domains[0], names[0]), [None] * source.shape[1], [], scaling, [], [])
    frames = [table.aligned(X, name) for X, name in zip(domains, names, strict=True)]
    for i, dtype in enumerate(source.dtypes):
        if not types.is_numeric_dtype(dtype) and _holds_words(source.iloc[:, i], names[0]):
            counts = pd.concat([_words(frame.iloc[:, i]) for frame in frames]).value_counts()
            counts = counts.sort_index().sort_values(ascending=False, kind="stable")
            # A word seen once, such as a row's name, could only be learned by heart.
            table.categories[i] = list(counts[counts > 1].index[:MAX_CATEGORIES])
    if all(categories == [] for categories in table.categories):
        raise ValueError(f"{names[0]} has nothing to learn from: it is all text that never repeats")
    numbers = [table.numbers(frame, name) for frame, name in zip(frames, names, strict=True)]
    table.gaps = np.flatnonzero(np.any([np.isnan(x).any(0) for x in numbers], 0)).tolist()
    # Categories need no scale, but they too tell the proportions.
    rows = _enough(y_source), _enough(y_target)
    columns = [
        np.hstack([x[some], *table.one_hot(X.iloc[some])])
        for x, X, some in zip(numbers, frames, rows, strict=False)
    ]
    units, proportions = _units.standard(columns, y_source[rows[0]], y_target[rows[1]])
    if scaling == "range":
        units = _units.ranged(numbers)
    n = numbers[0].shape[1]
    tables = [replace(table, center=c[:n].tolist(), scale=s[:n].tolist()) for c, s in units]
    return tables, proportions


def _enough(y: np.ndarray) -> np.ndarray:
    """Rows to take statistics from: all of a small table; of a large one, some of each label."""
    chosen = np.random.default_rng(0).random(len(y)) * len(y) < ENOUGH_ROWS
    chosen[pd.Series(y).groupby(y).head(5).index] = True
    return np.flatnonzero(chosen)


def column_names(X: Any, name: str) -> list[str] | None:
    if not isinstance(X, pd.DataFrame) or not all(isinstance(c, str) for c in X.columns):
        return None
    if X.columns.has_duplicates:
        repeated = X.columns[X.columns.duplicated()][0]
        raise ValueError(f"{name} must name each column once, but {repeated!r} is repeated")
    return list(X.columns)


def _holds_words(column: pd.Series, name: str) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if not (types.is_string_dtype(column.dtype) and any(isinstance(v, str) for v in column)):
        return False
    values = column.dropna().astype(object)
    stray = values[pd.to_numeric(values, errors="coerce").isna()]
    if len(stray) < len(values) / 5 and values.nunique() > 20:
        example = f" because of {stray.iloc[0]!r}" if len(stray) else ""
        warnings.warn(
            f"column {column.name!r} of {name} looks like numbers, but is text{example} and so is "
            "read as categories; convert it with pandas.to_numeric, or with astype('category') if "
            "that is meant",
            stacklevel=6,
        )
    return True


def _words(column: pd.Series) -> pd.Series:
    """Categories as text. A gap is the empty word, and 1.0 is the same category as 1."""

    def word(value: Any) -> str:
        if pd.isna(value):
            return ""
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return pd.Series([word(value) for value in column], dtype=object)


def _floats(column: pd.Series, name: str) -> np.ndarray:
    column = column.infer_objects()
    if types.infer_dtype(column) in ("datetime64", "datetime", "date"):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    try:
        return column.astype(object).where(column.notna(), np.nan).to_numpy().astype(float)
    except (TypeError, ValueError) as error:
        raise type(error)(f"column {column.name!r} of {name} must hold numbers: {error}") from None
