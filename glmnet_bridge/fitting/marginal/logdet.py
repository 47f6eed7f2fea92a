"""How log|H| changes with the linear predictors, through the curvature W in H = CᵀWC + P.

Row i has linear predictors ηᵢ = Cᵢv, whose covariance under H⁻¹ is Vᵢ = CᵢH⁻¹Cᵢᵀ. For independent
rows,

    tᵢₖ = ∂log|H| / ∂ηᵢₖ = tr(Vᵢ ∂Wᵢ/∂ηᵢₖ),

and the gradient in the coefficients is Cᵀt. The derivative of W is a central difference, so a
family need not give third derivatives. Rows that depend on one another leave t to their likelihood,
and so do an ordinal model's (`likelihoods/thresholds.py`).

Reference: Wood, Pya and Säfken (2016), Smoothing parameter and model selection for general smooth
models, section 3.1.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.objective import Deviance
from glmnet_bridge.likelihoods.base import Curvature, Likelihood
from glmnet_bridge.likelihoods.curvature import RowCurvature, as_matrices, pairs_of
from glmnet_bridge.likelihoods.thresholds import Intervals
from glmnet_bridge.linalg.absorption import IterativeFactor
from glmnet_bridge.linalg.bordered import BorderedInformation
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.crossed_iterative import RowFactor
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import Information
from glmnet_bridge.linalg.observations import Observations, Response, add_offset
from glmnet_bridge.linalg.parts import CompactParts, Parts, as_table, summed
from glmnet_bridge.linalg.stacked import paired
from glmnet_bridge.linalg.threads import for_each, row_chunks
from glmnet_bridge.predictors.grouped import GroupedPredictor, GroupedProducts
from glmnet_bridge.predictors.linear import LinearPredictor

# The relative step of the central difference of W. It is long because some families find W itself
# by differences, whose error a shorter step would magnify.
_STEP = 1e-4
_CHUNK_ROWS = 16_384  # whose working vectors stay in cache

#: The entries (j, k) of every Vᵢ with j ≤ k, doubled if j < k. Those that are left out are zero.
RowCovariances = dict[tuple[int, int], Floats]


def logdet_gradient(
    deviance: Deviance, family: Family, params: Floats, information: Information, kind: Curvature
) -> Floats:
    """Return Cᵀt over the rows of a deviance, where H is the `information` of some `kind`."""
    likelihood = deviance.likelihood
    if not isinstance(information, BorderedInformation):
        inverse = information.inverse()
        return deviance.data.total(
            _ungrouped_logdet_gradient, family, likelihood, params, inverse, kind
        )
    rows = deviance.data
    predictor = deviance.predictor
    assert isinstance(rows, Observations)
    assert isinstance(predictor, GroupedPredictor)
    effects = information.effects
    assert isinstance(effects, RowFactor | IterativeFactor)
    eta = predictor.on_working(rows, params)
    if predictor.design.fixed.is_compact and kind == Curvature.OBSERVED:
        intervals = likelihood.evaluate(eta, rows.response, kind).curvature
        assert isinstance(intervals, Intervals)
        return predictor.transpose_times(
            compact_gradient(intervals, information, effects.row_products())
        )
    covariances = grouped_covariances(information, effects.row_products())
    table = as_table(eta, rows.n_rows)
    by_row = by_row_gradient(rows.response, family, likelihood, table, covariances, kind)
    return predictor.transpose_times(summed(by_row) if table is not eta else by_row)


def compact_gradient(
    intervals: Intervals, information: BorderedInformation, row_products: Floats
) -> Floats:
    """Return t for an ordinal model, from the same two terms of Vᵢ as `grouped_covariances`."""
    values = _predictor_of(information).loaded_values
    variances = np.einsum("ij,ij->i", row_products, values)
    return intervals.trace_gradient(variances, _residual_roots(information))


def by_row_gradient(
    response: Response,
    family: Family,
    likelihood: Likelihood,
    eta: Floats,
    covariances: RowCovariances,
    kind: Curvature,
) -> Floats:
    """Return t, in the shape of η."""
    loss = likelihood.row_loss
    assert loss is not None
    gradient = np.zeros((len(family.predictors), len(eta)))
    varying = sorted({k for pair in covariances for k in pair})
    # The observed ∂Wⱼₗ/∂ηₖ is symmetric in j, l and k. So differences in the predictors that vary
    # give the slopes in all of them, however many thresholds an ordinal model has.
    by_symmetry = kind == Curvature.OBSERVED and len(varying) < len(family.free_predictors)

    def fill(at: slice) -> None:
        here = eta[at]
        batch_response = response.take(at)
        y = batch_response.y
        weights = batch_response.weights
        row_terms = loss.given_response(batch_response).row_terms
        scales = family.eta_scales(here)
        for moved in varying if by_symmetry else family.free_predictors:
            move = np.zeros_like(here)
            steps = move.reshape(len(here), -1)[:, moved]
            if scales is None:
                steps[:] = _difference_steps(here.reshape(len(here), -1)[:, moved], family)
            else:
                steps[:] = _STEP * scales[:, moved]
            below = as_matrices(row_terms(y, here - move, weights, kind).curvature)
            above = as_matrices(row_terms(y, here + move, weights, kind).curvature)
            if not by_symmetry:
                for pair, covariance in covariances.items():
                    gradient[moved, at] += covariance[at] * _weight_difference(below, above, *pair)
                gradient[moved, at] /= 2 * steps
                continue
            for (first, second), covariance in covariances.items():
                if first == moved:
                    covariance_per_step = covariance[at] / (2 * steps)
                    for k in family.free_predictors:
                        gradient[k, at] += covariance_per_step * _weight_difference(
                            below, above, second, k
                        )

    if len(eta):
        for_each(fill, row_chunks(len(eta), at_most=_CHUNK_ROWS))
    return gradient[0] if eta.ndim == 1 else gradient.T


def grouped_covariances(information: BorderedInformation, row_products: Floats) -> RowCovariances:
    """Return each Vᵢ for fixed columns beside effects, as in `linalg/bordered.py`.

    `row_products` are M⁻¹zᵢ. With rᵢ = xᵢ - Gᵀzᵢ the row's residual, Vᵢ = zᵢᵀM⁻¹zᵢ + rᵢᵀK⁻¹rᵢ. The
    second term is a sum of squares over the columns of a root of K⁻¹, so X is never formed.
    """
    predictor = _predictor_of(information)
    groups = predictor.design.groups
    of_effects = paired(row_products, predictor.loaded_values, len(groups.predictors))
    covariances = {
        (groups.predictors[j], groups.predictors[k]): of_effects[j, k] * (1 + (j < k))
        for j, k in combinations_with_replacement(range(len(groups.predictors)), 2)
    }
    if not len(information.columns):
        return covariances
    varying = {
        *groups.predictors,
        *(part.predictor for part in predictor.design.fixed.by_predictor),
    }
    for move in _residual_roots(information):
        residuals = np.atleast_2d(as_table(move, groups.n_rows).T)
        for j, k in pairs_of(sorted(varying)):
            product = residuals[j] * residuals[k]
            covariances[j, k] = covariances.get((j, k), 0) + (product if j == k else 2 * product)
    return covariances


def _residual_roots(information: BorderedInformation) -> Iterator[Floats]:
    """Yield the rows' residuals times each column of a root of K⁻¹, as a table."""
    if not len(information.columns):
        return
    predictor = _predictor_of(information)
    reduced = information.reduced()
    for column in np.linalg.inv(np.linalg.cholesky(reduced.matrix)):
        params = np.r_[np.zeros(predictor.n_fixed), -reduced.slopes @ column]
        params[information.columns] = column
        yield predictor.times(params)


def _predictor_of(information: BorderedInformation) -> GroupedPredictor:
    assert isinstance(information.products, GroupedProducts)
    return information.products.predictor


def _ungrouped_logdet_gradient(
    part: Observations,
    family: Family,
    likelihood: Likelihood,
    params: Floats,
    inverse: Covariance,
    kind: Curvature,
) -> Floats:
    """Return Cᵀt over one part of the rows, for a model without grouped effects."""
    linear = LinearPredictor.of(family)
    if kind == Curvature.OBSERVED and likelihood.takes_compact(part):
        parts = CompactParts(part.design, linear.n_predictors)
        eta = add_offset(parts.matvec(params), part.offset)
        intervals = likelihood.evaluate(eta, part.response, kind).curvature
        assert isinstance(intervals, Intervals)
        moves = map(parts.matvec, _root_of(inverse.dense()).T)
        return parts.transpose_matvec(intervals.trace_gradient(np.zeros(part.n_rows), moves))
    eta = linear.on_working(part, params)
    if likelihood.row_loss is None:
        by_row = likelihood.trace_gradient(eta, part.response, part.design, inverse.dense())
    else:
        covariances = _ungrouped_covariances(part.design, linear.free, inverse)
        by_row = by_row_gradient(part.response, family, likelihood, eta, covariances, kind)
    return linear.from_rows(part.design, np.atleast_2d(by_row.T))


def _root_of(covariance: Floats) -> Floats:
    """Return R, where RRᵀ is the `covariance`."""
    spreads = np.sqrt(covariance.diagonal())
    variances, axes = np.linalg.eigh(covariance / spreads / spreads[:, None])
    return spreads[:, None] * axes * np.sqrt(np.maximum(variances, 0))


def _ungrouped_covariances(design: Design, free: list[int], inverse: Covariance) -> RowCovariances:
    if len(free) == 1:
        return {(free[0], free[0]): design.variances(inverse)}
    if design.owners is not None:
        return Parts(design, len(free)).covariances(inverse.dense())
    blocks = inverse.dense().reshape(len(free), design.n_columns, len(free), -1)
    covariances = {}
    for j, k in pairs_of(free):
        block = blocks[free.index(j), :, free.index(k)]
        covariances[j, k] = design.quadratic_forms(block if j == k else block + block.T)
    return covariances


def _weight_difference(below: RowCurvature, above: RowCurvature, j: int, k: int) -> Floats:
    return above.entry(j, k) - below.entry(j, k)


def _difference_steps(eta: Floats, family: Family) -> Floats:
    low, high = family.eta_range
    if np.isinf(low) and np.isinf(high):
        return _STEP * np.clip(np.abs(eta), 1, 1e100)
    return _STEP * np.minimum(eta - low, high - eta)
