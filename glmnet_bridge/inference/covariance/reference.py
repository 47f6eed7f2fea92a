"""What a rule for degrees of freedom must supply."""

from typing import NamedTuple, Protocol

from glmnet_bridge._typing import Floats


class Reference(NamedTuple):
    """The Wald statistic of q contrasts, times `scale` / q, is F on q and `df` degrees of freedom.

    If `df` is infinite, the statistic itself is chi-squared on q.
    """

    df: float
    scale: float = 1.0


class DegreesOfFreedom(Protocol):
    """Gives contrasts of the parameters their own degrees of freedom, or NaN where it cannot."""

    def each(self, contrasts: Floats) -> Floats:
        """Return the degrees of freedom of each contrast's t statistic."""

    def joint(self, contrasts: Floats) -> Reference:
        """Return the distribution of the Wald statistic of all the rows, which are independent."""
