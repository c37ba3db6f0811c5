"""Adversarial variational domain adaptation: the estimator, its losses, and its Pyro model."""

from mistlib.avda._estimator import AVDA
from mistlib.avda._losses import (
    adversarial_loss,
    class_posterior,
    discriminator_loss,
    gaussian_kl,
    supervised_loss,
    unsupervised_loss,
)
from mistlib.avda._protocol import few_shot
from mistlib.avda._pyro import guide, model

__all__ = [
    "AVDA",
    "adversarial_loss",
    "class_posterior",
    "discriminator_loss",
    "few_shot",
    "gaussian_kl",
    "guide",
    "model",
    "supervised_loss",
    "unsupervised_loss",
]
