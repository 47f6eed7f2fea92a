"""The options of a GLM fit, read from its arguments."""

from glmnet_bridge.errors import check_flag
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.firth import check_firth
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.inference.covariance.robust import LEVERAGE_POWERS, resolve_cov_type
from glmnet_bridge.solvers.control import Control


def read_options(
    training: Training,
    family: Family,
    control: Control,
    firth: bool,
    cov_type: str | None,
    use_t: bool | None = None,
) -> GLMOptions:
    """Refuse what does not go together."""
    cov_type = resolve_cov_type(cov_type, training.spec)
    use_t = None if use_t is None else check_flag("use_t", use_t)
    if cov_type == "nonrobust" and use_t not in (None, family.estimates_scale):
        raise ValueError(
            f"use_t={use_t} is for robust errors, as from cluster=. Without them, tests use t "
            "just when the dispersion is estimated. Leave it out."
        )
    if cov_type in LEVERAGE_POWERS and (len(family.predictors) > 1 or family.outcome_labels):
        raise ValueError(
            f"cov_type={cov_type!r} needs one leverage for each row, which the {family.name} "
            "family does not have. Pass 'HC0' or 'HC1'."
        )
    firth = check_flag("firth", firth)
    if smooths := training.spec.layout.smooths:
        _check_with_smooths(smooths[0].call.name, control, firth)
    if firth:
        check_firth(family, control)
        if cov_type != "nonrobust":
            raise ValueError(
                "Robust errors come from residuals, which all but vanish in the rows that "
                "firth=True is for, so would be far too small. Leave out one or the other."
            )
    return GLMOptions(family, control, firth, cov_type, use_t=use_t)


def _check_with_smooths(name: str, control: Control, firth: bool) -> None:
    if not control.second_order:
        raise ValueError(
            f"The smoothness of {name} is chosen from the information matrix, which "
            f"method={control.method!r} never forms. Pass 'irls' or 'newton'."
        )
    if firth:
        raise ValueError(
            f"firth=True cannot be combined with the penalty of {name}. Leave it out, or write "
            "ns(x, df) for a spline that has none."
        )
