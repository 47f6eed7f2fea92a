"""The table of coefficients, for any model that has a covariance for them."""

import math
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError, check_choice, check_flag, listed
from glmnet_bridge.families import Link
from glmnet_bridge.formula.constraints import read_constraints
from glmnet_bridge.inference import hypotheses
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
    @abstractmethod
    def _link(self) -> Link | None: ...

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

    def conf_int(self, alpha: float = 0.05, cols: Any = None) -> pd.DataFrame:
        """Return Wald intervals, with the lower limits in column 0 and the upper in column 1.

        `cols` names the coefficients wanted. By default, all.
        """
        limits = self.tidy(alpha=alpha)[["conf_low", "conf_high"]].set_axis([0, 1], axis=1)
        return limits.iloc[self._positions(cols)]

    def tidy(self, exponentiate: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return the coefficient table as a frame.

        Parameters
        ----------
        exponentiate : bool
            Give estimates and limits as odds ratios (logit link), ratios of means (log) or hazard
            ratios (cloglog). Other links draw a warning. The standard error and the test stay on
            the scale of the coefficients, as in R's broom.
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
        estimates, errors = self._estimates, self._errors
        return wald_frame(
            self._index, estimates, errors, alpha, self._wald_df, exponentiate, self._link
        )

    def t_test(self, r_matrix: Any) -> hypotheses.Contrasts:
        """Estimate linear functions of the coefficients, and test each on its own.

        Parameters
        ----------
        r_matrix : str, list of str, array, or (array, array)
            Constraints as patsy writes them, such as ``"a = b, 2 * c = 1"``; or a matrix R, for
            R times `params` = 0; or (R, q). A function of an aliased coefficient is NaN. So is
            one of separated coefficients, unless they are a GLM's and cancel.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
        >>> fit.t_test("Intercept + x").tidy(exponentiate=True)["estimate"].round(3).to_dict()
        {'Intercept + x = 0': 6.5}
        """
        rows, values = read_constraints(r_matrix, self._names)
        functions = self._combinations(rows)
        void = np.where(self._estimable(rows), 0.0, np.nan)
        labels = (
            hypotheses.describe(*each, self._names) for each in zip(rows, values, strict=True)
        )
        estimates, errors = functions.estimates() + void, functions.errors() + void
        return hypotheses.Contrasts(
            tuple(labels), estimates, errors, values, self._wald_df, self._link
        )

    def wald_test(
        self, r_matrix: Any, *, use_f: bool | None = None, scalar: bool = True
    ) -> hypotheses.JointTest:
        """Test linear constraints on the coefficients together.

        Parameters
        ----------
        r_matrix
            As for `t_test`. Constraints that follow from the others are not counted.
        use_f : bool, optional
            Give F, not chi-squared. The default is F where the dispersion is estimated.
        scalar : True
            Accepted as in statsmodels. The statistic is always a number.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
        >>> round(fit.wald_test("x = 0").pvalue, 4)
        0.0694
        """
        if scalar is not True:
            raise ValueError("The statistic is always a number, so leave scalar= out.")
        use_f = self.use_t if use_f is None else check_flag("use_f", use_f)
        if use_f and not self.use_t:
            raise ValueError("use_f=True needs a family whose dispersion is estimated.")
        rows, values = hypotheses.independent_constraints(*read_constraints(r_matrix, self._names))
        involved = rows[~self._estimable(rows)].any(axis=0)
        if len(lost := np.flatnonzero(involved & ~np.isfinite(self._estimates))):
            raise DataError(
                f"There is no finite estimate of {listed(self._names[j] for j in lost)}, so no "
                "Wald test. Leave that out of the hypothesis, or use a likelihood-ratio test."
            )
        statistic, df = hypotheses.wald_statistic(self._combinations(rows), values), len(rows)
        if use_f:
            return hypotheses.JointTest("Wald test", statistic / df, df, self._wald_df)
        return hypotheses.JointTest("Wald test", statistic, df)

    def _positions(self, names: Any) -> Indices:
        if names is None:
            return np.arange(len(self._names))
        names = list(names) if pd.api.types.is_list_like(names) else [names]
        for name in names:
            check_choice("coefficient", name, self._names)
        return np.array([self._names.index(name) for name in names], np.int64)

    def _estimable(self, rows: Floats) -> Mask:
        """Mark the linear functions of the coefficients that have a finite estimate."""
        return np.count_nonzero(rows[:, ~np.isfinite(self._estimates)], axis=1) == 0

    def _combinations(self, rows: Floats) -> hypotheses.Combinations:
        """Return `rows` times the finite estimates. Override this to use a working basis."""
        finite = np.isfinite(self._estimates)
        covariance = self._covariance[np.ix_(finite, finite)]
        return hypotheses.Combinations(rows[:, finite], self._estimates[finite], covariance)

    @property
    def _errors(self) -> Floats:
        return np.sqrt(np.maximum(self._covariance.diagonal(), 0))

    @property
    def _index(self) -> pd.Index:
        return _shared_index(self._names).view()

    def _by_name(self, values: Floats) -> pd.Series:
        return pd.Series(values.copy(), index=self._index, copy=False)
