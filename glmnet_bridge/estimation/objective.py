"""A GLM's deviance, as a solver sees it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.estimation.observations import Dataset, Observations
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import RowTerms
from glmnet_bridge.linalg.threads import sum_over
from glmnet_bridge.solvers.objective import Curvature, Evaluation


class Loss(Protocol):
    """A family, or anything else that scores rows by their linear predictor."""

    @property
    def _compiled(self) -> Any: ...

    def _row_terms(self, y: Floats, eta: Floats, weights: Floats | None, kind: int) -> RowTerms: ...


def evaluate_part(part: Observations, loss: Loss, coefs: Floats, kind: Curvature) -> Evaluation:
    """Sum a loss and its derivatives over some rows: in one fused pass, if the core knows it."""
    design, compiled, with_gram = part.design, loss._compiled, kind != Curvature.NONE
    if compiled is None:
        terms = loss._row_terms(part.y, part.linear_predictor(coefs), part.weights, kind)
        sums = design.accumulate(terms.score, terms.curvature if with_gram else None)
        return Evaluation(float(terms.deviance.sum()), *sums)

    slots, size = design.slots.spread(coefs), 1 + design.sums_size(with_gram)
    rows = part.y, part.weights, part.offset

    def add_chunk(at: slice) -> Floats:
        sums = np.zeros(size)
        compiled.fused_pass(kind, design.native, at.start, at.stop, *rows, slots, sums)
        return sums

    if len(design.chunks) == 1:
        total = add_chunk(design.chunks[0])
    else:
        with np.errstate(invalid="ignore", over="ignore"):  # the sums of an infeasible trial
            total = sum_over(add_chunk, design.chunks)
    return Evaluation(float(total[0]), *design.unpack(total[1:], with_gram))


class Totals(NamedTuple):
    """Sums that describe a response."""

    nobs: float  # counting frequencies
    weight: float
    weighted_y: float

    @classmethod
    def of(cls, part: Observations) -> "Totals":
        count = part.n_rows if part.frequencies is None else part.frequencies.sum()
        if part.weights is None:
            return cls(count, part.n_rows, float(part.y.sum()))
        return cls(count, float(part.weights.sum()), float(part.weights.dot(part.y)))

    @property
    def mean(self) -> float:
        return self.weighted_y / self.weight


class Yardstick(NamedTuple):
    """Turns a deviance into the dispersion by which a solver measures standard errors."""

    per_deviance: float
    least: float

    @classmethod
    def of(cls, family: Family, totals: Totals) -> "Yardstick":
        if not family.estimates_scale:
            # Tiny weights or counts make standard errors huge, and so too easy a target.
            events = abs(totals.weighted_y) or totals.weight
            return cls(0.0, min(1.0, events))
        # An exact fit has no dispersion to measure by, only the rounding of its means.
        mean = totals.mean
        variance = float(family.variance(mean))
        signal = mean**2 / variance if mean and variance > 0 else 1e-20
        return cls(1 / totals.nobs, 1e-18 * signal * totals.weight / totals.nobs)

    def dispersion(self, deviance: float) -> float:
        estimate = self.per_deviance * deviance
        return max(estimate, self.least) if math.isfinite(estimate) else self.least


@dataclass(frozen=True)
class GLMObjective:
    """A loss, summed over a dataset."""

    data: Dataset
    loss: Loss
    yardstick: Yardstick

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        return self.data.total(evaluate_part, self.loss, params, curvature)

    def dispersion(self, deviance: float) -> float:
        return self.yardstick.dispersion(deviance)
