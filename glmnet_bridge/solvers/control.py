"""How a full-batch solver is told to run."""

from dataclasses import dataclass

from glmnet_bridge.errors import check_choice, check_count, check_positive
from glmnet_bridge.likelihoods.base import Curvature

METHOD_NAMES = {
    "irls": "IRLS",
    "newton": "Newton-Raphson",
    "gd": "gradient descent",
    "lbfgs": "L-BFGS",
}
_DEFAULT_MAXITER = {"irls": 100, "newton": 100, "gd": 20_000, "lbfgs": 2_000}
_CURVATURES = {"irls": Curvature.EXPECTED, "newton": Curvature.OBSERVED}


@dataclass(frozen=True)
class Control:
    """A solver and its settings. `tol` is the distance left to the optimum, in standard errors."""

    method: str = "irls"
    tol: float = 1e-8
    maxiter: int | None = None
    learning_rate: float | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHOD_NAMES)
        check_positive("tol", self.tol)
        if self.maxiter is not None:
            check_count("maxiter", self.maxiter)
        if self.learning_rate is not None:
            check_positive("learning_rate", self.learning_rate)
            if self.method != "gd":
                raise ValueError(
                    f"method={self.method!r} chooses its own steps, so learning_rate would be "
                    "ignored. Leave it out, or pass method='gd'."
                )

    @property
    def limit(self) -> int:
        """The most iterations allowed."""
        return _DEFAULT_MAXITER[self.method] if self.maxiter is None else self.maxiter

    @property
    def second_order(self) -> bool:
        return self.method in _CURVATURES

    @property
    def curvature(self) -> Curvature:
        """The second derivative that the solver uses."""
        return _CURVATURES.get(self.method, Curvature.NONE)
