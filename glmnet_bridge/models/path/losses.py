"""Half the mean deviance, for one mean or for classes: its scores and its curvature."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.estimation.objective import Totals
from glmnet_bridge.estimation.start import typical_mean
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import RowTerms
from glmnet_bridge.families.links import PROBABILITY_LINKS
from glmnet_bridge.families.multinomial import softmax, softmax_terms
from glmnet_bridge.linalg.threads import parallel_map
from glmnet_bridge.models.path.columns import Selection
from glmnet_bridge.solvers.objective import Curvature


class Evaluated(NamedTuple):
    """A loss at one point. Arrays have a row for each output: one, or one for each class."""

    value: float
    scores: Floats  # minus the gradient in the selected columns' coefficients
    residuals: Floats  # minus the gradient in each row's linear predictor
    total_curvature: float


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    """A response with `weights` that sum to 1. Rows held out of a fit have no weight."""

    y: Array
    weights: Floats
    offset: Floats | None

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @property
    def can_separate(self) -> bool:
        """Whether a row's best linear predictor can be infinite."""
        return True

    @abstractmethod
    def row_terms(self, at: slice, eta: Floats) -> tuple[Floats, Floats, float]:
        """Return some rows' deviances and residuals, and their total curvature."""

    @abstractmethod
    def curvature(self, eta: Floats) -> tuple[Floats, Floats | None]:
        """Return c and s, such that a row's curvature is diag(c) - c s', or diag(c) without s."""

    @abstractmethod
    def starts(self) -> list[Floats]:
        """Return intercepts to start from, of which the first that is feasible will do."""

    def linear_predictor(self, selection: Selection, at: slice, spread: Floats) -> Floats:
        eta = selection.combine(at, spread)
        if self.offset is not None:
            eta += self.offset[at]
        return eta

    def evaluate(self, selection: Selection, coefs: Floats) -> Evaluated:
        spread, residuals = selection.spread(coefs), np.empty((len(coefs), len(self.y)))

        def of_chunk(at: slice) -> tuple[float, Floats, float]:
            eta = self.linear_predictor(selection, at, spread)
            deviance, part, curvature = self.row_terms(at, eta)
            residuals[:, at] = part
            return deviance.sum(), selection.correlate(at, part), curvature

        each = parallel_map if len(selection.chunks) > 1 else map
        deviances, sums, curvatures = zip(*each(of_chunk, selection.chunks), strict=True)
        if not math.isfinite(value := sum(deviances) / 2):
            return Evaluated(math.inf, np.zeros(coefs.shape), residuals, math.nan)
        scores = selection.gather(sum(sums[1:], sums[0]))
        return Evaluated(value, scores, residuals, sum(curvatures))

    def gram(self, selection: Selection, eta: Floats, outputs: Indices, places: Indices) -> Floats:
        """Return the curvature of coordinates: the columns at `places`, in those `outputs`."""
        curvature, shares = self.curvature(eta)
        if shares is None:
            return selection.gram(curvature[0])
        gram = np.empty((len(places), len(places)))
        edges = np.searchsorted(outputs, np.arange(self.n_outputs + 1))
        spans = {k: slice(*edges[k : k + 2]) for k in np.unique(outputs).tolist()}
        for (a, down), (b, across) in itertools.combinations_with_replacement(spans.items(), 2):
            whole = selection.gram(curvature[a] * (1 - shares[a] if a == b else shares[b]))
            gram[down, across] = whole[places[down]][:, places[across]] * (1 if a == b else -1)
            gram[across, down] = gram[down, across].T
        return gram


@dataclass(frozen=True, eq=False)
class MeanLoss(Loss):
    family: Family

    @property
    def n_outputs(self) -> int:
        return 1

    @property
    def can_separate(self) -> bool:
        return self.family.link.name in (*PROBABILITY_LINKS, "log")

    def row_terms(self, at: slice, eta: Floats) -> tuple[Floats, Floats, float]:
        terms = self._terms(at, eta[0], Curvature.EXPECTED)
        with np.errstate(over="ignore", invalid="ignore"):  # at an infeasible trial
            return terms.deviance, terms.score[None], terms.curvature.sum()

    def curvature(self, eta: Floats) -> tuple[Floats, None]:
        expected = self._terms(slice(None), eta[0], Curvature.EXPECTED).curvature
        if self.family._is_canonical:
            return expected[None], None
        # Newton's curvature converges faster than Fisher's, but must be kept above zero.
        observed = self._terms(slice(None), eta[0], Curvature.OBSERVED).curvature
        least = 0.01 * np.minimum(expected, np.median(expected[self.weights > 0]))
        return np.maximum(observed, least)[None], None

    def starts(self) -> list[Floats]:
        totals = Totals(len(self.y), 1.0, float(self.weights.dot(self.y)))
        level = self.family.link([typical_mean(self.family, totals)])
        if self.offset is None:
            return [level]
        offset = self.offset[self.weights > 0]
        return [level - each for each in (self.weights @ self.offset, offset.max(), offset.min())]

    def _terms(self, at: slice, eta: Floats, kind: int) -> RowTerms:
        return self.family._row_terms(self.y[at], eta, self.weights[at], kind)


@dataclass(frozen=True, eq=False)
class ClassLoss(Loss):
    n_classes: int

    @property
    def n_outputs(self) -> int:
        return self.n_classes

    def row_terms(self, at: slice, eta: Floats) -> tuple[Floats, Floats, float]:
        deviance, residuals = softmax_terms(eta.T, self.y[at], self.weights[at])
        return deviance, np.ascontiguousarray(residuals.T), 1.0

    def curvature(self, eta: Floats) -> tuple[Floats, Floats]:
        shares = np.ascontiguousarray(softmax(eta.T).T)
        return shares * self.weights, shares

    def starts(self) -> list[Floats]:
        logs = np.log(np.bincount(self.y, self.weights, self.n_classes))
        return [logs - logs[0]]
