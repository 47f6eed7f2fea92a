"""Score tests of columns that a GLM or an additive model might gain."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.inference.covariance.cluster_leverage import with_cluster_leverages
from glmnet_bridge.inference.covariance.risk_set_rows import as_independent
from glmnet_bridge.inference.covariance.working_rows import WorkingRows
from glmnet_bridge.inference.tests.hypotheses import JointTest, rao_scott
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.curvature import as_matrices
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn, SplineBlock
from glmnet_bridge.linalg.covariance import DenseCovariance, require_dense
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers.objective import Evaluation

_NAME = "Score test"
_NEGLIGIBLE = 1e-6  # of a column's information, if the model's own columns leave only this

Blocks = Sequence[DenseColumn | CodedBlock | SplineBlock]


class NullFit(NamedTuple):
    """The model under test. `pearson_chi2` is None if its dispersion is known to be 1."""

    data: Dataset
    family: Family
    estimate: Estimate
    cov_type: str
    nobs: float
    pearson_chi2: float | None

    @property
    def df_resid(self) -> float:
        return self.nobs - self.estimate.edf

    @property
    def dispersion(self) -> float:
        return 1.0 if self.pearson_chi2 is None else self.pearson_chi2 / self.df_resid or math.nan


def at_fit(part: Observations, estimate: Estimate, design: Design) -> Observations:
    """Give the rows another design, and the fitted linear predictors as their offset."""
    return replace(part, design=design, offset=estimate.linear_predictor(part.design, part.offset))


def derivatives(part: Observations, family: Family) -> Evaluation:
    """Return the score and the information of rows from `at_fit`."""
    linear = LinearPredictor.of(family)
    zeros = np.zeros(linear.n_params(part.design))
    return linear.evaluate(part, family.joint_likelihood, zeros, Curvature.EXPECTED)


def score_tests(
    fit: NullFit,
    blocks_of: Callable[[Design], Blocks],
    widths: Sequence[int],
    owners: Indices | int = 0,
) -> list[JointTest]:
    """Test each of some runs of new columns, alone. `blocks_of` makes them all for some rows.

    Where linear predictors have their own columns, `owners` says which the new ones enter.
    A penalty counts as the prior that it is, so a score's variance allows for smoothing bias.
    """
    estimate = fit.estimate
    n_sets = fit.estimate.linear.n_sets
    n_new = sum(widths)

    def padded(values: Floats) -> Floats:
        return np.pad(values.reshape(n_sets, -1), [(0, 0), (0, n_new)]).ravel()

    rows = fit.data.apply(_with_new_columns, estimate, blocks_of, n_new, owners)
    penalty = padded(estimate.smoothing.penalty if estimate.smoothing else 0 * estimate.coefs)
    is_new = padded(np.ones(len(estimate.coefs))) == 0
    with serial_blas:
        at_null = rows.total(derivatives, fit.family)
        # Adjust the new columns' score and information for the model's own columns.
        reduced, _ = at_null.matrix.plus_diagonal(penalty).profiled(is_new)
        score = reduced.residual(at_null.score - penalty * padded(estimate.coefs))
        sizes = np.sqrt(np.abs(at_null.matrix.diagonal()[is_new]))
        spread = None
        if fit.cov_type != "nonrobust":
            lifted = reduced.lift(np.eye(len(score)))
            meat = _meat(fit, rows, len(penalty))
            matrix = meat.covariance.dense() + fit.dispersion * np.diag(penalty)
            spread = meat._replace(covariance=DenseCovariance(lifted.T @ matrix @ lifted))
        places = np.arange(len(score)).reshape(n_sets, -1)
        runs = (run_places.ravel() for run_places in np.hsplit(places, np.cumsum(widths)[:-1]))
        return [_test(fit, score, reduced.matrix, sizes, spread, run) for run in runs]


def f_test(name: str, explained: float, total: float, count: int, df: float) -> JointTest:
    statistic = explained / count * df / (total - explained) if total > explained else math.inf
    return JointTest(name, statistic, count, df)


def clustered_score_test(name: str, score: Floats, meat: Floats, n_clusters: int) -> JointTest:
    """Test for a zero mean of the clusters' scores. `meat` has the factor G / (G - 1).

    The usual statistic cannot exceed the number of clusters, G, so chi-squared would have little
    power. Hotelling's F allows for that. With more scores than G can support, the meat is too near
    singular to invert, and Rao and Scott's test is used.
    """
    count = len(score)
    squares = meat * (n_clusters - 1) / n_clusters
    if 2 * count > n_clusters:
        about_mean = meat - np.outer(score, score) / (n_clusters - 1)
        return rao_scott(name, float(score @ score), about_mean, n_clusters - 1, is_wishart=True)
    explained = float(score @ np.linalg.lstsq(squares, score, rcond=None)[0])
    return f_test(name, explained, n_clusters, count, n_clusters - count)


def _with_new_columns(
    part: Observations,
    estimate: Estimate,
    blocks_of: Callable[[Design], Blocks],
    n_new: int,
    owners: Indices | int,
) -> Observations:
    design = part.design.rebased(estimate.basis).beside(blocks_of(part.design), n_new, owners)
    return at_fit(part, estimate, design)


def _meat(fit: NullFit, rows: Dataset, size: int) -> robust.Sandwich:
    """Return the scores' covariance."""
    require_dense(size)
    kind = robust.uncorrected(fit.cov_type)
    scorer = partial(_scores, family=fit.family, estimate=fit.estimate)
    return robust.sandwich(rows, scorer, DenseCovariance(np.eye(size)), kind, fit.nobs, 0)


def _scores(part: Observations, family: Family, estimate: Estimate) -> robust.Scores:
    assert part.offset is not None
    if family.has_baseline_hazard:
        return as_independent(WorkingRows.of(part, family, Curvature.NONE)).unit_scores()
    score = family.joint_likelihood.unit_scores(part.offset, part.response).scores
    is_glm = len(family.predictors) == 1 and family.joint_likelihood.row_loss is not None
    if part.cluster is not None and is_glm:
        curvature = family.row_terms(part.y, part.offset, part.weights).curvature
        weight = np.where(np.isfinite(part.offset), as_matrices(curvature).entry(0, 0), 0)
        own = part.design.select(np.arange(len(estimate.coefs)))
        score = with_cluster_leverages(part, own, score, weight, estimate.inverse_information)
    return robust.Scores(part.design, np.atleast_2d(score.T)[family.free_predictors])


def _test(
    fit: NullFit,
    score: Floats,
    information: Floats,
    sizes: Floats,
    spread: robust.Sandwich | None,
    run: Indices,
) -> JointTest:
    """Test one `run` of the new columns by UᵀI⁻¹U, or by its robust or F form.

    The `score` U and the `information` I are adjusted for the model's columns. `sizes` are the
    roots of the information's diagonal before that, and `spread` is any robust covariance of U.
    """
    run = run[sizes[run] > 0]
    among = np.ix_(run, run)
    sizes = sizes[run]
    unit = information[among] / sizes / sizes[:, None]
    if not (len(run) and np.isfinite(unit).all() and fit.df_resid > 0):
        return JointTest(_NAME, math.nan, 0)
    shares, axes = eigh(unit)
    # Drop the directions that the model already spans, and scale the rest to unit information.
    axes = axes[:, shares > _NEGLIGIBLE] / np.sqrt(shares[shares > _NEGLIGIBLE]) / sizes[:, None]
    whitened = score[run] @ axes
    count = axes.shape[1]
    if not (count and fit.dispersion > 0):
        return JointTest(_NAME, math.nan, count)
    if spread is not None:
        covariance = axes.T @ spread.covariance.block(run) @ axes
        if not spread.is_sum_of_squares:
            return rao_scott(_NAME, float(whitened @ whitened), covariance, spread.centred_df)
        if spread.n_clusters is not None:
            return clustered_score_test(_NAME, whitened, covariance, spread.n_clusters)
        statistic = whitened @ np.linalg.lstsq(covariance, whitened, rcond=None)[0]
        return JointTest(_NAME, float(statistic), count)
    if fit.pearson_chi2 is None:
        return JointTest(_NAME, float(whitened @ whitened), count)
    if fit.df_resid - count < 1:
        return JointTest(_NAME, math.nan, count)
    return f_test(_NAME, float(whitened @ whitened), fit.pearson_chi2, count, fit.df_resid - count)
