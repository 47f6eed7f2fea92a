"""The facts and closing notes that the summary of every family and predictor has."""

import math

from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.levels import label
from glmnet_bridge.inference.goodness import ResponseTotals
from glmnet_bridge.inference.summary import format_total
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.summary import DEVIANCES, Facts

_MOST_REFERENCES = 30
_ROUNDING = 1e-14  # of the null deviance
_NEED_A_LIKELIHOOD = (*DEVIANCES, "Pearson chi2", "AIC", "BIC")
_NOTABLE_IMBALANCE = 0.005
_KL_AT_FITTED_DISPERSION = (
    "The dispersion was fitted to the same rows, so a better fit need not have a lower deviance. "
    "To compare fits, use compare()."
)


def common_facts(fit: FittedModel) -> Facts:
    return {
        **family_facts(fit.family),
        "No. Events": _n_events(fit),
        "Scale": fit.scale if fit.family.has_variance_function else None,
        "Log-Likelihood": fit.llf,
        "Deviance": without_rounding_error(fit.deviance, fit),
        "Null Deviance": fit.null_deviance,
        **_divergence_facts(fit),
    }


def without_rounding_error(misfit: float, fit: FittedModel) -> float:
    """Return a deviance or the like, or 0 if it is only the rounding error of an exact fit."""
    if not abs(misfit) < _ROUNDING * max(fit.null_deviance, 1) < math.inf:
        return misfit
    # With a dispersion to estimate, a tiny misfit may be real, and the standard errors rest on it.
    return misfit if fit.family.estimates_scale and fit.df_resid > 0 else 0.0


def hidden_facts(spec: DesignSpec) -> Facts:
    """Blank the facts that a survey's weighted fit gives no meaning to."""
    return dict.fromkeys(_NEED_A_LIKELIHOOD) if spec.is_survey else {}


def family_facts(family: Family) -> Facts:
    return {
        "Model Family": family.display_name,
        "Link Function": family.link.name,
        "No. Classes": len(family.outcome_labels) if family.outcome_labels else None,
    }


def _divergence_facts(fit: FittedModel) -> Facts:
    """Give the KL divergence or, if the dispersion is estimated, the share that is explained.

    An estimated dispersion rescales the divergence to about half the residual degrees of freedom,
    whatever the fit. It cancels from 1 - KL(fitted) / KL(null).
    """
    if not fit.family.estimates_scale or math.isnan(fit._goodness.kl):
        return {"KL Divergence": without_rounding_error(fit.kl_divergence, fit)}
    if not fit.null_deviance > 0:
        return {"KL Explained": "n/a"}
    return {"KL Explained": f"{1 - fit.deviance / fit.null_deviance:z.1%}"}


def counts_events(spec: DesignSpec, family: Family) -> bool:
    return spec.response.kind in ("binomial", "survival") or family.models_counts


def _n_events(fit: FittedModel) -> int | None:
    """Return the sum of a response of events. Under weights, it would not be a count."""
    is_weighted = fit._spec.arguments.keys() & {"weights", "survey_weights"}
    if is_weighted or fit._response_totals is None or not counts_events(fit._spec, fit.family):
        return None
    total = fit._response_totals[0]
    return round(total) if math.isclose(total, round(total), rel_tol=1e-12) else None


def balance_notes(fit: FittedModel) -> list[str]:
    """Point out a model of rates whose fitted total misses the observed one."""
    spec = fit._spec
    is_about_totals = spec.offset_names and not (spec.is_survey or fit.family.zero_part_argument)
    if not is_about_totals or fit._response_totals is None:
        return []
    return imbalance_notes(ResponseTotals(*fit._response_totals), fit.family)


def reference_notes(spec: DesignSpec) -> list[str]:
    """Name the level that each factor's coefficients are measured from."""
    names = "\n".join(spec.parametric_names)
    references = [
        f"{name} = {label(factor.levels[factor.contrast.reference])}"
        for name, factor in spec.factors.items()
        if factor.levels and not isinstance(factor.levels[0], bool) and f"{name}[T." in names
    ]
    if not references:
        return []
    shown = ", ".join(references[:_MOST_REFERENCES])
    if len(references) > _MOST_REFERENCES:
        shown += f", and {len(references) - _MOST_REFERENCES:,} more"
    return [f"Reference levels: {shown}."]


def deviance_notes(fit: FittedModel) -> list[str]:
    """Work the deviance out from the KL sum, for the reader to hold against the one above."""
    if fit._spec.is_survey:
        return []
    kl = without_rounding_error(fit._goodness.kl, fit)
    is_at_dispersion = fit.family.has_divergence_at_dispersion
    if not (fit.family.has_saturated_model or is_at_dispersion):
        # A density can exceed 1, but a probability cannot.
        is_discrete = fit.family.models_counts or fit.family.response_kind == "binomial"
        sign = "" if is_discrete else ", so can be negative"
        return [f"The deviance is minus twice the log-likelihood{sign}."]
    headers = filter(None, (part.header(fit) for part in fit._others))
    if math.isnan(kl) or any("Deviance" not in header.right for header in headers):
        return []
    at = " at a scale of 1" if fit.family.estimates_scale else ""
    if is_at_dispersion:
        at = " at the fitted dispersion"
    identity = (
        f"Deviance = 2 x KL(saturated || fitted){at} = 2 x {format_total(kl)} = "
        f"{format_total(2 * kl)}."
    )
    return [_KL_AT_FITTED_DISPERSION, identity] if is_at_dispersion else [identity]


def imbalance_notes(totals: ResponseTotals, family: Family) -> list[str]:
    """Point out fitted means that do not add up to the response, as users of rates expect."""
    if totals.observed <= 0 or family.link.name == "identity":
        return []
    excess = totals.fitted / totals.observed - 1
    if not abs(excess) >= _NOTABLE_IMBALANCE:
        return []
    note = (
        f"The fitted total, {format_total(totals.fitted)}, is {abs(excess):.1%} "
        f"{'above' if excess > 0 else 'below'} the observed total, "
        f"{format_total(totals.observed)}. They balance under a canonical link with an intercept."
    )
    return [f"{note} {family.imbalance_advice}".rstrip()]
