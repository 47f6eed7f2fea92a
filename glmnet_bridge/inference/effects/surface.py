"""A fitted model as a function of any rows."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.terms.layout import RandomTerm
from glmnet_bridge.inference.effects.gradients import ErrorSource
from glmnet_bridge.inference.effects.population import Population, in_no_group
from glmnet_bridge.likelihoods.base import Likelihood
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.directions import displacement, drift
from glmnet_bridge.predictors.base import FittedPredictor

#: How far a linear predictor may pass the end of its range, as one fitted on the boundary does.
LINK_ROUNDING = 1e-9


class Relative(NamedTuple):
    """Marks a surface that is known only up to a constant for each set of rows.

    A change is then unknown if it moves a row along the `probe`, or is of a variable in `matched`.
    The `likelihood` is the one by which its linear predictor is scored.
    """

    probe: Floats
    matched: tuple[str, ...]
    likelihood: Likelihood

    def shifts(self, design: Design) -> Floats:
        return displacement(design.select(np.arange(len(self.probe))), self.probe)


class OwnErrors(NamedTuple):
    """Gradients in a fit's parameters, and the further `sources` of error, which have `df`."""

    gradients: Floats
    sources: tuple[ErrorSource, ...] = ()
    df: float = math.inf


class Outcome(ABC):
    """What is averaged in place of the family's mean, such as the risk of an event by some time.

    It may rest on estimates of its own. Its gradients then end with the slopes in those.
    """

    @abstractmethod
    def total(
        self,
        surface: "Surface",
        rows: Scenario,
        design: Design,
        eta: Floats,
        weights: Floats,
        in_parameters: bool,
    ) -> tuple[Floats, Floats]:
        """Return each row's value, and the gradient of their weighted sum, as one row.

        Unless `in_parameters`, the gradient is in the outcome's own estimates alone.
        """

    @abstractmethod
    def own_errors(self, surface: "Surface", gradients: Floats) -> OwnErrors:
        """Take the outcome's own estimates out of some gradients, which are rows."""

    @abstractmethod
    def label(self, spec: DesignSpec) -> str:
        """Say what it is, for the heading of a table."""

    @abstractmethod
    def limits(self, estimates: Floats, margins: Floats) -> Floats:
        """Return limits that keep within the outcome's range."""


class Surface(NamedTuple):
    """A mean as a function of the design. `alias_probe` and `separation` are as in `Estimate`.

    If it is `flat_outside` the training range, a slope at either end must be taken inwards. The
    effects of the random terms in `left_out` are zero, and the mean is averaged over any
    `population` of them. Any `outcome` takes the place of the mean.
    """

    predictor: FittedPredictor
    family: Family
    alias_probe: Floats | None = None
    separation: Separation | None = None
    flat_outside: bool = False
    relative: Relative | None = None
    left_out: tuple[RandomTerm, ...] = ()
    population: Population | None = None
    outcome: Outcome | None = None

    def reading(self, design: Design) -> Design:
        """Return some rows as the predictor is to read them."""
        return in_no_group(design, self.left_out) if self.left_out else design

    def inestimable(self, design: Design) -> Mask:
        """Mark the rows whose prediction depends on which aliased column was dropped."""
        if self.alias_probe is None:
            return np.zeros(design.n_rows, bool)
        return drift(design, self.alias_probe) != 0
