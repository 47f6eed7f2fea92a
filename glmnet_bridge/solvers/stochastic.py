"""Mini-batch descent, by SGD with momentum or by Adam, stopped early on held-out deviance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Indices, Seed
from glmnet_bridge.errors import check_choice, check_count
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.solvers.objective import Evaluation, Status
from glmnet_bridge.solvers.progress import Progress

#: Changes the parameters in place after a step at some learning rate, for a penalty with a kink.
Proximal = Callable[[Array, float], None]


class HeldOut(NamedTuple):
    """The mean deviance of the held-out rows and, for classes, the share predicted wrongly."""

    deviance: float
    error: float = math.nan


class BatchObjective(Protocol):
    """A deviance that can be evaluated on some of its training rows."""

    @property
    def n_rows(self) -> int:
        """The number of training rows."""

    def evaluate_batch(self, params: Array, rows: Indices, seed: int) -> Evaluation:
        """Return the deviance and score summed over `rows`, with their share of any penalty.

        `rows` ascend, and `seed` fixes anything random. The solver overwrites the score.
        """

    def held_out(self, params: Array) -> HeldOut | None:
        """Score the held-out rows, or return None if there are none."""


class Epoch(NamedTuple):
    """One row of the history. Deviance (for each row) and gradient norm are means over batches."""

    deviance: float
    gradient_norm: float
    step_size: float
    held_out_deviance: float
    held_out_error: float


@dataclass(frozen=True)
class StochasticSolution:
    """The parameters after `best_epoch`, which is 0 if no epoch improved on the start.

    The status is CONVERGED if the held-out deviance stopped falling, and MAXITER if all epochs ran.
    """

    params: Array
    status: Status
    history: tuple[Epoch, ...]
    best_epoch: int


@dataclass(frozen=True)
class Schedule:
    """How to descend. The learning rate falls to zero along a cosine over the `epochs`.

    `momentum` is SGD's, or Adam's first decay rate. Descent stops after `patience` epochs without
    a new lowest held-out deviance; None runs every epoch. Adam alone takes a `weight_decay`, and
    judges and returns an average of the parameters over about `averaging` epochs.
    """

    method: str = "adam"
    epochs: int = 10
    batch_size: int = 128
    learning_rate: float | None = None
    momentum: float = 0.9
    patience: int | None = 5
    weight_decay: float = 0.0
    averaging: float = 0.0

    def __post_init__(self) -> None:
        check_choice("method", self.method, _RULES)
        for name in ["epochs", "batch_size"] + ["patience"] * (self.patience is not None):
            object.__setattr__(self, name, check_count(name, getattr(self, name)))
        if not (isinstance(self.peak_rate, Real) and 0 < self.peak_rate < math.inf):
            raise ValueError(f"learning_rate must be a positive number; got {self.peak_rate!r}.")
        if not (isinstance(self.momentum, Real) and 0 <= self.momentum < 1):
            raise ValueError(f"momentum must be at least 0 and below 1; got {self.momentum!r}.")

    @property
    def peak_rate(self) -> float:
        """The learning rate at the start."""
        rate = self.learning_rate
        return _RULES[self.method].default_rate if rate is None else rate


class _Momentum:
    """SGD. `average` is the parameters themselves."""

    default_rate = 0.03

    def __init__(self, params: Array, schedule: Schedule, n_batches: int) -> None:
        self.average, self._momentum = params, float(schedule.momentum)
        self._velocity = np.zeros_like(params)

    def step(self, params: Array, score: Array, n_rows: int, rate: float) -> None:
        self._velocity *= self._momentum
        self._velocity += np.multiply(score, 1 / n_rows, out=score)
        self._velocity += 1e-30  # or a dead unit's would decay into slow, subnormal numbers
        params += np.multiply(self._velocity, rate, out=score)


class _Adam:
    """Adam with decoupled weight decay, and a moving `average` of the parameters."""

    default_rate = 0.003
    _DECAY = 0.999

    def __init__(self, params: Array, schedule: Schedule, n_batches: int) -> None:
        self._momentum, self._weight_decay = float(schedule.momentum), schedule.weight_decay
        self._state, self._count = np.zeros((3, len(params)), params.dtype), 0
        self._memory = max(schedule.averaging * n_batches, 1)
        self.average = self._state[2]

    def step(self, params: Array, score: Array, n_rows: int, rate: float) -> None:
        # Both moments are kept as decayed sums; dividing by the sums of the decays unbiases them.
        self._count += 1
        first = (1 - self._momentum**self._count) / (1 - self._momentum)
        second = math.sqrt((1 - self._DECAY**self._count) / (1 - self._DECAY))
        moments = 1 / n_rows, self._momentum, self._DECAY, rate * second / first, 1e-8 * second
        shares = 1 - rate * self._weight_decay, 1 / min(self._count, self._memory)
        native.adam_step(
            params, score.astype(params.dtype, copy=False), self._state, *moments, *shares
        )


_RULES: dict[str, type[_Adam | _Momentum]] = {"adam": _Adam, "sgd": _Momentum}


def minimise(
    objective: BatchObjective,
    start: Array,
    schedule: Schedule,
    seed: Seed = 0,
    progress: bool | None = None,
    proximal: Proximal | None = None,
    sets: Indices | None = None,
) -> StochasticSolution:
    """Descend from `start`, in its precision, and keep the epoch of lowest held-out deviance.

    With `progress=None` a bar appears once the work has taken two seconds. Ctrl-C is heard
    between batches, and raises KeyboardInterrupt as usual. `sets` numbers groups of rows that must
    stay in one batch.
    """
    descent = _Descent(objective, start, schedule, seed, proximal, sets)
    history: list[Epoch] = []
    best, best_epoch, status = start.copy(), 0, Status.MAXITER
    with serial_blas, Progress(progress, "batch", descent.n_steps) as bar:
        at_start = objective.held_out(start)
        lowest = math.inf if at_start is None else at_start.deviance
        for number in range(1, schedule.epochs + 1):
            epoch = descent.run_epoch(bar)
            if epoch is None:
                status = Status.DIVERGED
                break
            history.append(epoch)
            bar.note = _describe(number, epoch)
            if at_start is None or epoch.held_out_deviance < lowest:
                best, best_epoch = descent.rule.average.copy(), number
                lowest = epoch.held_out_deviance
            elif schedule.patience is not None and number - best_epoch >= schedule.patience:
                status = Status.CONVERGED
                break
    return StochasticSolution(best, status, tuple(history), best_epoch)


def epoch_frame(history: Sequence[tuple[float, ...]]) -> pd.DataFrame:
    """Lay a history out as users see it."""
    index = pd.RangeIndex(1, len(history) + 1, name="epoch")
    return pd.DataFrame(list(history), index, Epoch._fields, dtype=float)


class _Descent:
    def __init__(
        self,
        objective: BatchObjective,
        start: Array,
        schedule: Schedule,
        seed: Seed,
        proximal: Proximal | None,
        sets: Indices | None,
    ) -> None:
        self.params = start.copy()
        self._objective, self._schedule, self._proximal = objective, schedule, proximal
        self._rng = np.random.default_rng(seed)
        self._n_batches = math.ceil(objective.n_rows / schedule.batch_size)
        self._sets = None if sets is None else pd.factorize(sets)[0]
        if self._sets is not None:
            self._n_batches = min(self._n_batches, int(self._sets.max()) + 1)
        self.rule = _RULES[schedule.method](self.params, schedule, self._n_batches)
        self.n_steps = self._n_batches * schedule.epochs
        self._taken = 0

    def _deal_batches(self) -> list[Indices]:
        """Make them of nearly equal size, since a last one of a few rows would give a wild step."""
        if self._sets is None:
            return np.array_split(self._rng.permutation(self._objective.n_rows), self._n_batches)
        batch_of_set = self._rng.permutation(int(self._sets.max()) + 1) % self._n_batches
        batch_of_row = batch_of_set[self._sets]
        ends = np.cumsum(np.bincount(batch_of_row))
        return np.split(np.argsort(batch_of_row), ends[:-1])

    def run_epoch(self, bar: Progress) -> Epoch | None:
        """Visit every row once, and return None on divergence."""
        n_rows = self._objective.n_rows
        deviance = norms = rate = 0.0
        for rows in self._deal_batches():
            seed = int(self._rng.integers(2**56))
            batch = self._objective.evaluate_batch(self.params, np.sort(rows), seed)
            score = batch.score
            with np.errstate(over="ignore", invalid="ignore"):
                deviance += batch.deviance
                norms += math.sqrt(score @ score) / len(rows)
                if not math.isfinite(deviance + norms):
                    return None
                fraction = self._taken / self.n_steps
                rate = float(self._schedule.peak_rate) * (1 + math.cos(math.pi * fraction)) / 2
                self.rule.step(self.params, score, len(rows), rate)
            if self._proximal is not None:
                self._proximal(self.params, rate)
            self._taken += 1
            bar.advance()
        held_out = self._objective.held_out(self.rule.average) or HeldOut(math.nan)
        return Epoch(deviance / n_rows, norms / self._n_batches, rate, *held_out)


def _describe(number: int, epoch: Epoch) -> str:
    held_out = epoch.held_out_deviance
    ending = "" if math.isnan(held_out) else f", held out {held_out:.4g}"
    return f"epoch {number}: deviance {epoch.deviance:.4g}{ending}"
