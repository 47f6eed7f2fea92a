"""What a user must be told about a fit or its predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import (
    AliasingWarning,
    ConvergenceWarning,
    SeparationWarning,
    listed,
    quoted,
)
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.solvers.objective import Status

MOST_NAMES = 30


class Caution(NamedTuple):
    message: str
    category: type[Warning]


def aliasing_caution(
    names: Sequence[str], outcome: str, sources: str = "earlier columns"
) -> Caution:
    return Caution(
        f"Aliased: {listed(names, MOST_NAMES, quoted)}. Each is a combination of {sources}, "
        f"so {outcome}",
        AliasingWarning,
    )


def convergence_caution(
    solver: str, status: Status, n_iter: int, step: str = "iteration"
) -> Caution:
    return Caution(
        f"The fit has not converged, so its numbers are not to be trusted: at {step} {n_iter:,}, "
        f"{solver} {status.value}.",
        ConvergenceWarning,
    )


def limit_cautions(surface: Surface, eta: Floats, separated: Sequence[str]) -> list[Caution]:
    """Point out the predictions that a separation takes to a limit."""
    if surface.separation is None or not (count := np.isinf(np.c_[eta]).any(axis=1).sum()):
        return []
    message = (
        f"Separation: {count:,} of the predictions are at a limit, such as exactly 0 or 1, "
        f"since there is no finite estimate for {listed(separated)}. The training rows had no "
        "exception there, but new rows may. Refit with firth=True where it applies, or merge "
        "rare levels."
    )
    return [Caution(message, SeparationWarning)]
