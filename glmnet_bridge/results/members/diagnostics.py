"""How well a fit describes its training rows: residuals, influence and information criteria."""

import math

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Seed, TableLike
from glmnet_bridge.errors import DataError
from glmnet_bridge.inference import goodness
from glmnet_bridge.inference.diagnostics import adequacy
from glmnet_bridge.inference.diagnostics.influence import Influence, inflation_factors
from glmnet_bridge.inference.diagnostics.quantile import quantile_residuals
from glmnet_bridge.results import hazard_checks
from glmnet_bridge.results.members.coefficients import CoefficientMembers
from glmnet_bridge.results.parts.linear_cautions import allows_firth
from glmnet_bridge.results.predictive.errors import eta_for_residuals


class DiagnosticMembers(CoefficientMembers):
    """What is asked of a fit before it is trusted."""

    # Residuals

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The fitted mean of each row used: for several classes, the probability of each."""
        self._require("fittedvalues")
        if self._dask_frame(None) is not None:
            return self.predict()
        return self._by_row(self.family.mean(self._eta))

    @property
    def resid_response(self) -> pd.Series | pd.DataFrame:
        """The response, or the indicator of each class, less its fitted mean.

        For a grouped binomial it is that of the proportion, where statsmodels multiplies by the
        trials.
        """
        self._require("resid_response")
        if self.family.has_variance_function:
            return self._residuals("response")
        observed = self.family.observed_means(self._observations.y)
        return self._by_row(observed - self.family.mean(self._eta))

    @property
    def resid_pearson(self) -> pd.Series:
        """Response residuals over their standard deviations at unit dispersion."""
        return self._by_row(self._pearson_residuals(self._eta))

    @property
    def resid_deviance(self) -> pd.Series | pd.DataFrame:
        """The signed square root of each observation's deviance.

        For a time to an event it is `resid_martingale` made more symmetric, so it is positive where
        the event came early. R's ``survreg`` takes it from the likelihood, with the opposite sign.
        """
        self._require("resid_deviance")
        if self._spec.response.is_survival:
            return hazard_checks.deviance_residuals(self)
        return self._residuals("deviance")

    @property
    def resid_working(self) -> pd.Series:
        """Response residuals on the scale of the linear predictor.

        For a grouped binomial they are those of the proportion, unlike statsmodels'.
        """
        self._require("resid_working")
        return self._residuals("working")

    @property
    def kl_contributions(self) -> pd.Series:
        """Each row's term of `kl_divergence`."""
        self._require("kl_contributions")
        terms = goodness.kl_terms(self._observations, self.family, self._eta)
        return self._by_row(terms / (self.scale or 1.0), add=True)

    def quantile_residuals(self, seed: Seed = 0, *, data: TableLike | None = None) -> pd.Series:
        """Return residuals that are standard normal if the model is right, even for counts.

        Those of a discrete response are randomised, by `seed`. So are a mixed model's, which are
        taken about one draw of the groups' effects. A loaded model needs its `data`.

        They use the fit's `scale`, and read a row of weight w as the mean of w observations. For
        the inverse Gaussian, R's ``statmod::qresid`` takes the dispersion from the deviance.

        Notes
        -----
        Residuals about the estimates of random or absorbed effects would be too small in small
        groups, which is why the effects are drawn.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ 1", {"y": [1.0, 2.0, 6.0]}, family="gamma")
        >>> fit.quantile_residuals().round(2).tolist()
        [-0.74, -0.13, 1.17]
        """
        self._require("quantile_residuals()")
        fit = self._given(data)
        rng = np.random.default_rng(seed)
        eta = eta_for_residuals(fit, rng)
        scales = self.scale / fit._precisions()
        residuals = quantile_residuals(fit._observations, self.family, eta, scales, rng)
        return fit._by_row(residuals)

    def _pearson_residuals(self, eta: Floats) -> Floats:
        self._require("resid_pearson")
        rows = self._observations
        if self.family.has_variance_function:
            return goodness.residuals(rows, self.family, eta, "pearson")
        return self.family.given_sizes(rows.sizes).pearson_residuals(rows.y, eta)

    def _residuals(self, kind: str) -> pd.Series:
        return self._by_row(goodness.residuals(self._observations, self.family, self._eta, kind))

    # Measures of fit

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in R, an estimated dispersion or shape counts as a parameter.

        Smooths count for their effective degrees of freedom, and a little more for the choice of
        their smoothness.

        Mixed models are comparable whatever their numbers of quadrature nodes. But if one is left
        with Laplace's approximation where another needs quadrature, fit both with ``quadrature=1``.
        Where the summary gives the log-likelihood a Monte Carlo standard error, treat a difference
        of a few of those as a tie.
        """
        self._require("aic")
        return self._linear.criterion(self, 2)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, from the log-likelihood. A Cox model's counts events, not rows."""
        self._require("bic")
        return self._linear.criterion(self, math.log(self._sample_size))

    def pseudo_rsquared(self, kind: str = "cs") -> float:
        """Return a pseudo R².

        Parameters
        ----------
        kind : {"cs", "mcfadden", "nagelkerke", "deviance"}
            "cs" is Cox and Snell's. "deviance", the share of the null deviance explained, suits
            every family that has a KL divergence.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [1, 3, 2, 4], "x": [1, 2, 3, 4]}, family="gaussian")
        >>> round(fit.pseudo_rsquared("deviance"), 4)
        0.64
        """
        self._require("pseudo_rsquared()")
        if self._spec.is_survey and kind != "deviance":
            raise ValueError("A survey's weighted fit has no likelihood. Use kind='deviance'.")
        sums = self._goodness._replace(null_deviance=self.null_deviance)
        return adequacy.pseudo_rsquared(kind, self.deviance, sums, self.nobs, self.family)

    def overdispersion_test(self, *, data: TableLike | None = None) -> adequacy.Overdispersion:
        """Test whether counts vary more than the family allows. A loaded model needs its `data`.

        Notes
        -----
        The result has Pearson's ratio and Dean's score test, for a Poisson or grouped binomial fit.
        The ratio can be inflated by a few events at tiny exposures, while the score test looks most
        at rows with large means.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ 1", {"y": [0, 1, 9, 2, 0, 12]}, family="poisson")
        >>> round(fit.overdispersion_test().ratio, 3)
        6.7
        """
        self._require("overdispersion_test()")
        self._require_standard_errors("Tests of overdispersion")
        if self._spec.classes is not None:
            raise DataError(
                "Overdispersion cannot be seen in single binary outcomes. For correlated "
                "outcomes, pass cluster= to the fit."
            )
        model = self._linear.full_model(self._given(data))
        return adequacy.overdispersion(model, self.pearson_chi2, self.df_resid)

    # Influence and collinearity

    def get_influence(self, *, data: TableLike | None = None) -> Influence:
        """Return leverages, Cook's distances and the like. A loaded model needs its `data`.

        Notes
        -----
        The result's ``summary_frame()`` has each row's `hat_diag`, `cooks_d`, `standard_resid`,
        `student_resid` and `dffits`, and a ``dfb_`` column for each coefficient. They are those of
        R's ``influence.measures``, ``rstandard(type = "pearson")`` and ``rstudent``, and are NaN
        for separated rows.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
        >>> fit.get_influence().summary_frame()["hat_diag"].round(3).tolist()
        [0.5, 0.5, 0.5, 0.5]
        """
        self._require("get_influence()")
        self._require_standard_errors("Influence measures")
        frame = self._given(data)._rows().frame
        return Influence(
            frame.observations,
            frame.index,
            self._names,
            self.family,
            self._linear.estimate,
            self.scale,
            self._df_rows,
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
        self._require("vif()")
        self._require_unaliased("Variance inflation factors")
        estimate = self._linear.estimate
        if estimate.separation is not None:
            way_out = "Merge or drop the separated terms"
            if allows_firth(self._spec, self.family):
                way_out += ", or pass firth=True"
            raise DataError(f"Variance inflation factors need finite estimates. {way_out}.")
        self._require_standard_errors("Variance inflation factors")
        return inflation_factors(estimate, self._spec.terms)

    def _require_standard_errors(self, subject: str) -> None:
        variances = self._linear.estimate.inverse_information.diagonal()
        if not (variances.size and np.isfinite(variances).all()):
            raise DataError(f"{subject} need standard errors. The summary says why there are none.")
