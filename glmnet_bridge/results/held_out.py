"""Refits on each training set, and their predictions and deviances on the rows held out."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import perf_counter

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Label, Mask
from glmnet_bridge.errors import DataError, DataWarning, FormulaError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.matched import fitted_family
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.inference.covariance.totals import variances_of_totals
from glmnet_bridge.inference.scored import dense_ranks
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.folds import SharedSplit
from glmnet_bridge.results.new_rows import inestimable_rows
from glmnet_bridge.results.stand_in import StandIn
from glmnet_bridge.results.whole_likelihood import minus_twice_log_likelihoods
from glmnet_bridge.solvers.progress import Progress


@dataclass
class HeldOut:
    """One model's record over the folds. `means` are coded as the baseline's response is.

    `undetermined` marks the held-out rows that needed a coefficient which their refit aliased.
    """

    means: Floats
    deviances: Floats
    undetermined: Mask
    seconds: list[float] = field(default_factory=list)
    events: Counter[str] = field(default_factory=Counter)
    choices: Counter[str | None] = field(default_factory=Counter)

    @classmethod
    def empty(cls, baseline: ModelFrame) -> "HeldOut":
        spec = baseline.spec
        n_rows = len(baseline.y)
        width = (len(spec.classes or ()),) if spec.response.kind == "classes" else ()
        if len(spec.response.causes) > 1:
            width = (len(spec.response.causes),)
        means = np.full((n_rows, *width), np.nan)
        deviances = np.full(n_rows, np.nan)
        return cls(means, deviances, np.zeros(n_rows, bool))


def cross_validate(
    fits: Mapping[Label, FormulaResults],
    frames: Mapping[Label, ModelFrame],
    split: SharedSplit,
    show: bool | None,
    by_likelihood: bool = False,
) -> dict[Label, HeldOut]:
    """Hold out each fold in turn. The `frames` are arranged by the split."""
    records = {name: HeldOut.empty(next(iter(frames.values()))) for name in fits}
    with Progress(show, "fit", split.n_refits * len(fits)) as progress:
        for fold in split.training_and_held_out():
            baseline = None
            for name, fit in fits.items():
                done = run_fold(
                    name,
                    fit,
                    frames[name],
                    fold,
                    split.groups,
                    baseline,
                    records[name],
                    by_likelihood,
                )
                baseline = baseline or done
                progress.advance()
    return records


def family_of(fit: FormulaResults) -> Family:
    """Return the family by whose deviance a fit is scored."""
    family = getattr(fit, "family", None)
    if not isinstance(family, Family):  # a path or a classifier, which says why it cannot be scored
        fit._score(fit._rows().frame)
    assert isinstance(family, Family)
    return family


def run_fold(
    name: Label,
    fit: FormulaResults,
    frame: ModelFrame,
    fold: tuple[Indices, Indices],
    groups: Indices | None,
    baseline: tuple[FormulaResults, ModelFrame] | None,
    record: HeldOut,
    by_likelihood: bool = False,
) -> tuple[FormulaResults, ModelFrame]:
    """Refit on a fold's training rows and score its others. Return the refit and those rows.

    `baseline` is what this returned for the first model, by whose deviance every model is scored.
    """
    train, test = fold
    try:
        with quietly():
            start = perf_counter()
            is_stand_in = isinstance(fit, StandIn)
            refit = fit._refit(training_rows(frame, train, groups, relearn=not is_stand_in))
            record.seconds.append(perf_counter() - start)
            held = frame.take(test)
            held = held if is_stand_in else rows_under(held, refit._spec)
        scored = score(refit, held, baseline or (refit, held), record.events, by_likelihood)
    except (DataError, FormulaError) as error:
        raise type(error)(f"{name!r} cannot be cross-validated. {error}") from error
    record.choices[refit._choice] += 1
    record.events["separated"] += bool(getattr(refit, "separated", False))
    record.events["unconverged"] += not getattr(refit, "converged", True)
    record.means[test], record.deviances[test] = scored
    record.undetermined[test] = inestimable_rows(refit, held)
    if is_stand_in and record.means.ndim == 1:
        record.undetermined[test] = np.isnan(record.means[test])
    return refit, held


@contextmanager
def quietly() -> Iterator[None]:
    """Silence what a refit's rows draw, as when a spline extrapolates."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        yield


def training_rows(
    frame: ModelFrame, positions: Indices, groups: Indices | None, relearn: bool = True
) -> ModelFrame:
    """Return rows to refit on, which must include every level.

    If the formula learnt only levels, learning it again would change nothing, so its columns are
    reused.
    """
    relearn = relearn and not _learns_only_levels(frame.spec)
    rows = frame.refit_on(positions) if relearn else frame.take(positions)
    # With the groups as its clusters, a refit's tuning keeps them together too.
    return rows if groups is None else replace(rows, cluster=dense_ranks(groups[positions]))


def rows_under(frame: ModelFrame, spec: DesignSpec) -> ModelFrame:
    return frame if frame.spec is spec else frame.under(spec)


def score(
    fit: FormulaResults,
    rows: ModelFrame,
    judge: tuple[FormulaResults, ModelFrame],
    events: Counter[str],
    by_likelihood: bool = False,
) -> tuple[Floats, Floats]:
    """Return a fit's means and deviances, by the classes and the family of a `judge`.

    The judge comes with the same rows under its own spec. Infinite deviances are eased and counted.
    `by_likelihood` gives instead minus twice the log-likelihood, under the fit's own family.
    """
    if fit._spec.layout.baselines:  # by the judge's rule for ties
        return _score_jointly(fit, rows, family_of(judge[0]))
    if rows.sets is None:
        means, deviances = fit._score(rows)
    else:
        means, deviances = _score_jointly(fit, rows, fitted_family(fit._spec, family_of(fit)))
    means = _recoded(means, fit._spec, judge[0]._spec)
    if by_likelihood:
        assert isinstance(fit, FittedModel)
        return means, minus_twice_log_likelihoods(fit, rows, deviances)
    family = family_of(judge[0])
    if not family.scores_like(family_of(fit)):
        deviances = _deviances(judge[1], family, means)
    if (impossible := ~np.isfinite(deviances)).any() and family.has_saturated_model:
        eased = _deviances(judge[1], family, _eased(judge[1], family, means, fit.nobs))
        deviances = np.where(impossible, eased, deviances)
        events["impossible"] += int(impossible.sum())
    return means, deviances


def _score_jointly(fit: FormulaResults, rows: ModelFrame, family: Family) -> tuple[Floats, Floats]:
    """Return the fitted means and the deviances of matched sets or risk sets, of these rows alone.

    A set's deviance stands in one of its rows, so sets must be kept whole in any sum.
    """
    assert isinstance(fit, FittedModel)
    eta = fit._predictor.linear_predictor(rows.design, rows.offset)
    response = rows.observations.response
    deviances = family.joint_likelihood.evaluate(eta, response, Curvature.NONE).deviance
    return family.fitted_means(eta, response), deviances


def paired_margin(
    gaps: Floats, copies: Floats, clusterings: Sequence[Indices], n_folds: int, alpha: float
) -> float:
    """Return half the width of the interval for the mean of `gaps`, each a sum over `copies`.

    Every row also trains the models that score the other folds, so the gaps are correlated. The
    variance of independent rows is raised by Nadeau and Bengio's factor, 1 + k / (k - 1). One fold
    is a test set, which trained no model.
    """
    total = copies.sum()
    centred = gaps - copies * gaps.sum() / total
    (variance,), (df,) = variances_of_totals(centred, copies, copies, clusterings)
    if math.isnan(variance):
        return math.nan
    overlap = 1 + n_folds / (n_folds - 1) if n_folds > 1 else 1
    return critical_value(alpha, df) * math.sqrt(variance * overlap) / total


def _learns_only_levels(spec: DesignSpec) -> bool:
    parts = (*spec.factors.values(), *spec.offsets, *spec.response.parts)
    if spec.layout.smooths or spec.layout.grouped or spec.is_survey:
        return False
    return all(part.row_wise and not part.states for part in parts)


def _recoded(means: Floats, fitted: DesignSpec, wanted: DesignSpec) -> Floats:
    """Give probabilities the classes, or the event, of another spec."""
    if (fitted.response.kind, fitted.classes) == (wanted.response.kind, wanted.classes):
        return means
    if fitted.classes is None and wanted.classes is None:
        return means
    table = means if means.ndim > 1 else np.column_stack([1 - means, means])
    table = table[
        :, [(fitted.classes or (0, 1)).index(outcome) for outcome in wanted.classes or (0, 1)]
    ]
    return table if wanted.response.kind == "classes" else table[:, 1]


def _deviances(rows: ModelFrame, family: Family, means: Floats) -> Floats:
    return rows.observations.weights_or_ones() * family.unit_deviance(rows.y, means)


def _eased(rows: ModelFrame, family: Family, means: Floats, nobs: float) -> Floats:
    """Clip each mean, and shrink it towards its response by the worth of half a training row."""
    means = np.clip(means, *family.mean_range)
    with np.errstate(invalid="ignore"):
        return means + (family.observed_means(rows.y) - means) / (2 * nobs)
