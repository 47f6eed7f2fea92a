"""A fitted GLM."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label, RowValues, Seed, TableLike
from glmnet_bridge.errors import DataError, check_choice, check_count
from glmnet_bridge.families import Ordinal, Poisson, Tweedie
from glmnet_bridge.families.zeros import TwoPart
from glmnet_bridge.formula import NewRows
from glmnet_bridge.formula.unseen import Unseen
from glmnet_bridge.inference import adequacy, nonlinearity, two_part
from glmnet_bridge.inference.hypotheses import JointTest
from glmnet_bridge.inference.influence import Influence, inflation_factors
from glmnet_bridge.inference.parallel import parallel_lines_test
from glmnet_bridge.inference.prediction import Prediction, linear_variances
from glmnet_bridge.inference.profile import profile_limits
from glmnet_bridge.inference.quantile import quantile_residuals
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.inference.wald import critical_value
from glmnet_bridge.models.glm.linear import LinearResults, warn_of_failures
from glmnet_bridge.models.glm.shapes import power_limits
from glmnet_bridge.models.glm.tables import shape_notes
from glmnet_bridge.results.model import Unavailable
from glmnet_bridge.results.summary import COVARIANCE, DEVIANCES, FAMILY, RESPONSE, ROWS, Layout

_LAYOUT = Layout(
    "Generalized Linear Model Regression Results",
    (*RESPONSE, *FAMILY, "Method", "Converged", "No. Iterations", *COVARIANCE, *ROWS),
    ("Df Residuals", "Df Model", *DEVIANCES, "Pearson chi2", "AIC", "BIC"),
)
_ORDINAL_ONLY = ("classes", "thresholds", "proportional_odds_test")


@dataclass(frozen=True, eq=False, repr=False)
class GLMResults(LinearResults[pd.Series]):
    """A fitted GLM or additive model, as `GLM.fit` and `fit` return it.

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

    _kind = "glm"

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return a summary that prints as text, and renders in a notebook.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        exponentiate : bool
            Show estimates and limits as ratios, as `tidy` does.
        """
        tables = self._tables(alpha, exponentiate)
        return self._summary(_LAYOUT, {}, tables, shape_notes(self.params, self.family))

    @property
    def classes(self) -> list[Label]:
        """The values of an ordinal response, from the lowest."""
        return list(self._ordinal("classes").classes)

    @property
    def thresholds(self) -> pd.Series:
        """An ordinal model's θⱼ, in P(Y ≤ j) = g⁻¹(θⱼ − η). They are also the last of `params`."""
        return self.params.iloc[-len(self._ordinal("thresholds").predictors) :]

    def power_interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return an interval for the power that ``Tweedie(power="auto")`` estimated.

        Examples
        --------
        >>> import numpy as np
        >>> import glmnet_bridge as gb
        >>> rng = np.random.default_rng(0)
        >>> table = {"cost": rng.gamma(rng.poisson(1, 2000), 100)}
        >>> fit = gb.fit("cost ~ 1", table, family=gb.families.Tweedie(power="auto"))
        >>> low, high = fit.power_interval()
        >>> low < 1.5 < high
        True
        """
        error = self._estimate.shape_error
        if error is None or not isinstance(self.family, Tweedie):
            raise ValueError("This needs a fit with family=gb.families.Tweedie(power='auto').")
        return power_limits(self.family.shape_value, error, alpha)

    def proportional_odds_test(
        self, terms: str | Sequence[str] | None = None, *, data: TableLike | None = None
    ) -> JointTest:
        """Test whether an ordinal model's coefficients are the same at every threshold.

        This is a score test, which follows the fit's `cov_type`. Under links other than the logit,
        it is the test of parallel lines. Of a smooth, the straight-line part is tested.

        Parameters
        ----------
        terms : str or list of str, optional
            By default, all of them together.
        data : table, optional
            The training rows, for a model loaded from a file.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> from statsmodels.datasets import anes96
        >>> fit = gb.fit("PID ~ age + educ", anes96.load_pandas().data, family="ordinal")
        >>> fit.proportional_odds_test("age").df
        5
        """
        self._ordinal("proportional_odds_test()")
        self._require_no_random("Tests of proportional odds")
        self._require_converged("Tests of proportional odds")
        if self.separated:
            raise DataError("The test needs finite estimates. Merge rare levels or classes.")
        return parallel_lines_test(self._given(data)._null_fit, self._spec, terms)

    def __dir__(self) -> list[str]:
        lacking = () if isinstance(self.family, Ordinal) else _ORDINAL_ONLY
        return [name for name in super().__dir__() if name not in lacking]

    def conf_int(
        self,
        alpha: float = 0.05,
        cols: str | Sequence[str] | None = None,
        *,
        method: str = "wald",
        data: TableLike | None = None,
    ) -> pd.DataFrame:
        """Return intervals, with the lower limits in column 0 and the upper in column 1.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        cols : str or list of str, optional
            The coefficients wanted. By default, all.
        method : {"wald", "profile"}
            Profile-likelihood intervals, as from R's ``confint``, refit the model for each limit.
            They are better in small samples, and give a separated coefficient its finite limit.
        data : table, optional
            The training rows, for the profile of a loaded model.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("ill + well ~ exposed", {"ill": [1, 6], "well": [9, 4], "exposed": [0, 1]})
        >>> fit.conf_int(method="profile").loc["exposed"].round(2).tolist()
        [0.47, 5.72]
        """
        check_choice("method", method, ("wald", "profile"))
        if method == "wald":
            if data is not None:
                raise ValueError("Wald intervals would ignore data=. Pass method='profile' too.")
            return super().conf_int(alpha, cols)
        self._with_variance()
        self._require_likelihood("Profile intervals", "method='wald'")
        columns, height = self._positions(cols), critical_value(alpha) ** 2 * self.scale
        limits = profile_limits(self._given(data)._fitted, columns, height)
        failed = np.setdiff1d(columns[np.isnan(limits).any(axis=1)], self._estimate.aliased)
        if height >= 0:
            warn_of_failures([self._names[j] for j in failed])
        return pd.DataFrame(limits, self._index[columns])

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
        rows = self._rows_to_predict(new, offset, exposure, unseen)
        if isinstance(self.family, TwoPart) and which == "mean":
            return self._overall_mean(rows, self.family)
        variances = partial(
            linear_variances, estimate=self._estimate, covariance=self._coefficients.covariance
        )
        return self._prediction(rows, which, variances)

    def get_influence(self, *, data: TableLike | None = None) -> Influence:
        """Return leverages, Cook's distances and the like. A loaded model needs its `data`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
        >>> fit.get_influence().summary_frame()["hat_diag"].round(3).tolist()
        [0.5, 0.5, 0.5, 0.5]
        """
        self._require_information("Influence measures")
        fit = self._given(data)
        rows = fit._observations, fit._rows().frame.index
        return Influence(
            *rows, self._names, self._with_variance(), self._estimate, self.scale, self._df_rows
        )

    def vif(self) -> pd.DataFrame:
        """Return how much the other terms inflate each term's variance, as R's car does.

        Returns
        -------
        DataFrame
            By term: the generalised variance inflation factor `gvif`, `df`, and `se_factor`, which
            is gvif^(1 / (2 df)) and can be compared between terms of any size.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> table = {"y": [1, 3, 2, 5], "a": [1, 2, 3, 4], "b": [1, 2, 4, 3]}
        >>> gb.fit("y ~ a + b", table, family="gaussian").vif()["gvif"].round(2).to_dict()
        {'a': 2.78, 'b': 2.78}
        """
        self._with_variance()
        self._require_no_random("Variance inflation factors")
        self._require_no_smooths("Variance inflation factors", "Fit with ns(x, df) in its place")
        self._require_unaliased("Variance inflation factors")
        if self._estimate.separation is not None:
            raise DataError("Variance inflation factors need finite estimates. Pass firth=True.")
        self._require_information("Variance inflation factors")
        return inflation_factors(self._estimate, self._spec.terms)

    def quantile_residuals(self, seed: Seed = 0, *, data: TableLike | None = None) -> pd.Series:
        """Return residuals that are standard normal if the model is right, even for counts.

        Those of a discrete response are randomised, by `seed`. A loaded model needs its `data`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ 1", {"y": [1.0, 2.0, 6.0]}, family="gamma")
        >>> fit.quantile_residuals().round(2).tolist()
        [-0.74, -0.13, 1.17]
        """
        fit = self._given(data)
        rows = fit._observations
        if isinstance(self.family, TwoPart):
            return fit._by_row(two_part.quantile_residuals(rows.y, self.family, fit._eta, seed))
        return fit._by_row(
            quantile_residuals(rows, self._with_variance(), fit._eta, self.scale, seed)
        )

    def overdispersion_test(self, *, data: TableLike | None = None) -> adequacy.Overdispersion:
        """Test whether counts vary more than the family allows. A loaded model needs its `data`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ 1", {"y": [0, 1, 9, 2, 0, 12]}, family="poisson")
        >>> round(fit.overdispersion_test().ratio, 3)
        6.7
        """
        self._require_information("Tests of overdispersion")
        if self._spec.is_survey:
            raise ValueError("A survey's errors allow for overdispersion, and have no test of it.")
        if self._spec.classes is not None:
            raise DataError(
                "Overdispersion cannot be seen in single binary outcomes. For correlated "
                "outcomes, pass cluster= to the fit."
            )
        return adequacy.overdispersion(self._given(data)._fitted, self.pearson_chi2, self.df_resid)

    def nonlinearity_test(
        self,
        *,
        units: int | None = None,
        components: int | None = None,
        seed: int = 0,
        data: TableLike | None = None,
    ) -> JointTest:
        """Test whether hidden units would help, by the score test of Lee, White and Granger.

        No network is fitted. A small p-value points to curvature, an interaction or a wrong link.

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
        self._require_no_random("Tests of nonlinearity")
        units = None if units is None else check_count("units", units, most=10_000)
        components = None if components is None else check_count("components", components)
        if not self.converged or self.on_boundary:
            raise DataError("The test needs a fit that converged, and not on a boundary.")
        if not len(self._estimate.coefs):
            raise DataError("Every row is fitted exactly, so hidden units have nothing to add.")
        self._with_variance()
        layout, null, seed = (
            self._spec.layout,
            self._given(data)._null_fit,
            check_count("seed", seed, 0),
        )
        parametric = (term for term in layout.parametric_terms.values() if term.factors)
        inputs = [np.array(term.positions, np.int64) for term in parametric]
        # A cyclic smooth has no line, so its two smoothest columns stand for its variable.
        inputs += [
            term.unpenalised if len(term.unpenalised) else np.array(term.positions[:2])
            for term in layout.smooths
        ]
        return nonlinearity.nonlinearity_test(null, inputs, units, components, seed)

    def _overall_mean(self, rows: NewRows, family: TwoPart) -> Prediction:
        """Predict a mean that rests on several linear predictors, with intervals on its log."""
        rows = self._determined(rows, "mean")
        eta, covariance = self._linear_predictor(rows, "mean"), self._coefficients.covariance
        errors = two_part.log_mean_errors(rows.design, eta, family, self._estimate, covariance)
        logs, errors = (
            rows.in_place(each).to_numpy() for each in (np.log(family.mean(eta)), errors)
        )
        return Prediction(rows.index, logs, errors, Poisson(), self._wald_df)

    def _ordinal(self, what: str) -> Ordinal:
        if not isinstance(self.family, Ordinal):
            raise Unavailable(f"Only a fit with family='ordinal' has {what}.")
        return self.family

    def _labelled(self, values: Floats) -> pd.Series:
        return pd.Series(values.copy(), index=self._index, copy=False)

    def _require_information(self, what: str) -> None:
        self._require_no_random(what)
        variances = self._estimate.inverse_information.diagonal()
        if not (variances.size and np.isfinite(variances).all()):
            raise DataError(f"{what} need standard errors. The summary says why there are none.")
