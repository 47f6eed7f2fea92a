"""The rows that a model was fitted to."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from glmnet_bridge._typing import TableLike
from glmnet_bridge.distributed import needs_memory
from glmnet_bridge.errors import DataError, public_call
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.other_rows import other_rows
from glmnet_bridge.formula.terms.layout import assemble
from glmnet_bridge.linalg.observations import Dataset, Observations, first_offset

if TYPE_CHECKING:
    from glmnet_bridge.distributed.partitions import Partitions


class RowCounts(NamedTuple):
    """How many rows were used and left out. `nobs` counts frequency weights."""

    nobs: float
    n_rows: int
    n_missing: int
    n_zero_weight: int


@dataclass(frozen=True, eq=False)
class Training:
    """A spec, the rows under it as a dataset, and their `origin`: a model frame or a Dask frame."""

    spec: DesignSpec
    data: Dataset
    counts: RowCounts
    origin: ModelFrame | TableLike

    @property
    def in_memory(self) -> bool:
        return isinstance(self.origin, ModelFrame)

    @property
    def frame(self) -> ModelFrame:
        """The rows themselves, for work that cannot be done as a sum over partitions."""
        if not isinstance(self.origin, ModelFrame):
            raise needs_memory(public_call())
        return self.origin

    def representative_rows(self) -> ModelFrame:
        """Return the rows or, if they are partitioned, a sample that includes their extremes."""
        if isinstance(self.origin, ModelFrame):
            return self.origin
        from glmnet_bridge.distributed.sampling import sample_with_extremes

        return other_rows(self.spec, sample_with_extremes(self.spec, self.origin))

    @classmethod
    def of(cls, frame: ModelFrame) -> "Training":
        n_rows = len(frame.y)
        nobs = n_rows if frame.freq_weights is None else float(frame.freq_weights.sum())
        nobs = int(nobs) if nobs == int(nobs) else nobs
        counts = RowCounts(nobs, n_rows, frame.n_missing, frame.n_zero_weight)
        return cls(frame.spec, frame.observations, counts, frame)

    def reordered(self, spec: DesignSpec) -> "Training":
        """Return the same rows under a spec that differs only in the order of its columns."""
        if not isinstance(frame := self.origin, ModelFrame):
            partitions = cast("Partitions", self.data)
            return replace(self, spec=spec, data=partitions.replacing(self.spec, spec))
        design = assemble(spec.layout, frame._values, Rows(frame.source, frame.kept))
        return Training.of(replace(frame, spec=spec, design=design))

    def require_same(self, counts: RowCounts, saved_fingerprint: tuple[float, float]) -> None:
        """Raise a DataError unless the rows have a fit's `counts` and fingerprint."""
        if self.counts.n_rows != counts.n_rows:
            fault = f"it used {counts.n_rows:,} rows, and these give {self.counts.n_rows:,}"
        elif math.dist(self.data.total(fingerprint), saved_fingerprint) > 1e-12 * (
            counts.n_rows + 100
        ):
            fault = "some of their values differ"
        else:
            return
        raise DataError(f"These are not the rows that the model was fitted to: {fault}.")


def fingerprint(part: Observations) -> tuple[float, float]:
    """Give each row an angle that depends on all its values, and add up the unit vectors.

    Unlike a hash, this survives reordering, partitioning and rounding. Saved models hold it, so
    it must never change.
    """
    design = part.design
    vectors = enumerate(
        [part.y, part.weights, first_offset(part.offset), part.frequencies], start=-4
    )
    angles = np.zeros(part.n_rows)
    for position, values in [*vectors, *design.dense]:
        if values is not None:
            angles += (2 + math.sin(position)) * np.arcsinh(design.used(values), dtype=np.float64)
    if part.offset is not None and part.offset.ndim > 1:
        for predictor, offset in enumerate(part.offset.T[1:], 1):
            # Zero unless the predictor has an offset of its own, and not just the first one's.
            turns = np.arcsinh(offset) * np.arcsinh(offset - part.offset[:, 0])
            angles += (2 + math.cos(predictor)) * turns
    for block in design.coded:
        turns = np.sqrt(design.used(block.codes).astype(np.float64) + 2)
        if block.multiplier is not None:
            turns += np.arcsinh(design.used(block.multiplier), dtype=np.float64)
        angles += (2 + math.sin(block.positions[0])) * turns
    if part.sets is not None:
        angles += (2 + math.sin(design.n_columns)) * np.sqrt(part.sets + 2.0)
    if (follow_up := part.follow_up) is not None:
        columns = follow_up.stop, follow_up.event, follow_up.start, follow_up.strata
        for position, values in enumerate(columns, start=-8):
            if values is not None:
                angles += (2 + math.sin(position)) * np.arcsinh(values, dtype=np.float64)
    for spline in design.splines:
        for at, values in enumerate([*spline.variables, spline.codes, spline.multiplier]):
            if values is not None:
                turns = np.arcsinh(design.used(values), dtype=np.float64)
                angles += (2 + math.sin(spline.positions[0] + at / 4)) * turns
    return float(np.cos(angles).sum()), float(np.sin(angles).sum())
