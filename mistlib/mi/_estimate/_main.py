"""The call itself: read the data, run an estimator, and say how far to trust it."""

from math import hypot, inf
from typing import Any

import numpy as np
import torch
from scipy import stats

from mistlib._device import resolve_device
from mistlib.mi._base import whole_number
from mistlib.mi._direct import KSG
from mistlib.mi._estimate import _checks, _inputs, _warnings
from mistlib.mi._estimate._auto import auto
from mistlib.mi._estimate._named import find, named
from mistlib.mi._estimate._neighbours import is_small, neighbours
from mistlib.mi._estimate._result import Estimate, MIResult, stderr
from mistlib.mi._estimate._variable import Variable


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

    ``"auto"`` fits Gaussian and Student copulas, mixtures, tables, trees and a neural critic, and
    tries KSG where the dependence lies in groups of a few columns. It chooses on rows set aside
    for that, and scores every other row with a model that was fitted without it. The value tends
    to err low. At most 200,000 rows are scored (50,000 by KSG), unless x or y is discrete. Rows
    must be independent draws, which those of a time series are not.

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
        return named(kind, source, target, where, rng) if kind else auto(source, target, where, rng)

    with torch.inference_mode(False), torch.no_grad():
        whole = run(source)
        value, error, low, high = _interval(whole, run(known) if known else None)
        if kind:
            copula = auto(source, target, where, rng, quick=True)
            whole.opinions["a held-out Gaussian copula"] = copula.value
            if kind is not KSG and is_small(source, target):
                whole.opinions["KSG"] = float(neighbours(source, target, 10_000).mean())
    high = max([high, *(value + other - whole.value for other in whole.opinions.values())])
    notes += _warnings.about_data(source, target)
    notes += _warnings.about_estimate(kind, whole, len(target))
    infinite = whole.value > 0.5 and _warnings.about_function(tables, source, target, known)
    notes += [infinite] if infinite else []
    if infinite or (whole.at_ceiling and not whole.past_ceiling):
        high = inf

    p_value = None
    if given is None:
        # Two tests, so Bonferroni's factor of 2. The second cannot go under 0.001.
        trend = _checks.permutation_test(source, target, rng) if whole.p_value > 1e-3 else 1.0
        p_value = min(1.0, 2 * min(whole.p_value, trend))
    interval = max(0.0, low - 1 / len(target)), high  # no estimate is finer than one row
    return MIResult(max(0.0, value), error, interval, p_value, whole.method, notes, len(target))


def _interval(whole: Estimate, base: Estimate | None) -> tuple[float, float, float, float]:
    """The value less that of `base`, its standard error, and the ends of its interval."""
    value, error = round(whole.value - (base.value if base else 0), 12), stderr(whole.terms)
    if base and len(base.terms) == len(whole.terms):  # the same rows, so most noise cancels
        error = stderr(whole.terms - base.terms)
    elif base:
        error = hypot(error, stderr(base.terms))
    margin = float(stats.t.ppf(0.975, len(whole.terms) - 1)) * error
    low = value - margin - (base.bias if base else 0)
    return value, error, low, max(value, 0) + margin + whole.bias
