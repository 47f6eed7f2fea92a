"""A fitted model with random effects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, RowValues, TableLike
from glmnet_bridge.errors import check_flag
from glmnet_bridge.families import Gaussian
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.fitting.mixed.fit import Variances, estimate_mixed
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.inference.coefficients import Coefficients
from glmnet_bridge.inference.effects import Settings, Values
from glmnet_bridge.inference.goodness import Goodness
from glmnet_bridge.inference.hypotheses import upper_tail
from glmnet_bridge.inference.satterthwaite import Satterthwaite
from glmnet_bridge.inference.summary import Summary, Table
from glmnet_bridge.inference.wald import wald_table
from glmnet_bridge.models.glm.options import GLMOptions
from glmnet_bridge.models.glm.results import GLMResults
from glmnet_bridge.models.glm.schema import VARIANCES
from glmnet_bridge.models.glm.variances import VarianceReport
from glmnet_bridge.results.base import Results
from glmnet_bridge.results.prediction import Which
from glmnet_bridge.results.summary import FAMILY, RESPONSE, ROWS, Layout
from glmnet_bridge.solvers.objective import history_frame
from glmnet_bridge.storage.schema import Schema

_LAYOUT = Layout(
    "Generalized Linear Mixed Model Results",
    (*RESPONSE, *FAMILY, "Method", "Converged", "No. Iterations", *ROWS),
    ("Effective Df", "Scale", "Log-Likelihood", "AIC", "BIC", "Deviance", "KL Divergence"),
)
_CONDITIONAL = "given each group's effect"
_SMALL_GROUPS = 10  # binary observations, below which Laplace's approximation is biased


@dataclass(frozen=True, eq=False, repr=False)
class MixedResults(GLMResults):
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

    _variances: Variances = field(kw_only=True)

    _kind = "mixed"
    _schema: ClassVar[Schema] = GLMResults._schema | {"variances": VARIANCES}

    @classmethod
    def _fit(cls, training: Training, options: GLMOptions, start: Floats | None = None) -> Self:
        spec, family = training.spec, options.family
        assert isinstance(family, ExponentialFamily)
        given = training.frame.observations, spec.layout, spec.intercept, family, options.control
        found = estimate_mixed(*given, options.reml, options.quadrature)
        parts = spec, training.counts, training, found.family, found.estimate, options
        return cls(*parts, _variances=found.variances)

    @property
    def variance_components(self) -> pd.DataFrame:
        """A row for each random slope, and for any residual: `variance`, `sd` and its 95% interval.

        The interval is symmetric on the log scale. For a variance of zero it has no upper limit.
        """
        return self._report.components(0.05)

    @property
    def random_correlations(self) -> pd.Series:
        """The correlation of each pair of slopes that have one, by grouping."""
        return self._report.correlations()

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, its levels' `estimate`, `std_error` and number of `rows`.

        The errors take the other parameters as known. With several slopes, the index begins with
        the slope.
        """
        return self._report.effects(self._estimate.params()[self._spec.layout.n_fixed :])

    @property
    def icc(self) -> pd.Series:
        """Each grouping's share of the variance: the intraclass correlation.

        It is for random intercepts in a Gaussian model or, on the latent scale, a binomial one.
        Otherwise it differs from row to row, and is NaN.
        """
        return self._report.intraclass()

    @property
    def singular(self) -> list[str]:
        """What lies on its boundary: variances of zero, and correlations of 1 or -1."""
        return list(self._report.singular())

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

    @property
    def history(self) -> pd.DataFrame:
        """Minus twice the log-likelihood, as `deviance`, at each step of the search."""
        return history_frame(self._estimate.history)

    def predict(
        self,
        new: TableLike | None = None,
        which: Which = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        random: bool = True,
    ) -> pd.Series | pd.DataFrame:
        """Return a prediction for each row. A level that was not seen has random effects of zero.

        Parameters
        ----------
        new, which, offset, exposure
            As for any fit.
        random : bool
            If false, all the random effects are zero, and `new` needs no groupings. That is the
            mean of a typical group, which under a curved link is not the average over groups.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> table = {"y": [1.0, 3, 4, 6, 8, 10], "g": list("aabbcc")}
        >>> fit = gb.fit("y ~ (1 | g)", table, family="gaussian")
        >>> fit.predict({"g": ["a", "new"]}).round(2).tolist()
        [2.27, 5.33]
        """
        fit = self if check_flag("random", random) else self._without_random_effects()
        return Results.predict(fit, new, which, offset=offset, exposure=exposure)

    def effects(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        at: Settings = None,
        alpha: float = 0.05,
        data: TableLike | None = None,
    ) -> pd.DataFrame:
        """Return average marginal effects, as a GLM does, with each row kept in its own groups."""
        table = super().effects(variables, at=at, alpha=alpha, data=data)
        return table.rename_axis(columns=_CONDITIONAL)

    def effect_curve(
        self,
        variable: str,
        values: Values = None,
        *,
        points: int = 50,
        at: Settings = None,
        alpha: float = 0.05,
        data: TableLike | None = None,
    ) -> pd.DataFrame:
        """Return the average prediction, as a GLM does, with each row kept in its own groups."""
        table = super().effect_curve(variable, values, points=points, at=at, alpha=alpha, data=data)
        return table.rename_axis(columns=_CONDITIONAL)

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

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return a summary that prints as text, and renders in a notebook.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        """
        fixed = wald_table(
            self.tidy(alpha=alpha), alpha, "t" if self.use_t else "z", "Fixed effects"
        )
        if self.use_t:
            dfs = np.broadcast_to(self._coefficients.dfs, len(fixed.rows))
            rows = [
                (*row[:3], f"{df:.1f}", *row[3:]) for row, df in zip(fixed.rows, dfs, strict=True)
            ]
            fixed = Table((*fixed.headings[:3], "df", *fixed.headings[3:]), rows, fixed.caption)
        facts = {"Method": self._method_name, "Effective Df": f"{self.edf:,.1f}"}
        notes = [*self._report.notes(), *self._notes()]
        return self._summary(_LAYOUT, facts, [fixed, *self._report.tables(alpha)], notes)

    @property
    def _method_name(self) -> str:
        if self.family == Gaussian():
            return "REML" if self.reml else "ML"
        nodes = self._options.quadrature
        return "ML, Laplace" if nodes == 1 else f"ML, {nodes} nodes"

    def _notes(self) -> list[str]:
        notes = ["The deviance, fitted values and effects are conditional on each group's effect."]
        if self.reml:
            notes.append(
                "REML's likelihood and AIC compare only models with the same fixed effects."
            )
        smallest = self.nobs / max(term.n_levels for term in self._spec.layout.random)
        if self.event is not None and smallest < _SMALL_GROUPS and self._options.quadrature == 1:
            notes.append(
                f"With {smallest:.1f} binary observations to a group, Laplace's approximation can "
                "misjudge the variances. For a single random effect, pass quadrature=15."
            )
        return notes

    def _without_random_effects(self) -> Self:
        spec, linear = self._spec, self._estimate.linear
        params = linear.params.copy()
        params[spec.layout.n_fixed - len(spec.column_names) :] = 0
        unread = {name: each._replace(parts=()) for name, each in spec.groupings.items()}
        estimate = replace(self._estimate, linear=replace(linear, params=params))
        return replace(self, _spec=replace(spec, groupings=unread), _estimate=estimate)

    @property
    def _report(self) -> VarianceReport:
        return VarianceReport(self._spec, self.family, self._variances)

    @cached_property
    def _coefficients(self) -> Coefficients:
        found, changes = super()._coefficients, self._variances.sensitivities
        return found if changes is None else replace(found, satterthwaite=Satterthwaite(changes))

    @cached_property
    def _goodness(self) -> Goodness:
        return super()._goodness._replace(llf=self._variances.llf, llnull=math.nan)

    @property
    def _n_parameters(self) -> float:
        return self._variances.n_parameters
