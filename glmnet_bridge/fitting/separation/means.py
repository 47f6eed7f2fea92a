"""Separation under a family of one mean.

Along the direction, some rows' means tend to their responses exactly, while the other rows' stay as
they are. The fit only suggests which rows those may be; a linear program settles it.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.problem import Problem, identified
from glmnet_bridge.fitting.separation.base import Separation, rising_direction
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import MOST_DENSE_COLUMNS
from glmnet_bridge.linalg.directions import along, displacement, drift
from glmnet_bridge.linalg.information import SchurInformation
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.threads import row_chunks

_FITTED_EXACTLY = 1e-4  # a row's deviance, in units of dispersion; generous, since it only suggests


def sides_of(part: Observations, family: Family) -> Floats:
    """Return -1 or 1 for a row whose deviance only falls towards that infinity, otherwise 0."""
    sides = np.zeros(part.n_rows)
    for side, limit in family.mean_limits.items():
        inwards = family.link.inverse(float(side)) - limit
        sides[(part.y - limit) * inwards <= 0] = side
    return sides


def fitted_exactly(part: Observations, family: Family, coefs: Floats, least: float) -> Mask:
    """Mark the rows whose deviance is below `least`, and only falls towards an infinity."""
    eta = part.linear_predictor(coefs)
    sides = sides_of(part, family)
    deviance = family.row_terms(part.y, eta, part.weights, Curvature.NONE).deviance
    # Where the response lies beyond the limit, the deviance does not vanish but the mean arrives.
    beyond = np.abs(family.link.inverse_derivative(eta)) < 1e-8 * np.abs(part.y)
    return (sides != 0) & ((deviance < least) | beyond)


def _split(
    part: Observations, family: Family, coefs: Floats, unit: float, wanted: bool
) -> Observations:
    chosen = np.flatnonzero(fitted_exactly(part, family, coefs, _FITTED_EXACTLY * unit) == wanted)
    return replace(part.take(chosen), weights=None)


def separated_levels(problem: Problem, family: Family) -> Floats | None:
    """Return the direction of a wide factor's levels whose rows all lie at one limit, if any do.

    There may be thousands of them, and they need neither a fit nor a linear program.
    """
    if not isinstance(problem.gram, SchurInformation) or family.separation_kind != "by means":
        return None
    basis = problem.basis
    direction = np.zeros(problem.basis.n_columns)
    levels = basis.kept[problem.gram.levels]
    counts, sides = problem.data.total(_sides_by_level, family, levels)
    ways = np.where(np.abs(sides) == counts, np.sign(sides), 0.0)
    direction[levels] = ways[:-1]
    if basis.intercept is not None:  # the reference moves when the intercept does and no level does
        direction[levels] -= ways[-1]
        direction[basis.intercept] = ways[-1]
    return direction if direction.any() else None


def _sides_by_level(part: Observations, family: Family, levels: Indices) -> Floats:
    """Count the rows in each level and then in none, and add up their sides."""
    design = part.design.select(levels)
    values = np.ones(part.n_rows), sides_of(part, family)
    sums = [design.transpose_matvec(each) for each in values]
    return np.column_stack([sums, np.sum(values, axis=1) - np.sum(sums, axis=1)])


def find_direction(problem: Problem, family: Family, coefs: Floats, unit: float) -> Floats | None:
    """Return the direction of a separation, or None. `coefs` is where Newton's method ended."""
    data = problem.data
    basis = problem.basis
    others = data.apply(_split, family, coefs, unit, False)
    if others.n_rows == data.n_rows:
        return None
    suspects = data.apply(_split, family, coefs, unit, True)
    direction = None if others.n_rows else _moving_every_row(suspects, family, basis, coefs)
    if direction is not None:
        return direction
    free = _null_space(identified(others, basis))
    if not len(free):
        return None
    shifts = suspects.gather(_distinct_shifts, family, free, coefs)
    mixture = rising_direction(*map(np.concatenate, zip(*shifts, strict=True)))
    if mixture is None:
        return None
    return _without_rounding(mixture @ free, np.abs(mixture) @ np.abs(free))


def combined(problem: Problem, first: Floats, second: Floats) -> Floats:
    """Follow one direction so fast that another cannot turn back the rows that it moves."""
    return (1 + max(problem.data.gather(_largest_shift, second))) * first + second


def _largest_shift(part: Observations, direction: Floats) -> float:
    return float(np.ceil(np.abs(displacement(part.design, direction)).max(initial=0)))


def limit_along(problem: Problem, direction: Floats) -> tuple[Separation, Problem]:
    """Return the separation in a direction, and the problem of the rows that it leaves."""
    rest = identified(problem.data.apply(unseparated, direction), problem.basis)
    assert rest.found is not None
    lost = np.union1d(np.flatnonzero(rest.found.dependencies.any(axis=0)), rest.found.empty)
    n_rows = problem.data.n_rows - rest.data.n_rows
    return Separation(direction, lost, n_rows, rest.alias_probe()), rest


def _moving_every_row(data: Dataset, family: Family, basis: Basis, coefs: Floats) -> Floats | None:
    """Try the fit's intercept alone, as for a response that never varies, and then the fit."""
    level = np.zeros(basis.n_columns)
    if basis.intercept is not None:
        level[basis.intercept] = coefs[0]
    for direction in (level, basis.to_original(coefs)):
        if (least := min(data.gather(_least_shift, family, direction))) > 1:
            return direction / least
    return None


def _without_rounding(values: Floats, sizes: Floats) -> Floats:
    return np.where(np.abs(values) > 1e-13 * sizes, values, 0.0)


def _null_space(problem: Problem) -> Floats:
    assert problem.found is not None
    empty = problem.found.empty
    width = problem.basis.n_columns
    if len(empty) * width > MOST_DENSE_COLUMNS**2:
        raise DataError(
            f"Every row of {len(empty):,} levels is fitted almost exactly, which is too many to "
            "settle whether they are separated. Merge rare levels, or pass firth=True."
        )
    return np.vstack([problem.found.dependencies, empty[:, None] == np.arange(width)])


def unseparated(part: Observations, direction: Floats) -> Observations:
    """Return the rows that a separation leaves."""
    return part.take(np.flatnonzero(drift(part.design, direction) == 0))


def _least_shift(part: Observations, family: Family, direction: Floats) -> float:
    return float(
        (sides_of(part, family) * displacement(part.design, direction)).min(initial=np.inf)
    )


def _distinct_shifts(
    part: Observations, family: Family, free: Floats, coefs: Floats
) -> tuple[Floats, Floats]:
    """Return how each direction moves the distinct rows their own way, and how far they are."""
    design = along(part.design, free)
    sides = sides_of(part, family)
    raw = part.design.rebased(None)
    reached = sides * part.design.matvec(coefs)
    shifts = [np.empty((0, len(free)))]
    distances = [np.empty(0)]
    for at in row_chunks(part.n_rows, at_most=max(16, 2**21 // free.shape[1])):
        block = design.to_dense(at)
        block[np.abs(block) <= 1e-11 * (np.abs(raw.to_dense(at)) @ np.abs(free).T)] = 0
        shifted = block.any(axis=1)
        block, first = np.unique((block * sides[at, None])[shifted], axis=0, return_index=True)
        shifts.append(block)
        distances.append(reached[at][shifted][first])
    return np.concatenate(shifts), np.concatenate(distances)
