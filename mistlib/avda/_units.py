"""A centre and a scale for each column of each domain, under which the classes line up.

Standardising each domain by itself undoes a change of units. But a change in the classes'
proportions also moves a column's mean and spread, and undoing that puts rows in the wrong class.
So the target is matched to the source *reweighted to the target's proportions*, and those are
taken to differ from the source's only on good evidence.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

MAX_COLUMNS = 32  # The proportions are judged on the columns that tell most about the class,
MAX_ROWS = 1000  # and on about this many rows of each domain.
CHANGED = 12.0  # A chi-square with two degrees of freedom passes this once in 400 times.


class Units(NamedTuple):
    center: np.ndarray
    scale: np.ndarray


def ranged(domains: Sequence[np.ndarray]) -> list[Units]:
    """Units that map each domain's columns to [-1, 1]. A gap is NaN."""
    units: list[Units] = []
    for x in domains:
        low, high = np.fmin.reduce(x, 0), np.fmax.reduce(x, 0)
        constant = units[0] if units else (np.nan_to_num(low), np.ones_like(low))
        units.append(Units(*np.where(high > low, [(high + low) / 2, (high - low) / 2], constant)))
    return units


def standard(
    domains: Sequence[np.ndarray], y_source: np.ndarray, y_target: np.ndarray
) -> tuple[list[Units], np.ndarray]:
    """Units that standardise the source and match the target to it, and the target's proportions.

    A gap is NaN, and a row with no label has -1.
    """
    pi = _tensor(np.bincount(y_source) / len(y_source))
    x_s, units = _standardized(domains[0])
    if len(domains) == 1:
        return [units], pi.numpy()
    x_t, own = _standardized(domains[1])
    varies_s, varies_t = ((x > 0).any(0) for x in (x_s, x_t))
    # A column that varies only in the source has no scale of its own in the target.
    center, scale = np.where(varies_s & ~varies_t, units, own)
    if len(both := np.flatnonzero(varies_s & varies_t)):
        x_s, x_t = x_s[:, both], x_t[:, both]
        offset, ratio = (own.center - units.center) / units.scale, own.scale / units.scale
        moments = _Moments.of(x_s, y_source, x_t, offset[both], ratio[both])
        pi = _proportions(moments, x_s, y_source, x_t, y_target)
        mean, sd = (value.numpy() for value in moments.expected(pi))
        scale[both] /= sd
        center[both] -= mean * scale[both]
        # Small differences are noise, unless most columns show one: the median of noise is 1.4.
        if np.median(surprise := moments.surprise(pi).numpy()) < 1.4 + 10 / len(both) ** 0.5:
            same = both[surprise < CHANGED]
            center[same], scale[same] = units.center[same], units.scale[same]
    return [units, Units(center, scale)], pi.numpy()


def _standardized(x: np.ndarray) -> tuple[np.ndarray, Units]:
    """The columns with mean 0 and variance 1, leaving wild values out as gaps."""
    n = np.maximum(np.isfinite(x).sum(0), 1)
    tail = (n - 1) // 100 + (n >= 20)
    low, high = np.nan_to_num(np.take_along_axis(np.sort(x, 0), np.stack([tail, n - 1 - tail]), 0))
    span = np.where(high > low, high - low, 1)
    x = (x - low) / span
    x[(high > low) & ((x < -2) | (x > 3))] = np.nan
    x -= (mean := _mean(x))
    sd = np.sqrt(_mean(x**2))
    sd[sd == 0] = 1
    return np.divide(x, sd, out=x), Units(low + span * mean, span * sd)


def _mean(x: np.ndarray) -> np.ndarray:
    """Each column's mean without its gaps, or 0 if it has nothing else."""
    known = ~np.isnan(x)
    return x.sum(0, where=known) / np.maximum(known.sum(0), 1)


class _Moments(NamedTuple):
    """The source's classes and the whole target, in the source's standard deviations."""

    class_size: Tensor  # (K,)
    class_mean: Tensor  # (K, columns)
    class_square: Tensor  # (K, columns)
    n: Tensor  # The target's rows without a gap. This and the rest have one number a column.
    mean: Tensor
    sd: Tensor
    kurtosis: Tensor

    @classmethod
    def of(
        cls, x_s: np.ndarray, y: np.ndarray, x_t: np.ndarray, mean: np.ndarray, sd: np.ndarray
    ) -> "_Moments":
        sizes = np.bincount(y)
        by_class = np.array(
            [(_mean(x), _mean(x**2)) for x in (x_s[y == k] for k in range(len(sizes)))]
        )
        kurtosis = np.maximum(*(_mean(np.square(x**2)) for x in (x_s, x_t))).clip(min=2)
        values = sizes, by_class[:, 0], by_class[:, 1], np.isfinite(x_t).sum(0), mean, sd, kurtosis
        return cls(*map(_tensor, values))

    def expected(self, pi: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation that the source would have with these proportions."""
        mean = pi @ self.class_mean
        return mean, (pi @ self.class_square - mean**2).clamp(min=1e-4).sqrt()

    def surprise(self, pi: Tensor) -> Tensor:
        """For each column, a chi-square for: only the proportions changed, and they are `pi`."""
        mean, sd = self.expected(pi)
        noise = 1 / self.n + 1 / self.class_size.sum()
        location, spread = (self.mean - mean) / sd, (self.sd / sd).log()
        return (location**2 + spread**2 * 4 / (self.kurtosis - 1)) / noise


def _proportions(
    moments: _Moments, x_s: np.ndarray, y_s: np.ndarray, x_t: np.ndarray, y_t: np.ndarray
) -> Tensor:
    """The target's class proportions: the source's, unless others explain the target far better."""
    best = source = moments.class_size / moments.class_size.sum()
    labeled = _tensor(np.bincount(y_t[y_t >= 0], minlength=len(source)))
    if (y_t >= 0).all():
        return labeled / labeled.sum()
    weight = source @ moments.class_mean**2 + 1e-9  # The share of variance between classes.
    weight = weight / weight.sum()
    misfit = _misfit(moments, weight, x_s, y_s, x_t, y_t)

    def far_better(pi: Tensor, than: Tensor) -> bool:
        """Any shift is partly mimicked by some proportions, the more so the more classes."""
        new, old, freedom = misfit(pi), misfit(than), len(pi) / 2
        noise = freedom + labeled.count_nonzero() ** 0.5 / 2
        return bool(new < old - noise and new < old / (2 + freedom))

    # Whatever its units, the target keeps its shape. One cluster could be any class, so the
    # second term keeps each class from vanishing.
    by_shape = _minimize(lambda pi: misfit(pi) - 0.2 * source @ pi.log(), source, source**0)
    if far_better(by_shape, source):
        best = by_shape
    # Columns that kept their units say more, even where the classes overlap in one lump.
    by_moments = _minimize(lambda pi: weight @ (moments.surprise(pi) / CHANGED).log1p(), source)
    kept = weight * (moments.surprise(by_moments) < 3 * CHANGED)
    new, old = (kept @ (moments.surprise(pi) - 2) for pi in (by_moments, source))
    if kept.sum() > 0.4 and old > 1 and new < old / 10 and not far_better(best, by_moments):
        best = by_moments
    return best


def _misfit(
    moments: _Moments,
    weight: Tensor,
    x_s: np.ndarray,
    y_s: np.ndarray,
    x_t: np.ndarray,
    y_t: np.ndarray,
) -> Callable[[Tensor], Tensor]:
    """How far the target, scaled to suit some proportions, is from the source reweighted to them.

    This is a squared maximum mean discrepancy on random Fourier features, in units of its noise.
    The labelled rows of each class add theirs, from that class of the source.
    """
    rng = np.random.default_rng(0)
    top = weight.argsort(descending=True, stable=True)[:MAX_COLUMNS].numpy()

    def some(x: np.ndarray, rows: np.ndarray, n: int) -> Tensor:
        return _tensor(np.nan_to_num(x[np.ix_(rng.permutation(np.flatnonzero(rows))[:n], top)]))

    n_classes = len(moments.class_size)
    each = max(MAX_ROWS // n_classes, 50)
    classes = [some(x_s, y_s == k, each) for k in range(n_classes)]
    groups = {k: some(x_t, y_t == k, each) for k in np.unique(y_t[y_t >= 0])}
    whole = some(x_t, np.ones(len(x_t)), MAX_ROWS)

    # Half of the waves run in any direction, and half in those that tell the classes apart.
    within = torch.cat([x - x.mean(0) for x in classes])
    within = within.T @ within / len(within) + 0.1 * torch.eye(len(top)).to(within)
    telling = torch.linalg.solve(within, moments.class_mean[:, top].T)
    waves = torch.cat(
        [
            weight[top, None].sqrt() * _tensor(rng.normal(size=(len(top), 32))),
            telling @ _tensor(rng.normal(size=(n_classes, 32))),
        ],
        1,
    )
    waves /= (torch.cat(classes) @ waves).std(0).clamp(min=1e-6)
    waves *= _tensor(np.tile(np.geomspace(0.5, 4, 32), 2))

    def features(x: Tensor) -> Tensor:
        angle = x @ waves
        return torch.cat([angle.cos(), angle.sin()], 1)

    classes = [features(x) for x in classes]
    centers, variance = torch.stack([f.mean(0) for f in classes]), torch.cat(classes).var(0).sum()
    noise = sum(classes[k].var(0, correction=0).sum() for k in groups)

    def misfit(pi: Tensor) -> Tensor:
        mean, sd = (value[top] for value in moments.expected(pi))

        def distance(x: Tensor, center: Tensor, n: int) -> Tensor:
            return (features(mean + sd * x).mean(0) - center).square().sum() / (1 / len(x) + 1 / n)

        total = distance(whole, pi @ centers, sum(map(len, classes)))
        total = total + sum(distance(x, centers[k], len(classes[k])) for k, x in groups.items())
        return (total - noise) / variance.clamp(min=1e-6)

    return misfit


@torch.enable_grad()
def _minimize(f: Callable[[Tensor], Tensor], *starts: Tensor) -> Tensor:
    """The proportions at the lowest of the minima of f that these starts lead to."""

    def value_and_gradient(logits: np.ndarray) -> tuple[float, np.ndarray]:
        value = f((point := _tensor(logits).requires_grad_()).softmax(0))
        return value.item(), torch.autograd.grad(value, point)[0].numpy()

    options = {"maxiter": 25, "ftol": 1e-4}
    found = [
        minimize(value_and_gradient, pi.log().numpy(), jac=True, method="L-BFGS-B", options=options)
        for pi in starts
    ]
    return _tensor(min(found, key=lambda result: result.fun).x).softmax(0)


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float64, device="cpu")
