"""Separation by regressors beside absorbed effects, where a linear program would be too large.

The fit that drifts shows which rows go to a limit. Its difference from the fit of the other rows
is then the direction, which is checked on them all.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.fitting.separation.means import fitted_exactly, sides_of
from glmnet_bridge.linalg.directions import LEAST_SHIFT, displacement
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.objective import Status

_NOTHING = 1e-9  # a row's deviance


def unfitted_rows(rows: Observations, family: Family, found: Estimate, left: Mask) -> Mask | None:
    """Mark those of the rows `left` that a drifting fit has not taken to a limit, if it has any."""
    is_regular = found.status is Status.CONVERGED and found.deviance > _NOTHING * rows.n_rows
    if is_regular or not (isinstance(family, ExponentialFamily) and family.separation_kind):
        return None
    exact = left & fitted_exactly(rows, family, found.basis.to_original(found.coefs), _NOTHING)
    if (exact == left).all():
        raise DataError(
            "Separation: the terms and the absorbed effects fit every row exactly, so no "
            "coefficient has a finite estimate. Drop the terms concerned, or absorb larger groups."
        )
    return left & ~exact if exact.any() else None


def at_limit(
    rows: Observations, family: Family, drifted: Estimate, rest: Estimate, left: Mask, kept: Mask
) -> Estimate | None:
    """Return the fit of the `rest` of the rows with its separation, if there is truly one."""
    assert isinstance(family, ExponentialFamily)
    before, after = (each.basis.to_original(each.coefs) for each in (drifted, rest))
    direction, sizes = before - after, np.ones(len(before))
    for position, values in rows.design.dense:
        sizes[position] = 1 if values is None else np.abs(rows.design.used(values)).max()
    direction[np.abs(direction) * sizes < LEAST_SHIFT / 10] = 0
    shifts = displacement(rows.design, direction)
    moves = np.abs(shifts) > LEAST_SHIFT
    is_outward = shifts * sides_of(rows, family) >= 1
    if (moves & (kept | (left & ~is_outward))).any() or not (moves & left).any():
        return None
    if drifted.separation is not None:  # whose levels must keep their own rows' direction
        direction += (np.abs(shifts).max() + 1) * drifted.separation.direction
    undetermined = np.setdiff1d(rest.aliased_columns, drifted.aliased_columns)
    lost, n_rows = np.union1d(np.flatnonzero(direction), undetermined), (moves | ~left).sum()
    return replace(
        rest,
        separation=Separation(direction, lost, int(n_rows)),
        aliased_columns=drifted.aliased_columns,
        alias_probe=drifted.alias_probe,
    )
