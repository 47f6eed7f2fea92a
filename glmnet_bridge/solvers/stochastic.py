"""Mini-batch descent, by SGD with momentum or by Adam, stopped early on held-out deviance.

With g a batch's mean score, μ the momentum, and α the learning rate, the updates are

    SGD:   v ← μ v + g,                     β ← β + α v;
    Adam:  v ← μ v + g,  u ← 0.999 u + g²,  β ← (1 - α w) β + α v̂ / (√û + 1e-8),

where w is the weight decay, and v̂ and û are v and u divided by the sums of their decays. After k
of K steps, α = α₀ (1 + cos(π k / K)) / 2. See Kingma and Ba (2015), "Adam: a method for stochastic
optimization", and Loshchilov and Hutter (2019), "Decoupled weight decay regularization", both ICLR.
"""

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
from glmnet_bridge.solvers.bounds import Bounds
from glmnet_bridge.solvers.objective import Evaluation, Status
from glmnet_bridge.solvers.progress import Progress

#: Changes the parameters in place after a step at some learning rate, for a penalty with a kink.
ProximalStep = Callable[[Array, float], None]
_BATCHES_AT_ONCE = 64  # in the core, which Ctrl-C cannot interrupt


class HeldOutLoss(NamedTuple):
    """The mean deviance of the held-out rows and, for classes, the share predicted wrongly."""

    deviance: float
    error: float = math.nan


class AdamConstants(NamedTuple):
    """The numbers in one step of Adam, in the order that the core takes them."""

    score_scale: float
    momentum: float
    square_decay: float
    corrected_rate: float
    epsilon: float
    retained: float
    share_in_average: float


class CompiledSteps(Protocol):
    """The core's twin of an objective, with its proximal step and bounds, under Adam."""

    def held_out(self, params: Array) -> HeldOutLoss | None:
        """As for `BatchObjective`."""

    def take_steps(
        self,
        params: Array,
        state: Array,
        batches: list[Indices],
        rates: list[float],
        constants: list[AdamConstants],
    ) -> tuple[float, float]:
        """Step in place, and return the sums of the batches' deviances and gradient norms."""


class BatchObjective(Protocol):
    """A deviance that can be evaluated on some of its training rows."""

    @property
    def n_rows(self) -> int:
        """The number of training rows."""

    def evaluate_batch(self, params: Array, rows: Indices, seed: int) -> Evaluation:
        """Return the deviance and score summed over `rows`, with their share of any penalty.

        `rows` ascend, and `seed` fixes anything random. The solver overwrites the score.
        """

    def held_out(self, params: Array) -> HeldOutLoss | None:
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
        object.__setattr__(self, "epochs", check_count("epochs", self.epochs))
        object.__setattr__(self, "batch_size", check_count("batch_size", self.batch_size))
        if self.patience is not None:
            object.__setattr__(self, "patience", check_count("patience", self.patience))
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
        self.average = params
        self._momentum = float(schedule.momentum)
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
        self._momentum = float(schedule.momentum)
        self._weight_decay = schedule.weight_decay
        self.state = np.zeros((3, len(params)), params.dtype)  # v, u and the average
        self._count = 0
        self._memory = max(schedule.averaging * n_batches, 1)
        self.average = self.state[2]

    def step(self, params: Array, score: Array, n_rows: int, rate: float) -> None:
        score = score.astype(params.dtype, copy=False)
        native.adam_step(params, score, self.state, *self.next_constants(n_rows, rate))

    def next_constants(self, n_rows: int, rate: float) -> AdamConstants:
        """Count a step, and return its constants."""
        # Both moments are kept as decayed sums; dividing by the sums of the decays unbiases them.
        self._count += 1
        v_divisor = (1 - self._momentum**self._count) / (1 - self._momentum)
        root_u_divisor = math.sqrt((1 - self._DECAY**self._count) / (1 - self._DECAY))
        return AdamConstants(
            score_scale=1 / n_rows,
            momentum=self._momentum,
            square_decay=self._DECAY,
            corrected_rate=rate * root_u_divisor / v_divisor,
            epsilon=1e-8 * root_u_divisor,
            retained=1 - rate * self._weight_decay,
            share_in_average=1 / min(self._count, self._memory),
        )


_RULES: dict[str, type[_Adam | _Momentum]] = {"adam": _Adam, "sgd": _Momentum}


def minimise(
    objective: BatchObjective,
    start: Array,
    schedule: Schedule,
    seed: Seed = 0,
    progress: bool | None = None,
    proximal: ProximalStep | None = None,
    sets: Indices | None = None,
    bounds: Bounds | None = None,
    after_epoch: Callable[[Array, Epoch], None] | None = None,
    compiled: CompiledSteps | None = None,
) -> StochasticSolution:
    """Descend from `start`, in its precision, and keep the epoch of lowest held-out deviance.

    With `progress=None` a bar appears once the work has taken two seconds. Ctrl-C is heard
    between batches, and raises KeyboardInterrupt as usual. `sets` numbers groups of rows that must
    stay in one batch. The parameters are clipped to any `bounds` after each step, and shown to
    `after_epoch` after each epoch. With `compiled`, Python is not entered between batches.
    """
    descent = _MiniBatchDescent(objective, start, schedule, seed, proximal, sets, bounds, compiled)
    history: list[Epoch] = []
    best = start.copy()
    best_epoch = 0
    status = Status.MAXITER
    with serial_blas, Progress(progress, "batch", descent.n_steps) as bar:
        at_start = descent.held_out(start)
        lowest = math.inf if at_start is None else at_start.deviance
        for number in range(1, schedule.epochs + 1):
            epoch = descent.run_epoch(bar)
            if epoch is None:
                status = Status.DIVERGED
                break
            history.append(epoch)
            if after_epoch is not None:
                after_epoch(descent.rule.average, epoch)
            bar.note = _describe(number, epoch)
            if at_start is None or epoch.held_out_deviance < lowest:
                best = descent.rule.average.copy()
                best_epoch = number
                lowest = epoch.held_out_deviance
            elif schedule.patience is not None and number - best_epoch >= schedule.patience:
                status = Status.CONVERGED
                break
    return StochasticSolution(best, status, tuple(history), best_epoch)


def epoch_frame(history: Sequence[tuple[float, ...]]) -> pd.DataFrame:
    """Return a history as the table that users see."""
    index = pd.RangeIndex(1, len(history) + 1, name="epoch")
    return pd.DataFrame(list(history), index, Epoch._fields, dtype=float)


class _MiniBatchDescent:
    """The parameters and the optimiser's state, from one epoch to the next."""

    def __init__(
        self,
        objective: BatchObjective,
        start: Array,
        schedule: Schedule,
        seed: Seed,
        proximal: ProximalStep | None,
        sets: Indices | None,
        bounds: Bounds | None,
        compiled: CompiledSteps | None,
    ) -> None:
        self.params = start.copy()
        self._objective = objective
        self._schedule = schedule
        self._proximal = proximal
        self._compiled = compiled
        self.held_out = (compiled or objective).held_out
        self._bounds = None if bounds is None else bounds.astype(start.dtype.type)
        self._rng = np.random.default_rng(seed)
        self._n_batches = math.ceil(objective.n_rows / schedule.batch_size)
        self._sets = None if sets is None else pd.factorize(sets)[0]
        if self._sets is not None:
            self._n_batches = min(self._n_batches, int(self._sets.max()) + 1)
        self.rule = _RULES[schedule.method](self.params, schedule, self._n_batches)
        self.n_steps = self._n_batches * schedule.epochs
        self._steps_taken = 0

    def _deal_batches(self) -> list[Indices]:
        """Return each batch's rows. Sizes are nearly equal: a tiny batch would give a wild step."""
        if self._sets is None:
            return np.array_split(self._rng.permutation(self._objective.n_rows), self._n_batches)
        batch_of_set = self._rng.permutation(int(self._sets.max()) + 1) % self._n_batches
        batch_of_row = batch_of_set[self._sets]
        ends = np.cumsum(np.bincount(batch_of_row))
        return np.split(np.argsort(batch_of_row), ends[:-1])

    def run_epoch(self, bar: Progress) -> Epoch | None:
        """Visit every row once. Return the epoch's record, or None on divergence."""
        batches = self._deal_batches()
        seeds = self._rng.integers(2**56, size=len(batches)).tolist()
        rates = [self._rate(self._steps_taken + k) for k in range(len(batches))]
        self._steps_taken += len(batches)
        deviance = 0.0
        gradient_norms = 0.0
        n_at_once = 1 if self._compiled is None else _BATCHES_AT_ONCE
        for k in range(0, len(batches), n_at_once):
            run = slice(k, k + n_at_once)
            if self._compiled is None:
                added_deviance, added_norms = self._step(batches[k], rates[k], seeds[k])
            else:
                added_deviance, added_norms = self._steps_in_core(batches[run], rates[run])
            deviance += added_deviance
            gradient_norms += added_norms
            if not math.isfinite(deviance + gradient_norms):
                return None
            for _ in batches[run]:
                bar.advance()
        if self._bounds is not None:  # the average is of the steps' ends before they were clipped
            self._bounds.clip(self.rule.average, out=self.rule.average)
        held_out = self.held_out(self.rule.average) or HeldOutLoss(math.nan)
        return Epoch(
            deviance=deviance / self._objective.n_rows,
            gradient_norm=gradient_norms / self._n_batches,
            step_size=rates[-1],
            held_out_deviance=held_out.deviance,
            held_out_error=held_out.error,
        )

    def _rate(self, n_taken: int) -> float:
        fraction = n_taken / self.n_steps
        return float(self._schedule.peak_rate) * (1 + math.cos(math.pi * fraction)) / 2

    def _step(self, rows: Indices, rate: float, seed: int) -> tuple[float, float]:
        """Step on a batch, unless it has diverged. Return its deviance and gradient norm."""
        batch = self._objective.evaluate_batch(self.params, np.sort(rows), seed)
        deviance = float(batch.deviance)
        with np.errstate(over="ignore", invalid="ignore"):
            gradient_norm = math.sqrt(batch.score @ batch.score) / len(rows)
            if not math.isfinite(deviance + gradient_norm):
                return deviance, gradient_norm
            self.rule.step(self.params, batch.score, len(rows), rate)
        if self._proximal is not None:
            self._proximal(self.params, rate)
        if self._bounds is not None:
            self._bounds.clip(self.params, out=self.params)
        return deviance, gradient_norm

    def _steps_in_core(self, batches: list[Indices], rates: list[float]) -> tuple[float, float]:
        assert self._compiled is not None
        assert isinstance(self.rule, _Adam)
        constants = list(map(self.rule.next_constants, map(len, batches), rates))
        return self._compiled.take_steps(self.params, self.rule.state, batches, rates, constants)


def _describe(number: int, epoch: Epoch) -> str:
    held_out = epoch.held_out_deviance
    ending = "" if math.isnan(held_out) else f", held out {held_out:.4g}"
    return f"epoch {number}: deviance {epoch.deviance:.4g}{ending}"
