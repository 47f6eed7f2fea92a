"""The multinomial deviance, as a solver sees it.

Coefficients are flat: those of each class but the reference, one class after another. A part's
response holds class codes. Its offset, if any, has a column for each class, in which minus infinity
rules that class out.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.estimation.observations import Dataset, Observations
from glmnet_bridge.families.multinomial import softmax, softmax_terms
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import for_each, sum_over
from glmnet_bridge.solvers.objective import Curvature, Evaluation


class Classes(NamedTuple):
    """How many classes there are, and which of them has its coefficients held at zero."""

    n_classes: int
    reference: int = 0

    @property
    def others(self) -> list[int]:
        return [code for code in range(self.n_classes) if code != self.reference]

    def by_class(self, coefs: Floats) -> Floats:
        """Return flat coefficients with a row for each class, the reference's included."""
        rows = coefs.reshape(self.n_classes - 1, len(coefs) // (self.n_classes - 1))
        return np.insert(rows, self.reference, 0.0, axis=0)


def class_products(design: Design, coefs: Floats) -> Floats:
    """Return the design times each row of `coefs`, as columns that are each contiguous."""
    slots, out = _slots(design, coefs), np.empty((len(coefs), design.n_rows))
    for_each(lambda at: _multiply(design, at, slots, out[:, at]), design.chunks)
    return out.T


def _slots(design: Design, coefs: Floats) -> Floats:
    return np.ascontiguousarray(design.slots.spread(coefs.T).T)


def _multiply(design: Design, at: slice, slots: Floats, out: Floats) -> None:
    for of_class, products in zip(slots, out, strict=True):
        if of_class.any():
            design.native.matvec(at.start, at.stop, of_class, products)
        else:
            products[:] = 0


def class_weights(part: Observations, n_classes: int) -> Floats:
    """Return the total weight of each class."""
    return np.bincount(part.y.astype(np.intp), part.weights, n_classes).astype(np.float64)


def evaluate_part(
    part: Observations, classes: Classes, coefs: Floats, with_information: bool
) -> Evaluation:
    """Sum the deviance and its derivatives over some rows, a chunk at a time."""
    design, others = part.design, classes.others
    slots = _slots(design, classes.by_class(coefs))
    n_scores = len(others) * design.slots.n_slots
    size = 1 + n_scores + with_information * _pair_sums_size(design, classes)

    def add_chunk(at: slice) -> Floats:
        sums, eta = np.zeros(size), np.empty((classes.n_classes, at.stop - at.start)).T
        _multiply(design, at, slots, eta.T)
        if part.offset is not None:
            eta += part.offset[at]
        weights = None if part.weights is None else part.weights[at]
        with np.errstate(invalid="ignore", over="ignore"):  # a wild trial step
            deviance, score = softmax_terms(eta, part.y[at], weights)
            if with_information:
                _add_pairs(design, at, softmax(eta), weights, sums[1 + n_scores :])
        sums[0] = deviance.sum()
        for code, out in zip(others, sums[1 : 1 + n_scores].reshape(len(others), -1), strict=True):
            values = np.ascontiguousarray(score[:, code])
            design.native.accumulate(at.start, at.stop, values, None, out)
        return sums

    total = sum_over(add_chunk, design.chunks)
    score = design.slots.gather(total[1 : 1 + n_scores].reshape(len(others), -1).T).T.ravel()
    information = _from_pairs(design, classes, total[1 + n_scores :]) if with_information else None
    return Evaluation(float(np.inf if np.isnan(total[0]) else total[0]), score, information)


def pair_gram(design: Design, classes: Classes, shares: Floats) -> Floats:
    """Return the information that rows of unit weight would have, with probabilities `shares`."""

    def add_chunk(at: slice) -> Floats:
        sums = np.zeros(_pair_sums_size(design, classes))
        _add_pairs(design, at, shares[at], None, sums)
        return sums

    return _from_pairs(design, classes, sum_over(add_chunk, design.chunks))


def _pair_sums_size(design: Design, classes: Classes) -> int:
    return classes.n_classes * (classes.n_classes - 1) // 2 * design.sums_size(True)


def _add_pairs(
    design: Design, at: slice, shares: Floats, weights: Floats | None, sums: Floats
) -> None:
    """Add X' diag(weights p_a p_b) X for each pair of classes."""
    weighted = shares if weights is None else shares * weights[:, None]
    pairs = combinations(range(shares.shape[1]), 2)
    for (a, b), out in zip(pairs, sums.reshape(-1, design.sums_size(True)), strict=True):
        design.native.accumulate(at.start, at.stop, None, weighted[:, a] * shares[:, b], out)


def _from_pairs(design: Design, classes: Classes, sums: Floats) -> Floats:
    """Assemble the information. Summing pairs for p (1 - p) keeps its digits as p nears 1."""
    place, width = {code: at for at, code in enumerate(classes.others)}, design.n_columns
    blocks = np.zeros((len(place), width, len(place), width))
    pairs = combinations(range(classes.n_classes), 2)
    for pair, packed in zip(pairs, sums.reshape(-1, design.sums_size(True)), strict=True):
        gram, members = design.unpack(packed, True)[1], [place[c] for c in pair if c in place]
        for a in members:
            for b in members:
                blocks[a, :, b] += gram if a == b else -gram
    return blocks.reshape(len(place) * width, len(place) * width)


@dataclass(frozen=True)
class SoftmaxObjective:
    """The deviance of a dataset, in the coefficients that are `free`. The rest are zero."""

    data: Dataset
    classes: Classes
    size: int
    free: Indices
    unit: float = 1.0

    def widened(self, params: Floats) -> Floats:
        """Return every coefficient, given the free ones."""
        coefs = np.zeros(self.size)
        coefs[self.free] = params
        return coefs

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        # The link is canonical, so the expected and the observed information are the same.
        found = self.data.total(evaluate_part, self.classes, self.widened(params), bool(curvature))
        if len(self.free) == self.size:
            return found
        deviance, score, information = found
        if information is not None:
            information = information[np.ix_(self.free, self.free)]
        return Evaluation(deviance, score[self.free], information)

    def dispersion(self, deviance: float) -> float:
        return self.unit
