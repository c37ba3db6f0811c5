"""Guessed labels for unlabelled target rows. Part of the `strong` recipe, not of the paper."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mistlib.avda._losses import class_posterior
from mistlib.avda._model import Model


class Guesses(NamedTuple):
    """Rows with their guessed `label`, whether to trust it, and a weight for drawing the row."""

    x: Tensor
    label: Tensor
    trusted: Tensor
    cumulative_weight: Tensor
    proportions: Tensor

    def draw(self, n: int) -> Tensor:
        """The indices of n rows, each drawn in proportion to its weight."""
        total = self.cumulative_weight
        return torch.searchsorted(total, total[-1] * torch.rand(n, device=total.device))


@torch.no_grad()
def guess(model: Model, x: Tensor, k: int, vote: float, confidence: float) -> Guesses:
    """Label clean rows, and trust a label only where the row's `k` neighbours agree with it.

    A model that teaches itself repeats its mistakes on whole styles, such as crossed sevens.
    Neighbours in the first layer's features are a second opinion; `vote` is their share of it.
    """
    # Equal proportions, so that a class which starts out large does not swallow the others.
    own = class_posterior(model.encode(x).loc, model.prior(), x.new_zeros(())).exp()
    q = own
    if k:
        near = neighbors(model.first_layer(x), k)
        for _ in range(5):
            q = (1 - vote) * own + vote * q[near].mean(1)
    sureness, label = q.max(1)
    trusted = (sureness > confidence) & (label == own.argmax(1))
    # Most rows are easy and teach little, so the least sure of the trusted are drawn most often.
    rank = (-sureness).argsort(stable=True).argsort() / len(x)
    weight = trusted * (1 + 8 * rank**3) + 1e-3
    return Guesses(x, label, trusted, weight.cumsum(0), 0.99 * q.mean(0) + 0.01 / q.shape[1])


def neighbors(features: Tensor, k: int) -> Tensor:
    """Each row's own index and those of its k nearest rows, by angle in 64 principal components."""
    features = features - features.mean(0)
    points = normalize(features @ torch.svd_lowrank(features, min(64, *features.shape))[2])
    k = min(k + 1, len(points))
    return torch.cat([(chunk @ points.T).topk(k).indices for chunk in points.split(512)])
