"""The binomial family under the logit link, given the number of events in each matched set."""

from typing import Literal, NoReturn

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.likelihoods.matched import MatchedSets


class ConditionalBinomial(Family):
    """The linear predictor is the log odds, short of a constant for each set.

    A row has no likelihood of its own, so it is scored only through `joint_likelihood`.
    """

    name = "conditional binomial"
    default_link = "logit"
    has_saturated_model = True

    @property
    def joint_likelihood(self) -> MatchedSets:
        return MatchedSets()

    def terms(self, y: Array, eta: Floats) -> NoReturn:
        raise TypeError("The rows of a matched set are not independent: use joint_likelihood.")

    @property
    def is_canonical(self) -> bool:
        return True

    @property
    def separation_kind(self) -> Literal["by drifting"]:
        return "by drifting"

    def starting_eta(self, totals: Totals) -> Floats:
        return np.zeros(1)
