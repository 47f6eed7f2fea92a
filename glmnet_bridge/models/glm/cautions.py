"""What a user must be told about a fit. Each is both a warning and a note in the summary."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from glmnet_bridge.errors import (
    AliasingWarning,
    ConvergenceWarning,
    DataWarning,
    SeparationWarning,
    listed,
)
from glmnet_bridge.estimation.estimate import Estimate
from glmnet_bridge.estimation.firth import firth_applies
from glmnet_bridge.families import Family, NegativeBinomial
from glmnet_bridge.solvers.control import METHOD_NAMES
from glmnet_bridge.solvers.objective import Status

_MOST_NAMES = 30


class Caution(NamedTuple):
    message: str
    category: type[Warning]


def aliasing_caution(names: Sequence[str]) -> Caution:
    return Caution(
        f"Aliased: {listed(names, _MOST_NAMES)}. Each is a combination of earlier columns, so "
        "cannot be estimated and is left NaN. The other coefficients are those without it.",
        AliasingWarning,
    )


def inestimable_caution(n_rows: int, aliased: Sequence[str]) -> Caution:
    return Caution(
        f"{n_rows:,} of the new rows break the dependence that aliased {listed(aliased)}, so the "
        "training data do not determine their predictions. Aliased coefficients were taken as "
        "zero.",
        DataWarning,
    )


def unsettled_caution(n_rows: int, separated: Sequence[str]) -> Caution:
    return Caution(
        f"{n_rows:,} of the new rows lie between the sides of the separation in "
        f"{listed(separated)}, so the training data do not determine their predictions.",
        SeparationWarning,
    )


def separation_caution(names: Sequence[str], n_rows: int, suggest_firth: bool) -> Caution:
    way_out = "Pass firth=True for finite estimates, or merge" if suggest_firth else "Merge"
    return Caution(
        f"Separation: {n_rows:,} row{' is' if n_rows == 1 else 's are'} fitted exactly, so there "
        f"is no finite estimate or p-value for {listed(names, _MOST_NAMES)}. The other "
        f"coefficients keep their limiting values. {way_out} or drop the terms concerned.",
        SeparationWarning,
    )


def convergence_caution(method: str, status: Status, n_iter: int) -> Caution:
    return Caution(
        f"The fit has not converged, so its numbers are not to be trusted: at iteration "
        f"{n_iter:,}, {METHOD_NAMES[method]} {status.value}.",
        ConvergenceWarning,
    )


def glm_cautions(
    estimate: Estimate, names: Sequence[str], family: Family, method: str, df_resid: float
) -> list[Caution]:
    found = []
    if len(estimate.aliased):
        found.append(aliasing_caution([names[j] for j in estimate.aliased]))
    if estimate.separation is not None:
        lost = [names[j] for j in estimate.separated]
        found.append(separation_caution(lost, estimate.separation.n_rows, firth_applies(family)))
    if estimate.status is not Status.CONVERGED:
        found.append(convergence_caution(method, estimate.status, len(estimate.history) - 1))
    if estimate.on_boundary:
        message = (
            f"The optimum lies on the boundary: some fitted means are at the limit of what the "
            f"{family.link.name} link allows the {family.name} family. Standard errors do not hold "
            f"there and are left NaN. The {family._default_link} link may avoid this."
        )
        found.append(Caution(message, ConvergenceWarning))
    if (
        estimate.theta_se is not None
        and isinstance(family, NegativeBinomial)
        and family.theta == math.inf
    ):
        message = (
            "The optimum lies on the boundary: the counts show no overdispersion, so theta is "
            "infinite and this is the Poisson fit. Pass family='poisson'."
        )
        found.append(Caution(message, ConvergenceWarning))
    if family.estimates_scale and df_resid <= 0:
        message = (
            "No degrees of freedom are left to estimate the dispersion, so standard errors are "
            "NaN. Use fewer terms or more rows."
        )
        found.append(Caution(message, DataWarning))
    return found
