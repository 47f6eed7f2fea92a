"""Values so far from the rest of a smooth's variable that its fit cannot converge.

A curve crosses the gap to such a value almost unpenalised, and carries the linear predictor there
into the hundreds, where a likelihood is flat on one side and overflows on the other.
"""

from collections.abc import Sequence

from glmnet_bridge.errors import DataError
from glmnet_bridge.formula.terms.smooths import SmoothTerm
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Status

_FAR = 20.0  # times the span of the inner knots, which holds most of the distinct values


def refuse_far_values(smooths: Sequence[SmoothTerm], status: Status, control: Control) -> None:
    """Name the far value, if there is one, behind a fit that failed within its own limit."""
    if status is Status.CONVERGED or control.maxiter is not None:
        return
    for term in smooths:
        for name, knots in zip(term.call.inputs, term.smooth.knots, strict=True):
            if len(knots) < 4:
                continue
            low = knots[1]
            high = knots[-2]
            gap, value = max((low - knots[0], knots[0]), (knots[-1] - high, knots[-1]))
            if gap > _FAR * (high - low):
                raise DataError(
                    f"{term.call.name} cannot be fitted, since {name!r} reaches {value:g} while "
                    f"most of its values lie between {low:.3g} and {high:.3g}. If that is a code "
                    "or an error, make it missing. Otherwise smooth a transform, such as the log."
                )
