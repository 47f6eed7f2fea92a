"""The operations in which a family writes out its mean, so that it can be exported."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

#: A value for each row, or a row of them. It has the arithmetic operators, with numbers too.
Expression: TypeAlias = Any


class Algebra(Protocol):
    """Builds expressions in a fit's linear predictors. Missing values stay missing."""

    @property
    def predictors(self) -> Sequence[Expression]:
        """Each linear predictor."""

    def probabilities(self) -> Expression:
        """Return the softmax of the linear predictors."""

    def inverse_link(self, name: str, eta: Expression) -> Expression: ...

    def constant(self, value: float) -> Expression: ...

    def at_least(self, x: Expression, bound: float) -> Expression: ...

    def exp(self, x: Expression) -> Expression: ...

    def log1p(self, x: Expression) -> Expression: ...

    def one_less_exp_of_minus(self, x: Expression) -> Expression:
        """Return 1 - exp(-x) for x > 0, with all its digits however small x is."""

    def side_by_side(self, columns: Sequence[Expression]) -> Expression:
        """Join the columns of a mean that has several."""
