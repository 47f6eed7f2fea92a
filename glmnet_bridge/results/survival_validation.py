"""How well a fit of a time to an event ranks some rows, and predicts their risks by some times."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Binomial
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.inference.diagnostics.measures import fit_measures
from glmnet_bridge.inference.diagnostics.stability import Deciles, stability_index
from glmnet_bridge.inference.scored import Scored, scored_predictors
from glmnet_bridge.inference.survival.censoring import Censoring
from glmnet_bridge.inference.survival.concordance import Concordance
from glmnet_bridge.linalg.ties import latest_tie
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.baseline import BaselinePart
from glmnet_bridge.results.survival_curves import CurveRows, curves

_AT_A_TIME = ("brier", "auc", "calibration_slope")
#: Under this link, proportional hazards that are calibrated have a slope of 1.
_CALIBRATION_FAMILY = Binomial("cloglog")


class RisksByTime(NamedTuple):
    """Each row's predicted risk of one cause by a `time`, and whether it had that event by then."""

    time: float
    label: str
    predicted: Floats
    outcomes: Floats


class SurvivalPerformance:
    """The measures of one fit on some rows, which can be taken again with the rows resampled."""

    def __init__(self, fit: FittedModel, frame: ModelFrame, times: Sequence[float]) -> None:
        follow_up = frame.follow_up
        assert follow_up is not None
        self._weights = frame.observations.weights_or_ones()
        eta = fit._predictor.linear_predictor(frame.design, frame.offset)
        self._predictors = scored_predictors(frame, eta)
        sign = fit._part(BaselinePart).risk_sign
        by_cause = [sign * scored.predicted for scored in self._predictors]
        self._concordances = {
            f"concordance{f'[{label[0]}]' if label else ''}": Concordance(
                follow_up.risk_sets(cause + 1), scores
            )
            for cause, (label, scores) in enumerate(zip(_labels(fit), by_cause, strict=True))
        }
        self._censoring = Censoring(follow_up)
        self._risks = [
            RisksByTime(
                time=time,
                label=", ".join([*map(str, label), f"{time:.10g}"]),
                predicted=risks_to_check(fit, frame, cause, time),
                outcomes=self._censoring.outcomes(time, cause),
            )
            for cause, label in enumerate(_labels(fit))
            for time in times
        ]

    def measures(self, times: Floats | float = 1.0) -> dict[str, float]:
        """Return the measures with each row counted some number of `times`."""
        weights = self._weights * times
        measures = {name: pairs.under(weights) for name, pairs in self._concordances.items()}
        no_folds = np.zeros(len(weights), np.int64)
        for time, label, predicted, outcomes in self._risks:
            known = self._censoring.weights(time, weights)
            if not known.any():
                continue
            scored = Scored(outcomes, predicted, known, no_folds, is_chance=True)
            of_known = fit_measures([scored], _CALIBRATION_FAMILY)
            measures |= {f"{name}[{label}]": of_known[name] for name in _AT_A_TIME}
            observed = np.average(outcomes, weights=known)
            expected = np.average(predicted, weights=weights)
            measures[f"observed_expected[{label}]"] = observed / expected if expected else math.nan
        return measures

    def without_intervals(self, deciles: Sequence[Deciles] | None) -> dict[str, float]:
        if deciles is None:
            return {}
        return {"psi": stability_index(self._predictors, deciles)}

    def signal(self, measures: pd.Series, times: Floats | float = 1.0) -> float:
        """Return how well the scores tell rows apart, which is in proportion to 2C - 1 if weak."""
        return float(np.mean([2 * measures[name] - 1 for name in self._concordances]))

    def titled(self, table: pd.DataFrame, title: str) -> pd.DataFrame:
        return table.rename_axis(columns=title)


def risks_to_check(fit: FittedModel, frame: ModelFrame, cause: int, time: float) -> Floats:
    """Return the rows' predicted risks by a time, if their outcomes can be held against those."""
    follow_up = frame.follow_up
    assert follow_up is not None
    if follow_up.start is not None and follow_up.start.any():
        raise DataError(
            "Risks by a time can be checked only on rows that are followed from time 0, and some "
            "of these start later. Pass one row for each person who was there at time 0, or leave "
            "the time out."
        )
    rows = CurveRows.of(fit, frame, frame.kept)
    last_times = rows.last_times(fit)
    if count := np.count_nonzero(np.isnan(last_times)):
        raise DataError(
            f"{count:,} of the rows are in strata that the fit did not have, so they have no "
            "predicted risk. Leave them out."
        )
    last_time = min(last_times.min(), follow_up.stop.max())
    if time > latest_tie(last_time):
        raise DataError(
            f"Follow-up ends at {last_time:g}, in the fit or in these rows, so risks by {time:g} "
            "cannot be checked. Pass an earlier time."
        )
    return curves(fit, rows, cause, np.array([time])).ravel()


def _labels(fit: FittedModel) -> list[tuple[Label, ...]]:
    """Return what names each cause in a measure's name: nothing, if there is only one."""
    causes = fit._spec.response.causes
    return [(cause,) for cause in causes] if len(causes) > 1 else [()]
