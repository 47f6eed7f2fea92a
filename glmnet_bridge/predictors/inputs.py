"""A design's columns as a network reads them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.standardiser import Standardiser
from glmnet_bridge.linalg.threads import for_each, row_chunks

_CHUNK_ENTRIES = 2**20
_ENTRIES_TO_KEEP = 2**20


@dataclass(frozen=True, eq=False)
class Scaling:
    """The inputs: a basis's working columns but the intercept, less `centre`, over `spread`."""

    basis: Basis
    centre: Floats
    spread: Floats

    @classmethod
    def learn(cls, data: Dataset, basis: Basis, is_relative: bool = False) -> "Scaling":
        """Standardise. Centre only if an intercept, or a relative likelihood, takes the shift."""
        is_centred = is_relative or basis.intercept is not None
        moments = Standardiser.learn(data, basis)
        lows, highs = zip(*data.gather(_extremes, basis), strict=True)
        low = np.min(lows, axis=0)
        high = np.max(highs, axis=0)
        mean = moments.mean
        centre = mean * is_centred
        # Standardising a rare indicator would make its few rows enormous.
        # Only a column of two values has the greatest variance that its range and mean allow.
        two_valued = (low < high) & np.isclose(
            moments.variance, (mean - low) * (high - mean), atol=0
        )
        spread = moments.spread_about(centre)
        spread = np.where(two_valued & is_centred, (high - low) / 2, spread)
        spread[(low == high) & (spread == 0)] = 1  # a later predictor's intercept, which stays zero
        inputs = slice(basis.intercept is not None, None)
        return cls(basis, centre[inputs], spread[inputs])

    @property
    def columns(self) -> Indices:
        """The design's column behind each input."""
        return self.basis.kept[self.basis.intercept is not None :]

    def inputs(self, design: Design) -> Floats:
        """Return the inputs of any rows, in Fortran order."""
        working = design.rebased(self.basis)
        first = int(self.basis.intercept is not None)
        inputs = np.empty((design.n_rows, len(self.spread)), order="F")

        def fill(at: slice) -> None:
            inputs[at] = (working.to_dense(at)[:, first:] - self.centre) / self.spread

        for_each(fill, _chunks(working))
        return inputs

    def in_data_units(self, weights: Floats, bias: Floats) -> tuple[Floats, Floats]:
        """Restate units' weights on the inputs as weights on the design's own columns.

        Aliased columns get NaN, and an intercept's weight is moved to the bias.
        """
        working = (weights / self.spread).T
        bias = bias - self.centre @ working
        if self.basis.intercept is None:
            original = self.basis.to_original(working)
        else:
            original = self.basis.to_original(np.vstack([bias, working]))
        original[self.basis.aliased] = np.nan
        return (original, bias) if self.basis.intercept is None else (original[1:], original[0])


def _chunks(design: Design) -> list[slice]:
    return row_chunks(design.n_rows, at_most=_CHUNK_ENTRIES // design.n_columns)


def _extremes(part: Observations, basis: Basis) -> tuple[Floats, Floats]:
    working = part.design.rebased(basis)
    low = np.full(working.n_columns, np.inf)
    high = np.full(working.n_columns, -np.inf)
    for at in _chunks(working):
        columns = np.asfortranarray(working.to_dense(at))
        low = np.minimum(low, columns.min(axis=0, initial=np.inf))
        high = np.maximum(high, columns.max(axis=0, initial=-np.inf))
    return low, high


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledRows(Observations):
    """Observations with their inputs formed."""

    inputs: Array

    @classmethod
    def under(cls, part: Observations, scaling: Scaling) -> "ScaledRows":
        return cls(**vars(part), inputs=scaling.inputs(part.design))

    def take(self, positions: Indices) -> Self:
        by_row = self.inputs.flags.c_contiguous  # which is kept as it is
        inputs = self.inputs[positions] if by_row else self.inputs.T[:, positions].T
        return replace(super().take(positions), inputs=inputs)


def kept_if_small(rows: Dataset, scaling: Scaling) -> Dataset:
    """Leave a few partitioned rows on their workers, or every pass would form them again."""
    if isinstance(rows, ScaledRows) or rows.n_rows * len(scaling.spread) > _ENTRIES_TO_KEEP:
        return rows
    return rows.thinned(1)
