"""A parameter of a family's variance, such as θ, that a fit can estimate beside the coefficients.

A search without bounds works in a *root* r of the parameter's distance from a limit at which the
family becomes a simpler one. That limit is then r = 0, where the likelihood is smooth and even.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from glmnet_bridge._typing import Array

F = TypeVar("F")  # a family


@dataclass(frozen=True)
class ShapeParameter(ABC, Generic[F]):
    """The shape parameter of one `family`, in which it is either given or free."""

    family: F
    #: The name of the family's argument that gives it.
    name: ClassVar[str]

    @property
    @abstractmethod
    def is_free(self) -> bool:
        """Whether the parameter is left for a fit to estimate, and so has no `value`."""

    @property
    @abstractmethod
    def value(self) -> float: ...

    @abstractmethod
    def at(self, value: float) -> F:
        """Return the family in which the parameter has this value."""

    @abstractmethod
    def first_family(self) -> F:
        """Return the family from which a search starts."""

    # The search

    @abstractmethod
    def at_root(self, root: float) -> F: ...

    @abstractmethod
    def first_root(self) -> float:
        """Start inside the range, from a `value` that took other variation for noise."""

    @abstractmethod
    def error_from_root(self, root: float, error: float) -> float:
        """Turn the root's standard error into the parameter's, which is NaN at a limit."""

    def small_root(self, y: Array) -> float:
        """Return a root below which the likelihood of this response hardly changes."""
        return 0.01

    # Tests and reports

    @abstractmethod
    def includes(self, other: object) -> bool:
        """Say whether another family, whatever its link, is this one at some given value."""

    def has_at_boundary(self, other: object) -> bool:
        """Say whether a family that this one `includes` is at an end of the parameter's range."""
        return False

    def interval(self, error: float, critical: float) -> tuple[float, float]:
        """Return a confidence interval, given a standard error and a normal quantile."""
        return self.value - critical * error, self.value + critical * error

    @abstractmethod
    def describe(self, error: float) -> str:
        """Return a summary's sentence on the estimate, which has this standard error."""

    @abstractmethod
    def boundary_message(self, error: float) -> str | None:
        """Explain an estimate that is at an end of its range, or return None if it is not."""
