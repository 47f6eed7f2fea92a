"""What Cox's model and matched sets share: rows that are only compared with one another."""

from abc import abstractmethod
from typing import ClassVar, Literal, NoReturn

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.likelihoods.base import Likelihood


class RelativeFamily(Family):
    """The linear predictors are known only up to a constant for each set of rows.

    So there is no intercept, and a row has no likelihood of its own.
    """

    has_saturated_model = True
    #: What the rows that are compared are called.
    _set_name: ClassVar[str]

    @property
    @abstractmethod
    def joint_likelihood(self) -> Likelihood:
        """The likelihood of all the rows together, which `is_relative`."""

    def terms(self, y: Array, eta: Floats) -> NoReturn:
        raise TypeError(
            f"The rows of a {self._set_name} are not independent: use joint_likelihood."
        )

    @property
    def is_canonical(self) -> bool:
        return True

    @property
    def separation_kind(self) -> Literal["by drifting"]:
        return "by drifting"

    def starting_eta(self, totals: Totals) -> Floats:
        return np.zeros(len(self.predictors))
