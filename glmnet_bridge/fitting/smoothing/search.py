"""The search for the strengths that minimise the REML criterion.

Each step goes to the minimum for a working model, and is kept only if the true criterion falls.
So it takes few passes over the rows, and cannot cycle as iterated working models can.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family, Gaussian
from glmnet_bridge.fitting.objective import Penalised
from glmnet_bridge.fitting.smoothing.tilt import logdet_gradient
from glmnet_bridge.fitting.smoothing.working import Criterion, WorkingModel
from glmnet_bridge.likelihoods.base import Curvature, Loss
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import Method
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.newton import Newton
from glmnet_bridge.solvers.objective import Evaluation, Objective, Status

_NEGLIGIBLE = 0.01  # a decrease of the criterion: a tenth of a standard error in the strengths
_CAUTIOUS_STEP, _TRIALS = 0.5, 5


@dataclass(eq=False)
class Reml:
    """The criterion of some rows, whose unpenalised deviance under `loss` is `plain`.

    An evaluation fits the coefficients by `control`, from where the `accepted` working model puts
    them or at first from `start`. It leaves its own working model as the `latest`. The tilt is a
    small correction where rows are many, so a `sample` of them gives it.
    """

    data: Dataset
    sample: Dataset
    family: Family
    loss: Loss
    plain: Objective
    criterion: Criterion
    control: Control
    start: Floats
    accepted: WorkingModel | None = None
    latest: WorkingModel | None = None
    origin: float = field(default=math.nan, init=False)  # subtracted, so that changes keep digits

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        self.latest = self._working_model(params)
        if self.latest is None:
            return Evaluation(math.inf, 0 * params)
        if math.isnan(self.origin):
            self.origin = self.latest.base
        found = self.latest.evaluate(params, Curvature.NONE)
        return Evaluation(found.deviance + (self.latest.base - self.origin), found.score)

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def accept(self) -> WorkingModel:
        assert self.latest is not None
        self.accepted = self.latest
        return self.latest

    def _working_model(self, logs: Floats) -> WorkingModel | None:
        objective = Penalised(self.plain, Ridge(np.exp(logs) @ self.criterion.diagonals))
        kind = self.control.curvature
        start = self.start if self.accepted is None else self.accepted.optimum(logs)
        if not math.isfinite((first := objective.evaluate(start, kind)).deviance):
            start, first = self.start, objective.evaluate(self.start, kind)
        if not math.isfinite(first.deviance):
            return None
        solver = Newton(objective, start, self.control, first, reuse=False)
        exact, (params, found, _) = solver.descend().curvature, solver.here
        if exact != kind:
            found = objective.evaluate(params, kind)
        if found.unpenalised is None or (inverse := found.matrix.inverse()) is None:
            return None
        self.start, tilt = params, np.zeros(len(params))
        if self.loss != Gaussian():
            tilt = self.sample.total(logdet_gradient, self.family, self.loss, params, inverse, kind)
            tilt *= self.data.n_rows / self.sample.n_rows
        return WorkingModel.at(self.criterion, params, found.unpenalised, tilt)


class Search(Method):
    """Steps until the working model promises less than `tol`. Its minimum is then `logs`."""

    objective: Reml
    logs: Floats

    def __init__(self, reml: Reml, here: Point, tol: float, limit: int) -> None:
        super().__init__(reml, here, limit)
        self.model, self._tol, self._cautious = reml.accept(), tol, False
        self._promise = math.inf

    def propose(self) -> Step | Status:
        here, model = self.here.params, self.model
        is_settled = self._promise < _NEGLIGIBLE  # so this model's minima are the last one's
        self.logs = model.minimum(here, thorough=not (self._cautious or is_settled))
        direction = self.logs - here
        if self._cautious:
            found = model.evaluate(here, Curvature.EXPECTED)
            direction = found.matrix.least_damped().solve(found.score)
            direction *= _CAUTIOUS_STEP / max(np.abs(direction).max(), _CAUTIOUS_STEP)
        self._promise = model.value(here) - model.value(self.logs)
        if self._promise <= (max(self._tol, _NEGLIGIBLE) if self.is_spent else self._tol):
            return Status.CONVERGED
        return Step(direction, armijo=0.0, trials=_TRIALS * (1 + self._cautious))

    def learn(self, before: Point) -> None:
        self.model = self.objective.accept()
        decrease = before.evaluation.deviance - self.here.evaluation.deviance
        self._cautious = False
        if self._promise < _NEGLIGIBLE and decrease < self._tol:  # the rest is rounding
            self._tol = _NEGLIGIBLE

    def recover(self) -> Status | None:
        self.logs, found = (
            self.here.params,
            self.model.evaluate(self.here.params, Curvature.EXPECTED),
        )
        nearby = float(found.score @ found.matrix.least_damped().solve(found.score))
        if min(nearby, self._promise) <= _NEGLIGIBLE:
            return Status.CONVERGED
        self._cautious = not self._cautious
        return None if self._cautious else Status.STALLED
