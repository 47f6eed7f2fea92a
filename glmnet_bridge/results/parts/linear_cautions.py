"""What a user must be told about coefficients. Each is a warning, and a note in the summary."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from glmnet_bridge.errors import ConvergenceWarning, DataWarning, SeparationWarning, listed, quoted
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.coefficients import Coefficients
from glmnet_bridge.inference.covariance.cluster_df import ClusterRule
from glmnet_bridge.inference.covariance.robust import Sandwich
from glmnet_bridge.inference.covariance.subgroups import SubgroupDf
from glmnet_bridge.results.cautions import (
    MOST_NAMES,
    Caution,
    aliasing_caution,
    convergence_caution,
)
from glmnet_bridge.solvers.control import METHOD_NAMES
from glmnet_bridge.solvers.objective import Status
from glmnet_bridge.supported.combinations import conflict_in
from glmnet_bridge.supported.features import Feature, features_of

_LEFT_NAN = "cannot be estimated and is left NaN. The other coefficients are those without it."


def estimate_cautions(
    estimate: Estimate,
    spec: DesignSpec,
    family: Family,
    *,
    aliased: Sequence[str],
    separated: Sequence[str],
    method: str,
    df_resid: float,
) -> list[Caution]:
    """Point out aliasing, separation, a failure to converge, and an optimum on a boundary."""
    cautions = []
    if aliased:
        cautions.append(aliasing_caution(aliased, _LEFT_NAN, _what_aliases(spec)))
    if estimate.separation is not None and (separated or not spec.layout.absorbed):
        suggests_firth = allows_firth(spec, family)
        n_rows = estimate.separation.n_rows
        cautions.append(_separation_caution(separated, n_rows, family, suggests_firth))
    if estimate.status is not Status.CONVERGED:
        n_iter = len(estimate.history) - 1
        step = "epoch" if method == "sgd" else "iteration"
        cautions.append(convergence_caution(METHOD_NAMES[method], estimate.status, n_iter, step))
    if estimate.on_boundary:
        message = (
            f"The optimum lies on the boundary: some fitted means are at the limit of what the "
            f"{family.link.name} link allows the {family.name} family. Standard errors do not hold "
            f"there and are left NaN. The {family.default_link} link may avoid this."
        )
        cautions.append(Caution(message, ConvergenceWarning))
    cautions += _shape_cautions(family, estimate.shape_error)
    if family.estimates_scale and df_resid <= 0:
        message = (
            "No degrees of freedom are left to estimate the dispersion, so standard errors are "
            "NaN. Use fewer terms or more rows."
        )
        cautions.append(Caution(message, DataWarning))
    return cautions


def allows_firth(spec: DesignSpec, family: Family) -> bool:
    """Say whether the same model could be fitted with ``firth=True``."""
    features = features_of(spec, family) | {Feature.FIRTH: "firth=True"}
    if "cluster" in spec.arguments or spec.is_survey:
        features[Feature.ROBUST] = "cluster="
    return conflict_in(features) is None


def _what_aliases(spec: DesignSpec) -> str:
    """Name all that an aliased column may be a combination of."""
    if spec.layout.absorbed:
        return "the absorbed effects and earlier columns"
    if spec.layout.matched:
        return "the matching and earlier columns"
    if spec.layout.baselines:
        return "the baseline hazard and earlier columns"
    return "earlier columns"


def _separation_caution(
    names: Sequence[str], n_rows: int, family: Family, suggests_firth: bool
) -> Caution:
    if family.outcome_labels:
        finding = f"some class has a fitted probability of exactly 0 in {n_rows:,} of the rows"
        way_out = "Merge rare classes or levels,"
    else:
        finding = f"{n_rows:,} row{' is' if n_rows == 1 else 's are'} fitted exactly"
        way_out = "Pass firth=True for finite estimates, or merge" if suggests_firth else "Merge"
    return Caution(
        f"Separation: {finding}, so there is no finite estimate or p-value for "
        f"{listed(names, MOST_NAMES, quoted)}. The other coefficients keep their limiting values. "
        f"{way_out} or drop the terms concerned.",
        SeparationWarning,
    )


def _shape_cautions(family: Family, error: float | None) -> list[Caution]:
    shape = family.shape_parameter
    if shape is None or error is None:
        return []
    message = shape.boundary_message(error)
    return [] if message is None else [Caution(message, ConvergenceWarning)]


def drift_cautions(limits: Mapping[str, float], family: Family) -> list[Caution]:
    """Explain the coefficients that have these `limits` in place of estimates."""
    explained = family.explain_limits(limits)
    cautions = [
        Caution(f"The optimum lies on the boundary: {reason}", ConvergenceWarning)
        for reason in explained.reasons
    ]
    if unexplained := [name for name in limits if name not in explained.names]:
        message = (
            "Separation: the likelihood has no maximum, so there is no finite estimate or p-value "
            f"for {listed(unexplained, MOST_NAMES, quoted)}. The other coefficients keep their "
            "limiting values. Merge rare levels, or drop the terms concerned."
        )
        cautions.append(Caution(message, SeparationWarning))
    return cautions


def sandwich_cautions(
    sandwich: Sandwich, coefficients: Coefficients, cov_type: str
) -> list[Caution]:
    """Point out robust standard errors that the clusters or the design cannot support."""
    messages = sandwich.cautions(cov_type)
    if sandwich.n_strata is not None and coefficients.inference.default_df <= 0:
        messages.append(
            f"The design has {sandwich.df} degrees of freedom, too few for "
            f"{coefficients.estimate.edf:.0f} coefficients, so p-values and intervals are NaN. "
            "Use fewer terms."
        )
    elif isinstance(coefficients.inference.rule, SubgroupDf):
        if (has_no_test := np.equal(coefficients.dfs, 0)).any():
            messages.append(
                f"Since one sampling unit alone informs "
                f"{listed(compress(coefficients.names, has_no_test))}, or the strata's own "
                "effects leave no variation between its units, there is no p-value or interval "
                "there. Merge that subgroup with another, or leave the strata's effects out of the "
                "model."
            )
    elif isinstance(rule := coefficients.inference.rule, ClusterRule):
        has_no_test = (
            np.equal(coefficients.dfs, 0) if rule.may_have_lone_axes else np.empty(0, bool)
        )
        if has_no_test.any():
            names = listed(compress(coefficients.names, has_no_test))
            messages.append(
                f"Since one cluster alone informs {names}, there is no p-value or interval there. "
                "If a factor stands for the clusters, pass it as absorb=."
            )
    elif sandwich.n_ways > 1 and not np.isnan(sandwich.covariance.diagonal()).any():
        lacks_error = np.isnan(coefficients.errors) & np.isfinite(coefficients.params())
        if lacks_error.any():
            names = listed(compress(coefficients.names, lacks_error))
            messages.append(
                f"Multiway clustering gives {names} a negative variance, so no standard error. "
                "That happens with few clusters, or with terms that are constant within them. "
                "Cluster in one way, or leave cov_type= out."
            )
    return [Caution(message, DataWarning) for message in messages]
