"""What a user must be told about a fit. Each is both a warning and a note in the summary."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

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


def limit_caution(n_rows: int, separated: Sequence[str]) -> Caution:
    return Caution(
        f"Separation: {n_rows:,} of the predictions are at a limit, such as exactly 0 or 1, since "
        f"there is no finite estimate for {listed(separated)}. The training rows had no "
        "exception there, but new rows may. Refit with firth=True where it applies, or merge "
        "rare levels.",
        SeparationWarning,
    )


def weight_cautions(fit: Any) -> list[Caution]:
    """Point out sampling weights, if the errors rest on a dispersion of 1."""
    family = getattr(fit, "family", None)
    if fit.cov_type not in ("nonrobust", "laplace") or (family and family.estimates_scale):
        return []
    if (mean := fit._sampling_weight) is None:
        return []
    message = (
        f"weights= average {mean:,.5g}, and the standard errors count each row as that many "
        f"observations. For survey or sampling weights they are far too "
        f"{'small' if mean > 1 else 'large'}: pass cov_type='HC1' or cluster=. If the weights do "
        "count observations, pass them as freq_weights=."
    )
    return [Caution(message, DataWarning)]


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
