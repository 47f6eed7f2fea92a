"""A fitted GLM with absorbed fixed effects."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, RowValues, TableLike
from glmnet_bridge.errors import DataWarning, listed
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.fitting.absorbed.fit import estimate_absorbed
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula.layout import RandomTerm
from glmnet_bridge.inference import robust
from glmnet_bridge.inference.leverage import score_and_weight
from glmnet_bridge.inference.prediction import Prediction
from glmnet_bridge.linalg.covariance import DenseCovariance, LowRankCovariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.models.glm.cautions import glm_cautions
from glmnet_bridge.models.glm.options import GLMOptions
from glmnet_bridge.models.glm.results import GLMResults
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.storage.schema import FLAG, NUMBER, Schema

_FEW_OBSERVATIONS = 20  # to a group, below which a binary model's bias passes about 5%


@dataclass(frozen=True, eq=False, repr=False)
class AbsorbedResults(GLMResults):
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

    _rank_is_exact: bool = field(kw_only=True)

    _kind = "absorbed"
    _schema: ClassVar[Schema] = GLMResults._schema | {"rank_is_exact": FLAG}
    _statistics_schema: ClassVar[Schema] = GLMResults._statistics_schema | {"n_trials": NUMBER}

    @classmethod
    def _fit(cls, training: Training, options: GLMOptions, start: Floats | None = None) -> Self:
        spec, family = training.spec, options.family
        assert isinstance(family, ExponentialFamily)
        found = estimate_absorbed(training.frame.observations, spec.layout, family, options.control)
        parts = spec, training.counts, training, found.family, found.estimate, options
        return cls(*parts, _rank_is_exact=found.rank_is_exact)

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """Each grouping's effects, by level. A separated level's is infinite.

        The first grouping holds the intercept. In each other, the first level of each connected
        set is zero.
        """
        params, groupings = self._estimate.params(), self._spec.groupings
        return {
            term.call.name: pd.Series(
                params[term.positions], groupings[term.call.name].index, name="effect"
            )
            for term in self._absorbed
        }

    @property
    def n_separated(self) -> int:
        """The number of rows in groups whose responses all lie at one limit, such as all zeros."""
        return 0 if self._estimate.separation is None else self._estimate.separation.n_rows

    @property
    def separated(self) -> list[str]:
        """The groupings that have separated levels."""
        columns = self._estimate.separated
        return [t.call.name for t in self._absorbed if np.isin(t.positions, columns).any()]

    @property
    def df_model(self) -> float:
        """The number of coefficients and effects estimated, less one for the intercept."""
        return self.edf - 1

    def get_prediction(
        self,
        new: TableLike | None = None,
        which: str = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
    ) -> Prediction:
        """Return predictions with errors, as a GLM does: for one grouping, and plain errors."""
        if len(self._absorbed) > 1 or self.cov_type != "nonrobust":
            raise ValueError(
                "The errors of single predictions need those of the absorbed effects, which are "
                "known only for one grouping and no robust errors. Use predict() or effect_curve()."
            )
        return super().get_prediction(new, which, offset=offset, exposure=exposure)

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
            residuals = part.design.rebased(estimate.basis).matvec(whole.loadings.T)
            score, _ = score_and_weight(part, self.family, estimate)
            return robust.Scores(Design.from_array(residuals), score[None])

        bread, counts = DenseCovariance(whole.core), (self.nobs, estimate.rank)
        found = robust.sandwich(self._observations, scorer, bread, self.cov_type, *counts)
        return found._replace(
            covariance=replace(whole.scaled(self.scale), core=found.covariance.dense())
        )

    def _fit_cautions(self) -> list[Caution]:
        estimate = replace(self._estimate, separation=None)
        found = glm_cautions(estimate, self.aliased, [], self.family, self.method, self.df_resid)
        found = [
            each._replace(
                message=each.message.replace("earlier", "the absorbed effects and earlier")
            )
            for each in found
        ]
        if self.family._response != "binomial":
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
        bound = "" if self._rank_is_exact else "at most "
        notes = [f"Absorbed: {levels}, which take {bound}{df:,} degrees of freedom."]
        if self.n_separated:
            notes.append(
                f"{len(self._estimate.separated):,} levels of {listed(self.separated)}, with "
                f"{self.n_separated:,} rows, have responses that all lie at one limit. They are "
                "fitted exactly, and left out of the estimate of the coefficients."
            )
        return notes + super()._closing_notes()
