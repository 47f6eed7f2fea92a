"""The first stage of a penalised fit: maximum likelihood in the columns that have no penalty.

A penalty keeps its own coefficients finite and determined. So only the unpenalised columns and the
absorbed effects can be aliased or separated, and this fit settles both for the whole model. It also
gives the working columns, and the point from which the search for the penalties starts.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.fit import AbsorbedFit, fit_absorbed
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.glm import QUIETLY, estimate_glm
from glmnet_bridge.fitting.problem import owners_of, sample_of
from glmnet_bridge.fitting.separation.classes import without_rivals
from glmnet_bridge.fitting.separation.drift import limits_of, stabilising_ridge_of
from glmnet_bridge.fitting.separation.means import unseparated
from glmnet_bridge.fitting.terms import Terms
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.directions import drift
from glmnet_bridge.linalg.observations import Dataset, Observations, select_columns
from glmnet_bridge.solvers.control import Control, method_for
from glmnet_bridge.solvers.objective import Status


@dataclass(frozen=True, eq=False)
class Unpenalised:
    """The unpenalised fit, and what it leaves to the penalised one.

    Attributes
    ----------
    estimate : Estimate
        Of all the design's columns. The penalised ones have coefficients of zero.
    rows : Dataset
        The rows that any separation leaves, in the working fixed columns of `basis`.
    columns : array of int
        The design's own column for each column of `basis`.
    coefs : array
        The working fixed coefficients. The next three have a value for each.
    held : array
        1 for a coefficient that a separation among classes leaves undetermined, otherwise 0. It
        serves as a ridge, which holds those coefficients at zero.
    stabilising_ridge : array
        The tiny ridge that would keep coefficients finite, in a family where they may drift to
        infinity (see `separation.drift`).
    may_drift : array of bool
        The coefficients that need that ridge.
    is_large : bool
        Whether the rows are so many that it pays to start from a sample.
    sample : Dataset or None
        That sample, if it can estimate every column.
    absorbed : AbsorbedFit or None
        Set if the model has absorbed effects.
    """

    estimate: Estimate
    family: Family
    rows: Dataset
    basis: Basis
    columns: Indices
    coefs: Floats
    held: Floats
    stabilising_ridge: Floats
    may_drift: Mask
    is_large: bool = False
    sample: Dataset | None = None
    absorbed: AbsorbedFit | None = None

    @property
    def drift_ridge(self) -> Floats:
        return self.stabilising_ridge * self.may_drift

    @property
    def places(self) -> Indices:
        """The index of each of `coefs` in `estimate.coefs`, which also has the grouped effects."""
        return self.estimate.working_positions(self.columns[self.basis.kept])

    def on_working(self, functions: Floats) -> Floats:
        """Return rows L over the fixed columns, such as constraints, as rows LT over `coefs`.

        T is the change of `basis`. With several sets of coefficients, each gets a copy of the rows.
        """
        working = functions[:, self.columns]
        if len(self.columns):  # there are none if the only one was an absorbed intercept
            working = self.basis.to_working_rows(working)
        n_sets = self.estimate.linear.n_sets
        return working if n_sets == 1 else block_diag(*[working] * n_sets)

    def used(self, all_rows: Observations) -> Indices | None:
        """Return the indices of `rows` in `all_rows`, or None if separation removes no row."""
        if self.absorbed is not None:
            return self.absorbed.problem.used
        separation = self.estimate.separation
        if separation is None or separation.direction.ndim > 1:
            return None
        return np.flatnonzero(drift(all_rows.design, separation.direction) == 0)

    def starting_from(self, eta: Floats, all_rows: Observations) -> "Unpenalised":
        """Make some linear predictors of all the rows the offset, with coefficients of zero."""
        assert isinstance(self.rows, Observations)
        used = self.used(all_rows)
        rows = replace(self.rows, offset=eta if used is None else eta[used])
        return replace(self, rows=rows, coefs=np.zeros(len(self.coefs)))

    def limits(self, coefs: Floats, inverse: Covariance) -> Floats | None:
        """Return `Estimate.limits`, from a penalised fit's `coefs` and their covariance.

        That is 0 for each finite coefficient, and ±∞ or NaN for one that drifts. It is None if all
        are finite.
        """
        if self.absorbed is not None:
            return self.absorbed.problem.limits(coefs, inverse, self.drift_ridge)
        limits = limits_of(self.rows, self.basis, coefs, inverse, self.drift_ridge)
        if limits is None:
            return None
        return np.pad(limits, (0, self.estimate.basis.n_columns - len(self.columns)))


def fit_unpenalised(data: Dataset, terms: Terms, family: Family) -> Unpenalised:
    """Fit the fixed columns that have no penalty, and any absorbed effects."""
    if terms.absorbed:
        assert isinstance(data, Observations)
        base = _with_absorbed_effects(data, terms, family)
    else:
        base = _without_absorbed_effects(data, terms, family)
    if base.stabilising_ridge.any():
        return replace(base, may_drift=_may_drift(base))
    return base


def _control_for(family: Family) -> Control:
    return replace(QUIETLY, method=method_for(family.rough_kind))


def _with_absorbed_effects(rows: Observations, terms: Terms, family: Family) -> Unpenalised:
    fit = fit_absorbed(rows, terms, family, _control_for(family))
    problem = fit.problem
    assert problem.rows.design.basis is not None
    return Unpenalised(
        estimate=fit.estimate,
        family=fit.family,
        rows=problem.rows,
        basis=problem.rows.design.basis,
        columns=problem.columns,
        coefs=fit.coefs,
        held=np.zeros(len(fit.coefs)),
        stabilising_ridge=fit.stabilising_ridge,
        may_drift=np.ones(len(fit.coefs), bool),
        absorbed=fit,
    )


def _without_absorbed_effects(data: Dataset, terms: Terms, family: Family) -> Unpenalised:
    free = terms.unpenalised_columns()
    if not (len(free) or family.joint_likelihood.is_relative):
        raise DataError("Every column of this model is penalised. Add the intercept.")
    fixed = np.arange(terms.n_fixed)
    if terms.random:
        data = data.apply(select_columns, fixed)

    def glm_of(rows: Dataset) -> tuple[Estimate, Family]:
        rows = rows.apply(select_columns, free)
        return estimate_glm(rows, len(free), terms.intercept, family, _control_for(family))

    # A sample cannot show that the other rows' means are feasible.
    sample = None if has_edges(family) else sample_of(data, terms.n_fixed)
    is_large = sample is not None
    glm, fitted_family = glm_of(sample or data)
    if is_large and not _is_regular(glm):
        sample = None
        glm, fitted_family = glm_of(data)
    of_fixed = _embedded(glm, free, terms.n_fixed)
    basis = of_fixed.basis

    held = np.zeros(len(of_fixed.coefs))
    if (separation := of_fixed.separation) is not None:
        # Rule out the classes that a separation excludes, or drop the rows that it fits exactly.
        remainder_of = without_rivals if separation.direction.ndim > 1 else unseparated
        data = data.apply(remainder_of, separation.direction)
        undetermined = 1.0 * (glm.inverse_information.diagonal() == 0)
        held = _widened(undetermined, glm.basis, free, basis)
        if not data.n_rows or undetermined.all():
            raise DataError(
                "Separation: straight lines and factors already fit every row exactly, so there is "
                "nothing left to smooth or to vary by group. Drop the terms concerned, or fit a "
                "GLM with firth=True."
            )
    stabilising_ridge = np.zeros(len(held))
    if family.separation_kind == "by drifting":
        free_rows = data.apply(select_columns, free).rebased(glm.basis)
        stabilising_ridge = _widened(
            stabilising_ridge_of(free_rows, family, len(glm.coefs)), glm.basis, free, basis
        )
    return Unpenalised(
        estimate=_embedded(of_fixed, fixed, terms.n_columns) if terms.random else of_fixed,
        family=fitted_family,
        rows=data.rebased(basis),
        basis=basis,
        columns=fixed,
        coefs=of_fixed.coefs,
        held=held,
        stabilising_ridge=stabilising_ridge,
        may_drift=np.ones(len(held), bool),
        is_large=is_large,
        sample=sample and sample.rebased(basis),
    )


def _may_drift(base: Unpenalised) -> Mask:
    """Mark the working coefficients that drift already, or may do beside penalised terms.

    A smooth or a random effect may explain all the excess zeros or overdispersion, which sends the
    coefficients of a later linear predictor to infinity. It cannot separate the first linear
    predictor, whose coefficients are therefore marked only if they drift already. Otherwise one
    outlying covariate value could give them so vast a variance that they would seem to drift.
    """
    owners = owners_of(base.rows)
    if owners is None:
        return base.may_drift
    if base.estimate.limits is None:
        return owners != 0
    return (owners != 0) | (base.estimate.limits[base.columns[base.basis.kept]] != 0)


def _is_regular(estimate: Estimate) -> bool:
    """Say whether a fit converged, with no separation and no aliased column."""
    is_finite = not len(estimate.separated) and estimate.status is Status.CONVERGED
    return is_finite and not len(estimate.aliased_columns)


def _embedded(estimate: Estimate, columns: Indices, n_columns: int) -> Estimate:
    """Return an estimate of some `columns` as one of a wider design, whose others get zero."""

    def padded(values: Floats) -> Floats:
        wide = np.zeros((*values.shape[:-1], n_columns))
        wide[..., columns] = values
        return wide

    basis = estimate.basis.embedded(columns, n_columns)
    separation = estimate.separation
    if separation is not None:
        sets, places = np.divmod(separation.columns, len(columns))
        separation = replace(
            separation,
            direction=padded(separation.direction),
            columns=sets * n_columns + columns[places],
            probe=None if separation.probe is None else padded(separation.probe),
        )
    limits = estimate.limits
    if limits is not None:
        limits = padded(limits.reshape(-1, len(columns))).ravel()
    params = _widened(estimate.coefs, estimate.basis, columns, basis)
    return replace(
        estimate,
        linear=replace(estimate.linear, basis=basis, params=params),
        aliased_columns=columns[estimate.aliased_columns],
        alias_probe=None if estimate.alias_probe is None else padded(estimate.alias_probe),
        separation=separation,
        limits=limits,
    )


def _widened(values: Floats, narrow: Basis, columns: Indices, wide: Basis) -> Floats:
    """Carry a value for each working coefficient over to the wider basis, whose others get zero."""
    sets = values.reshape(-1, len(narrow.kept)) if len(values) else np.empty((1, 0))
    table = np.zeros((len(sets), len(wide.kept)))
    table[:, np.searchsorted(wide.kept, columns[narrow.kept])] = sets
    return table.ravel()
