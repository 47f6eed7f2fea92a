"""A family, for rows that are correlated within subjects."""

from typing import NoReturn

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.likelihoods.correlated import CorrelatedRows
from glmnet_bridge.likelihoods.correlations import Correlation


class Correlated(Family):
    """Each row has the mean and variance of a `marginal` family.

    The rows are scored only together, through `joint_likelihood`.
    """

    name = "correlated"

    def __init__(self, marginal: Family, correlation: Correlation) -> None:
        super().__init__(marginal.link)
        self.predictors = marginal.predictors
        self.has_own_columns = marginal.has_own_columns
        self.marginal = marginal
        self.correlation = correlation

    @property
    def joint_likelihood(self) -> CorrelatedRows:
        return CorrelatedRows(self.marginal, self.correlation)

    def terms(self, y: Array, eta: Floats) -> NoReturn:
        raise TypeError("The rows of a subject are not independent: use joint_likelihood.")
