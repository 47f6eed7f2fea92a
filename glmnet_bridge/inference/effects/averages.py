"""Average effects and effect curves, for any model that has a linear predictor.

Both are averages of predictions over the rows, with one raw variable changed. So they pass through
whatever the formula does to that variable, and their gradients give errors by the delta method.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Label, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Link
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.levels import label
from glmnet_bridge.formula.domains import Domain, learn_domains
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.covariance.totals import variances_of_totals
from glmnet_bridge.inference.effects.gradients import Gradient, Mixture
from glmnet_bridge.inference.effects.main_effects import MainEffects
from glmnet_bridge.inference.effects.sums import Sum, Summer, change, differ_infinitely
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.linalg.covariance import MOST_DENSE_COLUMNS
from glmnet_bridge.linalg.threads import serial_blas

_STEP = 1e-5  # of a standard deviation: balances a central difference's truncation and rounding
_WINDOW = 0.5  # the same, for a variable with jumps, which a derivative would miss
_MOST_PAIRED = 100

#: One value of a variable or several, and those of some variables by name.
Values: TypeAlias = Label | Iterable[Label]
Settings: TypeAlias = Mapping[str, Values] | None
_Key: TypeAlias = tuple[Label, ...]
_Text = TypeVar("_Text")


class Subgroups(NamedTuple):
    """A variable, and what finds the positions of the rows at each of its levels."""

    name: str
    rows: Callable[[ModelFrame], dict[Label, Indices]]


class Question(NamedTuple):
    """Which rows to average, and the `link` on whose scale averages are compared.

    With `per`, an average is the total for so much exposure. With `of_logs`, the averages are of
    logarithms already, which `log_unit` turns into natural ones.
    """

    at: Settings = None
    link: Link = Link("identity")
    by: Subgroups | None = None
    per: float | None = None
    of_logs: bool = False
    log_unit: float = 1.0

    @property
    def gives_ratios(self) -> bool:
        return self.of_logs or self.link.name != "identity"


_PLAIN = Question()


class Averages(NamedTuple):
    """Labelled estimates, each with a gradient in the parameters if asked for.

    An estimate is NaN if the data do not determine it, and a gradient if it gives no valid error.
    The contrasts of one variable in one set of rows share a number among the `families`.
    For subgroups, `sampling` is the variance that comes of which rows each happens to have.
    """

    index: pd.Index
    estimates: Floats
    gradients: list[Gradient] | None
    families: Indices
    sampling: Floats


def average_effects(
    frame: ModelFrame,
    surface: Surface,
    variables: Sequence[str] | None = None,
    question: Question = _PLAIN,
    values: Mapping[str, Sequence[Label]] | None = None,
    pairwise: bool = False,
    gradients: bool = True,
    domains: Mapping[str, Domain] | None = None,
) -> Averages:
    """Return each variable's effect on the mean, averaged over the rows of `frame`.

    With `gradients=False` the predictor needs no `pull_back`, and half the work is saved.
    `domains` describe the training rows. By default, those of `frame` stand in.
    """
    names = list(frame.spec.variables if variables is None else variables)
    families: list[dict[_Key, Sum]] = []
    with serial_blas:
        for key, rows in _averagers(frame, surface, question, gradients, domains):
            for name in names:
                effects = rows.effects(name, (values or {}).get(name), pairwise)
                effects = _unless_matched(effects, name, surface)
                families.append(
                    {(*key, text): rows.with_sampling(effect) for text, effect in effects}
                )
    return collect(families, [*_outer_names(question), "variable"], surface)


def average_predictions(
    frame: ModelFrame,
    surface: Surface,
    variable: str,
    values: Values = None,
    question: Question = _PLAIN,
    reference: Label = None,
    points: int = 50,
    gradients: bool = True,
    domains: Mapping[str, Domain] | None = None,
) -> Averages:
    """Return the average mean with `variable` set to each of `values`: by default, its `grid`.

    Given a `reference` value, return the change from there, which is then on the grid.
    """
    domains = learn_domains(frame) if domains is None else domains
    if variable in _checked(question.at):
        raise ValueError(f"at= cannot hold {variable!r}, which the curve varies. Pass values=.")
    if values is None:
        values = _with_reference(grid(Scenario.of(frame), variable, points, domains), reference)
    chosen = list(cast(Iterable[Label], values if pd.api.types.is_list_like(values) else [values]))
    if not chosen:
        raise ValueError(f"No values are given for {variable!r}.")
    curves = []
    with serial_blas:
        for key, rows in _averagers(frame, surface, question, gradients, domains):
            curve = _unless_matched(rows.curve(variable, chosen, reference), variable, surface)
            curves.append({(*key, value): average._replace(terms=None) for value, average in curve})
    return collect(curves, [*_outer_names(question), variable], surface)


def average_levels(
    frame: ModelFrame,
    surface: Surface,
    question: Question,
    gradients: bool,
    domains: Mapping[str, Domain] | None,
) -> Averages:
    """Return the average mean in each subgroup and setting, with no other variable changed."""
    with serial_blas:
        averagers = _averagers(frame, surface, question, gradients, domains)
        levels = [{(*key, "mean"): rows.level()} for key, rows in averagers]
    return collect(levels, [*_outer_names(question), "variable"], surface)


def _unless_matched(
    averages: Iterator[tuple[_Text, Sum]], name: str, surface: Surface
) -> Iterator[tuple[_Text, Sum]]:
    if surface.relative is None or name not in surface.relative.matched:
        return averages
    return ((key, average.undetermined()) for key, average in averages)


def _with_reference(values: list[Label], reference: Label) -> list[Label]:
    is_number = all(isinstance(value, int | float) for value in (*values, reference))
    return sorted({*values, reference}) if is_number else values  # type: ignore[type-var]


def grid(rows: Scenario, name: str, points: int, domains: Mapping[str, Domain]) -> list[Label]:
    """Return a variable's levels, its values if they are few and whole, or a spread of points."""
    levels = rows.levels(name)
    coarse = rows.coarse_factor(name)
    if coarse is not None and coarse.expression.coarsening == "band":
        return list(coarse.levels or ())  # in rising order, whichever is the reference
    return list(levels) or number_grid(rows, name, points, domains)


def number_grid(
    rows: Scenario, name: str, points: int, domains: Mapping[str, Domain]
) -> list[Label]:
    """Return a number's values if they are few and whole, or else a spread of points."""
    variable = rows.variable(name)
    if name not in domains:
        raise DataError(f"{name!r} has several columns. Give them separately, for their effects.")
    domain = domains[name]
    if variable.kind == "date":
        dates = rows.source.columns[name].dates
        days = rows.numbers(name)
        first = dates.min() + pd.to_timedelta(domain.low - days.min(), "D")
        last = dates.max() + pd.to_timedelta(domain.high - days.max(), "D")
        spaced = pd.timedelta_range if dates.dtype.kind == "m" else pd.date_range
        return list(spaced(first, last, periods=points).unique())
    if values := domain.few_values(points, rows.numbers(name)):
        return list(values)
    return np.unique(np.linspace(domain.low, domain.high, points)).tolist()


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


def _outer_names(question: Question) -> list[str]:
    return [*([question.by.name] if question.by else []), *_varied(question.at)]


def _averagers(
    frame: ModelFrame,
    surface: Surface,
    question: Question,
    gradients: bool,
    domains: Mapping[str, Domain] | None,
) -> Iterator[tuple[_Key, "_Averager"]]:
    """Yield a key and an averager for each subgroup and each setting of `at`."""
    domains = learn_domains(frame) if domains is None else domains
    groups = question.by.rows(frame).items() if question.by else [(None, None)]
    for group, positions in groups:
        part = frame if positions is None else frame.take(positions)
        observed = Scenario.of(part)
        weights = part.observations.weights_or_ones()
        if question.per is not None:
            _refuse_set_exposure(observed, question.at)
            observed, exposure = observed.per_unit()
            weights = weights * exposure
        summer = Summer(surface, observed, gradients, terms=positions is not None)
        for key, rows in _settings(observed, question.at):
            averager = _Averager(summer, rows, weights / weights.sum(), question, domains, part)
            yield key if positions is None else (group, *key), averager


def _refuse_set_exposure(rows: Scenario, at: Settings) -> None:
    for name in _checked(at):
        if name not in rows.spec.variables and rows.feeds_offset(name):
            raise ValueError(
                f"per= sets the exposure, so at= cannot hold {name!r}. Use one of them."
            )


def collect(by_family: list[dict[_Key, Sum]], names: list[str], surface: Surface) -> Averages:
    """Lay the sums out as rows: for classes, one class after another.

    Each dictionary is one family of comparisons. Below, k numbers the families and c the classes.
    """
    rows = {
        key: (average, k) for k, family in enumerate(by_family) for key, average in family.items()
    }
    classes = surface.family.outcome_labels
    keys = list(rows)
    if classes:
        keys = [(outcome, *key) for outcome in classes for key in keys]
        names = ["class", *names]
    index = pd.MultiIndex.from_tuples(keys, names=names)
    index = index if len(names) > 1 else index.get_level_values(0)
    entries = [(c, *row) for c in range(len(classes or [0])) for row in rows.values()]
    gradients = [
        average.gradient if isinstance(average.gradient, Mixture) else average.gradient[c]
        for c, average, _ in entries
        if average.gradient is not None
    ]
    estimates = np.array([average.value[c] for c, average, _ in entries], np.float64)
    families = np.array([c * len(by_family) + k for c, _, k in entries], np.int64)
    sampling = [
        0.0 if average.sampling is None else average.sampling[c] for c, average, _ in entries
    ]
    return Averages(index, estimates, gradients or None, families, np.array(sampling))


class _Averager:
    """The averages over one set of rows."""

    def __init__(
        self,
        summer: Summer,
        rows: Scenario,
        shares: Floats,
        question: Question,
        domains: Mapping[str, Domain],
        frame: ModelFrame,
    ) -> None:
        self._sum = summer
        self._rows = rows
        self._domains = domains
        self._frame = frame
        self._shares = shares * (question.per or question.log_unit)
        self._link = question.link
        self._closed = MainEffects(summer, rows, self._shares)
        self._question = question

    def level(self) -> Sum:
        return self._sum(self._rows, self._shares)._replace(terms=None)

    def curve(
        self, name: str, values: list[Label], reference: Label
    ) -> Iterator[tuple[Label, Sum]]:
        known = self._levels(name) if len(values) > _MOST_PAIRED else None
        base = None if reference is None else self._at(name, reference).linked(self._link)
        for value in values:
            average = (known or {}).get(value) or self._at(name, value)
            if base is not None:
                yield value, change(base, average.linked(self._link))
            else:
                yield value, average if average.estimable else average.undetermined()

    def effects(
        self, name: str, values: Sequence[Label] | None, pairwise: bool
    ) -> Iterator[tuple[str, Sum]]:
        variable = self._rows.variable(name)
        domain = self._domains.get(name)
        if values is not None:
            chosen = [(value_text(value), self._at(name, value)) for value in values]
            yield from self._contrasts(name, chosen, pairwise, is_named=True)
        elif levels := self._rows.levels(name):
            _check_count(name, len(levels) * pairwise, _MOST_PAIRED, "pairs")
            known = self._levels(name) or {}
            averages = ((label(k), known.get(k) or self._at(name, k)) for k in levels)
            yield from self._contrasts(name, averages, pairwise, pairwise)
        elif domain is None:  # a matrix of columns has no one slope
            yield name, self._closed.average.undetermined()
        elif variable.kind == "numeric" and domain.is_indicator:
            yield name, change(*(self._at(name, value).linked(self._link) for value in (0, 1)))
        elif domain.bands:
            rows = ((text, self._rows.with_number(name, value)) for text, value in domain.bands)
            bands = ((text, self._sum(scenario, self._shares)) for text, scenario in rows)
            yield from self._contrasts(name, bands, pairwise, pairwise)
        elif (gaps := self._rows.gaps(name)) is None or not gaps.any():
            yield name, self._linked_slope(name, domain)
        elif gaps.all():
            yield name, self._closed.average.undetermined()
        else:  # rows that lack a value have no slope, and would each lend the median's
            others = self._among(~gaps)
            yield name, others.with_sampling(others._linked_slope(name, domain))

    def _among(self, chosen: Mask) -> "_Averager":
        shares = self._shares * chosen
        facts = self._question, self._domains, self._frame
        return _Averager(self._sum, self._rows, shares / shares.sum(), *facts)

    def _linked_slope(self, name: str, domain: Domain) -> Sum:
        slope = self._closed.slope(name) or self._slope(name, domain)
        is_plain = self._link.name == "identity"
        return slope if is_plain else slope.linked_slope(self._closed.average, self._link)

    def with_sampling(self, average: Sum) -> Sum:
        """Replace the rows' terms by their variance, over people or else over clusters."""
        if average.terms is None:
            return average
        frame = self._frame
        shares = self._shares / self._shares.sum()
        with np.errstate(invalid="ignore"):
            centred = average.terms - shares[:, None] * average.terms.sum(axis=0)
        copies = frame.observations.frequencies_or_ones()
        if clusterings := frame.observations.clusterings:
            variances = [
                variances_of_totals(terms, shares, copies, clusterings).values[0]
                for terms in centred.T
            ]
            return average._replace(terms=None, sampling=np.array(variances))
        if frame.trials is not None:
            copies = copies * frame.trials
        return average._replace(terms=None, sampling=1 / copies @ centred**2)

    def _at(self, name: str, value: Label) -> Sum:
        return self._sum(self._rows.with_value(name, value), self._shares)

    def _levels(self, name: str) -> dict[Label, Sum] | None:
        if not (levels := self._rows.levels(name)):
            return None
        by_level = self._closed.levels(name, lambda level: self._at(name, level))
        # Otherwise each level takes a pass over the rows, and a gradient in every coefficient.
        _check_count(name, 0 if by_level else len(levels), MOST_DENSE_COLUMNS, "effects")
        return by_level

    def _contrasts(
        self, name: str, settings: Iterable[tuple[str, Sum]], pairwise: bool, is_named: bool
    ) -> Iterator[tuple[str, Sum]]:
        """Yield the change from the first of some labelled averages, or from each, to the later."""
        linked = ((text, average.linked(self._link)) for text, average in settings)
        first = next(linked)
        pairs = (
            itertools.combinations([first, *linked], 2)
            if pairwise
            else ((first, b) for b in linked)
        )
        for (base, before), (text, after) in pairs:
            yield f"{name}[{text}{f' vs {base}' * is_named}]", change(before, after)

    def _slope(self, name: str, domain: Domain) -> Sum:
        rows = self._rows
        sides = [rows.with_numbers(name, numbers) for numbers in self._straddle(name, domain)]
        gaps = sides[1].numbers(name) - sides[0].numbers(name)
        if not gaps.all():
            return self._closed.average.undetermined()
        below, above = (self._sum(side, self._shares / gaps) for side in sides)
        # An infinite coefficient makes the mean a step, which has no slope.
        slope = change(below, above)
        return slope.undetermined() if differ_infinitely(below, above) else slope

    def _straddle(self, name: str, domain: Domain) -> tuple[Floats, Floats]:
        """Return values a little below and above each row's."""
        here = self._rows.numbers(name)
        spread = domain.spread or abs(domain.low) or 1.0
        step: float | Floats = _STEP * spread
        if not (self._sum.surface.flat_outside or self._rows.is_computed_with(name)):
            return here - step, here + step
        # Past the observed range, a spline would extrapolate and a root might not exist.
        low = min(domain.low, here.min())
        high = max(domain.high, here.max())
        if domain.steep:
            step = _WINDOW * spread
        else:
            if low >= 0 or high <= 0:  # a log or a root curves on the scale of the value itself
                step = np.where(here == 0, step, np.clip(10 * _STEP * abs(here), step / 1e7, step))
            # At the ends the difference is one-sided, so its error is of the order of the step.
            step = np.where((here == low) | (here == high), step / 100, step)
        return np.maximum(here - step, low), np.minimum(here + step, high)


def value_text(value: Label) -> str:
    return (
        value if isinstance(value, str) else str(value).removesuffix(".0").removesuffix(" 00:00:00")
    )


def _check_count(name: str, count: int, most: int, what: str) -> None:
    if count > most:
        raise DataError(
            f"{name!r} has {count:,} levels, over the limit of {most:,} for {what}. Name the other "
            "variables, or some of its levels in values=."
        )
