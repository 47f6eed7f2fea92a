"""The steps of `descent.py` taken by the core, a stretch of lambdas in each call.

Unless there are very many rows, Python's overhead costs more than a Newton step's arithmetic. The
core takes the same steps (`_core/src/kernels/path.cpp`) for the families that it knows and for the
multinomial. The one difference is how it minimises the quadratic model: it updates a Cholesky
factor from one λ to the next, where the general descent starts afresh with coordinate descent. It
releases the GIL, so folds can run on separate threads.

Least squares with no more columns than rows reads the rows only once, for its Gram matrix.

The core may give up, as when too many coefficients are nonzero or a step fails. The general descent
then goes on from that lambda, and reports any failure.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.path.descent import PathDescent
from glmnet_bridge.fitting.path.options import PathOptions
from glmnet_bridge.fitting.path.stretch import Stretch
from glmnet_bridge.linalg.blocks import DenseColumn, DenseColumns, pieces_of
from glmnet_bridge.linalg.design import Design

_MOST_FREE = 2500  # coordinates, whose Cholesky factor the core keeps
# The core copies its working set and has one thread. With more values than this in that set, the
# general descent does better, as it reads the rows in place on every thread.
_MOST_VALUES = 1 << 23
_MOST_STORED = 1 << 20  # values in factors' columns; with more, it pays to leave them coded
_ROOM = 1 << 16  # nonzero coefficients in a stretch
_LIKELY_WIDEST_SET = 1000  # columns in the working set, as a guess before the path is known
_NARROW_RIDGE = 256  # coordinates, with which the core takes a ridge however few the rows are
# The Gram of all the columns pays if there are at most this many, and so many more for each lambda.
_GRAM_COLUMNS = 200
_GRAM_COLUMNS_PER_LAMBDA = 20


def suits_core(design: Design, family: Family, options: PathOptions) -> bool:
    """Return whether the core can follow this path, and is likely to be the faster."""
    if options.by_term or has_edges(family) or family.joint_likelihood.row_loss is None:
        return False
    if family.compiled is None and not _is_softmax(family):
        return False
    if _suits_gram(design, family, options):
        return True
    n_rows = design.n_rows
    n_coordinates = design.n_columns * len(family.predictors)
    widest_ridge = min(max(2 * n_rows, _NARROW_RIDGE), _MOST_FREE)
    if options.l1_ratio == 0 and n_coordinates > widest_ridge:
        return False  # a wide ridge is solved in the dual
    n_coded = design.n_columns - len(design.dense)
    widest_set = min(design.n_columns, n_rows, _LIKELY_WIDEST_SET)
    return n_rows * widest_set <= _MOST_VALUES and n_rows * n_coded <= _MOST_STORED


def for_core(design: Design, family: Family, options: PathOptions) -> Design:
    """Return the design with its factors stored as numbers, if the core is to read its rows."""
    reads_rows = suits_core(design, family, options) and not _suits_gram(design, family, options)
    if not (reads_rows and design.coded):
        return design
    positions = np.concatenate([block.positions for block in design.coded])
    stored = np.ascontiguousarray(design.select(positions).to_dense().T)
    dense = DenseColumns([*pieces_of(design.dense), *map(DenseColumn, positions.tolist(), stored)])
    return Design(design.n_rows, design.n_columns, dense, [], design.rows)


def compiled_stretches(
    descent: PathDescent,
    options: PathOptions,
    lambda_max: float,
    lambdas: Sequence[float],
    least_gain: float,
    least_deviance: float,
) -> Iterator[Stretch]:
    """Yield the solutions at the first of the `lambdas`, as far as the core can go.

    `descent` is at the start of the path. A stretch ends at any mean deviance that is below
    `least_deviance`, or is lower than the last by less than `least_gain`.
    """
    remaining = np.array([lam for lam in lambdas if lam > 0])
    if not len(remaining):
        return
    solver = _solver(descent, options, lambda_max)
    coordinates = np.empty(_ROOM, np.int64)
    values = np.empty(_ROOM)
    while len(remaining):
        deviances = np.empty(len(remaining))
        counts = np.empty(len(remaining), np.int64)
        n_solved = solver.solve(
            remaining, least_gain, least_deviance, deviances, counts, coordinates, values
        )
        if not n_solved:
            return
        n_values = counts[:n_solved].sum()
        yield Stretch(
            counts=counts[:n_solved],
            coordinates=coordinates[:n_values].copy(),
            values=values[:n_values].copy(),
            deviance=deviances[:n_solved],
            converged=np.ones(n_solved, dtype=bool),
            on_boundary=np.zeros(n_solved, dtype=bool),
            separated=np.zeros(n_solved, dtype=bool),
        )
        remaining = remaining[n_solved:]


def _solver(descent: PathDescent, options: PathOptions, lambda_max: float) -> native.Path:
    """Pack the problem for the core, in the order in which `bindings/path.cpp` unpacks it."""
    columns = descent.columns
    design = columns.design
    rows = descent.rows
    penalty = descent.unit_penalty
    start = descent.working_set.in_full(descent.params)
    tables = np.array([penalty.l1, penalty.l2, penalty.lower, penalty.upper, start, descent.scores])
    settings = (
        descent.evaluation.deviance,
        lambda_max,
        options.tol,
        descent.floor,
        options.maxiter,
        min(start.size, _MOST_FREE),
    )
    if _suits_gram(design, rows.family, options):
        gram = columns.select(np.arange(design.n_columns)).gram(rows.weights)
        return native.Path(tables, settings, gram)
    by_column = np.array([columns.centres, columns.scales, columns.norms])
    by_row: list[Floats] = [rows.y, rows.weights]
    if rows.offset is not None:
        offsets = np.atleast_2d(rows.offset.T)
        by_row += [*offsets, *np.zeros((rows.n_outputs - len(offsets), design.n_rows))]
    likelihood = rows.family.compiled
    response = np.array(by_row, np.float64)
    return native.Path(
        tables, settings, design.native, columns.slot_of, by_column, likelihood, response
    )


def _suits_gram(design: Design, family: Family, options: PathOptions) -> bool:
    """Return whether this is least squares, with enough lambdas to repay a Gram of all columns."""
    repaid_columns = _GRAM_COLUMNS + _GRAM_COLUMNS_PER_LAMBDA * options.n_lambdas
    widest = min(design.n_rows, repaid_columns, _MOST_FREE)
    return family.is_least_squares and design.n_columns <= widest


def _is_softmax(family: Family) -> bool:
    return family.has_reference_class and family.is_canonical
