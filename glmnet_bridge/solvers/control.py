"""How a GLM's solver, or any full-batch one, is told to run."""

from dataclasses import dataclass, field

from glmnet_bridge.errors import check_choice, check_count, check_positive
from glmnet_bridge.likelihoods.base import Curvature

METHOD_NAMES = {
    "irls": "IRLS",
    "newton": "Newton-Raphson",
    "gd": "gradient descent",
    "lbfgs": "L-BFGS",
    "sgd": "SGD",
}
_DEFAULT_MAXITER = {"irls": 100, "newton": 100, "gd": 20_000, "lbfgs": 2_000, "sgd": 200}
_TOL_OF_SGD = 0.1  # its noise leaves no hope of eight digits
_CURVATURES = {"irls": Curvature.EXPECTED, "newton": Curvature.OBSERVED}


@dataclass(frozen=True)
class Control:
    """A solver and its settings. `tol` is the distance left to the optimum, in standard errors.

    `batch_size` and `seed` are for "sgd", whose iterations are epochs. If the solver
    `keeps_iterates`, its solution has the parameters at each row of its history.
    """

    method: str = "irls"
    tol: float = 1e-8
    maxiter: int | None = None
    learning_rate: float | None = None
    progress: bool | None = None
    batch_size: int | None = None
    seed: int | None = None
    keeps_iterates: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHOD_NAMES)
        check_positive("tol", self.tol)
        if self.maxiter is not None:
            check_count("maxiter", self.maxiter)
        if self.learning_rate is not None:
            check_positive("learning_rate", self.learning_rate)
            if self.method not in ("gd", "sgd"):
                raise ValueError(
                    f"method={self.method!r} chooses its own steps, so learning_rate would be "
                    "ignored. Leave it out, or pass method='gd'."
                )
        if self.batch_size is not None or self.seed is not None:
            self._check_batches()

    def _check_batches(self) -> None:
        for name, least in (("batch_size", 1), ("seed", 0)):
            if (value := getattr(self, name)) is None:
                continue
            if self.method != "sgd":
                raise ValueError(
                    f"A fit without hidden= would ignore {name!r}, unless it draws batches. Leave "
                    "that out, or pass method='sgd'."
                )
            object.__setattr__(self, name, check_count(name, value, least))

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


def tolerance(method: str, tol: float | None) -> float:
    """Return the tolerance that was given, or else the method's default."""
    if tol is not None:
        return tol
    return _TOL_OF_SGD if method == "sgd" else Control.tol


def method_for(curvature: Curvature) -> str:
    """Name the solver that steps on a curvature."""
    return "newton" if curvature == Curvature.OBSERVED else "irls"
