"""Smooth terms: what they learn from the training rows, and their blocks on any rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices, Matrix
from glmnet_bridge.errors import DataError
from glmnet_bridge.formula.data.levels import label
from glmnet_bridge.formula.data.rows import Gather, Rows
from glmnet_bridge.formula.syntax.smooth_calls import SmoothCall
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.linalg.blocks import SplineBlock
from glmnet_bridge.linalg.bsplines import BSplines
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.penalties.curvature import SmoothBasis, constraint_rows, tensor_product

MOST_SMOOTH_COLUMNS = 3_000  # choosing their penalties takes time cubic in this
_VALUES_ALWAYS_KEPT = 10_000  # of a partition's distinct ones, however many partitions there are
# As shares of the range:
_SAME_VALUE = 1e-13
_SAME_KNOT = 1e-9


class Smooth(NamedTuple):
    """A call with all that it learnt. `basis` gives the columns of one curve or surface."""

    call: SmoothCall
    knots: tuple[Floats, ...]
    basis: SmoothBasis


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """A smooth among a design's columns, from `start`. It has a curve for each of any `levels`.

    `ordered_levels` counts the levels of each input that is a factor.
    """

    smooth: Smooth
    start: int
    levels: tuple[str, ...] | None
    ordered_levels: tuple[int | None, ...]

    @classmethod
    def of(cls, smooth: Smooth, start: int, factors: Mapping[str, Factor]) -> SmoothTerm:
        call = smooth.call
        levels = None if call.by is None else factors[call.by].levels
        counts = tuple(len(factors[name].levels or ()) or None for name in call.inputs)
        return cls(smooth, start, None if levels is None else tuple(map(label, levels)), counts)

    @property
    def call(self) -> SmoothCall:
        return self.smooth.call

    @property
    def curves(self) -> dict[str, Indices]:
        """The columns of each curve, by its name."""
        name = self.call.name
        names = [name] if self.levels is None else [f"{name}[{each}]" for each in self.levels]
        return dict(zip(names, np.reshape(self.positions, (len(names), -1)), strict=True))

    @property
    def positions(self) -> range:
        return range(self.start, self.start + self._n_curves * self.smooth.basis.columns.shape[1])

    @property
    def has_all_knots(self) -> bool:
        """Whether some input had enough distinct values for the k that was asked for."""
        return any(len(own) == k for own, k in zip(self.smooth.knots, self.call.sizes, strict=True))

    @property
    def unpenalised(self) -> Indices:
        """The columns that are straight lines, or products of them."""
        is_straight = ~self.smooth.basis.roughness.any(axis=0)
        return np.array(self.positions)[np.tile(is_straight, self._n_curves)]

    @property
    def penalised(self) -> Indices:
        return np.setdiff1d(self.positions, self.unpenalised)

    def constraints(self) -> Floats:
        """Return multiples of one curve's coefficients, which its shape keeps non-negative."""
        columns = self.smooth.basis.columns
        rows = [
            constraint_rows(self._bases[0], s, self.ordered_levels[0]) for s in self.call.shapes
        ]
        return np.vstack([np.empty((0, len(columns))), *rows]) @ columns

    def block(self, values: Mapping[str, Array]) -> SplineBlock:
        """Return the columns, from each factor's numbers or codes."""
        call = self.call
        variables = tuple(map(_wrapped, (values[name] for name in call.inputs), call.periods))
        block = SplineBlock(np.array(self.positions), variables, self._bases, self._contrast)
        if call.by is None:
            return block
        if self.levels is None:
            return block._replace(multiplier=values[call.by])
        return block._replace(codes=values[call.by], n_cells=len(self.levels))

    @property
    def _n_curves(self) -> int:
        return 1 if self.levels is None else len(self.levels)

    @cached_property
    def _bases(self) -> tuple[BSplines, ...]:
        return tuple(map(BSplines, self.smooth.knots))

    @cached_property
    def _contrast(self) -> Matrix:
        from scipy import sparse

        columns = self.smooth.basis.columns
        if self._n_curves == 1:
            return columns
        return sparse.kron(sparse.eye_array(self._n_curves), columns, "csc")


def _wrapped(values: Array, period: float | None) -> Array:
    with np.errstate(invalid="ignore"):  # in rows that are not used
        return values if period is None else np.mod(values, period, dtype=np.float64)


class SmoothLearner(NamedTuple):
    """Places knots and centres bases. Of many distinct values, it collects one in `stride`."""

    calls: Sequence[SmoothCall]
    factors: Mapping[str, Factor]
    constants: Mapping[str, object]
    gather: Gather
    stride: int

    def learn(self) -> tuple[Smooth, ...]:
        knots = [
            tuple(map(partial(self._knots, call), call.inputs, call.sizes, call.periods))
            for call in self.calls
        ]
        self._check_size(knots)
        return tuple(map(self._smooth, self.calls, knots))

    def _knots(self, call: SmoothCall, name: str, size: int, period: float | None) -> Floats:
        """Spread knots evenly through the distinct values, as mgcv does."""
        found = self.gather(
            partial(_distinct, self.factors[name], self.constants, period, self.stride)
        )
        values = _apart(
            found[0] if len(found) == 1 else np.unique(np.concatenate(found)), _SAME_VALUE
        )
        if len(values) < 2:
            cycle = "" if period is None else f" in its period of {period:g}"
            raise DataError(f"{call.name} needs {name!r} to vary, but it has one value{cycle}.")
        size = min(size, len(values) + (period is not None))
        if period is not None:
            values = _apart(np.r_[0, values, period], _SAME_VALUE)
        places = np.linspace(0, len(values) - 1, size)
        below = np.minimum(places.astype(np.int64), len(values) - 2)
        knots = values[below] + (places - below) * (values[below + 1] - values[below])
        return _apart(knots, _SAME_KNOT)

    def _check_size(self, knots: list[tuple[Floats, ...]]) -> None:
        widths = [
            math.prod(map(len, own)) * len((call.by and self.factors[call.by].levels) or "1")
            for call, own in zip(self.calls, knots, strict=True)
        ]
        if sum(widths) > MOST_SMOOTH_COLUMNS:
            widest = self.calls[widths.index(max(widths))].name
            raise DataError(
                f"The smooths have {sum(widths):,} basis functions, over the limit of "
                f"{MOST_SMOOTH_COLUMNS:,}, and {widest} has {max(widths):,} of them. Lower k=, or "
                "merge levels of by=."
            )

    def _smooth(self, call: SmoothCall, knots: tuple[Floats, ...]) -> Smooth:
        bases = tuple(map(BSplines, knots))
        inputs = [self.factors[name] for name in call.inputs]
        sums = np.sum(self.gather(partial(_totals, inputs, self.constants, call.periods, bases)), 0)
        means = (sums / sums.sum()).reshape([len(each) for each in bases], order="F")
        margins = [
            SmoothBasis.of(splines, period is not None)
            for splines, period in zip(bases, call.periods, strict=True)
        ]
        # As in any interaction, what a lower term holds is left out.
        held = [self._has_own_smooth(call, name) for name in call.inputs]
        for at in np.flatnonzero(held):
            margins[1 - at] = margins[1 - at].without_constant().centred(means.sum(axis=at))
        basis = tensor_product(margins)
        if call.by is not None and self.factors[call.by].levels is None:
            return Smooth(call, knots, basis)  # a varying coefficient keeps its constant
        basis = basis if any(held) else basis.without_constant()
        return Smooth(call, knots, basis.centred(means.ravel(order="F")))

    def _has_own_smooth(self, call: SmoothCall, name: str) -> bool:
        return len(call.inputs) > 1 and any(
            other.inputs == (name,) and other.by == call.by for other in self.calls
        )


def _apart(values: Floats, share: float) -> Floats:
    """Drop any of some sorted values that is as good as equal to the next."""
    close = np.diff(values) <= share * (values[-1] - values[0])
    if not close.any():
        return values
    kept = values[np.r_[~close, True]]
    kept[0] = values[0]
    return kept


def _distinct(
    factor: Factor, constants: Mapping[str, object], period: float | None, stride: int, rows: Rows
) -> Floats:
    values = factor.values(rows, constants)
    used = _wrapped(values if len(values) == rows.n else values[rows.kept], period)
    distinct = np.unique(np.asarray(used, np.float64))
    if stride == 1 or len(distinct) <= _VALUES_ALWAYS_KEPT:
        return distinct
    return np.r_[distinct[:-1:stride], distinct[-1]]


def _totals(
    inputs: list[Factor],
    constants: Mapping[str, object],
    periods: tuple[float | None, ...],
    bases: tuple[BSplines, ...],
    rows: Rows,
) -> Floats:
    """Add up each product of B-splines over the observations."""
    variables = tuple(map(_wrapped, (each.values(rows, constants) for each in inputs), periods))
    block = SplineBlock(np.empty(0, np.int64), variables, bases, None).as_bsplines(0)
    design = Design(rows.n, block.n_slots, [], [], rows.kept, None, [block])
    repeats = rows.argument("freq_weights")
    return design.transpose_matvec(np.ones(rows.n) if repeats is None else repeats.floats().copy())
