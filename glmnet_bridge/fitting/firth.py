"""Firth's bias reduction, for a binomial or Poisson response.

With hᵢ = wᵢxᵢᵀ(XᵀWX)⁻¹xᵢ the leverages, the estimate is the root of the adjusted score

    U(β) + ½ Σ hᵢ xᵢ μ″(ηᵢ) / μ′(ηᵢ).

Only under a canonical link is that the gradient of a penalised likelihood, so steps are judged by
the adjusted score itself.

References: Firth (1993), Bias reduction of maximum likelihood estimates; Kosmidis and Firth (2009),
Bias reduction in exponential family nonlinear models.
"""

import math
from dataclasses import dataclass, replace

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.objective import Deviance
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.curvature import as_matrices
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Evaluation, Solution
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.solvers.scoring import Scoring

_MAXITER = 300


@dataclass(frozen=True)
class Adjusted:
    """A deviance with Firth's score. It is infeasible where the information is singular."""

    plain: Deviance
    family: Family

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        evaluation = self.plain.evaluate(params, Curvature.EXPECTED)
        if (
            not math.isfinite(evaluation.deviance)
            or (inverse := evaluation.matrix.inverse()) is None
        ):
            return replace(evaluation, deviance=math.inf)
        adjustment = self.plain.data.total(_adjustment, self.family, params, inverse)
        return replace(evaluation, score=evaluation.score + adjustment)

    def dispersion(self, deviance: float) -> float:
        return self.plain.dispersion(deviance)


def _adjustment(part: Observations, family: Family, coefs: Floats, inverse: Covariance) -> Floats:
    """Return ½ Σ hᵢ xᵢ μ″(ηᵢ) / μ′(ηᵢ) over some rows."""
    eta = part.linear_predictor(coefs)
    weights = as_matrices(family.row_terms(part.y, eta, part.weights).curvature).entry(0, 0)
    leverages = weights * part.design.variances(inverse)
    return part.design.transpose_matvec(leverages * family.link.log_slope_derivative(eta) / 2)


def solve_firth(objective: Deviance, family: Family, start: Floats, control: Control) -> Solution:
    """Find the root by scoring steps, corrected by secants for the adjustment's own slope."""
    limit = control.maxiter or _MAXITER
    adjusted = Adjusted(objective, family)
    method = Scoring(adjusted, start, control.tol / 30, limit, 5, most_increase=2 * len(start))
    with Progress(control.progress, "iteration") as progress:
        solution = method.descend(progress, control.keeps_iterates)
    return replace(solution, curvature=Curvature.EXPECTED)
