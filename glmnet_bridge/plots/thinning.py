"""Ways to show a million rows with a few thousand marks."""

import numpy as np

from glmnet_bridge._typing import Floats, Indices

MOST_POINTS = 4000
_CELLS = 60


def some_rows(x: Floats, y: Floats) -> Indices:
    """Return the rows to draw: a fixed random sample, and one from each cell of a grid.

    The sample shows where the rows are dense, and the grid keeps every outlier in view.
    """
    finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(finite) <= MOST_POINTS:
        return finite
    one_in_cell = np.full((_CELLS + 1, _CELLS + 1), finite[0])
    one_in_cell[_cells(x[finite]), _cells(y[finite])] = finite
    sample = np.random.default_rng(0).choice(finite, MOST_POINTS, replace=False)
    return np.union1d(sample, one_in_cell)


def _cells(values: Floats) -> Indices:
    return ((values - values.min()) / (np.ptp(values) or 1) * _CELLS).astype(np.int64)


def dots(count: int) -> dict[str, float]:
    """Return a scatter's style: the more points, the smaller and fainter."""
    size, alpha = (22, 0.8) if count <= 200 else (10, 0.5) if count <= 1500 else (6, 0.3)
    return {"s": size, "alpha": alpha, "linewidths": 0}


def binned_means(
    x: Floats, y: Floats, weights: Floats, bins: int, by: Floats | None = None
) -> tuple[Floats, Floats]:
    """Average x and y in bins of x, or of `by`, that have about equal weight. Ties share a bin."""
    finite = np.isfinite(x) & np.isfinite(y)
    x = x[finite]
    y = y[finite]
    weights = weights[finite]
    if not len(x):
        return x, y
    _, ranks = np.unique(x if by is None else by[finite], return_inverse=True)
    mass = np.bincount(ranks, weights)
    codes = ((np.cumsum(mass) - mass / 2) / mass.sum() * bins).astype(np.int64)[ranks]
    totals = np.bincount(codes, weights)
    x_sums = np.bincount(codes, weights * x)
    y_sums = np.bincount(codes, weights * y)
    used = totals > 0
    return x_sums[used] / totals[used], y_sums[used] / totals[used]
