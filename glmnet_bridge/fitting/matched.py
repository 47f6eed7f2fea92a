"""The rows of a conditional logistic regression, as the fitters read them."""

from dataclasses import replace
from itertools import compress

import numpy as np

from glmnet_bridge._typing import Indices
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.effects import level_codes
from glmnet_bridge.fitting.marginal.random_effects import slopes_of
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.terms.layout import RandomTerm
from glmnet_bridge.likelihoods.matched import Sets
from glmnet_bridge.linalg.differences import varies_within
from glmnet_bridge.linalg.observations import Observations, first_rows

_MOST_STEPS = 50_000_000  # a set's rows times its rarer outcomes, which its recursion holds


def fitted_family(spec: DesignSpec, family: Family) -> Family:
    """Return the family whose likelihood a fit maximises, given the one that users are shown."""
    conditional = family.given_set_totals() if spec.layout.matched else None
    return family if conditional is None else conditional


def fitted_rows(training: Training) -> Training:
    """Return the rows that a fit reads: all of them, unless they are in matched sets."""
    if training.spec.layout.matched is None:
        return training
    return replace(training, data=fitted_observations(training))


def fitted_observations(training: Training) -> Observations:
    """Return the rows of `fitted_rows` in memory, for a fitter that needs them there."""
    rows = training.frame.observations
    matched = training.spec.layout.matched
    return rows if matched is None else informative_sets(rows, matched.call.name)


def check_sets(frame: ModelFrame, name: str) -> None:
    """Refuse row arguments that divide a set, and penalised terms that vary within none."""
    assert frame.sets is not None
    firsts = first_rows(frame.sets)
    if frame.cluster is not None and (frame.cluster != frame.cluster[firsts]).any():
        if frame.spec.is_survey and "cluster" not in frame.spec.arguments:
            raise DataError(
                f"A survey samples single rows unless it is given clusters, and that divides the "
                f"sets of {name}. Pass the sets, or groups that hold them whole, as cluster=."
            )
        raise DataError(f"cluster= divides a set. Each set of {name} must lie within one group.")
    counts = frame.freq_weights
    if counts is not None and (counts != counts[firsts]).any():
        raise DataError(
            f"With {name}, freq_weights= counts copies of a whole set, so must be the same in all "
            "of a set's rows. If it counts people within a set, repeat each row that often instead."
        )
    check_penalised_terms(frame, frame.sets, f"each set of {name}", "the matching")


def check_penalised_terms(frame: ModelFrame, groups: Indices, where: str, remover: str) -> None:
    """Refuse smooths and random effects that cancel with the levels of some `groups`.

    `where` names those groups for a message, and `remover` what removes their levels.
    """
    for smooth in frame.spec.layout.smooths:
        if not varies_within(frame.design.select(np.array(smooth.positions)), groups).any():
            raise DataError(
                f"{smooth.call.name} is the same throughout {where}, so {remover} removes its "
                "effect. Leave it out. To let it modify the effect of an exposure x, add by=x to "
                "it."
            )
    for term in frame.spec.layout.random:
        _require_effects_within_sets(term, frame, first_rows(groups), where, remover)


def _require_effects_within_sets(
    term: RandomTerm, frame: ModelFrame, firsts: Indices, where: str, remover: str
) -> None:
    """Refuse a random effect that only shifts whole sets, since its variance cancels with them."""
    codes = level_codes(frame.design, term.start)
    if (codes != codes[firsts]).any():
        return
    slopes = slopes_of(term, frame.design)
    differences = slopes - slopes[firsts]
    sizes = np.linalg.norm(differences, axis=0)
    grouping = term.call.grouping
    if not sizes.all():
        constant = listed(list(compress(term.slopes.column_names, sizes == 0)))
        raise DataError(
            f"In {term.call.name}, the effect of {constant} is the same throughout {where}, so "
            f"{remover} removes it. Keep only slopes that vary within sets, as in "
            f"(0 + x | {grouping}), or pass cluster={grouping!r}."
        )
    if term.call.correlated and np.linalg.matrix_rank(differences / sizes) < len(sizes):
        raise DataError(
            f"The slopes of {term.call.name} add up to a constant within {where}, which "
            f"{remover} removes. For a factor f, write (1 | {grouping}:f), or give the slopes "
            "as columns of 0 and 1 with one level left out."
        )


def fitted_frame(frame: ModelFrame) -> ModelFrame:
    """Return a frame whose rows are those that a fit reads, in the order in which it reads them."""
    matched = frame.spec.layout.matched
    if matched is None:
        return frame
    return frame.take(_informative_rows(frame.observations, matched.call.name)[0])


def informative_sets(rows: Observations, name: str) -> Observations:
    """Keep the sets that hold both outcomes, and sort the rows by set."""
    positions, sets = _informative_rows(rows, name)
    return replace(rows.take(positions), sets=sets)


def _informative_rows(rows: Observations, name: str) -> tuple[Indices, Indices]:
    """Return the positions of those sets' rows, and new numbers for their sets.

    Events come first. Rows are later taken relative to their set's first, so the information then
    loses no digits as an event's chance tends to 1.
    """
    assert rows.sets is not None
    order = np.argsort(2 * rows.sets + (rows.y == 0), kind="stable")
    _, sizes, events = Sets.of(rows.response.take(order))
    rarer = np.minimum(events, sizes - events)
    if not rarer.any():
        raise DataError(
            f"No set of {name} has both an event and a non-event, so none is informative."
        )
    if (steps := sizes * rarer).max() > _MOST_STEPS:
        raise DataError(
            f"A set of {name} has {sizes[steps.argmax()]:,} rows, too many to condition on: its "
            f"rows times its rarer outcomes may be {_MOST_STEPS:,}. Sets so large have no bias to "
            "remove, so pass them as absorb=."
        )
    is_informative = rarer > 0
    sets = np.repeat(np.arange(is_informative.sum()), sizes[is_informative])
    return order[np.repeat(is_informative, sizes)], sets
