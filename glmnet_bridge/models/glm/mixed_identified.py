"""Random terms whose variances no response could determine."""

from itertools import combinations

import numpy as np

from glmnet_bridge._typing import Indices
from glmnet_bridge.errors import DataError, DataWarning, warn
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.linalg.design import Design


def check_identified(frame: ModelFrame, nobs: float) -> None:
    spec, design = frame.spec, frame.design
    codes = {term.start: level_codes(design, term.start) for term in spec.layout.random}
    for one, other in combinations(spec.layout.random, 2):
        shared = [name for name in one.slopes.column_names if name in other.slopes.column_names]
        if shared and _are_alike(codes[one.start], codes[other.start]):
            raise DataError(
                f"{one.call.name} and {other.call.name} both give the same groups an effect of "
                f"{shared[0]!r}, so its two variances cannot be told apart. Remove one."
            )
    for term in spec.layout.random:
        if spec.event is not None and term.n_levels >= nobs:
            raise DataError(
                f"{term.call.name} has a level for each binary observation, which cannot vary more "
                "than a binomial does, so it has no variance to estimate. Remove it."
            )
        for name, fixed in spec.layout.parametric_terms.items():
            is_as_wide = len(fixed.factors) == 1 and 0 <= term.n_levels - len(fixed.positions) <= 1
            if not (is_as_wide and () in term.call.terms and spec.factors[fixed.factors[0]].levels):
                continue
            if _are_alike(level_codes(design, fixed.positions.start), codes[term.start]):
                warn(
                    f"{name} has a fixed effect for each group of {term.call.name}, which leaves "
                    "nothing for the variance of its intercepts to describe. Remove one of them.",
                    DataWarning,
                )


def level_codes(design: Design, column: int) -> Indices:
    """Return each row's level of the factor or grouping that has some column."""
    block = next(each for each in design.coded if column in each.positions)
    return design.used(block.codes).astype(np.int64)


def _are_alike(one: Indices, other: Indices) -> bool:
    """Say whether two codings put the rows in the same groups."""
    return _determines(one, other) and _determines(other, one)


def _determines(fine: Indices, coarse: Indices) -> bool:
    table = np.zeros(fine.max() + 1, np.int64)
    table[fine] = coarse
    return bool((table[fine] == coarse).all())
