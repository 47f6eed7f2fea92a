"""What a solver minimises: a family's deviance through a predictor, and a penalty.

An `Evaluation` of the objective D(β) + P(β) holds its value, the score -½ ∂(D + P)/∂β, and if asked
the information, which is half the second derivative or its expectation.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.likelihoods.base import Curvature, Likelihood
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.penalties import Penalty, Ridge
from glmnet_bridge.predictors.base import Trainable
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers.objective import Evaluation, Objective


class Dispersion(NamedTuple):
    """Estimates from a deviance the dispersion, by which a solver measures standard errors."""

    per_deviance: float
    least: float

    @classmethod
    def of(cls, family: Family, totals: Totals) -> "Dispersion":
        return cls(family.estimates_scale / totals.nobs, family.least_dispersion(totals))

    def at(self, deviance: float) -> float:
        estimate = self.per_deviance * deviance
        return max(estimate, self.least) if math.isfinite(estimate) else self.least


@dataclass(frozen=True)
class Deviance:
    """A likelihood's deviance at a predictor, summed over a dataset."""

    data: Dataset
    likelihood: Likelihood
    predictor: Trainable
    scale: Dispersion

    @classmethod
    def linear(cls, data: Dataset, family: Family, totals: Totals) -> "Deviance":
        scale = Dispersion.of(family, totals)
        return cls(data, family.joint_likelihood, LinearPredictor.of(family), scale)

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        return self.data.total(self.predictor.evaluate, self.likelihood, params, curvature)

    def dispersion(self, deviance: float) -> float:
        return self.scale.at(deviance)


@dataclass(frozen=True)
class Penalised:
    """An objective plus a penalty that has a slope everywhere."""

    plain: Objective
    penalty: Penalty

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        evaluation = self.plain.evaluate(params, curvature)
        return with_penalty(evaluation, self.penalty, params, curvature)

    def dispersion(self, deviance: float) -> float:
        return self.plain.dispersion(deviance)


def with_ridge(objective: Objective, strengths: Floats) -> Objective:
    """Add a ridge to an objective, unless it is zero throughout."""
    return Penalised(objective, Ridge(strengths)) if strengths.any() else objective


def with_penalty(
    evaluation: Evaluation, penalty: Penalty, params: Floats, curvature: Curvature
) -> Evaluation:
    """Return the evaluation of D + P from that of D, which it keeps as `unpenalised`."""
    information = penalty.added_to(evaluation.matrix) if curvature else None
    if not math.isfinite(evaluation.deviance):
        return Evaluation(math.inf, np.zeros_like(params), information)
    score = evaluation.score - penalty.gradient(params)
    return Evaluation(evaluation.deviance + penalty.value(params), score, information, evaluation)


@dataclass(frozen=True, eq=False)
class Restricted:
    """An objective in the parameters that are `free`, with the rest held as in `params`."""

    whole: Objective
    params: Floats
    free: Mask

    def filled(self, values: Floats) -> Floats:
        params = self.params.copy()
        params[self.free] = values
        return params

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        return self.restrict(self.whole.evaluate(self.filled(params), curvature), curvature)

    def restrict(
        self, evaluation: Evaluation, curvature: Curvature = Curvature.EXPECTED
    ) -> Evaluation:
        """Return the free parameters' share of an evaluation of the whole."""
        information = evaluation.matrix.among(self.free) if curvature else None
        return Evaluation(evaluation.deviance, evaluation.score[self.free], information)

    def dispersion(self, deviance: float) -> float:
        return self.whole.dispersion(deviance)
