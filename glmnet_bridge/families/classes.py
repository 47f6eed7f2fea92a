"""What families of classes share, whether or not the classes have an order."""

from abc import abstractmethod
from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families.base import Totals
from glmnet_bridge.families.distributions import Categorical, RowDistribution
from glmnet_bridge.families.several import SeveralPredictors


class Classes(SeveralPredictors):
    """A response is the code of a class, and a row's mean is its probability of each."""

    response_kind = "classes"
    mean_range = (0.0, 1.0)
    has_saturated_model = True

    def unit_deviance(self, y: ArrayLike, mean: ArrayLike) -> Floats:
        """Return the deviance of each class code from its row of probabilities."""
        own = np.take_along_axis(np.asarray(mean, np.float64), np.c_[y].astype(np.intp), 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return 0.0 - 2 * np.log(own[:, 0])

    def kl(self, y: ArrayLike, mean: ArrayLike, scale: ArrayLike = 1.0) -> Floats:
        """Return KL(P ‖ Q), where P is certain of the class coded `y`, and Q is `mean`."""
        from scipy.special import rel_entr

        certain = np.c_[y] == np.arange(np.shape(mean)[1])
        return rel_entr(certain, mean).sum(axis=1) / np.asarray(scale)

    @property
    @abstractmethod
    def outcome_labels(self) -> tuple[Hashable, ...]: ...

    def distribution(self, eta: Floats, precision: Floats) -> RowDistribution:
        """Weights repeat rows here, so they do not change a row's distribution."""
        return Categorical(self.mean(eta))

    def observed_means(self, y: Array) -> Floats:
        return 1.0 * (y[:, None] == np.arange(len(self.outcome_labels)))

    def response_sums(self, y: Array, weights: Floats | None) -> Floats:
        return np.bincount(y.astype(np.intp), weights, len(self.outcome_labels)).astype(np.float64)

    def least_dispersion(self, totals: Totals) -> float:
        return min(1.0, float(totals.sums[totals.sums > 0].min()))

    def null_deviance_from(self, totals: Totals) -> float:
        present = totals.sums[totals.sums > 0]
        return -2 * float(present @ np.log(present / present.sum()))
