"""Reparametrises a design so that its normal equations are accurate, and finds aliased columns.

A fit uses *working columns* XT in place of X (see `basis`). At first they are only *shifted*: each
numeric column has a constant subtracted, and none is replaced or dropped.

The Gram matrix G = XᵀWX has the square of the design's condition number. Collinearity inflates the
variance of coefficient j by Gⱼⱼ (G⁻¹)ⱼⱼ, and its rounding error by as much. So a *weak* column, one
that is nearly a combination of the sound columns E before it, is replaced by its residual

    rⱼ = xⱼ - E (EᵀWE)⁻¹ EᵀWxⱼ,

which compiled code forms in twice the working precision, and G is taken again. This is Gram-Schmidt
with reorthogonalisation, and each round gains several digits. A residual that is only rounding
marks an *aliased* column, and its coefficients d are a null vector, or *dependency*: Xd = 0.

A factor of very many levels has a diagonal block of G, which `SchurInformation` eliminates first.
Its levels therefore count as earlier than all the other columns.

Reference: Björck (1996), Numerical Methods for Least Squares Problems, chapter 2.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.lapack import dpotrf, dtrtri

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.information import Information, SchurInformation

_MOST_INFLATION = 1e6  # of a variance by collinearity; its relative error is this times 1e-16
_SMALL_PIVOT = 1e-4
_ALIASED = 1e-12  # a residual's size, relative to its column; R's glm has 1e-11
_ROUNDING = 1e-14  # or relative to the columns that cancelled in it
_NEGLIGIBLE = 1e-9  # a column's share of a dependency
_MOST_ROUNDS = 40

GramOf = Callable[[Basis], Information]


class Conditioned(NamedTuple):
    """A basis, its Gram, and a row for each column dropped: multiples of X that sum to zero.

    Eliminated levels that have no rows may be many, so they are only listed, as `empty`.
    """

    basis: Basis
    gram: Information
    dependencies: Floats
    sizes: Floats  # the norm of each column of X
    empty: Indices


def is_well_conditioned(gram: Information, inverse: Covariance | None) -> bool:
    """Say whether `inverse`, which is None if the factoring failed, has kept its digits."""
    return inverse is not None and gram.inflation(inverse) < _MOST_INFLATION


def needs_no_change(basis: Basis, gram: Information) -> bool:
    """Say whether a merely shifted basis, with this Gram, is of full rank and well conditioned."""
    if basis.intercept is not None:
        squares = gram.diagonal()
        if (squares <= (_ALIASED * basis.shift[basis.kept]) ** 2 * squares[0]).any():
            return False
    return is_well_conditioned(gram, gram.inverse())


def condition(basis: Basis, gram_of: GramOf, may_drop: bool = True) -> Conditioned:
    """Improve a merely shifted `basis`. Of columns that are aliased, the later are dropped."""
    gram = gram_of(basis)
    norms = _column_norms(basis, gram)
    if not (may_drop and isinstance(gram, SchurInformation)):
        basis, gram, dependencies = _improve(basis, gram, gram_of, norms if may_drop else None)
        return Conditioned(basis, gram, dependencies, norms, empty=basis.kept[:0])

    empty = basis.kept[gram.levels[gram.level_diagonal == 0]]
    basis, gram = _without(basis, gram, np.isin(basis.kept, empty))
    # This pass takes the levels first, so it may drop a column that the formula puts before them.
    # The null space does not depend on the order, so it then tells which columns are really last.
    new_basis, new_gram, dependencies = _improve(basis, gram, gram_of, norms, keep_intercept=False)
    if len(dependencies) or basis.intercept in new_basis.replaced:
        is_aliased = np.isin(basis.kept, _last_columns(dependencies, norms))
        basis, gram = _without(basis, gram, is_aliased)
        new_basis, new_gram, _ = _improve(basis, gram, gram_of, norms=None)
    return Conditioned(new_basis, new_gram, dependencies, norms, empty)


def _improve(
    basis: Basis,
    gram: Information,
    gram_of: GramOf,
    norms: Floats | None,
    keep_intercept: bool = True,
) -> tuple[Basis, Information, Floats]:
    """Replace weak columns until there are none. Return the basis, its Gram and the dependencies.

    Aliased columns are dropped only if the `norms` of X's columns are given.
    """
    dependencies = [np.empty((0, basis.n_columns))]
    for _ in range(_MOST_ROUNDS):
        if norms is not None and (is_aliased := _aliased_columns(basis, gram, norms)).any():
            dependencies.append(_without_rounding(_combinations_of(basis, is_aliased), norms))
            basis, gram = _without(basis, gram, is_aliased)
        if is_well_conditioned(gram, gram.inverse()):
            break
        weak, residuals = _weak_columns(gram, keep_intercept and basis.intercept is not None)
        if not len(weak):
            break
        basis = _replacing(basis, basis.kept[weak], basis.to_original(residuals).T)
        gram = gram_of(basis)
    return basis, gram, np.concatenate(dependencies)


def _column_norms(basis: Basis, gram: Information) -> Floats:
    """Return the weighted norm of each column of X, from the Gram of the shifted columns.

    With z = x - s, xᵀWx = zᵀWz + s (2·1ᵀWz + s·1ᵀW1), and the intercept's row of the Gram is 1ᵀWZ.
    """
    squares = gram.diagonal()
    shift = basis.shift[basis.kept]
    if basis.intercept is not None and len(squares):
        totals = gram.times(np.eye(1, len(squares))[0])
        squares = squares + shift * (2 * totals + shift * totals[0])
    norms = np.zeros(basis.n_columns)
    norms[basis.kept] = np.sqrt(np.abs(squares))
    return norms


def _aliased_columns(basis: Basis, gram: Information, norms: Floats) -> Mask:
    """Mark the working columns that are no larger than the rounding error of forming them."""
    floors = _ALIASED * norms
    cancelled = np.abs(basis.combinations) @ norms
    floors[basis.replaced] = np.maximum(floors[basis.replaced], _ROUNDING * cancelled)
    return gram.diagonal() <= floors[basis.kept] ** 2


def _combinations_of(basis: Basis, chosen: Mask) -> Floats:
    """Return a row for each chosen working column: the multiples of X's columns that make it."""
    units = np.zeros((len(chosen), chosen.sum()))
    units[chosen, np.arange(chosen.sum())] = 1
    return basis.to_original(units).T


def _without_rounding(dependencies: Floats, norms: Floats) -> Floats:
    """Zero the multiples that are only rounding, so that the rest name the columns involved."""
    shares = np.abs(dependencies) * norms
    rounding = shares < _NEGLIGIBLE * shares.max(axis=1, keepdims=True, initial=0)
    return np.where(rounding, 0.0, dependencies)


def _last_columns(dependencies: Floats, norms: Floats) -> Indices:
    """Return the latest columns that break all the dependencies: pivots of their echelon form."""
    rows = dependencies * np.where(norms > 0, norms, 1)
    rows /= np.abs(rows).max(axis=1, keepdims=True, initial=0)
    ends = np.array([np.flatnonzero(row)[-1] for row in rows], np.int64)
    for _ in range(len(rows)):
        columns, counts = np.unique(ends, return_counts=True)
        if counts.max() == 1:
            break
        column = columns[counts > 1][-1]
        sharing = np.flatnonzero(ends == column)
        pivot = sharing[np.abs(rows[sharing, column]).argmax()]
        for at in sharing[sharing != pivot]:
            row = rows[at] - rows[at, column] / rows[pivot, column] * rows[pivot]
            row /= np.abs(row).max()
            rows[at] = np.where(np.abs(row) < _NEGLIGIBLE, 0.0, row)
            ends[at] = np.flatnonzero(rows[at, :column])[-1]
    return ends


def _without(basis: Basis, gram: Information, is_aliased: Mask) -> tuple[Basis, Information]:
    """Drop some working columns from a basis and from its Gram."""
    stays = ~np.isin(basis.replaced, basis.kept[is_aliased])
    kept = basis.kept[~is_aliased]
    replaced = basis.replaced[stays]
    combinations = basis.combinations[stays]
    reduced_basis = replace(basis, kept=kept, replaced=replaced, combinations=combinations)
    return reduced_basis, gram.among(~is_aliased)


def _replacing(basis: Basis, weak: Indices, combinations: Floats) -> Basis:
    """Return the basis in which the `weak` columns of X are replaced by these `combinations`."""
    stays = ~np.isin(basis.replaced, weak)
    columns = np.concatenate([basis.replaced[stays], weak])
    order = np.argsort(columns)
    combinations = np.concatenate([basis.combinations[stays], combinations])
    return replace(basis, replaced=columns[order], combinations=combinations[order])


def _weak_columns(gram: Information, keep_first: bool) -> tuple[Indices, Floats]:
    """List nearly dependent columns, and give each one's residual on the sound ones before it."""
    reduced = gram.reduced()
    squares = gram.diagonal()[reduced.rest]
    present = squares > 0
    scale = 1 / np.sqrt(np.where(present, squares, 1.0))
    correlation = reduced.matrix * scale * scale[:, None]
    replaceable = present & ~(keep_first & (reduced.rest == 0))
    # A squared pivot is 1 - R² of a column on the earlier ones.
    weak = replaceable & (_damped_factor(correlation).diagonal() ** 2 < _SMALL_PIVOT)
    # A matrix can be nearly singular with no small pivot, so check the rows of L⁻¹ as well.
    if (sound := present & ~weak).any():
        inverse, _ = dtrtri(_damped_factor(correlation[np.ix_(sound, sound)]), lower=1)
        weak[sound] = replaceable[sound] & ((inverse**2).sum(axis=1) > _MOST_INFLATION / 10)
    residuals = np.zeros((len(correlation), weak.sum()))
    if (sound := present & ~weak).any():
        lower = cholesky(correlation[np.ix_(sound, sound)], lower=True)
        projections = solve_triangular(lower, correlation[np.ix_(sound, weak)], lower=True)
        # Regress each weak column only on the sound columns that come before it.
        projections[np.flatnonzero(sound)[:, None] > np.flatnonzero(weak)] = 0
        residuals[sound] = -solve_triangular(lower, projections, lower=True, trans="T")
    residuals *= scale[:, None] / scale[weak]
    residuals[weak, np.arange(weak.sum())] = 1
    return reduced.rest[weak], reduced.lift(residuals)


def _damped_factor(correlation: Floats) -> Floats:
    """Return the lower Cholesky factor, with the least ridge that lets the factoring succeed."""
    for damping in (1e-12, 1e-9, 1e-6):
        lower, failed = dpotrf(correlation + damping * np.eye(len(correlation)), lower=1, clean=1)
        if not failed:
            break
    return lower
