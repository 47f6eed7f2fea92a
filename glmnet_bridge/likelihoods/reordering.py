"""Evaluates a likelihood that needs its rows sorted, on rows that come in any order."""

from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, Likelihood, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature, as_matrices
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import Information
from glmnet_bridge.linalg.observations import Response


def evaluate_in_order(
    likelihood: Likelihood, order: Indices, eta: Floats, response: Response, kind: Curvature
) -> RowTerms[JointCurvature]:
    """Evaluate the rows at `order`, and put the results back in the order given."""
    terms = likelihood.evaluate(eta[order], response.take(order), kind)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    curvature = _Reordered(terms.curvature, order, ranks)
    return RowTerms(terms.deviance[ranks], terms.score[ranks], curvature)


@dataclass(frozen=True, eq=False)
class _Reordered(JointCurvature):
    """The curvature of rows in one linear predictor, which is known for them `when_sorted`."""

    when_sorted: JointCurvature
    order: Indices
    ranks: Indices

    def gram(self, design: Design) -> Information:
        return self.when_sorted.gram(design.take(self.order))

    def times(self, values: Floats) -> Floats:
        return self.when_sorted.times(values[self.order])[self.ranks]

    def by_row(self) -> RowCurvature:
        return as_matrices(self.when_sorted.by_row().entry(0, 0)[self.ranks])
