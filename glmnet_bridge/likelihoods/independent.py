"""Independent rows: the deviance is the sum of each row's own, and W is block diagonal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, Likelihood, Loss, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature, as_matrices, block_matrix
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import DenseInformation, Information
from glmnet_bridge.linalg.observations import Response
from glmnet_bridge.linalg.parts import Parts


class IndependentRows(Likelihood):
    """The sum over rows of a loss, such as a family's deviance.

    `held` is a linear predictor that is held at zero, and so has no coefficients.
    """

    __slots__ = ("held", "row_loss")
    row_loss: Loss

    def __init__(self, row_loss: Loss, held: int | None = None) -> None:
        self.row_loss = row_loss
        self.held = held

    def evaluate(
        self, eta: Floats, response: Response, kind: Curvature = Curvature.EXPECTED
    ) -> RowTerms[JointCurvature]:
        loss = self.row_loss.given_response(response)
        terms = loss.row_terms(response.y, eta, response.weights, kind)
        n_predictors = 1 if eta.ndim == 1 else eta.shape[1]
        curvature = BlockDiagonal(terms.curvature, n_predictors, self.held)
        return RowTerms(terms.deviance, terms.score, curvature)


@dataclass(slots=True, eq=False)
class BlockDiagonal(JointCurvature):
    """A square block for each row, or with one linear predictor a vector of working weights."""

    blocks: Floats | RowCurvature
    n_predictors: int
    held: int | None

    def by_row(self) -> RowCurvature:
        return as_matrices(self.blocks)

    def times(self, values: Floats) -> Floats:
        entry = self.by_row().entry
        if self.n_predictors == 1:
            return (entry(0, 0) * values.T).T
        products = np.zeros_like(values)
        for k in np.flatnonzero(values.any(axis=0)).tolist():  # often just the first
            for j in range(self.n_predictors):
                products[:, j] += entry(j, k) * values[:, k]
        return products

    def gram(self, design: Design) -> Information:
        entry = self.by_row().entry
        if self.n_predictors == 1:
            return design.gram(entry(0, 0))
        if design.owners is not None:
            return DenseInformation(self._gram_of_parts(Parts(design, self.n_predictors)))
        return DenseInformation(block_matrix(self._free, lambda j, k: design.sandwich(entry(j, k))))

    @property
    def _free(self) -> Sequence[int]:
        return [k for k in range(self.n_predictors) if k != self.held]

    def _gram_of_parts(self, parts: Parts) -> Floats:
        # All the rows at once, so that only one entry of their blocks is held at a time.
        n_rows = parts.design.n_rows
        no_scores = np.zeros((self.n_predictors, n_rows))
        sums = parts.sums(slice(0, n_rows), no_scores, self.by_row().entry)
        return parts.unpack(sums, with_gram=True)[1]
