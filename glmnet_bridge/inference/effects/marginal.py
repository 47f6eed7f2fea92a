"""Average effects and effect curves as tables, with their errors and intervals."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Label
from glmnet_bridge.errors import DataError, DataWarning, check_count, listed, warn
from glmnet_bridge.families import Family, Link
from glmnet_bridge.families.links import PROBABILITY_LINKS
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.domains import Domain, learn_domains
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.totals import warn_of_one_cluster
from glmnet_bridge.inference.effects.averages import (
    Averages,
    Question,
    Values,
    average_effects,
    average_predictions,
)
from glmnet_bridge.inference.effects.gradients import ErrorSource, Gradient
from glmnet_bridge.inference.effects.proportional import product_limits, with_factors
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.effects.variance_errors import VarianceErrors, split_off_variances
from glmnet_bridge.inference.tests.hypotheses import upper_tail
from glmnet_bridge.inference.tests.imputation import rubin
from glmnet_bridge.inference.tests.multiplicity import corrected, simultaneous_margins
from glmnet_bridge.inference.tests.wald import (
    critical_value,
    critical_values,
    exponentiated,
    wald_frame,
    with_df,
)
from glmnet_bridge.linalg.covariance import DenseCovariance, valid_variances
from glmnet_bridge.linalg.threads import row_chunks

_ROUNDING = 1e-7  # of a standard error, below which a difference of effects is no more than that
_PAIRS_AT_ONCE = 32


class Measured(NamedTuple):
    """Averages, and the independent sources of their errors. Without any, errors are NaN."""

    averages: Averages
    sources: list[ErrorSource]
    df: Floats | float

    def dfs(self) -> Floats:
        return np.broadcast_to(self.df, len(self.averages.estimates))

    def errors(self) -> Floats:
        if not self.sources:
            return np.full(len(self.averages.estimates), np.nan)
        variances = np.sum([source.variances() for source in self.sources], axis=0)
        return np.sqrt(valid_variances(variances))

    def covariance(self, rows: Indices) -> Floats:
        if not self.sources:
            return np.full((len(rows), len(rows)), np.nan)
        return np.sum([source.among(rows) for source in self.sources], axis=0)

    def split(self, count: int) -> list["Measured"]:
        """Cut the rows into `count` equal runs."""
        size = len(self.averages.estimates) // count
        return [self._take(slice(run * size, (run + 1) * size)) for run in range(count)]

    def _take(self, at: slice) -> "Measured":
        index, estimates, _, families, sampling = self.averages
        averages = Averages(index[at], estimates[at], None, families[at], sampling[at])
        sources = [source._replace(gradients=source.gradients[at]) for source in self.sources]
        return Measured(averages, sources, self.dfs()[at])


class Factors(NamedTuple):
    """The two factors of each of some effects, as in `proportional.py`, and their correlation."""

    relative: Measured
    levels: Measured
    correlations: Floats

    @classmethod
    def of(cls, stacked: Measured) -> "Factors":
        """Take the last two of the three runs that `with_factors` gives."""
        _, relative, levels = stacked.split(3)
        count = len(levels.averages.estimates)
        covariances = np.empty(count)
        for batch in row_chunks(count, at_most=_PAIRS_AT_ONCE):
            rows = np.arange(batch.start, batch.stop)
            among = stacked.covariance(np.concatenate([count + rows, 2 * count + rows]))
            covariances[batch] = among.diagonal(len(rows))
        with np.errstate(divide="ignore", invalid="ignore"):
            correlations = covariances / (relative.errors() * levels.errors())
        return cls(relative, levels, np.clip(np.nan_to_num(correlations), -1, 1))


class Margins(NamedTuple):
    """A model's averages over the rows of `frame`. Without `domains`, those rows give them.

    Any `imputations` are those of the same model on other completions of the table. For a network
    with random effects, `of_groups` is the inference of the mixed model beside it.
    """

    surface: Surface
    inference: Inference
    frame: ModelFrame
    domains: Mapping[str, Domain] | None
    imputations: tuple["Margins", ...] = ()
    of_groups: Inference | None = None

    def averages(self, variables: Sequence[str] | None) -> tuple[Averages, Floats]:
        """Return the average effects and their standard errors."""
        measured = self.measure(partial(average_effects, variables=variables))
        return measured.averages, measured.errors()

    def effects(
        self,
        variables: Sequence[str] | None,
        question: Question,
        values: Mapping[str, Sequence[Label]],
        pairwise: bool,
        correction: str | None,
        alpha: float,
    ) -> pd.DataFrame:
        domains = self.domains or learn_domains(self.frame)
        average = partial(
            average_effects,
            variables=variables,
            question=question,
            values=values,
            pairwise=pairwise,
        )
        measured, factors = self._replace(domains=domains)._measure_contrasts(average, question)
        averages = measured.averages
        for message in chord_notes(domains, averages.index.get_level_values(-1)):
            warn(message, DataWarning)
        warn_if_undetermined(averages.index[np.isnan(averages.estimates)], question.link)
        table = _tests(measured if factors is None else factors.relative, correction, alpha)
        if factors is not None:
            margins = (table["conf_high"] - table["estimate"]).to_numpy()
            low, high = self._product_limits(factors, margins, alpha)
            table = table.assign(estimate=averages.estimates, std_error=measured.errors())
            table = table.assign(conf_low=low, conf_high=high)
        if question.by is not None:
            warn_of_one_cluster(self.frame, "tests of subgroups")
            level = 1 if self.surface.family.outcome_labels else 0
            table["pvalue_interaction"] = _equal_in_subgroups(measured, level, self.inference.rank)
        return exponentiated(table) if question.gives_ratios else table

    def curve(
        self,
        variable: str,
        values: Values,
        points: int,
        question: Question,
        reference: Label,
        alpha: float,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        points = check_count("points", points, 2, most=1_000_000)
        critical_value(alpha)  # refuses a bad alpha before the work
        along = partial(average_predictions, variable=variable, values=values, points=points)
        average = partial(along, question=question, reference=reference)
        if reference is None:
            measured = self.measure(average)
            factors = None
        else:
            measured, factors = self._measure_contrasts(average, question)
        averages = measured.averages
        errors = measured.errors()
        warn_if_undetermined(averages.index[np.isnan(averages.estimates)], question.link)
        margins = _margins(measured if factors is None else factors.relative, alpha, simultaneous)
        if factors is not None:
            low, high = self._product_limits(factors, margins, alpha)
        elif reference is not None:
            low = averages.estimates - margins
            high = averages.estimates + margins
        elif self._is_exponential:
            below, above = self._log_margins(measured, _tails(measured, margins, alpha))
            with np.errstate(over="ignore"):
                low, high = averages.estimates * np.exp([-below, above])
        elif self.surface.outcome is not None:
            low, high = self.surface.outcome.limits(averages.estimates, margins)
        else:
            unit = question.per or 1.0
            low, high = unit * mean_limits(
                averages.estimates / unit, margins / unit, self.surface.family
            )
        columns = {"estimate": averages.estimates, "std_error": errors}
        table = pd.DataFrame(columns | {"conf_low": low, "conf_high": high}, index=averages.index)
        return exponentiated(table) if question.gives_ratios else table

    @property
    def _is_exponential(self) -> bool:
        population = self.surface.population
        is_of_mean = self.surface.outcome is None
        return is_of_mean and population is not None and population.is_exponential

    def _measure_contrasts(
        self, average: Callable[..., Averages], question: Question
    ) -> tuple[Measured, Factors | None]:
        """Measure some differences, and their factors if their intervals need those."""
        if question.gives_ratios or not self._is_exponential:
            return self.measure(average), None
        stacked = self.measure(partial(with_factors, average, question))
        return stacked.split(3)[0], Factors.of(stacked)

    def _product_limits(
        self, factors: Factors, margins: Floats, alpha: float
    ) -> tuple[Floats, Floats]:
        """Return the limits of effects whose relative sizes have these `margins`."""
        relative, levels, correlations = factors
        log_margins = self._log_margins(levels, _tails(relative, margins, alpha))
        sizes = levels.averages.estimates
        return product_limits(
            relative.averages.estimates, margins, sizes, log_margins, correlations
        )

    def _log_margins(self, means: Measured, tails: Floats) -> tuple[Floats, Floats]:
        """Return how far the limits of the logs of some means lie below and above them."""
        population = self.surface.population
        assert population is not None
        sizes = means.averages.estimates
        h = np.zeros((len(sizes), len(population.coef_changes)))
        # Of several imputations, the first gives the shape of the interval, and all give its size.
        if sources := [each for each in means.sources if isinstance(each, VarianceErrors)]:
            h = sources[0].in_variances()
        with np.errstate(divide="ignore", invalid="ignore"):
            skew = population.skew(h / sizes[:, None])
            return skew.log_margins(means.errors() / sizes, means.df, tails)

    def measure(self, average: Callable[..., Averages]) -> Measured:
        if self.imputations:
            domains = self.domains or learn_domains(self.frame)  # for one grid in them all
            every = (
                imputed._replace(domains=domains, imputations=())
                for imputed in (self, *self.imputations)
            )
            return _pooled([imputed.measure(average) for imputed in every])
        average = partial(average, self.frame, domains=self.domains)
        inference = self.inference
        if inference.replicates:
            # Replicates' parameters are not comparable with each other, so only their averages are.
            averages = average(self.surface, gradients=False)
            surfaces = (
                self.surface._replace(predictor=replicate) for replicate in inference.replicates
            )
            again = np.array(
                [average(replicated, gradients=False).estimates for replicated in surfaces]
            )
            _, own_sources, own_df = self._own_errors(averages.gradients or [])
            sources = [_spread(again, inference.inflation), *own_sources]
            return Measured(averages, sources, min(inference.default_df, own_df))
        averages = average(self.surface, gradients=inference.covariance is not None)
        if inference.covariance is None or averages.gradients is None:
            return Measured(averages, [], inference.default_df)
        gradients, own_sources, own_df = self._own_errors(averages.gradients)
        in_coefs, of_variances = self._split(gradients)
        source = ErrorSource(in_coefs, inference.covariance)
        df = inference.df_of_many(len(in_coefs), source.rows)
        return Measured(averages, [source, *of_variances, *own_sources], np.minimum(df, own_df))

    def _own_errors(
        self, gradients: list[Gradient]
    ) -> tuple[list[Gradient], tuple[ErrorSource, ...], float]:
        """Return gradients in the parameters alone, and any errors of the outcome's own."""
        if (outcome := self.surface.outcome) is None:
            return gradients, (), math.inf
        in_parameters, sources, df = outcome.own_errors(self.surface, np.array(gradients))
        return list(in_parameters), sources, df

    def _split(self, gradients: list[Gradient]) -> tuple[list[Gradient], list[ErrorSource]]:
        return split_off_variances(gradients, self.surface.population)


def _tests(measured: Measured, correction: str | None, alpha: float) -> pd.DataFrame:
    averages = measured.averages
    table = wald_frame(averages.index, averages.estimates, measured.errors(), alpha, measured.df)
    table = with_df(table, measured.df)
    if correction is None:
        return table
    dfs = measured.dfs()
    return corrected(table, averages.families, correction, alpha, dfs, measured.covariance)


def _margins(measured: Measured, alpha: float, simultaneous: bool) -> Floats:
    errors = measured.errors()
    if not simultaneous:
        return critical_values(alpha, measured.df) * errors
    families = measured.averages.families
    return simultaneous_margins(errors, families, alpha, measured.dfs(), measured.covariance)


def _tails(measured: Measured, margins: Floats, alpha: float) -> Floats:
    """Return the probability beyond each margin: less than α / 2 if they hold together."""
    from scipy.special import stdtr

    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmin(stdtr(measured.dfs(), -margins / measured.errors()), alpha / 2)


def _spread(estimates: Floats, inflation: float) -> ErrorSource:
    """Return a multiple of the covariance among some rows of estimates."""
    covariance = DenseCovariance(np.eye(len(estimates)) * inflation / (len(estimates) - 1))
    return ErrorSource(list((estimates - estimates.mean(axis=0)).T), covariance)


def _pooled(every: list[Measured]) -> Measured:
    first = every[0].averages
    count = len(every)
    if not all(imputed.averages.index.equals(first.index) for imputed in every):
        raise DataError(
            "The imputations differ in their subgroups or in the values to compare. Give those in "
            "values=, or pass one table to average over as data=."
        )
    estimates = np.array([imputed.averages.estimates for imputed in every])
    variances = np.array([imputed.errors() for imputed in every]) ** 2
    pooled = rubin(estimates, variances, np.mean([imputed.dfs() for imputed in every], axis=0))
    within = (source for imputed in every for source in imputed.sources)
    sources = [source._replace(covariance=source.covariance.scaled(1 / count)) for source in within]
    sources.append(_spread(estimates, 1 + 1 / count))
    sampling = np.mean([imputed.averages.sampling for imputed in every], axis=0)
    return Measured(
        first._replace(estimates=pooled.estimates, sampling=sampling), sources, pooled.dfs
    )


def _equal_in_subgroups(measured: Measured, level: int, rank: float) -> Floats:
    """Give each row the Wald test that its effect is the same in every subgroup.

    Subgroups' averages share the coefficients' errors. With their rows taken as fixed, a chance
    difference in their other variables would pass for a precisely known interaction. There
    is no test of more differences than the `rank` of those errors' covariance.
    """
    averages = measured.averages
    codes = averages.index.droplevel(level).factorize()[0]
    pvalues = np.full(len(codes), np.nan)
    for code in np.unique(codes):
        rows = np.flatnonzero(codes == code)
        covariance = measured.covariance(rows) + np.diag(averages.sampling[rows])
        steps = np.diff(np.eye(len(rows)), axis=0)
        if not (len(steps) and np.isfinite(covariance).all()):
            continue
        sizes, axes = np.linalg.eigh(steps @ covariance @ steps.T)
        # A model may allow fewer differences than there are subgroups, or none.
        is_free = sizes > _ROUNDING**2 * covariance.diagonal().max()
        count = int(is_free.sum())
        if count and len(steps) <= rank:
            df = measured.dfs()[rows].min()
            gaps = steps @ averages.estimates[rows] @ axes[:, is_free]
            statistic = (gaps**2 / sizes[is_free]).sum() / (1 if df == math.inf else count)
            pvalues[rows] = upper_tail(statistic, count, df)
    return pvalues


def chord_notes(domains: Mapping[str, Domain], labels: Collection[str]) -> list[str]:
    """Point out the effects, among `labels`, that are slopes across a step."""
    stepped = [
        name
        for name, domain in domains.items()
        if domain.stepped and not domain.is_indicator and name in labels
    ]
    note = (
        f"The mean jumps at some values of {listed(stepped)}, so the effect is a slope that "
        "spreads each step over a standard deviation, and not the size of a step. For that, "
        "take effect_curve() at values on either side, or the condition's own coefficient."
    )
    return [note] if stepped else []


def warn_if_undetermined(lost: pd.Index, link: Link) -> None:
    if len(lost):
        ratios = " A ratio also needs averages above zero." * (link.name != "identity")
        warn(
            f"The data do not determine {listed(lost)}, so the result is NaN there: it rests on an "
            "aliased or infinite coefficient, or the variable is not one varying column." + ratios,
            DataWarning,
        )


def mean_limits(means: Floats, margins: Floats, family: Family) -> Floats:
    """Return limits, symmetric on a scale that suits the link, cut to the means allowed."""
    link = family.link
    allowed = family.mean_range
    if link.name in PROBABILITY_LINKS:
        scale = Link("logit")
    else:
        scale = Link("log" if link.name in ("log", "sqrt", "inverse_squared") else "identity")
    centres = scale(means)
    with np.errstate(divide="ignore", invalid="ignore"):
        widths = margins / scale.inverse_derivative(centres)
        limits = scale.inverse([centres - widths, centres + widths])
    return np.where(means == np.clip(means, *allowed), np.clip(limits, *allowed), limits)
