"""`method="auto"`: fit several models, choose on one part of the rows, score on the others."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import log, sqrt

import numpy as np
import torch
from scipy import special

from mistlib.mi._estimate._cells import table, tree
from mistlib.mi._estimate._elliptical import factor_gaussian, gaussian, selected_gaussian, student
from mistlib.mi._estimate._mixture import mixture
from mistlib.mi._estimate._neighbours import counter
from mistlib.mi._estimate._network import network
from mistlib.mi._estimate._result import Estimate, stderr
from mistlib.mi._estimate._sample import Problem, Sample
from mistlib.mi._estimate._scoring import NEGATIVES, Model, Scores, score
from mistlib.mi._estimate._variable import Variable

# Simplest first: a later model must do clearly better to be chosen.
_MODELS: dict[str, Callable[[Sample], Model | None]] = {
    "Gaussian copula": gaussian,
    "Gaussian copula of selected columns": selected_gaussian,
    "Gaussian copula of principal components": factor_gaussian,
    "Student copula": student,
    "frequency table": table,
    "Gaussian mixture": mixture,
    "decision tree": tree,
    "neural critic": network,
}
_FOLDS = 5
_MAX_SCORED = 200_000  # the standard error is then a few thousandths of a nat
_MAX_NEIGHBOURS = 50_000


@dataclass
class _Choice:
    names: list[str]
    model: Model
    trusted: bool  # whether the model's own log-ratio passed the check, and replaces the bound
    terms: np.ndarray  # on the choosing rows

    @property
    def flexible(self) -> bool:
        return not {"Gaussian mixture", "decision tree", "neural critic"}.isdisjoint(self.names)


def auto(
    x: Variable, y: Variable, device: torch.device, rng: np.random.Generator, quick: bool = False
) -> Estimate:
    """Estimate I(x; y), if `quick` from Gaussian copulas alone. A lone label must be y."""
    choosing, folds = _split(len(y), y.codes if y.is_label else None)
    problem = Problem(x, y, choosing, device, rng)
    limit = min(100_000, 10**7 // (x.width + y.width))
    choice = _choose(Sample(problem, _training(folds, 0), limit), 3 if quick else len(_MODELS))
    count = None if quick else counter(problem)
    if count is None:
        return _cross_fitted(problem, choice, folds, limit)
    # In a few dimensions, neighbours follow sharp edges and fine stripes that models blur.
    counts = count(min(len(y), _MAX_NEIGHBOURS))
    shared = choosing[: len(choice.terms)] < len(counts)
    gain = counts[choosing[: len(shared)][shared]] - choice.terms[shared]
    # A copula or a table that fits is more precise than KSG, so it keeps the benefit of the doubt.
    doubt = 2 * stderr(gain) + 10 / len(gain) + 0.01 * choice.terms.mean()
    if gain.mean() > (1 / len(gain) if choice.flexible else doubt):
        return _counted(problem, counts, count(len(counts) // 2))
    estimate = _cross_fitted(problem, choice, folds, limit)
    estimate.opinions["KSG"] = float(counts.mean())
    return estimate


def _split(n: int, labels: np.ndarray | None) -> tuple[np.ndarray, list[np.ndarray]]:
    """Deal shuffled rows into a part for choosing and the folds, each label evenly."""
    order = np.arange(n) if labels is None else np.argsort(labels, kind="stable")
    share = min(1 / 4, max(1500 / n, 1 / 10))
    chosen = np.diff(np.floor(share * np.arange(n + 1) + 0.5)) > 0
    rest = order[~chosen]
    return np.sort(order[chosen]), [np.sort(rest[k::_FOLDS]) for k in range(_FOLDS)]


def _training(folds: list[np.ndarray], k: int) -> np.ndarray:
    return np.sort(np.concatenate(folds[:k] + folds[k + 1 :]))


def _terms(scores: Scores, trusted: bool) -> np.ndarray:
    return scores.own if trusted else scores.bound


def _average(models: list[Model]) -> Model:
    if len(models) == 1:
        return models[0]
    return Model(lambda i, j: (models[0].pairs(i, j) + models[1].pairs(i, j)) / 2)


def _choose(sample: Sample, count: int) -> _Choice:
    """The best of the first `count` models, or the mean of the best two."""
    problem = sample.problem
    rows = problem.choosing if problem.y.is_label else problem.choosing[:10_000]

    def judge(names: list[str], model: Model) -> _Choice:
        scores = score(problem, model, rows, rows[:0])
        trusted = model.normalized and not problem.y.is_label and scores.unconfirmed() < 0.002
        return _Choice(names, model, trusted, _terms(scores, trusted))

    fitted = ((name, fit(sample)) for name, fit in list(_MODELS.items())[:count])
    choices = [judge([name], model) for name, model in fitted if model]
    if len(choices) > 1:
        one, two = sorted(choices, key=lambda choice: -choice.terms.mean())[:2]
        choices.append(judge(one.names + two.names, _average([one.model, two.model])))
    best = choices[0]
    for choice in choices[1:]:
        gain = choice.terms - best.terms
        if gain.mean() > stderr(gain) + 1 / len(rows):
            best = choice
    return best


def _cross_fitted(
    problem: Problem, choice: _Choice, folds: list[np.ndarray], limit: int
) -> Estimate:
    """Score each fold with the chosen kind of model, fitted on the other folds."""
    x, y, trusted = problem.x, problem.y, choice.trusted

    def fit(rows: np.ndarray, limit: int) -> Model:
        sample = Sample(problem, rows, limit)
        return _average([_MODELS[name](sample) or gaussian(sample) for name in choice.names])

    def test(model: Model, rows: np.ndarray) -> Scores:
        # Another fit of a trusted kind must pass the check too, with room for chance.
        check = problem.choosing[:NEGATIVES]
        sound = trusted and (
            model is choice.model or score(problem, model, check, check[:0]).unconfirmed() < 0.03
        )
        # A sound ratio needs negatives only for the p-value.
        rows = rows if y.is_label else rows[:_MAX_SCORED]
        scores = score(problem, model, rows, problem.choosing, 256 if sound else NEGATIVES)
        return scores if sound else replace(scores, own=scores.bound)

    count = _FOLDS if y.is_label else int(np.clip(_MAX_SCORED // len(folds[0]), 1, _FOLDS))
    scored = [test(choice.model, folds[0])]
    scored += [test(fit(_training(folds, k), limit), folds[k]) for k in range(1, count)]
    terms = np.concatenate([_terms(scores, trusted) for scores in scored])
    ceiling = min(scores.ceiling for scores in scored)

    # The same kind of model from half the rows shows how much more data would add.
    training = _training(folds, 0)
    half = fit(training[: len(training) // 2], limit // 2)
    weaker = _terms(test(half, folds[0] if y.is_label else folds[0][:20_000]), trusted)
    gain = terms[: len(weaker)] - weaker
    # It does not show three other losses: a correlation weak enough to hide in the noise,
    # negatives that resemble the positive, and ranks that are coarser than the noise.
    hidden = (sqrt(x.dimension) + sqrt(y.dimension) + 2) ** 2 / (2 * len(training))
    crowded = 0.0 if trusted else np.exp(terms - ceiling).mean()
    coarse = 0.0 if y.is_label else 3 * np.expm1(max(terms.mean(), 0) / y.dimension) / len(y)
    rough = _roughness(terms, gain) if choice.flexible else 0.0
    # Under independence a fold's likelihood ratio has a mean of about 1, and so has their mean.
    evidence = special.logsumexp([scores.bound.sum() for scores in scored]) - log(count)
    return Estimate(
        f"auto: {' + '.join(choice.names)}",
        float(terms.mean()),
        terms,
        p_value=float(np.exp(-max(evidence, 0))),
        rise=float(gain.mean()),
        rise_stderr=stderr(gain),
        shortfall=float(hidden + crowded + coarse + rough),
        ceiling=ceiling,
        past_ceiling=trusted,
    )


def _roughness(terms: np.ndarray, gain: np.ndarray) -> float:
    """A further allowance for a flexible model, which nears a sharp edge only slowly."""
    return float(max(gain.mean(), 0) + 0.025 * max(terms.mean(), 0))


def _counted(problem: Problem, counts: np.ndarray, half: np.ndarray) -> Estimate:
    """KSG fits nothing: each row's term comes from the other rows."""
    terms = np.delete(counts, problem.choosing[problem.choosing < len(counts)])
    gain = counts[: len(half)] - half
    return Estimate(
        "auto: KSG",
        float(terms.mean()),
        terms,
        # Neighbours' terms are correlated; halving the z-score allows for that.
        p_value=float(special.ndtr(-terms.mean() / (2 * stderr(terms)))),
        rise=float(gain.mean()),
        rise_stderr=stderr(gain),
        shortfall=stderr(terms) + _roughness(terms, gain),
    )
