"""A neural critic that starts as the Gaussian copula and learns what that misses."""

from math import prod, sqrt

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mistlib.mi._estimate._elliptical import linear_fit
from mistlib.mi._estimate._sample import Sample, curved
from mistlib.mi._estimate._scoring import Model

_HIDDEN = 48
_EXTRA = 6  # embedding dimensions beyond the canonical ones
_BATCH = 256
_RATE = 0.025
_ROUND = 50  # steps between looks at the choosing rows


class _View:
    """What the network sees of one variable: few numbers, however many features there are."""

    def __init__(self, sample: Sample, side: int, linear: Tensor) -> None:
        v, other = sample.centred[side], sample.centred[1 - side]
        relevant, d = sample.relevant[side], v.shape[1]
        self.mean, self.linear = (sample.x, sample.y)[side].mean(0), linear
        kept = torch.arange(d, device=v.device) if d <= 6 or not len(relevant) else relevant
        axes = [v.new_zeros(d, 0)]
        if len(kept) > 16:
            # Many features that move together are better seen through their common factors.
            axes.append(sample.factors[side][:, -16:])
            if (v.T @ (v @ axes[-1]) / len(v)).square().sum() > 0.2 * v.var(0).sum():
                kept = relevant[:8]
        if other.shape[1] > 4:
            linked, factors = sample.relevant[1 - side][:4], sample.factors[1 - side][:, -4:]
            other = torch.cat([other[:, linked], other @ factors], 1)
        if 8 < d <= 256 and other.numel():
            # A direction that is spread over many features would show in none of them.
            bends = curved(v, other)
            share = bends[kept[:16]].square().sum(0) / bends.square().sum(0)
            axes.append(bends[:, share < 0.8])
            if (share < 0.8).any():
                kept = relevant[:8]
        self.kept, self.axes = kept[:256], torch.cat(axes, 1)
        self.radius = v.square().sum(1).sqrt()
        self.width = len(self.kept) + self.axes.shape[1] + 1

    def __call__(self, v: Tensor, width: int) -> tuple[Tensor, Tensor]:
        v = v - self.mean
        radius = (v.norm(dim=1, keepdim=True) - self.radius.mean()) / (self.radius.std() + 0.01)
        inputs = torch.cat([v[:, self.kept], v @ self.axes, radius], 1)
        return F.pad(inputs, (0, width - self.width)).float(), (v @ self.linear).float()


class _Towers:
    r"""Embeddings u(x) and v(y), and the critic :math:`-|u - v|^2 / 2 + c \cdot v^2 / 2 + b(y)`.

    Both towers are evaluated as one batch and all weights are one vector: at these sizes, the
    number of tensor operations sets the time.
    """

    def __init__(self, width: int, rho: Tensor, rng: np.random.Generator) -> None:
        h, self.k = _HIDDEN, len(rho) + _EXTRA
        layers = [(width, 2 * h, 0.3), (h, h, 0.4), (h, self.k + 1, 0.1)]
        parts = [
            part
            for inputs, outputs, gain in layers
            for part in (
                rng.normal(0, gain / sqrt(inputs), (2, inputs, outputs)),
                rng.normal(0, gain / 2, (2, 1, outputs)),
            )
        ]
        parts[-2][..., : len(rho)] = parts[-2][..., -1] = parts[-1][:] = 0
        parts.append(np.concatenate([1 - rho.cpu().numpy(), np.full(_EXTRA, 0.5)]))
        parts.append(np.zeros((2, 1, len(rho))))
        self.shapes = [part.shape for part in parts]
        flat = np.concatenate([part.ravel() for part in parts])
        self.weights = torch.tensor(flat, dtype=torch.float32, device=rho.device)

    def __call__(self, weights: Tensor, inputs: Tensor, linear: Tensor) -> tuple[Tensor, Tensor]:
        """Return u and v such that ``u @ v.T`` is the critic, up to a function of x."""
        pieces = weights.split([prod(shape) for shape in self.shapes])
        w1, b1, w2, b2, w3, b3, c, log_scale = map(Tensor.view, pieces, self.shapes)
        value, gate = torch.baddbmm(b1, inputs, w1).chunk(2, 2)
        hidden = value * F.silu(gate)
        hidden = hidden + F.silu(torch.baddbmm(b2, hidden, w2))
        out, bias = torch.baddbmm(b3, hidden, w3).split([self.k, 1], 2)
        u, v = out + F.pad(linear * log_scale.exp(), (0, _EXTRA))
        bias = bias[1] + v.square() @ (c[:, None] - 1) / 2
        return F.pad(u, (0, 1), value=1.0), torch.cat([v, bias], 1)


def network(sample: Sample) -> Model | None:
    """Train with InfoNCE, and keep the averaged weights that do best on the choosing rows."""
    problem, n = sample.problem, len(sample.rows)
    # For one column against one, a table or a mixture does as well, unless there are many labels.
    single = len(problem.x.columns) == len(problem.y.columns) == 1
    if n < 100 or (single and (problem.x.is_label or problem.x.width + problem.y.width <= 10)):
        return None
    starts = (axes for axes in (sample.ordered, sample.selected, sample.principal) if axes)
    fits = (linear_fit(sample, *axes) for axes in starts)
    fit = max(fits, key=lambda fit: float(fit.bound(*sample.check).mean()))
    rho = fit.rho[:64]
    scale = (rho / (1 - rho**2)).sqrt().clamp(max=30)
    views = [_View(sample, k, axes[:, : len(rho)] * scale) for k, axes in enumerate((fit.a, fit.b))]
    width = max(view.width for view in views)
    towers = _Towers(width, rho, problem.rng)

    def seen(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        size = max(len(x), len(y))
        both = views[0](x, width), views[1](y, width)
        inputs, linear = (
            torch.stack([F.pad(side[k], (0, 0, 0, size - len(side[k]))) for side in both])
            for k in (0, 1)
        )
        return inputs, linear

    rows = problem.thin(problem.choosing, 3000)
    data, check = seen(sample.x, sample.y), seen(*problem.tensors(rows, rows))
    weights = _train(towers, data, check, 3 if single else 20 + n // 1000, problem.rng)

    def pairs(rows_x: np.ndarray, rows_y: np.ndarray) -> Tensor:
        u, v = towers(weights, *seen(*problem.tensors(rows_x, rows_y)))
        return u[: len(rows_x)] @ v[: len(rows_y)].T

    return Model(pairs)


def _loss(u: Tensor, v: Tensor) -> Tensor:
    return F.cross_entropy(u @ v.T, torch.arange(len(u), device=u.device))


def _train(
    towers: _Towers,
    data: tuple[Tensor, Tensor],
    check: tuple[Tensor, Tensor],
    rounds: int,
    rng: np.random.Generator,
) -> Tensor:
    def held_out(weights: Tensor) -> float:
        u, v = towers(weights, *check)
        count = 1 + len(u) // 800
        return float(sum(map(_loss, u.tensor_split(count), v.tensor_split(count)))) / count

    n, weights = data[0].shape[1], towers.weights.clone().requires_grad_()
    best, average = towers.weights, towers.weights.clone()
    first, second = torch.zeros_like(best), torch.zeros_like(best)
    losses, length = [held_out(best)], min(_ROUND, 10 + n // 100)
    for step in range(length * rounds):
        rows = torch.as_tensor(rng.choice(n, min(n, _BATCH), replace=False), device=best.device)
        with torch.enable_grad():
            loss = _loss(*towers(weights, *(v.index_select(1, rows) for v in data)))
            (gradient,) = torch.autograd.grad(loss, weights)
        # Adam, written out: torch.optim takes longer to load than this whole fit.
        first.lerp_(gradient, 0.1)
        second.lerp_(gradient.square(), max(0.01, 1 / (step + 1)))
        rate = _RATE / sqrt(1 + step / 200)
        weights.data.addcdiv_(first, second.sqrt().add_(1e-8), value=-rate)
        average.lerp_(weights.data, 5 / (step + 5))
        if (step + 1) % length == 0:
            losses.append(held_out(average))
            if losses[-1] < min(losses[:-1]):
                best = average.clone()
            if len(losses) > 4 and not min(losses[-3:]) < min(losses[:-3]) - 0.002:
                break
    return best
