"""A fitted conditional logistic regression."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NoReturn, Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, RowValues, TableLike
from glmnet_bridge.errors import DataWarning, listed, public_call, warn
from glmnet_bridge.families import Gaussian, Link
from glmnet_bridge.families.conditional import ConditionalBinomial
from glmnet_bridge.fitting.linear import fit_linear
from glmnet_bridge.fitting.matched import informative_sets
from glmnet_bridge.fitting.null import deviance_of_offset
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.formula.layout import RandomTerm
from glmnet_bridge.formula.rows import Rows
from glmnet_bridge.formula.unseen import Unseen
from glmnet_bridge.inference import goodness, robust, submodels
from glmnet_bridge.inference.effects import Question
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.inference.surface import Relative, Surface
from glmnet_bridge.likelihoods.matched import MatchedSets, Sets
from glmnet_bridge.linalg.directions import LEAST_SHIFT, displacement
from glmnet_bridge.linalg.observations import Observations, first_rows
from glmnet_bridge.models.glm.linear import LinearResults
from glmnet_bridge.models.glm.results import GLMResults
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.effects import Asked, Scale
from glmnet_bridge.results.model import Unavailable
from glmnet_bridge.results.prediction import Which
from glmnet_bridge.results.summary import COVARIANCE, DEVIANCES, FAMILY, RESPONSE, ROWS, Layout
from glmnet_bridge.storage.schema import INTEGER, TEXT, Many, Schema

_LAYOUT = Layout(
    "Conditional Logistic Regression Results",
    (*RESPONSE, *FAMILY, "Method", "Converged", "No. Iterations", *COVARIANCE, *ROWS),
    ("No. Sets", "Informative Sets", "Df Model", *DEVIANCES, "AIC", "BIC"),
)


@dataclass(frozen=True, eq=False, repr=False)
class ConditionalResults(GLMResults):
    """A logistic regression with ``strata()``, given the number of events in each matched set.

    It estimates odds ratios, but no intercept and so no risks.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> pairs = {"pair": [1, 1, 2, 2, 3, 3, 4, 4], "case": [1, 0] * 4}
    >>> pairs["exposed"] = [1, 0, 1, 0, 1, 0, 0, 1]
    >>> fit = gb.fit("case ~ exposed + strata(pair)", pairs)
    >>> fit.tidy(exponentiate=True)["estimate"].round(3).to_dict()
    {'exposed': 3.0}
    """

    _kind = "conditional"
    _statistics_schema: ClassVar[Schema] = LinearResults._statistics_schema | {
        "informative": Many(INTEGER),
        "matching": Many(TEXT),
    }

    @classmethod
    def _fit(cls, training: Training, options: GLMOptions, start: Floats | None = None) -> Self:
        fit = fit_linear(training, options)
        return cls(training.spec, training.counts, training, fit.family, fit.estimate, options)

    @property
    def n_sets(self) -> int:
        """The number of matched sets."""
        return self._sets.n_levels

    @property
    def n_uninformative(self) -> int:
        """The number of sets that are all events or have none, and so do not count."""
        return self.n_sets - self._informative[0]

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return a summary that prints as text, and renders in a notebook, as a GLM does."""
        facts = {"No. Sets": self.n_sets, "Informative Sets": self._informative[0], "Scale": None}
        left = self._counts.n_rows - self._informative[1]
        note = (
            f"{self.n_uninformative:,} of the sets, with {left:,} rows, are all events or have "
            "none. They say nothing of the coefficients."
        )
        return self._summary(_LAYOUT, facts, self._tables(alpha, exponentiate), [note] * bool(left))

    def predict(
        self,
        new: TableLike | None = None,
        which: Which = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: Unseen = "raise",
    ) -> pd.Series | pd.DataFrame:
        """Return each row's chance of being an event, among the rows of its own set.

        Parameters
        ----------
        new : table, optional
            Rows in sets, each of which is taken to have one event, as a choice has. By default,
            the training rows, given the events that their sets had.
        which : {"mean", "linear"}
            "linear" is the log odds, short of a constant for each set. It needs no sets.
        offset, exposure, unseen
            As for any fit.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> pairs = {"pair": [1, 1, 2, 2, 3, 3], "case": [1, 0] * 3, "x": [1, 0, 1, 0, 0, 1]}
        >>> fit = gb.fit("case ~ x + strata(pair)", pairs)
        >>> fit.predict({"pair": [9, 9, 9], "x": [1, 0, 0]}).round(2).tolist()
        [0.5, 0.25, 0.25]
        """
        if which not in ("mean", "linear"):
            raise ValueError(f"A fit of {self._sets.call.name} has only which='mean' or 'linear'.")
        if new is None and which == "mean":
            rows = self._rows_to_predict(None, offset, exposure, unseen)
            return rows.in_place(self.family.mean(self._eta))
        rows = self._without_sets()._rows_to_predict(new, offset, exposure, unseen)
        eta = self._linear_predictor(rows, "linear")
        return rows.in_place(eta if which == "linear" else self._one_each(new, rows, eta))

    def _one_each(self, new: TableLike, rows: NewRows, eta: Floats) -> Floats:
        """A set that lacks some row's prediction has none."""
        labels = Rows(self._spec._snapshot(new, self._sets.call.groups, {}))
        columns = {name: labels.coded(name).values for name in self._sets.call.groups}
        table = pd.DataFrame(columns).where(lambda codes: codes >= 0)
        table["eta"] = rows.in_place(eta).to_numpy()
        table["shift"] = rows.in_place(displacement(rows.design, self._probe)).to_numpy()
        sets, shifts = (table.groupby(list(columns))[each] for each in ("eta", "shift"))
        if count := np.count_nonzero(shifts.max() - shifts.min() > LEAST_SHIFT):
            names = listed(self.aliased + self.separated)
            warn(
                f"In {count:,} of the sets the rows differ in {names}, which "
                "the fit could not estimate, so the training data do not determine their chances. "
                "They are NaN.",
                DataWarning,
            )
        odds = np.exp(table["eta"] - sets.transform("max"))
        totals = odds.groupby(sets.ngroup()).transform("sum")
        shares = (odds / totals).where(sets.transform("count") == sets.transform("size"))
        shares = shares.where(shifts.transform("max") - shifts.transform("min") <= LEAST_SHIFT)
        return shares.to_numpy()[slice(None) if rows.kept is None else rows.kept]

    def _without_sets(self) -> Self:
        """Return this fit as one that does not read the sets' labels."""
        unread = self._spec.groupings[self._sets.call.grouping]._replace(parts=())
        groupings = self._spec.groupings | {self._sets.call.grouping: unread}
        return replace(self, _spec=replace(self._spec, groupings=groupings))

    @property
    def _sets(self) -> RandomTerm:
        return self._spec.layout.grouped[0]

    @cached_property
    def _matched(self) -> Observations:
        """The rows that were fitted."""
        rows = informative_sets(self._observations, self._sets.call.name)
        return MatchedSets().identifiable(rows)

    @cached_property
    def _informative(self) -> tuple[int, int]:
        """How many sets inform, and their rows."""
        return len(Sets.of(self._matched.response).starts), self._matched.n_rows

    @property
    def _fitted(self) -> submodels.Fitted:
        return submodels.Fitted(self._matched, ConditionalBinomial(), self._estimate, None, False)

    @property
    def _surface(self) -> Surface:
        """Its mean is the log odds. Averaged odds would weight sets by their unknown constants."""
        relative = Relative(self._probe, self._matching)
        return Surface(self._estimate, Gaussian(), relative=relative)

    @property
    def _probe(self) -> Floats:
        """A blend of the directions in which the coefficients are aliased or infinite."""
        estimate, lost = self._estimate, self._estimate.separated
        probe = np.zeros(estimate.basis.n_columns)
        probe[lost] = 1e5 * (2 + np.cos(lost))  # unrelated, so that none cancel
        return probe if estimate.alias_probe is None else probe + estimate.alias_probe

    @cached_property
    def _matching(self) -> tuple[str, ...]:
        """The variables that are constant within every set."""
        frame = self._rows().frame
        rows = Rows(frame.source, frame.kept)
        assert frame.sets is not None
        firsts = first_rows(frame.sets)
        columns = {name: rows.column(name).values for name in self._spec.variables}
        return tuple(name for name, v in columns.items() if np.array_equal(v, v[firsts]))

    @cached_property
    def _eta(self) -> Floats:
        """The log odds of each row's chance within its set."""
        frame = self._rows().frame
        eta = self._predictor.linear_predictor(frame.design, frame.offset)
        return self.family.link(MatchedSets().chances(eta, frame.observations.response))

    @cached_property
    def _goodness(self) -> goodness.Goodness:
        null = deviance_of_offset(self._matched, ConditionalBinomial())
        return goodness.Goodness(null, -self.deviance / 2, -null / 2, np.nan)

    @cached_property
    def _pearson_chi2(self) -> float:
        return float((self.resid_pearson**2).sum())

    @cached_property
    def _response_totals(self) -> tuple[float, ...]:
        """A set's chances add up to its events."""
        events = float(self._observations.weights_or_ones() @ self._observations.y)
        return events, events, 0.0

    @cached_property
    def _sandwich(self) -> robust.Sandwich | None:
        if self.cov_type == "nonrobust":
            return None
        rows, estimate = self._matched, self._estimate

        def scorer(part: Observations) -> robust.Scores:
            eta = estimate.linear_predictor(part.design, part.offset)
            scores = MatchedSets().unit_scores(eta, part.response).scores
            return robust.Scores(part.design.rebased(estimate.basis), scores[None])

        counts = rows.n_rows, estimate.rank
        return robust.sandwich(rows, scorer, estimate.inverse_information, self.cov_type, *counts)

    def _fit_cautions(self) -> list[Caution]:
        was, now = "of earlier", "of the matching and earlier"
        return [c._replace(message=c.message.replace(was, now)) for c in super()._fit_cautions()]

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Unavailable(
            f"{public_call()} needs each row's own risk, which a fit of {self._sets.call.name} "
            "does not have. For odds ratios use tidy(exponentiate=True), or scale='odds_ratio' in "
            "effects() and effect_curve(). To choose between fits, use gb.anova or their aic."
        )

    def _link_for(self, scale: Scale) -> Link:
        return Link("identity") if scale == "odds_ratio" else self._refuse()

    def _question(self, asked: Asked) -> Question:
        return super()._question(asked)._replace(of_logs=True)

    _prediction = _scored_rows = _refuse

    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        self._refuse()
