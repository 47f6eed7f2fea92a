"""Rows that are correlated within subjects, at a given correlation R.

Let the rows, if independent, have the scores uᵢ and the expected curvatures aᵢ². With A = diag(a),
their Pearson residuals are r = A⁻¹u, up to the link's sign. Under the correlation,

    the score is A R⁻¹ r,    the curvature is A R⁻¹ A,    and the deviance is rᵀ R⁻¹ r.

For the Gaussian under the identity link this is generalised least squares. Otherwise Xᵀ times the
score is the generalised estimating equation of Liang and Zeger (1986, Biometrika 73). That is the
gradient of no function, so the deviance then measures the fit but must not guide a line search.

A dispersion may have linear predictors of its own, after the mean's. R does not enter their
equations, which are those of independent rows (Yan and Fine 2004, Statistics in Medicine 23).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, Likelihood, RowTerms
from glmnet_bridge.likelihoods.correlations import Correlation, Subjects
from glmnet_bridge.likelihoods.curvature import EntryCurvature, RowCurvature, as_matrices
from glmnet_bridge.likelihoods.independent import BlockDiagonal
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import DenseInformation, Information
from glmnet_bridge.linalg.observations import Response
from glmnet_bridge.linalg.threads import row_chunks

_ENTRIES_AT_ONCE = 2**19


class Marginal(Protocol):
    """What a family must give, for its rows to be correlated."""

    def given_sizes(self, sizes: Floats | None) -> "Marginal": ...

    def estimating_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int
    ) -> RowTerms[Floats | RowCurvature]:
        """Return u and its curvature, in which the mean's predictor is orthogonal to any others."""


class Standardised(NamedTuple):
    """a and r, and the `terms` of independent rows from which they come."""

    roots: Floats
    residuals: Floats
    terms: RowTerms[Floats | RowCurvature]


@dataclass(frozen=True, eq=False)
class CorrelatedRows(Likelihood):
    """The response's `sets` are the subjects, with rows in the order that `Subjects` needs."""

    marginal: Marginal
    correlation: Correlation

    def evaluate(
        self, eta: Floats, response: Response, kind: Curvature = Curvature.EXPECTED
    ) -> RowTerms[JointCurvature]:
        subjects = Subjects.of(response)
        roots, residuals, independent = standardised(self.marginal, eta, response, kind)
        solved = self.correlation.solve(subjects, residuals[:, None])[:, 0]
        deviance = np.zeros(len(eta))
        deviance[subjects.starts] = subjects.sums(residuals * solved)
        curvature = SubjectCurvature(roots, self.correlation, subjects, response)
        if eta.ndim == 1:
            return RowTerms(deviance, roots * solved, curvature)
        score = np.column_stack([roots * solved, independent.score[:, 1:]])
        return RowTerms(deviance, score, BesideDispersion.of(curvature, independent))


def standardised(
    marginal: Marginal, eta: Floats, response: Response, kind: Curvature = Curvature.EXPECTED
) -> Standardised:
    sized = marginal.given_sizes(response.sizes)
    terms = sized.estimating_terms(response.y, eta, response.weights, kind)
    roots = np.sqrt(as_matrices(terms.curvature).entry(0, 0))
    score = terms.score if eta.ndim == 1 else terms.score[:, 0]
    residuals = np.divide(score, roots, out=np.zeros(len(eta)), where=roots > 0)
    return Standardised(roots, residuals, terms)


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


@dataclass(frozen=True, eq=False)
class BesideDispersion(JointCurvature):
    """The sum of the curvature `of_mean`, and that `of_others`, which is zero for the mean."""

    of_mean: SubjectCurvature
    of_others: BlockDiagonal

    @classmethod
    def of(
        cls, of_mean: SubjectCurvature, independent: RowTerms[Floats | RowCurvature]
    ) -> "BesideDispersion":
        n_rows, n_predictors = independent.score.shape
        entry = as_matrices(independent.curvature).entry
        zeros = np.zeros(n_rows)
        blocks = EntryCurvature(lambda j, k: entry(j, k) if j else zeros, n_predictors)
        return cls(of_mean, BlockDiagonal(blocks, n_predictors, None))

    def times(self, values: Floats) -> Floats:
        return self.times_columns(values[:, :, None], range(values.shape[1]))[:, :, 0]

    def times_columns(self, columns: Floats, predictors: Sequence[int]) -> Floats:
        products = self.of_others.times_columns(columns, predictors)
        products[:, 0] = self.of_mean.times(columns[:, 0])
        return products

    def gram(self, design: Design) -> Information:
        in_mean = design.working_owners == 0
        of_mean = self.of_mean.gram(design).dense() * np.outer(in_mean, in_mean)
        return DenseInformation(of_mean + self.of_others.gram(design).dense())

    def by_row(self) -> RowCurvature:
        return self.of_mean.by_row()
