"""Families and links: each a deviance, with its derivatives and a KL divergence."""

from glmnet_bridge.families.base import Family
from glmnet_bridge.families.continuous import Gamma, Gaussian, InverseGaussian, Tweedie
from glmnet_bridge.families.custom import Custom
from glmnet_bridge.families.discrete import (
    Binomial,
    NegativeBinomial,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
)
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.multinomial import Multinomial
from glmnet_bridge.families.ordinal import Ordinal

__all__ = [
    "Binomial",
    "Custom",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "Link",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "Tweedie",
]
