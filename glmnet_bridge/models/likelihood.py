"""What GLMs and multinomials share as fits by maximum likelihood: tests of terms, and pseudo R²."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from glmnet_bridge._typing import Indices
from glmnet_bridge.errors import ConvergenceWarning, DataError, check_choice, listed, warn
from glmnet_bridge.inference import adequacy
from glmnet_bridge.inference.anova import deviance_tests, type_two
from glmnet_bridge.inference.hypotheses import wald_statistic
from glmnet_bridge.inference.submodels import Submodel
from glmnet_bridge.models.coefficients import Coefficients
from glmnet_bridge.models.results import Results


class LikelihoodResults(Results, Coefficients):
    """Results with one set of coefficients for the design's columns, or one for each class."""

    @abstractmethod
    def _submodel(self, columns: Indices) -> Submodel:
        """Fit the model again, with only these columns of the design."""

    def anova(self: Any, test: str = "lr", *, data: Any = None) -> pd.DataFrame:
        """Test each term after all the others that do not contain it: type II, as in R's car.

        Parameters
        ----------
        test : {"lr", "wald"}
            Likelihood-ratio tests refit the model. Wald tests use the fit's own covariance, so
            they are the ones for robust errors.
        data : table, optional
            The training rows, for the likelihood-ratio tests of a loaded model.

        Returns
        -------
        DataFrame
            `df`, `statistic` and `pvalue` by term. The statistic is F where the dispersion is
            estimated, and otherwise chi-squared.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ g", {"y": [2, 3, 6, 7, 4, 5], "g": list("aabbcc")}, family="poisson")
        >>> fit.anova().round(3).to_dict("index")
        {'g': {'df': 2, 'statistic': 3.683, 'pvalue': 0.159}}
        """
        check_choice("test", test, ("lr", "wald"))
        if test == "wald":
            if data is not None:
                raise ValueError("Wald tests would ignore data=. Leave it out.")
            self._require_converged("Tests of terms")
            self._require_unaliased("Wald tests of terms")
            table, scale = type_two(self._spec.terms, self._wald_submodel), 1.0
        else:
            self._require_likelihood("Likelihood-ratio tests", "test='wald'")
            table = type_two(self._spec.terms, self._given(data)._submodel)
            scale = self.scale if self.use_t else 1.0
            warn_of_failures(table.index[table["statistic"].isna()].tolist())
        gains = table["statistic"].to_numpy(np.float64)
        return table.assign(**deviance_tests(table["df"], gains, scale, self._wald_df))

    def pseudo_rsquared(self: Any, kind: str = "cs") -> float:
        """Return a pseudo R².

        Parameters
        ----------
        kind : {"cs", "mcfadden", "nagelkerke", "deviance"}
            "cs" is Cox and Snell's. "deviance", the share of the null deviance explained, suits
            every family.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [1, 3, 2, 4], "x": [1, 2, 3, 4]}, family="gaussian")
        >>> round(fit.pseudo_rsquared("deviance"), 4)
        0.64
        """
        discrete = not self.use_t
        return adequacy.pseudo_rsquared(kind, self.deviance, self._goodness, self.nobs, discrete)

    def _wald_submodel(self, columns: Indices) -> Submodel:
        """Stand in for a refit: the rise in deviance that the covariance implies."""
        width = len(self._spec.column_names)
        n_sets = len(self._names) // width
        dropped = block_diag(*[np.delete(np.eye(width), columns, axis=0)] * n_sets)
        rise = np.nan if dropped[:, ~np.isfinite(self._estimates)].any() else 0.0
        if len(dropped) and rise == 0:
            rise = wald_statistic(self._combinations(dropped), np.zeros(len(dropped)))
        return Submodel(rise, len(columns) * n_sets)

    def _require_likelihood(self: Any, what: str, way_out: str) -> None:
        if self.cov_type != "nonrobust":
            raise ValueError(f"{what} would ignore this fit's robust errors. Pass {way_out}.")
        self._require_converged(what)

    def _require_converged(self: Any, what: str) -> None:
        if not self.converged:
            raise DataError(f"{what} need a fit that has converged. Its summary says what to do.")

    def _require_unaliased(self: Any, what: str) -> None:
        if self.aliased:
            raise DataError(f"{what} need a fit without aliasing. Remove {listed(self.aliased)}.")


def warn_of_failures(names: list[str]) -> None:
    if names:
        message = f"A refit for {listed(names)} did not converge, so that result is NaN."
        warn(message, ConvergenceWarning)
