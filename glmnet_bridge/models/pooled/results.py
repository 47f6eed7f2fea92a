"""Pooled results: coefficients, tests and effects by Rubin's rules."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label, Mask, TableLike
from glmnet_bridge.errors import DataError, described, listed, warn
from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec, Term
from glmnet_bridge.formula.constraints import Hypothesis, read_constraints
from glmnet_bridge.formula.domains import Domain
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.effects.averages import Question
from glmnet_bridge.inference.effects.marginal import Margins
from glmnet_bridge.inference.effects.population import Random
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.summary import Summary, format_count
from glmnet_bridge.inference.tests.anova import check_type, containing_columns
from glmnet_bridge.inference.tests.hypotheses import Contrasts, JointTest, independent_constraints
from glmnet_bridge.inference.tests.imputation import Pooled, pooled_pvalues, pooled_wald_test, rubin
from glmnet_bridge.inference.tests.type_three import type_three_contrasts
from glmnet_bridge.inference.tests.wald import wald_frame, with_df
from glmnet_bridge.models.pooled.checks import pooling_cautions, require_same_model
from glmnet_bridge.models.pooled.predictions import PooledPredictions, one_for_each
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.coefficient_tables import coefficient_tables
from glmnet_bridge.results.common_summary import family_facts, reference_notes
from glmnet_bridge.results.effects import Asked, MarginalEffects
from glmnet_bridge.results.parts.smooths import smooth_report
from glmnet_bridge.results.refusing import RefusesTheRest
from glmnet_bridge.results.results import Results, has_feature
from glmnet_bridge.results.savable import Saved
from glmnet_bridge.results.summary import FAMILY, RESPONSE, SummaryHeader
from glmnet_bridge.storage.schema import Many, Schema
from glmnet_bridge.supported.features import Feature

_LAYOUT = SummaryHeader(
    "Results Pooled over Imputations",
    (*RESPONSE, *FAMILY),
    ("No. Imputations", "No. Observations", "Covariance Type"),
)


def pool(fits: Iterable[Results]) -> "PooledResults":
    """Pool one model's fits to several imputations of a table, by Rubin's rules.

    Parameters
    ----------
    fits : list of results
        Two or more GLMs, additive, mixed or survey models, with one formula and family.

    Notes
    -----
    Estimates, effects and means are pooled as in R's mice, with ratios as logs. Several
    coefficients are tested by the F test known as D1, or for a smooth D2. The coefficients of
    smooths and the variances of random effects are not pooled. Predictions and exports are the
    average of the fits'.

    Validation scores that average on new rows. Without new rows, each fit is scored on its own
    table, and the scores are pooled. The imputations have seen the responses, so this describes how
    the model does on complete rows, and not on rows that must be imputed too. In `compare`, a model
    whose variables have no missing values may be a single fit, if all the tables have the same
    index.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> tables = [{"y": [2, 3, 6, 7, 4], "x": [0, 0, 1, 1, guess]} for guess in (0, 1, 1)]
    >>> pooled = gb.pool(gb.fit("y ~ x", each, family="poisson") for each in tables)
    >>> pooled.params.round(2).to_dict()
    {'Intercept': 0.98, 'x': 0.8}
    """
    if not isinstance(fits, Iterable) or isinstance(fits, str):
        raise TypeError("Pass a list of fits, one for each imputation.")
    every = tuple(fits.values() if isinstance(fits, Mapping) else fits)
    for fit in every:
        if not has_feature(fit, Feature.COEFFICIENTS):
            raise TypeError(
                f"pool() takes fits whose coefficients have standard errors, not {described(fit)}."
            )
    if len(every) < 2:
        raise ValueError(f"Pooling needs the fits of two or more imputations; got {len(every)}.")
    for number, fit in enumerate(every[1:], 2):
        require_same_model(every[0], fit, number)
    pooled = PooledResults(every)
    for caution in pooling_cautions(every):
        warn(*caution)
    return pooled


@dataclass(frozen=True, eq=False, repr=False)
class PooledResults(PooledPredictions, MarginalEffects, RefusesTheRest):
    """Estimates whose standard errors allow for missing values, as `pool` returns them.

    Attributes
    ----------
    fits : tuple of results
        Those of the imputations.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> tables = [{"y": [2, 3, 6, 7, 4], "x": [0, 0, 1, 1, guess]} for guess in (0, 1, 1)]
    >>> pooled = gb.pool([gb.fit("y ~ x", each, family="poisson") for each in tables])
    >>> bool(pooled.bse["x"] > pooled.fits[0].bse["x"])
    True
    """

    _kind = "pooled"
    _schema: ClassVar[Schema] = {"fits": Many(Saved(Results))}

    def with_data(self, data: Sequence[TableLike]) -> Self:
        """Return the results with their rows, which a file lacks: a table for each imputation."""
        pairs = zip(self.fits, one_for_each(data, len(self.fits)), strict=True)
        return replace(self, fits=tuple(fit.with_data(table) for fit, table in pairs))

    @property
    def formula(self) -> str:
        """The formula, as given."""
        return self.fits[0].formula

    @property
    def family(self) -> Family:
        """That of the first fit."""
        return self.fits[0].family

    @property
    def event(self) -> Label:
        """The value of a two-valued response whose probability is modelled, otherwise None."""
        return self.fits[0].event

    @property
    def nobs(self) -> float:
        """The average number of observations."""
        return float(np.mean([fit.nobs for fit in self.fits]))

    @property
    def converged(self) -> bool:
        """Whether every fit converged."""
        return all(fit.converged for fit in self.fits)

    @property
    def cov_type(self) -> str:
        """The kind of covariance within each imputation."""
        return self.fits[0].cov_type

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        """The averages of the fits' estimates."""
        return self._labelled(self._pooled.estimates)

    @property
    def bse(self) -> pd.Series | pd.DataFrame:
        """The standard errors, from the variance within and between the imputations."""
        return self._labelled(self._pooled.errors)

    @property
    def tvalues(self) -> pd.Series | pd.DataFrame:
        """Each estimate over its standard error."""
        return self._labelled(self.tidy()["statistic"].to_numpy())

    @property
    def pvalues(self) -> pd.Series | pd.DataFrame:
        """Two-sided p-values, from t."""
        return self._labelled(self.tidy()["pvalue"].to_numpy())

    @property
    def df(self) -> pd.Series | pd.DataFrame:
        """Each coefficient's degrees of freedom, by Barnard and Rubin (1999)."""
        return self._labelled(self._pooled.dfs)

    @property
    def frac_miss_info(self) -> pd.Series | pd.DataFrame:
        """The fraction of each coefficient's information that is missing."""
        return self._labelled(self._pooled.missing_information)

    def tidy(self, exponentiate: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return the coefficient table as a frame, as a single fit does."""
        estimates, errors, dfs, _ = self._pooled
        index = self.fits[0]._linear.index(self.fits[0])
        scale = CoefficientScale.of(self.family, self._spec)
        return with_df(wald_frame(index, estimates, errors, alpha, dfs, exponentiate, scale), dfs)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return intervals, with the lower limits in column 0 and the upper in column 1."""
        return self.tidy(alpha=alpha)[["conf_low", "conf_high"]].set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """Return the total covariance of the estimates."""
        between = np.cov(self._estimates, rowvar=False) * (1 + 1 / len(self.fits))
        return sum(fit.cov_params() for fit in self.fits) / len(self.fits) + between

    def t_test(self, r_matrix: Hypothesis) -> Contrasts:
        """Estimate linear functions of the coefficients, and test each on its own.

        `r_matrix` is as for a single fit's ``t_test``.
        """
        tests = [fit.t_test(r_matrix) for fit in self.fits]
        estimates = np.array([test.effect for test in tests])
        variances = np.array([test.sd for test in tests]) ** 2
        pooled = rubin(estimates, variances, self._complete_df([test.df_denom for test in tests]))
        return replace(tests[0], effect=pooled.estimates, sd=pooled.errors, df_denom=pooled.dfs)

    def wald_test(self, r_matrix: Hypothesis) -> JointTest:
        """Test linear constraints together, by the F test that is known as D1.

        `r_matrix` is as for a single fit's ``t_test``.
        """
        rows, values = independent_constraints(*read_constraints(r_matrix, self._names))
        used = np.count_nonzero(rows, axis=0) > 0
        self._require_finite(used)
        references = []
        for fit in self.fits:
            coefficients = fit._coefficients
            # Singular covariances can have an average that is only nearly so, and can be inverted.
            coefficients.joint_test((rows, values), use_f=False)
            references.append(fit._inference.reference(coefficients.working_contrasts(rows)))
        complete_df = float(self._complete_df([reference.df for reference in references]))
        scale = float(np.mean([reference.scale for reference in references]))
        rows = rows[:, used]
        gaps = self._estimates[:, used] @ rows.T - values
        test = pooled_wald_test(gaps, rows @ self._within[used][:, used] @ rows.T, complete_df)
        return replace(test, statistic=scale * test.statistic)

    def anova(self, *, type: int = 2) -> pd.DataFrame:
        """Return `wald_test` of each term, and each smooth's pooled test.

        `type` is as for a single fit.
        """
        check_type(type)
        terms = self._spec.layout.parametric_terms
        rows = {}
        for name, term in terms.items():
            if term.factors and len(term.positions):
                test = self.wald_test(self._term_contrasts(term, type))
                rows[name] = test.df, test.df_denom, test.statistic, test.pvalue
        for at, smooth in enumerate(self._spec.layout.smooths):
            own = [smooth_report(fit).tests.terms[at] for fit in self.fits]
            size = max(float(np.mean([each.df for each in own])), 1.0)
            test = pooled_pvalues(np.array([each.pvalue for each in own]), size)
            rows[smooth.call.name] = test.df, test.df_denom, test.statistic, test.pvalue
        columns = ["df", "df_denom", "statistic", "pvalue"]
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), columns)

    def _term_contrasts(self, term: Term, kind: int) -> Floats:
        coefficients = self.fits[0]._coefficients
        if kind == 3:
            return coefficients.in_every_predictor(type_three_contrasts(self._spec, term))
        rows = coefficients.zero_constraints(np.array(term.positions))
        containing = containing_columns(self._spec.layout.parametric_terms, term)
        if len(containing):  # so take away the regression on their coefficients, as one fit does
            others = coefficients.zero_constraints(containing).any(axis=0)
            involved = rows.any(axis=0)
            self._require_finite(np.asarray(involved | others))
            within = self._within[others]
            slopes = np.linalg.lstsq(within[:, others], within[:, involved], rcond=None)[0]
            rows[:, others] = -rows[:, involved] @ slopes.T
        return rows

    def _require_finite(self, used: Mask) -> None:
        if len(lost := np.flatnonzero(used & ~np.isfinite(self._pooled.errors))):
            names = listed(self._names[j] for j in lost)
            raise DataError(f"Some imputation has no finite estimate of {names}, so no Wald test.")

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return a summary that prints as text, and renders in a notebook, as a GLM does."""
        first = self.fits[0]
        missing = self._pooled.missing_information
        facts = {
            "Dep. Variable": self._spec.response_name,
            "Modelled Event": None if self.event is None else str(self.event),
            "No. Imputations": len(self.fits),
            "No. Observations": format_count(self.nobs),
            "Covariance Type": first.cov_type,
        }
        tidy = self.tidy(alpha=alpha)
        tables = coefficient_tables(tidy, self._spec, self.family, alpha, "t", exponentiate)
        notes = [caution.message for caution in self._cautions()]
        if np.isfinite(missing).any():
            worst = int(np.nanargmax(missing))
            notes.append(
                "Pooled by Rubin's rules, with Barnard and Rubin's degrees of freedom. The largest "
                f"fraction of missing information is {missing[worst]:.2f}, for "
                f"{self._names[worst]}."
            )
        if self._spec.layout.smooths:
            notes.append("The smooths are drawn by effect_curve(), and tested by anova().")
        notes += reference_notes(self._spec)
        return _LAYOUT.filled({**family_facts(self.family), **facts}, tables, notes)

    def _instead(self) -> str:
        return "Pooled results have no single set of rows or likelihood. Ask each of their .fits."

    def _labelled(self, values: Floats) -> pd.Series | pd.DataFrame:
        first = self.fits[0]
        return first._linear.labelled(first, values)

    def __repr__(self) -> str:
        return f"<PooledResults of {self.formula!r}, {len(self.fits)} imputations>"

    @property
    def _names(self) -> tuple[str, ...]:
        return self.fits[0]._names

    @cached_property
    def _estimates(self) -> Floats:
        return np.array([fit._coefficients.params() for fit in self.fits])

    @cached_property
    def _within(self) -> Floats:
        """The average of the fits' covariances."""
        return np.mean([fit._coefficients.matrix() for fit in self.fits], axis=0)

    @cached_property
    def _pooled(self) -> Pooled:
        variances = np.array([fit._coefficients.errors for fit in self.fits]) ** 2
        complete_df = self._complete_df([fit._coefficients.dfs for fit in self.fits])
        return rubin(self._estimates, variances, complete_df)

    def _for_effects(self, random: Random) -> Self:
        return replace(self, fits=tuple(fit._for_effects(random) for fit in self.fits))

    def _for_question(self, asked: Asked, random: Random) -> Self:
        return replace(self, fits=tuple(fit._for_question(asked, random) for fit in self.fits))

    def _margins(self, data: TableLike | None, unseen: Unseen = "raise") -> Margins:
        return self._joined([fit._margins(data, unseen) for fit in self.fits])

    def _margins_at(self, values: Mapping[str, Label]) -> Margins:
        return self._joined([fit._margins_at(values) for fit in self.fits])

    def _allowing_for_smoothness(self, margins: Margins) -> Margins:
        pairs = zip(self.fits, (margins, *margins.imputations), strict=True)
        return self._joined(
            [fit._allowing_for_smoothness(its_margins) for fit, its_margins in pairs]
        )

    def _joined(self, margins: Sequence[Margins]) -> Margins:
        first, *others = (
            its_margins._replace(inference=its_margins.inference.with_df_at_most(fit.df_resid))
            for fit, its_margins in zip(self.fits, margins, strict=True)
        )
        return first._replace(imputations=tuple(others))

    def _require_means(self, which: str, has_contrast: bool, on_link_scale: bool) -> None:
        self.fits[0]._require_means(which, has_contrast, on_link_scale)

    @cached_property
    def _domains(self) -> dict[str, Domain] | None:
        """The first fit's, with each variable's mean over all the imputations."""
        every = [fit._domains for fit in self.fits if fit._domains is not None]
        if len(every) < len(self.fits):
            return None
        domains = {}
        for name, domain in every[0].items():
            means = [mean for of_fit in every if (mean := of_fit[name].mean) is not None]
            is_known = len(means) == len(every)
            domains[name] = domain._replace(mean=float(np.mean(means)) if is_known else None)
        return domains

    def _per_unit(self, asker: str) -> DesignSpec:
        return self.fits[0]._per_unit(asker)

    def _question(self, asked: Asked) -> Question:
        return self.fits[0]._question(asked)

    @property
    def _effect_labels(self) -> list[str]:
        return self.fits[0]._effect_labels

    def _cautions(self) -> list[Caution]:
        """Give the fits' own, which were warned of then, from the first that has any."""
        numbered = ((k, fit._cautions()) for k, fit in enumerate(self.fits, 1))
        number, cautions = next((each for each in numbered if each[1]), (0, []))
        cautions = [
            each._replace(message=f"Imputation {number}: {each.message}") for each in cautions
        ]
        return cautions + pooling_cautions(self.fits)
