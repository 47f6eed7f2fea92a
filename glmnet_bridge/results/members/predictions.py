"""A fit's predictions, with or without their standard errors, and the averages of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Label, RowValues, TableLike
from glmnet_bridge.errors import DataError, check_choice, check_flag, public_call, warn
from glmnet_bridge.families import Gaussian
from glmnet_bridge.families.discrete import Binomial, Poisson
from glmnet_bridge.families.links import RATE_LINKS, Link
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula import DesignSpec, ModelFrame, NewRows
from glmnet_bridge.formula.other_rows import rows_to_average
from glmnet_bridge.formula.reference_grid import one_row
from glmnet_bridge.formula.terms.unseen import Unseen, check_unseen
from glmnet_bridge.inference.covariance.smoothness import smoothness_root
from glmnet_bridge.inference.effects.averages import Question
from glmnet_bridge.inference.effects.marginal import Margins
from glmnet_bridge.inference.effects.terms import term_table
from glmnet_bridge.inference.prediction import Prediction
from glmnet_bridge.inference.several_predictors import linked_means
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.directions import drift
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.results import undetermined
from glmnet_bridge.results.cautions import limit_cautions
from glmnet_bridge.results.effects import Asked, MarginalEffects, Scale
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.new_rows import in_clusters_of, in_one_cluster
from glmnet_bridge.results.parts.linear import LinearPart
from glmnet_bridge.results.parts.matched import MatchedPart
from glmnet_bridge.results.parts.random_effects import without_random_effects
from glmnet_bridge.results.prediction import Which, linear_table
from glmnet_bridge.supported.features import Feature
from glmnet_bridge.supported.requests import refusal_of, refuse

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
        random: bool = True,
    ) -> pd.Series | pd.DataFrame:
        """Return a prediction for each row of `new`.

        It is NaN where an input is missing, and where the training data do not determine it, as in
        an empty cell of an interaction. A group that was not seen has random effects of zero.

        With ``strata()``, the mean is a row's chance of being an event among the rows of its set.
        Each new set is taken to have one event, and "linear" is short of a constant for each set.

        Parameters
        ----------
        new : table, optional
            By default, the rows that the fit used. A Dask frame gives a lazy result.
        which : {"mean", "linear", "class", "rate", "terms"}
            "linear" is what the mean is a function of. "class" is the most probable value of a
            response that has classes. "rate" is the mean for one unit of exposure, which `new`
            then need not have. "terms" splits "linear" into a column for each term, the intercept
            included, and one for any offset.
        offset, exposure : column name, array or Series, optional
            Needed if the fit had them as values. Named columns are read from `new`.
        unseen : {"raise", "nan", "base"}
            What a level that the fit did not have gives: an error, NaN, or the prediction for the
            reference level. The last two warn, and count the rows.
        random : bool
            If false, all the random effects are zero, and `new` needs no groupings. That is the
            mean of a typical group, which under a curved link is not the average over groups.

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
        if not check_flag("random", random):
            if not self._has(Feature.RANDOM_EFFECTS):
                raise ValueError("This model has no random effects, so it would ignore random=.")
            fit = self._without_random_effects()
            return fit.predict(new, which, offset=offset, exposure=exposure, unseen=unseen)
        if matched := self._find(MatchedPart):
            return matched.predict(self, new, which, offset, exposure, unseen)
        return super().predict(new, which, offset=offset, exposure=exposure, unseen=unseen)

    def get_prediction(
        self,
        new: TableLike | None = None,
        which: str = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: Unseen = "raise",
    ) -> Prediction:
        """Return predictions with standard errors and intervals, under the fit's `cov_type`.

        For a multinomial or ordinal response, they are of each class's probability.

        Parameters
        ----------
        new, offset, exposure, unseen
            As for `predict`.
        which : {"mean", "linear"}

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
        >>> fit.get_prediction({"x": [0]}).conf_int().round(2).tolist()
        [[1.04, 6.01]]
        """
        self._require("get_prediction()")
        self._require_errors_of_absorbed_effects()
        check_choice("which", which, ("mean", "linear"))
        rows = self._rows_to_predict(new, offset, exposure, unseen)
        if self.family.has_variance_function:
            return self._prediction_on_link_scale(rows, which)
        if which == "linear":
            refuse(
                "get_prediction(which='linear')",
                f"The {self.family.name} family has several linear predictors. Leave "
                "out which=, or use predict(which='linear') for the values alone.",
            )
        return self._prediction_from_several_predictors(rows)

    def _prediction_on_link_scale(self, rows: NewRows, which: str) -> Prediction:
        rows = self._determined(rows, "mean" if which == "mean" else "linear")
        eta = rows.in_place(self._linear_predictor(rows, "linear"))
        variances = self._main.linear_variances(self, rows.design)
        errors = rows.in_place(np.sqrt(variances)).to_numpy()
        family = self.family if which == "mean" else Gaussian()
        return Prediction(eta.index, eta.to_numpy(), errors, family, self._dfs_of(rows))

    def _dfs_of(self, rows: NewRows) -> Floats | float:
        """Return the degrees of freedom of some rows' linear predictors."""
        inference = self._inference
        if inference.rule is None or not rows.design.n_rows:
            return inference.default_df
        working = rows.design.rebased(self._main.linear_estimate.basis)
        dfs = np.broadcast_to(inference.df_of_rows(working), working.n_rows)
        return rows.in_place(dfs).to_numpy()

    def _prediction_from_several_predictors(self, rows: NewRows) -> Prediction:
        """Predict each class's probability, or a two-part mean, with intervals on a log scale."""
        rows = self._determined(rows, "mean")
        eta = self._linear_predictor(rows, "mean")
        classes = tuple(self.family.outcome_labels or ())
        linked, variances, dfs = np.empty((3, len(eta), len(classes) or 1))
        n_slopes = len(self.family.predictors) * linked.shape[1]
        for at in row_chunks(len(eta), at_most=_SLOPES_AT_ONCE // n_slopes + 1) if len(eta) else ():
            design = rows.design.take(np.arange(at.start, at.stop))
            linked[at], slopes = linked_means(self.family, eta[at])
            variances[at], dfs[at] = self._main.errors_along(self, design, slopes)

        def in_place(values: Floats) -> Floats:
            return rows.in_place(values if classes else values[:, 0]).to_numpy()

        errors = in_place(np.sqrt(variances))
        family = Binomial() if classes else Poisson()
        return Prediction(rows.index, in_place(linked), errors, family, in_place(dfs), classes)

    def _require_errors_of_absorbed_effects(self) -> None:
        absorbed = self._spec.layout.absorbed
        if absorbed and (len(absorbed) > 1 or self._part(LinearPart).cov_type != "nonrobust"):
            refuse(
                "get_prediction()",
                "The errors of single predictions need those of the absorbed effects, which are "
                "known only for one grouping and no robust errors. Use predict() or "
                "effect_curve().",
            )

    def _without_random_effects(self) -> Self:
        return without_random_effects(self)

    # What `FormulaResults.predict` asks for

    def _determined(self, rows: NewRows, which: Which) -> NewRows:
        surface = self._surface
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
        terms = self.family.row_terms(frame.y, eta, frame.observations.weights, Curvature.NONE)
        return self.family.mean(eta), terms.deviance

    def _require_own_risks(self) -> None:
        """Refuse the user's call, which needs each row's mean, if the means are only relative."""
        if refusal := refusal_of("validate()", self._features):
            refuse(f"{public_call()}()", refusal.message(self._features, self.family.name))

    # What `MarginalEffects` asks for

    def _margins(self, data: TableLike | None, unseen: Unseen = "raise") -> Margins:
        check_unseen(unseen)
        if data is None:
            return self._main.margins(self, self._rows().frame)
        frame = rows_to_average(self._spec, data, unseen)
        try:
            frame = in_clusters_of(self, frame, data)
        except DataError:  # some labels are missing, and only the test of subgroups needs them
            frame = in_one_cluster(frame)
        return self._main.margins(self, frame)

    def _margins_at(self, values: Mapping[str, Label]) -> Margins:
        return self._main.margins(self, one_row(self._spec, values))

    def _require_means(self, which: str, cancels_intercept: bool) -> None:
        self._require(f"means(which={which!r})")
        if not cancels_intercept:
            self._require("means(contrast=None)")

    def _allowing_for_smoothness(self, margins: Margins) -> Margins:
        covariance = margins.inference.covariance
        if covariance is None or not self._has(Feature.SMOOTHS):
            return margins
        root = smoothness_root(self._main.linear_estimate, self._spec.layout.smooths, self.scale)
        inference = replace(margins.inference, covariance=covariance.plus_outer(root))
        return margins._replace(inference=inference)

    def _link_for(self, scale: Scale) -> Link:
        if scale != "odds_ratio":
            self._require_own_risks()
        if self._surface.relative is not None:  # whose mean is the log odds already
            return Link("identity")
        return super()._link_for(scale)

    def _question(self, asked: Asked) -> Question:
        question = super()._question(asked)
        return question if self._surface.relative is None else question._replace(of_logs=True)

    @property
    def _effect_labels(self) -> list[str]:
        return ["given each group's effect"] if self._has(Feature.RANDOM_EFFECTS) else []
