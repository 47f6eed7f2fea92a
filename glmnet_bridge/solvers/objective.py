"""What a solver sees, and what it gives back."""

from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import NamedTuple, Protocol

import pandas as pd

from glmnet_bridge._typing import Floats


class Curvature(IntEnum):
    """Which second derivative an evaluation should include."""

    NONE = 0
    EXPECTED = 1  # Fisher's information, as IRLS and Gauss-Newton use
    OBSERVED = 2  # the Hessian, as Newton-Raphson uses


class Evaluation(NamedTuple):
    """An objective at one point, as sums over rows.

    `score` is minus the gradient of half the deviance, and `information` is half its curvature.
    The deviance is infinite where the point is infeasible.
    """

    deviance: float
    score: Floats
    information: Floats | None = None


class Objective(Protocol):
    """A deviance to minimise."""

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        """Return the deviance, the score and the curvature asked for."""

    def dispersion(self, deviance: float) -> float:
        """Return the fall in deviance that a move of one standard error is worth."""


class Status(Enum):
    """Why a solver stopped. The value finishes the sentence "The solver ..."."""

    CONVERGED = "converged"
    MAXITER = "ran out of iterations; raise maxiter"
    STALLED = "found no step that lowers the deviance"
    DIVERGED = "diverged; lower learning_rate"


class Iteration(NamedTuple):
    """One row of a solver's history. Row 0 is the start."""

    deviance: float
    gradient_norm: float
    step_size: float


@dataclass(frozen=True)
class Solution:
    """Where a solver stopped, the objective there, and how it got there.

    `curvature` says which exact information `evaluation` holds.
    """

    params: Floats
    evaluation: Evaluation
    status: Status
    history: tuple[Iteration, ...]
    curvature: Curvature = Curvature.NONE

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED


def history_frame(history: tuple[Iteration, ...]) -> pd.DataFrame:
    """Lay a history out as users see it."""
    return pd.DataFrame(list(history), columns=Iteration._fields).rename_axis("iteration")
