"""Rows that are correlated within subjects, at a given correlation R.

Let the rows, if independent, have the scores uᵢ and the expected curvatures aᵢ². With A = diag(a),
their Pearson residuals are r = A⁻¹u, up to the link's sign. Under the correlation,

    the score is A R⁻¹ r,    the curvature is A R⁻¹ A,    and the deviance is rᵀ R⁻¹ r.

For the Gaussian under the identity link this is generalised least squares. Otherwise Xᵀ times the
score is the generalised estimating equation of Liang and Zeger (1986, Biometrika 73). That is the
gradient of no function, so the deviance then measures the fit but must not guide a line search.
"""

from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, Likelihood, Loss, RowTerms
from glmnet_bridge.likelihoods.correlations import Correlation, Subjects
from glmnet_bridge.likelihoods.curvature import RowCurvature, as_matrices
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import DenseInformation, Information
from glmnet_bridge.linalg.observations import Response
from glmnet_bridge.linalg.threads import row_chunks

_ENTRIES_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class CorrelatedRows(Likelihood):
    """The response's `sets` are the subjects, with rows in the order that `Subjects` needs."""

    marginal: Loss
    correlation: Correlation

    def evaluate(
        self, eta: Floats, response: Response, kind: Curvature = Curvature.EXPECTED
    ) -> RowTerms[JointCurvature]:
        subjects = Subjects.of(response)
        roots, residuals = standardised(self.marginal, eta, response)
        solved = self.correlation.solve(subjects, residuals[:, None])[:, 0]
        deviance = np.zeros(len(eta))
        deviance[subjects.starts] = subjects.sums(residuals * solved)
        curvature = SubjectCurvature(roots, self.correlation, subjects, response)
        return RowTerms(deviance, roots * solved, curvature)


def standardised(marginal: Loss, eta: Floats, response: Response) -> tuple[Floats, Floats]:
    """Return a and r."""
    terms = marginal.row_terms(response.y, eta, response.weights, Curvature.EXPECTED)
    roots = np.sqrt(as_matrices(terms.curvature).entry(0, 0))
    return roots, np.divide(terms.score, roots, out=np.zeros(len(eta)), where=roots > 0)


@dataclass(frozen=True, eq=False)
class SubjectCurvature(JointCurvature):
    """A R⁻¹ A, where `roots` is the diagonal of A."""

    roots: Floats
    correlation: Correlation
    subjects: Subjects
    response: Response

    def times(self, values: Floats) -> Floats:
        roots = self.roots[:, None]
        columns = roots * values.reshape(len(roots), -1)
        return (roots * self.correlation.solve(self.subjects, columns)).reshape(values.shape)

    def gram(self, design: Design) -> Information:
        gram = np.zeros((design.n_columns, design.n_columns))
        wanted = row_chunks(design.n_rows, at_most=_ENTRIES_AT_ONCE // max(len(gram), 1) + 1)
        for at in self.response.whole_sets(wanted):
            columns = self.roots[at, None] * design.to_dense(at)
            subjects = Subjects.of(self.response.take(at))
            gram += columns.T @ self.correlation.solve(subjects, columns)
        return DenseInformation((gram + gram.T) / 2)

    def by_row(self) -> RowCurvature:
        raise TypeError("Correlated rows have no curvature of their own: use gram() or times().")
