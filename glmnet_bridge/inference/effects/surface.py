"""A fitted model as a function of any rows."""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.formula.terms.layout import RandomTerm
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


class Surface(NamedTuple):
    """A mean as a function of the design. `alias_probe` and `separation` are as in `Estimate`.

    If it is `flat_outside` the training range, a slope at either end must be taken inwards. The
    effects of the random terms in `left_out` are zero, and the mean is averaged over any
    `population` of them.
    """

    predictor: FittedPredictor
    family: Family
    alias_probe: Floats | None = None
    separation: Separation | None = None
    flat_outside: bool = False
    relative: Relative | None = None
    left_out: tuple[RandomTerm, ...] = ()
    population: Population | None = None

    def reading(self, design: Design) -> Design:
        """Return some rows as the predictor is to read them."""
        return in_no_group(design, self.left_out) if self.left_out else design

    def inestimable(self, design: Design) -> Mask:
        """Mark the rows whose prediction depends on which aliased column was dropped."""
        if self.alias_probe is None:
            return np.zeros(design.n_rows, bool)
        return drift(design, self.alias_probe) != 0
