"""Reasons, in plain words, not to trust an estimate."""

from collections.abc import Iterator

import numpy as np

from mistlib.mi._base import MIEstimator
from mistlib.mi._estimate._checks import determined, linearly_determined
from mistlib.mi._estimate._inputs import Tables
from mistlib.mi._estimate._result import Estimate, stderr
from mistlib.mi._estimate._variable import Variable
from mistlib.mi._generative import CLUB


def about_data(x: Variable, y: Variable) -> Iterator[str]:
    n, dimension = len(x), x.dimension + y.dimension
    if n < max(100, 15 * dimension):
        yield (
            f"There are too few rows for the dimension: {n} rows for {dimension} columns and "
            "categories. Dependence can be missed, so the value may be far too low."
        )
    for column in x.columns + y.columns:
        if not column.ordered and len(column.counts) > min(n / 5, 512):
            yield (
                f"The {len(column.counts)} categories of {column.name} are too many to learn from "
                f"{n} rows, so the value may be far too low. If they are numbers or dates held as "
                "text, convert them; if they are identifiers, leave them out."
            )
    if x.discrete and y.discrete:
        distinct = max(x.codes.max(), y.codes.max()) + 1
        if 40 <= distinct <= n / 2 and len(np.unique(x.codes * n + y.codes)) == distinct:
            yield (
                f"The data are {distinct} distinct rows, repeated, and one variable is a function "
                "of the other. If the repeats are copies, the value is spurious: drop them."
            )


def about_estimate(kind: type[MIEstimator] | None, estimate: Estimate, n: int) -> Iterator[str]:
    if estimate.at_ceiling:
        yield f"The bound is near or at its ceiling of {estimate.ceiling:.2f} nats, so " + (
            "the value rests on the fitted density, which these rows cannot fully check."
            if estimate.past_ceiling
            else "the truth may be much higher."
        )
    if estimate.rise - 1.5 * estimate.rise_stderr > max(0.02, 0.04 * estimate.value):
        yield (
            f"The estimate is still rising with more data: by {estimate.rise:.2f} nats from half "
            "the rows to all. The truth is probably higher."
        )
    if kind is CLUB:
        yield "CLUB is an upper bound, often many times the truth, and the interval is the bound's."
    for name, other in estimate.opinions.items():
        # A lower opinion counts only if it is KSG's and small, and never against auto's bound.
        gap = other - estimate.value
        gap = abs(gap) if kind and name == "KSG" and other < 2 else gap
        if gap > max(0.1, 0.15 * other) + 3 * stderr(estimate.terms) + n**-0.5:
            yield (
                f"Estimators disagree: this one gives {estimate.value:.2f} nats and {name} gives "
                f"{other:.2f}."
            )


def about_function(
    tables: Tables, source: Variable, target: Variable, known: Variable | None
) -> str | None:
    """A warning if a continuous column is a function of the other side, but not of `known`."""
    if known:
        name = None if determined(known, target) else determined(source, target)
    else:
        linear = (b for a, b in ("xy", "yx") if linearly_determined(tables[a], tables[b]))
        name = determined(source, target) or determined(target, source) or next(linear, None)
    return name and (
        f"It seems that {name} is wholly or partly a function of the other variable, or too nearly "
        "so for these rows to tell. The true mutual information is then infinite, and the "
        "estimate only shows how much the estimator can see."
    )
