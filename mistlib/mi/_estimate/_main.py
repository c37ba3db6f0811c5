"""The call itself: read the data, run an estimator, and say how far to trust it."""

from collections.abc import Iterator
from math import inf
from typing import Any

import numpy as np
import torch
from scipy import stats

from mistlib._device import resolve_device
from mistlib.mi._base import MIEstimator, whole_number
from mistlib.mi._direct import KSG
from mistlib.mi._estimate import _checks, _inputs
from mistlib.mi._estimate._auto import auto
from mistlib.mi._estimate._named import find, named
from mistlib.mi._estimate._result import Estimate, MIResult, stderr
from mistlib.mi._estimate._variable import Variable
from mistlib.mi._generative import CLUB


def estimate_mi(
    x: Any,
    y: Any,
    *,
    given: Any = None,
    method: str = "auto",
    discrete: Any = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> MIResult:
    """Estimate the mutual information of `x` and `y`, and say how far to trust it.

    Every method sees only each column's ranks or categories, so units, outliers, monotone maps
    and the order of rows do not matter. Rows with missing values are dropped and counted.

    ``"auto"`` fits Gaussian and Student copulas, mixtures, tables, trees and a neural critic. It
    chooses among them on rows set aside for that, and scores every other row with a model that
    was fitted without it. The score is a lower bound, so the value errs low. Of more than
    200,000 rows, only that many are scored, unless x or y is discrete.

    Args:
        x: An array, tensor, list, Series or DataFrame with one row for each observation: at
            least 20 rows and at most 2,000 columns, of numbers, booleans, text, categories or
            dates. Rows are paired by position.
        y: The same.
        given: The same. With it, the estimate is of I(x; y | given), as the difference
            I(x, given; y) - I(given; y), and there is no p-value.
        method: ``"auto"``, or the name of an estimator of :mod:`mistlib.mi` in any letter case,
            which then runs at modest default settings. One that trains is scored on 30% of the
            rows, held out.
        discrete: Text, booleans and categories are discrete, and so are numbers whose values
            repeat often. To overrule that, give ``True`` or ``False`` for every column, a flag
            for each argument, the names of discrete arguments or columns (``"y"``,
            ``["age", "sex"]``), or a dict from such names to flags.
        seed: Fixes the split and the fits. The global random state is left alone.
        device: Where models are fitted and scored.

    Returns:
        The value in nats, with its uncertainty and warnings.

    Raises:
        ValueError: For infinite values, unequal lengths, too few rows or an unknown option.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=2000)
    >>> result = estimate_mi(x, x + rng.normal(size=2000))
    >>> result.interval[0] < 0.3466 < result.interval[1]  # the truth is ln(2) / 2
    True
    >>> result.method, result.warnings
    ('auto: Gaussian copula', [])
    """
    kind, where = find(method), resolve_device(device)
    rng, notes = np.random.default_rng(whole_number("seed", seed, least=0)), list[str]()
    arguments = {"x": x, "y": y} | ({} if given is None else {"given": given})
    tables = _inputs.read(arguments, notes)
    columns = _inputs.rank(tables, discrete, rng, notes)
    for name in "xy":
        if not columns[name]:
            notes.append(f"{name} is constant, so it carries no information.")
            p = 1.0 if given is None else None
            return MIResult(0.0, 0.0, (0.0, 0.0), p, "none needed", notes, len(tables[name]))

    # The information is symmetric, and the simpler variable is the easier one to predict.
    source, target = Variable(columns["x"]), Variable(columns["y"])
    if (source.is_label, -source.width) > (target.is_label, -target.width):
        source, target = target, source
    known = Variable(columns["given"]) if columns.get("given") else None
    if known:
        source = Variable(source.columns + known.columns)

    def run(source: Variable) -> Estimate:
        if kind:
            return named(kind, source, target, where, rng)
        return auto(source, target, where, rng)

    with torch.inference_mode(False), torch.no_grad():
        whole = run(source)
        base = run(known) if known else Estimate("", 0.0, np.zeros(1), 1.0)
        others = dict(_second_opinions(kind, source, target, where, rng))

    value = whole.value - base.value
    paired = len(base.terms) in (1, len(whole.terms))
    error = (
        stderr(whole.terms - base.terms)
        if paired
        else np.hypot(*map(stderr, (whole.terms, base.terms)))
    )
    margin = stats.t.ppf(0.975, len(whole.terms) - 1) * error
    low = value - margin - base.bias
    high = max(value, 0) + margin + whole.bias
    notes += _doubts(kind, whole, source, target)
    for name, other in others.items():
        gap = other - whole.value
        high = max(high, value + gap)
        # KSG falls short when the information is high, and the other opinion is a lower bound.
        gap = abs(gap) if kind and name == "KSG" and other < 2 else gap
        if gap > max(0.1, 0.15 * other) + 3 * stderr(whole.terms) + len(target) ** -0.5:
            notes.append(
                f"Estimators disagree: {whole.method} gives {whole.value:.2f} nats and {name} "
                f"gives {other:.2f}{' before conditioning' if known else ''}."
            )
    if _at_ceiling(whole) and not whole.past_ceiling:
        high = inf
    if whole.value > 0.5 and (cause := _function(tables, source, target, known)):
        high = inf
        notes.append(
            f"{cause}, or too nearly so for these rows to tell. The true mutual information is "
            "then infinite, and the estimate only shows how much the estimator can see."
        )
    p_value = None
    if given is None:
        # Two tests, so Bonferroni's factor of 2. The second cannot go under 0.001.
        trend = _checks.permutation_test(source, target, rng) if whole.p_value > 1e-3 else 1.0
        p_value = min(1.0, 2 * min(whole.p_value, trend))
    interval = max(0.0, float(low)), float(high)
    return MIResult(
        max(0.0, value), float(error), interval, p_value, whole.method, notes, len(target)
    )


def _second_opinions(
    kind: type[MIEstimator] | None,
    x: Variable,
    y: Variable,
    device: torch.device,
    rng: np.random.Generator,
) -> Iterator[tuple[str, float]]:
    """Cheap estimates by other means, where those are reliable."""
    rows = np.arange(min(len(x), 10_000))
    few = len(x.columns + y.columns) <= 4 and x.width + y.width <= 12
    if few and kind is not KSG and not (x.discrete and y.discrete):
        features = (torch.tensor(variable.features(rows)) for variable in (x, y))
        yield "KSG", float(KSG().mutual_information(*features))
    if kind:
        yield "a held-out Gaussian copula", auto(x, y, device, rng, quick=True).value


def _at_ceiling(estimate: Estimate) -> bool:
    return estimate.value > estimate.ceiling - min(1.5, estimate.ceiling / 3)


def _doubts(
    kind: type[MIEstimator] | None, estimate: Estimate, x: Variable, y: Variable
) -> Iterator[str]:
    """What the estimator's own run, and the data's shape, say against the value."""
    n, width = len(x), x.width + y.width
    if n < max(100, 20 * width):
        yield (
            f"There are too few rows for the dimension: {n} rows for {width} columns and "
            "categories. Dependence can be missed, so the value may be far too low."
        )
    for column in x.columns + y.columns:
        if not column.ordered and len(column.counts) > min(n / 5, 2048):
            yield (
                f"There are too few rows for the {len(column.counts)} categories of "
                f"{column.name}, and the rarer ones were ignored. If it holds numbers or dates "
                "as text, convert it; if it is an identifier, leave it out."
            )
    if x.discrete and y.discrete and x.codes.max() == y.codes.max() > 50:
        if len(np.unique(x.codes * n + y.codes)) == x.codes.max() + 1:
            yield (
                f"The data are {x.codes.max() + 1} distinct rows, each repeated, so y is a "
                "function of x. If the repeats are copies, the value is spurious: drop them."
            )
    if _at_ceiling(estimate):
        yield f"The bound is near or at its ceiling of {estimate.ceiling:.2f} nats, so " + (
            "the value rests on the fitted density, which so few rows cannot fully check."
            if estimate.past_ceiling
            else "the truth may be much higher."
        )
    if estimate.rise - 1.5 * estimate.rise_stderr > max(0.02, 0.04 * estimate.value):
        yield (
            f"The estimate is still rising with more data: by {estimate.rise:.2f} nats when the "
            "rows are doubled. The truth is probably higher."
        )
    if kind is CLUB:
        yield "CLUB is an upper bound, and often many times the truth; the interval is the bound's."


def _function(
    tables: _inputs.Tables, source: Variable, target: Variable, known: Variable | None
) -> str | None:
    """Say which continuous column is a function of the other side, if one is."""
    if known:
        name = None if _checks.determined(known, target) else _checks.determined(source, target)
        return name and f"It seems that {name} is a function of the other variables"
    if name := _checks.determined(source, target) or _checks.determined(target, source):
        return f"It seems that {name} is a function of the other variable"
    for a, b in ("xy", "yx"):
        if _checks.linearly_determined(tables[a], tables[b]):
            return f"Part or all of {b} is a linear function of {a}"
    return None
