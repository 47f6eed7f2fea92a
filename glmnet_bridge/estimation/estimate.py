"""What a GLM fit found, as plain data."""

from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.estimation.separation import Separation, drift
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.solvers.objective import Iteration, Status


@dataclass(frozen=True, eq=False)
class Estimate:
    """Coefficients in the working columns of `basis`, where arithmetic on them is accurate.

    Attributes
    ----------
    inverse_information : array
        Their covariance at unit dispersion. It is NaN where that would not be valid.
    aliased : array of int
        The design's columns that no data of this shape could estimate.
    alias_probe : array or None
        Multiples of the design's columns that sum to zero on rows whose prediction is estimable.
    separation : Separation or None
        If set, the rest describes the rows that it leaves.
    theta_se : float or None
        Set if the negative binomial's shape was estimated.
    """

    basis: Basis
    coefs: Floats
    inverse_information: Floats
    deviance: float
    status: Status
    history: tuple[Iteration, ...]
    aliased: Indices
    alias_probe: Floats | None = None
    separation: Separation | None = None
    on_boundary: bool = False
    theta_se: float | None = None

    @property
    def rank(self) -> int:
        return self.basis.n_columns - len(self.aliased)

    @property
    def separated(self) -> Indices:
        return self.aliased[:0] if self.separation is None else self.separation.columns

    def params(self) -> Floats:
        """Return the coefficients of the design's own columns."""
        params = self.basis.to_original(self.coefs)
        params[self.aliased] = np.nan
        if self.separation is not None:
            way = self.separation.direction[self.separated]
            params[self.separated] = np.where(way == 0, np.nan, np.copysign(np.inf, way))
        return params

    def covariance_of_params(self, working: Floats) -> Floats:
        """Carry a covariance of `coefs` over to `params`."""
        covariance = self.basis.covariance_to_original(working)
        for lost in (self.aliased, self.separated):
            if len(lost):
                covariance[lost] = covariance[:, lost] = np.nan
        return covariance

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        """Return the linear predictor of any rows: infinite for those on a separated side."""
        eta = design.rebased(self.basis).matvec(self.coefs)
        if offset is not None:
            eta += offset
        if self.separation is not None:
            eta += drift(design, self.separation.direction)
        return eta

    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        """Return the gradient in `coefs` of the sum of `cotangent` times the linear predictor."""
        return design.rebased(self.basis).transpose_matvec(cotangent)

    def count_inestimable(self, design: Design) -> int:
        """Count rows whose prediction depends on which aliased column was dropped."""
        if self.alias_probe is None:
            return 0
        return int(np.count_nonzero(drift(design, self.alias_probe)))
