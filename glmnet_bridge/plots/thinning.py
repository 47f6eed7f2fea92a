"""Ways to show a million rows with a few thousand marks."""

import numpy as np

from glmnet_bridge._typing import Floats, Indices

MOST_POINTS = 4000
_EXTREMES = 50


def some_rows(*coordinates: Floats) -> Indices:
    """Return the rows to draw: a fixed random sample, and the extremes of each coordinate."""
    finite = np.flatnonzero(np.logical_and.reduce([np.isfinite(each) for each in coordinates]))
    if len(finite) <= MOST_POINTS:
        return finite
    chosen = [np.random.default_rng(0).choice(len(finite), MOST_POINTS, replace=False)]
    for values in coordinates:
        order = np.argpartition(values[finite], [_EXTREMES, -_EXTREMES])
        chosen += [order[:_EXTREMES], order[-_EXTREMES:]]
    return finite[np.unique(np.concatenate(chosen))]


def dots(count: int) -> dict[str, float]:
    """Return a scatter's style: the more points, the smaller and fainter."""
    size, alpha = (22, 0.8) if count <= 200 else (10, 0.5) if count <= 1500 else (6, 0.3)
    return {"s": size, "alpha": alpha, "linewidths": 0}


def binned_means(x: Floats, y: Floats, weights: Floats, bins: int) -> tuple[Floats, Floats]:
    """Average x and y in bins of x that have about equal weight. Ties share a bin."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y, weights = x[finite], y[finite], weights[finite]
    if not len(x):
        return x, y
    _, ranks = np.unique(x, return_inverse=True)
    mass = np.bincount(ranks, weights)
    codes = ((np.cumsum(mass) - mass / 2) / mass.sum() * bins).astype(np.int64)[ranks]
    totals, x_sums, y_sums = (np.bincount(codes, weights * each) for each in (1.0, x, y))
    used = totals > 0
    return x_sums[used] / totals[used], y_sums[used] / totals[used]
