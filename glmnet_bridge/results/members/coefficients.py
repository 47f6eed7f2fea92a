"""A fit's coefficients, their standard errors and intervals, and Wald tests of them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Indices, Label, TableLike
from glmnet_bridge.errors import (
    ConvergenceWarning,
    DataError,
    check_choice,
    check_flag,
    listed,
    warn,
)
from glmnet_bridge.formula.constraints import Hypothesis
from glmnet_bridge.inference.coefficients import Coefficients
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.tests import hypotheses
from glmnet_bridge.inference.tests.hypotheses import JointTest
from glmnet_bridge.inference.tests.profile import profile_limits
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.linear import LinearPart
from glmnet_bridge.results.parts.penalised import PenalisedPart
from glmnet_bridge.supported.features import Feature
from glmnet_bridge.supported.requests import refuse


class CoefficientMembers(FittedModel):
    """The coefficient table, in statsmodels' vocabulary."""

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        """The estimates: NaN if aliased, and infinite if separated.

        Those of smooths, and of random or absorbed effects, are left out. A multinomial has a
        column for each class but the `reference`, or under the elastic net for every class.
        """
        self._require("params")
        main = self._main
        assert isinstance(main, LinearPart | PenalisedPart)
        return main.params(self)

    @property
    def bse(self) -> pd.Series | pd.DataFrame:
        """The standard errors, laid out as `params`."""
        self._require("bse")
        return self._linear.labelled(self, self._coefficients.errors)

    @property
    def tvalues(self) -> pd.Series | pd.DataFrame:
        """Each estimate over its standard error."""
        self._require("tvalues")
        return self._linear.labelled(self, self.tidy()["statistic"].to_numpy())

    @property
    def pvalues(self) -> pd.Series | pd.DataFrame:
        """Two-sided Wald p-values: from t if `use_t`, otherwise normal."""
        self._require("pvalues")
        return self._linear.labelled(self, self.tidy()["pvalue"].to_numpy())

    @property
    def use_t(self) -> bool:
        """Whether p-values and intervals use the t distribution.

        A mixed model does, on Satterthwaite's degrees of freedom, if Gaussian or of few groups.
        """
        self._require("use_t")
        return self._inference.uses_t

    @property
    def classes(self) -> list[Label]:
        """The values of a multinomial or ordinal response, in the order of `predict`'s columns."""
        self._require("classes")
        return list(self.family.outcome_labels or ())

    @property
    def reference(self) -> Label:
        """The class against which a multinomial models the others' log odds."""
        self._require("reference")
        return self.family.predictors[self.family.held_predictor or 0]

    @property
    def thresholds(self) -> pd.Series:
        """An ordinal model's θⱼ, in P(Y ≤ j) = g⁻¹(θⱼ − η). They are also the last of `params`."""
        self._require("thresholds")
        return self.params.iloc[-len(self.family.predictors) :]

    @property
    def lam(self) -> float:
        """The size of the penalty, at a point on a path."""
        self._require("lam")
        return self._part(PenalisedPart).lam

    @property
    def l1_ratio(self) -> float:
        """The lasso's share of the penalty, at a point on a path."""
        self._require("l1_ratio")
        return self._part(PenalisedPart).point.options.l1_ratio

    @property
    def selected(self) -> list[str]:
        """The coefficients that the elastic net has not set to zero, apart from the intercept."""
        self._require("selected")
        return self._part(PenalisedPart).selected(self)

    def tidy(self, exponentiate: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return the coefficient table as a frame.

        Parameters
        ----------
        exponentiate : bool
            Give estimates and limits as odds ratios (logit link), ratios of means (log) or hazard
            ratios (cloglog). Other links draw a warning. The standard error and the test stay on
            the scale of the coefficients, as in R's broom, and the table's corner says so.
        alpha : float
            The intervals cover 1 - alpha.

        Returns
        -------
        DataFrame
            `estimate`, `std_error`, `statistic`, `pvalue`, `conf_low` and `conf_high`, and `df`
            if the tests use t. A network has no coefficients, so its rows are the variables'
            average effects, as in its summary.
            A point on a path has only the `estimate`. For classes, the index begins with the class.

        Notes
        -----
        For a response written as ``log(y)``, the ratios are of geometric means. Under the cloglog
        link with an exposure or offset, they are labelled as ratios of -log(1 - risk). Those are
        hazard ratios only if each period was fixed in advance. A time that ends at the event needs
        Cox's model.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> table = {"ill": [10, 20], "well": [40, 20], "exposed": [0, 1]}
        >>> odds = gb.fit("ill + well ~ exposed", table).tidy(exponentiate=True)
        >>> odds.loc["exposed", ["estimate", "conf_low", "conf_high"]].round(2).tolist()
        [4.0, 1.58, 10.13]
        """
        if check_flag("exponentiate", exponentiate):
            self._require("tidy(exponentiate=True)")
        return self._main.tidy(self, exponentiate, alpha)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the estimates, of which there may be up to 10,000."""
        self._require("cov_params()")
        index = self._linear.index(self)
        return pd.DataFrame(self._coefficients.matrix(), index, index.view(), copy=False)

    def conf_int(
        self,
        alpha: float = 0.05,
        cols: str | Sequence[str] | None = None,
        *,
        method: str = "wald",
        data: TableLike | None = None,
    ) -> pd.DataFrame:
        """Return intervals, with the lower limits in column 0 and the upper in column 1.

        Profile limits are found by root-finding. R's ``confint`` interpolates, and agrees to about
        three decimals.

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
        self._require("conf_int()")
        check_choice("method", method, ("wald", "profile"))
        if method == "profile":
            return self._given(data)._profile_intervals(alpha, cols)
        if data is not None:
            raise ValueError("Wald intervals would ignore data=. Pass method='profile' too.")
        limits = self.tidy(alpha=alpha)[["conf_low", "conf_high"]].set_axis([0, 1], axis=1)
        names = self._names if self._has(Feature.COEFFICIENTS) else _joined_labels(limits.index)
        return limits.iloc[_positions(cols, names)]

    def t_test(self, r_matrix: Hypothesis) -> hypotheses.Contrasts:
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
        self._require("t_test()")
        return self._coefficients.contrasts(r_matrix, CoefficientScale.of(self.family, self._spec))

    def wald_test(
        self, r_matrix: Hypothesis, *, use_f: bool | None = None, scalar: bool = True
    ) -> JointTest:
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
        self._require("wald_test()")
        if scalar is not True:
            raise ValueError("The statistic is always a number, so leave scalar= out.")
        use_f = self.use_t if use_f is None else check_flag("use_f", use_f)
        return self._coefficients.joint_test(r_matrix, use_f)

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
        self._require("power_interval()")
        error = self._linear.estimate.shape_error
        shape = self.family.shape_parameter
        if error is None or shape is None or shape.name != "power":
            refuse("power_interval()", "Pass family=gb.families.Tweedie(power='auto').")
        return shape.interval(error, critical_value(alpha))

    @property
    def _linear(self) -> LinearPart:
        """The main part of a fit that is known to have unpenalised coefficients."""
        assert isinstance(self._main, LinearPart)
        return self._main

    @property
    def _names(self) -> tuple[str, ...]:
        return self._linear.coefficient_names(self)

    @property
    def _coefficients(self) -> Coefficients:
        return self._linear.wald(self)

    def _profile_intervals(self, alpha: float, cols: str | Sequence[str] | None) -> pd.DataFrame:
        self._require("conf_int(method='profile')")
        self._require_likelihood("Profile intervals", "method='wald'")
        linear = self._linear
        columns = _positions(cols, self._names)
        rise = critical_value(alpha) ** 2 * self.scale  # of the deviance, at either limit
        limits = profile_limits(linear.full_model(self), columns, rise)
        failed = np.setdiff1d(columns[np.isnan(limits).any(axis=1)], linear.estimate.aliased)
        if rise >= 0:
            warn_of_failed_refits([self._names[j] for j in failed])
        return pd.DataFrame(limits, linear.index(self)[columns])

    def _require_likelihood(self, subject: str, alternative: str) -> None:
        """Refuse a method that compares this fit's likelihood with those of its submodels."""
        options = self._linear.options
        if options.cov_type != "nonrobust":
            raise ValueError(
                f"{subject} would ignore this fit's robust errors. Pass {alternative}."
            )
        self._require_converged(subject)
        if options.firth and not self.family.is_canonical:
            raise ValueError(
                f"{subject} need a penalised likelihood, which Firth's method has only under the "
                f"logit or, for the Poisson, the log link. Pass {alternative}."
            )

    def _require_converged(self, subject: str) -> None:
        if not self.converged:
            raise DataError(
                f"{subject} need a fit that has converged. Its summary says what to do."
            )

    def _require_unaliased(self, subject: str) -> None:
        if self.aliased:
            raise DataError(
                f"{subject} need a fit without aliasing. Remove {listed(self.aliased)}."
            )


def warn_of_failed_refits(names: list[str]) -> None:
    if names:
        message = f"A refit for {listed(names)} did not converge, so that result is NaN."
        warn(message, ConvergenceWarning)


def _joined_labels(index: pd.Index) -> list[str]:
    """Name each row of a table as one string, such as "car:age" for a class and a variable."""
    return [":".join(map(str, label)) if isinstance(label, tuple) else label for label in index]


def _positions(chosen: str | Sequence[str] | None, names: Sequence[str]) -> Indices:
    """Return the positions among `names` of those chosen: by default, all."""
    if chosen is None:
        return np.arange(len(names))
    wanted = list(chosen) if pd.api.types.is_list_like(chosen) else [chosen]
    for name in wanted:
        check_choice("coefficient", name, names)
    return np.array([names.index(name) for name in wanted], np.int64)
