"""Warnings about a finished run in which adapting seems to have done harm."""

from collections.abc import Iterator

import numpy as np

from mistlib.avda._model import TARGET
from mistlib.avda._training import Training


def harm(training: Training, classes: np.ndarray) -> Iterator[str]:
    """Messages about a finished run: none if nothing looks wrong."""
    if not training.recipe.steps:
        return
    before, after = training.correct_before, training.correct()
    # Among many labels, a few lie so near a border that any step moves them across.
    if after < before - len(training.data.labeled) // 50:
        yield (
            f"adapting did harm: of {len(training.data.labeled)} labelled target rows the model "
            f"got {before} right before it and {after} after; try a lower learning_rate, or "
            "steps=0 to leave it out"
        )
    x = training.data.unlabeled
    if len(x) >= 3 * len(classes):
        predicted = training.model.classify(x[:: 1 + len(x) // 5000], TARGET).argmax(1)
        share = predicted.bincount(minlength=len(classes)).cpu().numpy() / len(predicted)
        source = training.data.y_source.bincount().cpu().numpy() / len(training.data.y_source)
        lost = share < source / 10
        if lost.mean() >= 0.3:
            yield (
                f"predictions collapsed onto few classes: {classes[lost].tolist()[:10]} get "
                f"{share[lost].sum():.1%} of the target, against {source[lost].sum():.0%} of the "
                "source. Unless the target really lacks them, label a few of their rows"
            )
