"""A fitted linear model with random effects: of one mean, or of classes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, TableLike
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.linear import fit_linear
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.inference.coefficients import Coefficients
from glmnet_bridge.inference.goodness import Goodness
from glmnet_bridge.inference.hypotheses import upper_tail
from glmnet_bridge.inference.satterthwaite import Satterthwaite
from glmnet_bridge.inference.summary import Summary, Table
from glmnet_bridge.models.glm.classes import MultinomialResults
from glmnet_bridge.models.glm.linear import Labelled, LinearResults
from glmnet_bridge.models.glm.mixed_report import RandomEffectsResults
from glmnet_bridge.models.glm.results import GLMResults
from glmnet_bridge.models.glm.schema import VARIANCES
from glmnet_bridge.results.summary import DIVERGENCE, FAMILY, RESPONSE, ROWS, Facts, Layout
from glmnet_bridge.solvers.objective import history_frame
from glmnet_bridge.storage.schema import Schema

_LAYOUT = Layout(
    "Generalized Linear Mixed Model Results",
    (*RESPONSE, "Reference Class", *FAMILY, "Method", "Converged", "No. Iterations", *ROWS),
    ("Effective Df", "Scale", "Log-Likelihood", "AIC", "BIC", "Deviance", *DIVERGENCE),
)
_SMALL_GROUPS = 10  # observations of classes, below which Laplace's approximation is biased


@dataclass(frozen=True, eq=False, repr=False)
class LinearMixedResults(RandomEffectsResults, LinearResults[Labelled]):
    """Fixed and random effects that maximise one marginal likelihood."""

    _schema: ClassVar[Schema] = LinearResults._schema | {"variances": VARIANCES}

    @classmethod
    def _fit(cls, training: Training, options: GLMOptions, start: Floats | None = None) -> Self:
        spec, found = training.spec, fit_linear(training, options)
        assert found.variances is not None
        parts = spec, training.counts, training, found.family, found.estimate, options
        return cls(*parts, _variances=found.variances)

    @property
    def history(self) -> pd.DataFrame:
        """Minus twice the log-likelihood, as `deviance`, at each step of the search."""
        return history_frame(self._estimate.history)

    def _summary(
        self, layout: Layout, facts: Facts, tables: list[Table], own_notes: Sequence[str] = ()
    ) -> Summary:
        facts = {**facts, "Method": self._method_name, "Effective Df": f"{self.edf:,.1f}"}
        return super()._summary(_LAYOUT, facts, tables, [*own_notes, *self._notes()])

    @property
    def _method_name(self) -> str:
        if self.family.is_least_squares:
            return "REML" if self._options.reml else "ML"
        nodes = self._options.quadrature
        return "ML, Laplace" if nodes == 1 else f"ML, {nodes} nodes"

    def _notes(self) -> Iterator[str]:
        if self._options.reml:
            yield "REML's likelihood and AIC compare only models with the same fixed effects."
        smallest = self.nobs / max(term.n_levels for term in self._spec.layout.random)
        if self._spec.classes and smallest < _SMALL_GROUPS and self._options.quadrature == 1:
            yield (
                f"With {smallest:.1f} {'binary ' * (self.event is not None)}observations to a "
                "group, Laplace's approximation can misjudge the variances."
                + " For a single random effect, pass quadrature=15."
                * (self.family.held_predictor is None)
            )

    @property
    def _groups(self) -> Estimate:
        return self._estimate

    def _with_groups(self, groups: Estimate) -> Self:
        return replace(self, _estimate=groups)

    @cached_property
    def _goodness(self) -> Goodness:
        return super()._goodness._replace(llf=self._variances.llf, llnull=math.nan)

    @property
    def _n_parameters(self) -> float:
        return self._variances.n_parameters


@dataclass(frozen=True, eq=False, repr=False)
class MixedResults(LinearMixedResults[pd.Series], GLMResults):
    """A fitted model with random effects, as `GLM.fit` and `fit` return it.

    `params` are the fixed effects, and `llf` is the marginal log-likelihood. Fitted values,
    residuals, the deviance and effects are conditional on each group's estimated effects.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"y": [1.0, 3, 4, 6, 8, 10], "g": list("aabbcc")}
    >>> fit = gb.fit("y ~ (1 | g)", table, family="gaussian")
    >>> fit.variance_components["variance"].round(2).to_dict()
    {'g: Intercept': 11.33, 'Residual': 2.0}
    """

    _kind = "mixed"

    @property
    def reml(self) -> bool:
        """Whether the variances, and `llf`, are by restricted maximum likelihood."""
        return self._options.reml

    @property
    def scale(self) -> float:
        """The dispersion, estimated with the variances: for a Gaussian model, the residual's."""
        return self._variances.dispersion

    @property
    def use_t(self) -> bool:
        """Whether tests use t, as a Gaussian model's do, on Satterthwaite's degrees of freedom."""
        return self._variances.sensitivities is not None

    def anova(self, test: str | None = None, *, data: TableLike | None = None) -> pd.DataFrame:
        """Return a Wald test of each fixed term, as a GLM does. An F test adds its `df_denom`."""
        table = super().anova(test, data=data)
        if not self.use_t:
            return table
        units, terms = np.eye(len(self._names)), self._spec.layout.parametric_terms
        dfs = [
            self._coefficients.joint_df(units[terms[name].positions])
            if name in terms
            else self._wald_df
            for name in table.index
        ]
        pvalues = [
            upper_tail(*each) for each in zip(table["statistic"], table["df"], dfs, strict=True)
        ]
        is_parametric = table.index.isin(list(terms))
        return table.assign(df_denom=dfs, pvalue=np.where(is_parametric, pvalues, table["pvalue"]))

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return a summary that prints as text, and renders in a notebook.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        exponentiate : bool
            Show estimates and limits as ratios, as `tidy` does.
        """
        fixed, *others = self._tables(alpha, exponentiate)
        fixed = replace(fixed, caption=fixed.caption or "Fixed effects")
        if self.use_t:
            dfs = np.broadcast_to(self._coefficients.dfs, len(fixed.rows))
            rows = [
                (*row[:3], f"{df:.1f}", *row[3:]) for row, df in zip(fixed.rows, dfs, strict=True)
            ]
            fixed = Table((*fixed.headings[:3], "df", *fixed.headings[3:]), rows, fixed.caption)
        return self._with_variances(self._summary(_LAYOUT, {}, [fixed, *others]), alpha)

    @cached_property
    def _coefficients(self) -> Coefficients:
        found, changes = super()._coefficients, self._variances.sensitivities
        return found if changes is None else replace(found, satterthwaite=Satterthwaite(changes))


@dataclass(frozen=True, eq=False, repr=False)
class MixedMultinomialResults(LinearMixedResults[pd.DataFrame], MultinomialResults):
    """A fitted multinomial with random effects, as `Multinomial.fit` and `fit` return it.

    Each group has an effect on the log odds of each class against the `reference`. Those effects
    are correlated, so the choice of reference changes no prediction.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> trips = {"by": ["bus", "car", "foot"] * 4, "town": list("aaabbbcccddd")}
    >>> counts = [9, 2, 4, 3, 12, 2, 5, 5, 14, 8, 9, 1]
    >>> fit = gb.fit("by ~ (1 | town)", trips, family="multinomial", freq_weights=counts)
    >>> fit.variance_components.index.tolist()
    ['town: car:Intercept', 'town: foot:Intercept']
    """

    _kind = "mixed multinomial"

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return a summary that prints as text, and renders in a notebook.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        exponentiate : bool
            Show estimates and limits as ratios, as `tidy` does.
        """
        return self._with_variances(super().summary(alpha, exponentiate=exponentiate), alpha)
