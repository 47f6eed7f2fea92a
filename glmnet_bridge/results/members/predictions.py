"""A fit's predictions, with or without their standard errors, and the averages of them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Label, RowValues, TableLike
from glmnet_bridge.errors import DataError, FormulaError, check_choice, public_call, warn
from glmnet_bridge.families import Gaussian
from glmnet_bridge.families.base import Family
from glmnet_bridge.families.links import RATE_LINKS, Link
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula import DesignSpec, ModelFrame, NewRows
from glmnet_bridge.formula.evaluate.evaluation import probing
from glmnet_bridge.formula.other_rows import rows_to_average
from glmnet_bridge.formula.reference_grid import one_row
from glmnet_bridge.formula.terms.unseen import Unseen, check_unseen
from glmnet_bridge.inference.covariance.smoothness import smoothness_root
from glmnet_bridge.inference.effects.averages import Question
from glmnet_bridge.inference.effects.marginal import Margins
from glmnet_bridge.inference.effects.population import Population, Random
from glmnet_bridge.inference.effects.terms import term_table
from glmnet_bridge.inference.prediction import Prediction
from glmnet_bridge.inference.scored import is_published_score
from glmnet_bridge.inference.several_predictors import linked_means
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import valid_variances
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.directions import drift
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.results import undetermined
from glmnet_bridge.results.cautions import limit_cautions
from glmnet_bridge.results.effects import Asked, MarginalEffects, Scale
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.group_predictions import (
    AveragedOutput,
    added_by_variances,
    with_new_groups,
)
from glmnet_bridge.results.new_rows import in_clusters_of, in_one_cluster
from glmnet_bridge.results.parts.baseline import BaselinePart, at_time
from glmnet_bridge.results.parts.linear import LinearPart
from glmnet_bridge.results.parts.matched import MatchedPart
from glmnet_bridge.results.parts.random_effects import (
    LABELS,
    RandomEffectsPart,
    with_random,
    without_random_effects,
)
from glmnet_bridge.results.prediction import Output, Which, linear_table
from glmnet_bridge.supported.features import Feature
from glmnet_bridge.supported.requests import refusal_of, refuse

if TYPE_CHECKING:  # the networks' code is slow to import, and a GLM needs none of it
    from glmnet_bridge.results.parts.network.part import NetworkPart

_SLOPES_AT_ONCE = 2**22


class PredictionMembers(FittedModel, MarginalEffects):
    """Predictions for any rows, from the fit's `Surface`."""

    def predict(
        self,
        new: TableLike | None = None,
        which: Which = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: Unseen = "raise",
        random: Random = True,
    ) -> pd.Series | pd.DataFrame:
        """Return a prediction for each row of `new`.

        It is NaN where an input is missing, and where the training data do not determine it, as in
        an empty cell of an interaction. A group that was not seen has random effects of zero.

        With ``strata()``, the mean is a row's chance of being an event among the rows of its set.
        Each new set is taken to have one event, and "linear" omits a constant for each set.

        A Cox model predicts the log of the relative hazard, which is its linear predictor. Only its
        differences between rows of one stratum mean anything. For risks, see `survival`.

        Under separation by a numeric predictor, a row in the gap between the classes gets NaN. With
        more than about four such predictors, some rows at the edge of the gap may get a prediction.

        Parameters
        ----------
        new : table, optional
            By default, the rows that the fit used. A Dask frame gives a lazy result.
        which : {"mean", "linear", "class", "rate", "terms", "dispersion", "hidden"}
            "linear" is what the mean is a function of. "class" is the most probable value of a
            response that has classes. "rate" is the mean for one unit of exposure, which `new` then
            need not have. "terms" splits "linear" into a column for each term, the intercept
            included, and one for any offset. With ``zero=`` or ``hurdle=``, there are also
            "prob-zero", "mean-nonzero", and the first part's "prob-main" and "mean-main".
            "dispersion" is the parameter whose log ``dispersion=`` models, such as a Gaussian's
            standard deviation. "hidden" has a column for each of a network's hidden units, named
            as in `layer_weights`.
        offset, exposure : column name, array or Series, optional
            Needed if the fit had them as values. Named columns are read from `new`.
        unseen : {"raise", "nan", "base"}
            What a level that the fit did not have gives: an error, NaN, or the prediction for the
            reference level. The last two warn, and count the rows.
        random : {True, False, "average"}
            For a mixed model: use each row's own groups, set the random effects to zero, or average
            the mean over the population of groups. Only True needs groupings in `new`.

        Returns
        -------
        Series or DataFrame
            A DataFrame has a column for each of several classes, or of several linear predictors.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": ["no", "yes", "no", "yes"], "x": [1, 2, 3, 4]})
        >>> fit.predict({"x": [1, 4]}, which="class").tolist()
        ['no', 'yes']
        """
        if which == "hidden":
            return self._hidden_units(new, offset, exposure, unseen)
        if (fit := with_random(self, random, default=True)) is not self:
            if not self._has(Feature.MATCHED_SETS):
                return fit.predict(new, which, offset=offset, exposure=exposure, unseen=unseen)
            if random == "average" and which == "mean":
                raise ValueError(
                    "A row's chance within its matched set has no average over groups here. Pass "
                    "random=False, or which='linear' for the log odds."
                )
            fit = self._without_random_effects()
            return fit.predict(new, which, offset=offset, exposure=exposure, unseen=unseen)
        if matched := self._find(MatchedPart):
            return matched.predict(self, new, which, offset, exposure, unseen)
        if self._has(Feature.RISK_SETS):
            self._require(f"predict(which={which!r})")
            which = "linear" if which == "mean" else which
            fit = self._without_strata()
        return super(PredictionMembers, fit).predict(
            new, which, offset=offset, exposure=exposure, unseen=unseen
        )

    def _hidden_units(
        self, new: TableLike | None, offset: RowValues, exposure: RowValues, unseen: Unseen
    ) -> pd.Series | pd.DataFrame:
        self._require("predict(which='hidden')")
        from glmnet_bridge.results.parts.network.weights import unit_values

        if (lazy := self._dask_frame(new)) is not None:
            from glmnet_bridge.distributed.prediction import predict_lazily

            predict = partial(replace(self, _training=None).predict, unseen=unseen)
            arguments = {"offset": offset, "exposure": exposure}
            return predict_lazily(predict, self._spec, lazy, "hidden", **arguments)
        without_groups = replace(self, _spec=self._spec.not_reading(self._spec.groupings))
        rows = (self if new is None else without_groups)._rows_to_predict(
            new, offset, exposure, unseen
        )
        units = unit_values(cast("NetworkPart", self._main).single.network, rows.design, self._spec)
        return rows.in_place(units.to_numpy(), units.columns)

    def get_prediction(
        self,
        new: TableLike | None = None,
        which: str = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: Unseen = "raise",
        random: Random = True,
    ) -> Prediction:
        """Return predictions with standard errors and intervals, under the fit's `cov_type`.

        For a multinomial or ordinal response, they are of each class's probability. For a row of a
        group that a mixed model has not seen, they allow for how much groups differ, so the
        interval holds the true means of new groups.

        With ``absorb=``, they need a single grouping and model-based standard errors.

        Parameters
        ----------
        new, offset, exposure, unseen, random
            As for `predict`.
        which : {"mean", "linear"}

        Notes
        -----
        The interval is made on the scale of the linear predictor, or for a class on that of its log
        odds.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
        >>> fit.get_prediction({"x": [0]}).conf_int().round(2).tolist()
        [[1.04, 6.01]]
        """
        self._require("get_prediction()")
        if (fit := with_random(self, random, default=True)) is not self:
            return fit.get_prediction(new, which, offset=offset, exposure=exposure, unseen=unseen)
        self._require_errors_of_absorbed_effects()
        check_choice("which", which, ("mean", "linear"))
        rows = self._rows_to_predict(new, offset, exposure, unseen)
        if self._surface.population is not None and which == "mean":
            return self._prediction_over_groups(rows, self._surface.population)
        if self.family.has_variance_function:
            return self._prediction_on_link_scale(rows, which)
        if which == "linear" and not self.family.mean_follows_link:
            refuse(
                "get_prediction(which='linear')",
                f"The {self.family.name} family has several linear predictors. Leave "
                "out which=, or use predict(which='linear') for the values alone.",
            )
        return self._prediction_from_several_predictors(rows, which)

    def _prediction_on_link_scale(self, rows: NewRows, which: str) -> Prediction:
        rows = self._determined(rows, "mean" if which == "mean" else "linear")
        eta = self._linear_predictor(rows, "linear")
        variances, dfs = self._errors_of_linear_predictor(rows.design)
        variances, dfs = self._with_new_groups(rows.design, eta, variances, dfs)
        family = self.family if which == "mean" else Gaussian()
        return self._prediction(rows, eta[:, None], variances, dfs, family)

    def _prediction_from_several_predictors(self, rows: NewRows, which: str) -> Prediction:
        """Predict the quantities of `linked_means`, on whose scale the intervals are made."""
        rows = self._determined(rows, "mean")
        eta = self._linear_predictor(rows, "mean")
        linked, variances, dfs = np.empty((3, len(eta), self._n_means))
        for at, design in self._in_chunks(rows.design):
            linked[at], slopes = linked_means(self.family, eta[at])
            errors = self._main.errors_along(self, design, slopes)
            variances[at], dfs[at] = self._with_new_groups(design, eta[at], *errors)
        family = self._family_of_intervals if which == "mean" else Gaussian()
        return self._prediction(rows, linked, variances, dfs, family)

    def _prediction_over_groups(self, rows: NewRows, population: Population) -> Prediction:
        """Predict population-averaged means, with intervals on the scale of a link of them."""
        rows = self._determined(rows, "mean")
        eta = self._linear_predictor(rows, "mean")
        linear = self._main.linear_estimate.linear
        means, variances, dfs = np.empty((3, len(eta), self._n_means))
        in_variances = np.empty((len(eta), len(population.coef_changes)))
        for at, design in self._in_chunks(rows.design):
            means[at], slopes, changes = population.means(design, eta[at], with_slopes=True)
            in_variances[at] = changes[:, 0]
            if self.family.has_variance_function:
                of_eta, dfs[at] = self._errors_of_linear_predictor(design)
                variances[at] = of_eta * slopes[:, 0] ** 2
            else:
                variances[at], dfs[at] = self._main.errors_along(self, design, slopes)
            variances[at] += added_by_variances(population, linear, design, slopes, changes)
        family = self._family_of_intervals
        with np.errstate(divide="ignore", invalid="ignore"):  # as at the limits of a separation
            linked = family.link(means)
            variances = valid_variances(variances / family.link.inverse_derivative(linked) ** 2)
            of_logs = in_variances / means[:, :1]
        prediction = self._prediction(rows, linked, variances, dfs, family)
        if not population.is_exponential:
            return prediction
        return replace(prediction, _skew=population.skew(rows.in_place(of_logs).to_numpy()))

    def _with_new_groups(
        self, design: Design, eta: Floats, variances: Floats, dfs: Floats | float
    ) -> tuple[Floats, Floats | float]:
        part = self._find(RandomEffectsPart)
        if part is None or part.random is not True:
            return variances, dfs
        population = part.population(self, of_new_groups=True)
        return with_new_groups(population, design, eta, variances, dfs)

    @property
    def _n_means(self) -> int:
        return len(self.family.outcome_labels or [None])

    @property
    def _family_of_intervals(self) -> Family:
        """The family whose link gives the scale on which a mean's interval is symmetric."""
        family = self.family
        if family.mean_follows_link:
            return family
        return Gaussian(family.interval_link)

    def _in_chunks(self, design: Design) -> Iterator[tuple[slice, Design]]:
        n_slopes = len(self.family.predictors) * self._n_means
        for at in row_chunks(design.n_rows, at_most=_SLOPES_AT_ONCE // n_slopes + 1):
            if at.stop > at.start:
                yield at, design.take(np.arange(at.start, at.stop))

    def _prediction(
        self, rows: NewRows, linked: Floats, variances: Floats, dfs: Floats | float, family: Family
    ) -> Prediction:
        """Put in place some arrays that have a column for each of a row's means."""
        classes = tuple(self.family.outcome_labels or ())

        def in_place(values: Floats) -> Floats:
            return rows.in_place(values if classes else values[:, 0]).to_numpy()

        errors = in_place(np.sqrt(variances))
        dfs = in_place(dfs) if isinstance(dfs, np.ndarray) else dfs
        return Prediction(rows.index, in_place(linked), errors, family, dfs, classes)

    def _require_errors_of_absorbed_effects(self) -> None:
        absorbed = self._spec.layout.absorbed
        if absorbed and (len(absorbed) > 1 or self._part(LinearPart).cov_type != "nonrobust"):
            refuse(
                "get_prediction()",
                "The standard errors of single predictions need those of the absorbed effects, "
                "which are known only for one grouping and cov_type='nonrobust'. Use predict() or "
                "effect_curve().",
            )

    def _without_random_effects(self) -> Self:
        return without_random_effects(self)

    def _without_strata(self) -> Self:
        """Return a Cox fit whose new rows need no strata, which its linear predictor lacks."""
        layout = self._spec.layout
        unread = {term.call.grouping for term in layout.grouped if term.call.baseline}
        unread -= {term.call.grouping for term in layout.random}
        if layout.strata is None or not unread:
            return self
        fit = replace(self, _spec=self._spec.not_reading(unread))
        vars(fit)["_surface"] = self._surface  # which a loaded fit could not make again
        return fit

    # What `FormulaResults.predict` asks for

    def _determined(self, rows: NewRows, which: Which) -> NewRows:
        surface = self._surface
        rows = replace(rows, design=surface.reading(rows.design))
        origin = None if self._training is None else self._training.origin
        are_new = not (isinstance(origin, ModelFrame) and origin.source is rows.source)
        causes = []
        if are_new and surface.alias_probe is not None:
            aliased = self.aliased or [term.call.name for term in self._spec.layout.absorbed]
            causes.append(undetermined.breaking_aliases(self._inestimable(rows.design), aliased))
        if are_new and surface.separation is not None:
            is_between = surface.separation.between_sides(rows.design)
            causes.append(undetermined.between_sides(is_between, self.separated))
        if which not in ("linear", "terms"):
            causes.append(undetermined.beyond_link(surface, rows))
        causes = [cause for cause in causes if cause.rows.any()]
        for cause in causes:
            warn(cause.message("their predictions are NaN"), cause.category)
        return rows.without(np.any([cause.rows for cause in causes], axis=0)) if causes else rows

    def _linear_predictor(self, rows: NewRows, which: Which) -> Floats:
        surface = self._surface
        eta = surface.predictor.linear_predictor(rows.design, rows.offset)
        cautions = []
        if surface.separation is not None:
            cautions += limit_cautions(surface, eta, self.separated)
        for part in self._parts:
            cautions += part.prediction_cautions(self, rows.design)
        for caution in cautions:
            warn(*caution)
        estimate = surface.predictor
        if which != "linear" or not isinstance(estimate, Estimate) or estimate.separation is None:
            return eta
        # The mean needs only differences between rival predictors, but users see each one's limit.
        finite = estimate.linear.linear_predictor(rows.design, rows.offset)
        return finite + drift(rows.design, estimate.separation.direction)

    @property
    def _sum_of_terms(self) -> LinearPredictor | None:
        predictor = self._predictor
        linear = predictor.linear if isinstance(predictor, Estimate) else predictor
        return linear if isinstance(linear, LinearPredictor) else None

    def _output_for(self, rows: NewRows) -> Output:
        population = self._surface.population
        return self._output if population is None else AveragedOutput(population, rows.design)

    def _terms(self, rows: NewRows) -> pd.DataFrame:
        assert self._sum_of_terms is not None
        return term_table(self._spec, self._surface, self._sum_of_terms, rows)

    def _linear_table(self, rows: NewRows, eta: Floats) -> pd.Series | pd.DataFrame:
        return linear_table(self._spec, self.family, rows, eta + self._first_threshold)

    @property
    def _first_threshold(self) -> float:
        """What an ordinal model's first linear predictor lacks. A network's has no zero but it."""
        linear = self._sum_of_terms
        if linear is None or not self.family.has_thresholds:
            return 0.0
        coefs = linear.params if linear.basis is None else linear.basis.to_original(linear.params)
        return -float(coefs[0])

    def _per_unit(self, asker: str) -> DesignSpec:
        family = self.family
        has_offset_alone = self._spec.offset_names and "exposure" not in self._spec.arguments
        if has_offset_alone and family.link.name not in RATE_LINKS:
            raise ValueError(
                f"{asker} needs exposure=. Under the {family.link.name} link, an offset is not the "
                "log of one."
            )
        if has_offset_alone and is_published_score(self._spec, family.link):
            raise ValueError(f"{asker} needs exposure=. This model's offset is its whole score.")
        spec = super()._per_unit(asker)
        if family.zero_part_argument == "hurdle":
            # Its mean at exactly one unit is known, unless the hurdle has terms in the exposure.
            is_scaled = asker == "per=" and family.models_counts
            if is_scaled or self._spec.hurdle_reads_exposure:
                raise ValueError(
                    f"This hurdle's mean is not in proportion to its exposure, so {asker} has no "
                    "one answer. Set the exposure in the new rows, or for effects with at=."
                )
        return spec

    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        self._require_own_risks()
        eta = self._predictor.linear_predictor(frame.design, frame.offset)
        rows = frame.observations
        terms = self.family.given_response(rows.response).row_terms(
            frame.y, eta, rows.weights, Curvature.NONE
        )
        return self.family.mean(eta), terms.deviance

    def _require_own_risks(self) -> None:
        """Refuse the user's call, which needs each row's mean, if the means are only relative."""
        if self._spec.layout.conditioned:
            self._require_scored_means()

    def _require_scored_means(self) -> None:
        """Refuse the user's call, if it needs means to set against the rows' responses."""
        if refusal := refusal_of("actual_expected()", self._features):
            refuse(f"{public_call()}()", refusal.message(self._features, self.family.name))

    # What `MarginalEffects` asks for

    def _for_effects(self, random: Random) -> Self:
        return with_random(self, random, default="average")

    def _for_question(self, asked: Asked, random: Random) -> Self:
        if asked.horizon is None:
            return self._for_effects(random)
        self._require("effects(time=...)")
        quantity = asked.horizon.quantity(self._spec)
        self._part(BaselinePart).warn_if_extrapolated(self, np.array([quantity.time]))
        fit = self
        if self._training is None and asked.data is not None:
            with suppress(DataError, FormulaError), probing():  # they may be the training rows
                fit = self.with_data(asked.data)
        return at_time(fit._for_effects(random), quantity)

    def _margins(self, data: TableLike | None, unseen: Unseen = "raise") -> Margins:
        check_unseen(unseen)
        if data is None:
            frame = self._rows().frame
            if self._surface.outcome is not None and frame.follow_up is not None:
                # Those who last longer have more rows, and should not count for more.
                is_first = frame.follow_up.first_rows
                frame = frame if is_first.all() else frame.take(is_first)
            return self._main.margins(self, frame)
        frame = rows_to_average(self._spec, data, unseen)
        try:
            frame = in_clusters_of(self, frame, data)
        except DataError:  # some labels are missing, and only the test of subgroups needs them
            frame = in_one_cluster(frame)
        return self._main.margins(self, frame)

    def _margins_at(self, values: Mapping[str, Label]) -> Margins:
        return self._main.margins(self, one_row(self._spec, values))

    def _require_means(self, which: str, has_contrast: bool, on_link_scale: bool) -> None:
        self._require("means()")
        self._require(f"means(which={which!r})")
        if not has_contrast:
            self._require("means(contrast=None)")
        elif not on_link_scale:
            self._require("means(contrast=...)")

    def _allowing_for_smoothness(self, margins: Margins) -> Margins:
        covariance = margins.inference.covariance
        if covariance is None or not self._has(Feature.SMOOTHS):
            return margins
        root = smoothness_root(self._main.linear_estimate, self._spec.layout.smooths, self.scale)
        inference = replace(margins.inference, covariance=covariance.plus_outer(root))
        return margins._replace(inference=inference)

    def _link_for(self, scale: Scale) -> Link:
        if self._has(Feature.RISK_SETS):
            self._require(f"effects(scale={scale!r})")
        elif scale != "odds_ratio":
            self._require_own_risks()
        if self._surface.relative is not None:  # whose mean is the log odds or log hazard already
            return Link("identity")
        return super()._link_for(scale)

    def _question(self, asked: Asked) -> Question:
        question = super()._question(asked)
        return question if self._surface.relative is None else question._replace(of_logs=True)

    @property
    def _effect_labels(self) -> list[str]:
        part = self._find(RandomEffectsPart)
        labels = [] if part is None else [LABELS[part.random]]
        outcome = self._surface.outcome
        return labels if outcome is None else [outcome.label(self._spec), *labels]
