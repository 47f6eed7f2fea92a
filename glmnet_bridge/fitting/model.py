"""A model with its rows: all that is settled before a fitter and its options are chosen."""

from dataclasses import dataclass
from functools import cached_property

from glmnet_bridge.families import Family
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.supported.features import Features, features_of


@dataclass(frozen=True, eq=False)
class Model:
    """What is to be fitted. `models/building.py` makes one from a user's arguments.

    Attributes
    ----------
    training : Training
        The rows. Their spec holds the response, the named linear predictors with their terms and
        offsets, and the row arguments.
    family : Family
        The source of the likelihood. It knows the response's classes, but any shape parameter that
        the user left open is still to be estimated.
    correlation : str or None
        The name of the structure of the correlation within subjects, if there is one.
    """

    training: Training
    family: Family
    correlation: str | None = None

    @property
    def spec(self) -> DesignSpec:
        return self.training.spec

    @cached_property
    def features(self) -> Features:
        """Those of its formula, rows and family."""
        return features_of(self.spec, self.family)
