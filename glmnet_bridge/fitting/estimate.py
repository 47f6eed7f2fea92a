"""What a GLM fit found, as plain data."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import Covariance, valid_variances
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import Information
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers.objective import Iteration, Status


class Smoothing(NamedTuple):
    """The penalty of an additive model, and what it does to each working coefficient.

    Attributes
    ----------
    penalty : array
        The diagonal that is added to the information.
    shrinkage : array
        One less the coefficient's effective degrees of freedom.
    test_shrinkage : array
        The same for the degrees of freedom of a test, which allow for the penalty's bias.
    extra_df : float
        What estimating the strengths adds to the degrees of freedom of an information criterion.
    """

    penalty: Floats
    shrinkage: Floats
    test_shrinkage: Floats
    extra_df: float


class VarianceChanges(NamedTuple):
    """How estimates move with each independent error of a mixed model's search, on a first axis.

    Attributes
    ----------
    centres : tuple of arrays
        Each random term's covariance, about which the errors lie: with few groups, as REML has it.
    covariances : tuple of arrays
        The change in each of those.
    coefs : array
        The change in each set of working coefficients, less the random effects that end it.
    """

    centres: tuple[Floats, ...]
    covariances: tuple[Floats, ...]
    coefs: Floats


#: A standard deviation whose log has a larger standard error than this is nearly zero.
VAGUE_LOG_ERROR = 1.0


class ZeroVariances(NamedTuple):
    """Standard errors for variances of zero, or nearly zero (see `marginal/boundary.py`)."""

    of_sds: Floats
    of_effects: Floats


class Variances(NamedTuple):
    """What a mixed model found beside its coefficients.

    Attributes
    ----------
    covariances : tuple of arrays
        That of each random term's slopes.
    log_errors : array
        The standard error of the log of each standard deviation, and last of the residual's.
    errors, counts : array
        For each random effect, its conditional error, and the observations that its level has.
    sensitivities : array or None
        For Satterthwaite's method: the covariance of the working fixed effects, then its change
        with each independent error of the variances.
    n_nodes : int
        Those of the quadrature that gave the estimates: 1 for Laplace's approximation.
    by_quadrature : tuple of str
        The groupings for which `llf` is free of the error of Laplace's approximation.
    integrated_llf : float or None
        With smooths, `llf` is at the fitted curves, and this has them integrated out.
    restricted_sds : array or None
        With few groups, the standard deviations as REML has them. `log_errors` are then theirs.
    changes : VarianceChanges or None
        What the errors of averages over groups need. A file of format 2 lacks it.
    at_zero : ZeroVariances or None
        Set if a variance is zero, or nearly so. A file of format 2 lacks it.
    """

    covariances: tuple[Floats, ...]
    log_errors: Floats
    errors: Floats
    counts: Floats
    sensitivities: Floats | None
    dispersion: float
    llf: float
    n_parameters: float
    n_nodes: int = 1
    by_quadrature: tuple[str, ...] = ()
    integrated_llf: float | None = None
    restricted_sds: Floats | None = None
    changes: VarianceChanges | None = None
    at_zero: ZeroVariances | None = None


@dataclass(frozen=True, eq=False)
class Estimate:
    """Coefficients in working columns, where arithmetic on them is accurate.

    Attributes
    ----------
    inverse_information : Covariance
        Their covariance at unit dispersion. It is NaN where that would not be valid.
    aliased_columns : array of int
        The design's columns that no data of this shape could estimate.
    alias_probe : array or None
        Multiples of the design's columns that sum to zero on rows whose prediction is estimable.
    separation : Separation or None
        If set, the rest describes the rows that it leaves.
    shape_error : float or None
        Set if the negative binomial's theta or the Tweedie power was estimated.
    smoothing : Smoothing or None
        If set, the inverse information includes its penalty: it is the posterior covariance.
    redundant : int
        How many absorbed effects are combinations of the others.
    limits : array or None
        Set if some coefficients drift without bound: for each of `params()`, 0 if it is finite, or
        else an infinity or NaN. The working coefficients are then large enough to give the limit.
    iterates : tuple
        The basis and the working coefficients at each row of the history, if they were asked for.
    """

    linear: LinearPredictor
    inverse_information: Covariance
    deviance: float
    status: Status
    history: tuple[Iteration, ...]
    aliased_columns: Indices
    alias_probe: Floats | None = None
    separation: Separation | None = None
    on_boundary: bool = False
    shape_error: float | None = None
    smoothing: Smoothing | None = None
    redundant: int = 0
    limits: Floats | None = None
    iterates: tuple[tuple[Basis, Floats], ...] = ()

    @property
    def basis(self) -> Basis:
        assert self.linear.basis is not None
        return self.linear.basis

    @property
    def coefs(self) -> Floats:
        return self.linear.params

    @property
    def rank(self) -> int:
        n_estimated = self.basis.n_columns - len(self.aliased_columns) - self.redundant
        return n_estimated * self.linear.n_sets

    @property
    def edf(self) -> float:
        """The effective degrees of freedom. Without a penalty, they are the rank."""
        return self.rank - (0 if self.smoothing is None else float(self.smoothing.shrinkage.sum()))

    @property
    def test_df(self) -> float:
        lost = 0 if self.smoothing is None else float(self.smoothing.test_shrinkage.sum())
        return self.rank - lost

    def with_penalty(self, information: Information) -> Information:
        """Add any penalty to the information on the working coefficients."""
        if self.smoothing is None:
            return information
        return information.plus_diagonal(self.smoothing.penalty)

    @property
    def aliased(self) -> Indices:
        """The positions in `params()` of the aliased columns."""
        return self.positions(self.aliased_columns)

    def positions(self, columns: Indices) -> Indices:
        """Return the positions in `params()` of some of the design's columns."""
        starts = self.basis.n_columns * np.arange(self.linear.n_sets)
        return (starts[:, None] + columns).ravel()

    def working_positions(self, columns: Indices) -> Indices:
        """Return the positions in `coefs` of some of the design's columns, none of them aliased."""
        starts = len(self.basis.kept) * np.arange(self.linear.n_sets)
        return (starts[:, None] + np.searchsorted(self.basis.kept, columns)).ravel()

    @property
    def separated(self) -> Indices:
        """The positions in `params()` of the coefficients that have no finite estimate."""
        if self.limits is not None:
            return np.flatnonzero(self.limits != 0)
        return self.aliased_columns[:0] if self.separation is None else self.separation.columns

    def params(self) -> Floats:
        """Return the coefficients of the design's own columns, for each free predictor in turn."""
        params = self._without_lost(self.basis.to_original(self.coefs))
        if self.separation is not None:
            direction = np.atleast_2d(self.separation.direction)[self.linear.free].ravel()[
                self.separated
            ]
            params[self.separated] = np.where(
                direction == 0, np.nan, np.copysign(np.inf, direction)
            )
        if self.limits is not None:
            params[self.separated] = self.limits[self.separated]
        return params

    def errors(self, working: Covariance) -> Floats:
        """Return the standard errors of `params`, from a covariance of `coefs`."""
        variances = working.to_original(self.basis).diagonal()
        return self._without_lost(np.sqrt(valid_variances(variances)))

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        """Return the linear predictors of any rows: infinite where a separation takes them."""
        eta = self.linear.linear_predictor(design, offset)
        return eta if self.separation is None else eta + self.separation.limits(design)

    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        return self.linear.pull_back(design, cotangent)

    def _without_lost(self, values: Floats) -> Floats:
        """Set the values of aliased and separated coefficients to NaN, in place."""
        if len(self.aliased_columns) or len(self.separated):
            values[self.aliased] = values[self.separated] = np.nan
        return values
