"""A logistic model as whole points for each level of each characteristic.

With η the log odds of the event, a score of P for odds of O to 1 against it, and D points to double
those odds,

    score = P - (D / log 2) (η + log O).

Each characteristic's riskiest level scores zero, and the base holds the rest. All are then rounded.
A curve in a number is cut wherever its rounded points change, so it too is within half a point.

Reference: Siddiqi (2006), Credit Risk Scorecards.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices, Label
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.columns import read_column
from glmnet_bridge.formula.data.levels import MISSING
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.domains import Domain
from glmnet_bridge.formula.evaluate.coarsening import Band
from glmnet_bridge.formula.evaluate.evaluation import probing
from glmnet_bridge.formula.syntax.expressions import Expression
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.inference.explanation.components import Component, Components
from glmnet_bridge.inference.explanation.inputs import rows_of

_LEAST_STEPS = 2_000  # of the grid on which a curve is cut
_MOST_LEVELS = 10_000  # of one curve


class Scaling(NamedTuple):
    """`points` stand for `odds` to 1 against the event, and `pdo` more for twice those odds."""

    points: float
    odds: float
    pdo: float

    @property
    def per_log_odds(self) -> float:
        return -self.pdo / math.log(2)

    def score(self, eta: float) -> float:
        return self.points + self.per_log_odds * (eta + math.log(self.odds))


class Characteristic(NamedTuple):
    """The `points` of each level of a `factor`, and last of any rows that `indicator` marks."""

    name: str
    factor: Factor
    points: Array
    indicator: str = ""

    @property
    def levels(self) -> list[Label]:
        return [*(self.factor.levels or ()), *[MISSING] * bool(self.indicator)]

    def constants(self, spec: DesignSpec) -> dict[str, object]:
        """A curve's bands are the package's own, even if the caller has a function of that name."""
        return spec.constants if self.factor.expression.name in spec.factors else {}

    def codes(self, spec: DesignSpec, rows: Rows) -> Indices:
        codes = self.factor.values(rows, self.constants(spec))
        if not self.indicator:
            return codes
        return np.where(rows.column(self.indicator).values == 1, len(self.points) - 1, codes)


def points_of(
    spec: DesignSpec, components: Components, domains: Mapping[str, Domain], scaling: Scaling
) -> tuple[int, list[Characteristic]]:
    """Return the base points and the characteristics of a sum of terms, each of one factor."""
    terms = _terms_by_characteristic(spec, components.parts)
    marked = {name: fill.indicator for name, fill in spec.fills.items()}
    unshown = terms.keys() & marked.values()
    base = scaling.score(components.constant[0])
    characteristics = []
    # Indicators come last, since most become a level of the variable whose gaps they mark.
    for name in sorted(terms, key=unshown.__contains__):
        if name in marked.values() and name not in unshown:
            continue
        own = terms[name]
        first = _factor_of(own[0])
        column, *others = spec.factors[first].expression.columns
        if (levels := spec.factors[first].levels) is None:
            grid = _grid(spec, first, domains)
            eta = _at_values(spec, own, column, grid)
        else:
            eta = own[0]({first: np.arange(len(levels))}, len(levels))[:, 0]

        indicator = "" if others else marked.get(column, "")
        if indicator:
            when_missing = _at_values(spec, own, column, [spec.fills[column].value])
            if indicator in unshown:
                when_missing += _at_values(spec, terms[indicator], indicator, [1])
                unshown.remove(indicator)
            eta = np.append(eta, when_missing)

        exact = scaling.per_log_odds * eta
        base += exact.min()
        points = np.rint(exact - exact.min()).astype(np.int64)
        found = Characteristic(name, spec.factors[first], points, indicator)
        characteristics.append(_in_bands(found, column, grid) if levels is None else found)
    return round(base), characteristics


def _terms_by_characteristic(
    spec: DesignSpec, components: Sequence[Component]
) -> dict[str, list[Component]]:
    """Gather the numeric terms of each column. Any other term stands alone.

    A factor goes by its column's name, unless that would be ambiguous.
    """
    readers = defaultdict(list)
    for key, factor in spec.factors.items():
        readers[factor.expression.columns].append(key)
    terms: dict[str, list[Component]] = defaultdict(list)
    places = {key: place for place, key in enumerate(spec.factors)}
    for component in sorted(components, key=lambda term: places[_factor_of(term)]):
        key = _factor_of(component)
        factor = spec.factors[key]
        columns = factor.expression.columns
        is_curve = factor.levels is None
        has_plain_name = len(columns) == 1 and (is_curve or len(readers[columns]) == 1)
        terms[columns[0] if has_plain_name else key].append(component)
    return terms


def _factor_of(term: Component) -> str:
    key, *others = term.spec.terms[term.name].factors
    if others:
        raise FormulaError(
            f"A scorecard has points for one variable at a time, and {term.name} is an "
            "interaction. Join its levels in one column, or leave it out."
        )
    return key


def _at_values(
    spec: DesignSpec, terms: Sequence[Component], column: str, values: Sequence[Label] | Floats
) -> Floats:
    """Add up some terms of one column, at some values of it."""
    rows = rows_of({column: spec.inputs[column].conform(read_column(column, values))}, len(values))
    total = np.zeros(len(values))
    for term in terms:
        key = _factor_of(term)
        with probing():
            inputs = {key: spec.factors[key].values(rows, spec.constants, any_size=True)}
        total += term(inputs, len(values))[:, 0]
    return total


def _grid(spec: DesignSpec, key: str, domains: Mapping[str, Domain]) -> Floats:
    """Return the ends of a number's training range, and many round values between them."""
    name, *others = spec.factors[key].expression.columns
    variable = spec.inputs[name]
    if others or variable.kind != "numeric" or name not in domains:
        raise FormulaError(
            f"A scorecard needs levels for {key}, which is not a curve in one numeric predictor. "
            "Cut it into bands with band(), or compute it as a column of the data."
        )
    domain = domains[name].without_values()  # so that a loaded fit has the same grid
    low = domain.low
    high = domain.high
    if low == high or len(domain.values) == 2 or domain.two_valued:
        return np.array([low, high])
    digits = -math.floor(math.log10((high - low) / _LEAST_STEPS))
    even = np.arange(math.ceil(low * 10.0**digits), math.floor(high * 10.0**digits) + 1)
    grid = np.round(even * 10.0**-digits, digits)
    # A logarithm or a skewed variable's spline changes fastest near zero.
    smallest = low if low > 0 else 10.0 ** -(digits + 4)
    if high > smallest:
        near_zero = np.geomspace(smallest, high, _LEAST_STEPS)
        grid = np.append(grid, [float(f"{value:.3g}") for value in near_zero])
    if variable.dtype == "integer" or domain.consecutive:
        grid = np.rint(grid)
    return np.unique([low, *grid[(grid > low) & (grid < high)], high])


def _in_bands(curve: Characteristic, column: str, grid: Floats) -> Characteristic:
    """Join the values of a grid that have the same points. The outer bands are open."""
    on_grid = curve.points[: len(grid)]
    starts = np.flatnonzero(np.diff(on_grid)) + 1
    if len(starts) > _MOST_LEVELS:
        raise DataError(
            f"The points of {column!r} take {len(starts):,} values. Cut it into bands with band()."
        )
    if not len(starts):  # a flat curve, as after the lasso
        starts = np.array([len(grid) - 1])
    band = Band()
    state = band.merge([band.observe(None, grid, grid[starts])])
    expression = Expression(f"the bands of {column}", f"band(Q({column!r}))", (column,))
    factor = Factor(expression, tuple(state["labels"]), states=(state,))
    points = np.r_[on_grid[0], on_grid[starts], curve.points[len(grid) :]]
    return curve._replace(factor=factor, points=points)
