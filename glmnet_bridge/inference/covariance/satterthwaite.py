"""Satterthwaite's degrees of freedom for the fixed effects of a Gaussian mixed model.

A contrast c has the estimated variance v = c V cᵀ. Taken as a multiple of chi-squared, v has
2 v² / Var(v) degrees of freedom, and Var(v) follows by the delta method from the errors of the
variance parameters (Giesbrecht and Burns 1985).
"""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.inference.covariance.reference import Reference


class Satterthwaite(NamedTuple):
    """A covariance, then its change with each independent error of the estimated variances."""

    sensitivities: Floats

    def each(self, contrasts: Floats) -> Floats:
        """Return each contrast's degrees of freedom, or NaN if random effects enter it."""
        rows = contrasts[:, : self.sensitivities.shape[1]]
        variances, *changes = ((rows @ each * rows).sum(axis=1) for each in self.sensitivities)
        with np.errstate(divide="ignore", invalid="ignore"):
            dfs = 2 * variances**2 / np.sum(np.square(changes), axis=0)
        return np.where(self._is_fixed(contrasts), dfs, np.nan)

    def joint(self, contrasts: Floats) -> Reference:
        """Return those of an F test, by matching its mean (Fai and Cornelius 1996)."""
        if not self._is_fixed(contrasts).all():
            return Reference(np.nan)
        rows = contrasts[:, : self.sensitivities.shape[1]]
        _, axes = np.linalg.eigh(rows @ self.sensitivities[0] @ rows.T)
        dfs = self.each(axes.T @ rows)
        if len(dfs) == 1 or not (dfs > 2).all():
            return Reference(float(dfs.min()))
        mean = float((dfs / (dfs - 2)).sum())
        return Reference(2 * mean / (mean - len(dfs)))

    def _is_fixed(self, contrasts: Floats) -> Mask:
        """Mark the contrasts that random effects enter only by rounding."""
        fixed, random = np.hsplit(np.abs(contrasts), [self.sensitivities.shape[1]])
        return random.sum(axis=1) <= 1e-6 * fixed.sum(axis=1)
