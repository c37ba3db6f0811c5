"""From whatever the user has to clean, shuffled columns, or to an error that says why not."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from mistlib.mi._estimate._variable import Column, row_codes

MIN_ROWS = 20
MAX_COLUMNS = 2000
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_TIMES = ("datetime", "datetime64", "date", "timedelta", "timedelta64", "time", "period")

Tables = dict[str, pd.DataFrame]
Columns = dict[str, list[Column]]


def read(arguments: Mapping[str, Any], notes: list[str]) -> Tables:
    """Return each argument as a table, without the rows in which anything is missing."""
    tables = {name: _table(name, value) for name, value in arguments.items()}
    lengths = {name: len(table) for name, table in tables.items()}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {n}" for name, n in lengths.items())
        raise ValueError(f"the arguments must have the same number of rows, but {sizes}")
    indexes = [v.index for v in arguments.values() if isinstance(v, pd.Series | pd.DataFrame)]
    if any(not i.equals(indexes[0]) and i.isin(indexes[0]).all() for i in indexes[1:]):
        notes.append(
            "The arguments have the same index in different orders. Rows were paired by "
            "position; use sort_index() first to pair them by label."
        )
    n, missing = lengths["x"], np.zeros(lengths["x"], dtype=bool)
    worst = (0, "")
    for name, table in tables.items():
        for label, values in table.items():
            gaps = values.isna().to_numpy()
            missing |= gaps
            worst = max(worst, (int(gaps.sum()), _title(name, label, table)))
    kept = n - int(missing.sum())
    if kept < MIN_ROWS:
        gone = f" complete ones of {n} ({worst[1]} lacks {worst[0]} values)" if kept < n else ""
        raise ValueError(f"too few rows: at least {MIN_ROWS} are needed, got {kept}{gone}")
    if kept == n:
        return tables
    notes.append(f"Dropped {n - kept} of {n} rows because they have missing values.")
    return {name: table[~missing] for name, table in tables.items()}


def rank(tables: Tables, discrete: Any, rng: np.random.Generator, notes: list[str]) -> Columns:
    """Return the columns that vary, without copied rows, in an order that only `rng` decides."""
    stated = _stated(discrete, tables)
    columns: Columns = {}
    for name, table in tables.items():
        made = (
            _column(_title(name, label, table), values, stated.get((name, label)))
            for label, values in table.items()
        )
        columns[name] = [column for column in made if len(column.counts) > 1]
    if not (columns["x"] and columns["y"]):
        return columns
    rows = _shuffled([column for group in columns.values() for column in group], rng)
    copies = _copies(columns, rows)
    if copies.any():
        notes.append(
            f"{copies.sum()} of {len(rows)} rows are repeated: exact copies of other rows. They "
            "were dropped, because a copy would pass for dependence."
        )
        rows = rows[~copies]
        if len(rows) < MIN_ROWS:
            raise ValueError(
                f"too few rows: at least {MIN_ROWS} are needed, got {len(rows)} distinct ones "
                f"and {copies.sum()} repeats of them"
            )
    return {name: [_take(c, rows) for c in group] for name, group in columns.items()}


def _table(name: str, value: Any) -> pd.DataFrame:
    if isinstance(value, list | tuple) and value and all(map(torch.is_tensor, value)):
        value = [item.tolist() for item in value]
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().to_dense()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        value = pd.Series(value).to_frame()
    if not isinstance(value, pd.DataFrame):
        value = _array(name, value)
    if not 0 < value.shape[1] <= MAX_COLUMNS:
        raise ValueError(f"{name} must have 1 to {MAX_COLUMNS} columns, got {value.shape[1]}")
    return value.reset_index(drop=True)


def _array(name: str, value: Any) -> pd.DataFrame:
    if isinstance(value, Mapping):
        return pd.DataFrame({key: pd.Series(column).array for key, column in value.items()})
    if sparse.issparse(value):
        value = value.toarray()
    # As objects, so that a list with numbers and text in it does not all become text.
    array = np.asanyarray(value, dtype=None if hasattr(value, "dtype") else object)
    if array.ndim == 0:
        raise TypeError(
            f"{name} must be an array, tensor, list, Series or DataFrame with one row for each "
            f"observation, got {type(value).__name__}"
        )
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.dtype.kind == "f" and array.dtype not in (np.float32, np.float64):
        array = array.astype(np.float64)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return pd.DataFrame(array.reshape(len(array), int(np.prod(array.shape[1:]))), copy=False)


def _title(name: str, label: Any, table: pd.DataFrame) -> str:
    return name if table.shape[1] == 1 and label == 0 else f"column {label!r} of {name}"


def _stated(discrete: Any, tables: Tables) -> dict[tuple[str, Any], bool]:
    """What `discrete=` says about each column."""
    places = [(name, label) for name, table in tables.items() for label in table.columns]
    flag = bool | np.bool_
    if discrete is None:
        return {}
    if isinstance(discrete, flag):
        return dict.fromkeys(places, bool(discrete))
    if not isinstance(discrete, Mapping):
        several = isinstance(discrete, Iterable) and not isinstance(discrete, str)
        items = list(discrete) if several else [discrete]
        if not items or not all(isinstance(item, flag) for item in items):
            discrete = dict.fromkeys(items, True)
        elif 2 <= len(items) <= len(tables):
            discrete = dict(zip(tables, items, strict=False))
        else:
            raise ValueError(
                f"discrete needs one flag for each of {', '.join(tables)}, got {len(items)}"
            )
    stated: dict[tuple[str, Any], bool] = {}
    for key, value in discrete.items():
        found = [p for p in places if p[1] == key] or [p for p in places if p[0] == key]
        if not found:
            names = [*tables, *(label for _, label in places if isinstance(label, str))]
            raise ValueError(f"discrete names {key!r}, which is none of: {', '.join(names)}")
        if not isinstance(value, flag):
            raise ValueError(f"discrete[{key!r}] must be True or False, got {value!r}")
        stated |= dict.fromkeys(found, bool(value))
    return stated


def _column(title: str, values: pd.Series, discrete: bool | None) -> Column:
    kind = pd.api.types.infer_dtype(values)
    if kind == "complex":
        raise TypeError(f"{title} is complex; give its real and imaginary parts as two columns")
    if kind in ("mixed", "mixed-integer"):
        _refuse_mixture(title, values)
    if kind in _NUMBERS and kind != "integer":
        values = values.astype(np.float64)
        if infinite := int(np.isinf(values).sum()):
            raise ValueError(
                f"{title} has {infinite} infinite value(s) in {len(values)} rows; "
                "drop those rows or mark them as missing"
            )
    ordered = kind in _NUMBERS + _TIMES or kind == "boolean"
    if kind == "categorical":
        ordered = bool(values.cat.ordered)
    elif not ordered:
        values = values.astype(str) if kind.startswith("mixed") else values
    if discrete is False and not ordered:
        raise ValueError(f"{title} holds text or categories, so it cannot be made continuous")
    if values.dtype.kind in "fiu" and isinstance(values.dtype, np.dtype):
        codes = np.unique(values.to_numpy(), return_inverse=True)[1]
    else:
        codes = pd.factorize(values, sort=True)[0]
    counts, n = np.bincount(codes), len(codes)
    if discrete is None:
        repeats = len(counts) <= max(n**0.5, n / 20) and np.mean(counts == 1) <= 0.5
        discrete = repeats or kind not in _NUMBERS + _TIMES
    return Column(title, codes.astype(np.int32), counts, ordered, bool(discrete))


def _refuse_mixture(title: str, values: pd.Series) -> None:
    """Refuse nested rows, and measurements that a stray word would turn into categories."""
    if values.map(pd.api.types.is_list_like).any():
        raise ValueError(
            f"{title} has lists as values; every row must have the same number of plain values"
        )
    numbers = values.map(pd.api.types.is_number).astype(bool)
    if values[numbers].nunique() > max(10, values[~numbers].nunique()):
        raise ValueError(
            f"{title} mixes {numbers.sum()} numbers with {(~numbers).sum()} other value(s), such "
            f"as {values[~numbers].iloc[0]!r}; mark those as missing, or make every value text"
        )


def _shuffled(columns: list[Column], rng: np.random.Generator) -> np.ndarray:
    """Sort the rows by a random hash of their ranks, which forgets the order they came in."""
    keys = np.zeros((2, len(columns[0].codes)), dtype=np.uint64)
    for column in columns:
        ranks = column.centred_ranks
        salt = rng.integers(2**64, size=2 * len(column.codes), dtype=np.uint64)
        # The leading key is the same for a reversed column; the other only breaks its ties.
        keys[0] += salt[ranks][column.codes]
        keys[1] += salt[np.abs(ranks)][column.codes]
    # Equal rows are neighbours now, and a second shuffle parts them.
    return np.lexsort(keys)[rng.permutation(keys.shape[1])]


def _copies(columns: Columns, rows: np.ndarray) -> np.ndarray:
    """Mark rows that repeat an earlier one where rounding or a point mass would not explain it."""
    every = [column for group in columns.values() for column in group]
    finest, none = max(every, key=lambda column: len(column.counts)), np.zeros(len(rows), bool)
    if finest.discrete or len(finest.counts) == len(rows):
        return none
    codes = row_codes(every)[rows]
    shared = finest.counts[finest.codes[rows]]
    rare = shared <= max(min(20, len(rows) / 30), 3 * np.median(finest.counts))
    tied = rare & (shared > 1)
    whole = tied & (np.bincount(codes)[codes] == shared)
    # Ties in the finest column are whole copies far more often than the rest would agree by luck.
    rest = np.bincount(row_codes([column for column in every if column is not finest]))
    luck = ((rest / len(rows)) ** 2).sum()
    if whole.sum() <= (0.8 + 0.2 * luck) * tied.sum() or luck ** (whole.sum() / 2) > 1e-4:
        return none
    return whole & pd.Series(codes).duplicated().to_numpy()


def _take(column: Column, rows: np.ndarray) -> Column:
    """The column at `rows`, turned so that the first is high: a decreasing map changes nothing."""
    codes = column.codes[rows]
    ranks = column.centred_ranks[codes]
    if column.ordered and ranks[np.argmax(ranks != 0)] < 0:
        codes = len(column.counts) - 1 - codes
    return replace(column, codes=codes, counts=np.bincount(codes))
