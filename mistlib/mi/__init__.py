"""Estimators of mutual information, and the densities and critics that they use. All in nats."""

from mistlib.mi import tasks
from mistlib.mi._base import MIEstimator
from mistlib.mi._critics import JointCritic, SeparableCritic
from mistlib.mi._direct import KSG, Binning, GaussianCopula
from mistlib.mi._discriminative import FLO, JS, MINE, NWJ, SMILE, TUBA, AlphaTUBA, InfoNCE
from mistlib.mi._estimate._main import estimate_mi
from mistlib.mi._estimate._result import MIResult
from mistlib.mi._flows import (
    ConditionalTransformedNormalModule,
    TransformedNormalModule,
    conditional_transformed_normal,
    joint_transformed_normal,
    transformed_normal,
)
from mistlib.mi._generative import BA, CLUB, GM, DoE, L1Out
from mistlib.mi._hybrid import PQ, Hybrid
from mistlib.mi._mixtures import (
    conditional_categorical,
    conditional_normal_mixture,
    joint_normal_mixture,
    normal_mixture,
)
from mistlib.mi._toys import MultivariateCorrelatedNormal, MultivariateCorrelatedNormalMixture
from mistlib.mi._training import evaluate_mi, train_mi_estimator
from mistlib.mi._transforms import conditional_linear, linear

__all__ = [
    "AlphaTUBA",
    "BA",
    "Binning",
    "CLUB",
    "ConditionalTransformedNormalModule",
    "DoE",
    "FLO",
    "GM",
    "GaussianCopula",
    "Hybrid",
    "InfoNCE",
    "JS",
    "JointCritic",
    "KSG",
    "L1Out",
    "MIEstimator",
    "MINE",
    "MIResult",
    "MultivariateCorrelatedNormal",
    "MultivariateCorrelatedNormalMixture",
    "NWJ",
    "PQ",
    "SMILE",
    "SeparableCritic",
    "TUBA",
    "TransformedNormalModule",
    "conditional_categorical",
    "conditional_linear",
    "conditional_normal_mixture",
    "conditional_transformed_normal",
    "estimate_mi",
    "evaluate_mi",
    "joint_normal_mixture",
    "joint_transformed_normal",
    "linear",
    "normal_mixture",
    "tasks",
    "train_mi_estimator",
    "transformed_normal",
]
