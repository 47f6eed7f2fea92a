"""How a network is told to train."""

import math
from dataclasses import dataclass, field, replace
from numbers import Real

from glmnet_bridge.errors import check_choice, check_count
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.stochastic import Schedule

METHOD_NAMES = {
    "irls": "damped IRLS",
    "lbfgs": "L-BFGS",
    "gd": "gradient descent",
    "sgd": "SGD",
    "adam": "Adam",
}
STOCHASTIC = ("sgd", "adam")
_MANY_ROWS = 200_000
_DEFAULT_TOL = 0.1
_DEFAULT_MAXITER = {"irls": 2_000, "lbfgs": 5_000, "gd": 20_000}
_DEFAULT_RATE = {"sgd": 0.05, "adam": 0.01}


@dataclass(frozen=True)
class Options:
    """What was asked of an `IteratedGLM`. None leaves the choice to the size of the problem."""

    method: str | None = None
    penalty: float | str = "auto"
    seed: int = 0
    restarts: int | None = None
    tol: float | None = None
    maxiter: int | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    progress: bool | None = None
    cov_type: str = "nonrobust"
    monotone: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.method == "newton":
            raise ValueError(
                "A network's Hessian is not positive definite, so Newton-Raphson would not "
                "descend. Pass method='irls', its damped Gauss-Newton form."
            )
        if self.method is not None:
            check_choice("method", self.method, METHOD_NAMES)
        object.__setattr__(self, "penalty", _read_penalty(self.penalty))
        object.__setattr__(self, "seed", check_count("seed", self.seed, least=0))
        for name, most in (("restarts", 100_000), ("maxiter", math.inf), ("batch_size", math.inf)):
            value = getattr(self, name)
            if value is not None:
                object.__setattr__(self, name, check_count(name, value, most=most))
        if self.method in STOCHASTIC:
            self.schedule(n_rows=1)  # which checks the settings
            if self.tol is not None:
                raise ValueError(
                    f"method={self.method!r} stops on held-out deviance, so tol would be ignored. "
                    "Leave it out."
                )
        else:
            self.control(self.method or "irls")  # which checks the settings
            if self.batch_size is not None:
                raise ValueError("batch_size would be ignored unless method is 'sgd' or 'adam'.")

    def for_refit(self) -> "Options":
        """Return the options of a fit that is wanted only for its predictions."""
        return replace(self, progress=False, cov_type="nonrobust")

    def control(self, method: str) -> Control:
        """Return the settings of a full-batch solver."""
        tol = _DEFAULT_TOL if self.tol is None else self.tol
        return Control(method, tol, self.maxiter or _DEFAULT_MAXITER[method], self.learning_rate)

    def schedule(self, n_rows: int) -> Schedule:
        """Return the settings of mini-batch descent. Few rows need more epochs, and patience."""
        assert self.method is not None
        largest_batch = 256 if n_rows < _MANY_ROWS else 1024
        batch_size = self.batch_size or min(max(n_rows // 32, 32), largest_batch)
        n_batches = math.ceil(n_rows / batch_size)
        rate = _DEFAULT_RATE[self.method] if self.learning_rate is None else self.learning_rate
        epochs = self.maxiter or max(6_000 // n_batches, 50 if n_rows >= _MANY_ROWS else 30)
        patience = max(1_500 // n_batches, 10)
        return Schedule(self.method, epochs, batch_size, rate, patience=patience, averaging=1.0)


def _read_penalty(penalty: object) -> float | str:
    if isinstance(penalty, str) and penalty == "auto":
        return penalty
    if isinstance(penalty, Real) and not isinstance(penalty, bool) and 0 <= float(penalty) < 1e100:
        return float(penalty)
    raise ValueError(f"penalty must be 'auto' or a number of at least 0; got {penalty!r}.")
