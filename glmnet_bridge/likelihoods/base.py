"""What a fitter asks of a likelihood, whether or not the rows are independent.

Notation, here and in the rest of this folder:

    η   the linear predictors: a vector, or a column for each of several
    D   the deviance, which is minus twice the log-likelihood, up to a constant
    u   the score, -∂(D/2)/∂η
    W   the curvature, ∂²(D/2)/∂η∂ηᵀ or its expectation
    X   a design, so that the coefficients' score is Xᵀu and their information is XᵀWX

For independent rows W has one entry, or one small block, for each row. Otherwise it links the rows
of a set. It is never formed: a fitter asks only for XᵀWX and for Wv.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.likelihoods.curvature import RowCurvature
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.differences import less_first_rows
from glmnet_bridge.linalg.information import Information
from glmnet_bridge.linalg.observations import Observations, Response

C = TypeVar("C", covariant=True)
_LARGEST_MOVE = 1e-3  # of a linear predictor, in a second difference of the score


class Curvature(IntEnum):
    """Which second derivative an evaluation should include."""

    NONE = 0
    EXPECTED = 1  # Fisher's information, as IRLS and Gauss-Newton use
    OBSERVED = 2  # the Hessian, as Newton-Raphson uses


class RowTerms(NamedTuple, Generic[C]):
    """Each row's share of the weighted deviance D, its score u, and the curvature W."""

    deviance: Floats
    score: Floats
    curvature: C


class Loss(Protocol):
    """A family, or anything else that scores each row by its own linear predictors alone."""

    @property
    def compiled(self) -> native.Likelihood | None:
        """The core's twin of this loss, if it has one."""

    def given_response(self, response: Response) -> "Loss":
        """Return the loss of some rows, if it reads more of them than `y` and the weights."""

    def row_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int = ...
    ) -> RowTerms[Floats | RowCurvature]:
        """Evaluate weighted rows. With one linear predictor, the curvature is a vector."""


class JointCurvature(ABC):
    """The curvature W of all the rows together."""

    @abstractmethod
    def gram(self, design: Design) -> Information:
        """Return XᵀWX, without forming the columns of the design's factors."""

    @abstractmethod
    def times(self, values: Floats) -> Floats:
        """Return Wv, for v of the shape of η. With one linear predictor, v may have columns."""

    @abstractmethod
    def by_row(self) -> RowCurvature:
        """Return each row's own block of W. That is all of W only if the rows are independent."""

    def times_columns(self, columns: Floats, predictors: Sequence[int]) -> Floats:
        """Return W times columns of the shape (rows, K, columns), in K of several `predictors`."""
        entry = self.by_row().entry
        matrices = np.array([[entry(j, k) for k in predictors] for j in predictors])
        return np.moveaxis(matrices, 2, 0) @ columns


class UnitScores(NamedTuple):
    """The score u, and the independent unit of each row, or None if each row is its own.

    A unit's score in the coefficients is the sum of uᵢxᵢ over its rows.
    """

    scores: Floats
    units: Indices | None


class Likelihood(ABC):
    """The deviance of a response as a function of its linear predictors.

    Attributes
    ----------
    row_loss : Loss or None
        Set if the deviance is a plain sum over rows. A fitter may then use the core's fused pass.
    is_relative : bool
        Whether adding a constant to η, within any of the `baseline_groups`, changes nothing. The
        model then has no intercept, and a row has no mean of its own.
    """

    __slots__ = ()

    row_loss: Loss | None = None
    is_relative: bool = False

    @abstractmethod
    def evaluate(
        self, eta: Floats, response: Response, kind: Curvature = Curvature.EXPECTED
    ) -> RowTerms[JointCurvature]:
        """Return D, u and W for whole chunks of rows. An infeasible η has an infinite deviance.

        The deviance of a set of dependent rows stands in the first of them. The curvature may be
        used only if `kind` asks for one.
        """

    def takes_compact(self, rows: Observations) -> bool:
        """Say whether the η of these rows may be a compact vector (`linalg/parts.py`).

        The score and the products with W are then compact too.
        """
        return False

    def chunks(self, response: Response, wanted: list[slice]) -> list[slice]:
        """Move the cuts between some runs of rows to where the deviance is a sum over the runs."""
        return response.whole_sets(wanted)

    def baseline_groups(self, response: Response) -> Indices:
        """Number the groups of rows that share a baseline, if the likelihood `is_relative`."""
        return np.zeros(len(response.y), np.int64) if response.sets is None else response.sets

    def saturated(self, response: Response) -> float:
        """Return the log-likelihood at a deviance of zero, if the likelihood `is_relative`."""
        return 0.0

    def identifiable(self, rows: Observations, n_columns: int | None = None) -> Observations:
        """Return rows of the same likelihood, in which a column that it cannot see is zero.

        Only the first `n_columns` are changed, if that is given.
        """
        if not self.is_relative:
            return rows
        groups = self.baseline_groups(rows.response)
        return replace(rows, design=less_first_rows(rows.design, groups, n_columns))

    def unit_scores(self, eta: Floats, response: Response) -> UnitScores:
        """Return the scores whose outer products, unit by unit, make the meat of a sandwich."""
        return UnitScores(self.evaluate(eta, response, Curvature.NONE).score, response.sets)

    def trace_gradient(
        self, eta: Floats, response: Response, design: Design, covariance: Floats
    ) -> Floats:
        """Return ∂tr(V XᵀWX)/∂η, for one linear predictor, the observed W and a fixed matrix V.

        With V the inverse information, this is the gradient of the information's log-determinant,
        which Laplace's approximation needs (Wood, Pya and Säfken 2016).

        Write V = Σ lⱼlⱼᵀ and vⱼ = Xlⱼ. The trace is then Σ vⱼᵀWvⱼ. Third derivatives are symmetric,
        so each term's gradient is minus the second derivative of the score along vⱼ.
        """

        def score(at: Floats) -> Floats:
            return self.evaluate(at, response, Curvature.NONE).score

        spreads = np.sqrt(covariance.diagonal())
        spreads[spreads == 0] = 1
        variances, axes = np.linalg.eigh(covariance / spreads / spreads[:, None])
        central_score = score(eta)
        gradient = np.zeros(len(eta))
        for variance, axis in zip(variances, axes.T, strict=True):
            direction = design.matvec(spreads * axis)
            if largest := np.abs(direction).max(initial=0):
                step = _LARGEST_MOVE / largest
                either_side = score(eta + step * direction) + score(eta - step * direction)
                gradient -= variance * (either_side - 2 * central_score) / step**2
        return gradient
