"""What a multinomial fit found, as plain data."""

from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.estimation.separation import MOVED, Separation, drift
from glmnet_bridge.estimation.softmax.objective import Classes, class_products
from glmnet_bridge.estimation.softmax.separation import class_moves, ruled_out
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.solvers.objective import Iteration, Status


@dataclass(frozen=True, eq=False)
class SoftmaxEstimate:
    """Coefficients in the working columns of `basis`, for one class after another.

    Attributes
    ----------
    inverse_information, alias_probe
        As in `Estimate`.
    separation : Separation or None
        Its direction has a row for every class, and its columns are positions in `params()`.
    """

    classes: Classes
    basis: Basis
    coefs: Floats
    inverse_information: Floats
    deviance: float
    status: Status
    history: tuple[Iteration, ...]
    alias_probe: Floats | None = None
    separation: Separation | None = None

    @property
    def rank(self) -> int:
        return len(self.coefs)

    @property
    def aliased(self) -> Indices:
        """The positions in `params()` of the aliased columns."""
        starts = self.basis.n_columns * np.arange(self.classes.n_classes - 1)
        return (starts[:, None] + self.basis.aliased).ravel()

    @property
    def separated(self) -> Indices:
        return self.aliased[:0] if self.separation is None else self.separation.columns

    def params(self) -> Floats:
        """Return the coefficients of the design's own columns, flat."""
        params = self.to_original(self.coefs)
        params[self.aliased] = np.nan
        if self.separation is not None:
            way = self.separation.direction[self.classes.others].ravel()[self.separated]
            params[self.separated] = np.where(way == 0, np.nan, np.copysign(np.inf, way))
        return params

    def to_original(self, working: Floats) -> Floats:
        """Apply the basis to each class's share of a vector, or of a matrix's rows."""
        shares = np.split(working, self.classes.n_classes - 1)
        return np.concatenate([self.basis.to_original(share) for share in shares])

    def covariance_of_params(self, working: Floats) -> Floats:
        """Carry a covariance of `coefs` over to `params`."""
        covariance = self.to_original(self.to_original(working).T)
        for lost in (self.aliased, self.separated):
            covariance[lost] = covariance[:, lost] = np.nan
        return covariance

    def linear_predictor(self, design: Design, offset: Floats | None = None) -> Floats:
        """Return what the softmax takes: minus infinity for a class that is ruled out."""
        eta = self._finite_part(design)
        if self.separation is not None:
            eta += ruled_out(design, self.separation.direction)
        return eta

    def log_odds(self, design: Design) -> Floats:
        """Return the log odds of each class against the reference."""
        eta = self._finite_part(design)
        if self.separation is None:
            return eta
        moves = class_moves(design, self.separation.direction)
        return np.where(np.abs(moves) > MOVED, np.copysign(np.inf, moves), eta)

    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        """Return the gradient in `coefs` of the sum of `cotangent` times the linear predictor."""
        working = design.rebased(self.basis)
        columns = (np.ascontiguousarray(cotangent[:, code]) for code in self.classes.others)
        return np.concatenate([working.transpose_matvec(column) for column in columns])

    def count_inestimable(self, design: Design) -> int:
        """Count rows whose prediction depends on which aliased column was dropped."""
        if self.alias_probe is None:
            return 0
        return int(np.count_nonzero(drift(design, self.alias_probe)))

    def _finite_part(self, design: Design) -> Floats:
        return class_products(design.rebased(self.basis), self.classes.by_class(self.coefs))
