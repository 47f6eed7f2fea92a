"""A GLM's coefficients with their covariance, and Wald tests of them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.families import Link
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula.constraints import Hypothesis, read_constraints
from glmnet_bridge.inference import hypotheses
from glmnet_bridge.inference.satterthwaite import Satterthwaite
from glmnet_bridge.inference.submodels import Submodel
from glmnet_bridge.linalg.covariance import Covariance, require_dense


@dataclass(frozen=True, eq=False)
class Coefficients:
    """`covariance` is of the working coefficients. `df` is that of t, or infinite for z.

    The `names` are those of the first `n_parametric` columns in each linear predictor. The others
    belong to smooths or random effects, and are not shown. With `satterthwaite`, each test has
    degrees of freedom of its own.
    """

    names: tuple[str, ...]
    estimate: Estimate
    covariance: Covariance
    df: float
    n_parametric: int
    satterthwaite: Satterthwaite | None = None

    @cached_property
    def shown(self) -> Indices:
        return self.estimate.positions(np.arange(self.n_parametric))

    @cached_property
    def errors(self) -> Floats:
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
        return self.estimate.params()[self.shown]

    def matrix(self) -> Floats:
        matrix = self.covariance.to_original(self.estimate.basis).block(self.shown)
        lost = ~np.isfinite(self.params())
        matrix[lost] = matrix[:, lost] = np.nan
        return matrix

    def contrasts(self, hypothesis: Hypothesis, link: Link) -> hypotheses.Contrasts:
        rows, values = read_constraints(hypothesis, self.names)
        functions, void = self._combinations(rows), np.where(self._estimable(rows), 0.0, np.nan)
        labels = (hypotheses.describe(*each, self.names) for each in zip(rows, values, strict=True))
        estimates, errors = functions.estimates() + void, functions.errors() + void
        return hypotheses.Contrasts(
            tuple(labels), estimates, errors, values, self._dfs_of(rows), link
        )

    def joint_test(self, hypothesis: Hypothesis, use_f: bool) -> hypotheses.JointTest:
        if use_f and self.df == math.inf:
            raise ValueError("use_f=True needs a family whose dispersion is estimated.")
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
        width, n_sets = self.n_parametric, len(self.estimate.linear.free)
        dropped = block_diag(*[np.delete(np.eye(width), columns, axis=0)] * n_sets)
        rise = np.nan if dropped[:, ~np.isfinite(self.params())].any() else 0.0
        if len(dropped) and rise == 0:
            rise = hypotheses.wald_statistic(self._combinations(dropped), np.zeros(len(dropped)))
        return Submodel(rise, len(columns) * n_sets)

    def _estimable(self, rows: Floats) -> Mask:
        """Mark the linear functions of the coefficients that have a finite estimate."""
        separation, rows = self.estimate.separation, self._widened(rows)
        unaliased = np.count_nonzero(rows[:, self.estimate.aliased], axis=1) == 0
        return unaliased if separation is None else unaliased & separation.spares(rows)

    def _widened(self, rows: Floats) -> Floats:
        if self.n_parametric == self.estimate.basis.n_columns:
            return rows
        wide = np.zeros((len(rows), self.estimate.basis.n_columns * len(self.estimate.linear.free)))
        wide[:, self.shown] = rows
        return wide

    def _combinations(self, rows: Floats) -> hypotheses.Combinations:
        working = self.estimate.basis.to_working_rows(self._widened(rows))
        return hypotheses.Combinations(working, self.estimate.coefs, self.covariance)
