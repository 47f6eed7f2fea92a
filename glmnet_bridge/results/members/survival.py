"""What a fit says of a time to an event: its curves, residuals and checks."""

from typing import Literal

import pandas as pd

from glmnet_bridge._typing import Label, RowValues, TableLike
from glmnet_bridge.distributed import needs_memory
from glmnet_bridge.errors import check_flag, public_call
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.effects.population import Random
from glmnet_bridge.inference.survival.times import (
    Times,
    TimesLike,
    cause_number,
    check_alpha_is_used,
)
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.results import hazard_checks
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.random_effects import with_random
from glmnet_bridge.results.survival_curves import CurveRows, curve_table


class SurvivalMembers(FittedModel):
    """These serve Cox's model and the parametric families alike, whatever the predictor."""

    def survival(
        self,
        new: TableLike | None = None,
        times: TimesLike | None = None,
        *,
        intervals: bool = False,
        alpha: float = 0.05,
        offset: RowValues = None,
        unseen: Unseen = "raise",
        random: Random = True,
    ) -> pd.DataFrame:
        """Return each row's chance of having had no event, of any cause, by each time.

        A row's variables are taken to keep their values from time 0. Past the last follow-up of its
        stratum, a Cox model gives NaN and a parametric family extrapolates. Both warn.

        Parameters
        ----------
        new : table, optional
            By default, the rows that the fit used.
        times : number, timedelta, or list of them
        intervals : bool
            Give a row to each row and time, with `estimate`, `std_error`, `conf_low` and
            `conf_high`. Otherwise there is a column for each time.
        alpha : float
            The intervals are pointwise, and cover 1 - alpha.
        offset, unseen, random
            As for `predict`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> rows = {"t": [2, 3, 5, 4, 6, 10], "died": [1, 1, 0, 1, 1, 0], "x": [0, 0, 0, 1, 1, 1]}
        >>> fit = gb.fit("Surv(t, died) ~ x", rows, family="weibull")
        >>> fit.survival({"x": [0, 1]}, times=[3, 6]).round(2)
        time     3     6
        0     0.62  0.15
        1     0.89  0.62
        """
        self._require("survival()")
        return self._curves(None, new, times, intervals, alpha, offset, unseen, random)

    def cumulative_incidence(
        self,
        cause: Label = None,
        new: TableLike | None = None,
        times: TimesLike | None = None,
        *,
        intervals: bool = False,
        alpha: float = 0.05,
        offset: RowValues = None,
        unseen: Unseen = "raise",
        random: Random = True,
    ) -> pd.DataFrame:
        """Return each row's risk of an event of one cause by each time.

        It allows for the other causes, which end the risk. The risks of all the causes and
        `survival` add up to 1.

        Parameters
        ----------
        cause : optional
            Needed if there are several.
        new, times, intervals, alpha, offset, unseen, random
            As for `survival`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> rows = {"t": [2, 3, 5, 4, 6, 10], "died": [1, 1, 0, 1, 1, 0], "x": [0, 0, 0, 1, 1, 1]}
        >>> fit = gb.fit("Surv(t, died) ~ x", rows, family="weibull")
        >>> fit.cumulative_incidence(new={"x": [0, 1]}, times=3).round(2)
        time     3
        0     0.38
        1     0.11
        """
        self._require("cumulative_incidence()")
        number = cause_number(cause, self._spec)
        return self._curves(number, new, times, intervals, alpha, offset, unseen, random)

    def proportional_hazards_test(
        self,
        transform: Literal["km", "identity", "log"] = "km",
        *,
        data: TableLike | None = None,
    ) -> pd.DataFrame:
        """Test whether each term's hazard ratios change with time, as R's ``cox.zph`` does.

        A smooth is tested for a change in the size of its curve. With clusters or sampling weights
        the tests are robust.

        Parameters
        ----------
        transform : {"km", "identity", "log"}
            The function of time along which a log hazard ratio might change. "km" is the share who
            have had the event, which a few late events cannot dominate.
        data : table, optional
            The training rows, for a model loaded from a file.

        Returns
        -------
        DataFrame
            The chi-squared `statistic`, `df` and `pvalue` of each term, and last of them all as
            ``GLOBAL``. With several causes, the index begins with the cause.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> rows = {"t": [2, 3, 5, 4, 6, 10], "died": [1, 1, 0, 1, 1, 0], "x": [0, 1, 0, 1, 0, 1]}
        >>> gb.fit("Surv(t, died) ~ x", rows).proportional_hazards_test()["df"].to_dict()
        {'x': 1, 'GLOBAL': 1}
        """
        self._require("proportional_hazards_test()")
        return hazard_checks.proportional_hazards_table(self._given(data), transform)

    @property
    def resid_martingale(self) -> pd.Series | pd.DataFrame:
        """Each row's events less its cumulative hazard, in a column for each of several causes."""
        self._require("resid_martingale")
        return hazard_checks.martingale_residuals(self)

    @property
    def resid_schoenfeld(self) -> pd.DataFrame:
        """For each row with an event, its columns less their mean over those at risk then."""
        self._require("resid_schoenfeld")
        return hazard_checks.schoenfeld_residuals(self)

    def _curves(
        self,
        cause: int | None,
        new: TableLike | None,
        times: TimesLike | None,
        intervals: bool,
        alpha: float,
        offset: RowValues,
        unseen: Unseen,
        random: Random,
    ) -> pd.DataFrame:
        check_alpha_is_used(alpha, check_flag("intervals", intervals))
        critical_value(alpha)  # refuses a bad alpha before the work
        if intervals:
            self._require(f"{public_call()}(intervals=True)")
        if self._dask_frame(new) is not None:
            raise needs_memory(public_call())
        asked = Times.read(times, self._spec)
        fit = with_random(self, random, default=True)
        rows = fit._determined(fit._rows_to_predict(new, offset, None, unseen), "linear")
        fit._linear_predictor(rows, "mean")  # for its warnings
        kept = rows.kept if new is not None else self._rows().frame.kept
        curve_rows = CurveRows.of(fit, rows, kept)
        return curve_table(fit, rows, curve_rows, cause, asked, alpha if intervals else None)
