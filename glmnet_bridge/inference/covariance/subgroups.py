"""The degrees of freedom of a survey's estimates that rest on few of its sampling units.

A design of G units in H strata has G - H degrees of freedom. But a subgroup's mean has only those
of the units that hold its members (Korn and Graubard 1999), and none if there is just one.

A contrast of a regression draws on every unit a little, so its units cannot be counted. Their
effective number is k = ν + 1, with ν the degrees of freedom that `cluster_df` gives it. Strata cost
those units the same share as they cost the design, which leaves

    min(ν, k (G - H) / G).

Nearly every contrast has somewhat fewer than the design's by this measure. The design's are kept
unless an interval on them would cover materially less than it claims.
"""

import math
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.covariance.cluster_df import ClusterRule
from glmnet_bridge.inference.covariance.reference import Reference
from glmnet_bridge.inference.covariance.robust import Sandwich

_LEAST_COVERAGE = 0.93  # of a 95% interval


@dataclass(frozen=True, eq=False)
class SubgroupDf:
    """Gives a contrast degrees of freedom of its own, or NaN if the design's will do.

    Attributes
    ----------
    units : ClusterRule
        The degrees of freedom that the units would give without strata.
    share : float
        (G - H) / G.
    design_df : float
        Those of the contrasts that draw on the whole design.
    """

    units: ClusterRule
    share: float
    design_df: float

    @classmethod
    def of(cls, sandwich: Sandwich, design_df: float) -> "SubgroupDf | None":
        """Return the rule of a survey's sandwich, or None if no contrast would need it."""
        if sandwich.rule is None or sandwich.n_clusters is None or not design_df > 0:
            return None
        rule = cls(sandwich.rule, sandwich.df / sandwich.n_clusters, design_df)
        [way] = sandwich.rule.ways
        if way.levels is not None:
            return rule
        with np.errstate(divide="ignore"):
            fewest = 1 / np.linalg.eigvalsh(way.concentration)[-1:]
        return None if np.isnan(rule._if_material(fewest)).all() else rule

    @property
    def is_cautious(self) -> bool:
        return self.units.is_cautious

    def each(self, contrasts: Floats) -> Floats:
        return self._if_material(self.units.each(contrasts))

    def joint(self, contrasts: Floats) -> Reference:
        """Take the fewest degrees of freedom of any of the contrasts."""
        dfs = self.each(contrasts)
        return Reference(math.nan if np.isnan(dfs).all() else float(np.nanmin(dfs)))

    def _if_material(self, unstratified: Floats) -> Floats:
        from scipy.special import stdtr, stdtrit

        dfs = np.minimum(unstratified, (unstratified + 1) * self.share)
        coverage = 2 * stdtr(dfs, stdtrit(self.design_df, 0.975)) - 1
        return np.where((dfs == 0) | (coverage < _LEAST_COVERAGE), dfs, np.nan)
