"""How a fit's responses vary about their means: the dispersion and shape, and how well known."""

import math
from typing import NamedTuple

from glmnet_bridge.errors import public_call
from glmnet_bridge.families import Family
from glmnet_bridge.inference.predictive.calibration import Calibration
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.linear import LinearPart
from glmnet_bridge.results.parts.network.part import NetworkPart
from glmnet_bridge.results.parts.penalised import PenalisedPart
from glmnet_bridge.results.predictive.errors import has_errors
from glmnet_bridge.supported.requests import refuse

_NEGLIGIBLE = 0.03  # the relative error of a shape parameter


class Noise(NamedTuple):
    """The dispersion with its degrees of freedom, and the family with the error of its shape.

    Intervals also follow any `calibration`.
    """

    family: Family
    scale: float
    scale_df: float
    shape_error: float | None
    calibration: Calibration | None

    @classmethod
    def of(cls, fit: FittedModel) -> "Noise":
        family = fit.family
        scale = fit.scale
        shape_error = None
        calibration = None
        if linear := fit._find(LinearPart):
            if linear.options.has_fractional_counts:
                refuse(
                    f"{public_call()}()",
                    f"The {family.name} family gives this fit its mean alone, since "
                    f"{linear.options.robust_cause}. For amounts, fit family='tweedie' or 'gamma'.",
                )
            if family.estimates_scale and linear.options.has_sampling_weights:
                scale /= fit._mean_weight or math.nan
            shape_error = linear.estimate.shape_error
        elif network := fit._find(NetworkPart):
            calibration = network.calibration(fit)
        if calibration is None and not has_errors(fit) and not (linear and math.isnan(scale)):
            calibration = _from_optimism(fit, scale)
        if calibration is not None and not (has_errors(fit) and scale > 0):
            scale = calibration.scale
        if not scale >= 0:
            refuse(
                f"{public_call()}()",
                "It has no residual degrees of freedom, so its dispersion is unknown. Fit fewer "
                "terms, or more rows.",
            )
        scale_df = math.inf
        if family.estimates_scale:
            scale_df = fit._df_rows if fit._df_rows > 0 else fit.nobs / 2
        for part in fit._others:
            scale_df = part.dispersion_df() or scale_df
        return cls(family, scale or 1e-300, scale_df, shape_error, calibration)

    def family_at(self, error: float) -> Family:
        """Return the family whose estimated shape is off by so many standard errors."""
        shape = self.family.shape_parameter
        if shape is None or self.shape_error is None or not self.shape_error > 0:
            return self.family
        return shape.at(shape.interval(self.shape_error, abs(error))[int(error > 0)])

    @property
    def families(self) -> list[Family]:
        """Equally likely families, whose shapes have the mean and the variance of the estimate."""
        shape = self.family.shape_parameter
        if shape is None or not (self.shape_error or 0) > _NEGLIGIBLE * shape.value:
            return [self.family]
        return [self.family_at(-1.0), self.family_at(1.0)]


def _from_optimism(fit: FittedModel, scale: float) -> Calibration:
    """Allow for the error of a fit that has no standard errors, by its average over the rows.

    With h the degrees of freedom for each observation, a new response's variance is about 1 + h
    times the noise's. Cross-validation measures that. Without it, 1 + h is taken as 1 / (1 - h), as
    in generalised cross-validation (Craven and Wahba 1979).
    """
    family = fit.family
    penalised = fit._find(PenalisedPart)
    held_out = math.nan if penalised is None else penalised.point.held_out_deviance
    if math.isfinite(held_out) and fit._main.deviance != 0:
        if family.estimates_scale:
            return Calibration(fit.pearson_chi2 / fit.nobs * held_out / fit._main.deviance)
        leverage = max(held_out - fit._main.deviance, 0) / (2 * fit.nobs)
        return Calibration(1.0, math.sqrt(1 + leverage))
    if not fit.edf <= fit.nobs / 2:
        way_out = "Pass folds= to fit_path" if penalised else "Fit with hidden='auto'"
        refuse(
            f"{public_call()}()",
            "It has too many parameters for its training rows to show how far new responses would "
            f"fall from their predictions. {way_out}, which holds rows out.",
        )
    inflation = fit.nobs / (fit.nobs - fit.edf)
    if family.estimates_scale:
        return Calibration(scale * inflation)
    return Calibration(1.0, math.sqrt(inflation))
