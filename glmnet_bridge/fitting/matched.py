"""The rows of a conditional logistic regression, as the fitters read them."""

from dataclasses import replace

import numpy as np

from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.families.conditional import ConditionalBinomial
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.likelihoods.matched import Sets
from glmnet_bridge.linalg.observations import Observations, first_rows

_MOST_STEPS = 50_000_000  # a set's rows times its rarer outcomes, which its recursion holds


def fitted_family(spec: DesignSpec, family: Family) -> Family:
    """Return the family whose likelihood a fit maximises, given the one that users are shown."""
    return ConditionalBinomial() if spec.layout.matched else family


def fitted_rows(training: Training) -> Training:
    """Return the rows that a fit reads: all of them, unless they are in matched sets."""
    if training.spec.layout.matched is None:
        return training
    return replace(training, data=fitted_observations(training))


def fitted_observations(training: Training) -> Observations:
    """Return the same, for a fitter that needs them in memory."""
    rows = training.frame.observations
    matched = training.spec.layout.matched
    return rows if matched is None else informative_sets(rows, matched.call.name)


def check_sets(frame: ModelFrame, name: str) -> None:
    """Refuse row arguments that would divide a set, which is the unit of observation."""
    assert frame.sets is not None
    firsts = first_rows(frame.sets)
    if frame.cluster is not None and (frame.cluster != frame.cluster[firsts]).any():
        if frame.spec.is_survey and "cluster" not in frame.spec.arguments:
            raise DataError(
                f"A survey samples single rows unless it is given clusters, and that divides the "
                f"sets of {name}. Pass the sets, or groups that hold them whole, as cluster=."
            )
        raise DataError(f"cluster= divides a set. Each set of {name} must lie within one group.")


def informative_sets(rows: Observations, name: str) -> Observations:
    """Keep the sets that hold both outcomes, and sort the rows by set.

    Events come first. Rows are later taken relative to their set's first, so the information then
    loses no digits as an event's chance tends to 1.
    """
    assert rows.sets is not None
    order = np.argsort(2 * rows.sets + (rows.y == 0), kind="stable")
    _, sizes, events = Sets.of(rows.response.take(order))
    rarer = np.minimum(events, sizes - events)
    if not rarer.any():
        raise DataError(f"No set of {name} has both an event and a non-event, so none informs.")
    if (steps := sizes * rarer).max() > _MOST_STEPS:
        raise DataError(
            f"A set of {name} has {sizes[steps.argmax()]:,} rows, too many to condition on: its "
            f"rows times its rarer outcomes may be {_MOST_STEPS:,}. Sets so large have no bias to "
            "remove, so pass them as absorb=."
        )
    is_informative = rarer > 0
    sets = np.repeat(np.arange(is_informative.sum()), sizes[is_informative])
    return replace(rows.take(order[np.repeat(is_informative, sizes)]), sets=sets)
