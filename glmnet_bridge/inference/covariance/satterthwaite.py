"""Satterthwaite's degrees of freedom for the fixed effects of a mixed model.

A contrast c has the estimated variance v = c V cᵀ. Taken as a multiple of chi-squared, v has
2 v² / Var(v) degrees of freedom, and Var(v) follows by the delta method from the errors of the
variance parameters (Giesbrecht and Burns 1985).

If random effects enter a contrast, its error is its regression on those of the fixed effects, plus
an independent remainder. The first has the degrees of freedom above, and the remainder the
residual's. With few large groups, most of the error in a group's effect is that of the intercept.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.inference.covariance.absorbed_df import AbsorbedDf
from glmnet_bridge.inference.covariance.reference import Reference
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.linalg.design import Design

_AS_NORMAL = 1e6  # degrees of freedom, beyond which they are only rounding
# A sum of squares has at least one. The delta method gives less where the likelihood of a variance
# is flat, and t's quantiles then run into the billions.
_LEAST_DF = 1.0


class Satterthwaite(NamedTuple):
    """A covariance, then its change with each independent error of the estimated variances.

    They are among the fixed coefficients, which have these `places` among all the parameters.
    `covariance` is that of them all. Without it, contrasts of random effects have NaN.
    `absorbed` is the rule for contrasts of any absorbed effects.
    """

    sensitivities: Floats
    places: Indices
    covariance: Covariance | None = None
    residual_df: float = math.inf
    absorbed: AbsorbedDf | None = None

    def each(self, contrasts: Floats) -> Floats:
        """Return each contrast's degrees of freedom."""
        is_fixed = self._is_fixed(contrasts)
        dfs = np.where(is_fixed, self._of(contrasts[:, self.places]), np.nan)
        if self.covariance is not None and not is_fixed.all():
            others = contrasts[~is_fixed]
            dfs[~is_fixed] = self.of_products(others.__matmul__, self.covariance.variances(others))
        if self.absorbed is not None:
            at = np.flatnonzero(~is_fixed & self.absorbed.applies_to(contrasts))
            if len(at):
                dfs[at] = self.absorbed.each(contrasts[at])
        return dfs

    def of_products(self, times: Callable[[Floats], Floats], variances: Floats) -> Floats:
        """Do as `each` does, for contrasts that are known by their products with any matrix."""
        assert self.covariance is not None
        with_fixed = np.nan_to_num(self.covariance.columns(self.places))
        among_fixed = with_fixed[self.places]
        sds = np.sqrt(np.where(among_fixed.diagonal() > 0, among_fixed.diagonal(), 1))
        covariances = times(with_fixed) / sds
        correlations = among_fixed / np.outer(sds, sds)
        regression = covariances @ np.linalg.pinv(correlations, hermitian=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = np.clip((regression * covariances).sum(axis=1) / variances, 0, 1)
            of_fixed = shares**2 / self._of(regression / sds)
            return 1 / (of_fixed + (1 - shares) ** 2 / self.residual_df)

    def of_rows(self, design: Design) -> Floats:
        """Return `each` for the rows of a design, without forming its random columns."""
        units = np.zeros((len(self.places), design.n_columns))
        units[np.arange(len(self.places)), self.places] = 1
        # Arbitrary coefficients for the random columns show which rows have any.
        probe = (2 + np.sin(np.arange(design.n_columns))) * ~units.any(axis=0)
        is_fixed = design.matvec(probe) == 0
        dfs = np.full(design.n_rows, np.nan)
        if is_fixed.any():
            dfs[is_fixed] = self._of(design.matvec(units)[is_fixed])
        if isinstance(self.covariance, CrossedCovariance) and not is_fixed.all():
            variances = self.covariance.of_rows(design)
            with_effects = self.of_products(lambda matrix: design.matvec(matrix.T), variances)
            dfs = np.where(is_fixed, dfs, with_effects)
        return dfs

    def joint(self, contrasts: Floats) -> Reference:
        """Return the denominator df of an F test, by matching its mean (Fai and Cornelius 1996)."""
        if not self._is_fixed(contrasts).all():
            return Reference(np.nan)
        rows = contrasts[:, self.places]
        _, axes = np.linalg.eigh(rows @ self.sensitivities[0] @ rows.T)
        dfs = self._of(axes.T @ rows)
        if len(dfs) == 1 or not (dfs > 2).all() or np.isinf(dfs).all():
            return Reference(float(dfs.min()))
        excess = float(np.sum(2 / (dfs - 2)))  # of the statistic's mean, over chi-squared's
        return Reference(2 + 2 * len(dfs) / excess)

    def n_sharing(self, contrasts: Floats) -> float:
        """Count the coefficients that draw on the same source of variation as some contrasts.

        Those are the ones whose variances change in step with the contrasts'. For a contrast
        between groups, they are all the coefficients that only the groups inform.
        """
        rows = contrasts[:, self.places]
        of_all = _relative_changes(self.sensitivities)
        of_contrasts = _relative_changes(rows @ self.sensitivities @ rows.T) / len(rows)
        if not of_contrasts.any():
            return 0.0
        return max(float(of_all @ of_contrasts / (of_contrasts @ of_contrasts)), 0.0)

    def _of(self, rows: Floats) -> Floats:
        variances, *changes = (
            (rows @ sensitivity * rows).sum(axis=1) for sensitivity in self.sensitivities
        )
        squares = np.sum(np.square(changes), axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            dfs = np.maximum(2 * variances**2 / squares, _LEAST_DF)
        is_known = (squares == 0) | ((dfs > _AS_NORMAL) & ~self.sensitivities[1].any())
        return np.where(is_known, np.inf, dfs)

    def _is_fixed(self, contrasts: Floats) -> Mask:
        """Mark the contrasts that random effects enter only by rounding."""
        sizes = np.abs(contrasts)
        of_fixed = sizes[:, self.places].sum(axis=1)
        return sizes.sum(axis=1) - of_fixed <= 1e-6 * of_fixed


def _relative_changes(sensitivities: Floats) -> Floats:
    """Return the change in the log-determinant of a covariance with each independent error."""
    inverse = np.linalg.pinv(sensitivities[0], hermitian=True)
    return (inverse * sensitivities[1:]).sum(axis=(1, 2))
