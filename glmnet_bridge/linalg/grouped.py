"""Sums of a design's rows within groups, with its factors still coded.

For a multiplier vᵢ of each row, the matrix S has a row for each group g:

    S_g = Σ vᵢxᵢᵀ over the rows i of g.

If v is the score in the linear predictor and the groups are clusters, SᵀS is the meat of the
clustered sandwich covariance (Liang and Zeger 1986).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.linalg.blocks import CodedBlock
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.slots import SlotMap
from glmnet_bridge.linalg.threads import row_chunks, sum_over

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

_MOST_ENTRIES = 2**19  # of the rows that are formed at one time


class GroupSums(NamedTuple):
    """A row for each group. `coded`, which is sparse, has the cells' slots, and `dense` the rest.

    Each holds `width` sets of columns side by side, one for each vector of multipliers. If the
    design has `owners`, each column counts only in its own set.
    """

    dense: Floats
    coded: csr_array
    slots: SlotMap
    width: int
    n_before_cells: int
    owners: Indices | None = None

    @classmethod
    def of(cls, design: Design, values: Floats, groups: Indices, n_groups: int) -> GroupSums:
        """Add up rows times each of `values`, which has shape (width, rows), within groups."""
        from scipy import sparse

        cell_sums = [sparse.csr_array((n_groups, 0))]
        for multipliers in values:
            for block in design.coded:
                entries = multipliers
                if block.multiplier is not None:
                    entries = multipliers * design.used(block.multiplier)
                cells = design.used(block.codes).astype(np.int64)
                # SciPy adds up the entries that share a group and a cell.
                shape = n_groups, block.n_cells
                cell_sums.append(sparse.csr_array((entries, (groups, cells)), shape=shape))
        return cls(
            dense=_dense_sums(design, values, groups, n_groups),
            coded=sparse.hstack(cell_sums, format="csr"),
            slots=design.slots,
            width=len(values),
            n_before_cells=design.n_dense_slots,
            owners=None if design.owners is None else design.working_owners,
        )

    @classmethod
    def of_rows(cls, design: Design) -> GroupSums:
        """Make each row a group of its own."""
        n_rows = design.n_rows
        return cls.of(design, np.ones((1, n_rows)), np.arange(n_rows), n_rows)

    @classmethod
    def merged(cls, parts: Sequence[GroupSums], groups: Indices) -> GroupSums:
        """Stack some sums, and add up the rows that `groups` gives the same label."""
        from scipy import sparse

        codes, labels = pd.factorize(groups)
        adder = _adder(np.ones(len(groups)), codes, labels)
        return parts[0]._replace(
            dense=adder @ np.concatenate([part.dense for part in parts]),
            coded=adder @ sparse.vstack([part.coded for part in parts], format="csr"),
        )

    def take(self, positions: Indices) -> GroupSums:
        return self._replace(dense=self.dense[positions], coded=self.coded[positions])

    def gram(self, weights: csr_array | None = None) -> Floats:
        """Return SᵀS, or SᵀWS for symmetric `weights`, over `width` sets of coefficients."""
        dense = self.dense if weights is None else weights @ self.dense
        coded = self.coded if weights is None else weights @ self.coded
        mixed = self.coded.T @ dense
        cells = (self.coded.T @ coded).toarray()
        by_slot = np.block([[self.dense.T @ dense, mixed.T], [mixed, cells]])
        return self._to_coefficients(self._to_coefficients(by_slot).T)

    def matrix(self) -> csr_array:
        """Return the rows themselves, over one set of coefficients."""
        from scipy import sparse

        before, after = map(sparse.csr_array, np.hsplit(self.dense, [self.n_before_cells]))
        by_slot = sparse.hstack([before, self.coded, after], format="csc")
        return sparse.csr_array(self.slots.gather(by_slot.T).T)

    def _to_coefficients(self, by_slot: Floats) -> Floats:
        """Turn a row for each column of `dense` and of `coded` into a row for each coefficient."""
        n_dense = self.dense.shape[1]
        dense_sets = np.split(by_slot[:n_dense], self.width)
        coded_sets = np.split(by_slot[n_dense:], self.width)
        cut = self.n_before_cells
        by_predictor = [
            self.slots.gather(np.concatenate([dense[:cut], cells, dense[cut:]]))
            for dense, cells in zip(dense_sets, coded_sets, strict=True)
        ]
        if self.owners is None:
            return np.concatenate(by_predictor)
        return np.array(by_predictor)[self.owners, np.arange(len(self.owners))]


def crossed_codes(first: Indices, second: Indices) -> Indices:
    """Number the distinct pairs of codes."""
    return pd.factorize(first * (second.max(initial=0) + 1) + second)[0]


def _adder(values: Floats, codes: Indices, labels: Array) -> csc_array:
    """Return the matrix that multiplies rows by `values` and adds up those with the same code."""
    from scipy import sparse

    count = len(codes)
    return sparse.csc_array((values, codes, np.arange(count + 1)), shape=(len(labels), count))


def _dense_sums(design: Design, values: Floats, groups: Indices, n_groups: int) -> Floats:
    """Return the groups' sums over the slots that are not cells: numeric columns and B-splines."""
    n_cells = sum(block.n_cells for block in design.coded)
    n_dense = design.slots.n_slots - n_cells
    position = np.insert(np.arange(n_dense), design.n_dense_slots, np.full(n_cells, -1))
    sums = np.zeros((n_groups, len(values), n_dense))
    for at in row_chunks(design.n_rows, at_most=_MOST_ENTRIES // max(n_dense, 1)):
        rows = np.zeros((at.stop - at.start, n_dense))
        design.native.expand(at.start, at.stop, position, rows)
        codes, present = pd.factorize(groups[at])
        for predictor, multipliers in enumerate(values):
            sums[present, predictor] += _adder(multipliers[at], codes, present) @ rows
    return sums.reshape(n_groups, len(values) * n_dense)


class LevelSums:
    """AᵀWX for a design X and the indicators A of a grouping, read from the Gram of [X A]."""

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
