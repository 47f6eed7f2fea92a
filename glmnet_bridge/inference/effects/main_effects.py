"""Averages in closed form, for a variable that only adds a main effect to one linear predictor.

With h the inverse link and w the rows' weights, the average marginal effect of a numeric predictor
is βⱼ Σ wᵢh′(ηᵢ). The sum is the same for every such predictor, so it is found once.

With every row at one level of a factor, the average prediction is m(βₗ) = Σ wᵢh(ηᵢ + βₗ), where η
is at the reference level. m is smooth, so it is evaluated at a few Chebyshev nodes and interpolated
to every level's coefficient βₗ. That saves a pass over the rows for each level.

A column is "ordinary" if it plays no part in aliasing, near collinearity or separation. Only those
take these short cuts.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Label, Mask
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.effects.gradients import Mixture, in_full
from glmnet_bridge.inference.effects.normal_averages import RowFunction
from glmnet_bridge.inference.effects.population import gradients_of_totals
from glmnet_bridge.inference.effects.sums import Sum, Summer
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.predictors.linear import LinearPredictor

#: Chebyshev nodes in each unit of the linear predictor, which leave errors of 1e-9 at most.
_NODES = 14


class MainEffects:
    """The averages of one scenario. Each method gives None where it does not apply."""

    def __init__(self, summer: Summer, rows: Scenario, weights: Floats) -> None:
        self._summer = summer
        self._rows = rows
        self._weights = weights
        self._surface = summer.surface
        predictor = summer.surface.predictor
        linear = predictor.linear if isinstance(predictor, Estimate) else predictor
        applies = self._surface.family.has_variance_function and not summer.terms
        self._linear = linear if applies and isinstance(linear, LinearPredictor) else None

    @cached_property
    def average(self) -> Sum:
        """The average prediction, with the rows as they are."""
        return self._summer.of_predictors(self._rows, *self._predictors, self._weights)

    @cached_property
    def _predictors(self) -> tuple[Design, Floats]:
        return self._summer.predictors(self._rows)

    def slope(self, name: str) -> Sum | None:
        columns = self._main_effect_columns(name)
        if columns is None or not self._is_ordinary[columns[0]]:
            return None
        coef = self._coefs[columns[0]]
        mean_slope, slope_gradient = self._slope_of_mean
        gradient = None
        if slope_gradient is not None:
            unit = np.eye(1, len(self._coefs), columns[0])
            assert self._linear is not None
            assert self._linear.basis is not None
            of_coef = self._linear.basis.to_working_rows(unit)
            gradient = coef * slope_gradient
            gradient[:, : of_coef.shape[1]] += mean_slope * of_coef
        slope = Sum(np.array([coef * mean_slope]), gradient)
        return slope if self.average.estimable else slope.undetermined()

    def levels(self, name: str, exact: Callable[[Label], Sum]) -> dict[Label, Sum] | None:
        """Return the average at each level, asking `exact` only for those that are not ordinary."""
        if (columns := self._main_effect_columns(name)) is None:
            return None
        reference, *levels = self._rows.variable(name).levels
        if len(levels) != len(columns) or not (is_ordinary := self._is_ordinary[columns]).any():
            return None
        shifts = self._coefs[columns][is_ordinary]
        nodes = _nodes(shifts, self._surface.family.link.name)
        if nodes is None or not _is_regular(base := exact(reference)):
            return None
        rows = self._rows.with_value(name, reference)
        at = iter(self._interpolated(rows, base, nodes, np.array(columns)[is_ordinary]))
        by_level = {reference: next(at)}
        limits = dict[float, Sum]()
        for level, column, ordinary in zip(levels, columns, is_ordinary, strict=True):
            by_level[level] = next(at) if ordinary else self._limit(level, column, exact, limits)
        return by_level

    def _limit(
        self, level: Label, column: int, exact: Callable[[Label], Sum], known: dict[float, Sum]
    ) -> Sum:
        """Separated levels that take every row to the same limit share one pass."""
        separation = self._surface.separation
        direction = 0.0 if separation is None else float(separation.direction[column])
        if direction in known:
            return known[direction]
        average = exact(level)
        if (
            direction
            and average.estimable
            and average.unbounded is not None
            and average.unbounded.all()
        ):
            known[direction] = average
        return average

    def _interpolated(
        self, rows: Scenario, base: Sum, nodes: Floats, columns: Indices
    ) -> list[Sum]:
        """Return the average of rows at the reference level, and then at some columns' levels."""
        link = self._surface.family.link
        design, eta = self._summer.predictors(rows)
        derivative = None if base.gradient is None else self._derivative
        values = []
        slopes = []
        node_gradients = []
        for node in nodes.ravel():
            value, slope, gradient = self._total(link.inverse, derivative, design, eta + node)
            values.append(value)
            slopes.append(slope)
            node_gradients.append(gradient)
        weights = _lagrange_weights(nodes, self._coefs[columns])
        found = [base._replace(value=interpolated) for interpolated in (weights @ values)[:, None]]
        if base.gradient is None:
            return [base, *found]
        assert self._linear is not None
        assert self._linear.basis is not None
        # A level's gradient interpolates those at the nodes, plus m′(βₗ) in its own coefficient.
        # The reference level's is the last row of the same matrix, so that contrasts stay compact.
        gradients = np.vstack([*node_gradients, in_full(base.gradient)])
        row_weights = np.pad(weights, [(0, 0), (0, 1)])
        places = np.searchsorted(self._linear.basis.kept, columns)
        level_slopes = weights @ slopes
        averages = [base._replace(gradient=Mixture(gradients, np.eye(len(gradients))[-1]))]
        for k, average in enumerate(found):
            mixture = Mixture(gradients, row_weights[k], at=places[k], slope=level_slopes[k])
            averages.append(average._replace(gradient=mixture))
        return averages

    def _total(
        self, function: RowFunction, derivative: RowFunction | None, design: Design, eta: Floats
    ) -> tuple[float, float, Floats]:
        """Return a function's weighted total, its slope in a shift of every η, and its gradient.

        Without a `derivative`, the slope is NaN and the gradient is empty.
        """
        weights = self._weights
        assert self._linear is not None
        pull_back = partial(self._linear.pull_back, design)
        if (population := self._surface.population) is not None:
            averaged = population.average(function, derivative, design, eta)
            total = float(weights @ averaged.values[:, 0])
            if derivative is None:
                return total, math.nan, np.empty(0)
            gradient = gradients_of_totals(averaged, weights, eta, pull_back)[0]
            return total, float(weights @ averaged.slopes[:, 0, 0]), gradient
        total = float(weights @ function(eta))
        if derivative is None:
            return total, math.nan, np.empty(0)
        slopes = weights * derivative(eta)
        return total, slopes.sum(), pull_back(slopes)

    def _derivative(self, eta: Floats) -> Floats:
        return np.where(np.isinf(eta), 0.0, self._surface.family.link.inverse_derivative(eta))

    def _second_derivative(self, eta: Floats) -> Floats:
        slopes = self._derivative(eta)
        with np.errstate(invalid="ignore"):
            ratios = self._surface.family.link.log_slope_derivative(eta)
            return np.where(slopes == 0, 0.0, slopes * ratios)

    def _main_effect_columns(self, name: str) -> range | None:
        """Return a variable's columns, if it enters only as an untransformed main effect."""
        spec = self._rows.spec
        has_indicator = name in spec.fills and spec.fills[name].indicator
        if self._linear is None or self._rows.feeds_offset(name) or has_indicator:
            return None
        if (
            len(expressions := self._expressions_of[name]) > 1
            or self._term_counts[expressions[0]] > 1
        ):
            return None
        factor = spec.factors[expressions[0]]
        term = self._terms.get(expressions[0])
        is_plain = factor.expression.bare and factor.width == 1
        return term if is_plain and factor.contrast.kind == "treatment" else None

    @cached_property
    def _expressions_of(self) -> dict[str, list[str]]:
        """For each variable, the formula's expressions that use it, such as `x` and `log(x)`."""
        by_variable: dict[str, list[str]] = {}
        for key, factor in self._rows.spec.factors.items():
            for name in factor.expression.columns:
                by_variable.setdefault(name, []).append(key)
        return by_variable

    @cached_property
    def _terms(self) -> dict[str, range]:
        terms = self._rows.spec.layout.parametric_terms.values()
        return {term.factors[0]: term.positions for term in terms if len(term.factors) == 1}

    @cached_property
    def _term_counts(self) -> Counter[str]:
        """For each expression, the number of fixed and random terms that it appears in."""
        layout = self._rows.spec.layout
        terms = [term.factors for term in layout.terms.values()]
        terms += [factors for random_term in layout.grouped for factors in random_term.call.terms]
        return Counter(name for factors in terms for name in factors)

    @cached_property
    def _coefs(self) -> Floats:
        assert self._linear is not None
        basis = self._linear.basis
        params = self._linear.params
        return params if basis is None else basis.to_original(params)

    @cached_property
    def _is_ordinary(self) -> Mask:
        """Mark the columns that play no part in any aliasing, near collinearity or separation."""
        assert self._linear is not None
        basis = self._linear.basis
        separation = self._surface.separation
        marks = np.ones(len(self._coefs), bool)
        if basis is not None:
            marks[basis.aliased] = False
            marks &= ~basis.combinations.any(axis=0)
        if self._surface.alias_probe is not None:
            marks &= self._surface.alias_probe == 0
        if separation is not None:
            marks[separation.columns] = False
            marks &= separation.direction == 0
        return marks

    @cached_property
    def _slope_of_mean(self) -> tuple[float, Floats | None]:
        """The average slope in the linear predictor, and its gradient."""
        design, eta = self._predictors
        if self.average.gradient is None:
            return self._total(self._derivative, None, design, eta)[0], None
        slope, _, gradient = self._total(self._derivative, self._second_derivative, design, eta)
        has_error = np.isfinite(in_full(self.average.gradient)).all()
        return slope, gradient[None] if has_error else gradient[None] * np.nan


def _is_regular(average: Sum) -> bool:
    has_error = average.gradient is None or np.isfinite(in_full(average.gradient)).all()
    return bool(average.estimable and has_error and np.isfinite(average.value).all())


def _nodes(shifts: Floats, link: str) -> Floats | None:
    """Return a row of nodes for each panel, unless a pass for each level would be no slower."""
    low = shifts.min()
    high = shifts.max()
    if link in ("inverse", "inverse_squared") or not low < high:  # whose means have a pole
        return None
    n_panels = 1 if link in ("identity", "sqrt") else math.ceil(min(high - low, len(shifts)))
    if n_panels * _NODES >= len(shifts):
        return None
    edges = np.linspace(low, high, n_panels + 1)
    within = (1 - np.cos(np.linspace(0, np.pi, _NODES))) / 2
    return edges[:-1, None] + np.diff(edges)[:, None] * within


def _lagrange_weights(nodes: Floats, points: Floats) -> Floats:
    """Return the multiples of the values at all the nodes that interpolate each point."""
    from scipy.interpolate import BarycentricInterpolator

    signs = (-1.0) ** np.arange(_NODES) / np.r_[2, np.ones(_NODES - 2), 2]
    panels = np.searchsorted(nodes[1:, 0], points)
    weights = np.zeros((len(points), *nodes.shape))
    for panel in np.unique(panels):
        basis = BarycentricInterpolator(nodes[panel], np.eye(_NODES), wi=signs)
        weights[panels == panel, panel] = basis(points[panels == panel])
    return weights.reshape(len(points), -1)
