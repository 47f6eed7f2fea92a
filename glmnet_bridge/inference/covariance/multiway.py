"""The covariance under several clusterings at once.

With clusterings G and H, whose crossing is I, the usual estimate is V_G + V_H - V_I (Cameron,
Gelbach and Miller 2011). From few clusters that is often too small, and may be negative. So each
variance is the largest of it, V_G and V_H, and each Wald statistic is the least of the three
(MacKinnon, Nielsen and Webb 2024).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import Covariance


@dataclass(frozen=True, eq=False)
class MultiwayCovariance(Covariance):
    """As a matrix it is `combined`. No variance is less than under any one of the `ways` alone."""

    combined: Covariance
    ways: tuple[Covariance, ...]

    def diagonal(self) -> Floats:
        return largest_variances(self, lambda covariance: covariance.diagonal())

    def variances(self, rows: Floats) -> Floats:
        return largest_variances(self, lambda covariance: covariance.variances(rows))

    def times(self, columns: Floats) -> Floats:
        return self.combined.times(columns)

    def block(self, columns: Indices) -> Floats:
        return self.combined.block(columns)

    def dense(self) -> Floats:
        return self.combined.dense()

    def scaled(self, factor: float) -> "MultiwayCovariance":
        return self._mapped(lambda covariance: covariance.scaled(factor))

    def plus_outer(self, root: Floats) -> "MultiwayCovariance":
        return self._mapped(lambda covariance: covariance.plus_outer(root))

    def to_original(self, basis: Basis) -> "MultiwayCovariance":
        return self._mapped(lambda covariance: covariance.to_original(basis))

    def _mapped(self, change: Callable[[Covariance], Covariance]) -> "MultiwayCovariance":
        return MultiwayCovariance(change(self.combined), tuple(map(change, self.ways)))


def candidates(covariance: Covariance) -> tuple[Covariance, ...]:
    """Return the matrices of which the most cautious decides. Most covariances are just one."""
    if isinstance(covariance, MultiwayCovariance):
        return (covariance.combined, *covariance.ways)
    return (covariance,)


def largest_variances(
    covariance: Covariance, variances_under: Callable[[Covariance], Floats]
) -> Floats:
    """Return the largest of some variances over the `candidates`, leaving out any that is NaN."""
    first, *others = map(variances_under, candidates(covariance))
    return np.fmax.reduce([first, *others]) if others else first
