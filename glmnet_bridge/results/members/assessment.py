"""How well a fit predicts, and its rating table or scorecard."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real

import pandas as pd

from glmnet_bridge._typing import TableLike
from glmnet_bridge.errors import DataError, DataWarning, check_count, check_positive, warn
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.terms.unseen import Unseen, check_unseen
from glmnet_bridge.inference.covariance.totals import warn_of_one_cluster
from glmnet_bridge.inference.rating.fixed import with_fixed_relativities
from glmnet_bridge.inference.rating.one_way import one_way_table
from glmnet_bridge.inference.rating.points import Scaling
from glmnet_bridge.inference.rating.rating_factors import Base, Grids, RatingFactor, rating_factors
from glmnet_bridge.inference.rating.relativities import Tariff
from glmnet_bridge.inference.scored import (
    Scored,
    exposure_doubt,
    require_known_exposure,
    scored_columns,
)
from glmnet_bridge.inference.survival.times import Times, TimesLike
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.members.predictions import PredictionMembers
from glmnet_bridge.results.new_rows import rows_to_score, warn_of_gaps
from glmnet_bridge.results.parts.baseline import BaselinePart
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.results.scorecard import Scorecard
from glmnet_bridge.results.validation import (
    Bootstrap,
    by_segment,
    corrected_for_optimism,
    on_new_rows,
)


class AssessmentMembers(PredictionMembers):
    """Validation, relativities and scorecards, for any family and predictor."""

    def validate(
        self,
        data: TableLike | None = None,
        bootstrap: int = 200,
        *,
        by: str | None = None,
        times: TimesLike | None = None,
        seed: int = 0,
        alpha: float = 0.05,
        progress: bool | None = None,
        unseen: Unseen = "raise",
    ) -> pd.DataFrame:
        """Measure how well the fit predicts: on new rows, or on its own corrected for optimism.

        The correction repeats the whole fit, tuning included, on each bootstrap sample. Clusters,
        a mixed model's groups and a survey's sampling units are drawn whole.

        Parameters
        ----------
        data : table, optional
            New rows, with their responses. To correct a model loaded from a file for optimism,
            use ``fit.with_data(training_rows).validate()``.
        bootstrap : int
            The number of samples. With `data` they only give the intervals, and 0 skips those.
        by : str, optional
            A column of `data`, such as a period or a segment, for each of whose values to measure
            the fit. A numeric or date column of very many values is cut into ten bands.
        times : number, timedelta, or list of them, optional
            A time to an event has Harrell's `concordance`. These add measures of the risk by each
            time, such as ``brier[365]``, which are weighted for censoring.
        seed : int
            Decides the samples.
        alpha : float
            The intervals cover 1 - alpha. They are for this fit's performance on more such rows.
        progress : bool, optional
            Show a progress bar. By default a terminal or notebook gets one after two seconds.
        unseen : {"raise", "nan", "base"}
            What becomes of rows of `data` with a level that the fit did not have: an error, leaving
            them out, or taking the reference level. The last two warn, and count the rows.

        Returns
        -------
        DataFrame
            `estimate`, `conf_low` and `conf_high` of those measures that suit the family:
            `deviance` per row, `brier`, `auc`, `gini`, `calibration_slope`,
            `calibration_intercept` (with the slope held at 1) and `observed_expected`. Without
            `data`, the estimate is the `apparent` value less its `optimism`. With `data`, a binary
            response adds `ks` and `psi`, the stability of the predictions since training. With
            `by`, the index begins with its values, and every response has `psi`. Those two
            have no interval.

        Notes
        -----
        For several classes, the Brier score is a sum over them, and the other measures average each
        class against the rest. With an exposure, the Gini index ranks rows by their rate and
        weights them by exposure, so a flat rate scores 0. The AUC ranks the probabilities
        themselves, so differences in exposure alone can raise it. An offset under the log or
        cloglog link is taken as the log of the exposure. If that is ambiguous, the Gini index and
        the calibration slope are NaN until the fit is given ``exposure=``.

        `psi` compares the shares of rows in each decile of the training predictions, or of the
        rates if there is an exposure. Chance alone gives about 9/n + 9/m, for n new rows and m
        training rows. A model that was saved before release 0.3 needs its training rows for it.

        A row of several trials is drawn whole, while frequency weights count as repeated rows. New
        rows need any clusters' column to get intervals. Several clusterings are resampled in turn,
        and so is their intersection. Surveys are resampled by Rao and Wu's method. Without `data`,
        a mixed model's outermost groups are drawn, and the measures are for new groups. With
        `data`, the groups that it has seen are drawn by rows, and unseen ones whole. A sample that
        lacks a level or class is given a row or cluster that has it.

        The median that ``missing="level"`` fills in is not learnt again. The bootstrap understates
        a weak model's optimism, so the intervals of the slope, the AUC and the Gini index reach
        further below the estimate than above it.

        New rows that need an aliased coefficient are left out, and counted. Those that are
        undetermined by separation, or beyond the link's range, are scored at the fitted
        coefficients, since leaving them out would make the measures optimistic.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> from statsmodels.datasets import anes96
        >>> votes = anes96.load_pandas().data
        >>> fit = gb.fit("vote ~ selfLR + age + educ", votes[::2])
        >>> fit.validate(votes[1::2], bootstrap=50).loc["auc"].round(2).tolist()
        [0.87, 0.83, 0.9]
        """
        self._require("validate()")
        count = check_count("bootstrap", bootstrap, 2 if data is None else 0)
        plan = Bootstrap(count, check_count("seed", seed, 0), alpha, progress)
        critical_value(alpha)  # refuses a bad alpha before the work
        if doubt := exposure_doubt(self._spec, self.family.link):
            warn(f"The gini and calibration_slope are NaN. They need to know {doubt}", DataWarning)
        if times is not None:
            self._require("validate(times=...)")
            horizons = Times.read(times, self._spec).values
            self._part(BaselinePart).warn_if_extrapolated(self, horizons)
            plan = plan._replace(times=tuple(horizons.tolist()))
        if data is not None:
            frame = rows_to_score(self, data, unseen)
            has_psi = by is not None or self._spec.response.kind == "binomial"
            deciles = self._deciles if has_psi else None
            if by is None:
                return on_new_rows(self, frame, plan, deciles)
            if deciles is None and self._training is None:
                warn(
                    "This model's file lacks the distribution of its training predictions, so "
                    "there is no psi. Load it with data=, and save it again.",
                    DataWarning,
                )
            validated = partial(on_new_rows, self, bootstrap=plan, deciles=deciles)
            return by_segment(self, frame, data, by, validated)
        if by is not None:
            raise ValueError("by= splits the rows of data=. Pass those rows, or leave it out.")
        if unseen != "raise":
            raise ValueError("unseen= is about new rows. Pass those as data=, or leave it out.")
        if self._training is None:
            raise DataError(
                "A saved model has no rows. Pass new ones as data=, or to correct for optimism, "
                "call fit.with_data(training_rows).validate()."
            )
        return corrected_for_optimism(self, plan)

    def actual_expected(
        self,
        variable: str,
        data: TableLike | None = None,
        *,
        bins: int = 10,
        alpha: float = 0.05,
        unseen: Unseen = "raise",
    ) -> pd.DataFrame:
        """Set the actual total against the expected one, for each level or band of a variable.

        Parameters
        ----------
        variable : str
            A variable or factor of the model, or any column of `data`.
        data : table, optional
            Rows with their responses. By default, those of the fit.
        bins : int
            A numeric variable with more values than this is cut into so many bands of about equal
            exposure.
        alpha : float
            The intervals cover 1 - alpha.
        unseen : {"raise", "nan", "base"}
            As for `validate`. Under "base", a new level of `variable` has a row of its own.

        Returns
        -------
        DataFrame
            `exposure` (without one, the weight or the rows), the totals `actual` and `expected`,
            and those over the exposure, `actual_rate` and `expected_rate`. Unless the response can
            be negative, also their `ratio`, with `conf_low` and `conf_high`, which take the
            expected total as given. For a response of classes, the index begins with the class.

        Notes
        -----
        The intervals allow for overdispersion and the fit's clusters. For rare claims they are
        exact Poisson intervals. Missing values get a row. For the model's own bands, pass the term,
        as in ``"band(age, [25, 40])"``.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> cells = {"claims": [2, 3, 6, 7], "years": [40, 10, 30, 20], "area": list("aabb")}
        >>> fit = gb.fit("claims ~ 1", cells, family="poisson", exposure="years")
        >>> fit.actual_expected("area", cells)["ratio"].round(2).to_dict()
        {'a': 0.56, 'b': 1.44}
        """
        return self._one_way(variable, data, bins, alpha, unseen)[0]

    def relativities(
        self,
        base: Base = "largest",
        *,
        at: Grids = None,
        alpha: float = 0.05,
        data: TableLike | None = None,
    ) -> pd.DataFrame:
        """Return a model under the log link as a rating table: a base rate, and its multipliers.

        A row's prediction is the base rate, times the relativity of its level in each variable and
        interaction, times its exposure. An offset beside ``exposure=`` is a fixed relativity, and
        is tabulated with the variable that it reads.

        Parameters
        ----------
        base : {"largest", "reference"} or dict
            Which level of each variable has a relativity of 1: that of most exposure, or the fit's
            reference level and a numeric predictor's lowest value. A dict, such as
            ``{"area": "C", "age": 40}``, chooses some, and leaves the others at their largest.
        at : dict, optional
            The values at which to list some numeric predictors. By default each has all its values
            if there are at most 100, or else about 20 that span them.
        alpha : float
            The intervals cover 1 - alpha.
        data : table, optional
            The training rows, for a model loaded from a file.

        Returns
        -------
        DataFrame
            Indexed by variable and level, after the base rate at ``("(base)", "")``: `relativity`,
            `conf_low`, `conf_high`, and the totals `exposure`, `observed` and `fitted`. A numeric
            predictor's rows count towards the nearest value listed. Random intercepts add
            `credibility`. Penalised fits and absorbed effects have no intervals.

        Notes
        -----
        In `base`, a band is named by its label, or by a value in it. An interaction has rows named
        ``a:b``, which multiply those of ``a`` and ``b`` and are 1 where either is at its base. A
        random slope has such rows too, with no credibility. The credibility takes the other
        parameters as known, while the interval does not.

        If a fixed relativity's variable is in no term, its base is any level whose offset is zero.
        In a model of a rate with its exposure as ``weights=``, an offset is a fixed relativity too.
        Write the rate as ``I(cost / years)``, since a precomputed column is recognised as a rate
        only if multiplying it by the weights gives whole numbers.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> cells = {"claims": [2, 3, 6, 7], "years": [40, 20, 30, 20], "area": list("bbaa")}
        >>> fit = gb.fit("claims ~ area", cells, family="poisson", exposure="years")
        >>> fit.relativities()["relativity"].round(3).to_dict()
        {('(base)', ''): 0.083, ('area', 'a'): 3.12, ('area', 'b'): 1.0}
        """
        fit = self._given(data)
        rows, scored = fit._rated_rows()
        factors = rating_factors(rows, scored.volumes, base, at)
        return fit._rating_table(rows, scored, factors, alpha)

    def scorecard(self, points: float = 600, odds: float = 50, pdo: float = 20) -> Scorecard:
        """Return a logistic model as whole points for each level of each variable.

        The model may have bands, factors, lines and smooths, but no interactions. A line or smooth
        is cut into bands wherever its points change, and is flat beyond the training range.

        Parameters
        ----------
        points, odds : float
            A score of `points` means odds of `odds` to 1 against the modelled event.
        pdo : float
            The points that double those odds.

        Notes
        -----
        Rounding moves a score by about half a point at most for each variable.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> loans = {"bad": [1, 0, 1, 0], "home": list("rroo"), "n": [2, 50, 1, 50]}
        >>> card = gb.fit("bad ~ home", loans, freq_weights="n").scorecard(600, odds=50, pdo=20)
        >>> card.score({"home": ["o", "r"]}).tolist()
        [600, 580]
        """
        self._require("scorecard()")
        if not (isinstance(points, Real) and math.isfinite(points)):
            raise ValueError(f"points must be a number; got {points!r}.")
        check_positive("odds", odds)
        check_positive("pdo", pdo)
        return Scorecard._of(self, Scaling(points, odds, pdo))

    def _rated_rows(self, offset_is_exposure: bool | None = None) -> tuple[Scenario, Scored]:
        """Return the training rows, whose factors include any offsets that are not the exposure.

        A product knows what its severity's offset is, and says so in `offset_is_exposure`.
        """
        self._require("relativities()")
        self._require_multiplicative()
        if offset_is_exposure is None:
            require_known_exposure(self._spec, self.family.link, "A table of rates")
        frame, (scored,) = self._scored_rows(None)
        rows = Scenario.of(frame)
        if "exposure" in self._spec.arguments:
            return with_fixed_relativities(rows), scored
        if scored.exposure is not None and offset_is_exposure is not False:
            return rows, scored
        return with_fixed_relativities(rows), replace(scored, exposure=None)

    def _rating_table(
        self, rows: Scenario, scored: Scored, factors: Sequence[RatingFactor], alpha: float
    ) -> pd.DataFrame:
        tariff = Tariff(self._surface, self._inference, rows, scored, factors)
        if (part := self._find(RandomEffectsPart)) is None:
            return tariff.table(alpha, None, {})
        return tariff.table(alpha, part.variances, part.effects(self, alpha))

    def _require_multiplicative(self) -> None:
        family = self.family
        start = "relativities() needs a mean that is a product of factors"
        if (len(family.predictors) > 1 and not family.mean_follows_link) or family.outcome_labels:
            raise ValueError(
                f"{start}, but that of the {family.name} family rests on several linear "
                "predictors. See effects(), or fit one mean, as a Poisson or Tweedie model does."
            )
        if family.link.name != "log":
            odds = "For odds ratios see tidy(exponentiate=True), or else fit"
            raise ValueError(
                f"{start}, which the {family.link.name} link does not give. "
                f"{odds if family.link.name == 'logit' else 'Fit'} with link='log'."
            )
        if self._sum_of_terms is None:
            raise ValueError(f"{start}, which a network's is not. Ask the fit from its distil().")

    def _one_way(
        self,
        variable: str,
        data: TableLike | None,
        bins: int,
        alpha: float,
        unseen: Unseen,
        peers: Sequence[FittedModel] = (),
    ) -> tuple[pd.DataFrame, list[Scored]]:
        """Return the table of `actual_expected`, and the predictions that it adds up."""
        bins = check_count("bins", bins)
        require_known_exposure(self._spec, self.family.link, "A table of rates")
        frame, scored = self._scored_rows(data, unseen, peers)
        warn_of_one_cluster(frame, "intervals")
        return one_way_table(frame, scored, variable, data, bins, alpha), scored

    def _scored_rows(
        self, data: TableLike | None, unseen: Unseen = "raise", peers: Sequence[FittedModel] = ()
    ) -> tuple[ModelFrame, list[Scored]]:
        self._require_scored_means()
        check_unseen(unseen)
        if data is None:
            frame = self._rows().frame
        else:
            frame = rows_to_score(self, data, unseen, peers)
            warn_of_gaps(self, frame)
        return frame, scored_columns(frame, self._score(frame)[0], self.family.link)
