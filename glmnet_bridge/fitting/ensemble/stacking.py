"""Judging and blending models by their linear predictors on rows that they did not see."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Curvature, Family
from glmnet_bridge.linalg.observations import Observations

_LEAST_WEIGHT = 0.03  # below which a candidate is not worth its time in every prediction


class Judge(NamedTuple):
    """The held-out rows of some folds. A candidate is its linear predictors on each of them."""

    folds: Sequence[Observations]
    family: Family

    def deviance(self, candidate: Sequence[Floats]) -> float:
        """Return the mean for each observation."""
        total = self._deviances(candidate).sum()
        return math.inf if math.isnan(total) else float(total / self.nobs)

    def error(self, candidate: Sequence[Floats], other: Sequence[Floats]) -> float:
        """Return the standard error of the difference in deviance, by any clusters or sets."""
        counts = self._counts
        with np.errstate(over="ignore", invalid="ignore"):
            gaps = self._deviances(candidate) - self._deviances(other)
            gaps -= counts * gaps.sum() / counts.sum()
            if self.folds[0].units is None:
                return math.sqrt(np.sum(gaps**2 / counts)) / counts.sum()
            clusters = np.concatenate([np.asarray(each.units) for each in self.folds])
            return float(np.linalg.norm(np.bincount(clusters, gaps))) / counts.sum()

    def best_weights(self, candidates: Sequence[Sequence[Floats]]) -> Floats:
        """Return the weights, not negative and summing to 1, whose blend has the least deviance."""
        from scipy.optimize import minimize

        alone = np.array([self.deviance(each) for each in candidates])
        start, usable = np.eye(len(alone))[alone.argmin()], np.isfinite(alone)
        if usable.sum() < 2 or not (spread := np.sort(alone)[1] - alone.min()):
            return start
        unit = min(spread, abs(alone.min()) or 1.0)
        found = minimize(
            lambda weights: (self.deviance(blended(candidates, weights)) - alone.min()) / unit,
            start,
            method="SLSQP",
            bounds=[(0, int(each)) for each in usable],
            constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
            options={"ftol": 1e-4, "eps": 1e-5},
        )
        weights = np.where(found.x < _LEAST_WEIGHT, 0, found.x) if found.fun < 0 else start
        return weights / weights.sum()

    @property
    def nobs(self) -> float:
        return float(self._counts.sum())

    @property
    def _counts(self) -> Floats:
        return np.concatenate([each.frequencies_or_ones() for each in self.folds])

    def _deviances(self, candidate: Sequence[Floats]) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            terms = (
                self.family.joint_likelihood.evaluate(eta, rows.response, Curvature.NONE)
                for rows, eta in zip(self.folds, candidate, strict=True)
            )
            return np.concatenate([each.deviance for each in terms])


def blended(candidates: Sequence[Sequence[Floats]], weights: Floats) -> list[Floats]:
    used = [(weight, each) for weight, each in zip(weights, candidates, strict=True) if weight]
    return [np.sum([w * each[k] for w, each in used], axis=0) for k in range(len(candidates[0]))]
