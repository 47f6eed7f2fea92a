"""Tests of a fit's terms, and the search for terms that it lacks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import TableLike
from glmnet_bridge.errors import DataError, check_choice, check_count
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.glm import QUIETLY
from glmnet_bridge.fitting.linear import fit_widened
from glmnet_bridge.formula import Term
from glmnet_bridge.formula.other_rows import rows_to_average
from glmnet_bridge.formula.writing import with_curves
from glmnet_bridge.inference.effects.surface_interactions import Decomposition
from glmnet_bridge.inference.tests import nonlinearity, submodels
from glmnet_bridge.inference.tests.anova import (
    check_type,
    containing_columns,
    deviance_tests,
    type_two,
    wald_tests,
    with_bartlett_correction,
)
from glmnet_bridge.inference.tests.hypotheses import JointTest
from glmnet_bridge.inference.tests.interactions import finer_sizes, pair_table, unjoined_pairs
from glmnet_bridge.inference.tests.parallel import parallel_lines_test
from glmnet_bridge.inference.tests.score import NullFit
from glmnet_bridge.inference.tests.type_three import type_three, type_three_contrasts
from glmnet_bridge.linalg.blas_threads import serial_blas
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.results.members.coefficients import CoefficientMembers, warn_of_failed_refits
from glmnet_bridge.results.parts.smooths import smooth_report
from glmnet_bridge.supported.features import Feature


class TermMembers(CoefficientMembers):
    """Which terms matter, and whether the formula misses curves or interactions."""

    @property
    def smooths(self) -> pd.DataFrame:
        """A row for each smooth curve: its `edf`, and the `df`, `statistic` and `pvalue` of a test.

        The test is that the curve is zero everywhere. Its statistic is F where the dispersion is
        estimated, and otherwise chi-squared.

        The statistic is the mean of the two versions of Wood's (2013), where mgcv refers one
        version to a mixture. Unlike mgcv's, the test of a surface adds up to one degree of freedom
        for each smoothing parameter, and that of a cyclic smooth is the ordinary one, which is
        conservative.

        With ``cluster=`` or a survey, the test allows for the design, though the smoothness is
        chosen as if the rows were independent. Robust standard errors allow for smoothing bias, as
        the model-based ones do. A smooth is never listed in `aliased` or `separated`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> from statsmodels.datasets import nile
        >>> fit = gb.fit("volume ~ s(year)", nile.load_pandas().data, family="gaussian")
        >>> fit.smooths[["edf", "pvalue"]].round(1).to_dict("index")
        {'s(year)': {'edf': 3.4, 'pvalue': 0.0}}
        """
        self._require("smooths")
        return smooth_report(self).frame()

    def anova(
        self, test: str | None = None, *, type: int = 2, data: TableLike | None = None
    ) -> pd.DataFrame:
        """Test each term of the formula, as R's car does.

        Parameters
        ----------
        test : {"lr", "wald"}, optional
            Likelihood-ratio tests refit the model, and are the default. Wald tests use the fit's
            own covariance, so they are the ones for robust standard errors. A model with smooths,
            or with random or absorbed effects, or of a survey, has only those. So does one whose
            weights or response made robust standard errors the default.
        type : {2, 3}
            Type II tests a term after all the others that do not contain it. Type III tests it
            averaged, with equal weights, over the levels of the factors that it interacts with,
            and where any numeric predictor that it interacts with is zero. Neither depends on how
            factors are coded.
        data : table, optional
            The training rows, for the likelihood-ratio tests of a loaded model.

        Returns
        -------
        DataFrame
            `df`, `statistic` and `pvalue` by term. The statistic is F where the dispersion is
            estimated, and otherwise chi-squared.

        Notes
        -----
        A term counts only the columns that it adds, so aliased ones have no degrees of freedom.
        With ``firth=True`` the tests are of the penalised likelihood. A negative binomial's θ is
        held at its estimate. For type III tests, centre any numeric predictor in an interaction at
        a value of interest.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ g", {"y": [2, 3, 6, 7, 4, 5], "g": list("aabbcc")}, family="poisson")
        >>> fit.anova().round(3).to_dict("index")
        {'g': {'df': 2, 'statistic': 3.683, 'pvalue': 0.159}}
        """
        self._require("anova()")
        check_type(type)
        if test is None:
            has_likelihood = self._answers("anova(test='lr')") and not self._spec.is_survey
            test = "lr" if has_likelihood and not self._linear.options.robust_cause else "wald"
        check_choice("test", test, ("lr", "wald"))
        if test == "lr":
            table = self._likelihood_ratio_tests(type, data)
        elif data is not None:
            raise ValueError("Wald tests would ignore data=. Leave it out.")
        else:
            table = self._wald_tests(type)
        return table.assign(pvalue=np.nan) if self._has(Feature.DISTILLED) else table

    def _likelihood_ratio_tests(self, kind: int, data: TableLike | None) -> pd.DataFrame:
        self._require("anova(test='lr')")
        self._require_likelihood("Likelihood-ratio tests", "test='wald'")
        linear = self._linear
        if linear.options.firth:
            self._require_unaliased("Penalised likelihood-ratio tests")
        if kind == 3:
            self._require_unaliased("Type III tests")
        refit = submodels.Submodels(linear.full_model(self._given(data)))
        with serial_blas:
            if kind == 3:
                table = type_three(self._spec, refit)
            else:
                table = type_two(self._spec.layout.parametric_terms, refit)
        warn_of_failed_refits(table.index[table["statistic"].isna()].tolist())
        rises = table["statistic"].to_numpy(np.float64)
        df_denom = self._inference.default_df
        table = table.assign(**deviance_tests(table["df"], rises, self.scale, df_denom))
        return with_bartlett_correction(table, linear.dispersion_rule(self))

    def _wald_tests(self, kind: int) -> pd.DataFrame:
        self._require_converged("Tests of terms")
        self._require_unaliased("Wald tests of terms")
        coefficients = self._coefficients
        terms = self._spec.layout.parametric_terms

        def test(term: Term) -> JointTest:
            if kind == 3:
                return coefficients.slopes_test(type_three_contrasts(self._spec, term))
            columns = np.array(term.positions, np.int64)
            return coefficients.term_test(columns, containing_columns(terms, term))

        table = wald_tests(terms, test)
        if coefficients.inference.rule is None:  # every test has the same denominator
            table = table.drop(columns="df_denom")
        if not self._has(Feature.SMOOTHS):
            return table
        of_smooths = smooth_report(self).by_term()
        if "df_denom" in table:
            of_smooths = of_smooths.assign(df_denom=coefficients.inference.default_df)
        return pd.concat([table.astype(np.float64), of_smooths])

    def interactions(self, top: int | None = 10, *, data: TableLike | None = None) -> pd.DataFrame:
        """Find the pairs of variables whose effects depend on each other.

        A linear predictor tests each pair that its formula does not join, by a score test. Each
        numeric predictor first gets a spline, so that a nonlinear effect is not mistaken for an
        interaction, and each pair is tested after the significant ones above it. A network has
        fitted its interactions already, so it measures their strength instead.

        Parameters
        ----------
        top : int or None
            How many pairs to return. None gives them all: for a network, among the 30 variables
            that matter most.
        data : table, optional
            The training rows, for a model loaded from a file. A network takes any rows, which need
            no response, and needs some if it was fitted on Dask.

        Returns
        -------
        DataFrame
            Indexed by pair, strongest first. A test has `statistic`, `df` and `pvalue`, corrected
            for the number of pairs by Holm's method. The statistic is F where the dispersion is
            estimated and standard errors are not robust, and otherwise chi-squared. For a survey it
            is Rao and Scott's F, and for several clusterings their chi-squared.

            A network has `strength`: the share of its linear predictor's variance that the pair's
            interaction holds. That describes the network, and is not a test.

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
        if self._has(Feature.NETWORK):
            frame = self._rows().frame if data is None else rows_to_average(self._spec, data)
            return Decomposition(frame, self._surface).pairs().to_frame().iloc[:top]
        self._require("interactions()")
        if not self.converged or self.on_boundary:
            raise DataError("The tests need a fit that converged, and not on a boundary.")
        return self._given(data)._interaction_tests().iloc[:top]

    def _interaction_tests(self) -> pd.DataFrame:
        frame = self._rows().frame
        options = replace(self._linear.options, control=QUIETLY, firth=False)
        pairs = unjoined_pairs(frame)
        null = self._refit_with_smooths() if pairs else self

        def refit(rows: Observations) -> tuple[Estimate, Family]:
            widened = fit_widened(rows, rows.design.n_columns, null._spec, options)
            return widened.estimate, widened.family

        return pair_table(null._null_fit, frame, pairs, refit)

    def _refit_with_smooths(self) -> Self:
        """Give each variable a smooth, and more knots for as long as a finer basis fits better."""
        frame = self._rows().frame
        sizes: dict[str, int] = {}
        while True:
            flexible = with_curves(frame, sizes)
            fit = self if flexible is frame else self._refit(flexible)
            finer = finer_sizes(fit._null_fit, fit._spec)
            if finer.items() <= sizes.items():
                return fit
            sizes |= finer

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
        self._require("proportional_odds_test()")
        self._require_converged("Tests of proportional odds")
        if self.separated:
            raise DataError("The test needs finite estimates. Merge rare levels or classes.")
        return parallel_lines_test(self._given(data)._null_fit, self._spec, terms)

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
            or the fit has robust standard errors, which the test then follows. Otherwise it is
            chi-squared.

        Notes
        -----
        The test draws random hidden units, removes what the model's columns already explain, and
        tests the leading principal components of the rest. Fewer components favour curvature in one
        term, and more favour an interaction.

        Examples
        --------
        >>> import numpy as np
        >>> import glmnet_bridge as gb
        >>> x = np.linspace(-2, 2, 100)
        >>> counts = {"x": x, "y": np.random.default_rng(0).poisson(np.exp(2 - x**2))}
        >>> gb.fit("y ~ x", counts, family="poisson").nonlinearity_test().pvalue < 0.001
        True
        """
        self._require("nonlinearity_test()")
        units = None if units is None else check_count("units", units, most=10_000)
        components = None if components is None else check_count("components", components)
        seed = check_count("seed", seed, 0)
        if not self.converged or self.on_boundary:
            raise DataError("The test needs a fit that converged, and not on a boundary.")
        if not self._spec.column_names:
            raise DataError("The model has no terms for hidden units to read. Make the score one.")
        if not len(self._linear.estimate.coefs):
            raise DataError("Every row is fitted exactly, so hidden units have nothing to add.")
        layout = self._spec.layout
        parametric = (term for term in layout.parametric_terms.values() if term.factors)
        inputs = [np.array(term.positions, np.int64) for term in parametric]
        # A cyclic smooth has no line, so its two smoothest columns stand for its variable.
        inputs += [
            term.unpenalised if len(term.unpenalised) else np.array(term.positions[:2])
            for term in layout.smooths
        ]
        null = self._given(data)._null_fit
        return nonlinearity.nonlinearity_test(null, inputs, units, components, seed)

    @property
    def _null_fit(self) -> NullFit:
        return self._linear.null_fit(self)
