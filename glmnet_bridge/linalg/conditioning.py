"""Finds working columns on which the normal equations keep their digits.

A Gram squares the condition of a design. So a column that is nearly a combination of earlier ones
is replaced by its residual, which the core forms in twice the working precision, and the Gram is
taken again. Each round gains several digits. A residual that is only rounding marks an aliased
column.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.lapack import dpotrf, dtrtri

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.cholesky import Cholesky

_MOST_INFLATION = 1e6  # of a variance by collinearity; its relative error is this times 1e-16
_SMALL_PIVOT = 1e-4
_ALIASED = 1e-12  # a residual's size, relative to its column
_ROUNDING = 1e-14  # or relative to the columns that cancelled in it
_MOST_ROUNDS = 40


class Conditioned(NamedTuple):
    """A basis, its Gram, and a row for each column dropped: multiples of X that sum to zero."""

    basis: Basis
    gram: Floats
    dependencies: Floats
    sizes: Floats  # the norm of each column of X


def is_well_conditioned(gram: Floats, inverse: Floats | None) -> bool:
    """Say whether `inverse`, which is None if the factoring failed, has kept its digits."""
    return inflation(gram, inverse) < _MOST_INFLATION


def inflation(gram: Floats, inverse: Floats | None) -> float:
    """Return the largest factor by which collinearity inflates a variance."""
    if inverse is None:
        return np.inf
    return max((gram.diagonal() * inverse.diagonal()).tolist(), default=0.0)


def inverse_or_none(gram: Floats) -> Floats | None:
    factor = Cholesky(gram)
    return factor.inverse() if factor.positive else None


def needs_no_change(basis: Basis, gram: Floats) -> bool:
    """Say whether a merely shifted basis, with this Gram, is of full rank and well conditioned."""
    if basis.intercept is not None:
        floors = (_ALIASED * basis.shift[basis.kept]) ** 2 * gram[0, 0]
        if (gram.diagonal() <= floors).any():
            return False
    return is_well_conditioned(gram, inverse_or_none(gram))


def condition(
    basis: Basis, gram_of: Callable[[Basis], Floats], may_drop: bool = True
) -> Conditioned:
    """Improve a merely shifted `basis`. Of columns that are aliased, the later are dropped."""
    gram = gram_of(basis)
    sizes = _column_sizes(basis, gram)
    dependencies = [np.empty((0, basis.n_columns))]
    for _ in range(_MOST_ROUNDS):
        if may_drop and (void := _void_columns(basis, gram, sizes)).any():
            dependencies.append(_recipes_of(basis, void))
            basis, gram = _without(basis, void), gram[np.ix_(~void, ~void)]
        if is_well_conditioned(gram, inverse_or_none(gram)):
            break
        weak, residuals = _weak_columns(gram)
        if not weak.any():
            break
        basis = _replacing(basis, weak, basis.to_original(residuals).T)
        gram = gram_of(basis)
    return Conditioned(basis, gram, _cleaned(np.concatenate(dependencies), sizes), sizes)


def _column_sizes(basis: Basis, gram: Floats) -> Floats:
    squares, shift = gram.diagonal(), basis.shift[basis.kept]
    if basis.intercept is not None and len(gram):
        squares = squares + shift * (2 * gram[0] + shift * gram[0, 0])
    sizes = np.zeros(basis.n_columns)
    sizes[basis.kept] = np.sqrt(np.abs(squares))
    return sizes


def _void_columns(basis: Basis, gram: Floats, sizes: Floats) -> Mask:
    floors = _ALIASED * sizes
    cancelled = np.abs(basis.recipes) @ sizes
    floors[basis.replaced] = np.maximum(floors[basis.replaced], _ROUNDING * cancelled)
    return gram.diagonal() <= floors[basis.kept] ** 2


def _recipes_of(basis: Basis, chosen: Mask) -> Floats:
    units = np.zeros((len(chosen), chosen.sum()))
    units[chosen, np.arange(chosen.sum())] = 1
    return basis.to_original(units).T


def _cleaned(dependencies: Floats, sizes: Floats) -> Floats:
    """Zero the multiples that are only rounding, so that the rest name the columns involved."""
    shares = np.abs(dependencies) * sizes
    noise = shares < 1e-9 * shares.max(axis=1, keepdims=True, initial=0)
    return np.where(noise, 0.0, dependencies)


def _without(basis: Basis, void: Mask) -> Basis:
    stays = ~np.isin(basis.replaced, basis.kept[void])
    return replace(
        basis, kept=basis.kept[~void], replaced=basis.replaced[stays], recipes=basis.recipes[stays]
    )


def _replacing(basis: Basis, weak: Mask, recipes: Floats) -> Basis:
    stays = ~np.isin(basis.replaced, basis.kept[weak])
    columns = np.concatenate([basis.replaced[stays], basis.kept[weak]])
    order = np.argsort(columns)
    recipes = np.concatenate([basis.recipes[stays], recipes])
    return replace(basis, replaced=columns[order], recipes=recipes[order])


def _weak_columns(gram: Floats) -> tuple[Mask, Floats]:
    """Flag nearly dependent columns, and give each one's residual on the sound ones before it."""
    present = gram.diagonal() > 0
    scale = 1 / np.sqrt(np.where(present, gram.diagonal(), 1.0))
    unit = gram * scale * scale[:, None]
    weak = present & (_damped_factor(unit).diagonal() ** 2 < _SMALL_PIVOT)
    # Pivots can all look safe while the inverse grows.
    sound = present & ~weak
    inverse, _ = dtrtri(_damped_factor(unit[np.ix_(sound, sound)]), lower=1)
    weak[sound] = (inverse**2).sum(axis=1) > _MOST_INFLATION / 10
    sound &= ~weak
    lower = cholesky(unit[np.ix_(sound, sound)], lower=True)
    half = solve_triangular(lower, unit[np.ix_(sound, weak)], lower=True)
    half[np.flatnonzero(sound)[:, None] > np.flatnonzero(weak)] = 0
    residuals = np.zeros((len(gram), weak.sum()))
    residuals[sound] = -solve_triangular(lower, half, lower=True, trans="T")
    residuals *= scale[:, None] / scale[weak]
    residuals[weak, np.arange(weak.sum())] = 1
    return weak, residuals


def _damped_factor(unit: Floats) -> Floats:
    for damping in (1e-12, 1e-9, 1e-6):
        lower, failed = dpotrf(unit + damping * np.eye(len(unit)), lower=1, clean=1)
        if not failed:
            break
    return lower
