"""The GLM of an additive model's unpenalised columns, from which its fit starts.

Only those columns can be aliased or separated, so this settles both for the whole model.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.families.zeros import TwoPart
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.fitting.problem import owners_of, sample_of
from glmnet_bridge.fitting.separation.classes import without_rivals
from glmnet_bridge.fitting.separation.drift import faint_ridge
from glmnet_bridge.fitting.separation.means import unseparated
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.observations import Dataset, select_columns
from glmnet_bridge.solvers.objective import Status


class Unpenalised(NamedTuple):
    """That GLM as an estimate of all the columns, and the rows that it leaves to fit.

    `sample` is a thinned copy of many rows, if that can estimate every column. `held` marks with a
    1 each coefficient that a separation among classes leaves undetermined. `faint` is the
    ridge that would stop any coefficients from drifting, in a family where they may, and
    `may_drift` marks those that need it.
    """

    estimate: Estimate
    family: Family
    data: Dataset
    is_large: bool
    sample: Dataset | None
    held: Floats
    faint: Floats
    may_drift: Mask

    @property
    def drift_ridge(self) -> Floats:
        return self.faint * self.may_drift

    @property
    def ridge(self) -> Floats:
        return self.held + self.drift_ridge


def fit_unpenalised(
    data: Dataset, columns: Indices, n_columns: int, intercept: int | None, family: Family
) -> Unpenalised:
    def glm(rows: Dataset) -> tuple[Estimate, Family]:
        return estimate_glm(rows.apply(select_columns, columns), len(columns), intercept, family)

    if not len(columns):
        raise DataError("Every column of this model is penalised. Add the intercept.")
    # A sample cannot show that the other rows' means are feasible.
    sample = None if has_edges(family) else sample_of(data, n_columns)
    found, fitted = glm(sample or data)
    if (is_large := sample is not None) and not _is_regular(found):
        (found, fitted), sample = glm(data), None
    estimate = embedded(found, columns, n_columns)
    basis, held = estimate.basis, np.zeros(len(estimate.coefs))
    if (separation := estimate.separation) is not None:
        several = separation.direction.ndim > 1
        data = data.apply(without_rivals if several else unseparated, separation.direction)
        undetermined = 1.0 * (found.inverse_information.diagonal() == 0)
        held = _working(undetermined, found.basis, columns, basis)
        if not data.n_rows or undetermined.all():
            raise DataError(
                "Separation: straight lines and factors already fit every row exactly, so there is "
                "nothing left to smooth or to vary by group. Drop the terms concerned, or fit a "
                "GLM with firth=True."
            )
    faint = np.zeros(len(held))
    if family.separation_kind == "by drifting":
        own = data.apply(select_columns, columns).rebased(found.basis)
        faint = _working(faint_ridge(own, len(found.coefs)), found.basis, columns, basis)
    sample = sample and sample.rebased(basis)
    data, may_drift = data.rebased(basis), np.ones(len(held), bool)
    if faint.any() and len(columns) < n_columns:
        may_drift = _may_drift_beside_smooths(estimate, fitted, data)
    return Unpenalised(estimate, fitted, data, is_large, sample, held, faint, may_drift)


def _may_drift_beside_smooths(estimate: Estimate, family: Family, data: Dataset) -> Mask:
    """Mark the working coefficients that drift in the GLM, or that smooths may set drifting.

    A smooth can leave no excess zeros or overdispersion, but it cannot separate the first linear
    predictor. Yet one far value gives that predictor's intercept and line so vast a variance that
    they would look as if it had.
    """
    owners = owners_of(data)
    if owners is None:
        return np.ones(len(estimate.coefs), bool)
    if estimate.limits is None:
        return (owners != 0) & isinstance(family, TwoPart)
    return (owners != 0) | (estimate.limits[estimate.basis.kept] != 0)


def _is_regular(found: Estimate) -> bool:
    is_finite = not len(found.separated) and found.status is Status.CONVERGED
    return is_finite and not len(found.aliased_columns)


def embedded(found: Estimate, columns: Indices, n_columns: int) -> Estimate:
    def widened(values: Floats) -> Floats:
        wide = np.zeros((*values.shape[:-1], n_columns))
        wide[..., columns] = values
        return wide

    basis, separation = found.basis.embedded(columns, n_columns), found.separation
    if separation is not None:
        which, places = np.divmod(separation.columns, len(columns))
        separation = replace(
            separation,
            direction=widened(separation.direction),
            columns=which * n_columns + columns[places],
            probe=None if separation.probe is None else widened(separation.probe),
        )
    params = _working(found.coefs, found.basis, columns, basis)
    return replace(
        found,
        linear=replace(found.linear, basis=basis, params=params),
        aliased_columns=columns[found.aliased_columns],
        alias_probe=None if found.alias_probe is None else widened(found.alias_probe),
        separation=separation,
        limits=None if found.limits is None else widened(found.limits),
    )


def _working(values: Floats, narrow: Basis, columns: Indices, wide: Basis) -> Floats:
    """Carry a value for each working coefficient over to the wider basis, whose others get zero."""
    sets = values.reshape(-1, len(narrow.kept)) if len(values) else np.empty((1, 0))
    table = np.zeros((len(sets), len(wide.kept)))
    table[:, np.searchsorted(wide.kept, columns[narrow.kept])] = sets
    return table.ravel()
