"""Judging and blending models by their linear predictors on rows that they did not see.

With ηₐ the held-out linear predictors of candidate a, and D the deviance, the blend's weights solve

    minimise D(Σₐ wₐ ηₐ),    with wₐ ≥ 0 and Σₐ wₐ = 1.

See Breiman (1996), "Stacked regressions", Machine Learning 24.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.observations import Observations

_LEAST_WEIGHT = 0.03  # below which a candidate is not worth its time in every prediction


class Judge(NamedTuple):
    """The held-out rows of some folds. A candidate is its linear predictors on each of them."""

    folds: Sequence[Observations]
    family: Family

    def deviance(self, candidate: Sequence[Floats]) -> float:
        """Return a candidate's mean held-out deviance for each observation."""
        total = self._deviances(candidate).sum()
        return math.inf if math.isnan(total) else float(total / self.nobs)

    def error(self, candidate: Sequence[Floats], other: Sequence[Floats]) -> float:
        """Return the standard error of the difference in mean deviance, by any clusters or sets."""
        counts = self._counts
        with np.errstate(over="ignore", invalid="ignore"):
            differences = self._deviances(candidate) - self._deviances(other)
            differences -= counts * differences.sum() / counts.sum()
            if self.folds[0].units is None:
                return math.sqrt(np.sum(differences**2 / counts)) / counts.sum()
            clusters = np.concatenate([np.asarray(rows.units) for rows in self.folds])
            return float(np.linalg.norm(np.bincount(clusters, differences))) / counts.sum()

    def best_weights(self, candidates: Sequence[Sequence[Floats]]) -> Floats:
        """Return the weights, not negative and summing to 1, whose blend has the least deviance."""
        from scipy.optimize import minimize

        deviances = np.array([self.deviance(candidate) for candidate in candidates])
        lowest = deviances.min()
        best_alone = np.eye(len(deviances))[deviances.argmin()]
        usable = np.isfinite(deviances)
        if usable.sum() < 2:
            return best_alone
        lead = np.sort(deviances)[1] - lowest
        if lead == 0:
            return best_alone
        # SLSQP's tolerance is absolute, so measure gains against the winner's lead.
        scale = min(lead, abs(lowest) or 1.0)
        result = minimize(
            lambda weights: (self.deviance(blended(candidates, weights)) - lowest) / scale,
            best_alone,
            method="SLSQP",
            bounds=[(0, 1 if is_usable else 0) for is_usable in usable],
            constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
            options={"ftol": 1e-4, "eps": 1e-5},
        )
        # A search that fails may end anywhere, so judge the weights themselves and not its report.
        weights = np.where(result.x >= _LEAST_WEIGHT, result.x, 0.0)
        if not 0 < weights.sum() < math.inf:
            return best_alone
        weights /= weights.sum()
        return weights if self.deviance(blended(candidates, weights)) < lowest else best_alone

    @property
    def nobs(self) -> float:
        return float(self._counts.sum())

    @property
    def _counts(self) -> Floats:
        return np.concatenate([rows.frequencies_or_ones() for rows in self.folds])

    def _deviances(self, candidate: Sequence[Floats]) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            by_fold = (
                self.family.joint_likelihood.evaluate(eta, rows.response, Curvature.NONE)
                for rows, eta in zip(self.folds, candidate, strict=True)
            )
            return np.concatenate([terms.deviance for terms in by_fold])


def blended(candidates: Sequence[Sequence[Floats]], weights: Floats) -> list[Floats]:
    """Return Σₐ wₐ ηₐ on each fold. A candidate of no weight is left out, as it may be infinite."""
    used = [(weight, etas) for weight, etas in zip(weights, candidates, strict=True) if weight]
    n_folds = len(candidates[0])
    return [np.sum([weight * etas[k] for weight, etas in used], axis=0) for k in range(n_folds)]
