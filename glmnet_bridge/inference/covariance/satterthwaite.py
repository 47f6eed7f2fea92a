"""Satterthwaite's degrees of freedom for the fixed effects of a Gaussian mixed model."""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats


class Satterthwaite(NamedTuple):
    """A covariance, then its change with each independent error of the estimated variances."""

    sensitivities: Floats

    def each(self, rows: Floats) -> Floats:
        """Return the degrees of freedom of each linear function of the working coefficients."""
        rows = rows[:, : self.sensitivities.shape[1]]
        variances, *changes = ((rows @ each * rows).sum(axis=1) for each in self.sensitivities)
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * variances**2 / np.sum(np.square(changes), axis=0)

    def if_fixed(self, row: Floats) -> float:
        """Return those of one function, or NaN if random effects enter it beyond rounding."""
        fixed, random = np.split(np.abs(row), [self.sensitivities.shape[1]])
        is_fixed = random.sum() <= 1e-6 * fixed.sum()
        return float(self.each(row[None])[0]) if is_fixed else np.nan

    def joint(self, rows: Floats) -> float:
        """Return those of an F test, by matching its mean (Fai and Cornelius 1996)."""
        rows = rows[:, : self.sensitivities.shape[1]]
        _, axes = np.linalg.eigh(rows @ self.sensitivities[0] @ rows.T)
        dfs = self.each(axes.T @ rows)
        if len(dfs) == 1 or not (dfs > 2).all():
            return float(dfs.min())
        mean = float((dfs / (dfs - 2)).sum())
        return 2 * mean / (mean - len(dfs))
