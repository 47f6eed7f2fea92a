"""A fit's measures on new rows, or on its own less their optimism, with bootstrap intervals."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import ConvergenceWarning, DataError, DataWarning, FormulaError, warn
from glmnet_bridge.families import Family
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.sampling import warn_of_other_clusters
from glmnet_bridge.inference.diagnostics.measures import fit_measures
from glmnet_bridge.inference.scored import Scored, scored_columns
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.held_out import family_of, quietly, rows_under, score
from glmnet_bridge.results.new_rows import are_training_rows, inestimable_rows, warn_of_gaps
from glmnet_bridge.results.resampling import Resampler
from glmnet_bridge.solvers.progress import Progress

_MOST_FAILURES = 0.1  # of the refits
_MOST_UNDETERMINED = 0.1  # of the rows, for one refit
_MOST_OPTIMISM = 0.25  # of the deviance, beyond which the bootstrap finds too little of it
_RANGES = {"brier": (0, math.inf), "auc": (0, 1), "gini": (-1, 1)}
_RANGES |= {"observed_expected": (0, math.inf)}


class Bootstrap(NamedTuple):
    n_samples: int
    seed: int
    alpha: float
    progress: bool | None


class _Record(NamedTuple):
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
    ) -> "_Record":
        means, deviances = score(fit, rows, judge, events)
        family, frame = family_of(judge[0]), judge[1]
        own = frame.observations
        counts = own.weights_or_ones() if frame.spec.is_survey else own.frequencies_or_ones()
        return cls(scored_columns(frame, means, family.link), family, deviances, counts)

    def titled(self, table: pd.DataFrame, title: str) -> pd.DataFrame:
        is_flattered = "auc" in table.index and self.columns[0].exposure is not None
        return table.rename_axis(columns=title + "; the auc gains from exposure" * is_flattered)

    def measures(self, times: Floats | float = 1.0) -> dict[str, float]:
        if not (count := float(np.sum(times * self.counts))):  # a draw with none of a domain
            return {}
        with np.errstate(invalid="ignore"):
            deviance = float(np.sum(times * self.deviances)) / count
        return {"deviance": deviance} | fit_measures(self.columns, self.family, times)


def on_new_rows(fit: FormulaResults, frame: ModelFrame, bootstrap: Bootstrap) -> pd.DataFrame:
    """Resample the rows, with the fit held as it is."""
    events, rng = Counter[str](), np.random.default_rng(bootstrap.seed)
    record, resampler, draws = _Record.of(fit, frame, (fit, frame), events), Resampler(frame), []
    warn_of_other_clusters(fit._spec.arguments, "Rows are resampled")
    warn_of_gaps(fit, frame)
    if events["impossible"]:
        warn(
            f"The fit gives {events['impossible']:,} of the rows an infinite deviance, as after "
            "separation. Each is scored as if half a training row had allowed its response.",
            DataWarning,
        )
    with Progress(bootstrap.progress, "sample", bootstrap.n_samples) as progress:
        for _ in range(bootstrap.n_samples if resampler.df else 0):
            draws.append(record.measures(resampler.multipliers(resampler.draw(rng))))
            progress.advance()
    estimates = pd.Series(record.measures())
    table = _with_limits(estimates, _finite(draws, estimates), resampler.df, bootstrap, fit)
    is_own = are_training_rows(fit, frame)
    return record.titled(table, "on the training rows" if is_own else "on new rows")


def corrected_for_optimism(fit: FormulaResults, bootstrap: Bootstrap) -> pd.DataFrame:
    """Subtract the mean by which refits do better on their samples than on all the rows.

    A refit stands to all the rows as the fit does to new ones. So the spread of the optimism is
    that of the corrected measure about the fit's true performance, and gives the interval.
    """
    frame = fit._rows().frame
    resampler, judge = Resampler.for_refits(frame), (_for_new_groups(fit), frame)
    warn_of_other_clusters(fit._spec.arguments, "Rows are resampled")
    record = _Record.of(*judge, judge, Counter())
    apparent = pd.Series(record.measures())
    draws = _finite(_optimisms(fit, judge, resampler, bootstrap), apparent)
    optimism = draws.mean()
    if family_of(fit).has_saturated_model:
        _warn_of_heavy_overfitting(apparent["deviance"], optimism["deviance"])
    spread = draws * math.sqrt(1 + 1 / len(draws))  # the mean optimism has an error of its own
    table = _with_limits(apparent - optimism, spread, resampler.df, bootstrap, fit)
    title = "corrected, for new groups" if fit._spec.layout.random else "corrected for optimism"
    return record.titled(table.assign(apparent=apparent, optimism=optimism), title)


def _optimisms(
    fit: FormulaResults,
    judge: tuple[FormulaResults, ModelFrame],
    resampler: Resampler,
    bootstrap: Bootstrap,
) -> list[pd.Series]:
    rng, events, draws = np.random.default_rng(bootstrap.seed), Counter[str](), []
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
            record = _Record.of(_for_new_groups(refit), rows, judge, events)
            on_sample = pd.Series(record.measures(resampler.multipliers(counts)))
            draws.append(on_sample - pd.Series(record.measures(is_determined.astype(np.float64))))
            progress.advance()
    _warn_of_refits(events, bootstrap.n_samples)
    return draws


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
    estimates: pd.Series, draws: pd.DataFrame, df: float, bootstrap: Bootstrap, fit: FormulaResults
) -> pd.DataFrame:
    # The standard deviation is itself estimated twice: from the units, and from the draws.
    df = 1 / (1 / max(df, 1) + 1 / max(len(draws) - 1, 1))
    margins = critical_value(bootstrap.alpha, df) * draws.std()
    ranges = _RANGES | ({"deviance": (0, math.inf)} if family_of(fit).has_saturated_model else {})
    rows = [
        _limits(estimates[name], margins[name], *ranges.get(name, (-math.inf, math.inf)))
        for name in estimates.index
    ]
    columns = ["estimate", "conf_low", "conf_high"]
    return pd.DataFrame(rows, estimates.index.rename("measure"), columns)


def _limits(estimate: float, margin: float, low: float, high: float) -> tuple[float, float, float]:
    """Make an interval symmetric in the log or logit of a measure that has bounds."""
    estimate = float(np.clip(estimate, low, high))
    if not low < estimate < high:  # at a bound every sample agrees, which is no sign of precision
        return estimate, math.nan, math.nan
    if low == -math.inf:
        return estimate, estimate - margin, estimate + margin
    with np.errstate(over="ignore", divide="ignore"):
        slope = 1 / (estimate - low) + 1 / (high - estimate)
        ratios = np.exp(np.array([-margin, margin]) * slope)
        if high == math.inf:
            ends = low + (estimate - low) * ratios
        else:
            ends = low + (high - low) / (1 + (high - estimate) / (estimate - low) / ratios)
    return estimate, ends[0], ends[1]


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
