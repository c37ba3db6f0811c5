"""The rows that one model is fitted on, and which of their features matter."""

from dataclasses import dataclass
from functools import cached_property
from math import log, pi, sqrt

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from mistlib.mi._estimate._variable import Variable


@dataclass
class Problem:
    """The data, and the rows set aside for choosing. If only one is a label, it is y."""

    x: Variable
    y: Variable
    choosing: np.ndarray
    device: torch.device
    rng: np.random.Generator

    def tensors(self, rows_x: np.ndarray, rows_y: np.ndarray) -> tuple[Tensor, Tensor]:
        x, y = self.x.features(rows_x), self.y.features(rows_y)
        return torch.as_tensor(x, device=self.device), torch.as_tensor(y, device=self.device)

    def thin(self, rows: np.ndarray, limit: int) -> np.ndarray:
        """At most `limit` rows. Common labels give way to rare ones, which keeps p(x | y)."""
        if len(rows) <= limit or not self.y.is_label:
            return rows[:limit]
        labels = self.y.codes[rows]
        order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
        within = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
        return rows[np.sort(order[np.argsort(within, kind="stable")[:limit]])]


class Sample:
    """Training rows, with the features `x` and `y` of as many as a fit can afford."""

    def __init__(self, problem: Problem, rows: np.ndarray, limit: int) -> None:
        self.problem, self.all_rows = problem, rows
        self.rows = problem.thin(rows, limit)
        self.x, self.y = problem.tensors(self.rows, self.rows)

    @cached_property
    def centred(self) -> tuple[Tensor, Tensor]:
        return self.x - self.x.mean(0), self.y - self.y.mean(0)

    @cached_property
    def check(self) -> tuple[Tensor, Tensor]:
        """Some of the choosing rows, centred in the same way."""
        rows = self.problem.thin(self.problem.choosing, 1000)
        x, y = self.problem.tensors(rows, rows)
        return x - self.x.mean(0), y - self.y.mean(0)

    @cached_property
    def ordered(self) -> tuple[Tensor, Tensor]:
        """Matrices that pick the normal scores from the features, or all if there are none."""
        x, y = self.problem.x.scores.shape[1], self.problem.y.scores.shape[1]
        return _identity(self.x)[:, : x or None], _identity(self.y)[:, : y or None]

    @cached_property
    def selected(self) -> tuple[Tensor, Tensor] | None:
        """Matrices that pick the relevant features, unless those are the same as `ordered`."""
        (i, j), (a, b) = self.relevant, self.ordered
        same = a.shape == (len(i), len(i)) and b.shape == (len(j), len(j))
        return None if same or not len(i) else (_identity(self.x)[:, i], _identity(self.y)[:, j])

    @cached_property
    def factors(self) -> tuple[Tensor, Tensor]:
        """The axes, perhaps none, along which many features of x and of y move together."""
        return _factors(self.centred[0]), _factors(self.centred[1])

    @cached_property
    def principal(self) -> tuple[Tensor, Tensor] | None:
        """`factors`, with all the features for a side that has none."""
        a, b = self.factors
        if not a.numel() + b.numel():
            return None
        return a if a.numel() else _identity(self.x), b if b.numel() else _identity(self.y)

    @cached_property
    def _evidence(self) -> tuple[Tensor, Tensor, Tensor]:
        """Links between features of x and y, and within each; above 1 is more than chance."""
        x, y = standardize(self.x[:20_000]).float(), standardize(self.y[:20_000]).float()
        across = _links(x, y)
        within_x, lift_x = _interactions(x, y, across.amax(0))
        within_y, lift_y = _interactions(y, x, across.amax(1))
        return across.maximum(lift_x).maximum(lift_y.T), within_x, within_y

    @cached_property
    def relevant(self) -> tuple[Tensor, Tensor]:
        """The features of x and of y that show a link to the other side, strongest first."""
        across = self._evidence[0]
        a, b = across.amax(1), across.amax(0)
        return (-a).argsort()[: int((a > 1).sum())], (-b).argsort()[: int((b > 1).sum())]

    def blocks(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Split the relevant features into groups that seem independent of one another."""
        across, within_x, within_y = self._evidence
        i, j = self.relevant
        if not len(i):
            return []
        x, y = standardize(self.x[:20_000, i]).float(), standardize(self.y[:20_000, j]).float()
        top = torch.cat([_links(x, x).maximum(within_x[i][:, i]), across[i][:, j]], 1)
        bottom = torch.cat([top[:, len(i) :].T, _links(y, y).maximum(within_y[j][:, j])], 1)
        count, found = connected_components((torch.cat([top, bottom]) > 1).cpu().numpy())
        a, b = i.cpu().numpy(), j.cpu().numpy()
        return [(a[found[: len(a)] == k], b[found[len(a) :] == k]) for k in range(count)]


def standardize(x: Tensor) -> Tensor:
    return (x - x.mean(0)) / x.std(0).clamp_min(1e-3)


def _identity(v: Tensor) -> Tensor:
    return torch.eye(v.shape[1], dtype=v.dtype, device=v.device)


def _factors(v: Tensor) -> Tensor:
    """Whitened principal axes whose variance is well above the noise's, strongest last."""
    n, d = v.shape
    if d <= 8:
        return v.new_zeros(d, 0)
    variance, axes = torch.linalg.eigh(v.T @ v / n)
    strong = variance > (2 * variance.median() * (1 + sqrt(d / n)) ** 2).clamp_min(0.02)
    return axes[:, strong] / variance[strong].sqrt()


def curved(v: Tensor, targets: Tensor) -> Tensor:
    """Directions of the centred `v` along which some target bends, though it may have no slope.

    For white v, the mean of t v v' is the mean Hessian of the target t (Stein's lemma). Noise
    fills a band of eigenvalues, and the directions are the eigenvectors beyond that band.
    """
    v, targets = v[:20_000], standardize(targets[:20_000]).clamp(-3, 3)
    variance, axes = torch.linalg.eigh(v.T @ v / len(v))
    whiten = axes[:, variance > 0.02] / variance[variance > 0.02].sqrt()
    white, found = (v @ whiten).float(), [v.new_zeros(whiten.shape[1], 0)]
    for t in standardize(torch.cat([targets, targets.abs()], 1)).float().T:
        size, axes = torch.linalg.eigh((white.T * t @ white).to(v) / len(v))
        size = (size - size.median()).abs()
        band = max(3.5 * float(size.median()), 3 * sqrt(len(size) / len(v)))
        found.append(axes[:, size > band] * (size[size > band] / band))
    axes, size, _ = torch.linalg.svd(torch.cat(found, 1), full_matrices=False)
    return whiten @ axes[:, size > max([1.0, *(size[:1] / 3)])][:, :8]


def _chance(tests: int) -> float:
    """A size that the largest of so many standard normals seldom reaches."""
    return sqrt(2 * log(50 * tests))


def _links(x: Tensor, y: Tensor) -> Tensor:
    """For each pair of features, the largest correlation between a few functions of them."""

    def expand(v: Tensor) -> Tensor:
        # What the other features do not explain can matter where the feature itself does not.
        own = v @ torch.linalg.inv(v.T @ v / len(v) + 0.01 * _identity(v)) if x is not y else v
        angle = pi * torch.special.ndtr(v)
        return standardize(torch.cat([v, own, *(torch.cos(k * angle) for k in (2, 3, 4, 6))], 1))

    z = (expand(x).T @ expand(y)).abs() / sqrt(len(x))
    return z.view(6, x.shape[1], 6, y.shape[1]).amax((0, 2)) / _chance(z.numel())


def _interactions(x: Tensor, y: Tensor, priority: Tensor) -> tuple[Tensor, Tensor]:
    """How well products of two features of x predict a feature of y: by pair, and by x and y."""
    (n, d), within = x.shape, x.new_zeros(x.shape[1], x.shape[1])
    across = x.new_zeros(d, y.shape[1])
    targets = (-priority).argsort()[: max(1, int(2e9 / (n * d * d)))]
    x = x.clamp(-4, 4)
    scale = (x.square().T @ x.square()).sqrt().clamp_min(1) * _chance(d * d * len(targets))
    for k in targets:
        z = ((x * y[:, k, None]).T @ x / scale).abs().fill_diagonal_(0)
        within, across[:, k] = within.maximum(z), z.amax(1)
    return within, across
