"""Results of a GLM or an additive model, under any family."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, TableLike
from glmnet_bridge.errors import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    check_choice,
    check_count,
    check_flag,
    listed,
    warn,
)
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.glm import QUIETLY
from glmnet_bridge.fitting.linear import fit_linear, fit_widened
from glmnet_bridge.fitting.null import null_deviance
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec, ModelFrame, NewRows
from glmnet_bridge.formula.constraints import Hypothesis
from glmnet_bridge.formula.unseen import Unseen
from glmnet_bridge.formula.writing import with_curves
from glmnet_bridge.inference import adequacy, goodness, hypotheses, robust, submodels
from glmnet_bridge.inference.anova import deviance_tests, type_two
from glmnet_bridge.inference.coefficients import Coefficients, shown_params
from glmnet_bridge.inference.interactions import finer_sizes, pair_table, unjoined_pairs
from glmnet_bridge.inference.leverage import glm_scores
from glmnet_bridge.inference.marginal import Margins
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.score import NullFit
from glmnet_bridge.inference.smooths import SmoothTests, smooth_tests
from glmnet_bridge.inference.summary import Summary, Table, format_count
from glmnet_bridge.inference.surface import Surface, Uncertainty
from glmnet_bridge.inference.wald import wald_frame
from glmnet_bridge.linalg.directions import drift
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.models.glm.cautions import drift_cautions, glm_cautions
from glmnet_bridge.models.glm.distilled import Distilled
from glmnet_bridge.models.glm.schema import DISTILLED, ESTIMATE, OPTIONS, SMOOTH_TESTS
from glmnet_bridge.models.glm.shapes import estimated_shape_notes
from glmnet_bridge.models.glm.smooths import SmoothReport, extrapolation_cautions, smooth_cautions
from glmnet_bridge.models.glm.tables import coefficient_tables
from glmnet_bridge.results.assessed import AssessedResults
from glmnet_bridge.results.cautions import Caution, weight_cautions
from glmnet_bridge.results.model import ModelResults, Unavailable
from glmnet_bridge.results.prediction import Which
from glmnet_bridge.results.summary import Facts, Layout
from glmnet_bridge.solvers.control import METHOD_NAMES, Control
from glmnet_bridge.solvers.objective import Status, history_frame
from glmnet_bridge.storage.parts import SANDWICH
from glmnet_bridge.storage.schema import Maybe, Schema

#: How a value for each coefficient is laid out.
Labelled = TypeVar("Labelled", pd.Series, pd.DataFrame)


@lru_cache(maxsize=16)
def _shared_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)  # costs as much as a small fit's arithmetic


@dataclass(frozen=True, eq=False, repr=False)
class LinearResults(AssessedResults, Generic[Labelled]):
    """Coefficients in statsmodels' vocabulary, any smooths beside them, and tests of both."""

    _estimate: Estimate
    _options: GLMOptions
    _distilled: Distilled | None = None

    _schema: ClassVar[Schema] = ModelResults._schema | {
        "estimate": ESTIMATE,
        "options": OPTIONS,
        "distilled": Maybe(DISTILLED),
    }
    _statistics_schema: ClassVar[Schema] = ModelResults._statistics_schema | {
        "sandwich": Maybe(SANDWICH),
        "smooth_tests": Maybe(SMOOTH_TESTS),
    }

    @classmethod
    def _fit(cls, training: Training, options: GLMOptions, start: Floats | None = None) -> Self:
        fit = fit_linear(training, options, start)
        return cls(training.spec, training.counts, training, fit.family, fit.estimate, options)

    def _refit(self, frame: ModelFrame) -> Self:
        control = replace(self._options.control, progress=False)
        return self._fit(
            Training.of(frame), replace(self._options, control=control), self._start_for(frame.spec)
        )

    def _start_for(self, spec: DesignSpec) -> Floats | None:
        """Return these coefficients as the start of a refit, if its columns are the same."""
        is_finite = self.converged and not (self.on_boundary or len(self._estimate.separated))
        # A rough fit would stop near its start, and so carry the rows held out with it.
        is_exact = self._options.control.second_order and self._options.control.tol <= Control.tol
        is_same = spec.column_names == self._spec.column_names
        if not (is_finite and is_exact and is_same) or has_edges(self.family):
            return None
        return self._estimate.basis.to_original(self._estimate.coefs)

    @property
    def params(self) -> Labelled:
        """The estimates: NaN if aliased, and infinite if separated. Smooths' are left out."""
        return self._labelled(shown_params(self._estimate, self._shown, self.family))

    @property
    def bse(self) -> Labelled:
        """The standard errors."""
        return self._labelled(self._coefficients.errors)

    @property
    def tvalues(self) -> Labelled:
        """Each estimate over its standard error."""
        return self._labelled(self.tidy()["statistic"].to_numpy())

    @property
    def pvalues(self) -> Labelled:
        """Two-sided Wald p-values: from t if `use_t`, otherwise normal."""
        return self._labelled(self.tidy()["pvalue"].to_numpy())

    @property
    def use_t(self) -> bool:
        """Whether p-values and intervals use the t distribution."""
        if self._options.use_t is not None:
            return self._options.use_t
        return self.family.estimates_scale or self._spec.is_survey

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood by which the fit falls short of the saturated model's."""
        return self._estimate.deviance

    @property
    def edf(self) -> float:
        """The effective degrees of freedom: without smooths, the number of coefficients."""
        return self._estimate.edf

    @property
    def smooths(self) -> pd.DataFrame:
        """A row for each smooth curve: its `edf`, and the `df`, `statistic` and `pvalue` of a test.

        The test is that the curve is zero everywhere. Its statistic is F where the dispersion is
        estimated, and otherwise chi-squared.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> from statsmodels.datasets import nile
        >>> fit = gb.fit("volume ~ s(year)", nile.load_pandas().data, family="gaussian")
        >>> fit.smooths[["edf", "pvalue"]].round(1).to_dict("index")
        {'s(year)': {'edf': 3.4, 'pvalue': 0.0}}
        """
        return self._smooth_report.frame()

    @property
    def share(self) -> float:
        """Of a fit from `distil`, the part of the network's held-out gain that it keeps."""
        if self._distilled is None:
            raise Unavailable("Only a fit from a network's distil() has a share.")
        return self._distilled.share

    @property
    def df_model(self) -> float:
        """The effective degrees of freedom, less the intercepts."""
        return self.edf - self._n_intercepts

    @property
    def df_resid(self) -> float:
        """The number of observations less the effective degrees of freedom.

        A survey's is its sampling units, less its strata and the coefficients after an intercept.
        """
        if not self._spec.is_survey:
            return self._df_rows
        assert self._sandwich is not None
        return self._sandwich.df - self.edf + max(self._n_intercepts, 1)

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in R, an estimated dispersion or shape counts as a parameter.

        Smooths count for their effective degrees of freedom, and a little more for the choice of
        their smoothness.
        """
        return -2 * self.llf + 2 * self._n_parameters

    @property
    def bic(self) -> float:
        """Schwarz's criterion, from the log-likelihood."""
        return -2 * self.llf + math.log(self.nobs) * self._n_parameters

    @property
    def aliased(self) -> list[str]:
        """The columns that are combinations of earlier ones. Their coefficients are NaN."""
        names = self._spec.parametric_names
        return [names[j] for j in self._estimate.aliased_columns if j < len(names)]

    @property
    def separated(self) -> list[str]:
        """The coefficients that have no finite estimate. Their errors and p-values are NaN."""
        if self._estimate.limits is not None:
            return list(self._limits())
        names = self.family.coefficient_names(self._spec.column_names)
        return [names[j] for j in self._estimate.separated]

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
        """The deviance, gradient norm and step size at each iteration. Row 0 is the start.

        With smooths, the steps are those of the search for their smoothness, and `reml`, the
        criterion that it minimises, stands in place of the deviance.
        """
        frame, smoothing = history_frame(self._estimate.history), self._estimate.smoothing
        is_search = smoothing is not None and smoothing.penalty.any()
        return frame.rename(columns={"deviance": "reml"}) if is_search else frame

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the estimates, of which there may be up to 10,000."""
        return pd.DataFrame(self._coefficients.matrix(), self._index, self._index, copy=False)

    def conf_int(
        self, alpha: float = 0.05, cols: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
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
        own, scale = self._coefficients, CoefficientScale.of(self.family, self._spec)
        return wald_frame(
            self._index, own.params(), own.errors, alpha, own.dfs, exponentiate, scale
        )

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
        return self._coefficients.contrasts(r_matrix, CoefficientScale.of(self.family, self._spec))

    def wald_test(
        self, r_matrix: Hypothesis, *, use_f: bool | None = None, scalar: bool = True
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
        return self._coefficients.joint_test(r_matrix, use_f)

    def anova(self, test: str | None = None, *, data: TableLike | None = None) -> pd.DataFrame:
        """Test each term after all the others that do not contain it: type II, as in R's car.

        Parameters
        ----------
        test : {"lr", "wald"}, optional
            Likelihood-ratio tests refit the model, and are the default. Wald tests use the fit's
            own covariance, so they are the ones for robust errors. A model with smooths, or with
            random or absorbed effects, or of a survey, has only those.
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
        terms, smooths = self._spec.layout.parametric_terms, self._spec.layout.smooths
        only_wald = smooths or self._has_group_effects or self._spec.is_survey
        test = ("wald" if only_wald else "lr") if test is None else test
        check_choice("test", test, ("lr", "wald"))
        if test == "wald":
            if data is not None:
                raise ValueError("Wald tests would ignore data=. Leave it out.")
            self._require_converged("Tests of terms")
            self._require_unaliased("Wald tests of terms")
            table, scale = type_two(terms, self._coefficients.submodel), 1.0
        else:
            self._require_likelihood("Likelihood-ratio tests", "test='wald'")
            if self._options.firth:
                self._require_unaliased("Penalised likelihood-ratio tests")
            refit = submodels.Submodels(self._given(data)._fitted)
            with serial_blas:
                table, scale = type_two(terms, refit), self.scale
            warn_of_failures(table.index[table["statistic"].isna()].tolist())
        gains = table["statistic"].to_numpy(np.float64)
        tests = table.assign(**deviance_tests(table["df"], gains, scale, self._wald_df))
        if not smooths:
            return tests
        return pd.concat([tests.astype(np.float64), self._smooth_report.by_term()])

    def interactions(self, top: int | None = 10, *, data: TableLike | None = None) -> pd.DataFrame:
        """Test each pair of variables that the formula does not join, by a score test.

        Every number is first given a curve of its own, so that a bend that the formula misses is
        not taken for an interaction. Each pair is tested after the significant ones above it.

        Parameters
        ----------
        top : int or None
            How many pairs to return. None gives them all.
        data : table, optional
            The training rows, for a model loaded from a file.

        Returns
        -------
        DataFrame
            Indexed by pair, strongest first: `statistic`, `df` and `pvalue`. The p-values are
            corrected for the number of pairs, by Holm's method. The statistic is F where the
            dispersion is estimated and errors are not robust, and otherwise chi-squared. For a
            survey it is Rao and Scott's F, and for several clusterings their chi-squared.

        Examples
        --------
        >>> import numpy as np
        >>> import glmnet_bridge as gb
        >>> a, b, c, noise = np.random.default_rng(0).normal(size=(4, 300))
        >>> table = {"y": a * c + b**2 + noise, "a": a, "b": b, "c": c}
        >>> pairs = gb.fit("y ~ a + b + c", table, family="gaussian").interactions()
        >>> pairs.index[pairs["pvalue"] < 0.05].tolist()
        [('a', 'c')]
        """
        top = None if top is None else check_count("top", top)
        self._require_no_random("Tests of interactions")
        if not self.converged or self.on_boundary:
            raise DataError("The tests need a fit that converged, and not on a boundary.")
        fit = self._given(data)
        frame, options = fit._rows().frame, replace(self._options, control=QUIETLY, firth=False)
        null = fit._with_every_bend() if (pairs := unjoined_pairs(frame)) else fit

        def refit(rows: Observations) -> tuple[Estimate, Family]:
            widened = fit_widened(rows, rows.design.n_columns, null._spec, options)
            return widened.estimate, widened.family

        return pair_table(null._null_fit, frame, pairs, refit).iloc[:top]

    def _with_every_bend(self) -> Self:
        """Give each variable a curve, and more knots for as long as a finer basis fits better."""
        frame, sizes = self._rows().frame, dict[str, int]()
        while True:
            flexible = with_curves(frame, sizes)
            fit = self if flexible is frame else self._refit(flexible)
            if not (finer := finer_sizes(fit._null_fit, fit._spec)).items() - sizes.items():
                return fit
            sizes |= finer

    def pseudo_rsquared(self, kind: str = "cs") -> float:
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
        if self._spec.is_survey and kind != "deviance":
            raise ValueError("A survey's weighted fit has no likelihood. Use kind='deviance'.")
        if self._spec.layout.random:
            self._require_no_random("Pseudo R² measures", "Use compare(), or the aic")
        return adequacy.pseudo_rsquared(kind, self.deviance, self._goodness, self.nobs, self.family)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name != "share" or self._distilled]

    @abstractmethod
    def _labelled(self, values: Floats) -> Labelled: ...

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return self.family.coefficient_names(self._spec.parametric_names)

    @property
    def _shown(self) -> Indices:
        return self._estimate.positions(np.arange(self._spec.layout.n_parametric))

    @property
    def _index(self) -> pd.Index:
        return _shared_index(self._names).view()

    @cached_property
    def _coefficients(self) -> Coefficients:
        if self._sandwich is None:
            covariance = self._estimate.inverse_information.scaled(self.scale)
        else:
            covariance = self._sandwich.covariance
        facts = self._estimate, covariance, self._wald_df, self._spec.layout.n_parametric
        return Coefficients(self._names, *facts, family=self.family)

    @cached_property
    def _sandwich(self) -> robust.Sandwich | None:
        kind, estimate = self.cov_type, self._estimate
        if kind == "nonrobust":
            return None
        leverages = kind in robust.LEVERAGE_POWERS
        scorer = partial(
            glm_scores, family=self.family, estimate=estimate, with_leverages=leverages
        )
        bread = estimate.inverse_information
        found = robust.sandwich(self._rows().data, scorer, bread, kind, self.nobs, estimate.edf)
        if estimate.smoothing is None:
            return found
        # The posterior covariance has a part for the smoothing bias, which the sandwich needs too.
        at = np.flatnonzero(penalty := estimate.smoothing.penalty)
        bias = bread.columns(at) * np.sqrt(self.scale * penalty[at])
        return found._replace(covariance=found.covariance.plus_outer(bias))

    @property
    def _null_fit(self) -> NullFit:
        pearson = self.pearson_chi2 if self.family.estimates_scale else None
        facts = self.family, self._estimate, self.cov_type, self.nobs, pearson
        return NullFit(self._rows().data, *facts)

    @cached_property
    def _smooth_tests(self) -> SmoothTests | None:
        if not (terms := self._spec.layout.smooths):
            return None
        return smooth_tests(self._null_fit, terms, self._coefficients.covariance, self._wald_df)

    @property
    def _smooth_report(self) -> SmoothReport:
        tests = self._smooth_tests or SmoothTests((), (), (), ())
        return SmoothReport(self._spec, self.family, self._estimate, tests, self.use_t)

    @property
    def _wald_df(self) -> float:
        if self._options.use_t and self.cov_type.startswith("cluster"):
            assert self._sandwich is not None
            return self._sandwich.df
        return self.df_resid if self.use_t else math.inf

    @property
    def _df_rows(self) -> float:
        return self.nobs - self.edf

    @property
    def _surface(self) -> Surface:
        estimate = self._estimate
        return Surface(estimate, self.family, estimate.alias_probe, estimate.separation)

    def _margins(self, data: TableLike | None, unseen: Unseen = "raise") -> Margins:
        margins, sandwich = super()._margins(data, unseen), self._sandwich
        return margins if sandwich is None else margins._replace(cluster_df=sandwich.df)

    @property
    def _uncertainty(self) -> Uncertainty:
        found = self._coefficients
        return Uncertainty(found.covariance, self._wald_df, satterthwaite=found.satterthwaite)

    def _limits(self) -> dict[str, float]:
        """Return what each coefficient that drifts tends to, a smooth's straight line included."""
        if self._estimate.limits is None:
            return {}
        limits: Floats = self._estimate.limits
        shown: Floats = shown_params(self._estimate, self._shown, self.family)
        names = (*self._names, *self._spec.column_names[len(shown) : len(limits)])
        pairs = zip(names, [*shown, *limits[len(shown) :]], strict=True)
        return {k: v for k, v in pairs if not math.isfinite(v) and k not in self.aliased}

    @property
    def _lost(self) -> tuple[list[str], list[str]]:
        return self.aliased, self.separated

    @property
    def _fitted(self) -> submodels.Fitted:
        facts = self.family, self._estimate, self._spec.intercept, self._options.firth
        return submodels.Fitted(self._rows().data, *facts)

    @property
    def _n_parameters(self) -> float:
        estimate = self._estimate
        df = estimate.edf + (estimate.smoothing.extra_df if estimate.smoothing else 0)
        return df + self.family.estimates_scale + (estimate.shape_error is not None)

    def _null_deviance(self) -> float:
        return null_deviance(self._rows().data, self.family, self._has_level, self._options.firth)

    @property
    def _has_level(self) -> bool:
        """Whether the null model has an intercept."""
        return self._spec.intercept is not None

    @cached_property
    def _goodness(self) -> goodness.Goodness:
        found = super()._goodness
        if self._estimate.shape_error is None:
            return found
        rows, has_intercept = self._rows().data, self._has_level
        llnull = goodness.null_log_likelihood_of_shape(rows, self._options.family, has_intercept)
        return found._replace(llnull=llnull)

    def _linear_predictor(self, rows: NewRows, which: Which) -> Floats:
        eta, separation = super()._linear_predictor(rows, which), self._estimate.separation
        for caution in extrapolation_cautions(self._spec, rows.design):
            warn(*caution)
        if which != "linear" or separation is None:
            return eta
        # The mean needs only differences between rival predictors, but users see each one's limit.
        finite = self._estimate.linear.linear_predictor(rows.design, rows.offset)
        return finite + drift(rows.design, separation.direction)

    def _positions(self, names: str | Sequence[str] | None) -> Indices:
        if names is None:
            return np.arange(len(self._names))
        chosen = list(names) if pd.api.types.is_list_like(names) else [names]
        for name in chosen:
            check_choice("coefficient", name, self._names)
        return np.array([self._names.index(name) for name in chosen], np.int64)

    def _cautions(self) -> list[Caution]:
        found = self._fit_cautions()
        if self._sandwich is not None:
            messages = self._sandwich.cautions() + self._design_cautions(self._sandwich)
            return found + [Caution(message, DataWarning) for message in messages]
        return found + ([] if self.use_t else weight_cautions(self._sampling_weight))

    def _design_cautions(self, found: robust.Sandwich) -> list[str]:
        if found.n_strata is not None and self._wald_df <= 0:
            return [
                f"The design has {found.df} degrees of freedom, too few for {self.edf:.0f} "
                "coefficients, so p-values and intervals are NaN. Use fewer terms."
            ]
        if found.n_ways == 1 or np.isnan(found.covariance.diagonal()).any():
            return []
        is_lost = np.isnan(self._coefficients.errors) & np.isfinite(self._coefficients.params())
        names = listed(np.array(self._names)[is_lost].tolist())
        message = (
            f"Multiway clustering gives {names} a negative "
            "variance, so no standard error. That comes of few clusters, or of terms that are "
            "constant within them. Cluster in one way, or pass such factors as absorb=."
        )
        return [message] if is_lost.any() else []

    def _fit_cautions(self) -> list[Caution]:
        facts = self.family, self.method, self._df_rows, not self._spec.layout.grouped
        aliased, separated = self._lost
        found = glm_cautions(self._estimate, aliased, separated, *facts)
        if limits := self._limits():
            found += drift_cautions(limits, self.family)
        return found + smooth_cautions(self._spec, self.family, self._estimate)

    def _tables(self, alpha: float, exponentiate: bool) -> list[Table]:
        tidy, letter = self.tidy(alpha=alpha), "t" if self.use_t else "z"
        return coefficient_tables(tidy, self._spec, self.family, alpha, letter, exponentiate)

    def _summary(
        self, layout: Layout, facts: Facts, tables: list[Table], own_notes: Sequence[str] = ()
    ) -> Summary:
        report: SmoothReport = self._smooth_report
        notes: list[str] = self._distilled.notes() if self._distilled else []
        if self._spec.layout.smooths:
            title = layout.title.replace("Linear", "Additive").replace("Logistic", "Additive")
            layout, tables = layout._replace(title=title), [each for each in tables if each.rows]
        return self._summarise(
            layout, facts, tables + report.tables(), [*notes, *own_notes, *report.notes()]
        )

    def _facts(self) -> Facts:
        return {
            **super()._facts(),
            "Method": METHOD_NAMES[self.method] + ", Firth" * self._options.firth,
            "Converged": self.converged,
            "No. Iterations": self.n_iter,
            "Covariance Type": self.cov_type,
            "No. Clusters": self._sandwich.n_clusters if self._sandwich else None,
            "No. Strata": self._sandwich.n_strata if self._sandwich else None,
            "Df Residuals": format_count(self.df_resid),
            "Df Model": format_count(self.df_model),
            "Pearson chi2": self._pearson_chi2,
            "AIC": self.aic,
            "BIC": self.bic,
        }

    def _closing_notes(self) -> list[str]:
        notes = self._sandwich.notes(not self._options.use_t) if self._sandwich else []
        notes += estimated_shape_notes(self.family, self._estimate.shape_error)
        return notes + super()._closing_notes()

    @property
    def _has_group_effects(self) -> bool:
        return bool(self._spec.layout.grouped) and not self._spec.layout.matched

    def _require_likelihood(self, what: str, way_out: str) -> None:
        if self._has_group_effects:
            self._require_no_random(what, f"Pass {way_out}, or test two fits with gb.anova")
        self._require_no_smooths(what, f"Pass {way_out}")
        if self.cov_type != "nonrobust":
            raise ValueError(f"{what} would ignore this fit's robust errors. Pass {way_out}.")
        self._require_converged(what)
        if self._options.firth and not self.family.is_canonical:
            raise ValueError(
                f"{what} need a penalised likelihood, which Firth's method has only under the "
                f"logit or, for the Poisson, the log link. Pass {way_out}."
            )

    def _require_no_random(self, what: str, way_out: str = "Ask a fit without them") -> None:
        if grouped := self._spec.layout.grouped:
            call = grouped[0].call
            kind = "absorbed effects" if call.absorbed else "random effects"
            kind = "matched sets" if call.conditional else kind
            raise ValueError(f"{what} do not allow for {kind}, such as {call.name}. {way_out}.")

    def _require_no_smooths(self, what: str, way_out: str) -> None:
        if smooths := self._spec.layout.smooths:
            raise ValueError(
                f"{what} do not allow for the penalty of {smooths[0].call.name}. {way_out}."
            )

    def _require_converged(self, what: str) -> None:
        if not self.converged:
            raise DataError(f"{what} need a fit that has converged. Its summary says what to do.")

    def _require_unaliased(self, what: str) -> None:
        if self.aliased:
            raise DataError(f"{what} need a fit without aliasing. Remove {listed(self.aliased)}.")


def warn_of_failures(names: list[str]) -> None:
    if names:
        message = f"A refit for {listed(names)} did not converge, so that result is NaN."
        warn(message, ConvergenceWarning)
