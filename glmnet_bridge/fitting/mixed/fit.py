"""The whole of a mixed model's fit: its GLM, the search for its variances, then its errors."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family, Gaussian
from glmnet_bridge.families.base import Totals
from glmnet_bridge.fitting.estimate import Estimate, Smoothing
from glmnet_bridge.fitting.glm import deviance_of
from glmnet_bridge.fitting.mixed.drift import find_drift
from glmnet_bridge.fitting.mixed.effects import RandomEffects, count_carriers
from glmnet_bridge.fitting.mixed.laplace import Laplace
from glmnet_bridge.fitting.mixed.modes import Border
from glmnet_bridge.fitting.mixed.stacking import own_weights, stacked_offset, stacked_terms
from glmnet_bridge.fitting.mixed.uncertainty import (
    Figures,
    conditional_errors,
    joint_covariance,
    perturbations,
)
from glmnet_bridge.fitting.objective import Dispersion
from glmnet_bridge.fitting.shape import error_from_root, first_root, has_free_shape
from glmnet_bridge.fitting.smoothing.far_values import refuse_far_values
from glmnet_bridge.fitting.smoothing.fit import penalty_diagonals, smoothing_of
from glmnet_bridge.fitting.smoothing.strengths import rounding_deviance, sizing_curvature
from glmnet_bridge.fitting.smoothing.unpenalised import Unpenalised, embedded, fit_unpenalised
from glmnet_bridge.fitting.smoothing.working import Criterion
from glmnet_bridge.formula.layout import Layout
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.directions import drift
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Observations, select_columns
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.objective import Solution, Status
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.solvers.quasi_newton import QuasiNewton

_FINEST_TOL = 1e-4  # standard errors: the gradient is no better than the modes
_COARSEST_TOL = 0.05  # standard errors: the most that is put down to rounding
_AT_ZERO = 0.003  # standard errors, within which a parameter of a variance is on its boundary
_WIDER = 8  # times the first standard deviations
_LEAST_INFORMATION = 1e-3  # over all the rows; with less, a smooth's prior outweighs the data
_MOST_ENTRIES = 2**28  # of the fixed columns, which are formed in full


class Variances(NamedTuple):
    """What a mixed model found beside its coefficients.

    Attributes
    ----------
    covariances : tuple of arrays
        That of each random term's slopes.
    log_errors : array
        The standard error of the log of each standard deviation, and last of the residual's.
    errors, counts : array
        For each random effect, its conditional error, and the observations that its level has.
    sensitivities : array or None
        For Satterthwaite's method: a Gaussian model's covariance of its working fixed effects, then
        its change with each independent error of the variances.
    """

    covariances: tuple[Floats, ...]
    log_errors: Floats
    errors: Floats
    counts: Floats
    sensitivities: Floats | None
    dispersion: float
    llf: float
    n_parameters: int


class Mixed(NamedTuple):
    """A fit, with the objective that it left at its optimum, on the rows `used`."""

    estimate: Estimate
    family: Family
    variances: Variances
    laplace: Laplace
    used: Indices
    places: Indices  # of its dense coefficients and then its random ones, among the estimate's


def estimate_mixed(
    rows: Observations,
    layout: Layout,
    intercept: int | None,
    family: Family,
    control: Control,
    reml: bool,
    n_nodes: int,
    beside: Floats | None = None,
) -> Mixed:
    """Linear predictors that are fitted `beside` it hold the offset, and are where it starts."""
    fixed = np.arange(layout.n_fixed)
    check_size(rows.n_rows, len(fixed) * len(family.free_predictors) ** (1 if layout.parts else 2))
    diagonals = penalty_diagonals(layout.smooths, len(fixed))
    free = np.flatnonzero(~diagonals.any(axis=0))
    with serial_blas, Progress(control.progress, "iteration") as progress:
        base = fit_unpenalised(select_columns(rows, fixed), free, len(fixed), intercept, family)
        first = embedded(base.estimate, fixed, len(layout.column_names))
        used, design = np.arange(rows.n_rows), rows.design
        if first.separation is not None and first.separation.direction.ndim == 1:
            design = design.take(used := used[drift(design, first.separation.direction) == 0])
        if beside is not None:
            rows, base = replace(rows, offset=beside), _from_offset(base, beside[used])
        effects = RandomEffects(layout.random, design, base.family)
        laplace = _laplace(base, effects, diagonals, has_free_shape(family), reml, n_nodes)
        start = _start(laplace, base.estimate.coefs[_determined(base)])
        solution, places = _search(laplace, start, control, progress), _places(base, first)
        estimate, fitted, variances = _conclude(laplace, solution, base, first, places)
        estimate = replace(estimate, deviance=rows.total(deviance_of, fitted, estimate))
    _refuse_exact_fit(rows, fitted, estimate)
    refuse_far_values(layout.smooths, estimate.status, control)
    variances = variances._replace(counts=_counts(rows, layout))
    return Mixed(estimate, fitted, variances, laplace, used, places)


def _refuse_exact_fit(rows: Observations, family: Family, estimate: Estimate) -> None:
    """The likelihood then grows without bound as the dispersion shrinks."""
    if estimate.status is Status.CONVERGED or not family.estimates_scale:
        return
    if estimate.deviance <= rounding_deviance(family, Totals.of(rows, family)):
        raise DataError(
            "The terms and the random effects fit the response exactly, so it has no residual "
            "variance. If it is the same in every row of a group, fit one row for each group."
        )


def _from_offset(base: Unpenalised, offset: Floats) -> Unpenalised:
    assert isinstance(base.data, Observations)
    flat = replace(base.estimate.linear, params=0 * base.estimate.coefs)
    return base._replace(
        estimate=replace(base.estimate, linear=flat), data=replace(base.data, offset=offset)
    )


def _determined(base: Unpenalised) -> Mask:
    """Mark the coefficients that a separation among classes has left any meaning to."""
    return (base.held == 0) | (base.estimate.separation is None)


def _places(base: Unpenalised, whole: Estimate) -> Indices:
    by_predictor = np.arange(len(whole.coefs)).reshape(whole.linear.n_sets, -1)
    dense, random = np.hsplit(by_predictor, [len(base.estimate.basis.kept)])
    return np.r_[dense.ravel()[_determined(base)], random[: count_carriers(base.family)].ravel()]


def check_size(n_rows: int, n_fixed: int) -> None:
    if n_rows * n_fixed > _MOST_ENTRIES:
        raise DataError(
            f"{n_rows:,} rows and {n_fixed:,} fixed coefficients are too many beside groupings: "
            f"the limit on their product is {_MOST_ENTRIES:,}. Make a large factor a grouping too."
        )


def _laplace(
    base: Unpenalised,
    effects: RandomEffects,
    diagonals: Floats,
    free_shape: bool,
    reml: bool,
    n_nodes: int,
) -> Laplace:
    rows, family = base.data, base.family
    assert isinstance(rows, Observations)
    totals, dense, moving = Totals.of(rows, family), rows.design.to_dense(), _determined(base)
    diagonals, coefs = diagonals[:, base.estimate.basis.kept], base.estimate.coefs[moving]
    if rows.design.owners is not None:
        dense = np.vstack(
            [dense * (rows.design.working_owners == k) for k in family.free_predictors]
        )
    elif len(family.predictors) > 1:
        copies = len(family.free_predictors)
        dense, diagonals = (block_diag(*[each] * copies)[:, moving] for each in (dense, diagonals))
        diagonals = diagonals[diagonals.any(axis=1)]
    weights = _first_weights(rows, family, dense @ coefs)
    if len(diagonals) and not family.estimates_scale and weights.sum() < _LEAST_INFORMATION:
        raise DataError(
            f"Under the {family.name} family these rows hold far less information than one "
            "observation, which is too little for smooths beside random effects. Give the "
            "response as counts, and scale any weights to a mean of 1."
        )
    sizes = DenseInformation(np.diag(weights @ dense**2))
    smooths = Criterion.of(diagonals, sizes, None, rounding_deviance(family, totals))
    integrated = (diagonals.sum(axis=0) > 0) | reml
    inner = integrated | (family == Gaussian())
    given = rows, family, Dispersion.of(family, totals), dense, effects, smooths
    start = np.r_[coefs[inner], np.zeros(effects.size)]
    return Laplace(*given, inner, integrated, free_shape, n_nodes, start)


def _first_weights(rows: Observations, family: Family, eta: Floats) -> Floats:
    terms = stacked_terms(
        rows, family, eta + stacked_offset(rows, family), sizing_curvature(family)
    )
    return np.abs(own_weights(terms.curvature))


def _start(laplace: Laplace, coefs: Floats) -> Floats:
    """Give each effect the variance of a few rows' noise, but no more than suits the link."""
    rows, family = laplace.rows, laplace.family
    weights = _first_weights(rows, family, laplace.dense @ coefs)[: rows.n_rows]
    size = math.sqrt(rows.frequencies_or_ones().sum() / weights.sum())
    if not family.estimates_scale and family.eta_range == (-math.inf, math.inf):
        size = float(np.clip(size, 0.5, 1.2))
    shape = [first_root(family)] if laplace.free_shape else []
    logs = laplace.smooths.first_logs
    return np.r_[size / 2 * laplace.effects.is_diagonal, logs, shape, coefs[~laplace.inner]]


class _Search(QuasiNewton):
    """A search that asks for no more accuracy than the rounding of its gradient allows."""

    objective: Laplace

    def propose(self) -> Step | Status:
        assert self.objective.latest is not None
        # The estimate errs on the high side, and some step soon falls well within the true noise.
        self.rounding = min(self.objective.latest.rounding / 4, _COARSEST_TOL)
        return super().propose()

    def solution(self, status: Status) -> Solution:
        is_within_rounding = self.distance <= min(4 * self.rounding, _COARSEST_TOL)
        return super().solution(Status.CONVERGED if is_within_rounding else status)


def _search(laplace: Laplace, start: Floats, control: Control, progress: Progress) -> Solution:
    """Where effects compete, a variance of zero may be a local optimum, so try larger ones too."""

    def descend(start: Floats) -> Solution | None:
        here = Point(start, laplace.evaluate(start, Curvature.EXPECTED))
        if not math.isfinite(here.evaluation.deviance):
            return None
        tol = max(control.tol, _FINEST_TOL)
        return _Search(laplace, here, tol, control.limit).descend(progress)

    if (first := descend(start)) is None:
        raise DataError(
            f"The random effects have no proper modes under the {laplace.family.link.name} link: "
            f"some group's mean reaches the limit of the {laplace.family.name} family, or its "
            "likelihood has no curvature. Choose a link without bounds, such as the log or logit."
        )
    count, kept = len(laplace.effects.is_diagonal), laplace.latest
    if count == 1 or _on_boundary(laplace, first)[:count][laplace.effects.is_diagonal].all():
        return first
    second = descend(np.r_[_WIDER * start[:count], start[count:]])
    if (
        second
        and second.converged
        and second.evaluation.deviance < first.evaluation.deviance - 1e-3
    ):
        return second
    laplace.latest = kept
    return first


def _on_boundary(laplace: Laplace, solution: Solution) -> Floats:
    """Return the parameters, with exact zeros for the variances that have come to rest there."""
    params, distances = solution.params, np.sqrt(solution.evaluation.matrix.diagonal())
    sizes = laplace.split(np.abs(params) * distances)
    may_vanish = np.r_[sizes.factors, np.inf + sizes.logs, sizes.shape, np.inf + sizes.coefs]
    return np.where(may_vanish < _AT_ZERO, 0.0, params) if solution.converged else params


def _conclude(
    laplace: Laplace, solution: Solution, base: Unpenalised, first: Estimate, places: Indices
) -> tuple[Estimate, Family, Variances]:
    params = _on_boundary(laplace, solution)
    found = replace(
        laplace.evaluate(params, Curvature.NONE), information=solution.evaluation.matrix
    )
    point, parts = laplace.latest, laplace.split(params)
    assert point is not None
    limits, informed = find_drift(laplace, base, first.basis.n_columns)
    # A smooth's errors take its smoothness as known, as an additive model's do.
    varied = np.r_[parts.factors != 0, parts.logs * 0, parts.shape != 0, informed] > 0
    here, (changes, is_maximum) = (
        Figures.at(laplace, point),
        perturbations(laplace, params, found, varied),
    )
    covariance = joint_covariance(laplace, point, changes.coefs, places, len(first.coefs))
    family, shape_error = laplace.family_at(parts.shape), None
    if laplace.free_shape:
        error = float(np.linalg.norm(changes.shape))
        shape_error = error_from_root(family, float(parts.shape[0]), error)
    estimate = replace(
        first,
        linear=replace(first.linear, params=_placed(here.coefs, places, first.coefs)),
        inverse_information=covariance,
        status=solution.status if is_maximum or not solution.converged else Status.STALLED,
        history=solution.history,
        on_boundary=False,
        limits=limits,
        shape_error=shape_error,
        smoothing=_smoothing(laplace, first, places),
    )
    of_dispersion = math.sqrt(2 / point.df_resid)  # the error of its log, given the rest
    with np.errstate(divide="ignore", invalid="ignore"):
        log_errors = (
            np.hypot(np.linalg.norm(changes.variances, axis=0) / here.variances, of_dispersion) / 2
        )
    sensitivities = None
    if family == Gaussian():
        sensitivities = np.concatenate([[here.inner, of_dispersion * here.inner], changes.inner])
    n_free = first.rank - np.count_nonzero(_is_grouped(laplace, first, places))
    n_free -= np.count_nonzero(laplace.smooths.diagonals.any(axis=0))
    variances = Variances(
        _by_term(laplace, parts.factors, point.dispersion),
        log_errors,
        conditional_errors(covariance, point.dispersion),
        np.empty(0),
        sensitivities,
        point.dispersion,
        -found.deviance / 2,
        int(n_free + len(params) - len(parts.coefs) + family.estimates_scale),
    )
    return estimate, family, variances


def _placed(values: Floats, places: Indices, among: Floats) -> Floats:
    placed = among.copy()
    placed[places] = values
    return placed


def _is_grouped(laplace: Laplace, whole: Estimate, places: Indices) -> Mask:
    """Mark the coefficients of the groupings' columns, in the predictors without effects too."""
    width, own = len(whole.basis.kept), places[len(laplace.inner) :]
    return np.arange(len(whole.coefs)) % width >= own[0]


def _by_term(laplace: Laplace, factors: Floats, dispersion: float) -> tuple[Floats, ...]:
    blocks: dict[int, list[Floats]] = {}
    effects = laplace.effects
    for own, covariance in zip(effects.components, effects.covariances(factors), strict=True):
        blocks.setdefault(own.term, []).append(dispersion * covariance)
    return tuple(block_diag(*each) for each in blocks.values())


def _smoothing(laplace: Laplace, whole: Estimate, places: Indices) -> Smoothing:
    """Count the degrees of freedom of the smooths and of the random effects."""
    assert laplace.latest is not None
    system, logs = laplace.latest.system, laplace.latest.params.logs
    penalty = np.exp(logs) @ laplace.smooths.diagonals
    border = Border(system, laplace.dense, penalty)
    inverse = DenseInformation(border.matrix).least_damped().inverse()
    dense = smoothing_of(penalty, inverse, np.empty((0, len(penalty))), 0.0)
    random = system.crossed.inverse_diagonal() + inverse.variances(border.slopes)
    unused = _is_grouped(laplace, whole, places).astype(np.float64)
    return Smoothing(
        _placed(np.r_[dense.penalty, 0 * random], places, 0 * unused),
        _placed(np.r_[dense.shrinkage, random], places, unused),
        _placed(np.r_[dense.test_shrinkage, random], places, unused),
        0.0,
    )


def _counts(rows: Observations, layout: Layout) -> Floats:
    blocks = [b for b in rows.design.coded if len(b.positions) and b.positions[0] >= layout.n_fixed]
    codes: list[Indices] = [rows.design.used(block.codes) for block in blocks]
    pairs = zip(codes, blocks, strict=True)
    return np.concatenate(
        [np.bincount(c, rows.frequencies_or_ones(), len(b.positions)) for c, b in pairs]
    )
