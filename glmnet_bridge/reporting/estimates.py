"""One fit's numbers for each variable and level: estimates, tests, counts and crude refits."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import DataError
from glmnet_bridge.formula.writing import written
from glmnet_bridge.inference.scored import exposure_of
from glmnet_bridge.models.pooled import PooledResults
from glmnet_bridge.reporting.entries import Entry, Group
from glmnet_bridge.reporting.ratios import Reportable, imputations
from glmnet_bridge.results.common_summary import counts_events
from glmnet_bridge.results.parts.smooths import smooth_report
from glmnet_bridge.results.results import Results, has_feature
from glmnet_bridge.supported.features import Feature

NUMBERS = ["estimate", "conf_low", "conf_high", "pvalue"]
_MOST_TESTED = 1000


class Estimates(NamedTuple):
    """A fit's `NUMBERS` by name: for a multinomial, those of one `outcome`."""

    fit: Reportable
    outcome: Label
    table: pd.DataFrame
    start: int  # among all the fit's coefficients

    def of(self, columns: list[str]) -> Floats:
        return self.table.reindex(columns).to_numpy(np.float64)

    def joint_pvalue(self, group: Group) -> float:
        """Return the p-value for all of a group's coefficients, less any aliased, being zero."""
        fit: Any = self.fit
        if has_feature(fit, Feature.ELASTIC_NET) or has_feature(fit, Feature.DISTILLED):
            return np.nan
        if not group.entries:
            return self._smooth_pvalue(group.terms[0])
        aliased = getattr(imputations(fit)[0], "aliased", ())
        names = [fit._spec.column_names[j] for j in group.columns]
        at = self.start + self.table.index.get_indexer([k for k in names if k not in aliased])
        if 0 < len(at) <= _MOST_TESTED:
            with suppress(DataError):  # as under separation, which the notes explain
                return fit.wald_test(1.0 * (at[:, None] == np.arange(len(fit._names)))).pvalue
        return np.nan

    def _smooth_pvalue(self, term: str) -> float:
        if not has_feature(self.fit, Feature.COEFFICIENTS):
            return np.nan
        if self.outcome is None:
            return smooth_report(self.fit).by_term().loc[term, "pvalue"]
        return self.fit.smooths["pvalue"].get((self.outcome, term), np.nan)


def estimates_of(fit: Any, alpha: float) -> Iterator[Estimates]:
    if not has_feature(fit, Feature.ELASTIC_NET):
        table = fit.tidy(alpha=alpha)[NUMBERS]
    else:
        estimates = fit.params if fit.params.ndim == 1 else fit.params.unstack()
        table = estimates.to_frame("estimate").reindex(columns=NUMBERS)
    names = list(fit._spec.parametric_names)
    if len(causes := fit._spec.response.causes) > 1:
        table = table.set_axis(pd.MultiIndex.from_product([causes, names]))
    if table.index.nlevels == 1:
        yield Estimates(fit, None, table, 0)
        return
    width = len(names)
    for start in range(0, len(table), width):
        of_outcome = table.iloc[start : start + width]
        yield Estimates(fit, of_outcome.index[0][0], of_outcome.droplevel(0), start)


def crude_fit(fit: Reportable, group: Group) -> Reportable:
    """Fit one variable alone, on the same rows and with the same design."""
    spec = fit._spec
    terms = [written(spec.factors[k]) if group.entries else k for k in group.terms]
    for call in (term.call for term in spec.layout.smooths):
        if call.name in group.terms and call.by and spec.factors[call.by].levels:
            terms.append(written(spec.factors[call.by]))  # each level's curve is centred

    def alone(imputation: Results) -> Any:
        return imputation._refit(
            imputation._rows().frame.reformulated(" + ".join(terms), grouped=True)
        )

    refits = tuple(map(alone, imputations(fit)))
    return PooledResults(refits) if isinstance(fit, PooledResults) else refits[0]


class Tally:
    """The observations, events and exposure in a fit's rows, averaged over any imputations.

    Survey weights are left out, so that these are the numbers of people.
    """

    def __init__(self, fit: Reportable, outcome: Label) -> None:
        self._frames = [imputation._rows().frame for imputation in imputations(fit)]
        self._amounts = [_amounts(imputation, outcome) for imputation in imputations(fit)]
        self._by_cell: dict[tuple[str, ...], pd.DataFrame] = {}

    @staticmethod
    def is_possible(fit: Reportable) -> bool:
        return all(
            imputation._training and imputation._training.in_memory
            for imputation in imputations(fit)
        )

    def total(self) -> pd.Series:
        return sum(amounts.sum() for amounts in self._amounts) / len(self._amounts)

    def of(self, entry: Entry) -> pd.Series | None:
        if not entry.codes:
            return None
        factors, codes = zip(*entry.codes, strict=True)
        if factors not in self._by_cell:
            pairs = zip(self._frames, self._amounts, strict=True)
            sums = [
                amounts.groupby([rows.observed_codes(k) for k in factors]).sum()
                for rows, amounts in pairs
            ]
            self._by_cell[factors] = pd.concat(sums).groupby(level=[*range(len(factors))]).sum()
        cells = self._by_cell[factors]
        key = codes if len(codes) > 1 else codes[0]
        return cells.loc[key] / len(self._frames) if key in cells.index else 0 * self.total()


def _amounts(fit: Results, outcome: Label) -> pd.DataFrame:
    """Return each row's observations, and its events and exposure where those have a meaning."""
    frame = fit._rows().frame
    spec = fit._spec
    if frame.follow_up is not None:
        code = 1 if outcome is None else 1 + spec.response.causes.index(outcome)
        is_event = frame.follow_up.event == code
        table = pd.DataFrame({"N": 1, "Events": is_event, "Person-time": frame.follow_up.durations})
        return table.mul(frame.observations.frequencies_or_ones(), axis=0).astype(np.float64)
    people = np.ones(len(frame.y)) if frame.trials is None else frame.trials
    exposure = None
    if outcome is not None:
        events = 1.0 * (frame.y == (spec.classes or ()).index(outcome))
    elif not counts_events(spec, fit.family):
        return pd.DataFrame({"N": frame.observations.frequencies_or_ones()})
    elif "weights" in spec.arguments and frame.trials is None and (frame.y % 1).any():
        assert frame.weights is not None
        # The weights of proportions are their trials, and those of rates their exposure.
        events = frame.y * frame.weights
        is_share = spec.response.kind == "binomial"
        people, exposure = (frame.weights, None) if is_share else (people, frame.weights)
    else:
        events = people * frame.y
        exposure = None if spec.exposure_is_ambiguous else exposure_of(frame, fit.family.link)
    amounts = {"N": people, "Events": events} | (
        {} if exposure is None else {"Exposure": people * exposure}
    )
    table = pd.DataFrame(amounts).mul(frame.observations.frequencies_or_ones(), axis=0)
    return (
        table if np.allclose(events, np.rint(events), 1e-3, 1e-3) else table.drop(columns="Events")
    )
