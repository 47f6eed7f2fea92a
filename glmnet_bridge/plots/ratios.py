"""What the exponential of a coefficient is a ratio of, if anything."""

from collections import Counter

from glmnet_bridge.families import Ordinal
from glmnet_bridge.families.links import RATIO_LINKS
from glmnet_bridge.families.zeros import TwoPart
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.factors import Factor
from glmnet_bridge.inference.goodness import ResponseTotals
from glmnet_bridge.inference.offsets import count_offsets
from glmnet_bridge.results.model import ModelResults


def ratio_name(fit: ModelResults) -> str | None:
    if isinstance(fit.family, TwoPart):
        ratio = "Rate ratio" if fit.family._counts else "Ratio of means"
        return f"{ratio}, or odds ratio" if fit.family.link.name == "log" else None
    if isinstance(fit.family, Ordinal):
        return "Odds ratio of a higher class" if fit.family.link.name == "logit" else None
    if fit.family._outcomes:
        return f"Odds ratio against {fit.reference}" if hasattr(fit, "reference") else None
    if fit.family.link.name == "log" and _models_a_risk(fit):
        return "Risk ratio"
    if fit.family.link.name == "log" and fit.family.name.endswith(("poisson", "negative_binomial")):
        return "Rate ratio"
    return RATIO_LINKS.get(fit.family.link.name)


def _models_a_risk(fit: ModelResults) -> bool:
    if fit._spec.response.kind == "binomial":
        return True
    if count_offsets(fit._spec) or fit._response_totals is None:  # events over time are a rate
        return False
    return not ResponseTotals(*fit._response_totals).n_not_binary


def basis_columns(spec: DesignSpec) -> set[str]:
    """Name the coefficients of splines and polynomials, which mean nothing one at a time."""
    numeric = {name: each for name, each in spec.factors.items() if each.levels is None}
    inputs = {name: frozenset(each.expression.columns) for name, each in numeric.items()}
    shared = Counter(inputs.values())  # as by x and I(x**2)
    bases = {
        name
        for name, each in numeric.items()
        if shared[inputs[name]] > 1 or (each.width > 1 and not each.expression.bare)
    }
    bases |= {name for name, each in spec.factors.items() if _has_polynomial_contrast(each)}
    terms = [term for term in spec.terms.values() if bases.intersection(term.factors)]
    return {spec.column_names[at] for term in terms for at in term.positions}


def _has_polynomial_contrast(factor: Factor) -> bool:
    coding = factor.contrast.reduced
    return coding is not None and ".Linear" in coding.suffixes
