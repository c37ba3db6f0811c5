"""`method="auto"`: fit several models, choose on one part of the rows, score on the others."""

from collections.abc import Callable
from functools import partial
from math import log, sqrt

import numpy as np
import torch
from scipy import special

from mistlib.mi._estimate._cells import table, tree
from mistlib.mi._estimate._elliptical import gaussian, student
from mistlib.mi._estimate._mixture import mixture
from mistlib.mi._estimate._network import network
from mistlib.mi._estimate._result import Estimate, stderr
from mistlib.mi._estimate._sample import Problem, Sample
from mistlib.mi._estimate._scoring import Model, Scores, score
from mistlib.mi._estimate._variable import Variable

# Simplest first: a later model must do clearly better to be chosen.
_MODELS: dict[str, Callable[[Sample], Model | None]] = {
    "Gaussian copula": gaussian,
    "Gaussian copula of selected columns": partial(gaussian, screened=True),
    "Student copula": student,
    "frequency table": table,
    "Gaussian mixture": mixture,
    "decision tree": tree,
    "neural critic": network,
}
_FOLDS = 5
_MAX_SCORED = 200_000  # the standard error is then a few thousandths of a nat


def split(n: int, labels: np.ndarray | None) -> tuple[np.ndarray, list[np.ndarray]]:
    """Deal shuffled rows into a part for choosing and the folds, each label evenly."""
    order = np.arange(n) if labels is None else np.argsort(labels, kind="stable")
    share = min(1 / 4, max(1500 / n, 1 / 10))
    chosen = np.diff(np.floor(share * np.arange(n + 1) + 0.5)) > 0
    rest = order[~chosen]
    return np.sort(order[chosen]), [np.sort(rest[k::_FOLDS]) for k in range(_FOLDS)]


def auto(
    x: Variable, y: Variable, device: torch.device, rng: np.random.Generator, quick: bool = False
) -> Estimate:
    """Estimate I(x; y), if `quick` from Gaussian copulas alone. A lone label must be y."""
    choosing, folds = split(len(y), y.codes if y.is_label else None)
    problem = Problem(x, y, choosing, device, rng)
    limit = min(100_000, 10**7 // (x.width + y.width))
    training = [np.sort(np.concatenate(folds[:k] + folds[k + 1 :])) for k in range(_FOLDS)]

    def fit(rows: np.ndarray, limit: int) -> Model:
        sample = Sample(problem, rows, limit)
        models = [_MODELS[name](sample) or gaussian(sample) for name in names]
        return _average([model for model in models if model])

    names, model, trust = _choose(Sample(problem, training[0], limit), 2 if quick else len(_MODELS))
    scored: list[Scores] = []
    for k, rows in enumerate(folds):
        if not y.is_label and k * len(rows) >= _MAX_SCORED / 2:
            break
        rows = rows if y.is_label else rows[:_MAX_SCORED]
        scored.append(score(problem, fit(training[k], limit) if k else model, rows, choosing))

    # The same kind of model from half the rows shows how much more data would add.
    half = fit(training[0][: len(training[0]) // 2], limit // 2)
    probe = problem.thin(folds[0], len(y) if y.is_label else 20_000)
    weaker = score(problem, half, probe, choosing)
    gain = _terms(scored[0], trust)[: len(probe)] - _terms(weaker, trust)

    bound = np.concatenate([scores.bound for scores in scored])
    ceiling = min(scores.ceiling for scores in scored)
    # Under independence a fold's likelihood ratio has mean 1, and so has their average.
    evidence = special.logsumexp([scores.bound.sum() for scores in scored]) - log(len(scored))
    # A correlation this weak hides in the noise; and negatives that look like the positive cost.
    hidden = (sqrt(x.width) + sqrt(y.width) + 2) ** 2 / (2 * len(training[0]))
    crowded = 0.0 if trust else float(np.exp(bound - ceiling).mean())
    terms = np.concatenate([_terms(scores, trust) for scores in scored])
    return Estimate(
        f"auto: {' + '.join(names)}",
        float(terms.mean()),
        terms,
        p_value=float(np.exp(-max(evidence, 0))),
        rise=float(gain.mean()),
        rise_stderr=stderr(gain),
        shortfall=hidden + crowded,
        ceiling=ceiling,
        past_ceiling=trust,
    )


def _terms(scores: Scores, trust: bool) -> np.ndarray:
    return scores.own if trust else scores.bound


def _average(models: list[Model]) -> Model:
    if len(models) == 1:
        return models[0]
    return Model(lambda i, j: (models[0].pairs(i, j) + models[1].pairs(i, j)) / 2)


def _choose(sample: Sample, count: int) -> tuple[list[str], Model, bool]:
    """The best model or pair of models, and whether its own log-ratio passed the check."""
    problem = sample.problem
    rows = problem.choosing if problem.y.is_label else problem.choosing[:10_000]
    entries: list[tuple[np.ndarray, list[str], Model, bool]] = []

    def enter(names: list[str], model: Model) -> None:
        scores = score(problem, model, rows, rows[:0])
        trust = model.normalized and not problem.y.is_label and scores.confirms_ratio()
        if np.isfinite(scores.bound).all():
            entries.append((_terms(scores, trust), names, model, trust))

    for name, fit in list(_MODELS.items())[:count]:
        if model := fit(sample):
            enter([name], model)
    best = entries[0]
    if len(entries) > 1:
        one, two = sorted(entries, key=lambda entry: -entry[0].mean())[:2]
        enter(one[1] + two[1], _average([one[2], two[2]]))
    for entry in entries[1:]:
        gain = entry[0] - best[0]
        if gain.mean() > stderr(gain):
            best = entry
    return best[1:]
