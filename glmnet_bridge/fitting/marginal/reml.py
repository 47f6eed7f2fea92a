"""The true REML criterion of an additive model, and its descent by working models.

Each step goes to the minimum of a working model (`working_model.py`), and is kept only if the true
criterion falls. So the descent takes few passes over the rows, and cannot cycle as iterated working
models can.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.marginal.logdet import logdet_gradient
from glmnet_bridge.fitting.marginal.smoothness import SmoothPenalties
from glmnet_bridge.fitting.marginal.working_model import WorkingModel
from glmnet_bridge.fitting.objective import Deviance, Penalised, with_ridge
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import Method
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.newton import Newton
from glmnet_bridge.solvers.objective import Evaluation, Status

_NEGLIGIBLE = 0.01  # a decrease of the criterion: a tenth of a standard error in ρ
_CAUTIOUS_STEP = 0.5
_TRIALS = 5


@dataclass(eq=False)
class Reml:
    """The criterion of a `deviance`, as an objective in the log smoothing parameters ρ.

    An evaluation fits the coefficients by `control`, from where the `accepted` working model puts
    them or at first from `start`. It leaves its own working model as the `latest`.

    Attributes
    ----------
    ridge : array
        A fixed penalty, on coefficients that the data do not determine.
    sample : Dataset or None
        Rows that give the gradient of log|H|, which is a small correction where rows are many.
    origin : float
        What is subtracted from the criterion, so that its changes keep their digits.
    """

    deviance: Deviance
    ridge: Floats
    sample: Dataset | None
    family: Family
    penalties: SmoothPenalties
    control: Control
    start: Floats
    accepted: WorkingModel | None = None
    latest: WorkingModel | None = None
    origin: float = field(default=math.nan, init=False)

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        self.latest = self._working_model(params)
        if self.latest is None:
            return Evaluation(math.inf, 0 * params)
        if math.isnan(self.origin):
            self.origin = self.latest.constant
        varying = self.latest.evaluate(params, Curvature.NONE)
        return Evaluation(varying.deviance + (self.latest.constant - self.origin), varying.score)

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def accept(self) -> WorkingModel:
        assert self.latest is not None
        self.accepted = self.latest
        return self.latest

    @property
    def is_convex(self) -> bool:
        """Whether the latest working model's information has no negative direction."""
        assert self.latest is not None
        matrix = self.latest.reduced.matrix
        return self.family.is_canonical or np.linalg.eigvalsh(matrix)[0] > -1e-9 * matrix.trace()

    def _working_model(self, logs: Floats) -> WorkingModel | None:
        unpenalised = with_ridge(self.deviance, self.ridge)
        objective = Penalised(unpenalised, Ridge(self.penalties.total(logs)))
        kind = self.control.curvature
        start = self.start if self.accepted is None else self.accepted.optimum(logs)
        first = objective.evaluate(start, kind)
        if not math.isfinite(first.deviance):
            start = self.start
            first = objective.evaluate(start, kind)
        if not math.isfinite(first.deviance):
            return None

        solver = Newton(objective, start, self.control, first, reuse=False)
        has_information = solver.descend().curvature == kind
        params, evaluation, _ = solver.here
        if not has_information:
            evaluation = objective.evaluate(params, kind)
        if evaluation.unpenalised is None or not evaluation.matrix.factorise().positive:
            return None
        self.start = params
        gradient = self._logdet_gradient(params, evaluation)
        return WorkingModel.at(self.penalties, params, evaluation.unpenalised, gradient)

    def _logdet_gradient(self, params: Floats, penalised: Evaluation) -> Floats:
        if self.family.is_least_squares:  # whose weights are constant
            return np.zeros(len(params))
        sampled = replace(self.deviance, data=self.sample or self.deviance.data)
        kind = self.control.curvature
        gradient = logdet_gradient(sampled, self.family, params, penalised.matrix, kind)
        return gradient * (self.deviance.data.n_rows / sampled.data.n_rows)


class RemlDescent(Method):
    """Steps until the working model promises less than `tol`. Its minimum is then `logs`."""

    objective: Reml
    logs: Floats

    def __init__(self, reml: Reml, here: Point, tol: float, limit: int) -> None:
        super().__init__(reml, here, limit)
        self.model = reml.accept()
        self._tol = tol
        self._is_cautious = False  # and so takes a short Newton step, since a long one has failed
        self._promised = math.inf

    def propose(self) -> Step | Status:
        here = self.here.params
        is_settled = self._promised < _NEGLIGIBLE  # so this model's minima are the last one's
        self.logs = self.model.minimum(here, thorough=not (self._is_cautious or is_settled))
        direction = self.logs - here
        if self._is_cautious:
            direction, _ = self._newton_step()
            direction *= _CAUTIOUS_STEP / max(np.abs(direction).max(), _CAUTIOUS_STEP)
        self._promised = self.model.value(here) - self.model.value(self.logs)
        if self._promised <= (max(self._tol, _NEGLIGIBLE) if self.is_spent else self._tol):
            return Status.CONVERGED
        return Step(direction, armijo=0.0, trials=2 * _TRIALS if self._is_cautious else _TRIALS)

    def learn(self, before: Point) -> None:
        self.model = self.objective.accept()
        decrease = before.evaluation.deviance - self.here.evaluation.deviance
        self._is_cautious = False
        if self._promised < _NEGLIGIBLE and decrease < self._tol:  # the rest is rounding
            self._tol = _NEGLIGIBLE

    def recover(self) -> Status | None:
        self.logs = self.here.params
        _, promised_nearby = self._newton_step()
        if min(promised_nearby, self._promised) <= _NEGLIGIBLE:
            return Status.CONVERGED
        self._is_cautious = not self._is_cautious
        return None if self._is_cautious else Status.STALLED

    def _newton_step(self) -> tuple[Floats, float]:
        """Return the working model's own step from here, and the decrease that it promises."""
        evaluation = self.model.evaluate(self.here.params, Curvature.EXPECTED)
        step = evaluation.matrix.least_damped().solve(evaluation.score)
        return step, float(evaluation.score @ step)
