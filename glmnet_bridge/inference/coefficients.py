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
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.cluster_df import ClusterRule
from glmnet_bridge.inference.covariance.multiway import candidates
from glmnet_bridge.inference.covariance.reference import Reference
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.tests import hypotheses
from glmnet_bridge.linalg.covariance import Covariance, require_dense, valid_variances

_LEAST_CAUTIOUS_DF = 1  # with fewer, a loaded fit's joint test could find nothing


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The coefficients that users are shown, with the `inference` on the working ones.

    The `names` are those of the first `n_parametric` columns in each linear predictor. The others
    belong to smooths or random effects, and are not shown. If the `family` restates the
    coefficients, as thresholds, the names are of what it makes of them, and standard errors are by
    the delta method. A loaded fit with clusters has `saved_dfs`, one for each coefficient.
    """

    names: tuple[str, ...]
    estimate: Estimate
    inference: Inference
    n_parametric: int
    family: Family | None = None
    saved_dfs: Floats | None = None

    @property
    def covariance(self) -> Covariance:
        """That of the working coefficients."""
        assert self.inference.covariance is not None
        return self.inference.covariance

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
        """Each coefficient's degrees of freedom, or one number if all contrasts share them."""
        if self.saved_dfs is not None:
            return self.saved_dfs
        count = len(self.names)

        def unit_contrasts(batch: slice) -> Floats:
            start, stop, _ = batch.indices(count)
            return self.working_contrasts(np.eye(stop - start, count, start))

        dfs: Floats | float
        if isinstance(self.inference.rule, ClusterRule):
            dfs = self.inference.rule.of_products(self._to_shown)
        else:
            dfs = self.inference.df_of_many(count, unit_contrasts)
        return np.where(np.isfinite(self.params()), dfs, np.nan) if np.ndim(dfs) else dfs

    def working_contrasts(self, rows: Floats) -> Floats:
        """Turn contrasts of the coefficients shown into those that the inference takes."""
        return self.estimate.basis.to_working_rows(self._widened(rows))

    def params(self) -> Floats:
        params = self.estimate.params()[self.shown]
        return params if self._restated is None else self._restated.with_lost(params)

    def matrix(self) -> Floats:
        matrix, *others = map(self._shown_matrix, candidates(self.covariance))
        if others:  # under several clusterings, each variance is the largest of theirs
            np.fill_diagonal(
                matrix, np.max([candidate.diagonal() for candidate in (matrix, *others)], axis=0)
            )
        lost = ~np.isfinite(self.params())
        matrix[lost] = matrix[:, lost] = np.nan
        return matrix

    def contrasts(self, hypothesis: Hypothesis, scale: CoefficientScale) -> hypotheses.Contrasts:
        rows, values = read_constraints(hypothesis, self.names)
        functions = self._combinations(rows)
        void = np.where(self._estimable(rows), 0.0, np.nan)
        labels = (
            hypotheses.describe(row, value, self.names)
            for row, value in zip(rows, values, strict=True)
        )
        estimates = functions.estimates() + void
        errors = functions.errors() + void
        dfs = self.inference.df_of_many(len(rows), lambda batch: functions.rows[batch])
        if self.saved_dfs is not None:
            is_single = np.count_nonzero(rows, axis=1) == 1
            dfs = np.where(is_single, self.saved_dfs[np.abs(rows).argmax(axis=1)], dfs)
        return hypotheses.Contrasts(tuple(labels), estimates, errors, values, dfs, scale)

    def joint_test(self, hypothesis: Hypothesis, use_f: bool) -> hypotheses.JointTest:
        if use_f and not self.inference.uses_t:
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
        functions = self._combinations(rows)
        statistic = hypotheses.wald_statistic(functions, values)
        reference = self._reference(rows, functions) if use_f else Reference(math.inf)
        if reference.df == 0 and self.inference.rule is not None:
            raise DataError(
                "Too few clusters inform these constraints to test them. Test fewer at once, and "
                "none that rests on a single cluster."
            )
        return hypotheses.referred("Wald test", statistic, len(rows), reference)

    def term_test(self, columns: Indices, containing: Indices) -> hypotheses.JointTest:
        """Test a term's `columns` in the model that lacks those of the terms `containing` it.

        The contrasts are the term's coefficients less their regression on those of the containing
        terms, which is what they would be without those terms (Fox and Weisberg 2019).
        """
        require_dense(len(self.names), "Pass test='lr'.")
        return self._adjusted_test(
            self.zero_constraints(columns), self.zero_constraints(containing)
        )

    def slopes_test(self, contrasts: Floats) -> hypotheses.JointTest:
        """Test whether some contrasts of the columns' slopes are zero in every linear predictor."""
        tested = self.in_every_predictor(contrasts)
        return self._adjusted_test(tested, tested[:0])

    def _adjusted_test(self, tested: Floats, others: Floats) -> hypotheses.JointTest:
        involved = tested.any(axis=0) | others.any(axis=0)
        if not (len(tested) and np.isfinite(self.params()[involved]).all()):
            return hypotheses.JointTest(
                "Wald test", math.nan, len(tested), self.inference.default_df
            )
        functions = self._combinations(tested)
        is_clustered = isinstance(self.inference.rule, ClusterRule)
        if len(others):
            # Few clusters would give a noisy regression, and their df are of a fixed contrast.
            covariance = self.estimate.inverse_information if is_clustered else self.covariance
            functions = functions.adjusted_for(self._combinations(others), covariance)
        reference = self._reference(tested + others.any(axis=0), functions)
        if is_clustered and reference.df == 0:
            return hypotheses.referred("Wald test", math.nan, len(tested), reference)
        statistic = hypotheses.wald_statistic(functions, np.zeros(len(tested)))
        return hypotheses.referred("Wald test", statistic, len(tested), reference)

    def _reference(self, rows: Floats, functions: hypotheses.Combinations) -> Reference:
        """Return the reference distribution for `functions` of the coefficients in `rows`."""
        if self.saved_dfs is None:
            return self.inference.reference(functions.rows)
        if np.count_nonzero(rows) == 1:
            return Reference(float(self.saved_dfs[np.abs(rows).argmax()]))
        reference = self.inference.reference(functions.rows)
        if reference.df < _LEAST_CAUTIOUS_DF:
            raise DataError(
                "A saved fit holds nothing by cluster, and this test's degrees of freedom need "
                "them. Give it the rows first, with fit.with_data(data)."
            )
        return reference

    def _to_shown(self, working: Floats) -> Floats:
        """Carry each column of a matrix from the working coefficients to those shown."""
        original = self.estimate.basis.to_original(working)[self.shown]
        return original if self._restated is None else self._restated.jacobian @ original

    def _shown_matrix(self, covariance: Covariance) -> Floats:
        matrix = covariance.to_original(self.estimate.basis).block(self.shown)
        if self._restated is None:
            return matrix
        return self._restated.jacobian @ matrix @ self._restated.jacobian.T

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
        separation = self.estimate.separation
        rows = self._widened(rows)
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
        working = self.working_contrasts(rows)
        combinations = hypotheses.Combinations(working, self.estimate.coefs, self.covariance)
        if self._restated is None:
            return combinations
        values, jacobian = self._restated
        return combinations._replace(shift=rows @ (values - jacobian @ self._own))


def shown_params(estimate: Estimate, shown: Indices, family: Family | None) -> Floats:
    """Return the coefficients at some positions, as the family would have them shown."""
    params = estimate.params()[shown]
    if family is None or not family.has_own_columns:
        return params
    restated = family.shown_coefficients(estimate.basis.to_original(estimate.coefs)[shown])
    return params if restated is None else restated.with_lost(params)
