"""The conditions under which a fit determines a row's mean. `predict` gives any other NaN."""

import math
from collections.abc import Iterator
from itertools import permutations

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.export import graph
from glmnet_bridge.export.design import SymbolicDesign
from glmnet_bridge.export.graph import OpNode
from glmnet_bridge.fitting.separation.base import EDGE_TOLERANCE, Separation, by_outcome
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.effects.surface import LINK_ROUNDING, Surface
from glmnet_bridge.linalg.directions import LEAST_SHIFT


def conditions(
    spec: DesignSpec, surface: Surface, design: SymbolicDesign, eta: OpNode
) -> Iterator[OpNode]:
    """Yield what must hold of a row, whose linear predictor is `eta` short of any separation."""
    separation = surface.separation
    at_limit = graph.constant(False) if separation is None else _at_limit(separation, design)
    if surface.alias_probe is not None:
        is_estimable = abs(_shift(design, surface.alias_probe)) <= LEAST_SHIFT
        yield is_estimable | at_limit if spec.layout.absorbed else is_estimable
    if separation is not None and separation.probe is not None:
        yield at_limit | (abs(_shift(design, separation.probe)) <= LEAST_SHIFT)
    if separation is not None and separation.extremes is not None:
        yield from _on_one_side(separation, separation.extremes, design)
    low, high = surface.family.eta_range
    if math.isfinite(low):
        yield at_limit | (eta >= low - LINK_ROUNDING)
    if math.isfinite(high):
        yield at_limit | (eta <= high + LINK_ROUNDING)


def _shift(design: SymbolicDesign, direction: Floats) -> OpNode:
    return design.times(direction[:, None])


def _leads(separation: Separation, design: SymbolicDesign) -> dict[tuple[int, int], OpNode]:
    """Return how far the fitted direction puts each outcome ahead of each other."""
    rows = by_outcome(separation.direction)
    return {(j, k): _shift(design, rows[j] - rows[k]) for j, k in permutations(range(len(rows)), 2)}


def _at_limit(separation: Separation, design: SymbolicDesign) -> OpNode:
    """Say whether one outcome rules out all the others."""
    leads = _leads(separation, design)
    is_sure = graph.constant(False)
    for outcome in range(len(by_outcome(separation.direction))):
        is_ahead = (lead > LEAST_SHIFT for (leader, _), lead in leads.items() if leader == outcome)
        is_sure |= graph.every(is_ahead)
    return is_sure


def _on_one_side(
    separation: Separation, extremes: Floats, design: SymbolicDesign
) -> Iterator[OpNode]:
    """Yield conditions that no extreme direction changes the leading outcome, or breaks a tie."""
    fitted = by_outcome(separation.direction)
    leads = _leads(separation, design)
    widened = np.zeros((len(extremes), *fitted.shape))
    widened[:, 1:, separation.design_columns] = extremes
    for (leader, rival), lead in leads.items():
        # Of outcomes that tie, the first leads.
        is_leader = graph.every(
            other_lead > 0.0 if other < leader else other_lead >= 0.0
            for (outcome, other), other_lead in leads.items()
            if outcome == leader
        )
        gains = widened[:, leader] - widened[:, rival]
        slack = EDGE_TOLERANCE * (fitted[leader] - fitted[rival])
        stays_ahead = graph.every(_shift(design, gain + slack) >= 0.0 for gain in gains)
        stays_level = graph.every(abs(_shift(design, gain)) <= LEAST_SHIFT for gain in gains)
        is_ahead = lead > LEAST_SHIFT
        yield ~is_leader | (is_ahead & stays_ahead) | (~is_ahead & stays_level)
