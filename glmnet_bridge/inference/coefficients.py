"""A GLM's coefficients with their covariance, and Wald tests of them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import Restated
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula.constraints import Hypothesis, read_constraints
from glmnet_bridge.inference.covariance.satterthwaite import Satterthwaite
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.tests import hypotheses
from glmnet_bridge.inference.tests.submodels import Submodel
from glmnet_bridge.linalg.covariance import Covariance, require_dense, valid_variances


@dataclass(frozen=True, eq=False)
class Coefficients:
    """`covariance` is of the working coefficients. `df` is that of t, or infinite for z.

    The `names` are those of the first `n_parametric` columns in each linear predictor. The others
    belong to smooths or random effects, and are not shown. With `satterthwaite`, each test has
    degrees of freedom of its own. If the `family` restates the coefficients, as thresholds, the
    names are of what it makes of them, and errors are by the delta method.
    """

    names: tuple[str, ...]
    estimate: Estimate
    covariance: Covariance
    df: float
    n_parametric: int
    satterthwaite: Satterthwaite | None = None
    family: Family | None = None

    @cached_property
    def shown(self) -> Indices:
        return self.estimate.positions(np.arange(self.n_parametric))

    @cached_property
    def errors(self) -> Floats:
        if self._restated is not None:
            return np.sqrt(valid_variances(self.matrix().diagonal()))
        return self.estimate.errors(self.covariance)[self.shown]

    @cached_property
    def dfs(self) -> Floats | float:
        return self.df if self.satterthwaite is None else self._dfs_of(np.eye(len(self.names)))

    def joint_df(self, rows: Floats) -> float:
        if self.satterthwaite is None:
            return self.df
        return self.satterthwaite.joint(self._combinations(rows).rows)

    def _dfs_of(self, rows: Floats) -> Floats | float:
        if self.satterthwaite is None:
            return self.df
        return self.satterthwaite.each(self._combinations(rows).rows)

    def params(self) -> Floats:
        return shown_params(self.estimate, self.shown, self.family)

    def matrix(self) -> Floats:
        matrix = self.covariance.to_original(self.estimate.basis).block(self.shown)
        if self._restated is not None:
            matrix = self._restated.jacobian @ matrix @ self._restated.jacobian.T
        lost = ~np.isfinite(self.params())
        matrix[lost] = matrix[:, lost] = np.nan
        return matrix

    def contrasts(self, hypothesis: Hypothesis, scale: CoefficientScale) -> hypotheses.Contrasts:
        rows, values = read_constraints(hypothesis, self.names)
        functions, void = self._combinations(rows), np.where(self._estimable(rows), 0.0, np.nan)
        labels = (hypotheses.describe(*each, self.names) for each in zip(rows, values, strict=True))
        estimates, errors = functions.estimates() + void, functions.errors() + void
        return hypotheses.Contrasts(
            tuple(labels), estimates, errors, values, self._dfs_of(rows), scale
        )

    def joint_test(self, hypothesis: Hypothesis, use_f: bool) -> hypotheses.JointTest:
        if use_f and self.df == math.inf:
            raise ValueError(
                "use_f=True needs a family whose dispersion is estimated, or use_t=True."
            )
        rows, values = hypotheses.independent_constraints(*read_constraints(hypothesis, self.names))
        involved = rows[~self._estimable(rows)].any(axis=0)
        if len(lost := np.flatnonzero(involved & ~np.isfinite(self.params()))):
            raise DataError(
                f"There is no finite estimate of {listed(self.names[j] for j in lost)}, so no "
                "Wald test. Leave that out of the hypothesis, or use a likelihood-ratio test."
            )
        statistic, df = hypotheses.wald_statistic(self._combinations(rows), values), len(rows)
        if use_f:
            return hypotheses.JointTest("Wald test", statistic / df, df, self.joint_df(rows))
        return hypotheses.JointTest("Wald test", statistic, df)

    def submodel(self, columns: Indices) -> Submodel:
        """In place of a refit of some columns, give the rise in deviance that Wald implies."""
        require_dense(len(self.names), "Pass test='lr'.")
        dropped = self.zero_constraints(np.setdiff1d(np.arange(self.n_parametric), columns))
        rise = np.nan if dropped[:, ~np.isfinite(self.params())].any() else 0.0
        if len(dropped) and rise == 0:
            rise = hypotheses.wald_statistic(self._combinations(dropped), np.zeros(len(dropped)))
        return Submodel(rise, len(columns) * self.estimate.linear.n_sets)

    def zero_constraints(self, columns: Indices) -> Floats:
        """Return the hypothesis that some columns have no part in any linear predictor."""
        return self.in_every_predictor(1.0 * (columns[:, None] == np.arange(self.n_parametric)))

    def in_every_predictor(self, rows: Floats) -> Floats:
        """Turn constraints on the columns' slopes into ones on the coefficients shown."""
        rows = block_diag(*[rows] * self.estimate.linear.n_sets)
        # A family that restates its coefficients only moves the slopes to other places.
        return rows if self._restated is None else rows @ (self._restated.jacobian.T != 0)

    def _estimable(self, rows: Floats) -> Mask:
        """Mark the linear functions of the coefficients that have a finite estimate."""
        separation, rows = self.estimate.separation, self._widened(rows)
        unaliased = np.count_nonzero(rows[:, self.estimate.aliased], axis=1) == 0
        if separation is None:
            return unaliased & ~rows[:, self.estimate.separated].any(axis=1)
        return unaliased & separation.spares(rows)

    @cached_property
    def _own(self) -> Floats:
        return self.estimate.basis.to_original(self.estimate.coefs)[self.shown]

    @cached_property
    def _restated(self) -> Restated | None:
        if self.family is None or not self.family.has_own_columns:
            return None
        return self.family.shown_coefficients(self._own)

    def _widened(self, rows: Floats) -> Floats:
        """Turn functions of the coefficients shown into functions of all the design's own."""
        if self._restated is not None:
            rows = rows @ self._restated.jacobian
        if self.n_parametric == self.estimate.basis.n_columns:
            return rows
        wide = np.zeros((len(rows), self.estimate.basis.n_columns * self.estimate.linear.n_sets))
        wide[:, self.shown] = rows
        return wide

    def _combinations(self, rows: Floats) -> hypotheses.Combinations:
        working = self.estimate.basis.to_working_rows(self._widened(rows))
        found = hypotheses.Combinations(working, self.estimate.coefs, self.covariance)
        if self._restated is None:
            return found
        values, jacobian = self._restated
        return found._replace(shift=rows @ (values - jacobian @ self._own))


def shown_params(estimate: Estimate, shown: Indices, family: Family | None) -> Floats:
    """Return the coefficients at some positions, as the family would have them shown."""
    params = estimate.params()[shown]
    if family is None or not family.has_own_columns:
        return params
    restated = family.shown_coefficients(estimate.basis.to_original(estimate.coefs)[shown])
    return params if restated is None else restated.with_lost(params)
