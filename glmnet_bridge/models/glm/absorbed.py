"""A fitted GLM with absorbed fixed effects."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, RowValues, TableLike
from glmnet_bridge.errors import DataWarning, listed
from glmnet_bridge.fitting.linear import fit_linear
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula.layout import RandomTerm
from glmnet_bridge.formula.unseen import Unseen
from glmnet_bridge.inference import robust
from glmnet_bridge.inference.leverage import glm_scores
from glmnet_bridge.inference.prediction import Prediction
from glmnet_bridge.linalg.covariance import DenseCovariance, LowRankCovariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.models.glm.cautions import glm_cautions
from glmnet_bridge.models.glm.classes import MultinomialResults
from glmnet_bridge.models.glm.linear import Labelled, LinearResults
from glmnet_bridge.models.glm.results import GLMResults
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.storage.schema import FLAG, NUMBER, Schema

_FEW_OBSERVATIONS = 20  # to a group, below which a binary model's bias passes about 5%


@dataclass(frozen=True, eq=False, repr=False)
class LinearAbsorbedResults(LinearResults[Labelled]):
    """A linear predictor with fixed effects that are not among its `params`."""

    _rank_is_exact: bool = field(kw_only=True)

    _schema: ClassVar[Schema] = LinearResults._schema | {"rank_is_exact": FLAG}
    _statistics_schema: ClassVar[Schema] = LinearResults._statistics_schema | {"n_trials": NUMBER}

    @classmethod
    def _fit(cls, training: Training, options: GLMOptions, start: Floats | None = None) -> Self:
        spec, found = training.spec, fit_linear(training, options)
        parts = spec, training.counts, training, found.family, found.estimate, options
        return cls(*parts, _rank_is_exact=found.rank_is_exact)

    @property
    def fixed_effects(self) -> dict[str, pd.Series | pd.DataFrame]:
        """Each grouping's effects by level, in a column for each of several linear predictors.

        The first grouping holds the intercept. In each other, the first level of each connected
        set is zero. A separated level's effect is infinite.
        """
        names = [self.family.predictors[k] for k in self.family.free_predictors]
        params, found = self._estimate.params().reshape(len(names), -1).T, {}
        for term in self._absorbed:
            table = pd.DataFrame(params[term.positions], self._spec.groupings[term.call.name].index)
            is_one = len(self.family.predictors) == 1
            found[term.call.name] = (
                table[0].rename("effect") if is_one else table.set_axis(names, axis=1)
            )
        return found

    @property
    def n_separated(self) -> int:
        """The number of rows in groups whose responses all lie at one limit, such as all zeros.

        In a multinomial, it is those in groups that lack a class.
        """
        return 0 if self._estimate.separation is None else self._estimate.separation.n_rows

    @property
    def separated(self) -> list[str]:
        """The coefficients that have no finite estimate, and the groupings with such levels."""
        return self._infinite + self._separated_groupings

    @property
    def _infinite(self) -> list[str]:
        is_lost = np.isin(self._shown, self._estimate.separated)
        return list(compress(self._names, is_lost))

    @property
    def _separated_groupings(self) -> list[str]:
        columns = self._estimate.separated % len(self._spec.column_names)
        return [t.call.name for t in self._absorbed if np.isin(t.positions, columns).any()]

    @property
    def df_model(self) -> float:
        """The number of coefficients and effects estimated, less the intercepts."""
        return self.edf - len(self.family.free_predictors)

    @property
    def _absorbed(self) -> tuple[RandomTerm, ...]:
        return self._spec.layout.absorbed

    @property
    def _has_level(self) -> bool:
        return True

    @property
    def _lost(self) -> tuple[list[str], list[str]]:
        return self.aliased or [term.call.name for term in self._absorbed], self.separated

    @cached_property
    def _n_trials(self) -> float:
        rows = self._observations
        return float(
            np.sum(rows.frequencies_or_ones() * (1 if rows.trials is None else rows.trials))
        )

    @cached_property
    def _sandwich(self) -> robust.Sandwich | None:
        """That of the columns' residuals from the effects, as Frisch, Waugh and Lovell allow."""
        estimate, whole = self._estimate, self._estimate.inverse_information
        assert isinstance(whole, LowRankCovariance)
        if self.cov_type == "nonrobust":
            return None

        def scorer(part: Observations) -> robust.Scores:
            working, values, _ = glm_scores(part, self.family, estimate, False)
            pairs = zip(values, np.split(whole.loadings, len(values)), strict=True)
            scores = sum(score[:, None] * working.matvec(own.T) for score, own in pairs)
            return robust.Scores(Design.from_array(np.asarray(scores)), np.ones((1, part.n_rows)))

        bread, counts = DenseCovariance(whole.core), (self.nobs, estimate.rank)
        found = robust.sandwich(self._observations, scorer, bread, self.cov_type, *counts)
        return found._replace(
            covariance=replace(whole.scaled(self.scale), core=found.covariance.dense())
        )

    def _fit_cautions(self) -> list[Caution]:
        estimate = self._estimate if self._infinite else replace(self._estimate, separation=None)
        lost = self.aliased, self._infinite
        found = glm_cautions(estimate, *lost, self.family, self.method, self.df_resid)
        found = [
            each._replace(
                message=each.message.replace("earlier", "the absorbed effects and earlier")
            )
            for each in found
        ]
        if self.family.response_kind == "numeric":
            return found
        finest = max(self._absorbed, key=lambda term: term.n_levels)
        if (size := self._n_trials / finest.n_levels) < _FEW_OBSERVATIONS:
            message = (
                f"With only {size:.1f} observations for each level of {finest.call.name!r}, the "
                f"coefficients are biased away from zero, by roughly {1 / max(size - 1, 1):.0%} "
                f"(the incidental-parameter problem). Consider (1 | {finest.call.name}) instead."
            )
            found.append(Caution(message, DataWarning))
        return found

    def _closing_notes(self) -> list[str]:
        levels = ", ".join(
            f"{term.call.name} ({term.n_levels:,} levels)" for term in self._absorbed
        )
        df = sum(term.n_levels for term in self._absorbed) - self._estimate.redundant
        df *= self._estimate.linear.n_sets
        bound = "" if self._rank_is_exact else "at most "
        notes = [f"Absorbed: {levels}, which take {bound}{df:,} degrees of freedom."]
        if self.n_separated and self.family.outcome_labels:
            notes.append(
                f"Some levels of {listed(self.separated)}, with {self.n_separated:,} rows, lack a "
                "class. Its fitted probability there is exactly 0."
            )
        elif self.n_separated and not self._infinite:
            notes.append(
                f"{len(self._estimate.separated):,} levels of {listed(self.separated)}, with "
                f"{self.n_separated:,} rows, have responses that all lie at one limit. They are "
                "fitted exactly, and left out of the estimate of the coefficients."
            )
        return notes + super()._closing_notes()


@dataclass(frozen=True, eq=False, repr=False)
class AbsorbedResults(LinearAbsorbedResults[pd.Series], GLMResults):
    """A GLM fitted with ``absorb=``. Its numbers are those of the fit with a dummy for each level.

    The absorbed effects hold the intercept, so `params` has none.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"y": [1.0, 3, 4, 7, 8, 9], "x": [0, 1] * 3, "g": list("aabbcc")}
    >>> fit = gb.fit("y ~ x", table, family="gaussian", absorb="g")
    >>> fit.params.round(2).to_dict(), fit.fixed_effects["g"].round(2).to_dict()
    ({'x': 2.0}, {'a': 1.0, 'b': 4.5, 'c': 7.5})
    """

    _kind = "absorbed"

    def get_prediction(
        self,
        new: TableLike | None = None,
        which: str = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: Unseen = "raise",
    ) -> Prediction:
        """Return predictions with errors, as a GLM does: for one grouping, and plain errors."""
        if len(self._absorbed) > 1 or self.cov_type != "nonrobust":
            raise ValueError(
                "The errors of single predictions need those of the absorbed effects, which are "
                "known only for one grouping and no robust errors. Use predict() or effect_curve()."
            )
        return super().get_prediction(new, which, offset=offset, exposure=exposure, unseen=unseen)


@dataclass(frozen=True, eq=False, repr=False)
class AbsorbedMultinomialResults(LinearAbsorbedResults[pd.DataFrame], MultinomialResults):
    """A multinomial fitted with ``absorb=``: each level has an effect on each class's log odds.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> trips = {"by": ["bus", "car", "foot"] * 2, "town": list("aaabbb")}
    >>> counts = [20, 40, 20, 30, 30, 90]
    >>> fit = gb.fit("by ~ 1", trips, family="multinomial", freq_weights=counts, absorb="town")
    >>> fit.fixed_effects["town"].loc["b", "foot"].round(3).item()
    1.099
    """

    _kind = "absorbed multinomial"
