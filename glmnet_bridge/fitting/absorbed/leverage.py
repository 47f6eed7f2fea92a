"""How much of each row's own noise the absorbed effects take up.

With Sₗ the information on the effects of level l, a row's linear predictors have the variance

    V = Σ Sₗ⁻¹, over the row's level in each grouping,

and its leverage is tr(VW). That is exact for one grouping. For several it is the leading term when
each has many levels (Fernández-Val and Weidner 2016). A grouping counts only for the share of its
levels that larger groupings do not determine.

Matrices for each row or level have the shape (predictors, predictors, rows or levels).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.absorbed.effects import AbsorbedLevels
from glmnet_bridge.linalg.absorption import connected_sets
from glmnet_bridge.linalg.crossed import Levels

_SINGULAR = 1e-10  # an eigenvalue of a level's information, as a share of its largest


@dataclass(frozen=True, eq=False)
class CountedGrouping:
    """A grouping of the informative rows, and the `share` of its effects that are not redundant."""

    codes: Indices
    n_levels: int
    share: float

    @cached_property
    def n_effects(self) -> float:
        return self.share * np.count_nonzero(np.bincount(self.codes))

    def sums(self, by_row: Floats) -> Floats:
        """Add up a value or a matrix within each level."""
        entries = by_row.reshape(-1, len(self.codes))
        sums = [np.bincount(self.codes, entry, self.n_levels) for entry in entries]
        return np.reshape(sums, (*by_row.shape[:-1], self.n_levels))

    def inverse_information(self, weights: Floats) -> Floats:
        """Return the pseudo-inverse of each Sₗ, given each row's W."""
        information = self.sums(weights)
        if len(information) == 1:
            return np.divide(1, information, np.zeros(information.shape), where=information > 0)
        return np.asarray(np.linalg.pinv(information.T, _SINGULAR, hermitian=True).T, np.float64)


def counted_groupings(absorbed: AbsorbedLevels) -> list[CountedGrouping]:
    """Return the groupings of the informative rows, the largest first."""
    groupings = sorted(absorbed.groupings, key=lambda levels: -len(np.unique(levels.codes)))
    return [
        CountedGrouping(levels.codes, levels.size, _free_share(levels, groupings[:at]))
        for at, levels in enumerate(groupings)
    ]


def _free_share(levels: Levels, larger: list[Levels]) -> float:
    """A grouping loses an effect for each set of its levels that a larger one connects."""
    present = np.unique(levels.codes)
    losses = (len(np.unique(connected_sets(other, levels)[1][present])) for other in larger)
    return 1 - max(losses, default=0) / len(present)


def leverages(groupings: list[CountedGrouping], weights: Floats) -> Floats:
    """Return each row's leverage, given the working weights of one linear predictor."""
    variances = np.zeros(len(weights))
    for grouping in groupings:
        inverse = grouping.inverse_information(weights[None, None])[0, 0]
        variances += grouping.share * inverse[grouping.codes]
    return variances * weights
