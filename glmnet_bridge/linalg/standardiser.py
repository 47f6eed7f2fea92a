"""The weighted mean and variance of a design's columns, by which every model standardises them.

With shares pᵢ = wᵢ / Σw, the mean is m = Σ pᵢxᵢ and the variance is Σ pᵢ(xᵢ - m)². Partitions k of
the rows combine by the law of total variance, v = Σ pₖ (vₖ + (mₖ - m)²).
"""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.threads import for_each

_WORTH_A_THREAD = 1 << 19  # values


class Standardiser(NamedTuple):
    """The moments of each column. A constant one has a variance of exactly zero."""

    weight: float
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, design: Design, weights: Floats) -> "Standardiser":
        """Measure a design's own columns."""
        weight = float(weights.sum())
        mean, variance = np.zeros((2, design.n_columns))
        if weight:
            shares = weights / weight
            dense = design.dense_positions
            mean[dense], variance[dense] = _dense_moments(design, shares).T
            for block in design.coded:
                block_mean, block_variance = _coded_moments(design, block, shares)
                mean[block.positions] = block_mean
                variance[block.positions] = block_variance
        return cls(weight, mean, variance)

    @classmethod
    def learn(cls, data: Dataset, basis: Basis | None = None) -> "Standardiser":
        """Measure the working columns of a basis, or else the design's own, over all the parts."""
        parts = data.gather(_of_part, basis)
        weights, means, variances = map(np.array, zip(*parts, strict=True))
        shares = weights / weights.sum()
        # Averaging differences leaves a constant column's mean exact, and so its variance zero.
        origin = means[weights.argmax()]
        mean = origin + shares @ (means - origin)
        return cls(float(weights.sum()), mean, shares @ (variances + (means - mean) ** 2))

    @property
    def deviation(self) -> Floats:
        return np.sqrt(self.variance)

    @property
    def scales(self) -> Floats:
        """One over each standard deviation, or zero for a constant column."""
        return np.divide(1, self.deviation, np.zeros(len(self.mean)), where=self.variance > 0)

    def spread_about(self, centre: Floats) -> Floats:
        """Return the root mean square distance of each column from its `centre`."""
        return np.sqrt(self.variance + (self.mean - centre) ** 2)


def dense_totals(part: Observations) -> Floats:
    """Add up the dense columns in one pass, for centring alone. The others get zero."""
    design = part.design if part.design.basis is None else part.design.rebased(None)
    totals = design.transpose_matvec(part.weights_or_ones())
    for block in design.coded:
        totals[block.positions] = 0
    for spline in design.splines:
        totals[spline.positions] = 0
    if design.owners is not None:  # the intercept can take up only its own predictor's shifts
        totals[design.owners > 0] = 0
    return totals


def _of_part(part: Observations, basis: Basis | None) -> Standardiser:
    """Return the moments of one partition's working columns."""
    weights = part.weights_or_ones()
    weight, mean, variance = Standardiser.of(part.design.rebased(None), weights)
    if basis is None:
        return Standardiser(weight, mean, variance)
    mean = mean - basis.shift
    working = part.design.rebased(basis)
    for column in basis.replaced:
        residual = DenseColumn(0, working.matvec(1.0 * (basis.kept == column)))
        moments = Standardiser.of(Design(part.n_rows, 1, [residual], []), weights)
        mean[column] = moments.mean[0]
        variance[column] = moments.variance[0]
    return Standardiser(weight, mean[basis.kept], variance[basis.kept])


def _dense_moments(design: Design, weights: Floats) -> Floats:
    """Return a row for each dense column: its mean and its variance."""
    moments = np.empty((len(design.dense), 2))
    columns_per_task = max(_WORTH_A_THREAD // design.n_rows, 1)

    def measure(first: int) -> None:
        out = moments[first : first + columns_per_task]
        native.column_moments(design.native, first, weights, out)

    for_each(measure, list(range(0, len(moments), columns_per_task)))
    return moments


def _coded_moments(design: Design, block: CodedBlock, weights: Floats) -> tuple[Floats, Floats]:
    """Return the means and the variances of a coded block's columns, from sums within its cells."""
    codes = design.used(block.codes).astype(np.intp)
    sums = sums_of_squares = shares = np.bincount(codes, weights, block.n_cells)
    if block.multiplier is not None:
        values = design.used(block.multiplier)
        sums = np.bincount(codes, weights * values, block.n_cells)
        sums_of_squares = np.bincount(codes, weights * values * values, block.n_cells)
    if block.cells is None:
        sums = sums @ block.contrast
        sums_of_squares = sums_of_squares @ (block.contrast * block.contrast)
    else:
        sums = sums[block.cells]
        sums_of_squares = sums_of_squares[block.cells]
    mean = sums / shares.sum()
    mean_square = sums_of_squares / shares.sum()
    variance = mean_square - mean**2
    return mean, np.where(variance > 1e-12 * mean_square, variance, 0.0)
