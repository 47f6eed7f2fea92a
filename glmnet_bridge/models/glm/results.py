"""A fitted GLM."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import DataError, DataWarning, check_count, warn
from glmnet_bridge.estimation.estimate import Estimate
from glmnet_bridge.estimation.fit import estimate_glm
from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.inference import goodness, nonlinearity, robust
from glmnet_bridge.inference.effects import Surface
from glmnet_bridge.inference.hypotheses import Combinations, JointTest
from glmnet_bridge.inference.leverage import glm_scores
from glmnet_bridge.inference.summary import Summary, format_count, format_total
from glmnet_bridge.inference.wald import wald_table
from glmnet_bridge.models.glm.analysis import GLMAnalysis
from glmnet_bridge.models.glm.cautions import (
    Caution,
    glm_cautions,
    inestimable_caution,
    limit_caution,
    unsettled_caution,
    weight_cautions,
)
from glmnet_bridge.models.glm.options import GLMOptions
from glmnet_bridge.models.training import Training
from glmnet_bridge.solvers.control import METHOD_NAMES
from glmnet_bridge.solvers.objective import Status, history_frame


@dataclass(frozen=True, eq=False, repr=False)
class GLMResults(GLMAnalysis):
    """A fitted GLM, as `GLM.fit` and `fit` return it.

    Attributes
    ----------
    family : families.Family
        With its link and, for the negative binomial, its estimated `theta`.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
    >>> fit.params.round(3).to_dict()
    {'Intercept': 0.916, 'x': 0.956}
    >>> round(fit.deviance, 4), round(2 * fit.kl_divergence, 4)
    (0.2784, 0.2784)
    """

    @classmethod
    def _fit(
        cls, training: Training, options: GLMOptions, start_params: Floats | None = None
    ) -> "GLMResults":
        spec = training.spec
        estimate, family = estimate_glm(
            training.data,
            len(spec.column_names),
            spec.intercept,
            options.family,
            options.control,
            options.firth,
            start_params,
        )
        return cls(spec, training.counts, training, family, estimate, options)

    def _refit(self, frame: ModelFrame) -> "GLMResults":
        control = replace(self._options.control, progress=False)
        return self._fit(Training.of(frame), replace(self._options, control=control))

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood by which the fit falls short of the saturated model's."""
        return self._estimate.deviance

    @property
    def df_model(self) -> int:
        """The number of coefficients estimated, less the intercept."""
        return self._estimate.rank - (self._spec.intercept is not None)

    @property
    def df_resid(self) -> float:
        """The number of observations less the number of coefficients estimated."""
        return self.nobs - self._estimate.rank

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in R, an estimated dispersion or shape counts as a parameter."""
        return -2 * self.llf + 2 * self._n_parameters

    @property
    def bic(self) -> float:
        """Schwarz's criterion, from the log-likelihood."""
        return -2 * self.llf + math.log(self.nobs) * self._n_parameters

    @property
    def aliased(self) -> list[str]:
        """The coefficients whose columns are combinations of earlier ones. They are NaN."""
        return [self._names[j] for j in self._estimate.aliased]

    @property
    def separated(self) -> list[str]:
        """The coefficients that have no finite estimate. Their errors and p-values are NaN."""
        return [self._names[j] for j in self._estimate.separated]

    @property
    def on_boundary(self) -> bool:
        """Whether some fitted means are at the limit of what the link allows."""
        return self._estimate.on_boundary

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
        method = METHOD_NAMES[self.method] + (", Firth" if self._options.firth else "")
        left = [
            *self._response_facts(),
            *self._family_facts(),
            ("Method", method),
            ("Converged", "yes" if self.converged else "NO"),
            ("No. Iterations", format_count(self.n_iter)),
            *robust.covariance_facts(self.cov_type, self._sandwich),
            *self._row_facts(),
        ]
        right = [
            ("Df Residuals", format_count(self.df_resid)),
            ("Df Model", format_count(self.df_model)),
            *self._deviance_facts(),
            ("Pearson chi2", format_total(self.pearson_chi2)),
            ("AIC", format_total(self.aic)),
            ("BIC", format_total(self.bic)),
        ]
        table = wald_table(self.tidy(alpha=alpha), alpha, "t" if self.use_t else "z")
        notes = [caution.message for caution in self._cautions()]
        notes += self._sandwich.notes() if self._sandwich else []
        notes += self._shape_notes() + self._row_notes() + self._kl_notes()
        return Summary("Generalized Linear Model Regression Results", left, right, [table], notes)

    def nonlinearity_test(
        self,
        *,
        units: int | None = None,
        components: int | None = None,
        seed: int = 0,
        data: Any = None,
    ) -> JointTest:
        """Test whether hidden units would help, by the score test of Lee, White and Granger.

        No network is fitted. A small p-value points to a bend, an interaction or a wrong link.

        Parameters
        ----------
        units : int, optional
            How many random hidden units to draw. By default 48 to 256, by the number of terms.
        components : int, optional
            How many of their principal components to test. The default grows with the terms, as far
            as the rows allow.
        seed : int
            Decides the units.
        data : table, optional
            The training rows, for a model loaded from a file.

        Returns
        -------
        JointTest
            With `statistic`, `df` and `pvalue`. The statistic is F if the dispersion is estimated
            or the fit has robust errors, which the test then follows. Otherwise it is chi-squared.

        Examples
        --------
        >>> import numpy as np
        >>> import glmnet_bridge as gb
        >>> x = np.linspace(-2, 2, 100)
        >>> counts = {"x": x, "y": np.random.default_rng(0).poisson(np.exp(2 - x**2))}
        >>> gb.fit("y ~ x", counts, family="poisson").nonlinearity_test().pvalue < 0.001
        True
        """
        units = None if units is None else check_count("units", units, most=10_000)
        components = None if components is None else check_count("components", components)
        if not self.converged or self.on_boundary:
            raise DataError("The test needs a fit that converged, and not on a boundary.")
        if not len(self._estimate.coefs):
            raise DataError("Every row is fitted exactly, so hidden units have nothing to add.")
        fit = self._given(data)
        null = nonlinearity.NullFit(
            fit._rows().data,
            self.family,
            self._estimate,
            [term.positions for term in self._spec.terms.values() if term.factors],
            self.cov_type,
            self.nobs,
            fit.pearson_chi2 if self.family.estimates_scale else None,
        )
        return nonlinearity.nonlinearity_test(null, units, components, check_count("seed", seed, 0))

    @property
    def _predictor(self) -> Estimate:
        return self._estimate

    @property
    def _surface(self) -> Surface:
        estimate = self._estimate
        unbounded = None if estimate.separation is None else estimate.separation.moves
        return Surface(estimate, self._link, estimate.alias_probe, unbounded)

    @property
    def _names(self) -> tuple[str, ...]:
        return self._spec.column_names

    @cached_property
    def _estimates(self) -> Floats:
        return self._estimate.params()

    @cached_property
    def _working_covariance(self) -> Floats:
        """The covariance of `_estimate.coefs`, which is where to do arithmetic with it."""
        if self._sandwich is not None:
            return self._sandwich.covariance
        return self.scale * self._estimate.inverse_information

    @cached_property
    def _sandwich(self) -> robust.Sandwich | None:
        kind, estimate = self.cov_type, self._estimate
        if kind == "nonrobust":
            return None
        with_leverages = kind in robust.LEVERAGE_POWERS
        scorer = partial(
            glm_scores, family=self.family, estimate=estimate, with_leverages=with_leverages
        )
        bread = estimate.inverse_information
        return robust.sandwich(self._rows().data, scorer, bread, kind, self.nobs, estimate.rank)

    def _combinations(self, rows: Floats) -> Combinations:
        working = self._estimate.basis.to_working_rows(rows)
        return Combinations(working, self._estimate.coefs, self._working_covariance)

    def _estimable(self, rows: Floats) -> Mask:
        separation = self._estimate.separation
        unaliased = np.count_nonzero(rows[:, self._estimate.aliased], axis=1) == 0
        return unaliased if separation is None else unaliased & separation.spares(rows)

    @cached_property
    def _covariance(self) -> Floats:
        return self._estimate.covariance_of_params(self._working_covariance)

    @property
    def _wald_df(self) -> float:
        return self.df_resid if self.family.estimates_scale else math.inf

    @property
    def _n_parameters(self) -> int:
        estimate = self._estimate
        return estimate.rank + self.family.estimates_scale + (estimate.theta_se is not None)

    @cached_property
    def _goodness(self) -> goodness.Goodness:
        data, has_intercept = self._rows().data, self._spec.intercept is not None
        fitted = self.family, self._estimate, self.deviance
        found = goodness.measure(data, *fitted, has_intercept, self._options.firth)
        if self._estimate.theta_se is None:
            return found
        return found._replace(
            llnull=goodness.null_log_likelihood_of_shape(data, self._link, has_intercept)
        )

    def _cautions(self) -> list[Caution]:
        found = glm_cautions(self._estimate, self._names, self.family, self.method, self.df_resid)
        if self._sandwich is not None:
            found += [Caution(message, DataWarning) for message in self._sandwich.cautions()]
        return found + weight_cautions(self)

    def _shape_notes(self) -> list[str]:
        error = self._estimate.theta_se
        if error is None or math.isnan(error):
            return []
        theta = self.family._settings()["theta"]
        return [
            f"Variance = mean + mean^2 / theta, with theta estimated as {theta:.6g} (standard "
            f"error {error:.4g}; alpha = 1 / theta = {1 / theta:.6g})."
        ]

    def _predict_linear(self, rows: NewRows) -> Floats:
        if count := self._estimate.count_inestimable(rows.design):
            warn(*inestimable_caution(count, self.aliased))
        if (separation := self._estimate.separation) is not None:
            moves = separation.moves(rows.design)
            if count := int(np.isnan(moves).sum()):
                warn(*unsettled_caution(count, self.separated))
            if count := int(np.count_nonzero(np.abs(moves) > 0)):
                warn(*limit_caution(count, self.separated))
        return super()._predict_linear(rows)

    def _check_training_rows(self) -> None:
        if (separation := self._estimate.separation) is not None:
            warn(*limit_caution(separation.n_rows, self.separated))
