"""The logistic likelihood of matched sets, given each set's number of events.

A set's own intercept cancels, so it may be whatever makes that number likely. The recursions over
a set's rows then hold only probabilities, and nothing overflows however large the set is.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.families.base import Curvature, RowTerms, Totals
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.several import SeveralPredictors

_LOGIT = Link("logit")
_BATCH_ENTRIES = 2**21
_BISECTIONS = 12


class Sets(NamedTuple):
    """Runs of rows: where each starts, its size, and its number of events."""

    starts: Indices
    sizes: Indices
    events: Indices

    @classmethod
    def of(cls, y: Floats) -> "Sets":
        """Read responses that are twice a set's number, plus 1 for an event."""
        codes = y.astype(np.int64)
        starts = np.flatnonzero(np.diff(codes >> 1, prepend=-1))
        return cls(starts, np.diff(starts, append=len(y)), np.add.reduceat(codes & 1, starts))


class SetTerms(NamedTuple):
    """Each row's chance of being an event, each set's deviance, and the information if wanted."""

    chances: Floats
    deviances: Floats
    information: Floats | None


class MatchedSets(SeveralPredictors):
    """Responses are as `Sets.of` reads them, so that any choice of rows is still a set of sets."""

    name = "conditional binomial"
    _default_link = "logit"
    _has_saturated_model = True

    @property
    def _is_canonical(self) -> bool:
        return True

    @property
    def _separates(self) -> Literal["by drifting"]:
        return "by drifting"

    def _level(self, totals: Totals) -> Floats:
        return np.zeros(1)

    def _row_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[Floats]:
        """A set's deviance stands in its first row. The curvature is only the diagonal."""
        chances, of_sets, _ = set_terms(y, eta, None)
        deviance = np.zeros(len(y))
        deviance[Sets.of(y).starts] = of_sets
        return RowTerms(deviance, y % 2 - chances, chances * (1 - chances))


def set_terms(y: Floats, eta: Floats, columns: Floats | None) -> SetTerms:
    """Evaluate all the sets. The information is on the coefficients of the `columns`."""
    sets, events = Sets.of(y), y % 2
    if not np.isfinite(eta).all():
        information = None if columns is None else np.eye(columns.shape[1])
        return SetTerms(events, np.full(len(sets.starts), np.inf), information)
    chances, deviances, information = _of_single_events(sets, events, eta, columns)
    for chosen in _batches(sets, 1 if columns is None else columns.shape[1]):
        places = np.arange(sets.sizes[chosen].max())[:, None]
        is_real = places < sets.sizes[chosen]
        rows = np.where(is_real, sets.starts[chosen] + places, 0)
        # The recursion counts whichever outcome is the rarer.
        signs = np.where(2 * sets.events[chosen] > sets.sizes[chosen], -1.0, 1.0)
        counted = is_real & (events[rows] == (signs > 0))
        own = None if columns is None else columns[rows]
        found = _by_recursion(counted, np.where(is_real, signs * eta[rows], -np.inf), own)
        chances[rows[is_real]] = ((signs < 0) + signs * found.chances)[is_real]
        deviances[chosen] = found.deviances
        if information is not None and found.information is not None:
            information += found.information
    return SetTerms(chances, deviances, information)


def _of_single_events(sets: Sets, events: Floats, eta: Floats, columns: Floats | None) -> SetTerms:
    """Give sets of one event their softmax, and treat the others as fitted exactly."""
    from scipy.sparse import csr_array

    is_single = sets.events == 1
    shifted = eta - np.repeat(np.maximum.reduceat(eta, sets.starts), sets.sizes)
    sizes = np.exp(shifted)
    totals = np.add.reduceat(sizes, sets.starts)
    shares = sizes * np.repeat(is_single / totals, sets.sizes)
    deviances = 2 * is_single * (np.log(totals) - np.add.reduceat(events * shifted, sets.starts))
    information = None
    if columns is not None:
        adder = csr_array((shares, np.arange(len(eta)), np.append(sets.starts, len(eta))))
        means, scaled = adder @ columns, columns * np.sqrt(shares)[:, None]
        information = scaled.T @ scaled - means.T @ means
    return SetTerms(shares + events * np.repeat(~is_single, sets.sizes), deviances, information)


def _batches(sets: Sets, n_columns: int) -> Iterator[Indices]:
    """Group the sets of several events by size, so that little of a batch is padding."""
    several = np.flatnonzero((sets.events > 1) & (sets.events < sets.sizes))
    classes = np.ceil(3 * np.log2(sets.sizes[several]))
    for each in np.unique(classes):
        chosen = several[classes == each]
        size = sets.sizes[chosen].max()
        step = max(_BATCH_ENTRIES // (size * max(n_columns, sets.events[chosen].max())), 1)
        yield from np.split(chosen, range(step, len(chosen), step))


def _centred(eta: Floats, counts: Indices) -> Floats:
    """Shift each set's log odds until the expected number of events is nearly the one seen."""
    ranked, every = -np.sort(-eta, axis=0), np.arange(len(counts))
    eta = eta - (ranked[counts - 1, every] + ranked[counts, every]) / 2
    step = np.log(len(eta)) + 1
    for _ in range(_BISECTIONS):
        step /= 2
        eta += step * np.sign(counts - _LOGIT.inverse(eta).sum(axis=0))
    return eta


def _by_recursion(counted: Array, eta: Floats, columns: Floats | None) -> SetTerms:
    """Evaluate sets that lie along the second axis, each padded with log odds of -inf."""
    counts, (size, n_sets) = counted.sum(axis=0), eta.shape
    eta = _centred(eta, counts)
    hit, miss = _LOGIT.inverse(eta), _LOGIT.inverse(-eta)
    # later[i, k] is the chance that rows i onwards bring k events up to the set's count.
    later = np.zeros((size + 1, counts.max() + 2, n_sets))
    later[size, counts, np.arange(n_sets)] = 1
    for i in reversed(range(size)):
        later[i, :-1] = miss[i] * later[i + 1, :-1] + hit[i] * later[i + 1, 1:]
    total = later[0, 0].copy()
    later /= total
    chances = hit * _sweep(hit, miss, later, None)[0]
    logs = -np.logaddexp(0, np.where(counted, -eta, eta)).sum(axis=0)
    deviances = np.maximum(2 * (np.log(total) - logs), 0)
    if columns is None:
        return SetTerms(chances, deviances, None)
    columns = columns - np.einsum("is,isp->sp", chances, columns) / counts[:, None]
    flat = columns.reshape(chances.size, columns.shape[2])
    earlier = hit[:, :, None] * _sweep(hit, miss, later, columns)[1]
    cross = flat.T @ earlier.reshape(flat.shape)
    return SetTerms(chances, deviances, flat.T * chances.ravel() @ flat + cross + cross.T)


def _sweep(
    hit: Floats, miss: Floats, later: Floats, columns: Floats | None
) -> tuple[Floats, Floats]:
    """Suppose each row in turn to be an event, and return the relative chance of the count.

    Also return that times the expected sum of the earlier events' columns.
    """
    width = 0 if columns is None else columns.shape[2]
    before = np.zeros((later.shape[1] - 2, hit.shape[1], 1 + width))
    before[0, :, 0], found = 1, np.empty((*hit.shape, 1 + width))
    for i in range(len(hit)):
        found[i] = np.einsum("ks,ksp->sp", later[i + 1, 1:-1], before)
        raised = hit[i, :, None] * before[:-1]
        if columns is not None:
            raised[:, :, 1:] += raised[:, :, :1] * columns[i]
        before *= miss[i, :, None]
        before[1:] += raised
    return found[:, :, 0], found[:, :, 1:]
