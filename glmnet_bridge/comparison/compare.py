"""Cross-validation of several fits on shared folds."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Label, RowValues, TableLike
from glmnet_bridge.comparison import results
from glmnet_bridge.comparison.measures import fit_measures
from glmnet_bridge.comparison.rows import group_codes, labels, shared_frames
from glmnet_bridge.errors import ConvergenceWarning, check_count, listed, warn
from glmnet_bridge.families import Family
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.inference.summary import format_count
from glmnet_bridge.inference.wald import critical_value
from glmnet_bridge.results.base import Results
from glmnet_bridge.results.folds import NEVER, SharedSplit, split_rows
from glmnet_bridge.results.held_out import HeldOut, cross_validate, family_of, paired_margin

_TIE = 1e-6  # a relative difference that two solvers of one model might show


def compare(
    fits: Mapping[Any, Results],
    *,
    data: TableLike | None = None,
    folds: int = 5,
    groups: RowValues = None,
    seed: int = 0,
    alpha: float = 0.05,
    progress: bool | None = None,
) -> results.Comparison:
    """Refit models on shared folds, and say whether any predicts better than the first.

    Transforms are learnt, and any tuning is done, afresh inside each training set. Every model is
    scored by the baseline's deviance. Fits to different rows, responses or weights are refused.

    Parameters
    ----------
    fits : dict
        Names and results: GLMs, multinomials, networks or points on a path. The first is the
        baseline.
    data : table, optional
        The table that they were fitted to. Needed for models loaded from a file, and for `groups`
        given by name.
    folds : int, default 5
        Folds are stratified by the response, unless there are `groups` or frequency weights.
    groups : column name, array or Series, optional
        Rows with the same label are held out together. The default is a fit's `cluster`.
    seed : int, default 0
        Decides the folds.
    alpha : float, default 0.05
        The intervals cover 1 - alpha.
    progress : bool, optional
        Show a progress bar. By default a terminal or notebook gets one after two seconds.

    Returns
    -------
    Comparison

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
    folds, seed = check_count("folds", folds, 2), check_count("seed", seed, 0)
    critical_value(alpha)  # refuses a bad alpha before the work
    frames = shared_frames(fits, data)
    _check_can_be_scored(fits)
    split = split_rows(list(frames.values()), folds, group_codes(groups, frames, data), seed)
    frames = {name: split.arrange(frame) for name, frame in frames.items()}
    records = cross_validate(fits, frames, split, progress)
    return _assemble(fits, next(iter(frames.values())), split, records, alpha)


def _check_fits(fits: object) -> None:
    if not isinstance(fits, Mapping):
        raise TypeError("fits must map names to results, as in {'glm': glm, 'mlp': mlp}.")
    if len(fits) < 2:
        raise ValueError(
            "A comparison needs at least two fits, of which the first is the baseline."
        )
    for name, fit in fits.items():
        if not isinstance(fit, Results):
            raise TypeError(
                f"{name!r} is a {type(fit).__name__}, not the results of a formula. Pass what "
                "gb.fit or a model's .fit() returns, or for a path what its .at() returns."
            )


def _check_can_be_scored(fits: Mapping[Label, Results]) -> None:
    baseline, *others = fits.values()
    family = getattr(baseline, "family", None)
    if not isinstance(family, Family) or family._has_saturated_model:
        return
    if not all(family._scores_like(family_of(fit)) for fit in others):
        raise ValueError(
            f"The {family.name} deviance needs more than a mean, so it cannot score models of "
            "another family. Put one of those first, as the baseline."
        )


def _assemble(
    fits: Mapping[Label, Results],
    frame: ModelFrame,
    split: SharedSplit,
    records: dict[Label, HeldOut],
    alpha: float,
) -> results.Comparison:
    scored = np.flatnonzero(split.folds != NEVER)
    rows, folds, index = frame.observations.take(scored), split.folds[scored], frame.index[scored]
    groups = None if split.groups is None else split.groups[scored]
    copies, family = rows.frequencies_or_ones(), family_of(next(iter(fits.values())))
    deviances = {name: record.deviances[scored] for name, record in records.items()}
    baseline = next(iter(deviances.values()))
    table = [
        _paired(deviances[name], baseline, copies, groups, len(np.unique(folds)), alpha)
        | fit_measures(rows, family, record.means[scored], folds)
        | {"fit_time": float(np.mean(record.seconds))}
        for name, record in records.items()
    ]
    verdicts = [results.BASELINE, *map(_verdict, table[1:])]
    names = pd.Index(list(fits), tupleize_cols=False)
    sums = pd.DataFrame(np.column_stack(list(deviances.values())), columns=names).groupby(folds)
    by_fold = sums.sum().div(pd.Series(copies).groupby(folds).sum(), axis=0)
    observed = labels(frame)[scored] if family._outcomes else rows.y
    described = pd.DataFrame(
        {"fold": folds, "observed": observed, "weight": rows.weights_or_ones()}, index
    )
    if rows.offset is not None:
        described["offset"], described.attrs["link"] = rows.offset, family.link.name
    means = {name: _labelled(each.means[scored], index, frame) for name, each in records.items()}
    return results.Comparison(
        pd.DataFrame(table, names).assign(verdict=verdicts),
        by_fold.rename_axis("fold"),
        (described, means),
        alpha,
        _facts(frame, split, copies.sum(), len(by_fold)),
        tuple(_notes(fits, split, records)),
        family._has_saturated_model,
    )


def _paired(
    deviances: Floats,
    baseline: Floats,
    copies: Floats,
    groups: Indices | None,
    n_folds: int,
    alpha: float,
) -> dict[str, float]:
    difference = margin = math.nan
    if np.isfinite(deviances).all() and np.isfinite(baseline).all():
        gaps = deviances - baseline
        if np.abs(gaps).sum() <= _TIE * np.abs(baseline).sum():
            gaps[:] = 0
        difference = gaps.sum() / copies.sum()
        margin = paired_margin(gaps, copies, groups, n_folds, alpha)
    return {
        "cv_deviance": np.where(np.isnan(deviances), np.inf, deviances).sum() / copies.sum(),
        "difference": difference,
        "conf_low": difference - margin,
        "conf_high": difference + margin,
    }


def _verdict(row: dict[str, float]) -> str:
    if math.isnan(row["difference"]):
        return results.UNSCORED
    if row["conf_high"] < 0:
        return results.BETTER
    return results.WORSE if row["conf_low"] > 0 else results.UNDECIDED


def _labelled(means: Floats, index: pd.Index, frame: ModelFrame) -> pd.Series | pd.DataFrame:
    if means.ndim == 1:
        return pd.Series(means, index)
    return pd.DataFrame(means, index, list(frame.spec.classes or ()))


def _facts(
    frame: ModelFrame, split: SharedSplit, nobs: float, n_folds: int
) -> tuple[tuple[str, str], ...]:
    dealt = "stratified" if split.copies is None else "at random"
    if split.groups is not None:
        dealt = f"by {split.groups.max() + 1:,} groups"
    return (
        ("Dep. Variable", frame.spec.response_name),
        ("Folds", f"{n_folds:,}, {dealt}"),
        ("Rows Scored", format_count(nobs)),
    )


def _notes(
    fits: Mapping[Label, Results], split: SharedSplit, records: dict[Label, HeldOut]
) -> list[str]:
    notes, family = [], family_of(next(iter(fits.values())))
    if others := [name for name, fit in fits.items() if not family._scores_like(family_of(fit))]:
        notes.append(
            f"The means of {listed(others)} are scored by the baseline's "
            f"{family.name} deviance, not their own."
        )
    if mixed := [name for name, fit in fits.items() if fit._spec.layout.random]:
        held = "Single rows are held out, so other rows of their groups inform the predictions of"
        way_out = "To predict for new groups, pass groups=."
        if split.groups is not None:
            held, way_out = "Whole groups are held out from", "An unseen level has no effect."
        notes.append(f"{held} {listed(mixed)}. {way_out}")
    if split.sole:
        never = split.folds == NEVER
        count = never.sum() if split.copies is None else split.copies[never].sum()
        notes.append(
            f"Some levels of {listed(split.sole)} fell in one fold only, so {format_count(count)} "
            "of the rows stayed in every training set and were not scored."
        )
    for name, record in records.items():
        notes += _events(name, record) + _choices(name, fits[name], record)
    if len(fits) > 2:
        notes.append("The intervals make no allowance for comparing several models.")
    return notes


def _choices(name: Label, fit: Results, record: HeldOut) -> list[str]:
    """Say whether the folds' tuning chose the kind of model that the fit's own did."""
    if fit._choice is None:
        return []
    n_folds, same = record.choices.total(), record.choices[fit._choice]
    if same == n_folds:
        return [f"{name!r} chose {fit._choice}, and so did all {n_folds} of its refits."]
    other = next(each for each in record.choices if each != fit._choice)
    return [
        f"{name!r} chose {fit._choice}, but {n_folds - same} of its {n_folds} refits chose "
        f"{other}. The choice is close, and the verdict is on the procedure, not on this one fit."
    ]


def _events(name: Label, record: HeldOut) -> list[str]:
    notes, events, n_folds = [], record.events, len(record.seconds)
    if events["separated"]:
        notes.append(f"{name!r} was separated in {events['separated']} of {n_folds} folds.")
    if events["impossible"]:
        notes.append(
            f"{name!r} gave {events['impossible']:,} of the held-out rows an infinite deviance. "
            "Each is scored as if half a training row had allowed its response."
        )
    if events["unconverged"]:
        notes.append(
            f"{name!r} did not converge in {events['unconverged']} of {n_folds} folds, so its "
            "scores may understate it."
        )
        warn(notes[-1], ConvergenceWarning)
    return notes
