"""How a Cox model's coefficients change with time, from its scaled Schoenfeld residuals.

Let r be an event's Schoenfeld residual, and V the covariance of the columns among those at risk,
averaged over the events. Then β + V⁻¹r has about the mean β(t), the coefficient at that event's
time. A polynomial in transformed time is fitted to these by least squares, with robust errors.

Reference: Grambsch and Therneau (1994).
"""

from typing import NamedTuple, Self

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.survival import units
from glmnet_bridge.inference.survival.counting import EventCounts
from glmnet_bridge.inference.survival.score_tests import transformed_times
from glmnet_bridge.linalg.observations import Observations

_DEGREE = 3
_EVENTS_PER_DEGREE = 10
_POINTS = 60


class Trends(NamedTuple):
    """The scaled `residuals` of the events, and `curves` through them with a column for each.

    Events are at the `times`, which the `clock` transforms. Curves are at a `grid` of the clock.
    """

    times: Floats
    clock: Floats
    residuals: Floats
    grid: Floats
    curves: Floats
    errors: Floats
    df: float

    @classmethod
    def of(
        cls, counts: EventCounts, columns: Floats, coefs: Floats, rows: Observations, cause: int
    ) -> Self:
        """Scale the residuals of some columns, whose fitted coefficients are `coefs`."""
        spreads = columns.std(axis=0)
        columns = (columns - columns.mean(axis=0)) / spreads
        events = rows.take(counts.events)
        weights = events.weights_or_ones()
        information = counts.information(columns, np.ones(len(counts.at_risk))) / weights.sum()
        changes = counts.schoenfeld(columns) @ np.linalg.pinv(information, hermitian=True)
        residuals = coefs + changes / spreads

        times = counts.sets.times[counts.event_times]
        clock = transformed_times(rows, times, cause, "km")
        grid = np.linspace(0, clock.max(), _POINTS)
        degree = min(_DEGREE, len(times) // _EVENTS_PER_DEGREE + 1, len(np.unique(clock)) - 1)
        basis, on_grid = (np.vander(x / (clock.max() or 1), degree + 1) for x in (clock, grid))
        # The least-squares coefficients are this matrix times the residuals.
        solver = np.linalg.pinv(basis.T * weights @ basis) @ (basis.T * weights)
        fitted = solver @ residuals
        errors = []
        for left in (residuals - basis @ fitted).T:
            influences = (solver * left).T
            covariance = units.multipliers(influences, events).T @ influences
            errors.append(np.sqrt(np.abs((on_grid @ covariance * on_grid).sum(axis=1))))
        df = min(units.degrees_of_freedom(events), max(len(times) / (degree + 1) - 1, 1))
        return cls(times, clock, residuals, grid, on_grid @ fitted, np.transpose(errors), df)
