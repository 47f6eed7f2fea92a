"""Survival and cumulative incidence in groups of rows, without a model."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Label, RowValues, TableLike
from glmnet_bridge.distributed import is_dask_frame, needs_memory
from glmnet_bridge.errors import DataError, FormulaError, check_choice, check_flag
from glmnet_bridge.formula import ModelFrame, build_frame, caller_namespace
from glmnet_bridge.formula.data.arguments import row_arguments_among
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.terms.survival import censors_other_causes, refuse_risk_of_one_cause
from glmnet_bridge.inference.summary import Summary, TextTable, format_count, format_pvalue
from glmnet_bridge.inference.survival.product_limit import ProductLimit, numbers_at_risk
from glmnet_bridge.inference.survival.score_tests import TEST_COLUMNS, logrank_test
from glmnet_bridge.inference.survival.times import (
    INTERVAL_COLUMNS,
    Time,
    Times,
    TimesLike,
    cause_number,
    chance_limits,
    check_alpha_is_used,
    interval_table,
    risk_limits,
    warn_of_late_times,
)
from glmnet_bridge.inference.tests.wald import critical_value

_MOST_GROUPS = 200


def kaplan_meier(
    formula: str,
    data: TableLike,
    *,
    event: Label = None,
    weights: RowValues = None,
    freq_weights: RowValues = None,
    cluster: RowValues = None,
    survey_weights: RowValues = None,
    survey_strata: RowValues = None,
    survey_fpc: RowValues = None,
    subset: RowValues = None,
    missing: Literal["drop", "raise", "level"] = "drop",
    conf_type: Literal["log-log", "log"] = "log-log",
) -> "KaplanMeier":
    """Estimate the survival curve of each group, and the cumulative incidence of each cause.

    Parameters
    ----------
    formula : str
        Such as ``"Surv(time, event) ~ arm"``, or ``"~ 1"`` on the right for one curve. Each
        combination of the values on the right is a group. ``Surv(start, stop, event)`` allows for
        late entry. ``strata(g)`` splits the curves too, and the log-rank test compares within it.
    data : table
    event : optional
        Which of a status's two values is the event.
    weights : column name, array or Series, optional
        Sampling weights, such as inverse probabilities of treatment. They give robust standard
        errors.
    freq_weights, cluster, survey_weights, survey_strata, survey_fpc, subset, missing
        As for `fit`.
    conf_type : {"log-log", "log"}
        The scale on which intervals are symmetric. R's default is "log", whose coverage is too low
        where there have been few events.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> rows = {"t": [2, 3, 5, 4, 6, 10], "died": [1, 1, 0, 1, 1, 0], "arm": list("aaabbb")}
    >>> gb.kaplan_meier("Surv(t, died) ~ arm", rows).survival(times=[2, 4]).round(2)
    time     2     4
    arm
    a     0.67  0.33
    b     1.00  0.67
    """
    row_arguments = row_arguments_among(locals())
    check_choice("conf_type", conf_type, ("log-log", "log"))
    if is_dask_frame(data):
        raise needs_memory("kaplan_meier")
    frame = build_frame(
        formula,
        data,
        response="survival",
        event=event,
        missing=missing,
        namespace=caller_namespace(),
        **row_arguments,
    )
    layout = frame.spec.layout
    if layout.smooths or layout.random or frame.spec.offsets:
        raise FormulaError(
            "Kaplan-Meier curves are of groups, so they take no smooths, random effects or "
            "offsets. Write band(x, 3) for a numeric variable, pass cluster= for groups, or use "
            "gb.fit."
        )
    return KaplanMeier(frame, conf_type)


class KaplanMeier:
    """The curves that `kaplan_meier` estimates. Tables have a row for each group.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> rows = {"t": [2, 3, 5, 4, 6, 10], "died": [1, 1, 0, 1, 1, 0], "arm": list("aaabbb")}
    >>> curves = gb.kaplan_meier("Surv(t, died) ~ arm", rows)
    >>> curves.medians()["estimate"].to_dict()
    {'a': 3.0, 'b': 6.0}
    """

    def __init__(self, frame: ModelFrame, conf_type: str) -> None:
        self._spec = frame.spec
        self._n_missing = frame.n_missing
        self._conf_type = conf_type
        assert frame.follow_up is not None
        self._follow_up = replace(frame.follow_up, strata=frame.sets)
        rows = self._rows = replace(frame.observations, follow_up=self._follow_up, sets=None)
        self._is_robust = frame.weights is not None or rows.cluster is not None
        self._censors_other_causes = censors_other_causes(
            frame.spec.response.parts[-1], Rows(frame.source, frame.kept), frame.follow_up
        )

        variables = _grouping_variables(frame)
        self._compared, _ = _groups(variables, rows.n_rows)
        codes, self._groups = _groups(variables | _strata_variables(frame), rows.n_rows)
        self._members = [np.flatnonzero(codes == k) for k in range(len(self._groups))]

    @property
    def formula(self) -> str:
        """The formula, as given."""
        return self._spec.formula

    @property
    def causes(self) -> list[Label]:
        """The kinds of event."""
        return list(self._spec.response.causes)

    def survival(
        self, times: TimesLike | None = None, *, intervals: bool = False, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return the chance of having had no event, of any cause, by each time.

        Parameters
        ----------
        times : number, timedelta, or list of them, optional
            By default, every event time. Past a group's last follow-up, the result is NaN.
        intervals : bool
            Give a row to each group and time, with `estimate`, `std_error`, `conf_low` and
            `conf_high`. Otherwise there is a column for each time.
        alpha : float
            The intervals are pointwise, and cover 1 - alpha.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> curves = gb.kaplan_meier("Surv(t, e) ~ 1", {"t": [1, 2, 3, 4], "e": [1, 0, 1, 0]})
        >>> curves.survival(2, intervals=True).round(2).to_numpy().tolist()
        [[0.75, 0.22, 0.13, 0.96]]
        """
        return self._table(None, times, intervals, alpha)

    def cumulative_incidence(
        self,
        cause: Label = None,
        times: TimesLike | None = None,
        *,
        intervals: bool = False,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Return the risk of an event of one cause by each time, as Aalen and Johansen estimate it.

        An event of another cause ends the risk, and is not treated as censoring.

        Parameters
        ----------
        cause : optional
            Needed if there are several.
        times, intervals, alpha
            As for `survival`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fate = pd.Categorical.from_codes([2, 1, 0, 1], ["none", "relapse", "death"])
        >>> curves = gb.kaplan_meier("Surv(t, fate) ~ 1", {"t": [1, 2, 3, 4], "fate": fate})
        >>> curves.cumulative_incidence("relapse", [2, 4]).to_numpy().round(2).tolist()
        [[0.25, 0.75]]
        """
        return self._table(cause_number(cause, self._spec), times, intervals, alpha)

    def medians(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the time by which half have had an event of any cause, with its interval.

        The limits are where the band of `survival` falls to a half. A value that is not reached
        during follow-up is NaN.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> curves = gb.kaplan_meier("Surv(t, e) ~ 1", {"t": [1, 2, 3, 4], "e": [1, 0, 1, 0]})
        >>> curves.medians().to_numpy().tolist()
        [[3.0, 1.0, nan]]
        """
        rows = []
        for curve in self._curves:
            estimates, _, low, high = self._at(curve, np.arange(len(curve.times) + 1), None, alpha)
            low[estimates == 0] = 0
            rows.append([curve.median_of(values) for values in (estimates, low, high)])
        return pd.DataFrame(rows, self._groups, ["estimate", "conf_low", "conf_high"])

    def restricted_means(self, time: Time, alpha: float = 0.05) -> pd.DataFrame:
        """Return the mean time without an event up to `time`: the area under the survival curve.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> curves = gb.kaplan_meier("Surv(t, e) ~ 1", {"t": [1, 2, 3, 4], "e": [1, 0, 1, 0]})
        >>> curves.restricted_means(4)["estimate"].tolist()
        [2.875]
        """
        horizon = Times.read_one(time, self._spec)
        asked = Times(np.array([horizon]), pd.Index([time]))
        estimates, errors = np.transpose([curve.restricted_mean(horizon) for curve in self._curves])
        margins = errors * [critical_value(alpha, curve.df) for curve in self._curves]
        with np.errstate(invalid="ignore"):
            limits = horizon * chance_limits(estimates / horizon, margins / horizon)
        table = np.column_stack([estimates, errors, *limits])
        table[~self._are_known(asked, warns=True)[:, 0]] = np.nan
        return pd.DataFrame(table, self._groups, INTERVAL_COLUMNS)

    def at_risk(self, times: TimesLike) -> pd.DataFrame:
        """Return the number still followed at each time. Only `freq_weights` count in it.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> curves = gb.kaplan_meier("Surv(t, e) ~ 1", {"t": [1, 2, 3, 4], "e": [1, 0, 1, 0]})
        >>> curves.at_risk([0, 2, 5]).to_numpy().tolist()
        [[4, 3, 0]]
        """
        asked = Times.read(times, self._spec)
        copies = self._rows.frequencies_or_ones()
        counts = [
            numbers_at_risk(self._follow_up[rows], copies[rows], asked.values)
            for rows in self._members
        ]
        return pd.DataFrame(np.rint(counts).astype(np.int64), self._groups, asked.labels)

    def logrank_test(self) -> pd.DataFrame:
        """Test whether the groups have the same hazard, within any strata.

        With several causes, each has a row, which is about its hazard among those still free of
        any event. A group can have a lower risk of one cause only because another removes more of
        it. With weights or clusters the test is robust.

        Returns
        -------
        DataFrame
            Indexed by cause, with the chi-squared `statistic`, `df` and `pvalue`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> rows = {"t": [2, 3, 5, 4, 6, 10], "died": [1, 1, 0, 1, 1, 0], "arm": list("aaabbb")}
        >>> gb.kaplan_meier("Surv(t, died) ~ arm", rows).logrank_test()["df"].item()
        1
        """
        if not self._compared.any():
            raise DataError(
                "The log-rank test compares groups, and there is only one. Name a variable, as in "
                "'Surv(time, event) ~ arm'."
            )
        causes = self.causes
        tests = [
            logrank_test(self._rows, self._compared, cause, self._is_robust)
            for cause in range(len(causes))
        ]
        index = pd.Index(causes if len(causes) > 1 else ["event"], name="cause")
        return pd.DataFrame(tests, index, TEST_COLUMNS)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return each group's size, events and median, and the log-rank test.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> curves = gb.kaplan_meier("Surv(t, e) ~ 1", {"t": [1, 2, 3, 4], "e": [1, 0, 1, 0]})
        >>> curves.summary().title
        'Kaplan-Meier Estimates'
        """
        causes = self.causes
        of_events = ["events"] if len(causes) == 1 else list(map(str, causes))
        headings = ["", "rows", *of_events, "time at risk", "median"]
        headings += [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        copies = self._rows.frequencies_or_ones()
        medians = self.medians(alpha).to_numpy()
        cells = []
        for name, rows, median in zip(self._names, self._members, medians, strict=True):
            follow_up = self._follow_up[rows]
            events = np.bincount(follow_up.event, copies[rows], len(causes) + 1)
            time_at_risk = float(copies[rows] @ follow_up.durations)
            counts = map(format_count, [events.sum(), *events[1:].tolist(), time_at_risk])
            times = ("not reached" if np.isnan(time) else f"{time:.5g}" for time in median)
            cells.append([name, *counts, *times])
        facts = [("Response", self._spec.response_name)]
        tables = [TextTable(headings, cells)]
        return Summary("Kaplan-Meier Estimates", facts, (), tables, self._notes())

    def __repr__(self) -> str:
        return f"<KaplanMeier of {self.formula!r}, {len(self._groups):,} groups>"

    def _notes(self) -> list[str]:
        notes = []
        has_rivals = len(self.causes) > 1
        if self._compared.any():
            for cause, statistic, df, pvalue in self.logrank_test().itertuples():
                subject = f" of the hazard of {cause}" * has_rivals
                notes.append(
                    f"Log-rank test{subject}: chi2 = {statistic:.3f} on {df} df, p-value "
                    f"{format_pvalue(pvalue)}."
                )
        notes += ["Medians are of the time to the first event of any cause."] * has_rivals
        notes += ["Intervals and tests are robust. Counts are not weighted."] * self._is_robust
        if self._n_missing:
            notes.append(f"Rows dropped: {self._n_missing:,} with missing values.")
        return notes

    @property
    def _names(self) -> list[str]:
        """A label for each group, such as "arm=b, sex=f"."""
        if self._groups.names == [None]:
            return ["all"]
        levels = self._groups.to_frame().astype(str)
        return [", ".join(map("=".join, row.items())) for _, row in levels.iterrows()]

    @cached_property
    def _curves(self) -> list[ProductLimit]:
        weights = self._rows.weights_or_ones()
        return [
            ProductLimit(
                self._follow_up[rows],
                weights[rows],
                len(self.causes),
                self._rows.take(rows) if self._is_robust else None,
            )
            for rows in self._members
        ]

    def _estimates(self, curve: ProductLimit, steps: Indices, cause: int | None) -> Floats:
        if cause is not None and self._censors_other_causes:
            refuse_risk_of_one_cause(self._spec.response.parts[-1])
        return curve.curve(cause)[steps]

    def _at(self, curve: ProductLimit, steps: Indices, cause: int | None, alpha: float) -> Floats:
        """Return the estimates at some steps, their standard errors, and their limits."""
        estimates = self._estimates(curve, steps, cause)
        errors = curve.errors(steps, cause)
        limits: Callable[..., Floats] = chance_limits if cause is None else risk_limits
        margins = critical_value(alpha, curve.df) * errors
        return np.array([estimates, errors, *limits(estimates, margins, self._conf_type)])

    def _table(
        self, cause: int | None, times: TimesLike | None, intervals: bool, alpha: float
    ) -> pd.DataFrame:
        check_alpha_is_used(alpha, check_flag("intervals", intervals))
        every = np.unique(np.concatenate([curve.times for curve in self._curves]))
        asked = Times.read(every if times is None else times, self._spec)
        is_known = self._are_known(asked, warns=times is not None)
        at_steps = [(curve, curve.steps_at(asked.values)) for curve in self._curves]
        if not intervals:
            estimates = [self._estimates(curve, steps, cause) for curve, steps in at_steps]
            return pd.DataFrame(np.where(is_known, estimates, np.nan), self._groups, asked.labels)
        by_group = [self._at(curve, steps, cause, alpha) for curve, steps in at_steps]
        columns = np.stack(by_group, axis=1)
        return interval_table(self._groups, asked.labels, np.where(is_known, columns, np.nan))

    def _are_known(self, asked: Times, warns: bool) -> np.ndarray:
        """Mark, for each group, the times that its follow-up reaches."""
        is_known = np.array([curve.is_known_at(asked.values) for curve in self._curves])
        if warns and len(short := np.flatnonzero(~is_known.all(axis=1))):
            first = min(short, key=lambda group: self._curves[group].last_time)
            whose = f" for {self._names[first]}" * (len(is_known) > 1)
            warn_of_late_times(asked.labels[~is_known[first]], self._curves[first].last_time, whose)
        return is_known


def _grouping_variables(frame: ModelFrame) -> dict[str, pd.Categorical]:
    """Read each expression on the formula's right as a set of levels."""
    variables = {}
    rows = Rows(frame.source, frame.kept)
    for name, factor in frame.spec.factors.items():
        values = frame.design.used(frame._values[name]) if factor.levels else None
        if values is not None:
            variables[name] = pd.Categorical.from_codes(values, pd.Index(factor.levels))
        elif factor.width > 1:
            raise FormulaError(f"{name} has several columns, so it gives no groups. Use band().")
        elif factor.expression.bare:
            variables[name] = pd.Categorical(rows.column(factor.expression.columns[0]).to_pandas())
        else:
            variables[name] = pd.Categorical(np.ravel(factor.values(rows, frame.spec.constants)))
    return variables


def _strata_variables(frame: ModelFrame) -> dict[str, pd.Categorical]:
    """Read the columns of any strata(), which a frame without a model takes for matched sets."""
    term = frame.spec.layout.matched
    rows = Rows(frame.source, frame.kept)
    names = () if term is None else term.call.groups
    return {name: pd.Categorical(rows.column(name).to_pandas()) for name in names}


def _groups(variables: dict[str, pd.Categorical], n_rows: int) -> tuple[Indices, pd.Index]:
    """Number the combinations of some variables' levels that occur, and label them."""
    if not variables:
        return np.zeros(n_rows, np.int64), pd.Index(["all"])
    grouped = pd.DataFrame(variables).groupby(list(variables), observed=True)
    if grouped.ngroups > _MOST_GROUPS:
        raise DataError(
            f"The formula makes {grouped.ngroups:,} groups, over the limit of {_MOST_GROUPS}. Cut "
            "a numeric variable into bands, as in band(x, 3), or model it with gb.fit."
        )
    labels = grouped.size().index.to_frame(index=False).astype(object).infer_objects()
    index = pd.MultiIndex.from_frame(labels)
    return grouped.ngroup().to_numpy(), index if len(variables) > 1 else index.get_level_values(0)
