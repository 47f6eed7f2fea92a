"""The rows of a conditional logistic regression, as the engine reads them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.layout import grouping_key
from glmnet_bridge.likelihoods.matched import SetOutcomes, Sets
from glmnet_bridge.linalg.differences import differenced
from glmnet_bridge.linalg.grouped import crossed_codes
from glmnet_bridge.linalg.observations import Observations, Response, run_starts, select_columns

_MOST_STEPS = 50_000_000  # a set's rows times its rarer outcomes, which its recursion holds


class Matched(NamedTuple):
    """The `rows` of the sets that hold both outcomes, and where they were among all the rows."""

    rows: Observations
    used: Indices


def _order_by_set(codes: Indices, events: Floats) -> Indices:
    return np.argsort(2 * codes.astype(np.int64) + (events == 0), kind="stable")


def set_codes(frame: ModelFrame) -> Indices:
    assert frame.spec.layout.matched is not None
    return frame._values[grouping_key(frame.spec.layout.matched.call.grouping)]


def matched_frame(frame: ModelFrame) -> Matched:
    layout, codes = frame.spec.layout, set_codes(frame)
    name = layout.grouped[0].call.name
    if frame.cluster is not None and crossed_codes(codes, frame.cluster).max() > codes.max():
        raise DataError(f"Each set of {name} must lie within one group of cluster=.")
    return matched_rows(frame.observations, codes, layout.n_fixed, name)


def matched_rows(rows: Observations, codes: Indices, n_fixed: int, name: str) -> Matched:
    """Take each set's first row from the others, so what is constant within sets is just zero."""
    order = _order_by_set(codes, rows.y)
    _, sizes, events = Sets.of(Response(rows.y[order], sets=codes[order]))
    rarer = np.minimum(events, sizes - events)
    if not rarer.any():
        raise DataError(f"No set of {name} has both an event and a non-event, so none informs.")
    if (steps := sizes * rarer).max() > _MOST_STEPS:
        raise DataError(
            f"A set of {name} has {sizes[steps.argmax()]:,} rows, too many to condition on: its "
            f"rows times its rarer outcomes may be {_MOST_STEPS:,}. Sets so large have no bias to "
            "remove, so pass them as absorb=."
        )
    used = order[np.repeat(rarer > 0, sizes)]
    sizes = sizes[rarer > 0]
    sets = np.repeat(np.arange(len(sizes)), sizes)
    rows = select_columns(rows, np.arange(n_fixed)).take(used)
    design = differenced(rows.design, references=run_starts(sets)[sets])
    return Matched(replace(rows, design=design, sets=sets), used)


def chances_in_sets(codes: Indices, events: Floats, eta: Floats) -> Floats:
    """Return each row's chance of being an event, given how many its set has."""
    chances = np.empty(len(eta))
    if len(eta):
        order = _order_by_set(codes, events)
        chances[order] = SetOutcomes(eta[order], Response(events[order], sets=codes[order])).chances
    return chances
