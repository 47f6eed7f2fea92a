"""A design's columns as positions in an embedding: numbers among knots, and factors by level."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations

_MOST_ROWS_SORTED = 100_000


@dataclass(frozen=True, eq=False)
class Encoding:
    """An input for each of the columns `numbers`, then one for each of the `factors`.

    A factor is some indicator columns, of which a row has at most one. Position 0 is having none.
    The columns that the basis `steps` replaces are read as numbers, in their replaced form. They
    are the steps between the levels of a factor in which the network must be monotone.
    """

    numbers: Indices
    knots: tuple[Floats, ...]
    factors: tuple[Indices, ...]
    steps: Basis | None = None

    @classmethod
    def learn(
        cls, rows: Observations, n_bins: int, kept: Indices, steps: Basis | None = None
    ) -> "Encoding":
        """Put the knots at quantiles, of the numbers that vary and are among those `kept`."""
        design = rows.design
        counts = rows.frequencies_or_ones()
        indicated = (b for b in design.coded if b.cells is not None and b.multiplier is None)
        factors = tuple(np.asarray(block.positions, np.int64) for block in indicated)
        if steps is not None:
            factors = tuple(each for each in factors if not np.isin(each, steps.replaced).any())
        others = np.setdiff1d(kept, np.concatenate([[], *factors]))
        knots = {j: _knots(_column(design, j, steps), counts, n_bins) for j in others.tolist()}
        varying = {j: values for j, values in knots.items() if len(values) > 1}
        return cls(np.array(list(varying), np.int64), tuple(varying.values()), factors, steps)

    def at_resolution(self, rows: Observations, n_bins: int) -> Iterator[tuple[Floats, Floats]]:
        """Yield each number's values, and the knots that it would have with so many bins."""
        counts = rows.frequencies_or_ones()
        for j in self.numbers.tolist():
            values = _column(rows.design, j, self.steps)
            yield values, _knots(values, counts, n_bins)

    @property
    def sizes(self) -> tuple[int, ...]:
        return (*map(len, self.knots), *(len(columns) + 1 for columns in self.factors))

    @property
    def columns(self) -> Indices:
        """A column of the design behind each input."""
        return np.array([*self.numbers, *(columns[0] for columns in self.factors)], np.int64)

    def inputs(self, design: Design, dtype: DTypeLike = np.float64) -> Array:
        """Return each row's positions. A number beyond the knots is at the nearest."""
        inputs = np.empty((design.n_rows, len(self.sizes)), dtype)
        for at, (j, knots) in enumerate(zip(self.numbers, self.knots, strict=True)):
            inputs[:, at] = np.interp(_column(design, j, self.steps), knots, np.arange(len(knots)))
        for at, columns in enumerate(self.factors, len(self.numbers)):
            inputs[:, at] = design.select(columns).matvec(np.arange(1.0, len(columns) + 1))
        return inputs

    def shares(self, inputs: Array, counts: Floats) -> Floats:
        """Return the share that each row of the table has of its input's observations."""
        shares = []
        for positions, size in zip(inputs.T, self.sizes, strict=True):
            above, rows = np.modf(positions)
            rows = rows.astype(np.intp)
            lower = np.bincount(rows, counts * (1 - above), size)
            upper = np.bincount(rows, counts * above, size)
            shares.append(lower + np.r_[0, upper[:-1]])
        return np.concatenate(shares) / counts.sum()

    def table(self, coefs: Floats, means: Floats) -> Floats:
        """Return the table that gives a linear predictor, less its value at the numbers' `means`.

        `coefs` has a row for each of the design's columns. If there are many knots, the
        outermost bins are flat, since they hold any outliers.
        """
        if self.steps is not None:
            replaced = self.steps.replaced
            coefs = coefs.copy()
            recipes = self.steps.combinations[:, replaced]
            coefs[replaced] = np.linalg.solve(recipes.T, coefs[replaced])
        inner = (
            np.clip(knots, knots[1], knots[-2]) if len(knots) > 8 else knots for knots in self.knots
        )
        by_number = zip(self.numbers, inner, means, strict=True)
        lines = [np.outer(knots - mean, coefs[j]) for j, knots, mean in by_number]
        levels = [np.insert(coefs[columns], 0, 0.0, axis=0) for columns in self.factors]
        return np.concatenate(lines + levels)


def recipe_of(position: int, steps: Basis | None) -> Floats | None:
    """Return the combination of the design's columns that replaces one, if any does."""
    if steps is None or position not in steps.replaced:
        return None
    return steps.combinations[np.searchsorted(steps.replaced, position)]


def _column(design: Design, position: int, steps: Basis | None) -> Floats:
    if (recipe := recipe_of(position, steps)) is not None:
        used = np.flatnonzero(recipe)
        return design.select(used).matvec(recipe[used])
    return design.select(np.array([position])).matvec(np.ones(1))


def _knots(column: Floats, counts: Floats, n_bins: int) -> Floats:
    """Return observed values that share the rows evenly, apart from any value that is common."""
    chosen: slice | Indices = slice(None)
    if len(column) > _MOST_ROWS_SORTED:
        chosen = np.random.default_rng(0).integers(len(column), size=_MOST_ROWS_SORTED)
    values, which = np.unique(column[chosen], return_inverse=True)
    if len(values) > n_bins + 1:
        masses = np.bincount(which, counts[chosen])
        for _ in range(5):  # a common value would take many of the quantiles, and needs one
            masses = np.minimum(masses, masses.sum() / n_bins)
        ends = np.cumsum(masses)
        values = values[np.searchsorted(ends, np.linspace(0, ends[-1], n_bins + 1))]
    return np.unique([column.min(), *values, column.max()])
