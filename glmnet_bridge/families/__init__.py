"""Families and links: each a deviance, with its derivatives and a KL divergence."""

from glmnet_bridge.families import exponential_laws  # noqa: F401  (for `Law.named` to find)
from glmnet_bridge.families.base import Family
from glmnet_bridge.families.beta import Beta
from glmnet_bridge.families.beta_binomial import BetaBinomial
from glmnet_bridge.families.continuous import Gamma, Gaussian, InverseGaussian, Tweedie
from glmnet_bridge.families.cox import Cox
from glmnet_bridge.families.custom import Custom
from glmnet_bridge.families.discrete import (
    Binomial,
    NegativeBinomial,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
)
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.lognormal import LogNormal
from glmnet_bridge.families.multinomial import Multinomial
from glmnet_bridge.families.negative_binomial_1 import NegativeBinomial1
from glmnet_bridge.families.ordinal import Ordinal
from glmnet_bridge.families.student_t import StudentT
from glmnet_bridge.families.weibull import Weibull

__all__ = [
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Cox",
    "Custom",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "Link",
    "LogNormal",
    "Multinomial",
    "NegativeBinomial",
    "NegativeBinomial1",
    "Ordinal",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "StudentT",
    "Tweedie",
    "Weibull",
]
