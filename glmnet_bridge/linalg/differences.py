"""A design less a reference row in each group, with its factors and splines still coded.

A conditional likelihood depends on X only through xᵢ - xᵣ, where the reference r is the first row
of i's group. The difference of a coded block is two blocks over the same columns: that of the rows,
and that of their references with the opposite sign. Where a row equals its reference both get a
multiplier of zero, so a column that never differs is exactly zero, and is found to be aliased
whatever the rounding.
"""

from typing import Any, TypeVar

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn, SplineBlock
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import first_rows

# A coded difference holds two codes and two multipliers a row, and is slow to set up. A block
# with no more columns than that, or of a small table, is cheaper as plain numbers.
_FEW_COLUMNS = 3
_FEW_ENTRIES = 2**15
_ROUNDING = 1e-10

_BlockType = TypeVar("_BlockType", CodedBlock, SplineBlock)


def less_first_rows(design: Design, groups: Indices, n_columns: int | None = None) -> Design:
    """Subtract from each row the first of its group.

    If `n_columns` is given, the blocks after so many columns are left as they are.
    """
    design = design.compacted()
    references = first_rows(groups)
    n_columns = design.n_columns if n_columns is None else n_columns
    dense = [
        _dense_difference(column, references) if column.position < n_columns else column
        for column in design.dense
    ]
    coded: list[CodedBlock] = []
    for block in design.coded:
        if (block.positions >= n_columns).all():
            coded.append(block)
        elif len(block.positions) <= max(_FEW_COLUMNS, _FEW_ENTRIES // max(design.n_rows, 1)):
            matrix = design.select(block.positions).to_dense()
            columns = map(DenseColumn, block.positions.tolist(), matrix.T)
            dense += [_dense_difference(column, references) for column in columns]
        else:
            coded += _coded_difference(block, references)
    splines = [part for block in design.splines for part in _spline_difference(block, references)]
    dense.sort(key=lambda column: column.position)
    return Design(design.n_rows, design.n_columns, dense, coded, splines=splines)


def centred_within(design: Design, groups: Indices) -> Design:
    """Subtract each group's mean from the dense columns, and leave the other blocks as they are."""
    design = design.compacted()
    references = first_rows(groups)
    sizes = np.bincount(groups)[groups]
    dense = []
    for column in design.dense:
        differences = np.asarray(_dense_difference(column, references).values)
        means = np.bincount(groups, differences)[groups] / sizes
        dense.append(column._replace(values=differences - means))
    return Design(design.n_rows, design.n_columns, dense, design.coded, splines=design.splines)


def varies_within(design: Design, groups: Indices, counted: Mask | bool = True) -> Mask:
    """Mark the columns that differ within some group, among the rows that are `counted`."""
    # Irregular weights, so that a column's nonzero differences cannot cancel in their sum.
    weights = counted * (2 + np.cos(np.arange(design.n_rows)))
    return less_first_rows(design, groups).transpose_matvec(weights) != 0


def _dense_difference(column: DenseColumn, references: Indices) -> DenseColumn:
    if column.values is None:
        return column._replace(values=np.zeros(len(references)))
    values = np.asarray(column.values, np.float64)
    differences = values.take(references)
    return column._replace(values=np.subtract(values, differences, out=differences))


def _coded_difference(block: CodedBlock, references: Indices) -> list[CodedBlock]:
    original = block._replace(cells=None, contrast=_contrast(block))
    reference = original._replace(codes=block.codes[references])
    return _with_opposite_signs(original, reference, [block.codes], references)


def _spline_difference(block: SplineBlock, references: Indices) -> list[SplineBlock]:
    reference = block._replace(
        variables=tuple(values[references] for values in block.variables),
        codes=None if block.codes is None else block.codes[references],
    )
    parts = _with_opposite_signs(block, reference, [*block.variables, block.codes], references)
    cancels = _cancelling_columns(parts, len(references))
    if not cancels.any():
        return parts
    return [part._replace(contrast=part.contrast * ~cancels) for part in parts]


def _cancelling_columns(parts: list[SplineBlock], n_rows: int) -> Mask:
    """Mark the columns in which two blocks add up to mere rounding.

    B-splines sum to one, so s(x, by=z) has a column that is z itself, whatever the value of x.
    """
    positions = parts[0].positions
    unrelated = np.cos(np.arange(n_rows) ** 2.0)
    own, reference = (
        Design(n_rows, int(positions.max()) + 1, [], [], splines=[part]).transpose_matvec(unrelated)
        for part in parts
    )
    return (np.abs(own + reference) <= _ROUNDING * np.abs(own))[positions]


def _with_opposite_signs(
    block: _BlockType, reference: _BlockType, arrays: list[Array | None], references: Indices
) -> list[_BlockType]:
    """Give the two blocks their multipliers. `arrays` hold all else that tells rows apart."""
    multiplier: Floats = np.ones(len(references)) if block.multiplier is None else block.multiplier
    differs = multiplier != multiplier[references]
    for values in arrays:
        if values is not None:
            differs |= values != values[references]
    sign = differs.astype(np.float64)
    return [
        block._replace(multiplier=sign * multiplier),
        reference._replace(multiplier=-sign * multiplier[references]),
    ]


def _contrast(block: CodedBlock) -> Any:
    """Return the block's coding as a matrix, since only blocks coded so can share columns."""
    from scipy import sparse

    if block.cells is None:
        return block.contrast
    n_columns = len(block.cells)
    entries = np.ones(n_columns), (block.cells, np.arange(n_columns))
    return sparse.csc_array(entries, shape=(block.n_cells, n_columns))
