"""Random effects as spherical ones times a triangular factor, which may be singular.

The factor acts on slopes that are first made orthonormal, so its entries are of a natural size.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.formula.layout import RandomTerm
from glmnet_bridge.linalg.covariance import MOST_DENSE_COLUMNS
from glmnet_bridge.linalg.crossed import CrossedPattern, Levels
from glmnet_bridge.linalg.design import Design

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Component(NamedTuple):
    """Slopes that are correlated with each other alone, at `columns` among all of a row's.

    The orthonormal slopes are the user's times `whitener`. `places` has a row for each level, with
    the position of each slope's coefficient among all the random ones.
    """

    term: int
    slopes: range
    columns: Indices
    whitener: Floats
    places: Indices


class RandomEffects:
    """The random terms on some rows. Parameters are the lower triangles of their factors.

    Several linear predictors are stacked. Each slope is repeated for each that has effects.
    """

    def __init__(self, terms: Sequence[RandomTerm], design: Design, family: Family) -> None:
        self._carriers = np.eye(len(family.free_predictors), count_carriers(family))
        blocks = {int(block.positions[0]): block for block in design.coded if len(block.positions)}
        self.components: list[Component] = []
        levels: list[Levels] = []
        values: list[Floats] = []
        for members in _by_grouping(terms):
            first, start = terms[members[0]], sum(each.shape[1] for each in values)
            for at in members:
                values += self._add(terms, at, slopes_of(terms[at], design), values)
            codes = design.used(blocks[first.start].codes).astype(np.int64)
            codes = np.tile(codes, len(self._carriers))
            levels.append(Levels(codes, first.n_levels, sum(v.shape[1] for v in values) - start))
        _check_size(terms, levels)
        self.components.sort(key=lambda each: (each.term, each.slopes.start))
        self.values, self.pattern = np.hstack(values), CrossedPattern(levels)
        entries = [np.array(np.tril_indices(len(each.columns))) for each in self.components]
        pairs = zip(self.components, entries, strict=True)
        self.entries = tuple(np.hstack([each.columns[own] for each, own in pairs]))

    def _add(
        self, terms: Sequence[RandomTerm], at: int, slopes: Floats, earlier: list[Floats]
    ) -> list[Floats]:
        term, width, whitened = terms[at], slopes.shape[1], []
        start = sum(each.shape[1] for each in earlier)
        places = np.reshape(term.positions, (width, -1)).T - terms[0].start
        copies, n_random = self._carriers.shape[1], terms[-1].positions.stop - terms[0].start
        places = (places[:, :, None] + n_random * np.arange(copies)).reshape(len(places), -1)
        singly = [range(j, j + 1) for j in range(width)]
        for own in [range(width)] if term.call.correlated else singly:
            whitener = whitener_of(term, slopes[:, own])
            columns = np.arange(own.start * copies, own.stop * copies)
            of_copies = np.kron(whitener, np.eye(copies)).astype(np.float64)
            self.components.append(
                Component(at, own, start + columns, of_copies, places[:, columns])
            )
            stacked = np.einsum("kc,ij->kijc", self._carriers, slopes[:, own] @ whitener)
            whitened.append(stacked.reshape(-1, len(columns)))
        return whitened

    @property
    def size(self) -> int:
        return int(self.pattern.edges[-1])

    @property
    def is_diagonal(self) -> Indices:
        return np.equal(*self.entries)

    def factor(self, params: Floats) -> Floats:
        """Return the matrix that takes a row's spherical effects to its orthonormal slopes'."""
        factor = np.zeros((self.values.shape[1],) * 2)
        factor[self.entries] = params
        return factor

    def covariances(self, params: Floats) -> list[Floats]:
        """Return each component's, for the user's slopes and a dispersion of 1."""
        factor = self.factor(params)
        roots = (own.whitener @ factor[np.ix_(own.columns, own.columns)] for own in self.components)
        return [root @ root.T for root in roots]

    def to_effects(self, params: Floats) -> csr_array:
        """Return the map from all the spherical effects to the design's random coefficients."""
        from scipy import sparse

        factor, parts = self.factor(params), []
        slots = self._slots_by_level()
        for own in self.components:
            root = own.whitener @ factor[np.ix_(own.columns, own.columns)]
            spherical = np.column_stack([slots[column] for column in own.columns])
            parts.append(np.broadcast_arrays(root, own.places[:, :, None], spherical[:, None]))
        values, rows, columns = (
            np.concatenate(each, axis=None) for each in zip(*parts, strict=True)
        )
        return sparse.csr_array((values, (rows, columns)), (self.size, self.size))

    def by_level(self, vector: Floats, matrix: Floats) -> Floats:
        """Multiply each level's part of a vector over the slots by its block of `matrix`."""
        parts, start = [], 0
        for own, part in zip(
            self.pattern.groupings, np.split(vector, self.pattern.edges[1:-1]), strict=True
        ):
            among = slice(start, start := start + own.width)
            parts.append((part.reshape(own.size, -1) @ matrix[among, among].T).ravel())
        return np.concatenate(parts)

    def _slots_by_level(self) -> list[Indices]:
        return [
            edge + np.arange(own.size) * own.width + column
            for edge, own in zip(self.pattern.edges, self.pattern.groupings, strict=False)
            for column in range(own.width)
        ]


def count_carriers(family: Family) -> int:
    """Count the linear predictors that have effects: the first, or each that rivals a held one."""
    return 1 if family.held_predictor is None else len(family.free_predictors)


def _by_grouping(terms: Sequence[RandomTerm]) -> list[list[int]]:
    """Gather the terms of each grouping, with the one of most effects first."""
    members: dict[str, list[int]] = {}
    for at, term in enumerate(terms):
        members.setdefault(term.call.grouping, []).append(at)
    return sorted(members.values(), key=lambda own: -sum(len(terms[at].positions) for at in own))


def slopes_of(term: RandomTerm, design: Design) -> Floats:
    """Return what multiplies each of a term's effects in each row: 1, for an intercept."""
    blocks = {int(block.positions[0]): block for block in design.coded if len(block.positions)}
    multipliers = [blocks[place].multiplier for place in term.positions[:: term.n_levels]]
    ones = np.ones(design.n_rows)
    columns = [ones if each is None else design.used(each) for each in multipliers]
    return np.column_stack(columns).astype(np.float64, copy=False)


def whitener_of(term: RandomTerm, slopes: Floats) -> Floats:
    """Return the triangular matrix that makes some slopes orthonormal."""
    upper = np.linalg.qr(slopes, "r") / np.sqrt(len(slopes))
    sizes = np.sqrt(np.mean(slopes**2, axis=0))
    if len(upper) < len(sizes) or (np.abs(upper.diagonal()) <= 1e-10 * sizes).any():
        raise DataError(
            f"The slopes of {term.call.name} are collinear, or one is always zero, so their "
            "variances cannot be told apart. Remove one."
        )
    return solve_triangular(upper * np.sign(upper.diagonal())[:, None], np.eye(len(upper)))


def _check_size(terms: Sequence[RandomTerm], levels: Sequence[Levels]) -> None:
    if (count := sum(each.size * each.width for each in levels[1:])) > MOST_DENSE_COLUMNS:
        largest = terms[_by_grouping(terms)[0][0]].call.grouping
        raise DataError(
            f"The groupings other than {largest!r} have {count:,} random effects between them, "
            f"over the limit of {MOST_DENSE_COLUMNS:,}. Merge their levels, or drop a term."
        )
