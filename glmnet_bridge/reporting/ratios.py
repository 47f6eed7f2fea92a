"""What the exponential of a coefficient is a ratio of, if anything."""

from collections.abc import Sequence

from glmnet_bridge.inference.goodness import ResponseTotals
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.models.pooled import PooledResults
from glmnet_bridge.results.results import Results

Reportable = Results | PooledResults


def imputations(fit: Reportable) -> Sequence[Results]:
    return fit.fits if isinstance(fit, PooledResults) else [fit]


def shows_ratios(fit: Reportable) -> bool:
    """Whether tables and plots exponentiate unasked. A linear model keeps its coefficients."""
    return ratio_name(fit) is not None and fit.family.link.name != "identity"


def ratio_name(fit: Reportable) -> str | None:
    fit = imputations(fit)[0]
    scale = CoefficientScale.of(fit.family, fit._spec)
    if scale.response.log_base is not None:
        return scale.ratio_name
    family = fit.family
    if family.has_reference_class and not hasattr(fit, "reference"):
        return None  # a penalised fit treats all the classes alike
    if family.link.name == "log" and not family.zero_part_argument and _models_a_risk(fit):
        return "Risk ratio"
    if family.link.name == "cloglog" and fit._spec.offset_names:
        # This is a hazard ratio only if each exposure was fixed in advance, which data rarely show.
        return "Ratio of -log(1 - risk)"
    return family.ratio_name


def _models_a_risk(fit: Results) -> bool:
    if fit._spec.response.kind == "binomial":
        return True
    is_rate = fit._spec.offset_names or fit._spec.response.is_survival  # events over time
    if is_rate or fit._response_totals is None:
        return False
    return not ResponseTotals(*fit._response_totals).n_not_binary
