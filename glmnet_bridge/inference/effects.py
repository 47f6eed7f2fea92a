"""Average effects and effect curves, for any model that has a linear predictor.

Both are averages of predictions over the rows, with one raw variable changed. So they pass through
whatever the formula does to that variable, and their gradients give errors by the delta method.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import DataError
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.domains import Domain, learn_domains
from glmnet_bridge.formula.levels import label
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.surface import Surface
from glmnet_bridge.linalg.covariance import MOST_DENSE_COLUMNS, Covariance
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.predictors.base import Differentiable

_STEP = 1e-5  # of a standard deviation: balances a central difference's truncation and rounding
_WINDOW = 0.5  # the same, for a variable with jumps, which a derivative would miss

#: One value of a variable or several, and those of some variables by name.
Values: TypeAlias = Label | Iterable[Label]
Settings: TypeAlias = Mapping[str, Values] | None


class Averages(NamedTuple):
    """Labelled estimates, with a row of `gradients` in the parameters for each if asked for.

    An estimate is NaN if the data do not determine it, and a gradient if it gives no valid error.
    """

    index: pd.Index
    estimates: Floats
    gradients: Floats | None

    def errors(self, covariance: Covariance | None) -> Floats:
        """Return standard errors by the delta method, or NaN if there is no covariance."""
        if covariance is None or self.gradients is None or not len(self.estimates):
            return np.full(len(self.estimates), np.nan)
        return np.sqrt(covariance.variances(self.gradients))


def average_effects(
    frame: ModelFrame,
    surface: Surface,
    variables: Sequence[str] | None = None,
    at: Settings = None,
    gradients: bool = True,
    domains: Mapping[str, Domain] | None = None,
) -> Averages:
    """Return each variable's effect on the mean, averaged over the rows of `frame`.

    With `gradients=False` the predictor needs no `pull_back`, and half the work is saved.
    `domains` describe the training rows. By default, those of `frame` stand in.
    """
    rows = _Averager(frame, surface, gradients, domains)
    names = list(frame.spec.variables if variables is None else variables)
    for name in names:
        _check_levels(rows.observed, name)
    found: dict[tuple[Label, ...], _Sum] = {}
    with serial_blas:
        for key, scenario in _settings(rows.observed, at):
            for name in names:
                found |= {(*key, row): value for row, value in rows.effects(scenario, name)}
    return rows.collect(found, [*_varied(at), "variable"])


def average_predictions(
    frame: ModelFrame,
    surface: Surface,
    variable: str,
    values: Values = None,
    at: Settings = None,
    gradients: bool = True,
    points: int = 50,
    domains: Mapping[str, Domain] | None = None,
) -> Averages:
    """Return the average mean with `variable` set to each of `values`: by default, its `grid`."""
    rows = _Averager(frame, surface, gradients, domains)
    if values is None:
        _check_levels(rows.observed, variable)
        values = grid(rows.observed, variable, points, rows.domains)
    if isinstance(at, Mapping) and variable in at:
        raise ValueError(f"at= cannot hold {variable!r}, which the curve varies. Pass values=.")
    listed_values = values if pd.api.types.is_list_like(values) else [cast(Label, values)]
    at = {**_checked(at), variable: listed_values}
    with serial_blas:
        found = {key: rows.level(scenario) for key, scenario in _settings(rows.observed, at)}
    return rows.collect(found, _varied(at))


def grid(rows: Scenario, name: str, points: int, domains: Mapping[str, Domain]) -> list[Label]:
    """Return a variable's levels, its values if they are few and whole, or a spread of points."""
    variable = rows.variable(name)
    if variable.kind == "categorical":
        return list(variable.levels)
    if name not in domains:
        raise DataError(f"{name!r} has several columns. Give them separately, for their effects.")
    domain = domains[name]
    if variable.kind == "date":
        dates, days = rows.source.columns[name].dates, rows.numbers(name)
        first = dates.min() + pd.to_timedelta(domain.low - days.min(), "D")
        last = dates.max() + pd.to_timedelta(domain.high - days.max(), "D")
        spaced = pd.timedelta_range if dates.dtype.kind == "m" else pd.date_range
        return list(spaced(first, last, periods=points).unique())
    if 0 < len(domain.values) <= points:
        return list(domain.values)
    return np.unique(np.linspace(domain.low, domain.high, points)).tolist()


def _check_levels(rows: Scenario, name: str) -> None:
    """Each level takes a pass over the rows, and a gradient in every coefficient."""
    if (count := len(rows.variable(name).levels)) > MOST_DENSE_COLUMNS:
        raise DataError(
            f"{name!r} has {count:,} levels, over the limit of {MOST_DENSE_COLUMNS:,} for effects. "
            "Name the other variables, or some levels in effect_curve(values=)."
        )


def _checked(at: Settings) -> Mapping[str, Values]:
    if at is not None and not isinstance(at, Mapping):
        raise TypeError(f"at must map variables to values, as in {{'age': [40, 60]}}; got {at!r}.")
    return at or {}


def _varied(at: Settings) -> list[str]:
    return [name for name, values in _checked(at).items() if pd.api.types.is_list_like(values)]


def _settings(rows: Scenario, at: Settings) -> Iterator[tuple[tuple[Label, ...], Scenario]]:
    """Yield each combination of the listed values, and the rows with those and the single ones."""
    varied = {name: list(cast(Iterable[Label], _checked(at)[name])) for name in _varied(at)}
    for name, value in _checked(at).items():
        if name not in varied:
            rows = rows.with_value(name, value)
        elif not varied[name]:
            raise ValueError(f"No values are given for {name!r}.")
    for key in itertools.product(*varied.values()):
        scenario = rows
        for name, value in zip(varied, key, strict=True):
            scenario = scenario.with_value(name, value)
        yield key, scenario


class _Sum(NamedTuple):
    """A weighted sum of means: one value for each output, and a gradient for each if wanted."""

    value: Floats
    gradient: Floats | None
    estimable: bool = True
    unbounded: Floats | None = None  # as from Separation.unbounded

    def without_error(self) -> "_Sum":
        return self._replace(gradient=None if self.gradient is None else self.gradient * np.nan)

    def undetermined(self) -> "_Sum":
        return self._replace(value=self.value * np.nan).without_error()


class _Averager:
    def __init__(
        self,
        frame: ModelFrame,
        surface: Surface,
        gradients: bool,
        domains: Mapping[str, Domain] | None,
    ) -> None:
        self.domains = learn_domains(frame) if domains is None else domains
        self.observed, self.surface, self.gradients = Scenario.of(frame), surface, gradients
        weights = frame.observations.weights_or_ones()
        self.shares = weights / weights.sum()
        if surface.separation is not None:
            self._unbounded = surface.separation.unbounded(self.observed.design())

    def level(self, rows: Scenario) -> _Sum:
        found = self._sum(rows, self.shares)
        return found if found.estimable else found.undetermined()

    def effects(self, rows: Scenario, name: str) -> Iterator[tuple[str, _Sum]]:
        variable = rows.variable(name)
        if variable.kind == "categorical":
            levels = ((label(level), rows.with_value(name, level)) for level in variable.levels)
            yield from self._contrasts(name, levels)
        elif (domain := self.domains.get(name)) is None:  # a matrix of columns has no one slope
            yield name, self._sum(rows, self.shares).undetermined()
        elif variable.kind == "numeric" and domain.is_indicator:
            yield name, _change(*(self._sum(rows.with_value(name, v), self.shares) for v in (0, 1)))
        elif domain.bands:
            bands = ((text, rows.with_number(name, value)) for text, value in domain.bands)
            yield from self._contrasts(name, bands)
        else:
            yield name, self._slope(rows, name, domain)

    def _contrasts(
        self, name: str, settings: Iterator[tuple[str, Scenario]]
    ) -> Iterator[tuple[str, _Sum]]:
        """Yield the change from the first of some labelled settings to each of the others."""
        base = self._sum(next(settings)[1], self.shares)
        for text, rows in settings:
            yield f"{name}[{text}]", _change(base, self._sum(rows, self.shares))

    def collect(self, found: dict[tuple[Label, ...], _Sum], names: list[str]) -> Averages:
        """Lay the sums out as rows: for classes, one class after another."""
        keys, sums = list(found), list(found.values())
        if classes := self.surface.family._outcomes:
            keys = [(each, *key) for each in classes for key in keys]
            names = ["class", *names]
        index = pd.MultiIndex.from_tuples(keys, names=names)
        index = index if len(names) > 1 else index.get_level_values(0)
        if not sums:
            return Averages(index, np.empty(0), None)
        estimates = np.stack([each.value for each in sums], axis=1).ravel()
        gradients = [each.gradient for each in sums if each.gradient is not None]
        stacked = np.stack(gradients, axis=1).reshape(len(keys), -1) if gradients else None
        return Averages(index, estimates, stacked)

    def _slope(self, rows: Scenario, name: str, domain: Domain) -> _Sum:
        sides = [rows.with_numbers(name, each) for each in self._straddle(rows, name, domain)]
        gaps = sides[1].numbers(name) - sides[0].numbers(name)
        if not gaps.all():
            return self._sum(rows, self.shares).undetermined()
        below, above = (self._sum(side, self.shares / gaps) for side in sides)
        # An infinite coefficient makes the mean a step, which has no slope.
        return (
            _change(below, above).undetermined()
            if _differ_infinitely(below, above)
            else _change(below, above)
        )

    def _straddle(self, rows: Scenario, name: str, domain: Domain) -> tuple[Floats, Floats]:
        """Return values a little below and above each row's."""
        here = rows.numbers(name)
        spread = domain.spread or abs(domain.low) or 1.0
        step: float | Floats = _STEP * spread
        if not (self.surface.flat_outside or self.observed.is_computed_with(name)):
            return here - step, here + step
        # Past the observed range, a spline would extrapolate and a root might not exist.
        low, high = min(domain.low, here.min()), max(domain.high, here.max())
        if domain.steep:
            step = _WINDOW * spread
        else:
            if low >= 0 or high <= 0:  # a log or a root curves on the scale of the value itself
                step = np.where(here == 0, step, np.clip(10 * _STEP * abs(here), step / 1e7, step))
            # At the ends the difference is one-sided, so its error is of the order of the step.
            step = np.where((here == low) | (here == high), step / 100, step)
        return np.maximum(here - step, low), np.minimum(here + step, high)

    def _sum(self, rows: Scenario, weights: Floats) -> _Sum:
        predictor, family, alias_probe, separation, _ = self.surface
        design = rows.design()
        eta, gradient = predictor.linear_predictor(design, rows.offset), None
        with np.errstate(invalid="ignore"):  # separation can make a mean infinite
            if self.gradients:
                gradient = family._mean_gradients(
                    eta, weights, partial(cast(Differentiable, predictor).pull_back, design)
                )
            value = np.atleast_1d(weights @ family.mean(eta))
        estimable = alias_probe is None or not self.surface.inestimable(design).any()
        if separation is None:
            return _Sum(value, gradient, estimable)
        unbounded = separation.unbounded(design)
        found = _Sum(value, gradient, estimable and not np.isnan(unbounded).any(), unbounded)
        # A mean that is at its limit only by extrapolation would seem to be known exactly.
        extrapolated = unbounded[unbounded != self._unbounded].any()
        return found.without_error() if extrapolated or np.isinf(eta).all() else found


def _differ_infinitely(before: _Sum, after: _Sum) -> bool:
    """Say whether two scenarios differ in their multiples of what is infinite."""
    return before.unbounded is not None and bool(np.any(before.unbounded != after.unbounded))


def _change(before: _Sum, after: _Sum) -> _Sum:
    with np.errstate(invalid="ignore"):
        gradient = None
        if before.gradient is not None and after.gradient is not None:
            gradient = after.gradient - before.gradient
        change = _Sum(after.value - before.value, gradient)
    if not (before.estimable and after.estimable):
        return change.undetermined()
    return change.without_error() if _differ_infinitely(before, after) else change
