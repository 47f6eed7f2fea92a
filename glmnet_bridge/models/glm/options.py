"""The options of a GLM fit, read from its arguments."""

from glmnet_bridge.errors import check_flag
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.arguments import declaration_of
from glmnet_bridge.inference.covariance.robust import LEVERAGE_POWERS, resolve_cov_type
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.supported.combinations import check_combination
from glmnet_bridge.supported.features import Feature, Features, features_of, present


def read_options(
    model: Model,
    control: Control,
    firth: bool,
    cov_type: str | None,
    use_t: bool | None = None,
) -> GLMOptions:
    """Refuse what does not go together."""
    family = model.family
    cov_type = resolve_cov_type(cov_type, model.spec)
    use_t = None if use_t is None else check_flag("use_t", use_t)
    has_choice = cov_type != "nonrobust" or model.spec.layout.random
    if not has_choice and use_t not in (None, family.estimates_scale):
        raise ValueError(
            f"use_t={use_t} is for robust errors, as from cluster=, and for random effects. "
            "Without them, tests use t just when the dispersion is estimated. Leave it out."
        )
    firth = check_flag("firth", firth)
    features = features_of(model.spec, family) | covariance_features(cov_type, model.spec)
    features |= present({Feature.FIRTH: firth})
    if control.method != "irls":
        features[Feature.OTHER_METHOD] = f"method={control.method!r}"
    if not control.second_order:
        features[Feature.FIRST_ORDER] = f"method={control.method!r}"
    check_combination(features, family)
    return GLMOptions(family, control, firth, cov_type, use_t=use_t)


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
