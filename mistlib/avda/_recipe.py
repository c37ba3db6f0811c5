"""The two recipes: `paper`, the published method, and `strong`, the default."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Recipe:
    """Every setting of a run. The docstring of ``AVDA`` says what each one means."""

    latent_dim: int
    pretrain_steps: int
    pretrain_labeled: bool
    steps: int
    batch_size: int
    labeled_batch_size: int
    unlabeled_batch_size: int
    learning_rate: float
    schedule: str
    alpha: tuple[float, float]
    gamma: float
    likelihood: str
    reconstruction_weight: float
    adversarial_weight: float
    saturating: bool
    joint_updates: bool
    pseudo_label_weight: float
    confidence: float
    neighbors: int
    balance: float
    target_proportions: bool
    augment: bool
    network: str
    scaling: str
    image_size: int
    gray: bool

    def rate(self, step: int) -> float:
        """The learning rate at a step, counted from the first of pretraining."""
        step -= self.pretrain_steps
        if step < 0:
            return self.learning_rate
        if self.schedule == "step":
            return self.learning_rate * 0.9 ** (step // 100)
        return self.learning_rate * min(1, 2 * (1 - step / self.steps))


PAPER = Recipe(
    latent_dim=20,
    pretrain_steps=1000,  # Not in the paper.
    pretrain_labeled=False,
    steps=1000,  # Not in the paper. By then its decay has taken two thirds of the rate.
    batch_size=128,
    labeled_batch_size=128,
    unlabeled_batch_size=128,
    learning_rate=1e-4,
    schedule="step",
    alpha=(1.0, 1.0),
    gamma=0.9,
    likelihood="gaussian",
    # Our choice: we fix the variance of p(x|z), which the paper's decoder computes. At 1, the sum
    # over pixels drowns the class terms; this weight amounts to a variance of 500.
    reconstruction_weight=0.002,
    adversarial_weight=1.0,
    saturating=True,
    joint_updates=False,
    pseudo_label_weight=0.0,
    confidence=0.6,
    neighbors=0,
    balance=0.0,
    target_proportions=False,
    augment=False,
    network="lenet5",
    scaling="range",
    image_size=32,
    gray=False,
)


def strong(n_source: int, n_target: int, image_side: int | None, n_columns: int = 1) -> Recipe:
    """The default recipe for data of this size; `image_side` is the longest, None for a table."""

    def steps(factor: float, n: int, low: int, high: int) -> int:
        return min(max(50 * round(factor * math.sqrt(n) / 50), low), high)

    recipe = replace(
        PAPER,
        pretrain_steps=steps(6, n_source, 200, 800),
        pretrain_labeled=True,
        steps=steps(15, n_source + n_target, 300, 2000),
        batch_size=32,
        labeled_batch_size=10,
        unlabeled_batch_size=80,
        learning_rate=3e-3,
        schedule="linear",
        alpha=(10.0, 10.0),
        reconstruction_weight=0.02,
        saturating=False,
        joint_updates=True,
        pseudo_label_weight=10.0,
        neighbors=5,
        balance=2.0,
        target_proportions=True,
        augment=True,
        network="batch_norm",
        scaling="standard",
        image_size=16 if (image_side or 0) <= 32 else 32,
        gray=True,
    )
    if image_side:
        return recipe
    # With no warps to slow it, a network soon knows a table by heart, the sooner the wider it is.
    return replace(
        recipe,
        pretrain_steps=steps(4, n_source, 100, 800),
        steps=steps(5, n_source + n_target, 150, 2000),
        batch_size=64,
        learning_rate=min(3e-3, 3 / n_columns),
        alpha=(2.0, 2.0),
        reconstruction_weight=min(0.02, 4 / n_columns),
        pseudo_label_weight=2.0,
        confidence=0.0,
    )


NAMES = tuple(field.name for field in fields(Recipe))


def resolve(
    name: str,
    settings: Mapping[str, Any],
    n_source: int,
    n_target: int,
    image_side: int | None,
    n_columns: int = 1,
) -> Recipe:
    """The recipe called `name`, with each of `settings` that is not None checked and put in."""
    if name not in ("strong", "paper"):
        raise ValueError(f"recipe must be 'strong' or 'paper', got {name!r}")
    changes = {key: _checked(key, settings[key]) for key in NAMES if settings.get(key) is not None}
    bernoulli = changes.get("likelihood") == "bernoulli"
    if bernoulli and changes.setdefault("scaling", "range") != "range":
        raise ValueError("likelihood='bernoulli' needs scaling='range', got 'standard'")
    recipe = PAPER if name == "paper" else strong(n_source, n_target, image_side, n_columns)
    return replace(recipe, **changes)


def _whole(low: int) -> tuple[str, Callable[[Any], bool]]:
    return f"a whole number of at least {low}", lambda v: isinstance(v, Integral) and int(v) >= low


def _between(low: float, high: float, words: str) -> tuple[str, Callable[[Any], bool]]:
    return f"a number {words}", lambda v: isinstance(v, Real) and low <= float(v) <= high


def _one_of(*options: str) -> tuple[str, Callable[[Any], bool]]:
    return " or ".join(map(repr, options)), lambda v: isinstance(v, str) and v in options


_WEIGHT = _between(0, 1e38, "of at least 0")
_SWITCH = "True or False", lambda v: isinstance(v, bool)
_RULES = {
    **dict.fromkeys(["pretrain_steps", "steps", "neighbors"], _whole(0)),
    **dict.fromkeys(["latent_dim", "labeled_batch_size", "unlabeled_batch_size"], _whole(1)),
    **dict.fromkeys(
        ["reconstruction_weight", "adversarial_weight", "pseudo_label_weight", "balance"], _WEIGHT
    ),
    **dict.fromkeys(["gamma", "confidence"], _between(0, 1, "from 0 to 1")),
    **dict.fromkeys(
        ["pretrain_labeled", "saturating", "joint_updates", "target_proportions", "gray"], _SWITCH
    ),
    "batch_size": _whole(2),
    "image_size": _whole(16),
    "learning_rate": _between(1e-38, 1e38, "above 0"),
    "schedule": _one_of("linear", "step"),
    "likelihood": _one_of("gaussian", "learned", "bernoulli"),
    "network": _one_of("batch_norm", "lenet5"),
    "scaling": _one_of("standard", "range"),
    "augment": ("True, False or a function", lambda v: isinstance(v, bool) or callable(v)),
    "alpha": (
        "a number of at least 0, or a (source, target) pair of them",
        lambda v: np.shape(v) in ((), (2,)) and all(map(_WEIGHT[1], np.ravel(v).tolist())),
    ),
}


def _checked(name: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    expected, holds = _RULES[name]
    if not holds(value):
        raise ValueError(f"{name} must be {expected}, got {value!r}")
    if name == "alpha":
        return tuple(np.broadcast_to(value, 2).astype(float).tolist())
    return True if callable(value) else type(getattr(PAPER, name))(value)
