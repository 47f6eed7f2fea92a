"""What a solver sees, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple, Protocol

import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import Information


@dataclass(slots=True, eq=False)
class Evaluation:
    """An objective at one point, as sums over rows.

    `score` is minus the gradient of half the deviance, and `information` is half its curvature.
    The deviance is infinite where the point is infeasible. If a penalty is included, `unpenalised`
    is the rest, which subtraction would not recover.
    """

    deviance: float
    score: Floats
    information: Information | None = None
    unpenalised: "Evaluation | None" = None

    def __add__(self, other: "Evaluation") -> "Evaluation":
        """Return the evaluation over both sets of rows."""
        information = None if self.information is None else self.information + other.matrix
        return Evaluation(self.deviance + other.deviance, self.score + other.score, information)

    @property
    def matrix(self) -> Information:
        """The information, of an evaluation that was asked for one."""
        assert self.information is not None
        return self.information


class Objective(Protocol):
    """A deviance to minimise."""

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        """Return the deviance, the score and the curvature asked for."""

    def dispersion(self, deviance: float) -> float:
        """Return the decrease in deviance that a step of one standard error is worth."""


class Status(Enum):
    """Why a solver stopped. The value finishes the sentence "The solver ..."."""

    CONVERGED = "converged"
    MAXITER = "ran out of iterations; raise maxiter"
    STALLED = "found no step that lowers the deviance"
    DRIFTING = "was still drifting, as it does under separation: some estimates may be infinite"
    DIVERGED = "diverged; lower learning_rate"


class Iteration(NamedTuple):
    """One row of a solver's history. Row 0 is the start."""

    deviance: float
    gradient_norm: float
    step_size: float


@dataclass(frozen=True)
class Solution:
    """Where a solver stopped, the objective there, and how it got there.

    `curvature` says which exact information `evaluation` holds. `iterates` has the parameters at
    each row of the history, if they were asked for.
    """

    params: Floats
    evaluation: Evaluation
    status: Status
    history: tuple[Iteration, ...]
    curvature: Curvature = Curvature.NONE
    iterates: tuple[Floats, ...] = ()

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED

    def after(self, earlier: "Solution") -> "Solution":
        """Return this solution, with the history of the `earlier` one that it went on from."""
        return replace(self, history=earlier.history + self.history[1:])


def history_frame(history: Sequence[tuple[float, ...]]) -> pd.DataFrame:
    """Return a history as the table that users see."""
    return pd.DataFrame(list(history), columns=Iteration._fields).rename_axis("iteration")
