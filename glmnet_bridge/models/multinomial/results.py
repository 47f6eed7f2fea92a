"""A fitted multinomial GLM."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import SeparationWarning, listed, warn
from glmnet_bridge.estimation.observations import Observations
from glmnet_bridge.estimation.softmax.estimate import SoftmaxEstimate
from glmnet_bridge.estimation.softmax.fit import estimate_softmax
from glmnet_bridge.estimation.softmax.objective import Classes
from glmnet_bridge.estimation.softmax.separation import ruled_out
from glmnet_bridge.families.multinomial import softmax_terms
from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.inference import robust
from glmnet_bridge.inference.effects import Surface
from glmnet_bridge.inference.hypotheses import Combinations
from glmnet_bridge.inference.submodels import Submodel, fit_class_columns
from glmnet_bridge.inference.summary import Summary, format_count, format_total
from glmnet_bridge.inference.wald import wald_table
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.models.class_results import ClassResults
from glmnet_bridge.models.glm.cautions import (
    Caution,
    aliasing_caution,
    convergence_caution,
    inestimable_caution,
    limit_caution,
    weight_cautions,
)
from glmnet_bridge.models.likelihood import LikelihoodResults
from glmnet_bridge.models.training import Training
from glmnet_bridge.solvers.control import METHOD_NAMES, Control
from glmnet_bridge.solvers.objective import Status, history_frame


@dataclass(frozen=True)
class MultinomialOptions:
    """What was asked for. `reference` is a position among the classes."""

    control: Control
    reference: int = 0
    cov_type: str = "nonrobust"


@dataclass(frozen=True, eq=False, repr=False)
class MultinomialResults(ClassResults, LikelihoodResults):
    """A fitted multinomial GLM, as `Multinomial.fit` and `fit` return it.

    `params`, `bse`, `tvalues` and `pvalues` have a row for each column of the design, and a column
    for each class but the `reference`. `tidy`, `conf_int` and `cov_params` are indexed by class and
    then coefficient. Elsewhere one coefficient is named as in ``"car:Intercept"``.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> trips = {"by": ["bus", "car", "foot"] * 2, "wet": [0, 0, 0, 1, 1, 1]}
    >>> fit = gb.fit("by ~ wet", trips, family="multinomial", freq_weights=[4, 4, 8, 5, 10, 2])
    >>> fit.tidy(exponentiate=True).loc[("foot", "wet"), "estimate"].round(2).item()
    0.2
    """

    _estimate: SoftmaxEstimate
    _options: MultinomialOptions

    @classmethod
    def _fit(
        cls, training: Training, options: MultinomialOptions, start_params: Floats | None = None
    ) -> "MultinomialResults":
        spec = training.spec
        estimate = estimate_softmax(
            training.data,
            len(spec.column_names),
            spec.intercept,
            Classes(len(spec.classes or ()), options.reference),
            options.control,
            start_params,
        )
        return cls(spec, training.counts, training, estimate, options)

    def _refit(self, frame: ModelFrame) -> "MultinomialResults":
        control = replace(self._options.control, progress=False)
        return self._fit(Training.of(frame), replace(self._options, control=control))

    @property
    def reference(self) -> Any:
        """The class against which the others' log odds are modelled."""
        return self.classes[self._options.reference]

    @property
    def params(self) -> pd.DataFrame:
        """The estimates: NaN if aliased, and infinite if separated."""
        return self._by_class(self._estimates)

    @property
    def bse(self) -> pd.DataFrame:
        """The standard errors."""
        return self._by_class(self._errors)

    @property
    def tvalues(self) -> pd.DataFrame:
        """Each estimate over its standard error."""
        return self._by_class(self.tidy()["statistic"].to_numpy())

    @property
    def pvalues(self) -> pd.DataFrame:
        """Two-sided Wald p-values."""
        return self._by_class(self.tidy()["pvalue"].to_numpy())

    @property
    def deviance(self) -> float:
        """Minus twice the log-likelihood, since the saturated model's is zero."""
        return self._estimate.deviance

    @property
    def df_model(self) -> int:
        """The number of coefficients estimated, less the intercepts."""
        return self._estimate.rank - (self._spec.intercept is not None) * len(self._others)

    @property
    def df_resid(self) -> float:
        """The number of observations less the number of coefficients estimated."""
        return self.nobs - self._estimate.rank

    @property
    def aic(self) -> float:
        """Akaike's criterion."""
        return self.deviance + 2 * self._estimate.rank

    @property
    def bic(self) -> float:
        """Schwarz's criterion."""
        return self.deviance + math.log(self.nobs) * self._estimate.rank

    @property
    def aliased(self) -> list[str]:
        """The columns that are combinations of earlier ones. They are NaN for every class."""
        return [self._spec.column_names[j] for j in self._estimate.basis.aliased]

    @property
    def separated(self) -> list[str]:
        """The coefficients that have no finite estimate. Their errors and p-values are NaN."""
        return [self._names[j] for j in self._estimate.separated]

    @property
    def converged(self) -> bool:
        """Whether the solver reached the optimum."""
        return self._estimate.status is Status.CONVERGED

    @property
    def method(self) -> str:
        """The solver: "irls", "newton", "gd" or "lbfgs"."""
        return self._options.control.method

    @property
    def cov_type(self) -> str:
        """How the covariance of the estimates is found."""
        return self._options.cov_type

    @property
    def n_iter(self) -> int:
        """The number of steps that the solver took."""
        return max(len(self._estimate.history) - 1, 0)

    @property
    def history(self) -> pd.DataFrame:
        """The deviance, gradient norm and step size at each iteration. Row 0 is the start."""
        return history_frame(self._estimate.history)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return a summary that prints as text, and renders in a notebook.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        """
        left = [
            *self._response_facts(),
            ("Reference Class", str(self.reference)),
            *self._family_facts(),
            ("Method", METHOD_NAMES[self.method]),
            ("Converged", "yes" if self.converged else "NO"),
            ("No. Iterations", format_count(self.n_iter)),
            *robust.covariance_facts(self.cov_type, self._sandwich),
        ]
        right = [
            *self._row_facts(),
            ("Df Residuals", format_count(self.df_resid)),
            ("Df Model", format_count(self.df_model)),
            *self._deviance_facts(),
            ("AIC", format_total(self.aic)),
            ("BIC", format_total(self.bic)),
        ]
        tidy, width = self.tidy(alpha=alpha).droplevel(0), len(self._spec.column_names)
        tables = [
            wald_table(
                tidy.iloc[at * width : (at + 1) * width],
                alpha,
                "t" if self.use_t else "z",
                f"Log odds of {self._spec.response_name} = {each} against {self.reference}",
            )
            for at, each in enumerate(self._others)
        ]
        notes = [caution.message for caution in self._cautions()]
        notes += self._sandwich.notes() if self._sandwich else []
        notes += self._row_notes() + self._kl_notes()
        return Summary("Multinomial Logistic Regression Results", left, right, tables, notes)

    @property
    def _others(self) -> list[Any]:
        classes = self.classes
        return [classes[code] for code in self._estimate.classes.others]

    @property
    def _predictor(self) -> SoftmaxEstimate:
        return self._estimate

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return tuple(f"{each}:{name}" for each in self._others for name in self._spec.column_names)

    @property
    def _index(self) -> pd.Index:
        levels = [self._others, self._spec.column_names]
        return pd.MultiIndex.from_product(levels, names=["class", "coefficient"])

    @cached_property
    def _estimates(self) -> Floats:
        return self._estimate.params()

    @cached_property
    def _working_covariance(self) -> Floats:
        if self._sandwich is not None:
            return self._sandwich.covariance
        return self._estimate.inverse_information

    @cached_property
    def _sandwich(self) -> robust.Sandwich | None:
        kind, estimate = self.cov_type, self._estimate
        if kind == "nonrobust":
            return None
        scorer, bread = partial(_scores, estimate=estimate), estimate.inverse_information
        return robust.sandwich(self._rows().data, scorer, bread, kind, self.nobs, estimate.rank)

    @cached_property
    def _covariance(self) -> Floats:
        return self._estimate.covariance_of_params(self._working_covariance)

    @property
    def _surface(self) -> Surface:
        separated = np.unique(self._estimate.separated % len(self._spec.column_names))
        blend = np.zeros(len(self._spec.column_names))
        blend[separated] = 2 + np.sin(separated)  # unrelated, so that none cancel
        unbounded = (lambda design: design.matvec(blend)) if len(separated) else None
        return Surface(self._estimate, None, self._estimate.alias_probe, unbounded)

    def _combinations(self, rows: Floats) -> Combinations:
        estimate = self._estimate
        working = estimate.basis.to_working_rows(rows.reshape(len(rows), len(self._others), -1))
        return Combinations(
            working.reshape(len(rows), -1), estimate.coefs, self._working_covariance
        )

    def _submodel(self, columns: Indices) -> Submodel:
        return fit_class_columns(self._rows().data, self._estimate, self._spec.intercept, columns)

    def _by_class(self, values: Floats) -> pd.DataFrame:
        by_column = values.reshape(len(self._others), -1).T
        return pd.DataFrame(by_column, list(self._spec.column_names), self._others, copy=True)

    def _cautions(self) -> list[Caution]:
        found = [aliasing_caution(self.aliased)] if self.aliased else []
        if (separation := self._estimate.separation) is not None:
            message = (
                f"Separation: some class has a fitted probability of exactly 0 in "
                f"{separation.n_rows:,} of the rows, so there is no finite estimate or p-value for "
                f"{listed(self.separated, 30)}. The other coefficients keep their limiting values. "
                "Merge rare classes or levels, or drop the terms concerned."
            )
            found.append(Caution(message, SeparationWarning))
        if not self.converged:
            found.append(convergence_caution(self.method, self._estimate.status, self.n_iter))
        return found + weight_cautions(self)

    def _check_new_rows(self, rows: NewRows) -> None:
        if count := self._estimate.count_inestimable(rows.design):
            warn(*inestimable_caution(count, self.aliased))
        if (separation := self._estimate.separation) is not None:
            at_limit = ruled_out(rows.design, separation.direction).any(axis=1)
            if count := int(np.count_nonzero(at_limit)):
                warn(*limit_caution(count, self.separated))

    def _shown_linear(self, design: Design) -> Floats:
        return self._estimate.log_odds(design)


def _scores(part: Observations, estimate: SoftmaxEstimate) -> robust.Scores:
    _, score = softmax_terms(estimate.linear_predictor(part.design), part.y, part.weights)
    return robust.Scores(part.design.rebased(estimate.basis), score.T[estimate.classes.others])
