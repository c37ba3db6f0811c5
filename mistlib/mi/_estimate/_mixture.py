"""Gaussian mixtures, grown by splitting and fitted by EM, for groups of a few features."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mistlib.mi._estimate._sample import Sample
from mistlib.mi._estimate._scoring import Model

_MAX_WIDTH = 16
_MAX_COMPONENTS = 128  # in all groups together


@dataclass
class Mixture:
    log_weight: Tensor  # (k,)
    mean: Tensor  # (k, d)
    covariance: Tensor  # (k, d, d)

    def coefficients(self) -> Tensor:
        """Each component's weighted log-density as a linear function of `_monomials`."""
        precision = torch.linalg.inv(self.covariance)
        linear = (precision @ self.mean[..., None])[..., 0]
        constant = self.log_weight - (self.covariance.logdet() + (linear * self.mean).sum(1)) / 2
        return torch.cat([constant[:, None], linear, -precision.flatten(1) / 2], 1)

    def part(self, features: slice) -> "Mixture":
        covariance = self.covariance[:, features, features]
        return Mixture(self.log_weight, self.mean[:, features], covariance)

    def log_ratio(self, x: Tensor, y: Tensor) -> Tensor:
        """log q(y | x) - log q(y) for all pairs."""
        d = x.shape[1]
        first, second = self.part(slice(d)), self.part(slice(d, None))
        log_gate = (first.coefficients() @ _monomials(x)).log_softmax(0)  # (k, n)
        log_q_y = (second.coefficients() @ _monomials(y)).logsumexp(0)  # (m,)
        # The lower rows of the inverse Cholesky factor standardise y given x.
        factor = torch.linalg.inv(torch.linalg.cholesky(self.covariance))[:, d:]
        u = (first.mean[:, None] - x) @ factor[..., :d].mT  # (k, n, dy)
        v = (y - second.mean[:, None]) @ factor[..., d:].mT  # (k, m, dy)
        log_scale = factor[..., d:].diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)
        by_x = (log_gate + log_scale - u.square().sum(2) / 2)[..., None]
        by_y = (-log_q_y - v.square().sum(2) / 2)[..., None]
        u = torch.cat([u, by_x, torch.ones_like(by_x)], 2).float()
        v = torch.cat([v, torch.ones_like(by_y), by_y], 2).float()
        ratio = u.new_full((len(x), len(y)), 1e-20)
        for k, gate in enumerate(log_gate > -9):
            rows = gate.nonzero()[:, 0]
            ratio.index_add_(0, rows, (u[k, rows] @ v[k].T).clamp_(-45, 45).exp_())
        return ratio.log_()


def mixture(sample: Sample) -> Model | None:
    """A product of mixtures, one for each group of features that depend on one another."""
    problem, (dx, dy) = sample.problem, (sample.x.shape[1], sample.y.shape[1])
    every = torch.arange(max(dx, dy), device=problem.device)
    blocks = [(every[:dx], every[:dy])] if dx + dy <= 3 else sample.blocks()
    if not blocks or any(len(i) + len(j) > _MAX_WIDTH for i, j in blocks):
        return None
    check_x, check_y = problem.tensors(problem.choosing[:5000], problem.choosing[:5000])
    fits = [
        _grow(
            torch.cat([sample.x[:30_000, i], sample.y[:30_000, j]], 1),
            torch.cat([check_x[:, i], check_y[:, j]], 1),
            min(64, _MAX_COMPONENTS // len(blocks)),
            problem.rng,
        )
        for i, j in blocks
    ]

    def pairs(rows_x: np.ndarray, rows_y: np.ndarray) -> Tensor:
        x, y = problem.tensors(rows_x, rows_y)
        total = x.new_zeros((len(x), len(y)), dtype=torch.float32)
        for fit, (i, j) in zip(fits, blocks, strict=True):
            total += fit.log_ratio(x[:, i], y[:, j])
        return total

    return Model(pairs, normalized=True)


def _monomials(z: Tensor) -> Tensor:
    """1, z and z z' for each row, as columns: with them each half of EM is one matrix product."""
    z = z.T.contiguous()
    return torch.cat([torch.ones_like(z[:1]), z, (z[:, None] * z).flatten(0, 1)])


def _maximize(sums: Tensor, d: int, prior: Tensor, floor: Tensor) -> Mixture:
    """The M step. One imagined row with covariance `prior` steadies small components."""
    count = sums[:, :1].clamp_min(1e-9)
    mean = sums[:, 1 : d + 1] / count
    scatter = sums[:, d + 1 :].view(-1, d, d) - count[..., None] * mean[:, None] * mean[..., None]
    covariance = (scatter + prior) / (count[..., None] + 1) + floor
    return Mixture((count[:, 0] / count.sum()).log(), mean, covariance)


def _grow(z: Tensor, check: Tensor, limit: int, rng: np.random.Generator) -> Mixture:
    """Double the components until the likelihood of `check` has twice failed to rise."""
    (n, d), terms, check = z.shape, _monomials(z), _monomials(check)
    # A feature with ties would draw the likelihood to infinity, so it keeps some width.
    tied = (z.sort(0).values.diff(dim=0) == 0).double().mean(0) > 0.02
    floor = torch.diag(torch.where(tied, 1e-3, 1e-8).to(z))
    fit = best = _maximize(terms.sum(1)[None], d, floor, floor)
    top, failures = float((fit.coefficients() @ check).mean()), 0
    while failures < 2 and 2 * len(fit.mean) <= min(limit, n / (10 * d)):
        prior = (fit.log_weight.exp()[:, None, None] * fit.covariance).sum(0)
        fit, last = _split(fit, rng), -np.inf
        for step in range(60):
            logits = fit.coefficients() @ terms
            peak = logits.amax(0)
            weight = logits.sub_(peak).clamp_(min=-60).float().exp_().double()
            total = weight.sum(0)
            fit = _maximize(weight.div_(total) @ terms.T, d, prior, floor)
            if step % 10 == 9:
                likelihood = float((peak + total.log()).mean())
                if likelihood < last + 1e-3:
                    break
                last = likelihood
        likelihood = float((fit.coefficients() @ check).logsumexp(0).mean())
        failures = 0 if likelihood > top + 2e-3 else failures + 1
        if not failures:
            best, top = fit, likelihood
    return best


def _split(fit: Mixture, rng: np.random.Generator) -> Mixture:
    """Halve each component along a random direction, keeping its mean and covariance."""
    noise = torch.as_tensor(rng.standard_normal((*fit.mean.shape, 1))).to(fit.mean)
    pull = fit.covariance @ noise
    step = 0.8 * pull / (noise.mT @ pull).sqrt()
    mean = torch.cat([fit.mean + step[..., 0], fit.mean - step[..., 0]])
    covariance = (fit.covariance - step @ step.mT).repeat(2, 1, 1)
    return Mixture(fit.log_weight.repeat(2) - np.log(2), mean, covariance)
