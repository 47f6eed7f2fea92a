"""Responses with more zeros than their distribution gives: a mixture, or a hurdle.

In this folder, f is the base distribution (`laws.py`), with l = log f(y) and score s in its own
parameters, and π is the logistic function of the second linear predictor.
"""

import math
from collections.abc import Collection

from glmnet_bridge.families.base import Family
from glmnet_bridge.families.zeros.hurdle import Hurdle
from glmnet_bridge.families.zeros.inflated import ZeroInflated
from glmnet_bridge.families.zeros.two_part import TwoPart


def with_zeros(family: Family, predictors: Collection[str]) -> Family:
    """Return what a family becomes when further linear `predictors` have these names."""
    kinds = [kind for kind in (ZeroInflated, Hurdle) if kind.zero_part_argument in predictors]
    if len(kinds) > 1:
        raise ValueError("Give zero= for a mixture or hurdle= for two separate parts, not both.")
    if not kinds:
        if isinstance(family, TwoPart):
            raise ValueError(f"Pass family={family.base!r} with {family.zero_part_argument}=.")
        return family
    kind = kinds[0]
    # A fit's own family may come back, for other rows whose exposure differs.
    base = family.base if isinstance(family, kind) else family.name
    theta = family.constructor_arguments().get("theta")
    if theta == math.inf:
        return kind(family.link, base="poisson")
    has_formula = family.dispersion_predictor is not None
    return kind(family.link, base=base, theta=theta, has_dispersion_formula=has_formula)
