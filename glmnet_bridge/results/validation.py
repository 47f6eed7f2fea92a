"""A fit's measures on new rows, or on its own less their optimism, with bootstrap intervals.

The optimism of a measure is the mean by which refits do better on their own samples than on all the
rows (Efron 1983; Harrell, Lee and Mark 1996). A refit stands to all the rows as the fit does to new
ones, so the spread of the optimism gives the interval.

That analogy fails for a weak model in one respect. With standardised coefficients b = β + e, the
optimism of the calibration slope is b·e / |b|², and that of a measure of ranking is proportional to
b·e / |b|. A refit has the noise twice over, so its |b| is too large, and its optimism too small and
too steady. For the intervals, each refit's optimism is therefore rescaled to the fit's own |b|.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Mask, TableLike
from glmnet_bridge.errors import ConvergenceWarning, DataError, DataWarning, FormulaError, warn
from glmnet_bridge.families import Family
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.inference.covariance.totals import (
    combined_variance,
    counting_cells_once,
    warn_of_one_cluster,
)
from glmnet_bridge.inference.diagnostics.measures import fit_measures, ks, signal
from glmnet_bridge.inference.diagnostics.stability import Deciles, stability_index
from glmnet_bridge.inference.rating.one_way import classified, column_of
from glmnet_bridge.inference.scored import Scored, dense_ranks, scored_columns
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.held_out import family_of, quietly, rows_under, score
from glmnet_bridge.results.new_rows import inestimable_rows, is_flattered_by, warn_of_gaps
from glmnet_bridge.results.resampling import Resampler
from glmnet_bridge.results.survival_validation import SurvivalPerformance
from glmnet_bridge.solvers.progress import Progress

_MOST_FAILURES = 0.1  # of the refits
_MOST_UNDETERMINED = 0.1  # of the rows, for one refit
_MOST_OPTIMISM = 0.25  # of the deviance, beyond which the bootstrap finds too little of it
_POWERS_OF_SIGNAL = {"calibration_slope": 2, "auc": 1, "gini": 1, "concordance": 1}
_MOST_SIGNAL_RATIO = 3.0  # a refit beyond this is separated, and no guide to the fit
_RANGES = {"brier": (0, math.inf), "auc": (0, 1), "gini": (-1, 1), "concordance": (0, 1)}
_RANGES |= {"observed_expected": (0, math.inf)}
_MOST_PERIODS = 60  # distinct numbers or dates in by=, beyond which they are cut into bands
_N_BANDS = 10
_ON_OWN_ROWS = "on the training rows"
_ON_NEW_ROWS = "on new rows"


class Bootstrap(NamedTuple):
    n_samples: int
    seed: int
    alpha: float
    progress: bool | None
    times: tuple[float, ...] = ()  # by which the risks of a time to an event are checked


class _RowPerformance(NamedTuple):
    """How a model did on each row. `counts` is what each row adds to the number of rows."""

    columns: list[Scored]
    family: Family
    deviances: Floats
    counts: Floats

    @classmethod
    def of(
        cls,
        fit: FormulaResults,
        rows: ModelFrame,
        judge: tuple[FormulaResults, ModelFrame],
        events: Counter[str],
    ) -> "_RowPerformance":
        means, deviances = score(fit, rows, judge, events)
        family = family_of(judge[0])
        frame = judge[1]
        observations = frame.observations
        counts = (
            observations.weights_or_ones()
            if frame.spec.is_survey
            else observations.frequencies_or_ones()
        )
        return cls(scored_columns(frame, means, family.link), family, deviances, counts)

    def titled(self, table: pd.DataFrame, title: str) -> pd.DataFrame:
        is_flattered = "auc" in table.index and self.columns[0].exposure is not None
        return table.rename_axis(columns=title + "; exposure inflates the auc" * is_flattered)

    def signal(self, measures: pd.Series, times: Floats | float = 1.0) -> float:
        slope = measures.get("calibration_slope", math.nan)
        return signal(self.columns, self.family, slope, times)

    def measures(self, times: Floats | float = 1.0) -> dict[str, float]:
        if not (count := float(np.sum(times * self.counts))):  # a draw with none of a domain
            return {}
        with np.errstate(invalid="ignore"):
            deviance = float(np.sum(times * self.deviances)) / count
        return {"deviance": deviance} | fit_measures(self.columns, self.family, times)

    def without_intervals(self, deciles: Sequence[Deciles] | None) -> dict[str, float]:
        """Return the PSI and the KS statistic, whose bootstrap intervals cover too seldom."""
        measures = {}
        first, *other_classes = self.columns
        if first.is_chance and not other_classes:
            measures["ks"] = ks(first)
        if deciles is not None:
            measures["psi"] = stability_index(self.columns, deciles)
        return measures


def _performance(
    fit: FormulaResults,
    rows: ModelFrame,
    judge: tuple[FormulaResults, ModelFrame],
    events: Counter[str],
    bootstrap: Bootstrap,
) -> _RowPerformance | SurvivalPerformance:
    if isinstance(fit, FittedModel) and fit._spec.response.is_survival:
        return SurvivalPerformance(fit, rows, bootstrap.times)
    return _RowPerformance.of(fit, rows, judge, events)


def by_segment(
    fit: FormulaResults,
    frame: ModelFrame,
    data: TableLike,
    by: str,
    validated: Callable[[ModelFrame], pd.DataFrame],
) -> pd.DataFrame:
    """Stack the tables of the rows that share each value, or band of values, of a column."""
    if not isinstance(by, str):
        raise TypeError(f"by must be the name of a column; got {type(by).__name__}.")
    column = column_of(frame, by, data)
    n_values = len(np.unique(column.values))
    n_bands = n_values if n_values <= _MOST_PERIODS else _N_BANDS
    codes, labels = classified(column, frame.observations.weights_or_ones(), n_bands)
    warn_of_gaps(fit, frame)
    tables = []
    for code in range(len(labels)):
        segment = frame.take(codes == code)
        if frame.cluster is not None:  # which may be a mixed model's new groups, and no column
            segment = replace(segment, cluster=dense_ranks(frame.cluster[codes == code]))
        tables.append(validated(segment))
    keys = pd.Index(labels, tupleize_cols=False)
    title = str(tables[0].columns.name)
    if is_flattered_by(fit, frame):
        title = title.replace(_ON_NEW_ROWS, _ON_OWN_ROWS)
    return pd.concat(tables, keys=keys, names=[by]).rename_axis(columns=title)


def on_new_rows(
    fit: FormulaResults,
    frame: ModelFrame,
    bootstrap: Bootstrap,
    deciles: Sequence[Deciles] | None = None,
) -> pd.DataFrame:
    """Resample the rows, with the fit held as it is. The training `deciles` give the PSI."""
    events = Counter[str]()
    record = _performance(fit, frame, (fit, frame), events, bootstrap)
    resamplers = Resampler.for_each_partition(frame)
    warn_of_gaps(fit, frame)
    if bootstrap.n_samples:
        warn_of_one_cluster(frame, "intervals")
    if events["impossible"]:
        warn(
            f"The fit gives {events['impossible']:,} of the rows an infinite deviance, as after "
            "separation. Each is scored as if its response had been seen in half a training row.",
            DataWarning,
        )
    estimates = pd.Series(record.measures())
    df = min(resampler.df for resampler in resamplers)
    rng = np.random.default_rng(bootstrap.seed)
    by_partition = []
    with Progress(bootstrap.progress, "sample", bootstrap.n_samples * len(resamplers)) as progress:
        for resampler in resamplers:
            draws = []
            for _ in range(bootstrap.n_samples if df else 0):
                draws.append(record.measures(resampler.multipliers(resampler.draw(rng))))
                progress.advance()
            by_partition.append(_finite(draws, estimates))
    margins = _margins(by_partition, df, bootstrap.alpha)
    table = _with_limits(estimates, estimates, margins, fit)
    for name, estimate in record.without_intervals(deciles).items():
        table.loc[name] = estimate, math.nan, math.nan
    is_own = is_flattered_by(fit, frame)
    return record.titled(table, _ON_OWN_ROWS if is_own else _ON_NEW_ROWS)


def corrected_for_optimism(fit: FormulaResults, bootstrap: Bootstrap) -> pd.DataFrame:
    """Subtract the mean by which refits do better on their samples than on all the rows."""
    frame = fit._rows().frame
    if not frame.spec.column_names:
        # A published score learnt nothing from these rows. Refits would only add noise.
        table = on_new_rows(fit, frame, bootstrap).drop("ks", errors="ignore")
        table = table.assign(apparent=table["estimate"], optimism=0.0)
        return table.rename_axis(columns="with no optimism to correct")
    resamplers = Resampler.for_refits(frame)
    for_new_groups = _for_new_groups(fit)
    judge = for_new_groups, frame
    record = _performance(for_new_groups, frame, judge, Counter(), bootstrap)
    apparent = pd.Series(record.measures())
    own_signal = record.signal(apparent)

    draws = [_optimisms(fit, judge, resampler, bootstrap) for resampler in resamplers]
    optimism = _mean([_finite(optimisms, apparent) for optimisms, _ in draws])
    if "deviance" in apparent and family_of(fit).has_saturated_model:
        _warn_of_heavy_overfitting(apparent["deviance"], optimism["deviance"])

    rescaled = [
        _rescaled(_finite(optimisms, apparent), signals, own_signal) for optimisms, signals in draws
    ]
    df = min(resampler.df for resampler in resamplers)
    # The mean optimism has an error of its own.
    margins = _margins(rescaled, df, bootstrap.alpha) * math.sqrt(1 + 1 / len(rescaled[0]))
    table = _with_limits(apparent - optimism, apparent - _mean(rescaled), margins, fit)
    title = "corrected, for new groups" if fit._spec.layout.random else "corrected for optimism"
    return record.titled(table.assign(apparent=apparent, optimism=optimism), title)


def _optimisms(
    fit: FormulaResults,
    judge: tuple[FormulaResults, ModelFrame],
    resampler: Resampler,
    bootstrap: Bootstrap,
) -> tuple[list[pd.Series], Floats]:
    """Return each refit's optimism, and its signal."""
    rng = np.random.default_rng(bootstrap.seed)
    events = Counter[str]()
    optimisms = []
    signals = []
    with Progress(bootstrap.progress, "fit", bootstrap.n_samples) as progress:
        for _ in range(bootstrap.n_samples):
            counts = resampler.draw_with_every_level(rng)
            try:
                with quietly():
                    refit = fit._refit(resampler.sample(counts))
                    rows = rows_under(judge[1], _for_new_groups(refit)._spec)
                is_determined = _determined_by(refit, rows)
            except (DataError, FormulaError) as error:
                events["failed"] += 1
                if events["failed"] > _MOST_FAILURES * bootstrap.n_samples:
                    message = f"The model cannot be refitted to bootstrap samples. {error}"
                    raise type(error)(message) from error
                continue
            events["unconverged"] += not getattr(refit, "converged", True)
            record = _performance(_for_new_groups(refit), rows, judge, events, bootstrap)
            on_sample = pd.Series(record.measures(resampler.multipliers(counts)))
            on_all_rows = pd.Series(record.measures(is_determined.astype(np.float64)))
            optimisms.append(on_sample - on_all_rows)
            signals.append(record.signal(on_sample, is_determined.astype(np.float64)))
            progress.advance()
    _warn_of_refits(events, bootstrap.n_samples)
    return optimisms, np.array(signals)


def _rescaled(optimisms: pd.DataFrame, signals: Floats, own_signal: float) -> pd.DataFrame:
    """Return the refits' optimism as it would be at the fit's own signal, |b|."""
    if not own_signal > 0:
        return optimisms
    ratios = np.clip(np.nan_to_num(signals / own_signal, nan=1.0), 0, _MOST_SIGNAL_RATIO)
    powers = np.array([_POWERS_OF_SIGNAL.get(_kind(measure), 0) for measure in optimisms])
    rescaled = optimisms * ratios[:, None] ** powers
    # With p coefficients, Var(b·e) is |β|² + 2p. That is estimated by |b|² + p, but among the
    # refits it is |b|² + 2p. Their mean squared ratio gives p / |b|².
    noise_share = max(float(np.mean(ratios**2)) - 1, 0)
    narrowing = np.where(powers > 0, math.sqrt((1 + noise_share) / (1 + 2 * noise_share)), 1)
    return rescaled.mean() + narrowing * (rescaled - rescaled.mean())


def _kind(measure: str) -> str:
    """Drop any cause and time from a name such as "brier[365]"."""
    return measure.partition("[")[0]


def _mean(by_partition: list[pd.DataFrame]) -> pd.Series:
    means = np.array([draws.mean() for draws in by_partition])
    return pd.Series(counting_cells_once(means), by_partition[0].columns)


def _margins(by_partition: list[pd.DataFrame], df: float, alpha: float) -> pd.Series:
    """Return half the width of each measure's interval, given its draws under each partition."""
    variances = combined_variance(np.array([draws.var() for draws in by_partition]))
    # The standard deviation is itself estimated twice: from the units, and from the draws.
    n_draws = len(by_partition[0])
    df = 1 / (1 / max(df, 1) + 1 / max(n_draws - 1, 1))
    return pd.Series(critical_value(alpha, df) * np.sqrt(variances), by_partition[0].columns)


def _determined_by(refit: FormulaResults, rows: ModelFrame) -> Mask:
    """Mark the rows that a refit can predict. To leave out many would hide its optimism."""
    is_lost = inestimable_rows(refit, rows)
    if is_lost.mean() > _MOST_UNDETERMINED:
        raise DataError(
            f"A refit cannot predict {is_lost.sum():,} of the rows, which need a coefficient that "
            "it aliased. Merge rare levels, use fewer terms, or penalise them with fit_path()."
        )
    return ~is_lost


def _for_new_groups(fit: FormulaResults) -> FormulaResults:
    """Groups are resampled whole, so it is the prediction for an unseen one that is validated."""
    return getattr(fit, "_without_random_effects", lambda: fit)()


def _finite(draws: list[pd.Series] | list[dict[str, float]], like: pd.Series) -> pd.DataFrame:
    """Leave a measure out of the samples that cannot give it, such as those with no event."""
    table = pd.DataFrame(draws, columns=like.index, dtype=np.float64)
    return table.where(np.isfinite(table))


def _with_limits(
    estimates: pd.Series, centres: pd.Series, margins: pd.Series, fit: FormulaResults
) -> pd.DataFrame:
    """Tabulate estimates with intervals about some `centres`, widened if need be to hold them."""
    ranges = measure_ranges(fit)
    rows = []
    for name in estimates.index:
        bounds = ranges.get(_kind(name), (-math.inf, math.inf))
        estimate = float(np.clip(estimates[name], *bounds))
        low, high = _limits(centres[name], margins[name], *bounds)
        rows.append((estimate, np.minimum(low, estimate), np.maximum(high, estimate)))
    columns = ["estimate", "conf_low", "conf_high"]
    return pd.DataFrame(rows, estimates.index.rename("measure"), columns)


def measure_ranges(fit: FormulaResults) -> dict[str, tuple[float, float]]:
    """Return the least and the greatest value of each measure that has bounds."""
    of_deviance = {"deviance": (0, math.inf)} if family_of(fit).has_saturated_model else {}
    return {**_RANGES, **of_deviance}


def _limits(estimate: float, margin: float, low: float, high: float) -> tuple[float, float]:
    """Make an interval symmetric in the log or logit of a measure that has bounds."""
    if not low < estimate < high:  # at a bound every sample agrees, which is no sign of precision
        return math.nan, math.nan
    if low == -math.inf:
        return estimate - margin, estimate + margin
    with np.errstate(over="ignore", divide="ignore"):
        slope = 1 / (estimate - low) + 1 / (high - estimate)
        ratios = np.exp(np.array([-margin, margin]) * slope)
        if high == math.inf:
            ends = low + (estimate - low) * ratios
        else:
            ends = low + (high - low) / (1 + (high - estimate) / (estimate - low) / ratios)
    return ends[0], ends[1]


def _warn_of_heavy_overfitting(apparent: float, optimism: float) -> None:
    if -optimism > _MOST_OPTIMISM * apparent:
        warn(
            f"The correction raises the deviance from {apparent:.4g} to {apparent - optimism:.4g}. "
            "The bootstrap is unreliable for a model that overfits so much. Validate it on new "
            "rows with data=, or by cross-validation with compare().",
            DataWarning,
        )


def _warn_of_refits(events: Counter[str], count: int) -> None:
    if events["failed"]:
        message = f"{events['failed']} of {count} samples could not be fitted, and are left out."
        warn(message, DataWarning)
    if events["unconverged"]:
        message = f"{events['unconverged']} of {count} refits did not converge, but are counted."
        warn(message, ConvergenceWarning)
