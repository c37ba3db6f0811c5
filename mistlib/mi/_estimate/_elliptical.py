"""Gaussian and Student copulas, from canonical correlations."""

from dataclasses import dataclass
from functools import cache
from math import lgamma, log, sqrt

import numpy as np
import torch
from scipy import special
from torch import Tensor

from mistlib.mi._estimate._sample import Sample
from mistlib.mi._estimate._scoring import Model


@dataclass
class Canonical:
    """Maps that whiten x and y, such that their first columns pair off with correlations `rho`."""

    a: Tensor
    b: Tensor
    rho: Tensor

    def excess(self, x: Tensor, y: Tensor) -> Tensor:
        """For all pairs, the squared Mahalanobis length of (x, y) less those of x and of y."""
        k, rho = len(self.rho), self.rho
        u, v, gain = x @ self.a[:, :k], y @ self.b[:, :k], rho / (1 - rho**2)
        own = (u**2 @ (gain * rho))[:, None] + v**2 @ (gain * rho)
        return own.addmm_(u * gain, v.T, alpha=-2)

    def bound(self, x: Tensor, y: Tensor) -> Tensor:
        """Each row's term of InfoNCE, less ln N."""
        return (self.excess(x, y).float() / -2).log_softmax(1).diagonal()

    def pruned(self, x: Tensor, y: Tensor) -> "Canonical":
        """Only the first pairs, if on new rows the rest are noise or would count twice."""
        sizes = [k for k in (1, 2, 3, 4, 5, 6, 8, 12, 20) if k < len(self.rho)]
        if not sizes:
            return self
        fits = [Canonical(self.a, self.b, self.rho[:k]) for k in sizes]
        gains = torch.stack([fit.bound(x, y) for fit in fits]) - self.bound(x, y)
        sure = gains.mean(1) - gains.std(1) / sqrt(len(x))
        return fits[int(sure.argmax())] if sure.max() > 0.002 else self

    @property
    def information(self) -> Tensor:
        return -torch.log1p(-(self.rho**2)).sum() / 2


def canonical(x: Tensor, y: Tensor) -> Canonical:
    """Canonical correlations of centred data, shrunk to what new rows can be expected to show."""

    def whitener(v: Tensor) -> Tensor:
        variance, axes = torch.linalg.eigh(v.T @ v / n)
        kept = variance > 1e-7
        return (axes[:, kept] / variance[kept].sqrt())[:, -max(2, n // 5) :]

    n = len(x)
    a, b = whitener(x), whitener(y)
    u, rho, vt = torch.linalg.svd(a.T @ (x.T @ y / n) @ b)
    p, q = a.shape[1] / n, b.shape[1] / n
    # Independent data reach this edge (Wachter's law); beyond it, correct to first order in 1/n.
    rho = rho[rho > sqrt(p * (1 - q)) + sqrt(q * (1 - p))]
    rho = (rho - (p + q) * (1 - rho**2) / rho).clamp(0, 1 - 1 / n**2)
    return Canonical(a @ u, b @ vt.T, rho)


def linear_fit(sample: Sample, a: Tensor, b: Tensor) -> Canonical:
    """The canonical correlations of ``x @ a`` and ``y @ b``, as maps of all centred features."""
    fit = canonical(*(v @ axes for v, axes in zip(sample.centred, (a, b), strict=True)))
    return Canonical(a @ fit.a, b @ fit.b, fit.rho).pruned(*sample.check)


def gaussian(sample: Sample) -> Model:
    """The Gaussian copula of the ordered columns, or of the categories where there are none."""
    return _gaussian(sample, *sample.ordered)


def selected_gaussian(sample: Sample) -> Model | None:
    """The Gaussian copula of the features, categories included, that seem to matter."""
    return sample.selected and _gaussian(sample, *sample.selected)


def factor_gaussian(sample: Sample) -> Model | None:
    """The Gaussian copula of the principal components that stand clear of the rest."""
    return sample.principal and _gaussian(sample, *sample.principal)


def _gaussian(sample: Sample, a: Tensor, b: Tensor) -> Model:
    fit, mean_x, mean_y = linear_fit(sample, a, b), sample.x.mean(0), sample.y.mean(0)

    def pairs(rows_x: np.ndarray, rows_y: np.ndarray) -> Tensor:
        x, y = sample.problem.tensors(rows_x, rows_y)
        return fit.excess(x - mean_x, y - mean_y).mul_(-0.5).add_(fit.information)

    return Model(pairs, normalized=True)


def student(sample: Sample) -> Model | None:
    """The Student copula, if the columns are continuous and are often extreme together."""
    problem, d = sample.problem, sample.x.shape[1]
    z = torch.cat([sample.x, sample.y], 1)[:20_000]
    if z.shape[1] > min(len(z) / 20, 200) or any(
        variable.width > len(variable.columns) or any(c.discrete for c in variable.columns)
        for variable in (problem.x, problem.y)
    ):
        return None
    scatter = z.T @ z / len(z)
    best = (float(scatter.trace() - len(scatter) - scatter.logdet()) / 2, 0.0, z)
    for nu in (40, 20, 12, 8, 6, 4, 3, 2.5, 2, 1.5, 1, 0.7):
        likelihood, weighted = _student_fit(z, nu)
        if not likelihood > best[0]:
            break
        best = likelihood, nu, weighted
    _, nu, weighted = best
    if not nu:
        return None
    fit = canonical(weighted[:, :d], weighted[:, d:])

    def pairs(rows_x: np.ndarray, rows_y: np.ndarray) -> Tensor:
        x, y = (_student_scores(v, nu) for v in problem.tensors(rows_x, rows_y))
        qx, qy = (x @ fit.a).square().sum(1, keepdim=True), (y @ fit.b).square().sum(1)
        dx, dy = fit.a.shape[1], fit.b.shape[1]
        joint = _log_student(fit.excess(x, y) + qx + qy, nu, dx + dy) + fit.information
        return joint - _log_student(qx, nu, dx) - _log_student(qy, nu, dy)

    return Model(pairs, normalized=True)


def _log_student(q: Tensor, nu: float, d: int) -> Tensor:
    """The log-density of a standard Student vector of squared length `q`, up to d ln(pi) / 2."""
    constant = lgamma((nu + d) / 2) - lgamma(nu / 2) - d / 2 * log(nu)
    return constant - (nu + d) / 2 * torch.log1p(q / nu)


def _student_fit(z: Tensor, nu: float) -> tuple[float, Tensor]:
    """EM for the scatter matrix: the copula's mean log-likelihood, and the reweighted rows."""
    t, d = _student_scores(z, nu), z.shape[1]
    scatter = z.T @ z / len(z)
    for _ in range(4):
        q = (t @ torch.linalg.inv_ex(scatter).inverse * t).sum(1)
        weight = 1 / (nu + q)
        weighted = t * (weight / weight.mean()).sqrt()[:, None]
        used, scatter = scatter, weighted.T @ weighted / len(z)
    copula = _log_student(q, nu, d) - _log_student(t**2, nu, 1).sum(1)
    return float(copula.mean() - torch.logdet(used) / 2), weighted


@cache
def _student_table(nu: float) -> np.ndarray:
    return -special.stdtrit(nu, special.ndtr(-np.arange(1400) / 200))


def _student_scores(z: Tensor, nu: float) -> Tensor:
    """The Student quantiles at the levels of the normal scores `z`, by interpolation."""
    table = torch.tensor(_student_table(nu), device=z.device)
    place = (200 * z.abs()).clamp(max=len(table) - 2)
    return z.sign() * torch.lerp(table[place.long()], table[place.long() + 1], place.frac())
