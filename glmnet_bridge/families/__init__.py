"""Families and links: each a deviance, a variance function and a KL divergence."""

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

__all__ = [
    "Binomial",
    "Custom",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "Link",
    "NegativeBinomial",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "Tweedie",
]
