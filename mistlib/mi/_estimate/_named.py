"""`method="infonce"` and the rest: one estimator of `mistlib.mi`, at modest default settings."""

from math import e, inf, log, pi, sqrt

import numpy as np
import torch
from pyro.distributions import Categorical
from scipy import special, stats
from torch import Tensor

from mistlib.mi._base import MIEstimator
from mistlib.mi._critics import JointCritic, SeparableCritic
from mistlib.mi._direct import KSG, Binning, GaussianCopula
from mistlib.mi._discriminative import FLO, JS, MINE, NWJ, SMILE, TUBA, AlphaTUBA, InfoNCE
from mistlib.mi._estimate._result import Estimate, stderr
from mistlib.mi._estimate._variable import Variable
from mistlib.mi._generative import BA, CLUB, GM, DoE, L1Out
from mistlib.mi._hybrid import PQ, Hybrid
from mistlib.mi._mixtures import (
    conditional_categorical,
    conditional_normal_mixture,
    joint_normal_mixture,
    normal_mixture,
)
from mistlib.mi._training import evaluate_mi, train_mi_estimator

_DIRECT = (KSG, GaussianCopula, Binning)
_CRITICS = (NWJ, MINE, InfoNCE, JS, SMILE, TUBA, AlphaTUBA, FLO)
_ALL = (*_DIRECT, DoE, BA, GM, L1Out, CLUB, *_CRITICS, PQ, Hybrid)
_NAMES = {kind.__name__.lower(): kind for kind in _ALL}
_NAMES |= {"copula": GaussianCopula, "gcmi": GaussianCopula, "αtuba": AlphaTUBA, "binned": Binning}
_MAX_ROWS = 200_000
_BATCH = 128
_STEPS = 1200
_BINS = 16


def find(method: str) -> type[MIEstimator] | None:
    """The estimator called `method`, whatever its case and punctuation; `None` for auto."""
    name = "".join(filter(str.isalnum, method.lower())) if isinstance(method, str) else None
    if name != "auto" and name not in _NAMES:
        names = ", ".join(kind.__name__ for kind in _ALL)
        raise ValueError(f"unknown method {method!r}; the methods are auto, {names}")
    return _NAMES.get(name)


def named(
    kind: type[MIEstimator],
    x: Variable,
    y: Variable,
    device: torch.device,
    rng: np.random.Generator,
) -> Estimate:
    if kind in _DIRECT:
        return _counted(kind, x, y, rng)
    rows, seed = np.arange(min(len(x), _MAX_ROWS)), int(rng.integers(2**31))
    labelled = y.is_label and kind in (DoE, BA, L1Out, CLUB, PQ)
    continuous = kind in (DoE, BA, L1Out, CLUB, GM, Hybrid)
    a = torch.from_numpy(_untied(x, rows, rng) if kind is GM else x.features(rows))
    b = torch.from_numpy(_untied(y, rows, rng) if continuous else y.features(rows))
    b = torch.from_numpy(y.codes[rows, None]) if labelled else b
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        estimator = _build(kind, a.shape[1], b.shape[1], y.codes if labelled else None, device)
    held = len(rows) * 3 // 10
    train = a[held:], b[held:]
    _ = train_mi_estimator(
        estimator.double(),
        train,
        valid_percentage=0.15,
        batch_size=_BATCH,
        max_epochs=int(np.clip(_STEPS * _BATCH / len(train[0]), 2, 200)),
        patience=max(3, 10_000 // len(train[0])),
        lr_annealing=True,
        device=device,
        seed=seed,
    )
    # Larger batches raise the ceiling, and cost little unless every pair needs a density.
    count = min(held // 2, max(6, held // (_BATCH if continuous else 512)))
    values, p_value = _in_batches(estimator, a[:held], b[:held], count, rng)
    size = held // count
    seen = evaluate_mi(estimator, (train[0][:held], train[1][:held]), batch_size=size, seed=seed)
    ceilings = {InfoNCE: log(size), L1Out: log(size), PQ: inf if labelled else log(_BINS)}
    return Estimate(
        kind.__name__ + ("" if isinstance(estimator, kind) else ", with a learned H(y)"),
        float(values.mean()),
        values,
        p_value,
        shortfall=max(0.0, seen - float(values.mean())),
        ceiling=ceilings.get(kind, inf),
    )


def _counted(
    kind: type[MIEstimator], x: Variable, y: Variable, rng: np.random.Generator
) -> Estimate:
    """The value on all rows, and its noise from disjoint parts (Holmes and Nemenman, 2019)."""
    width = x.width + y.width
    # Beyond a few dimensions, finding neighbours takes time that grows as the square of the rows.
    rows = np.arange(min(len(x), 10_000 if kind is KSG and width > 4 else 10**8 // (5 * width)))
    a, b = torch.from_numpy(x.features(rows)), torch.from_numpy(y.features(rows))
    bins = int(np.clip(sqrt(len(rows) / 10), 2, _BINS))  # ten rows or more for each pair of bins
    if x.discrete and y.discrete:  # a table of counts needs no coarser cells
        bins = max(bins, min(_BINS, int(max(x.codes.max(), y.codes.max())) + 1))
    estimator = Binning(n_bins=bins) if kind is Binning else kind()
    least = 6 + (width if kind is GaussianCopula else 0)
    if len(rows) < 2 * least:
        raise ValueError(
            f"too few rows: {kind.__name__} needs {2 * least} for {width} columns, got {len(rows)}"
        )
    value = float(estimator.mutual_information(a, b))
    parts, p_value = _in_batches(estimator, a, b, int(np.clip(len(a) // (5 * least), 2, 10)), rng)
    # The parts are a tenth of the rows at the least: over three doublings.
    doublings = np.log2(len(parts))
    binned = kind is Binning and not (y.is_label and y.codes.max() < bins)
    return Estimate(
        kind.__name__,
        value,
        parts,
        p_value,
        rise=(value - parts.mean()) / doublings,
        rise_stderr=stderr(parts) / doublings,
        ceiling=log(bins) if binned else inf,
    )


def _in_batches(
    estimator: MIEstimator, x: Tensor, y: Tensor, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Each batch's estimate, and a p-value from comparing it with that of the batch shuffled."""
    real, shuffled = np.array(
        [
            [
                evaluate_mi(estimator, (a, c), batch_size=len(a))
                for c in (b, b[rng.permutation(len(b))])
            ]
            for a, b in zip(x.tensor_split(count), y.tensor_split(count), strict=True)
        ]
    ).T
    gain = real - shuffled
    return real, float(stats.t.sf(gain.mean() / (stderr(gain) + 1e-9), count - 1))


def _untied(variable: Variable, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Normal scores with ties broken at random: the same information, but with a density."""
    columns = []
    for column in variable.columns:
        top, codes = column.counts.cumsum(), column.codes[rows]
        share = np.where(column.counts[codes] > 1, rng.uniform(1e-9, 1, len(rows)), 0.5)
        columns.append(special.ndtri((top[codes] - share * column.counts[codes]) / top[-1]))
    return np.column_stack(columns)


def _build(
    kind: type, dx: int, dy: int, labels: np.ndarray | None, device: torch.device
) -> MIEstimator:
    if kind in _CRITICS:
        return kind(SeparableCritic(dx, dy))
    if labels is not None:
        share = torch.tensor(np.bincount(labels) / len(labels), device=device)
        if kind is PQ:
            return PQ(dx, 1, n_bins=len(share), quantizer=torch.flatten)
        classifier = conditional_categorical(len(share), dx)
        if kind is BA:
            return BA(classifier, torch.special.entr(share).sum())
        return DoE(classifier, Categorical(share)) if kind is DoE else kind(classifier)
    if kind is PQ:
        return PQ(dx, dy, n_bins=_BINS)
    if kind is GM:
        joint = joint_normal_mixture({"x": dx, "y": dy})
        return GM(joint, q_X=normal_mixture(dx), q_Y=normal_mixture(dy))
    # A full covariance has dy squared entries for the network to predict.
    shape: dict = {"n_components": 4, "covariance": "full" if dy <= 5 else "diagonal"}
    q = conditional_normal_mixture(dy, dx, **shape)
    if kind in (L1Out, CLUB):
        return kind(q, neg_samples=-1 if dy <= 5 else 32)
    if kind is BA and dy == 1:
        return BA(q, log(2 * pi * e) / 2)  # normal scores have a known entropy
    doe = DoE(q, normal_mixture(dy, **shape))
    return Hybrid(doe, InfoNCE(JointCritic(dx, dy), neg_samples=4)) if kind is Hybrid else doe
