"""Where a solver starts: somewhere feasible, and for large data near the optimum already.

A *cold* start is the better of two points: the intercepts alone, and the least-squares regression
of g(y) - offset on X. If neither gives every row a mean that the family allows, the linear
predictors are pulled into the link's range. A *warm* start is a rough fit to a sample of the rows.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.fitting.objective import Deviance, Dispersion, Penalised, with_penalty
from glmnet_bridge.fitting.problem import (
    Problem,
    least_squares,
    owners_of,
    predictors_have_own_columns,
    prior_gram,
)
from glmnet_bridge.likelihoods.base import Curvature, RowTerms
from glmnet_bridge.likelihoods.independent import IndependentRows
from glmnet_bridge.linalg.observations import (
    Dataset,
    Observations,
    Response,
    add_offset,
    first_offset,
)
from glmnet_bridge.linalg.parts import Parts
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control, method_for
from glmnet_bridge.solvers.objective import Evaluation

# A rare factor level may be separated in the sample. So in the fit to the sample, each level has a
# ridge with the information of this many typical rows.
_PRIOR_ROWS = 4


def cold_start(
    problem: Problem, family: Family, totals: Totals, objective: Deviance, curvature_kind: Curvature
) -> tuple[Floats, Evaluation]:
    """Return a feasible point, with the objective there.

    Solvers that use curvature also try a regression of the linked response, which is far closer
    when means span many orders of magnitude. Proportions gain little from that.
    """
    data = objective.data
    null_eta = family.starting_eta(totals)[family.free_predictors]
    intercepts_only = np.zeros((len(null_eta), problem.size))
    if problem.basis.intercept is not None:
        intercepts_only[:, 0] = null_eta
        intercepts_only[0, 0] -= data.total(offset_total) / totals.weight
    has_own_columns = predictors_have_own_columns(data, family)
    mean = mean_for_regression(family, totals) if curvature_kind else None
    candidates = [] if has_own_columns else [intercepts_only.ravel()]
    if has_own_columns and problem.basis.intercept is not None and _is_compact(data, family):
        owners = owners_of(data)
        assert owners is not None
        candidates.append(np.where(owners > 0, null_eta[owners], intercepts_only[0]))
    elif mean is not None or problem.basis.intercept is None or has_own_columns:
        cross_products = data.total(_starting_cross_products, family, mean, null_eta)
        gram = problem.gram if problem.sample in (None, data) else data.total(prior_gram)
        candidates.append(gram.least_damped().solve(cross_products).ravel())
    evaluated = [(objective.evaluate(point, curvature_kind), point) for point in candidates]
    evaluation, point = min(evaluated, key=lambda pair: pair[0].deviance)
    if math.isfinite(evaluation.deviance):
        return point, evaluation
    if not family.has_variance_function:
        raise DataError(
            f"The deviance of the {family.name} family is not finite at its start, "
            f"{null_eta.tolist()}. Check the response, correct the family's start(), or pass "
            "start_params=."
        )
    return _feasible_start(objective, family, point, float(null_eta[0]), curvature_kind)


def _is_compact(data: Dataset, family: Family) -> bool:
    """Say whether the later linear predictors are bare intercepts, as thresholds are."""
    return family.has_thresholds and all(data.gather(family.joint_likelihood.takes_compact))


def mean_for_regression(family: Family, totals: Totals) -> float | None:
    """Return a typical mean, if a regression of the linked response is worth trying as a start."""
    has_wide_range = family.has_variance_function and family.mean_range[1] > 1
    return family.typical_mean(totals) if has_wide_range else None


def offset_total(part: Observations) -> float:
    offset = first_offset(part.offset)
    return 0.0 if offset is None else float(part.weights_or_ones().dot(offset))


def starting_targets(
    part: Observations, family: Family, mean: float | None, null_eta: Floats
) -> Floats:
    """Return the target z of the starting regression, in a row for each linear predictor.

    Given a typical `mean`, z is g(y), or g((y + mean) / 2) where g(y) is out of range. Otherwise it
    is `null_eta`. The offset is subtracted.
    """
    targets = np.repeat(null_eta[:, None], part.n_rows, axis=1)
    if mean is not None:
        low, high = family.eta_range
        for candidate in ((part.y + mean) / 2, part.y):
            linked = family.link(candidate)
            np.copyto(targets[0], linked, where=(linked > low) & (linked < high))
    if part.offset is not None:
        add_offset(targets.T, -part.offset)
    return targets


def _starting_cross_products(
    part: Observations, family: Family, mean: float | None, null_eta: Floats
) -> Floats:
    """Return XᵀWz for each linear predictor's starting target z."""
    targets = starting_targets(part, family, mean, null_eta)
    if part.design.owners is not None:
        return Parts(part.design, len(null_eta)).transpose_matvec(part.weights_or_ones() * targets)
    return np.array(
        [part.design.transpose_matvec(part.weights_or_ones() * target) for target in targets]
    )


@dataclass(frozen=True)
class _Infeasibility:
    """The squared distance of each linear predictor from an interval."""

    low: float
    high: float
    compiled = None

    def given_response(self, response: Response) -> "_Infeasibility":
        return self

    def row_terms(
        self,
        y: Array,
        eta: Floats,
        weights: Floats | None,
        curvature_kind: int = Curvature.EXPECTED,
    ) -> RowTerms[Floats]:
        shortfall = np.clip(eta, self.low, self.high) - eta
        # The 1e-6 keeps the information positive definite when few rows are outside the interval.
        return RowTerms(shortfall**2, shortfall, (shortfall != 0) + 1e-6)


def _feasible_start(
    objective: Deviance, family: Family, point: Floats, null_eta: float, curvature_kind: Curvature
) -> tuple[Floats, Evaluation]:
    """Pull the linear predictors into an interval about `null_eta`, widened until they all fit."""
    low, high = family.eta_range
    for share in 0.1 ** np.arange(0.5, 13, 2):
        # The interval stops `share` of the way short of a finite limit of η. Towards an infinite
        # limit it grows slowly, from about 13 to about 3,000.
        bottom = low + share * (null_eta - low) if low > -np.inf else null_eta - 10 / share**0.2
        top = high - share * (high - null_eta) if high < np.inf else null_eta + 10 / share**0.2
        if math.isfinite(low) != math.isfinite(high):
            # A range with one edge needs no pull on its open side.
            bottom = bottom if math.isfinite(low) else -np.inf
            top = top if math.isfinite(high) else np.inf
        # So small a dispersion makes Newton's tolerance far finer than the margin to the limit.
        scale = Dispersion(0, 1e-12 * share**2)
        pull = replace(
            objective, likelihood=IndependentRows(_Infeasibility(bottom, top)), scale=scale
        )
        point = newton.minimise(pull, point, Control(maxiter=30, progress=False)).params
        evaluation = objective.evaluate(point, curvature_kind)
        if math.isfinite(evaluation.deviance):
            return point, evaluation
    raise DataError(
        f"No coefficients give every row a mean that the {family.name} family allows under the "
        f"{family.link.name} link. Add an intercept, check the offset, or choose another link."
    )


def warm_start(
    problem: Problem, family: Family, objective: Deviance, curvature_kind: Curvature
) -> tuple[Floats, Evaluation] | None:
    """Fit the sample roughly. Return None if that fit does not carry over to the other rows."""
    sample = problem.sample
    assert sample is not None
    totals = sample.total(Totals.of, family)
    pilot = Deviance.linear(sample, family, totals)
    point, at_start = cold_start(problem, family, totals, pilot, family.rough_kind)
    row_curvatures = sample.gather(_curvature_of_levels, family, family.starting_eta(totals))[0]
    ridge = Ridge(row_curvatures * (_PRIOR_ROWS * totals.weight / sample.n_rows))
    # The sample's own optimum is sqrt(coefficients) of its standard errors from the whole's.
    method = method_for(family.rough_kind)
    control = Control(method, tol=2 * math.sqrt(len(point)), maxiter=12, progress=False)
    at_start = with_penalty(at_start, ridge, point, family.rough_kind)
    rough = newton.minimise(Penalised(pilot, ridge), point, control, at_start)
    on_sample = rough.evaluation
    point = rough.params + on_sample.matrix.least_damped().solve(on_sample.score)

    growth = objective.data.n_rows / sample.n_rows
    # The sample's information will do for one step, unless it may have missed rare levels.
    reuses_information = not row_curvatures.any() and rough.converged
    on_all_rows = objective.evaluate(
        point, Curvature.NONE if reuses_information else curvature_kind
    )
    # Reject a start whose deviance per row is NaN, or over three times the sample's. The absolute
    # value allows for a family whose deviance can be negative.
    if not on_all_rows.deviance <= growth * (on_sample.deviance + 2 * abs(on_sample.deviance)):
        return None
    if reuses_information:
        return point, replace(on_all_rows, information=on_sample.matrix.scaled(growth))
    return point, on_all_rows


def _curvature_of_levels(part: Observations, family: Family, null_eta: Floats) -> Floats:
    """Return a typical row's curvature for the coefficient of each factor level, and else zero."""
    basis = part.design.basis
    assert basis is not None
    is_level = np.zeros(basis.n_columns)
    for block in part.design.coded:
        is_level[block.positions] = block.multiplier is None
    is_level[basis.replaced] = 0
    eta = null_eta if len(null_eta) == 1 else null_eta[None]
    one_row = part.response.take(slice(1))._replace(weights=None)
    curvature = family.joint_likelihood.evaluate(eta, one_row).curvature.by_row()
    sizes = np.ravel([curvature.entry(k, k) for k in family.free_predictors])
    if part.design.owners is not None:
        return sizes[part.design.working_owners] * is_level[basis.kept]
    return np.outer(sizes, is_level[basis.kept]).ravel()


def given_start(problem: Problem, params: Floats) -> Floats:
    """Return the working coefficients with the same linear predictors as the user's `params`."""
    if not len(params):
        return params
    basis = problem.basis
    is_only_centred = not (len(basis.aliased) or len(basis.replaced) or basis.intercept is None)
    if is_only_centred and owners_of(problem.data) is None:
        shifted = params.reshape(-1, basis.n_columns).copy()
        shifted[:, basis.intercept] += shifted @ basis.shift
        return shifted.ravel()
    if problem.size and (owners := owners_of(problem.data.rebased(None))) is not None:
        return _given_in_parts(problem, params, owners)
    by_predictor = params.reshape(-1, problem.basis.n_columns)
    rows = (problem.data.apply(_with_predictor_as_response, coefs) for coefs in by_predictor)
    return np.concatenate(list(map(least_squares, rows)))


def _given_in_parts(problem: Problem, params: Floats, owners: Indices) -> Floats:
    """Return `given_start` where column j enters only linear predictor number `owners[j]`."""
    count = int(owners.max()) + 1
    cross_products = problem.data.total(_cross_products_of_parts, params, count)
    return problem.data.total(prior_gram).least_damped().solve(cross_products)


def _cross_products_of_parts(part: Observations, params: Floats, count: int) -> Floats:
    eta = Parts(part.design.rebased(None), count).matvec(params)
    return Parts(part.design, count).transpose_matvec(part.weights_or_ones() * eta.T)


def _with_predictor_as_response(part: Observations, params: Floats) -> Observations:
    return replace(part, y=part.design.rebased(None).matvec(params))
