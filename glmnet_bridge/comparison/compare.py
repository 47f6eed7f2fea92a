"""Several fits scored on the same rows: by cross-validation, or on a test set."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Label, RowValues, TableLike
from glmnet_bridge.comparison import results
from glmnet_bridge.comparison.outside import (
    Entrant,
    Outsider,
    for_folds,
    is_outsider,
    on_given_rows,
    own_fits,
    unpredicted_rows,
)
from glmnet_bridge.comparison.pooled import (
    Comparable,
    as_predictors,
    by_imputation,
    pooled_comparison,
)
from glmnet_bridge.comparison.rows import clusterings_of, frames_of_test, labels, shared_frames
from glmnet_bridge.errors import (
    ConvergenceWarning,
    DataError,
    check_count,
    described,
    listed,
    quoted,
    warn,
)
from glmnet_bridge.families import Family
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.covariance.totals import is_one_cluster
from glmnet_bridge.inference.diagnostics.measures import fit_measures
from glmnet_bridge.inference.scored import (
    exposure_doubt,
    exposure_of,
    is_published_score,
    known_offset,
    scored_columns,
)
from glmnet_bridge.inference.summary import format_count
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.folds import NEVER, SharedSplit, split_rows
from glmnet_bridge.results.held_out import HeldOut, cross_validate, family_of, paired_margin, score
from glmnet_bridge.results.new_rows import is_flattered_by
from glmnet_bridge.results.stand_in import StandIn
from glmnet_bridge.results.whole_likelihood import needs_whole_likelihood

_BY_LIKELIHOOD = (
    "Each model is scored by its own distribution: the deviance here is minus twice the held-out "
    "log-likelihood."
)
_TIE = 1e-6  # a relative difference that two solvers of one model might show


def compare(
    fits: Mapping[Any, Comparable | Outsider],
    *,
    data: TableLike | Sequence[TableLike] | None = None,
    test: TableLike | None = None,
    folds: int = 5,
    groups: RowValues = None,
    seed: int = 0,
    alpha: float = 0.05,
    progress: bool | None = None,
    unseen: Unseen = "raise",
) -> results.Comparison:
    """Refit models on shared folds, and say whether any predicts better than the first.

    Transforms are learnt, and any tuning is done, afresh inside each training set. Every model is
    scored by the baseline's deviance or, if any has ``dispersion:`` coefficients, by minus twice
    its own log-likelihood. Fits to different rows, responses or weights are refused.

    Parameters
    ----------
    fits : dict
        Names and results: GLMs, multinomials, networks, points on a path or pooled fits. The first
        is the baseline. Pooled fits are cross-validated in each imputation. Beside a fit, there may
        also be scikit-learn estimators, which are cloned and fitted to the first fit's raw
        variables, with its weights and exposure; what `product` returns; and with `test`, arrays
        or Series of predicted means for its rows.
    data : table, optional
        The table that they were fitted to. Needed for models loaded from a file, for products,
        and for `groups` given by name. For pooled fits, a list of their tables.
    test : table, optional
        Rows that no model was fitted to. The fits are scored on these as they stand, with no folds
        and no refits, so they may have had different training rows. An estimator is fitted once,
        to the first fit's training rows.
    folds : int, default 5
        Folds are stratified by the response, unless there are `groups` or frequency weights.
    groups : column name, array or Series, optional
        Rows with the same label are held out together. The default is a fit's `cluster`.
    seed : int, default 0
        Decides the folds, and seeds any estimator that has no ``random_state``.
    alpha : float, default 0.05
        The intervals together cover 1 - alpha, by Bonferroni's rule.
    progress : bool, optional
        Show a progress bar. By default a terminal or notebook gets one after two seconds.
    unseen : {"raise", "nan", "base"}
        What becomes of rows of `test` with a level that a fit did not have: an error, leaving them
        out for every model, or taking the reference level. The last two warn, and count the rows.

    Returns
    -------
    Comparison

    Notes
    -----
    The k training sets overlap, so the variance of the rows' differences is multiplied by 1 + k /
    (k - 1), which is Nadeau and Bengio's correction. With `test`, the interval is that of a paired
    t test. Either treats any groups as the independent units. The AUC and the Gini index count only
    pairs of rows in the same fold. If the baseline has two parts, models are scored by their
    log-likelihoods, but a discrete one is never compared with a continuous one.

    Frequency weights divide each row's copies among the folds. Two clusterings hold out new firms
    in new years, say, with a refit for each pair of folds. If a model has a term for each year,
    only firms are held out. Groups that are held out cannot be in ``absorb=``: write ``(1 | g)``
    instead.

    If a training set would lack a level, a class or a cell of an interaction, those rows are scored
    for no model. A held-out row of infinite deviance has its prediction moved slightly towards its
    response. The summary counts all such rows.

    Given predictions are probabilities of the fit's event, or means at each row's own exposure. An
    array is read by position, and a Series by index. For several classes, pass a DataFrame with a
    column named for each.

    An estimator gets a factor as a Categorical if it encodes factors itself, and otherwise as
    indicators. It gets a missing number as NaN if it takes that, and otherwise as the median beside
    an indicator. Weights and trials go as ``sample_weight``. Under the log link it is fitted to the
    rate, weighted by the exposure to the power 2 - p, for a variance power p. Under the identity
    link it is fitted to the response less any offset. A prediction outside the family's range is
    moved to its edge. A search inside an estimator makes its own folds, which ignore the groups.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> from statsmodels.datasets import anes96
    >>> votes = anes96.load_pandas().data
    >>> small, big = gb.fit("vote ~ PID", votes), gb.fit("vote ~ PID + age + educ", votes)
    >>> gb.compare({"small": small, "big": big}).table.loc["big", "verdict"]
    'no evidence of a gain'
    """
    _check_fits(fits)
    folds = check_count("folds", folds, 2)
    seed = check_count("seed", seed, 0)
    critical_value(alpha)  # refuses a bad alpha before the work
    if test is not None:
        unused = {"data": data is not None, "folds": folds != 5, "seed": seed != 0}
        if needless := [name for name, is_given in unused.items() if is_given]:
            raise ValueError(f"With test= nothing is refitted, so leave {needless[0]}= out.")
        return _on_test_rows(as_predictors(fits), test, groups, alpha, unseen)
    if unseen != "raise":
        raise ValueError(
            "unseen= is about the rows of test=. In cross-validation every refit sees every level, "
            "so leave it out."
        )
    comparisons = [
        _by_cross_validation(completed_fits, table, folds, groups, seed, alpha, progress)
        for completed_fits, table in by_imputation(fits, data)
    ]
    return comparisons[0] if len(comparisons) == 1 else pooled_comparison(comparisons)


def _by_cross_validation(
    models: Mapping[Label, Any],
    data: TableLike | None,
    folds: int,
    groups: RowValues,
    seed: int,
    alpha: float,
    progress: bool | None,
) -> results.Comparison:
    own = shared_frames(own_fits(models), data)
    fits, frames = _apart(for_folds(models, _entrants(models, own), data, seed))
    by_likelihood = _is_by_likelihood(fits)
    split = split_rows(list(frames.values()), folds, clusterings_of(groups, frames, data), seed)
    frames = {name: split.arrange(frame) for name, frame in frames.items()}
    records = cross_validate(fits, frames, split, progress, by_likelihood)
    notes = _notes_on_folds(fits, split, records)
    split, of_undetermined = _without_undetermined(split, records)
    notes = of_undetermined + notes
    return _assemble(fits, frames, split, records, alpha, notes, by_likelihood)


def _without_undetermined(
    split: SharedSplit, records: Mapping[Label, HeldOut]
) -> tuple[SharedSplit, list[str]]:
    """Score no model on the rows that some refit could not predict, and note how many they are."""
    names = [name for name, record in records.items() if record.undetermined.any()]
    if not names:
        return split, []
    is_lost = np.any([records[name].undetermined for name in names], axis=0)
    copies = np.ones(len(is_lost)) if split.copies is None else split.copies
    folds = np.where(is_lost, NEVER, split.folds)
    finding = (
        f"{format_count(copies[is_lost].sum())} of the held-out rows needed a coefficient that a "
        f"refit of {listed(names)} aliased, as an empty cell of an interaction does"
    )
    if copies[folds == NEVER].sum() > copies.sum() / 2 or len(set(folds[folds != NEVER])) < 2:
        raise DataError(
            f"Too few rows can be scored: {finding}. Merge rare levels, use fewer terms, or "
            "penalise them with fit_path()."
        )
    return split._replace(folds=folds), [f"{finding}. They were scored for no model."]


def _on_test_rows(
    models: Mapping[Label, Any],
    test: TableLike,
    groups: RowValues,
    alpha: float,
    unseen: Unseen,
) -> results.Comparison:
    own = frames_of_test(own_fits(models), test, unseen, unpredicted_rows(models, test, unseen))
    fits, frames = _apart(on_given_rows(models, _entrants(models, own), test, unseen))
    by_likelihood = _is_by_likelihood(fits)
    baseline = next(iter(fits.values()))
    frame = next(iter(frames.values()))
    records = {name: HeldOut.empty(frame) for name in fits}
    notes = []
    for name, fit in fits.items():
        record = records[name]
        record.means, record.deviances = score(
            fit, frames[name], (baseline, frame), record.events, by_likelihood
        )
        notes += _events(name, record)
        if is_flattered_by(fit, frames[name]):
            notes.append(
                f"{quoted(name)} was fitted to these very rows, so its scores are optimistic."
            )
    clusterings = clusterings_of(groups, frames, test)
    if is_one_cluster(clusterings):
        raise DataError(
            "The rows of test= lie in one group, or lack the column that a fit had as cluster=, so "
            "no interval can be given. Pass their groups as groups=."
        )
    rows = np.arange(len(frame.y))
    split = SharedSplit(rows, np.zeros_like(rows), frame.freq_weights, tuple(clusterings), ())
    return _assemble(fits, frames, split, records, alpha, notes, by_likelihood)


def _entrants(
    models: Mapping[Label, Any], frames: Mapping[Label, ModelFrame]
) -> dict[Label, Entrant]:
    return {name: Entrant(models[name], frame) for name, frame in frames.items()}


def _apart(
    entrants: Mapping[Label, Entrant],
) -> tuple[dict[Label, FormulaResults], dict[Label, ModelFrame]]:
    fits = {name: entrant.fit for name, entrant in entrants.items()}
    return fits, {name: entrant.frame for name, entrant in entrants.items()}


def _check_fits(fits: object) -> None:
    if not isinstance(fits, Mapping):
        raise TypeError("fits must map names to results, as in {'glm': glm, 'mlp': mlp}.")
    if len(fits) < 2:
        raise ValueError(
            "A comparison needs at least two fits, of which the first is the baseline."
        )
    for name, fit in fits.items():
        if not (isinstance(fit, Comparable) or is_outsider(fit)):
            raise TypeError(
                f"{name!r} is {described(fit)}, not the results of a formula. Pass what "
                "gb.fit or a model's .fit() returns, or for a path what its .at() returns. A "
                "scikit-learn estimator will do too, or with test= an array of predicted means."
            )


def _is_by_likelihood(fits: Mapping[Label, FormulaResults]) -> bool:
    """Say whether to score whole distributions, or refuse fits whose means cannot be scored."""
    if needs_whole_likelihood(fits.values()):
        return True
    baseline, *others = fits.values()
    family = getattr(baseline, "family", None)
    if not isinstance(family, Family) or family.has_saturated_model:
        return False
    if not all(family.scores_like(family_of(fit)) for fit in others):
        raise ValueError(
            f"The {family.name} deviance needs more than a mean, so it cannot score models of "
            "another family whose likelihood is of another kind, or is unknown. Put one of those "
            "first, as the baseline."
        )
    return False


def _frame_with_exposure(frames: Sequence[ModelFrame], family: Family) -> ModelFrame:
    """Return the baseline's rows or, if its offset may hide the exposure, a model's that has it."""
    baseline = frames[0]
    link = family.link
    if not (exposure_doubt(baseline.spec, link) or is_published_score(baseline.spec, link)):
        return baseline
    for frame in frames:
        is_alike = frame.spec.response.kind == baseline.spec.response.kind
        is_known = exposure_of(frame, link) is not None and not exposure_doubt(frame.spec, link)
        if is_alike and is_known:
            return frame
    return baseline


def _assemble(
    fits: Mapping[Label, FormulaResults],
    frames: Mapping[Label, ModelFrame],
    split: SharedSplit,
    records: dict[Label, HeldOut],
    alpha: float,
    notes: list[str],
    by_likelihood: bool,
) -> results.Comparison:
    scored = np.flatnonzero(split.folds != NEVER)
    family = family_of(next(iter(fits.values())))
    frame = _frame_with_exposure(list(frames.values()), family).take(scored)
    if doubt := exposure_doubt(frame.spec, family.link):
        notes = [*notes, f"There is no Gini or calibration slope. They need to know {doubt}"]
    folds = split.folds[scored]
    rows = frame.observations
    index = frame.index
    clusterings = [clusters[scored] for clusters in split.clusterings]
    copies = rows.frequencies_or_ones()
    deviances = {name: record.deviances[scored] for name, record in records.items()}
    baseline = next(iter(deviances.values()))
    each_alpha = results.alpha_of_each(alpha, len(fits))
    table = [
        _paired(deviances[name], baseline, copies, clusterings, len(np.unique(folds)), each_alpha)
        | _measures(frame, family, record.means[scored], folds)
        | {"fit_time": float(np.mean(record.seconds or math.nan))}
        for name, record in records.items()
    ]
    verdicts = [results.BASELINE, *map(results.verdict_of, table[1:])]
    names = pd.Index(list(fits), tupleize_cols=False)
    sums = pd.DataFrame(np.column_stack(list(deviances.values())), columns=names).groupby(folds)
    by_fold = sums.sum().div(pd.Series(copies).groupby(folds).sum(), axis=0)
    means = {
        name: _labelled(held_out.means[scored], index, frame) for name, held_out in records.items()
    }
    return results.Comparison(
        pd.DataFrame(table, names).assign(verdict=verdicts),
        by_fold.rename_axis("fold"),
        (_described(frame, family, folds, clusterings), means),
        alpha,
        _facts(frame, split, copies.sum(), len(by_fold)),
        tuple([_BY_LIKELIHOOD, *notes] if by_likelihood else _notes(fits, notes)),
        family.has_saturated_model and not by_likelihood,
    )


def _measures(frame: ModelFrame, family: Family, means: Floats, folds: Indices) -> dict[str, float]:
    measures = {}
    if not frame.spec.response.is_survival:  # a censored time cannot be set against a mean
        measures = fit_measures(scored_columns(frame, means, family.link, folds), family)
    names = "calibration_slope", "observed_expected", "auc", "gini"
    return {name: measures.get(name, math.nan) for name in names}


def _described(
    frame: ModelFrame, family: Family, folds: Indices, clusterings: list[Indices]
) -> pd.DataFrame:
    observed = labels(frame) if family.outcome_labels else frame.y
    weights = frame.observations.weights_or_ones()
    described = pd.DataFrame({"fold": folds, "observed": observed, "weight": weights}, frame.index)
    described.attrs["response"] = frame.spec.response_name
    described.attrs["is_survival"] = frame.spec.response.is_survival
    if doubt := exposure_doubt(frame.spec, family.link):
        described.attrs["exposure_doubt"] = doubt
    if (offset := known_offset(frame, family.link)) is not None:
        described["offset"] = offset
        described.attrs["link"] = family.link.name
    if (exposure := exposure_of(frame, family.link)) is not None:
        described["exposure"] = exposure
    if frame.freq_weights is not None:
        described["copies"] = frame.freq_weights
    for way, clusters in enumerate(clusterings, 1):
        described[f"group_{way}"] = clusters
    return described


def _paired(
    deviances: Floats,
    baseline: Floats,
    copies: Floats,
    clusterings: list[Indices],
    n_folds: int,
    alpha: float,
) -> dict[str, float]:
    difference = margin = math.nan
    if np.isfinite(deviances).all() and np.isfinite(baseline).all():
        gaps = deviances - baseline
        if np.abs(gaps).sum() <= _TIE * np.abs(baseline).sum():
            gaps[:] = 0
        difference = gaps.sum() / copies.sum()
        margin = paired_margin(gaps, copies, clusterings, n_folds, alpha)
    return {
        "cv_deviance": np.where(np.isnan(deviances), np.inf, deviances).sum() / copies.sum(),
        "difference": difference,
        "conf_low": difference - margin,
        "conf_high": difference + margin,
    }


def _labelled(means: Floats, index: pd.Index, frame: ModelFrame) -> pd.Series | pd.DataFrame:
    if means.ndim == 1:
        return pd.Series(means, index)
    return pd.DataFrame(means, index, list(frame.spec.response.causes or frame.spec.classes or ()))


def _facts(
    frame: ModelFrame, split: SharedSplit, nobs: float, n_folds: int
) -> tuple[tuple[str, str], ...]:
    dealt = "stratified" if split.copies is None else "at random"
    if split.clusterings:
        counts = " and ".join(f"{clusters.max() + 1:,}" for clusters in split.clusterings)
        dealt = f"by {counts} groups"
    scheme = "Folds", f"{n_folds:,}, {dealt}"
    if n_folds == 1:
        scheme = "Held Out", "test rows" + f", {dealt}" * (split.groups is not None)
    return (
        ("Dep. Variable", frame.spec.response_name),
        scheme,
        ("Rows Scored", format_count(nobs)),
    )


def _notes(fits: Mapping[Label, FormulaResults], of_rows: list[str]) -> list[str]:
    notes = []
    family = family_of(next(iter(fits.values())))
    of_formulas = {name: fit for name, fit in fits.items() if not isinstance(fit, StandIn)}
    if not of_formulas:
        notes.append(f"The deviance is that of the {family.display_name} family.")
    others = [name for name, fit in of_formulas.items() if not family.scores_like(family_of(fit))]
    if others and family.outcome_labels:
        notes.append(
            "Multinomial and ordinal models have the same deviance: minus twice the log of the "
            "probability that each gave to the observed class."
        )
    elif others:
        notes.append(
            f"The predictions of {listed(others, quote=quoted)} are scored by the baseline's "
            f"{family.name} deviance, not their own."
        )
    if family.has_baseline_hazard:
        notes.append("The deviance is of the partial likelihood, among the rows held out together.")
    return notes + of_rows


def _notes_on_folds(
    fits: Mapping[Label, FormulaResults], split: SharedSplit, records: dict[Label, HeldOut]
) -> list[str]:
    notes = []
    of_formulas = {name: fit for name, fit in fits.items() if not isinstance(fit, StandIn)}
    if mixed := [name for name, fit in of_formulas.items() if fit._spec.layout.random]:
        held = "Single rows are held out, so other rows of their groups inform the predictions of"
        way_out = "To predict for new groups, pass groups=."
        if split.groups is not None:
            held = "Whole groups are held out from"
            way_out = "An unseen level has no effect."
        notes.append(f"{held} {listed(mixed, quote=quoted)}. {way_out}")
    if len(split.clusterings) > 1 and split.crossing_folds is None:
        notes.append(
            "Only the groups of the first clustering are held out, since a refit needs every group "
            "of the others. The intervals allow for them all."
        )
    if split.sole:
        never = split.folds == NEVER
        count = never.sum() if split.copies is None else split.copies[never].sum()
        notes.append(
            f"Some levels of {listed(split.sole, quote=quoted)} fell in one fold only, so "
            f"{format_count(count)} of the rows stayed in every training set and were not scored."
        )
    for name, record in records.items():
        notes += _events(name, record) + _choices(name, fits[name], record)
    return notes


def _choices(name: Label, fit: FormulaResults, record: HeldOut) -> list[str]:
    """Say whether the folds' tuning chose the kind of model that the fit's own did."""
    if fit._choice is None:
        return []
    n_folds = record.choices.total()
    same = record.choices[fit._choice]
    if same == n_folds:
        return [f"{quoted(name)} chose {fit._choice}, and so did all {n_folds} of its refits."]
    other = next(choice for choice in record.choices if choice != fit._choice)
    return [
        f"{quoted(name)} chose {fit._choice}, but {n_folds - same} of its {n_folds} refits chose "
        f"{other}. The choice is close, and the verdict is on the procedure, not on this one fit."
    ]


def _events(name: Label, record: HeldOut) -> list[str]:
    notes = []
    events = record.events
    n_folds = len(record.seconds)
    if events["separated"]:
        notes.append(f"{quoted(name)} was separated in {events['separated']} of {n_folds} folds.")
    if events["impossible"]:
        notes.append(
            f"{quoted(name)} gave {events['impossible']:,} of the held-out rows an infinite "
            "deviance. Each is scored as if its response had been seen in half a training row."
        )
    if events["unconverged"]:
        notes.append(
            f"{quoted(name)} did not converge in {events['unconverged']} of {n_folds} folds, so "
            "its scores may understate it."
        )
        warn(notes[-1], ConvergenceWarning)
    return notes
