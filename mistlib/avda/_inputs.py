"""The arguments of ``fit``, checked and sorted into source rows, target rows and their labels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.utils.validation import column_or_1d

MAX_SPARSE_CELLS = 250_000_000


class Domains(NamedTuple):
    """`rows` and `names` hold the source and, if there is one, the target. A gap in y is -1."""

    rows: list[Any]
    names: list[str]
    classes: np.ndarray
    y_source: np.ndarray
    y_target: np.ndarray


def domains(
    X: Any, y: Any, X_target: Any, y_target: Any, sample_domain: Any, unlabeled: Any
) -> Domains:
    if y is None:
        raise ValueError("AVDA requires y to be passed, but the target y is None")
    X, names, label_name = rows(X, "X"), ["X", "X_target"], "y_target"
    y = labels(y, "y", len(X), "X")
    if sample_domain is not None:
        if X_target is not None or y_target is not None:
            raise ValueError("give either sample_domain or X_target and y_target, not both")
        target = is_target(sample_domain, len(X))
        if target.all():
            raise ValueError("the source is empty: sample_domain is negative for every row")
        if target.any():
            X_target, y_target = X[target], y[target]
        X, y, names, label_name = X[~target], y[~target], ["X", "X"], "y"
    elif X_target is not None:
        X_target = rows(X_target, "X_target")
        y_target = [None] * len(X_target) if y_target is None else y_target
        y_target = labels(y_target, "y_target", len(X_target), "X_target")
    elif y_target is not None:
        raise ValueError("y_target was given without X_target")
    classes = _classes(y)
    y = indices(y, classes, "y")
    if X_target is None:
        return Domains([X], names[:1], classes, y, y[:0])
    if unlabeled is None:
        _refuse_ambiguous(y_target, classes, label_name)
    y_target = known(y_target, len(y_target), classes, unlabeled, name="y_target")
    return Domains([X, X_target], names, classes, y, indices(y_target, classes, label_name))


def rows(X: Any, name: str) -> Any:
    """X as a DataFrame or a dense array that has rows and at least two axes."""
    if sparse.issparse(X):
        if np.prod(X.shape, dtype=float) > MAX_SPARSE_CELLS:
            raise ValueError(
                f"{name} is sparse with shape {X.shape}, and at most {MAX_SPARSE_CELLS:,} cells "
                "can be made dense; reduce its columns first, with TruncatedSVD for example"
            )
        X = X.toarray()
    elif isinstance(X, torch.Tensor):
        X = X.detach().to_dense().cpu()
        X = (X.float() if X.dtype == torch.bfloat16 else X).numpy()
    elif isinstance(X, np.ma.MaskedArray) and X.dtype.kind in "buif":
        X = np.ma.filled(X.astype(float), np.nan)
    elif not isinstance(X, pd.DataFrame):
        try:
            array = np.asarray(X)
        except ValueError:
            raise ValueError(f"the rows of {name} must all have the same shape") from None
        X = np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
    if X.ndim and not len(X):
        raise ValueError(f"{name} is empty: it has shape {X.shape}, and needs at least one row")
    if X.ndim < 2:
        raise ValueError(
            f"{name} must be a table or a stack of images, got shape {X.shape}. Reshape your data: "
            "one feature is X.reshape(-1, 1), and one row is X.reshape(1, -1)"
        )
    if not X.shape[1]:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required."
        )
    if any(d.kind == "c" for d in (X.dtypes if isinstance(X, pd.DataFrame) else [X.dtype])):
        raise ValueError(f"Complex data not supported: {name} must hold real numbers")
    return X


def labels(y: Any, name: str, n: int, rows_name: str) -> np.ndarray:
    """One Python object a row, so that no label is turned into another type to suit the rest."""
    y = y.cpu().numpy() if isinstance(y, torch.Tensor) else y
    if isinstance(y, pd.Series | pd.Index | pd.Categorical):
        y = y.astype(object)
    y = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y).astype(object)
    if y.ndim == 2 and y.shape[1] == 1:
        y = column_or_1d(y, warn=True)
    if y.ndim != 1:
        raise ValueError(f"{name} should be a 1d array, one label a row; got shape {y.shape}")
    if len(y) != n:
        raise ValueError(
            f"{name} must have one entry for each of the {n} rows of {rows_name}, got {len(y)}"
        )
    return y


def known(
    y: Any, n: int, classes: np.ndarray, unlabeled: Any, rows_name: str = "X", name: str = "y"
) -> np.ndarray:
    """The labels, with None in place of every mark of a row that has none."""
    if np.ndim(unlabeled):
        raise ValueError(f"unlabeled must be one value, such as -1 or '?', got {unlabeled!r}")
    y = labels(y, name, n, rows_name)
    y[pd.isna(y)] = None
    # NumPy turns -1 and NaN into text when they are put in an array of strings.
    markers = [-1, "-1", "nan"] if unlabeled is None else [unlabeled, str(unlabeled)]
    for marker in markers:
        if pd.isna(marker):
            continue
        if marker not in classes.tolist() or (name == "y_target" and unlabeled is not None):
            y[y == marker] = None
    return y


def is_target(sample_domain: Any, n: int) -> np.ndarray:
    """skada's convention: negative numbers mark the target."""
    values = np.asarray(sample_domain)
    if values.shape != (n,) or values.dtype.kind not in "iuf" or np.isnan(values).any():
        raise ValueError(
            f"sample_domain must have one number for each of the {n} rows, negative for the "
            f"target; got {values.dtype} of shape {values.shape}"
        )
    return values < 0


def indices(y: np.ndarray, classes: np.ndarray, name: str) -> np.ndarray:
    """Each label's place among the classes, and -1 where it is missing."""
    place = {label: k for k, label in enumerate(classes.tolist())}
    given = ~pd.isna(y)
    if unknown := [label for label in pd.unique(y[given]) if label not in place]:
        raise ValueError(
            f"{name} has labels that the source lacks: {unknown[:10]}; the classes are "
            f"{list(place)[:20]}. Mark a row with no label by None, or name a marker in unlabeled="
        )
    out = np.full(len(y), -1)
    out[given] = [place[label] for label in y[given]]
    return out


def _classes(y: np.ndarray) -> np.ndarray:
    if missing := pd.isna(y).sum():
        raise ValueError(f"y must label every source row, but {missing} are None or NaN")
    try:
        classes = np.array(sorted(set(y)))
    except TypeError:
        kinds = sorted({type(label).__name__ for label in y})
        raise ValueError(f"y must hold labels of one type, got {' and '.join(kinds)}") from None
    if (
        classes.dtype.kind == "f"
        and not (np.isfinite(classes) & (classes == classes.round())).all()
    ):
        raise ValueError(
            "Unknown label type: y must hold classes, got continuous or infinite values"
        )
    if classes.dtype.kind not in "buifU":
        raise ValueError(f"y must hold strings, booleans or integers, got {type(y[0]).__name__}")
    if len(classes) < 2:
        raise ValueError(f"y must have two classes or more, got one class: {classes[0].item()!r}")
    return classes


def _refuse_ambiguous(y: np.ndarray, classes: np.ndarray, name: str) -> None:
    if {-1, "-1"} & {*classes.tolist()} and not pd.isna(y).any():
        share = np.mean((y == -1) | (y == "-1"))
        if share > 0.5:
            raise ValueError(
                f"-1 is a source class, and {share:.0%} of the target labels in {name} are -1, "
                "so it may also mean 'no label'. Say which: unlabeled=-1 if it does, "
                "unlabeled=float('nan') if it is the class, or use another marker"
            )
