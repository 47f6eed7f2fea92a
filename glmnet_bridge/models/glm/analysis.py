"""The questions that can be put to a fitted GLM: intervals, tests and diagnostics."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError, check_choice
from glmnet_bridge.estimation.estimate import Estimate
from glmnet_bridge.families import Gaussian
from glmnet_bridge.inference import adequacy, submodels
from glmnet_bridge.inference.influence import Influence, inflation_factors
from glmnet_bridge.inference.prediction import Prediction, linear_errors
from glmnet_bridge.inference.profile import profile_limits
from glmnet_bridge.inference.quantile import quantile_residuals
from glmnet_bridge.inference.wald import critical_value
from glmnet_bridge.models.glm.options import GLMOptions
from glmnet_bridge.models.likelihood import LikelihoodResults, warn_of_failures
from glmnet_bridge.models.mean_results import MeanResults


@dataclass(frozen=True, eq=False, repr=False)
class GLMAnalysis(MeanResults, LikelihoodResults):
    """The part of `GLMResults` that goes beyond its summary.

    `data` is always the training rows, which only a model loaded from a file needs to be given.
    """

    _estimate: Estimate
    _options: GLMOptions

    @property
    @abstractmethod
    def _working_covariance(self) -> Floats: ...

    def conf_int(
        self, alpha: float = 0.05, cols: Any = None, *, method: str = "wald", data: Any = None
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
        self._require_likelihood("Profile intervals", "method='wald'")
        columns, height = self._positions(cols), critical_value(alpha) ** 2 * self.scale
        limits = profile_limits(self._given(data)._fitted, columns, height)
        failed = np.setdiff1d(columns[np.isnan(limits).any(axis=1)], self._estimate.aliased)
        if height >= 0:
            warn_of_failures([self._names[j] for j in failed])
        return pd.DataFrame(limits, self._index[columns])

    def get_prediction(
        self,
        new: Any = None,
        which: str = "mean",
        *,
        offset: Any = None,
        exposure: Any = None,
    ) -> Prediction:
        """Return predictions with standard errors and intervals, under the fit's `cov_type`.

        Parameters
        ----------
        new, offset, exposure
            As for `predict`.
        which : {"mean", "linear"}

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
        >>> fit.get_prediction({"x": [0]}).conf_int().round(2).tolist()
        [[1.04, 6.01]]
        """
        check_choice("which", which, ("mean", "linear"))
        uncertainty = self._estimate, self._working_covariance
        if new is None:
            eta = self.predict(None, "linear", offset=offset, exposure=exposure)
            errors = linear_errors(self._rows().frame.design, *uncertainty)
        else:
            rows = self._spec.new_rows(new, offset=offset, exposure=exposure)
            eta = rows.in_place(self._predict_linear(rows))
            errors = rows.in_place(linear_errors(rows.design, *uncertainty)).to_numpy()
        family = self.family if which == "mean" else Gaussian()
        return Prediction(eta.index, eta.to_numpy(), errors, family, self._wald_df)

    def get_influence(self, *, data: Any = None) -> Influence:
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
        return Influence(*rows, self._names, self.family, self._estimate, self.scale, self.df_resid)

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
        self._require_unaliased("Variance inflation factors")
        if self._estimate.separation is not None:
            raise DataError("Variance inflation factors need finite estimates. Pass firth=True.")
        self._require_information("Variance inflation factors")
        return inflation_factors(self._estimate, self._spec.terms)

    def quantile_residuals(self, seed: Any = 0, *, data: Any = None) -> pd.Series:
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
        return fit._by_row(quantile_residuals(rows, self.family, fit._eta, self.scale, seed))

    def overdispersion_test(self, *, data: Any = None) -> adequacy.Overdispersion:
        """Test whether counts vary more than the family allows. A loaded model needs its `data`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ 1", {"y": [0, 1, 9, 2, 0, 12]}, family="poisson")
        >>> round(fit.overdispersion_test().ratio, 3)
        6.7
        """
        self._require_information("Tests of overdispersion")
        if self._spec.classes is not None:
            raise DataError(
                "Overdispersion cannot be seen in single binary outcomes. For correlated "
                "outcomes, pass cluster= to the fit."
            )
        return adequacy.overdispersion(self._given(data)._fitted, self.pearson_chi2, self.df_resid)

    @property
    def _fitted(self) -> submodels.Fitted:
        facts = self.family, self._estimate, self._spec.intercept, self._options.firth
        return submodels.Fitted(self._rows().data, *facts)

    def _submodel(self, columns: Indices) -> submodels.Submodel:
        if self._options.firth:
            self._require_unaliased("Penalised likelihood-ratio tests")
        return submodels.fit_columns(self._fitted, columns)

    def _require_likelihood(self, what: str, way_out: str) -> None:
        super()._require_likelihood(what, way_out)
        if self._options.firth and not self.family._is_canonical:
            raise ValueError(
                f"{what} need a penalised likelihood, which Firth's method has only under the "
                f"logit or, for the Poisson, the log link. Pass {way_out}."
            )

    def _require_information(self, what: str) -> None:
        inverse = self._estimate.inverse_information
        if not (inverse.size and np.isfinite(inverse).all()):
            raise DataError(f"{what} need standard errors. The summary says why there are none.")
