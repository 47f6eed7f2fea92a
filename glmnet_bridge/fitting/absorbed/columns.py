"""Finds the fixed columns X that are collinear with the absorbed effects' indicators A.

By the theorem of Frisch, Waugh and Lovell, β is estimated from the residuals X - AG of the columns
on the effects. Their Gram is the Schur complement K of `linalg/bordered.py`. A column whose pivot
in K is only rounding is aliased.

The others become the solver's working columns X - AU. Numeric columns are centred. A column that
lies almost in the span of A is replaced by its residual, since its coefficient and the effects
would otherwise cancel in η. The rest stay as they are coded.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.families import Gaussian
from glmnet_bridge.fitting.absorbed.effects import AbsorbedLevels
from glmnet_bridge.fitting.problem import prior_gram
from glmnet_bridge.likelihoods.independent import BlockDiagonal
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.blocks import DenseColumn
from glmnet_bridge.linalg.bordered import Elimination, IterativeSolves
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.standardiser import dense_totals
from glmnet_bridge.predictors.grouped import GroupedPredictor
from glmnet_bridge.predictors.joint_design import FixedColumns, JointDesign
from glmnet_bridge.predictors.linear import LinearPredictor

# The tolerances of the iterative solve for the slopes G.
_ROUGH_TOL = 2e-3
_EXACT_TOL = 1e-12
# Thresholds for 1 - R², the share of a column's sum of squares that the effects leave unexplained.
_DOUBTFUL = 0.01  # with less, a rough solve cannot tell whether it is aliased
_CANCELLING = 0.5  # with less, its entries of K are formed from its residual
_NEARLY_SPANNED = 1e-6  # with less, it is replaced by its residual
_SPANNED = 1e-17  # with less, it is aliased with the effects
# A column is also aliased if the earlier columns leave less than this share of its residual.
_ALIASED = 1e-12


class WorkingColumns(NamedTuple):
    """The working columns X - AU, for all the fixed columns but those that are aliased.

    Attributes
    ----------
    design : Design
        Its basis lists the columns that are kept.
    swept_out : array
        U, the effects that are subtracted from each column. It has a row for each level, in the
        design's order.
    dependencies : array
        A row for each aliased column: multiples of X's columns and the levels that add up to zero.
    elimination : Elimination
        Of the unpenalised columns that are kept, under the weights given.
    is_exact : bool
        If not, an aliased column may have been missed.
    is_unchanged : bool
        Whether no column was replaced by its residual, so that the solver can reuse `elimination`.
    """

    design: Design
    swept_out: Floats
    dependencies: Floats
    elimination: Elimination
    is_exact: bool
    is_unchanged: bool


def working_columns(
    rows: Observations, absorbed: AbsorbedLevels, unpenalised: Indices, weights: Floats, exact: bool
) -> WorkingColumns:
    """Screen the `unpenalised` columns of the rows' design. Penalised ones cannot be aliased."""
    n_columns = rows.design.n_columns
    means = dense_totals(rows) / rows.weights_or_ones().sum() if n_columns else np.empty(0)
    basis = Basis.shifted(means, None)
    centred = replace(rows.rebased(replace(basis, kept=unpenalised)), weights=weights)
    gram, slopes, schur = elimination = _eliminate(centred, absorbed, exact)
    squares = gram.diagonal()
    if not exact and is_doubtful(schur, squares):
        return working_columns(rows, absorbed, unpenalised, weights, exact=True)

    floors = np.maximum(_SPANNED * squares, _ALIASED * schur.diagonal())
    is_kept, combinations = _independent(schur, floors)
    is_replaced = is_kept & (schur.diagonal() < _NEARLY_SPANNED * squares)
    swept_out = np.zeros((len(slopes), n_columns))
    # Centring a column subtracts its mean from every level of one grouping.
    swept_out[: absorbed.groupings[0].size] = means
    level_slopes = slopes[absorbed.solver_places]

    # Each aliased column gives a combination c of the centred columns that equals AGc. Scale c so
    # that its terms have a root mean square of 1, and find the levels' multiples that cancel Xc.
    sizes = np.sqrt(combinations**2 @ squares / weights.sum())
    combinations /= np.where(sizes > 0, sizes, 1)[:, None]
    of_columns = np.zeros((len(combinations), n_columns))
    of_columns[:, unpenalised] = combinations
    of_levels = -(of_columns @ swept_out.T + combinations @ level_slopes.T)

    design = rows.design
    if is_replaced.any():
        residuals = [
            centred.design.matvec(unit) - absorbed.indicators.columns.matrix @ (slopes @ unit)
            for unit in np.eye(len(unpenalised))[is_replaced]
        ]
        replaced = unpenalised[is_replaced]
        design = _with_columns(design, replaced, residuals)
        swept_out[:, replaced] += level_slopes[:, is_replaced]
        basis = Basis.shifted(np.where(np.isin(basis.kept, replaced), 0.0, means), None)
    basis = replace(basis, kept=np.setdiff1d(basis.kept, unpenalised[~is_kept]))
    if not is_kept.all():
        among = np.ix_(is_kept, is_kept)
        elimination = Elimination(gram[among], slopes[:, is_kept], schur[among])
    return WorkingColumns(
        design=design.rebased(basis),
        swept_out=swept_out[:, basis.kept],
        dependencies=np.hstack([of_columns, of_levels]),
        elimination=elimination,
        is_exact=exact,
        is_unchanged=not is_replaced.any(),
    )


def is_doubtful(schur: Floats, squares: Floats, share: float = _DOUBTFUL) -> bool:
    """Say whether the effects and earlier columns leave some column a 1 - R² under `share`."""
    is_kept, _ = _independent(schur, share * squares)
    return not is_kept.all()


def _eliminate(rows: Observations, absorbed: AbsorbedLevels, exact: bool) -> Elimination:
    """Eliminate the effects from the columns of the first linear predictor."""
    design = rows.design
    first = design if design.owners is None else design.owned_by(0)
    solves = IterativeSolves(_ROUGH_TOL, _EXACT_TOL if exact else _ROUGH_TOL)
    joint = JointDesign(FixedColumns(first, LinearPredictor()), absorbed.indicators.columns)
    curvature = BlockDiagonal(rows.weights_or_ones(), n_predictors=1, held=None)
    information = GroupedPredictor(joint, solves=solves).information(
        Gaussian().joint_likelihood, curvature
    )
    elimination = information.elimination
    if exact:
        cancels = elimination.schur.diagonal() < _CANCELLING * elimination.gram.diagonal()
        elimination = information.refined(elimination, np.flatnonzero(cancels))
    if design.owners is None:
        return elimination
    is_first = design.working_owners == 0
    gram = prior_gram(rows).dense()
    schur = gram.copy()
    schur[np.ix_(is_first, is_first)] = elimination.schur
    slopes = np.zeros((absorbed.indicators.size, len(gram)))
    slopes[:, is_first] = elimination.slopes
    return Elimination(gram, slopes, schur)


def _independent(gram: Floats, floors: Floats) -> tuple[Mask, Floats]:
    """Mark the columns whose pivots pass their floors, and give the others' dependencies."""
    remainder = gram.copy()
    combinations = np.eye(len(gram))
    is_kept = np.ones(len(gram), bool)
    for j in range(len(gram)):
        is_kept[j] = remainder[j, j] > floors[j]
        if is_kept[j]:
            multiples = remainder[j + 1 :, j] / remainder[j, j]
            remainder[j + 1 :] -= np.outer(multiples, remainder[j])
            combinations[j + 1 :] -= np.outer(multiples, combinations[j])
    return is_kept, combinations[~is_kept]


def _with_columns(design: Design, positions: Indices, columns: list[Floats]) -> Design:
    """Put numeric columns in place of some of a design's own."""
    others = np.setdiff1d(np.arange(design.n_columns), positions)
    blocks = [DenseColumn(at, values) for at, values in enumerate(columns)]
    widened = design.select(others).beside(blocks, len(columns))
    return widened.select(np.argsort(np.r_[others, positions]))
