"""The book's look: one theme, and one colour for each method."""

from collections.abc import Iterable

import seaborn as sns

__all__ = ["color", "palette", "theme"]

_COLORS = {
    "truth": "#000000",
    # Domains and ways to adapt
    "source": "#0173b2",
    "target": "#de8f05",
    "source only": "#949494",
    "source + labelled target": "#ca9161",
    "paper": "#cc78bc",
    "strong": "#029e73",
    "no discriminator": "#7b3294",
    "published": "#000000",
    # Densities
    "linear": "#949494",
    "conditional linear": "#56b4e9",
    "spline": "#d55e00",
    "linear + spline": "#7b3294",
    "mixture": "#029e73",
    # Estimators
    "doe": "#0173b2",
    "ba": "#56b4e9",
    "gm": "#17becf",
    "l1out": "#bcbd22",
    "club": "#8c564b",
    "nwj": "#e377c2",
    "mine": "#d62728",
    "infonce": "#de8f05",
    "js": "#9467bd",
    "smile": "#d55e00",
    "tuba": "#ca9161",
    "alphatuba": "#843c39",
    "flo": "#7b4173",
    "ksg": "#393b79",
    "copula": "#637939",
    "binning": "#8c6d31",
    "pq": "#6b6ecf",
    "hybrid": "#c51b7d",
    "auto": "#029e73",
    "mistlib": "#029e73",
    "torch-mist": "#949494",
}


def color(name: str) -> str:
    """Return the colour that the book gives to a method or domain, in any letter case.

    >>> color("InfoNCE")
    '#de8f05'
    """
    if name.lower() not in _COLORS:
        raise ValueError(f"{name!r} has no colour; these have: {', '.join(_COLORS)}")
    return _COLORS[name.lower()]


def palette(names: Iterable[str]) -> dict[str, str]:
    """Return each name's colour, for seaborn's ``palette=``."""
    return {name: color(name) for name in names}


def theme() -> None:
    """Set the book's figure style for this process."""
    rc = {"figure.figsize": (6.4, 3.4), "figure.dpi": 100, "figure.constrained_layout.use": True}
    sns.set_theme(context="notebook", style="whitegrid", palette="colorblind", rc=rc)
