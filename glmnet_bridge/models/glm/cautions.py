"""What a user must be told about a GLM. Each is both a warning and a note in the summary."""

from collections.abc import Mapping, Sequence

from glmnet_bridge.errors import ConvergenceWarning, DataWarning, SeparationWarning, listed, quoted
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.firth import firth_applies
from glmnet_bridge.models.glm.shapes import shape_cautions
from glmnet_bridge.results.cautions import (
    MOST_NAMES,
    Caution,
    aliasing_caution,
    convergence_caution,
)
from glmnet_bridge.solvers.control import METHOD_NAMES
from glmnet_bridge.solvers.objective import Status

_LEFT_NAN = "cannot be estimated and is left NaN. The other coefficients are those without it."


def _separation_caution(names: Sequence[str], n_rows: int, family: Family, plain: bool) -> Caution:
    if family.outcome_labels:
        finding = f"some class has a fitted probability of exactly 0 in {n_rows:,} of the rows"
        way_out = "Merge rare classes or levels,"
    else:
        finding = f"{n_rows:,} row{' is' if n_rows == 1 else 's are'} fitted exactly"
        has_firth = plain and firth_applies(family)
        way_out = "Pass firth=True for finite estimates, or merge" if has_firth else "Merge"
    return Caution(
        f"Separation: {finding}, so there is no finite estimate or p-value for "
        f"{listed(names, MOST_NAMES, quoted)}. The other coefficients keep their limiting values. "
        f"{way_out} or drop the terms concerned.",
        SeparationWarning,
    )


def drift_cautions(limits: Mapping[str, float], family: Family) -> list[Caution]:
    """Explain the coefficients that have these `limits` in place of estimates."""
    explained = family.explain_limits(limits)
    names = [name for name in limits if name not in explained.names]
    cautions = [
        Caution(f"The optimum lies on the boundary: {reason}", ConvergenceWarning)
        for reason in explained.reasons
    ]
    message = (
        f"Separation: the likelihood rises for ever, so there is no finite estimate or p-value for "
        f"{listed(names, MOST_NAMES, quoted)}. The other coefficients keep their limiting "
        "values. Merge rare levels, or drop the terms concerned."
    )
    return cautions + [Caution(message, SeparationWarning)] * bool(names)


def glm_cautions(
    estimate: Estimate,
    aliased: Sequence[str],
    separated: Sequence[str],
    family: Family,
    method: str,
    df_resid: float,
    plain: bool = False,
) -> list[Caution]:
    """Only a `plain` fit, which has no groupings, can be advised to use Firth's method."""
    found = [aliasing_caution(aliased, _LEFT_NAN)] if aliased else []
    if estimate.separation is not None:
        found.append(_separation_caution(separated, estimate.separation.n_rows, family, plain))
    if estimate.status is not Status.CONVERGED:
        n_iter = len(estimate.history) - 1
        found.append(convergence_caution(METHOD_NAMES[method], estimate.status, n_iter))
    if estimate.on_boundary:
        message = (
            f"The optimum lies on the boundary: some fitted means are at the limit of what the "
            f"{family.link.name} link allows the {family.name} family. Standard errors do not hold "
            f"there and are left NaN. The {family.default_link} link may avoid this."
        )
        found.append(Caution(message, ConvergenceWarning))
    found += shape_cautions(family, estimate.shape_error)
    if family.estimates_scale and df_resid <= 0:
        message = (
            "No degrees of freedom are left to estimate the dispersion, so standard errors are "
            "NaN. Use fewer terms or more rows."
        )
        found.append(Caution(message, DataWarning))
    return found
