"""The table of coefficients, for any model that has a covariance for them."""

import math
from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.wald import wald_frame


@lru_cache(maxsize=16)
def _shared_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)  # costs as much as a small fit's arithmetic


class Coefficients(ABC):
    """statsmodels' vocabulary for estimates and their errors."""

    @property
    @abstractmethod
    def _names(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def _estimates(self) -> Floats: ...

    @property
    @abstractmethod
    def _covariance(self) -> Floats: ...

    @property
    def _wald_df(self) -> float:
        """The degrees of freedom of the t statistics. Infinity makes them z statistics."""
        return math.inf

    @property
    def params(self) -> pd.Series:
        """The estimates: NaN if aliased, and infinite if separated."""
        return self._by_name(self._estimates)

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self._by_name(self._errors)

    @property
    def tvalues(self) -> pd.Series:
        """Each estimate over its standard error."""
        return self.tidy()["statistic"].rename(None)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided Wald p-values: from t where the dispersion is estimated, otherwise normal."""
        return self.tidy()["pvalue"].rename(None)

    @property
    def use_t(self) -> bool:
        """Whether p-values and intervals use the t distribution."""
        return self._wald_df != math.inf

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the estimates."""
        return pd.DataFrame(self._covariance, self._index, self._index, copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return Wald intervals, with the lower limits in column 0 and the upper in column 1."""
        return self.tidy(alpha=alpha)[["conf_low", "conf_high"]].set_axis([0, 1], axis=1)

    def tidy(self, exponentiate: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return the coefficient table as a frame.

        Parameters
        ----------
        exponentiate : bool
            Give estimates and limits as odds ratios (logit link) or rate ratios (log link). The
            standard error and the test stay on the scale of the coefficients, as in R's broom.
        alpha : float
            The intervals cover 1 - alpha.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> table = {"ill": [10, 20], "well": [40, 20], "exposed": [0, 1]}
        >>> odds = gb.fit("ill + well ~ exposed", table).tidy(exponentiate=True)
        >>> odds.loc["exposed", ["estimate", "conf_low", "conf_high"]].round(2).tolist()
        [4.0, 1.58, 10.13]
        """
        table = wald_frame(self._index, self._estimates, self._errors, alpha, self._wald_df)
        if exponentiate:
            ratios = ["estimate", "conf_low", "conf_high"]
            with np.errstate(over="ignore"):
                table[ratios] = np.exp(table[ratios])
        return table

    @property
    def _errors(self) -> Floats:
        return np.sqrt(np.maximum(self._covariance.diagonal(), 0))

    @property
    def _index(self) -> pd.Index:
        return _shared_index(self._names).view()

    def _by_name(self, values: Floats) -> pd.Series:
        return pd.Series(values.copy(), index=self._index, copy=False)
