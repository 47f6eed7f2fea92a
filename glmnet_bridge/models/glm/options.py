"""The options of a GLM fit, read from its arguments."""

from glmnet_bridge.errors import check_flag
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.shape import has_free_shape
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.arguments import declaration_of
from glmnet_bridge.inference.covariance.robust import LEVERAGE_POWERS, resolve_cov_type
from glmnet_bridge.models.default_covariance import doubt_of_variance, robust_cov_type
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.supported.combinations import check_combination
from glmnet_bridge.supported.features import Feature, Features, present


def read_options(
    model: Model,
    control: Control,
    firth: bool,
    cov_type: str | None,
    use_t: bool | None = None,
    bias_correction: bool | None = None,
) -> GLMOptions:
    """Refuse what does not go together."""
    family = model.family
    firth = check_flag("firth", firth)
    is_default = cov_type is None
    if is_default and model.correlation and not family.is_least_squares:
        cov_type = "CR2"  # the correlation of GEE is only a working one
    cov_type = resolve_cov_type(cov_type, model.spec)
    cause = None
    if is_default and cov_type == "nonrobust" and (cause := doubt_of_variance(model, firth=firth)):
        cov_type = robust_cov_type(model)
    use_t = None if use_t is None else check_flag("use_t", use_t)
    has_dispersion_predictor = family.dispersion_predictor is not None
    has_choice = cov_type != "nonrobust" or model.spec.layout.random or has_dispersion_predictor
    has_choice = has_choice or model.correlation is not None
    if not has_choice and use_t not in (None, family.estimates_scale):
        raise ValueError(
            f"use_t={use_t} is for robust errors, as from cluster=, and for random effects. "
            "Without them, tests use t just when the dispersion is estimated. Leave it out."
        )
    features = model.features | covariance_features(cov_type, model.spec)
    features |= present({Feature.FIRTH: firth})
    if control.method != "irls":
        features[Feature.OTHER_METHOD] = f"method={control.method!r}"
    if not control.second_order:
        features[Feature.FIRST_ORDER] = f"method={control.method!r}"
    if control.method == "sgd":
        features[Feature.MINI_BATCHES] = "method='sgd'"
    check_combination(features, family)
    return GLMOptions(
        family,
        control,
        firth,
        cov_type,
        use_t=use_t,
        bias_correction=_read_bias_correction(model, bias_correction),
        robust_cause=cause,
        correlation=model.correlation,
    )


def _read_bias_correction(model: Model, bias_correction: bool | None) -> bool:
    family = model.family
    has_bias = family.has_incidental_bias or (family.models_counts and has_free_shape(family))
    has_exact_groups = family.estimates_scale and family.separation_kind is not None
    applies = (has_bias or has_exact_groups) and bool(model.spec.layout.absorbed)
    if bias_correction is None:
        return applies
    # Every link of a binary response takes the argument, though two have nothing to correct.
    if not (applies or (model.spec.layout.absorbed and family.response_kind != "numeric")):
        raise ValueError(
            "bias_correction= is for absorb= with a binary, ordinal or multinomial response, or "
            "for counts with a theta or a dispersion. Leave it out."
        )
    return check_flag("bias_correction", bias_correction)


def covariance_features(cov_type: str, spec: DesignSpec) -> Features:
    """Return the features of a kind of covariance, as `resolve_cov_type` names it."""
    if cov_type == "nonrobust":
        return {}
    given = dict.fromkeys(map(declaration_of, spec.arguments))
    arguments = [each.name for each in given if each.labels_groups or each.makes_survey]
    features = {Feature.ROBUST: " and ".join(f"{name}=" for name in arguments or ["cov_type"])}
    if cov_type.startswith("HC"):
        features[Feature.ROW_SANDWICH] = f"cov_type={cov_type!r}"
    if cov_type in LEVERAGE_POWERS:
        features[Feature.LEVERAGES] = f"cov_type={cov_type!r}"
    return features
