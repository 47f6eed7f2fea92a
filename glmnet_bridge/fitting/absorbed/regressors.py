"""Separation by regressors beside absorbed effects, where a linear program would be too large.

The fit that drifts shows which rows go to a limit. Its difference from the fit of the other rows
is then the direction, which is checked on them all.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.fitting.separation.means import fitted_exactly, sides_of
from glmnet_bridge.linalg.directions import LEAST_SHIFT, displacement
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.objective import Status

_NOTHING = 1e-9  # a row's deviance


def unfitted_rows(rows: Observations, family: Family, fit: Estimate, used: Mask) -> Mask | None:
    """Mark the rows, among those `used`, that a drifting fit has not taken to a limit.

    Return None if it has taken none there.
    """
    is_regular = fit.status is Status.CONVERGED and fit.deviance > _NOTHING * rows.n_rows
    if is_regular or not (family.has_variance_function and family.separation_kind):
        return None
    is_exact = used & fitted_exactly(rows, family, fit.basis.to_original(fit.coefs), _NOTHING)
    if (is_exact == used).all():
        raise DataError(
            "Separation: the terms and the absorbed effects fit every row exactly, so no "
            "coefficient has a finite estimate. Drop the terms concerned, or absorb larger groups."
        )
    return used & ~is_exact if is_exact.any() else None


def at_limit(
    rows: Observations, family: Family, drifted: Estimate, rest: Estimate, used: Mask, kept: Mask
) -> Estimate | None:
    """Return the fit of the `rest` of the rows with its separation, if there is truly one.

    `drifted` is the fit of the rows `used`, and `rest` is that of the rows `kept`.
    """
    direction = drifted.basis.to_original(drifted.coefs) - rest.basis.to_original(rest.coefs)
    sizes = np.ones(len(direction))
    for position, values in rows.design.dense:
        sizes[position] = 1 if values is None else np.abs(rows.design.used(values)).max()
    direction[np.abs(direction) * sizes < LEAST_SHIFT / 10] = 0

    shifts = displacement(rows.design, direction)
    moves = np.abs(shifts) > LEAST_SHIFT
    is_outward = shifts * sides_of(rows, family) >= 1
    must_stay = kept | (used & ~is_outward)
    if (moves & must_stay).any() or not (moves & used).any():
        return None
    if drifted.separation is not None:  # whose levels must keep their own rows' direction
        direction += (np.abs(shifts).max() + 1) * drifted.separation.direction
    undetermined = np.setdiff1d(rest.aliased_columns, drifted.aliased_columns)
    lost = np.union1d(np.flatnonzero(direction), undetermined)
    return replace(
        rest,
        separation=Separation(direction, lost, int((moves | ~used).sum())),
        aliased_columns=drifted.aliased_columns,
        alias_probe=drifted.alias_probe,
    )
