"""Where a solver starts: somewhere feasible, and for large data near the optimum already."""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.estimation.objective import GLMObjective, Totals, Yardstick
from glmnet_bridge.estimation.observations import Observations
from glmnet_bridge.estimation.problem import Problem, least_squares, prior_gram
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import RowTerms
from glmnet_bridge.families.links import PROBABILITY_LINKS
from glmnet_bridge.linalg.cholesky import least_damped
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Curvature, Evaluation, Objective

_PRIOR_ROWS = 4  # that hold each factor level near zero in the pilot, where it may be separated


def typical_mean(family: Family, totals: Totals) -> float:
    """Return the mean response, moved if need be to where the link is finite."""
    mean, link = totals.mean, family.link
    low, high = family._eta_range
    if low < link(mean) < high and family.variance(mean) > 0:
        return mean
    margin = 0.5 / (totals.nobs + 1)
    if link.name in PROBABILITY_LINKS or family._mean_range[1] == 1:
        return min(max(mean, margin), 1 - margin)
    return abs(mean) or margin


def cold_start(
    problem: Problem, family: Family, totals: Totals, objective: GLMObjective, kind: Curvature
) -> tuple[Floats, Evaluation]:
    """Return a feasible point, with the objective there.

    Solvers that use curvature also try a regression of the linked response, which is far closer
    when means span many orders of magnitude. Proportions gain little from that.
    """
    data, mean = objective.data, typical_mean(family, totals)
    level = float(family.link(mean))
    flat = np.zeros(problem.size)
    if problem.basis.intercept is not None:
        flat[0] = level - data.total(_offset_total) / totals.weight
    candidates = [flat]
    follow_response = kind != Curvature.NONE and family._mean_range[1] > 1
    if follow_response or problem.basis.intercept is None:
        moments = data.total(_linked_moments, family, mean if follow_response else None, level)
        gram = problem.gram if problem.sample in (None, data) else data.total(prior_gram)
        candidates.append(least_damped(gram).solve(moments))
    tried = [(objective.evaluate(point, kind), point) for point in candidates]
    evaluation, point = min(tried, key=lambda pair: pair[0].deviance)
    if math.isfinite(evaluation.deviance):
        return point, evaluation
    return feasible_start(objective, family, point, level, kind)


def _offset_total(part: Observations) -> float:
    return 0.0 if part.offset is None else float(part.weights_or_ones().dot(part.offset))


def _linked_moments(part: Observations, family: Family, mean: float | None, level: float) -> Floats:
    target = np.full(part.n_rows, level)
    if mean is not None:
        low, high = family._eta_range
        for candidate in ((part.y + mean) / 2, part.y):
            linked = family.link(candidate)
            target = np.where((linked > low) & (linked < high), linked, target)
    if part.offset is not None:
        target -= part.offset
    return part.design.transpose_matvec(part.weights_or_ones() * target)


@dataclass(frozen=True)
class _Trespass:
    """The squared distance of each linear predictor from an interval."""

    low: float
    high: float
    _compiled = None

    def _row_terms(self, y: Floats, eta: Floats, weights: Floats | None, kind: int) -> RowTerms:
        gap = np.clip(eta, self.low, self.high) - eta
        return RowTerms(gap**2, gap, (gap != 0) + 1e-6)


def feasible_start(
    objective: GLMObjective, family: Family, point: Floats, level: float, kind: Curvature
) -> tuple[Floats, Evaluation]:
    """Pull the linear predictors into an interval about `level`, widened until they all fit."""
    low, high = family._eta_range
    for share in 0.1 ** np.arange(0.5, 13, 2):
        bottom = low + share * (level - low) if low > -np.inf else level - 10 / share**0.2
        top = high - share * (high - level) if high < np.inf else level + 10 / share**0.2
        if math.isfinite(low) != math.isfinite(high):
            bottom, top = (bottom, np.inf) if math.isfinite(low) else (-np.inf, top)
        pull = GLMObjective(objective.data, _Trespass(bottom, top), Yardstick(0, 1e-12 * share**2))
        point = newton.minimise(pull, point, Control(maxiter=30, progress=False)).params
        evaluation = objective.evaluate(point, kind)
        if math.isfinite(evaluation.deviance):
            return point, evaluation
    raise DataError(
        f"No coefficients give every row a mean that the {family.name} family allows under the "
        f"{family.link.name} link. Add an intercept, check the offset, or choose another link."
    )


def _ridged(evaluation: Evaluation, ridge: Floats, params: Floats) -> Evaluation:
    deviance, score, information = evaluation
    if information is not None:
        information.flat[:: len(params) + 1] += ridge
    pull = ridge * params
    return Evaluation(deviance + pull.dot(params), score - pull, information)


@dataclass(frozen=True)
class Ridged:
    """An objective with a pull towards zero, which keeps a pilot fit finite."""

    objective: Objective
    ridge: Floats

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        return _ridged(self.objective.evaluate(params, curvature), self.ridge, params)

    def dispersion(self, deviance: float) -> float:
        return self.objective.dispersion(deviance)


def warm_start(
    problem: Problem, family: Family, objective: GLMObjective, kind: Curvature
) -> tuple[Floats, Evaluation] | None:
    """Fit the sample roughly. Return None if that fit does not carry over to the other rows."""
    sample = problem.sample
    assert sample is not None
    totals = sample.total(Totals.of)
    pilot = GLMObjective(sample, family, Yardstick.of(family, totals))
    point, begun = cold_start(problem, family, totals, pilot, Curvature.EXPECTED)
    levels = sample.gather(level_columns)[0][problem.basis.kept]
    mean = typical_mean(family, totals)
    row = family._row_terms(np.array([mean]), family.link([mean]), None).curvature[0]
    ridge = levels * (_PRIOR_ROWS * row * totals.weight / sample.n_rows)
    # The sample's own optimum is sqrt(columns) of its standard errors from the whole's.
    control = Control(tol=2 * math.sqrt(problem.size), maxiter=12, progress=False)
    rough = newton.minimise(Ridged(pilot, ridge), point, control, _ridged(begun, ridge, point))
    _, score, information = rough.evaluation
    assert information is not None
    point = rough.params + least_damped(information).solve(score)

    growth = objective.data.n_rows / sample.n_rows
    # The sample's information will do for one step, unless it may have missed rare levels.
    borrow = not levels.any() and rough.converged
    first = objective.evaluate(point, Curvature.NONE if borrow else kind)
    if not first.deviance <= 3 * growth * rough.evaluation.deviance:
        return None
    return point, first._replace(information=growth * information) if borrow else first


def level_columns(part: Observations) -> Floats:
    design = part.design
    assert design.basis is not None
    levels = np.zeros(design.basis.n_columns)
    for block in design.coded:
        levels[block.positions] = block.multiplier is None
    levels[design.basis.replaced] = 0
    return levels


def given_start(problem: Problem, params: Floats) -> Floats:
    """Return the working coefficients with the same linear predictor as the user's `params`."""
    return least_squares(problem.data.apply(_with_predictor_as_response, params))


def _with_predictor_as_response(part: Observations, params: Floats) -> Observations:
    return replace(part, y=part.design.rebased(None).matvec(params))
