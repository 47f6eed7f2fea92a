"""Firth's bias reduction: the root of the score plus half the leverages times the link's turn.

Only under a canonical link is that the slope of anything, so steps are judged by the adjusted score
itself.
"""

import math
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.estimation.objective import GLMObjective
from glmnet_bridge.estimation.observations import Observations
from glmnet_bridge.families import Family
from glmnet_bridge.families.links import PROBABILITY_LINKS
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.line_search import Step
from glmnet_bridge.solvers.newton import ROUNDING_FLOOR
from glmnet_bridge.solvers.objective import Curvature, Evaluation, Solution, Status
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.solvers.secants import Secants

_MAXITER = 300


def firth_applies(family: Family) -> bool:
    links = {"binomial": PROBABILITY_LINKS, "poisson": ("log",)}
    return family.link.name in links.get(family.name, ())


def check_firth(family: Family, control: Control) -> None:
    if not firth_applies(family):
        raise ValueError(
            f"firth=True is not available for the {family.name} family with the {family.link.name} "
            f"link. Use the binomial with {', '.join(PROBABILITY_LINKS)}, or the Poisson with log."
        )
    if control.method != "irls":
        raise ValueError(f"firth=True has its own solver, so leave out method={control.method!r}.")


def firth_adjustment(part: Observations, family: Family, coefs: Floats, inverse: Floats) -> Floats:
    eta = part.linear_predictor(coefs)
    weights = family._row_terms(part.y, eta, part.weights).curvature
    leverages = weights * part.design.quadratic_forms(inverse)
    return part.design.transpose_matvec(leverages * family.link._turn(eta) / 2)


@dataclass(frozen=True)
class _Point:
    step: Step
    factor: Cholesky


def _visit(objective: GLMObjective, family: Family, coefs: Floats, size: float) -> _Point | None:
    deviance, score, information = objective.evaluate(coefs, Curvature.EXPECTED)
    assert information is not None
    if not (math.isfinite(deviance) and (factor := Cholesky(information)).positive):
        return None
    score = score + objective.data.total(firth_adjustment, family, coefs, factor.inverse())
    return _Point(Step(coefs, Evaluation(deviance, score, information), size), factor)


def _advance(
    objective: GLMObjective, family: Family, here: Step, direction: Floats
) -> _Point | None:
    """Halve a step until it does not far overshoot the root along its line."""
    deviance, score, _ = here.evaluation
    for size in 0.5 ** np.arange(50):
        there = _visit(objective, family, here.params + size * direction, size)
        if there is None or there.step.evaluation.deviance > deviance + 2 * len(score):
            continue
        if there.step.evaluation.score.dot(direction) > -0.5 * score.dot(direction):
            return there
    return None


def solve_firth(
    objective: GLMObjective, family: Family, start: Floats, control: Control
) -> Solution:
    """Find the root by scoring steps, corrected by secants for the adjustment's own slope."""
    point = _visit(objective, family, start, math.nan)
    if point is None:
        return Solution(start, objective.evaluate(start, Curvature.NONE), Status.STALLED, ())
    history, secants, status = [point.step.record()], Secants(5), Status.MAXITER
    with Progress(control.progress, "iteration") as progress:
        for _ in range(control.maxiter or _MAXITER):
            here, score = point.step, point.step.evaluation.score
            direction = point.factor.solve(score)
            distance = math.sqrt(abs(score.dot(direction)) / objective.dispersion(0.0))
            if distance <= control.tol / 30:
                status = Status.CONVERGED
                break
            near = distance < 0.3
            if near:
                direction = secants.direction(score, point.factor.solve)
            there = _advance(objective, family, here, direction)
            if there is None:
                status = Status.CONVERGED if distance <= ROUNDING_FLOOR else Status.STALLED
                break
            if near:
                secants.remember(
                    there.step.params - here.params, score - there.step.evaluation.score
                )
            point = there
            history.append(point.step.record())
            progress.advance()
    params, evaluation, _ = point.step
    return Solution(params, evaluation, status, tuple(history), Curvature.EXPECTED)
