"""Would hidden units help a GLM? The score test of Lee, White and Granger.

Under the GLM a hidden unit's own weights are not identified, so they are drawn at random, and only
its weight in the output is tested. The units never see the response, which keeps the test's size.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.problem import centred
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.inference.covariance.cluster_leverage import with_cluster_leverages
from glmnet_bridge.inference.covariance.leverage import score_and_weight
from glmnet_bridge.inference.tests.hypotheses import JointTest, rao_scott
from glmnet_bridge.inference.tests.score import NullFit, f_test
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import DenseCovariance, require_dense
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import Information
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import row_chunks, serial_blas, sum_over

_NAME = "Nonlinearity test"
_SPREAD = (
    0.6  # the standard deviation of a unit's input: gentle curvature over the bulk of the rows
)
_FEWEST_UNITS = 48
_MOST_UNITS = 256
_MOST_COMPONENTS = 100
# What each component of the test needs.
_ROWS_FOR_EACH = 15
_CLUSTERS_FOR_EACH = 5
_INFORMATION_FOR_EACH = 3
_NEGLIGIBLE = 1e-8  # a component's sum of squares, relative to all the units'


class _Units(NamedTuple):
    """Hidden units, on the columns of `basis`."""

    basis: Basis
    weights: Floats
    biases: Floats

    def outputs(self, inputs: Design, at: slice) -> Floats:
        return np.tanh(inputs.to_dense(at) @ self.weights + self.biases)


def nonlinearity_test(
    fit: NullFit, terms: Sequence[Indices], n_units: int | None, components: int | None, seed: int
) -> JointTest:
    """Test the leading principal components of what random units add to the design.

    `terms` are the columns that the units may read, of each term but the intercept.
    """
    data = fit.data
    estimate = fit.estimate
    require_dense(estimate.basis.n_columns)
    if n_units is None:
        n_units = min(max(4 * _second_order(terms), _FEWEST_UNITS), _MOST_UNITS)
    with serial_blas:
        units = _draw_units(fit, terms, n_units, np.random.default_rng(seed))
        sums, information = data.total(_unit_sums, fit.family, estimate, units)
        # Split the sums of [X, units]' W units and of [X, units]' score.
        cross, gram = np.split(sums[:, :-1], [len(estimate.coefs)])
        # The fit's own information is one small step old, which would leave false components.
        slopes = estimate.with_penalty(information).least_damped().solve(cross.T).T
        sizes, axes = eigh(gram - cross.T @ slopes)
        n_usable = int((sizes > _NEGLIGIBLE * gram.trace()).sum())
        count = _count_components(fit, components, n_usable, _second_order(terms))
        axes = axes[:, -count:] / np.sqrt(sizes[-count:])
        recipe = np.concatenate([-slopes @ axes, axes])
        if estimate.smoothing is not None:
            sums[: len(cross), -1] -= estimate.smoothing.penalty * estimate.coefs
        score = sums[:, -1] @ recipe
        if fit.cov_type != "nonrobust":
            return _robust(fit, units, recipe, score)
        if fit.pearson_chi2 is None:
            return JointTest(_NAME, float(score @ score), count)
        return f_test(_NAME, float(score @ score), fit.pearson_chi2, count, fit.df_resid - count)


def _draw_units(
    fit: NullFit, inputs: Sequence[Indices], n_units: int, rng: np.random.Generator
) -> _Units:
    """Give each unit one to three terms, of equal variance, as real departures involve few."""
    basis = centred(fit.data, fit.estimate.basis.n_columns, fit.estimate.basis.intercept)
    total, sums, products = fit.data.total(_cross_products, basis)
    gram = products.dense()
    means = sums / total
    covariance = gram / total - np.outer(means, means)
    varies = covariance.diagonal() > 1e-12 * gram.diagonal() / total
    varies[np.setdiff1d(np.arange(basis.n_columns), fit.estimate.basis.kept)] = False
    terms = [columns for term in inputs if len(columns := term[varies[term]])]
    if not terms:
        raise DataError("The model has no predictors that vary, so hidden units have no inputs.")
    weights = np.zeros((basis.n_columns, n_units))
    reads = rng.random((len(terms), n_units)).argsort(axis=0) <= np.arange(n_units) % 3
    for columns, read in zip(terms, reads, strict=True):
        draws = rng.standard_normal((len(columns), n_units))
        weights[columns] = read * draws / _deviations(draws, covariance[np.ix_(columns, columns)])
    weights *= _SPREAD / _deviations(weights, covariance)
    return _Units(basis, weights, rng.uniform(-1, 1, n_units) - means @ weights)


def _deviations(weights: Floats, covariance: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->j", weights, covariance @ weights))


def _cross_products(part: Observations, basis: Basis) -> tuple[float, Floats, Information]:
    weights = part.weights_or_ones()
    return float(weights.sum()), *part.design.rebased(basis).normal_equations(weights, weights)


def _chunks(design: Design, units: _Units) -> list[slice]:
    return row_chunks(design.n_rows, at_most=max(64, 2**19 // sum(units.weights.shape)))


def _unit_sums(
    part: Observations, family: Family, estimate: Estimate, units: _Units
) -> tuple[Floats, Information]:
    score, weight = score_and_weight(part, family, estimate)
    inputs = part.design.rebased(units.basis)
    design = part.design.rebased(estimate.basis)

    def add_chunk(at: slice) -> Floats:
        outputs = units.outputs(inputs, at)
        right = np.column_stack([outputs * weight[at, None], score[at]])
        return np.concatenate([design.to_dense(at).T @ right, outputs.T @ right])

    return sum_over(add_chunk, _chunks(design, units)), design.gram(weight)


def _second_order(terms: Sequence[Indices]) -> int:
    """Count the terms' squares, cubes and products.

    The leading components are curves in single terms. To see an interaction takes about this many.
    """
    return len(terms) * (len(terms) + 3) // 2


def _count_components(fit: NullFit, asked: int | None, n_usable: int, wanted: int) -> int:
    df_resid = int(fit.df_resid)
    most = min(n_usable, df_resid - (fit.pearson_chi2 is not None))
    if most < 1:
        raise DataError(
            "Hidden units can add nothing to this model: it already has a coefficient for nearly "
            "every distinct row of its predictors."
        )
    if asked is not None and asked > most:
        raise DataError(f"components={asked} is too many: the units add only {most} to this model.")
    if asked is not None:
        return asked
    # The statistic keeps its distribution only with enough data for each component.
    by_variance = fit.pearson_chi2 is None and fit.cov_type == "nonrobust"  # a row may be a group
    affordable = most if by_variance else df_resid // _ROWS_FOR_EACH
    if robust.is_clustered(fit.cov_type):
        affordable = min(affordable, robust.count_clusters(fit.data) // _CLUSTERS_FOR_EACH)
    if fit.pearson_chi2 is None:
        information = fit.data.total(_information, fit.family, fit.estimate)
        affordable = min(affordable, int(information // _INFORMATION_FOR_EACH))
    return min(most, wanted, max(affordable, 1), _MOST_COMPONENTS)


def _information(part: Observations, family: Family, estimate: Estimate) -> float:
    """Sum the variances of the counts: about the number of events, if those are rare."""
    mean = family.link.inverse(estimate.linear_predictor(part.design, part.offset))
    return float(part.weights_or_ones() @ family.variance(mean))


def _robust(fit: NullFit, units: _Units, recipe: Floats, score: Floats) -> JointTest:
    """Test for a zero mean of the rows' or clusters' scores: by Hotelling, if it holds."""
    count = len(score)
    kind = robust.uncorrected(fit.cov_type)
    scorer = partial(_scores, family=fit.family, estimate=fit.estimate, units=units, recipe=recipe)
    sandwich = robust.sandwich(fit.data, scorer, DenseCovariance(np.eye(count)), kind, fit.nobs, 0)
    n = fit.nobs if sandwich.n_clusters is None else sandwich.df + 1
    if n <= count + 1:
        raise DataError(f"{n} clusters are too few for {count} components. Lower components=.")
    if not sandwich.is_sum_of_squares:
        return rao_scott(
            _NAME, float(score @ score), sandwich.covariance.dense(), sandwich.centred_df
        )
    meat = sandwich.covariance.dense() * ((n - 1) / n if sandwich.n_clusters else 1)
    explained = float(score @ np.linalg.lstsq(meat, score, rcond=None)[0])
    return f_test(_NAME, explained, n, count, n - count)


def _scores(
    part: Observations, family: Family, estimate: Estimate, units: _Units, recipe: Floats
) -> robust.Scores:
    inputs = part.design.rebased(units.basis)
    design = part.design.rebased(estimate.basis)
    of_design, of_units = np.split(recipe, [design.n_columns])
    components = [
        design.to_dense(at) @ of_design + units.outputs(inputs, at) @ of_units
        for at in _chunks(design, units)
    ]
    score, weight = score_and_weight(part, family, estimate)
    score = with_cluster_leverages(part, design, score, weight, estimate.inverse_information)
    return robust.Scores(Design.from_array(np.concatenate(components)), score[None])
