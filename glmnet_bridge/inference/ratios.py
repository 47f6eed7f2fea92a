"""When the exponential of a coefficient, or a ratio of averages, has a meaning."""

import math
from typing import NamedTuple

from glmnet_bridge.families import Family
from glmnet_bridge.families.links import RATIO_LINKS, Link
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.response_scale import ResponseScale, response_scale

GEOMETRIC_RATIO = "Ratio of geometric means"


class CoefficientScale(NamedTuple):
    """What a model's coefficients are changes in: the `link` of the mean of the `response`."""

    link: Link
    response: ResponseScale

    @classmethod
    def of(cls, family: Family, spec: DesignSpec) -> "CoefficientScale":
        return cls(family.link, response_scale(spec))

    @property
    def ratio_name(self) -> str | None:
        """What exp(coefficient) is a ratio of, if anything."""
        if self.response.log_base is None:
            return RATIO_LINKS.get(self.link.name)
        is_natural = self.link.name == "identity" and self.response.log_base == math.e
        return GEOMETRIC_RATIO if is_natural else None

    def require_ratios(self) -> None:
        """Refuse to exponentiate coefficients where that gives no ratio."""
        if self.ratio_name is not None:
            return
        link = self.link.name
        response = self.response.name
        if self.response.log_base is not None:
            raise ValueError(
                f"exponentiate=True gives no ratio for {response} under the {link} link: it needs "
                "the natural log and the identity link. For ratios of geometric means from this "
                "fit, use effects(scale='ratio')."
            )
        message = (
            f"Under the {link} link, exponentiate=True gives no ratio of means, odds or hazards "
            f"for {response}. Leave it out and see effects(), or fit with the log or logit link."
        )
        if link == "identity":
            message += " For geometric means, write the response as log(y), adding nothing to y."
        raise ValueError(message)


def require_ratio_of_means(response: ResponseScale) -> None:
    """Refuse a ratio of the means of a transformed response, unless that is a logarithm."""
    if response.is_transformed and response.log_base is None:
        raise ValueError(
            f"A ratio of the means of {response.name} is no ratio of the response itself. Compare "
            "by differences, fit the untransformed response with link='log', or for geometric "
            "means write it as log(y), with nothing added to y."
        )
