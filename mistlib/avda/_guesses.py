"""Guessed labels for unlabelled target rows. Part of the `strong` recipe, not of the paper."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mistlib.avda._losses import class_posterior
from mistlib.avda._model import SOURCE, Model
from mistlib.avda._recipe import Recipe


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
def guess(model: Model, x: Tensor, recipe: Recipe, progress: float) -> Guesses:
    """Label clean rows, and trust a label only where the row's neighbours agree with it.

    A model that teaches itself repeats its mistakes on whole styles, such as crossed sevens.
    Neighbours in the first layer's features are a second opinion. As `progress` goes from 0 to 1
    the model becomes the better judge: first the balancing fades, then the neighbours' vote.
    """
    # Equal proportions, so that a class which starts out large does not swallow the others.
    log_q = class_posterior(model.encode(x).loc, model.prior(), x.new_zeros(()))
    push = _push(log_q, model.prior.pi[SOURCE], recipe.balance)
    q = own = (log_q + max(0, 1 - 2 * progress) * push).softmax(1)
    if recipe.neighbors:
        near = neighbors(model.first_layer(x), recipe.neighbors)
        q = _voted(own, near, 0.9 * min(1, 2 * (1 - progress)))
    sureness, label = q.max(1)
    trusted = (sureness > recipe.confidence) & (label == own.argmax(1))
    # Most rows are easy and teach little, so the least sure of the trusted are drawn most often,
    # and so are those of small classes.
    rank = (-sureness).argsort(stable=True).argsort() / len(x)
    weight = trusted * (1 + 8 * rank**3) + 1e-3
    weight = weight / torch.zeros_like(push).index_add(0, label, weight)[label].sqrt()
    return Guesses(x, label, trusted, weight.cumsum(0), floored(q.mean(0)))


@torch.no_grad()
def guess_table(model: Model, x: Tensor, recipe: Recipe, progress: float, pi: Tensor) -> Guesses:
    """Label a table's rows, whose classes are expected in the proportions `pi`.

    Classes in a table often overlap for good. Equal proportions would then hand a rare class its
    neighbour's rows, and drilling on the least sure rows would only move the border. So `pi` is
    the prior, the balancing stays, and the surest rows are drawn most often.
    """

    def balanced(log_q: Tensor) -> Tensor:
        return (log_q + _push(log_q, pi, recipe.balance, slack=1.2)).softmax(1)

    log_q = class_posterior(model.encode(x).loc, model.prior(), pi.log())
    q = balanced(log_q)
    proportions = floored(q.mean(0))
    if recipe.neighbors and len(x) > 1:
        own = balanced(log_q / 2)  # Or a network that is too sure could never be outvoted.
        near = neighbors(model.first_layer(x), recipe.neighbors)
        # Where most columns are noise, so are the neighbours, and then they do not correlate.
        lean = own - own.mean(0)
        correlation = (lean * lean[near[:, 1:]].mean(1)).sum() / (lean.square().sum() + 1e-12)
        vote = 0.7 * (1 - progress) * (2 * correlation).clamp(0, 1)
        q = balanced(2 * (_voted(own, near, vote) + 1e-12).log())
    sureness, label = q.max(1)
    trusted = sureness > recipe.confidence
    weight = trusted * sureness + 1e-3
    # Each class is drawn as often as it is thought to occur, however few of its rows are sure.
    drawn = torch.zeros_like(pi).index_add(0, label, weight).clamp(min=1)
    return Guesses(x, label, trusted, (weight * (q.sum(0) / drawn)[label]).cumsum(0), proportions)


def floored(pi: Tensor) -> Tensor:
    """Class proportions with 1% spread evenly, so that no class is ruled out for good."""
    return 0.99 * pi + 0.01 / len(pi)


def _voted(own: Tensor, near: Tensor, vote: Tensor | float) -> Tensor:
    """Each row's own class probabilities, blended with its neighbours' and, less, with theirs."""
    q = own
    for _ in range(5):
        q = (1 - vote) * own + vote * q[near].mean(1)
    return q


def _push(log_q: Tensor, pi: Tensor, limit: float, slack: float = 1) -> Tensor:
    """Log-odds to add, so that each class's share lies between its share in `pi` and an equal one.

    It rescues a class whose rows were narrowly lost to another. The `limit` keeps it from handing
    clear cases to a class that really is rare. `slack` is a factor that widens the range.
    """
    low, high = pi.clamp(max=1 / len(pi)) / slack, pi.clamp(min=1 / len(pi)) * slack
    push = torch.zeros_like(pi)
    for _ in range(30):
        share = (log_q + push).softmax(1).mean(0) + 1e-12
        push = (push + (share.clamp(low, high) / share).log()).clamp(-limit, limit)
    return push


def neighbors(features: Tensor, k: int) -> Tensor:
    """Each row's own index and those of its k nearest rows, by angle in 64 principal components."""
    features = features - features.mean(0)
    points = normalize(features @ torch.svd_lowrank(features, min(64, *features.shape))[2])
    k = min(k + 1, len(points))
    return torch.cat([(chunk @ points.T).topk(k).indices for chunk in points.split(512)])
