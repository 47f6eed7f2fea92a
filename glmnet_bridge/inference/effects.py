"""Average effects and effect curves, for any model that has a linear predictor.

Both are averages of predictions over the rows, with one raw variable changed. So they pass through
whatever the formula does to that variable, and their gradients give errors by the delta method.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.estimation.observations import Observations
from glmnet_bridge.estimation.separation import drift
from glmnet_bridge.families import Link
from glmnet_bridge.families.multinomial import softmax
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.domains import Domain, learn_domains
from glmnet_bridge.formula.levels import label
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import serial_blas

_STEP = 1e-5  # of a standard deviation: balances a central difference's truncation and rounding
_WINDOW = 0.5  # the same, for a variable with jumps, which a derivative would miss


class Differentiable(Protocol):
    """A fitted GLM, multinomial or network."""

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        """Return one value for each row, or for classes a column of them for each class."""

    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        """Return the gradient in the parameters of sum(`cotangent` * linear predictor)."""


class Surface(NamedTuple):
    """A mean as a function of the design.

    `link` is None for the softmax. `alias_probe` is as in `Estimate`. Under separation,
    `unbounded` gives each row's multiple of what is infinite, or NaN if that is not determined.
    """

    predictor: Differentiable
    link: Link | None
    alias_probe: Floats | None = None
    unbounded: Callable[[Design], Floats] | None = None


class Averages(NamedTuple):
    """Labelled estimates, with a row of `gradients` in the parameters for each if asked for.

    An estimate is NaN if the data do not determine it, and a gradient if it gives no valid error.
    """

    index: pd.Index
    estimates: Floats
    gradients: Floats | None

    def errors(self, covariance: Floats | None) -> Floats:
        """Return standard errors by the delta method, or NaN if there is no covariance."""
        if covariance is None or self.gradients is None or not len(self.estimates):
            return np.full(len(self.estimates), np.nan)
        variances = np.einsum("ij,ij->i", self.gradients @ covariance, self.gradients)
        return np.sqrt(np.maximum(variances, 0))


def average_effects(
    frame: ModelFrame,
    surface: Surface,
    variables: Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    gradients: bool = True,
    domains: Mapping[str, Domain] | None = None,
) -> Averages:
    """Return each variable's effect on the mean, averaged over the rows of `frame`.

    With `gradients=False` the predictor needs no `pull_back`, and half the work is saved.
    `domains` describe the training rows. By default, those of `frame` stand in.
    """
    rows = _Averager(frame, surface, gradients, domains)
    names = list(frame.spec.variables if variables is None else variables)
    found: dict[tuple[Any, ...], _Sum] = {}
    with serial_blas:
        for key, scenario in _settings(rows.observed, at):
            for name in names:
                found |= {(*key, row): value for row, value in rows.effects(scenario, name)}
    return rows.collect(found, [*_varied(at), "variable"])


def average_predictions(
    frame: ModelFrame,
    surface: Surface,
    variable: str,
    values: Any = None,
    at: Mapping[str, Any] | None = None,
    gradients: bool = True,
    points: int = 50,
    domains: Mapping[str, Domain] | None = None,
) -> Averages:
    """Return the average mean with `variable` set to each of `values`: by default, its `grid`."""
    rows = _Averager(frame, surface, gradients, domains)
    if values is None:
        values = grid(rows.observed, variable, points, rows.domains)
    if isinstance(at, Mapping) and variable in at:
        raise ValueError(f"at= cannot hold {variable!r}, which the curve varies. Pass values=.")
    at = {**_checked(at), variable: values if pd.api.types.is_list_like(values) else [values]}
    with serial_blas:
        found = {key: rows.level(scenario) for key, scenario in _settings(rows.observed, at)}
    return rows.collect(found, _varied(at))


def grid(rows: Scenario, name: str, points: int, domains: Mapping[str, Domain]) -> list[Any]:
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


def _checked(at: Any) -> Mapping[str, Any]:
    if at is not None and not isinstance(at, Mapping):
        raise TypeError(f"at must map variables to values, as in {{'age': [40, 60]}}; got {at!r}.")
    return at or {}


def _varied(at: Mapping[str, Any] | None) -> list[str]:
    return [name for name, values in _checked(at).items() if pd.api.types.is_list_like(values)]


def _settings(rows: Scenario, at: Any) -> Iterator[tuple[tuple[Any, ...], Scenario]]:
    """Yield each combination of the listed values, and the rows with those and the single ones."""
    varied = {name: list(at[name]) for name in _varied(at)}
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
    unbounded: Floats | None = None  # as in Surface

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
        weights = Observations.of(frame).weights_or_ones()
        self.shares = weights / weights.sum()
        self._unbounded = surface.unbounded(self.observed.design()) if surface.unbounded else None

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

    def collect(self, found: dict[tuple[Any, ...], _Sum], names: list[str]) -> Averages:
        """Lay the sums out as rows: for classes, one class after another."""
        keys, sums = list(found), list(found.values())
        if self.surface.link is None:
            keys = [(each, *key) for each in self.observed.spec.classes or () for key in keys]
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
            _change(below, above).undetermined() if _moves(below, above) else _change(below, above)
        )

    def _straddle(self, rows: Scenario, name: str, domain: Domain) -> tuple[Floats, Floats]:
        """Return values a little below and above each row's."""
        here = rows.numbers(name)
        spread = domain.spread or abs(domain.low) or 1.0
        step: Any = _STEP * spread
        if not self.observed.is_computed_with(name):
            return here - step, here + step
        # Past the observed range, a spline would extrapolate and a root might not exist.
        low, high = min(domain.low, here.min()), max(domain.high, here.max())
        if domain.steep:
            step = _WINDOW * spread
        else:
            if low >= 0 or high <= 0:  # a log or a root bends on the scale of the value itself
                step = np.where(here == 0, step, np.clip(10 * _STEP * abs(here), step / 1e7, step))
            # At the ends the difference is one-sided, so its error is of the order of the step.
            step = np.where((here == low) | (here == high), step / 100, step)
        return np.maximum(here - step, low), np.minimum(here + step, high)

    def _sum(self, rows: Scenario, weights: Floats) -> _Sum:
        predictor, link, alias_probe, find_unbounded = self.surface
        design = rows.design()
        eta = predictor.linear_predictor(design, rows.offset)
        means = softmax(eta) if link is None else link.inverse(eta)[:, None]
        gradient = None
        with np.errstate(invalid="ignore"):  # separation can make a mean infinite
            if self.gradients:
                seeds = _cotangents(link, eta, means, weights)
                gradient = np.array([predictor.pull_back(design, seed) for seed in seeds])
                if link is None:  # the probabilities sum to 1
                    gradient = np.vstack([gradient, -gradient.sum(axis=0)])
            value = weights @ means
        estimable = alias_probe is None or not drift(design, alias_probe).any()
        if find_unbounded is None:
            return _Sum(value, gradient, estimable)
        unbounded = find_unbounded(design)
        found = _Sum(value, gradient, estimable and not np.isnan(unbounded).any(), unbounded)
        # A mean that is at its limit only by extrapolation would seem to be known exactly.
        extrapolated = unbounded[unbounded != self._unbounded].any()
        return found.without_error() if extrapolated or np.isinf(eta).all() else found


def _cotangents(link: Link | None, eta: Floats, means: Floats, weights: Floats) -> Iterator[Floats]:
    """Yield the derivative in `eta` of the weighted sum of means: for each class but the last."""
    if link is not None:
        yield weights * np.where(np.isinf(eta), 0.0, link.inverse_derivative(eta))
        return
    for code in range(means.shape[1] - 1):
        own = weights * means[:, code]
        seed = means * -own[:, None]
        seed[:, code] += own
        yield seed


def _moves(before: _Sum, after: _Sum) -> bool:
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
    return change.without_error() if _moves(before, after) else change
