"""A network's penalised deviance, as the solvers see it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.estimation.objective import Yardstick
from glmnet_bridge.estimation.observations import Dataset
from glmnet_bridge.linalg.threads import sum_over
from glmnet_bridge.models.iterated.inputs import ScaledRows
from glmnet_bridge.models.iterated.losses import Loss
from glmnet_bridge.models.iterated.network import Network
from glmnet_bridge.nn import Tape
from glmnet_bridge.solvers.objective import Curvature, Evaluation

_Rows = tuple[Array, Floats, Floats | None]  # responses, linear predictors and weights


def _sum_over_rows(
    part: ScaledRows,
    network: Network,
    params: Floats,
    work: Callable[[Tape, _Rows], Any],
    chunks: list[Any] | None = None,
) -> Any:
    """Run each chunk of rows forwards, and add up what `work` makes of it."""
    graph = network.graph

    def run(at: Any) -> Any:
        tape = graph.forward(params, part.inputs[at])
        with np.errstate(over="ignore", invalid="ignore"):  # as in an infeasible trial
            eta = network.eta(tape.output, None if part.offset is None else part.offset[at])
            return work(tape, (part.y[at], eta, None if part.weights is None else part.weights[at]))

    with np.errstate(over="ignore", invalid="ignore"):
        return sum_over(run, chunks or graph.chunks(part.n_rows))


def deviance_and_score(
    part: ScaledRows, network: Network, loss: Loss, params: Floats, chunks: list[Any] | None = None
) -> Floats:
    def work(tape: Tape, rows: _Rows) -> Floats:
        deviance, score = loss.terms(*rows)
        return np.concatenate([[deviance.sum()], tape.gradient(network.seed(score))])

    return _sum_over_rows(part, network, params, work, chunks)


def information(part: ScaledRows, network: Network, loss: Loss, params: Floats) -> Floats:
    def work(tape: Tape, rows: _Rows) -> Floats:
        first, *rest = loss.roots(*rows)
        gram = tape.gram(network.seed(first))
        for root in rest:
            gram += tape.gram(network.seed(root))
        return gram

    return _sum_over_rows(part, network, params, work)


def deviance(part: ScaledRows, network: Network, loss: Loss, params: Floats) -> float:
    total = _sum_over_rows(part, network, params, lambda _, rows: loss.terms(*rows)[0].sum())
    return math.inf if math.isnan(total) else float(total)


def score_sizes(part: ScaledRows, network: Network, loss: Loss, params: Floats) -> Floats:
    """Return the sum of the observations' squared scores, and its expectation."""
    eta = network.eta(network.graph.predict(params, part.inputs), part.offset)
    _, score = loss.terms(part.y, eta, part.weights)
    squares = np.sum(score**2 / part.frequencies_or_ones()[:, None])
    return np.array([squares, sum(np.sum(r**2) for r in loss.roots(part.y, eta, part.weights))])


def _total_weight(part: ScaledRows) -> float:
    return float(part.weights_or_ones().sum())


class Likelihood:
    """The unpenalised deviance of a dataset. It remembers the last point that it was asked about.

    With `thinning`, the information is estimated from one row in that many.
    """

    def __init__(self, data: Dataset, network: Network, loss: Loss, thinning: int = 1) -> None:
        self.data, self.network, self.loss = data, network, loss
        self.sample, self._inflation, self._rough = data, 1.0, False
        if thinning > 1:
            self.sample = data.thinned(thinning)
            self._inflation = data.total(_total_weight) / self.sample.total(_total_weight)
        self._last: tuple[Floats, Evaluation] | None = None

    def set_rough(self, rough: bool) -> None:
        """Choose single precision for the deviance and score, which halves the cost of a pass."""
        if rough != self._rough:
            self._rough, self._last = rough, None

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        if self._last is not None and self._last[0] is params:
            found = self._last[1]
        else:
            cast = params.astype(np.float32) if self._rough else params
            sums = self.data.total(deviance_and_score, self.network, self.loss, cast)
            found = Evaluation(float(sums[0]) if np.isfinite(sums).all() else math.inf, sums[1:])
        if curvature and found.information is None:
            gram = self.sample.total(information, self.network, self.loss, params)
            found = found._replace(information=self._inflation * gram)
        self._last = params, found
        return found


@dataclass(frozen=True, eq=False)
class Penalised:
    """The deviance plus ``sum(ridge * params**2)``."""

    likelihood: Likelihood
    ridge: Floats
    yardstick: Yardstick

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        deviance, score, gram = self.likelihood.evaluate(params, curvature)
        if math.isinf(deviance):
            return Evaluation(deviance, np.zeros_like(score), gram)
        pull = self.ridge * params
        gram = gram + np.diag(self.ridge) if curvature and gram is not None else None
        return Evaluation(deviance + float(pull.dot(params)), score - pull, gram)

    def dispersion(self, deviance: float) -> float:
        return self.yardstick.dispersion(deviance)


@dataclass(frozen=True, eq=False)
class Restricted:
    """An objective in the parameters at `free`, with the rest held as in `params`."""

    whole: Penalised
    params: Floats
    free: Indices

    def filled(self, values: Floats) -> Floats:
        params = self.params.copy()
        params[self.free] = values
        return params

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        deviance, score, gram = self.whole.evaluate(self.filled(params), curvature)
        block = None if gram is None else gram[np.ix_(self.free, self.free)]
        return Evaluation(deviance, score[self.free], block)

    def dispersion(self, deviance: float) -> float:
        return self.whole.dispersion(deviance)
