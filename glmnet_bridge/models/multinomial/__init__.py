"""Multinomial logistic regression."""

from glmnet_bridge.models.multinomial.model import Multinomial
from glmnet_bridge.models.multinomial.results import MultinomialResults

__all__ = ["Multinomial", "MultinomialResults"]
