"""Weighted sums of a design's rows within each level of a grouping, with factors still coded."""

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.linalg.blocks import CodedBlock
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.slots import SlotMap
from glmnet_bridge.linalg.threads import row_chunks, sum_over


class LevelSums:
    """AᵀWX for a design X and the indicators A of a grouping: a block of the Gram of [X A]."""

    def __init__(self, design: Design, codes: Indices, n_levels: int) -> None:
        levels = np.arange(n_levels)
        self._joined = design.beside([CodedBlock(levels, codes, n_levels, levels)], n_levels)
        slots = self._joined.slots
        self._of_design = slots.among(np.arange(design.n_columns))
        self._of_levels = SlotMap(slots.n_slots, slots.picks[design.n_columns :])
        # Each chunk fills a table over all the levels, so it should have more rows than that.
        self._chunks = row_chunks(design.n_rows, at_least=self._joined.native.packed_size)

    def sums(self, weights: Floats) -> Floats:
        """Return the core's sums, from which `border` and `gram` read their blocks."""

        def add_chunk(at: slice) -> Floats:
            sums = np.zeros(self._joined.sums_size(with_gram=True))
            self._joined.native.accumulate(at.start, at.stop, None, weights[at], sums)
            return sums

        return sum_over(add_chunk, self._chunks)

    def border(self, sums: Floats) -> Floats:
        """Return AᵀWX."""
        return self._joined.gram_block(sums, self._of_levels, self._of_design)

    def gram(self, sums: Floats) -> Floats:
        """Return XᵀWX."""
        return self._joined.gram_block(sums, self._of_design, self._of_design)
