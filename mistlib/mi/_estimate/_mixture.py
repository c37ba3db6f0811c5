"""Gaussian mixtures, grown by splitting and fitted by EM, for groups of a few features.

scikit-learn's mixture takes over ten times as long at these sizes, and one call fits hundreds.
"""

from dataclasses import dataclass
from functools import reduce
from math import log

import numpy as np
import torch
from scipy import special
from torch import Tensor

from mistlib.mi._estimate._sample import Sample
from mistlib.mi._estimate._scoring import Model

_MAX_WIDTH = 16
_MAX_COMPONENTS = 128  # in all groups together


@dataclass
class Mixture:
    log_weight: np.ndarray  # (k,)
    mean: np.ndarray  # (k, d)
    covariance: np.ndarray  # (k, d, d)

    def coefficients(self) -> np.ndarray:
        """Each component's weighted log-density as a linear function of `_monomials`."""
        precision = np.linalg.inv(self.covariance)
        linear = (precision @ self.mean[..., None])[..., 0]
        spread = np.linalg.slogdet(self.covariance)[1] + (linear * self.mean).sum(1)
        quadratic = -precision.reshape(len(linear), -1) / 2
        return np.column_stack([self.log_weight - spread / 2, linear, quadratic])

    def part(self, features: slice) -> "Mixture":
        covariance = self.covariance[:, features, features]
        return Mixture(self.log_weight, self.mean[:, features], covariance)

    def log_ratio(self, x: np.ndarray, y: np.ndarray, device: torch.device) -> Tensor:
        """log q(y | x) - log q(y) for all pairs."""
        d = x.shape[1]
        first, second = self.part(slice(d)), self.part(slice(d, None))
        log_gate = special.log_softmax(first.coefficients() @ _monomials(x), axis=0)  # (k, n)
        log_q_y = _log_density(second, _monomials(y))  # (m,)
        # The lower rows of the inverse Cholesky factor standardise y given x.
        factor = np.linalg.inv(np.linalg.cholesky(self.covariance))[:, d:]
        u = factor[..., :d] @ (first.mean[..., None] - x.T)  # (k, dy, n)
        v = factor[..., d:] @ (y.T - second.mean[..., None])  # (k, dy, m)
        log_scale = np.log(factor[..., d:].diagonal(axis1=1, axis2=2)).sum(1, keepdims=True)
        by_x = (log_gate + log_scale - (u**2).sum(1) / 2)[:, None]
        by_y = (-log_q_y - (v**2).sum(1) / 2)[:, None]
        left, right = (
            torch.as_tensor(np.concatenate(parts, 1), device=device)
            for parts in ([u, by_x, np.ones_like(by_x)], [v, np.ones_like(by_y), by_y])
        )
        if len(log_gate) == 1:
            return left[0].T @ right[0]
        left, right = (left / log(2)).float(), right.float()
        ratio = left.new_full((len(x), len(y)), 1e-20)
        for k, gate in enumerate(log_gate > -7):
            rows = torch.as_tensor(np.flatnonzero(gate), device=device)
            ratio.index_add_(0, rows, (left[k].T[rows] @ right[k]).clamp_(-60, 60).exp2_())
        return ratio.log_()


def mixture(sample: Sample) -> Model | None:
    """A product of mixtures, one for each group of features that depend on one another."""
    problem, (dx, dy) = sample.problem, (sample.x.shape[1], sample.y.shape[1])
    blocks = [(np.arange(dx), np.arange(dy))] if dx + dy <= 3 else sample.blocks()
    if not blocks or any(len(i) + len(j) > _MAX_WIDTH for i, j in blocks):
        return None
    train, check = (
        (problem.x.features(rows), problem.y.features(rows))
        for rows in (sample.rows[:30_000], problem.thin(problem.choosing, 5000))
    )
    limit = min(
        64 if len(sample.rows) > 20_000 or dx + dy > 2 else 32, _MAX_COMPONENTS // len(blocks)
    )
    groups = ([np.hstack([x[:, i], y[:, j]]) for x, y in (train, check)] for i, j in blocks)
    fits = [_grow(z, held_out, limit, problem.rng) for z, held_out in groups]

    def pairs(rows_x: np.ndarray, rows_y: np.ndarray) -> Tensor:
        x, y = problem.x.features(rows_x), problem.y.features(rows_y)
        parts = (
            fit.log_ratio(x[:, i], y[:, j], problem.device)
            for fit, (i, j) in zip(fits, blocks, strict=True)
        )
        return reduce(Tensor.add_, parts)

    return Model(pairs, normalized=True)


def _monomials(z: np.ndarray) -> np.ndarray:
    """1, z and z z' for each row, as columns: with them each half of EM is one matrix product."""
    z = np.ascontiguousarray(z.T)
    return np.vstack([np.ones_like(z[0]), z, *(z[:, None] * z)])


def _log_density(fit: Mixture, monomials: np.ndarray) -> np.ndarray:
    logits = fit.coefficients() @ monomials
    peak = logits.max(0)
    return peak + np.log(np.exp((logits - peak).astype(np.float32)).sum(0))


def _grow(z: np.ndarray, check: np.ndarray, limit: int, rng: np.random.Generator) -> Mixture:
    """Double the components until the likelihood of `check` keeps failing to rise."""
    (n, d), centre = z.shape, z.mean(0)
    # A feature with ties would draw the likelihood to infinity, so it keeps some width.
    tied = (np.diff(np.sort(z, axis=0), axis=0) == 0).mean(0) > 0.02
    floor = np.diag(np.where(tied, 1e-3, 1e-8))
    # Whitened, the sums are well enough conditioned for single precision.
    root = np.linalg.cholesky(np.cov(z.T) + floor)
    whiten = np.linalg.inv(root)
    terms, check = (_monomials((v - centre) @ whiten.T) for v in (z, check))
    monomials, floor = torch.from_numpy(terms).float(), whiten @ floor @ whiten.T
    fit = best = Mixture(np.zeros(1), np.zeros((1, d)), np.eye(d)[None])
    top, failures = _log_density(fit, check).mean(), 0
    patience = 3 if d <= 3 else 2
    while failures < patience and 2 * len(fit.mean) <= min(limit, n / (10 * d)):
        fit = _em(_split(fit, rng), monomials, floor)
        likelihood = _log_density(fit, check).mean()
        failures = 0 if likelihood > top + 2e-3 else failures + 1
        if not failures:
            best, top = fit, likelihood
    return Mixture(best.log_weight, best.mean @ root.T + centre, root @ best.covariance @ root.T)


def _em(fit: Mixture, monomials: Tensor, floor: np.ndarray) -> Mixture:
    d, last = len(floor), -np.inf
    # A fifth of an imagined row with the average covariance steadies small components.
    prior = np.tensordot(np.exp(fit.log_weight), fit.covariance, 1)
    for step in range(50):
        logits = torch.from_numpy(fit.coefficients() / log(2)).float() @ monomials
        peak = logits.amax(0)
        weight = logits.sub_(peak).clamp_(min=-60).exp2_()
        total = weight.sum(0)
        sums = (monomials / total @ weight.T).T.double().numpy()
        count = np.maximum(sums[:, 0], 1e-9)[:, None, None]
        mean, square = sums[:, 1 : d + 1, None] / count, sums[:, d + 1 :].reshape(-1, d, d)
        scatter = square - count * mean * mean.transpose(0, 2, 1)
        rounding = 3e-6 * (1 + (mean**2).sum(1, keepdims=True)) * np.eye(d)
        covariance = (scatter + 0.2 * prior) / (count + 0.2) + floor + rounding
        fit = Mixture(np.log(count.ravel() / count.sum()), mean[..., 0], covariance)
        if step % 8 == 1:
            likelihood = float((peak + total.log2()).mean())
            if step > 9 and likelihood < last + 1.5e-3:
                break
            last = likelihood
    return fit


def _split(fit: Mixture, rng: np.random.Generator) -> Mixture:
    """Halve each component along a random direction, keeping its mean and covariance."""
    noise = rng.standard_normal((*fit.mean.shape, 1))
    pull = fit.covariance @ noise
    step = 0.8 * pull / np.sqrt((noise * pull).sum(1, keepdims=True))
    mean = np.vstack([fit.mean + step[..., 0], fit.mean - step[..., 0]])
    covariance = np.tile(fit.covariance - step * step.transpose(0, 2, 1), (2, 1, 1))
    return Mixture(np.tile(fit.log_weight - log(2), 2), mean, covariance)
