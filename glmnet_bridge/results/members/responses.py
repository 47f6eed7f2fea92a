"""New responses, and not only their means: intervals for them, and simulations of them."""

import pandas as pd

from glmnet_bridge._typing import RowValues, Seed, TableLike
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.effects.population import Random
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.predictive.intervals import prediction_intervals
from glmnet_bridge.results.predictive.rows import RowOptions
from glmnet_bridge.results.predictive.simulation import simulated_responses


class ResponseMembers:
    """What one fit, or the fits of several imputations, expect of new responses."""

    def predict_interval(
        self,
        new: TableLike | None = None,
        alpha: float = 0.05,
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        weights: RowValues | float = None,
        trials: RowValues | float = None,
        unseen: Unseen = "raise",
        random: Random = True,
    ) -> pd.DataFrame:
        """Return limits that hold a new response with probability 1 - alpha.

        They allow for the response's own variation, for the uncertainty of the parameters, and for
        the effects of unseen groups. For an interval of the mean, see `get_prediction`.

        Parameters
        ----------
        new : table, optional
            By default, the rows that the fit used.
        alpha : float
            At most alpha / 2 lies beyond each limit. Limits are included, so those of a count or a
            class cover more than 1 - alpha.
        offset, exposure, unseen
            As for `predict`.
        weights : column name, array, Series or number, optional
            The rows' prior weights, if the fit had any. A named column is read from `new`.
        trials : column name, array, Series or number, optional
            For a response of successes and failures. By default they are added up in `new`.
        random : {True, False, "average"}
            For a mixed model: use each row's own groups, set the random effects to zero, or take
            every row to be of a new group.

        Returns
        -------
        DataFrame
            `lower` and `upper`, in the response's own form: numbers, ordered classes, or counts of
            successes.

        Notes
        -----
        For a Gaussian linear model the limits are those of R's ``predict.lm``. They are on the
        scale of the formula's left side. A row with a frequency or a survey weight still gives one
        response.

        A network's intervals are calibrated on any rows that its training held out, or on the
        training rows if there are many for each weight. That also corrects for skewness or heavy
        tails that the family lacks. A point on a path widens all its intervals alike, by the
        cross-validated deviance or else the number of coefficients. A pooled fit mixes the
        distributions of its imputations.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
        >>> fit.predict_interval({"x": [0, 1]}, alpha=0.2)
           lower  upper
        0    0.0    6.0
        1    3.0   11.0
        """
        options = RowOptions(offset, exposure, weights, trials, unseen)
        return prediction_intervals(self._fits_for(new), new, alpha, options, random)

    def simulate(
        self,
        n: int = 1,
        data: TableLike | None = None,
        seed: Seed = None,
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        weights: RowValues | float = None,
        trials: RowValues | float = None,
        unseen: Unseen = "raise",
        random: Random = True,
    ) -> pd.DataFrame:
        """Return `n` columns of simulated responses, with a row for each row of `data`.

        Each column draws its own parameters, and one effect for each unseen group. So a total over
        rows varies between columns as much as a future total would.

        Parameters
        ----------
        n : int
        data : table, optional
            By default, the rows that the fit used.
        seed : int or Generator, optional
            Without one, each call gives other draws.
        offset, exposure, weights, trials, unseen
            As for `predict_interval`.
        random : {True, False, "average"}
            For a mixed model: keep what the fit knows of each group, set the random effects to
            zero, or draw new effects for every group.

        Notes
        -----
        Draws always rely on the family, even a network's. Those of a point on a path are
        independent from row to row. Repeated measures are simulated for new subjects, with the
        fitted correlation. Under "ar1", lags are counted along the distinct visits of the training
        rows. If the new rows have other visits, or the fit had more than 40, they are counted along
        those of the new rows.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
        >>> fit.simulate(1000, {"x": [0, 1]}, seed=0).shape
        (2, 1000)
        """
        options = RowOptions(offset, exposure, weights, trials, unseen)
        return simulated_responses(self._fits_for(data), n, data, seed, options, random)

    def _fits_for(self, new: TableLike | None) -> tuple[FittedModel, ...]:
        """Return the fits whose distributions are mixed."""
        assert isinstance(self, FittedModel)
        return (self,)
