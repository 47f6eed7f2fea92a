"""What a user must be told about a GLM. Each is both a warning and a note in the summary."""

import math
from collections.abc import Sequence

from glmnet_bridge.errors import ConvergenceWarning, DataWarning, SeparationWarning, listed
from glmnet_bridge.families import Family, NegativeBinomial
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.firth import firth_applies
from glmnet_bridge.results.cautions import (
    MOST_NAMES,
    Caution,
    aliasing_caution,
    convergence_caution,
)
from glmnet_bridge.solvers.control import METHOD_NAMES
from glmnet_bridge.solvers.objective import Status

_LEFT_NAN = "cannot be estimated and is left NaN. The other coefficients are those without it."


def _separation_caution(names: Sequence[str], n_rows: int, family: Family) -> Caution:
    if family._outcomes:
        finding = f"some class has a fitted probability of exactly 0 in {n_rows:,} of the rows"
        way_out = "Merge rare classes or levels,"
    else:
        finding = f"{n_rows:,} row{' is' if n_rows == 1 else 's are'} fitted exactly"
        way_out = (
            "Pass firth=True for finite estimates, or merge" if firth_applies(family) else "Merge"
        )
    return Caution(
        f"Separation: {finding}, so there is no finite estimate or p-value for "
        f"{listed(names, MOST_NAMES)}. The other coefficients keep their limiting values. "
        f"{way_out} or drop the terms concerned.",
        SeparationWarning,
    )


def _drift_cautions(names: Sequence[str]) -> list[Caution]:
    message = (
        f"Separation: the likelihood rises for ever, so there is no finite estimate or p-value for "
        f"{listed(names, MOST_NAMES)}. The other coefficients keep their limiting values. Merge "
        "rare levels, or drop the terms concerned."
    )
    return [Caution(message, SeparationWarning)]


def glm_cautions(
    estimate: Estimate,
    aliased: Sequence[str],
    separated: Sequence[str],
    family: Family,
    method: str,
    df_resid: float,
) -> list[Caution]:
    found = [aliasing_caution(aliased, _LEFT_NAN)] if aliased else []
    if estimate.separation is not None:
        found.append(_separation_caution(separated, estimate.separation.n_rows, family))
    if estimate.limits is not None:
        found += _drift_cautions(separated)
    if estimate.status is not Status.CONVERGED:
        n_iter = len(estimate.history) - 1
        found.append(convergence_caution(METHOD_NAMES[method], estimate.status, n_iter))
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
