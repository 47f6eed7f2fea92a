"""One model fitted to several imputations of a table, and pooled."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label, Plain, TableLike
from glmnet_bridge.errors import DataError, DataWarning, described, listed, warn
from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.constraints import Hypothesis, read_constraints
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.effects.averages import Question
from glmnet_bridge.inference.effects.marginal import Margins
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.summary import Summary, format_count
from glmnet_bridge.inference.tests.anova import outermost_terms
from glmnet_bridge.inference.tests.hypotheses import JointTest, independent_constraints
from glmnet_bridge.inference.tests.imputation import Pooled, pooled_wald_test, rubin
from glmnet_bridge.inference.tests.wald import wald_frame
from glmnet_bridge.models.nesting import label_of
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.coefficient_tables import coefficient_tables
from glmnet_bridge.results.common_summary import family_facts, reference_notes
from glmnet_bridge.results.effects import Asked, Effects
from glmnet_bridge.results.refusing import RefusesTheRest
from glmnet_bridge.results.results import Results, has_feature
from glmnet_bridge.results.summary import FAMILY, RESPONSE, Layout
from glmnet_bridge.supported.features import Feature

_LAYOUT = Layout(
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
        _require_same_model(every[0], fit, number)
    pooled = PooledResults(every)
    for caution in pooled._own_cautions():
        warn(*caution)
    return pooled


@dataclass(frozen=True, eq=False, repr=False)
class PooledResults(Effects, RefusesTheRest):
    """Estimates whose errors allow for missing values, as `pool` returns them.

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

    fits: tuple[Results, ...]

    _description = "a pooled fit"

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
    def params(self) -> pd.Series | pd.DataFrame:
        """The averages of the fits' estimates."""
        return self._labelled(self._pooled.estimates)

    @property
    def bse(self) -> pd.Series | pd.DataFrame:
        """The standard errors, from the variance within and between the imputations."""
        return self._labelled(self._pooled.errors)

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
        index, scale = (
            self.fits[0]._linear.index(self.fits[0]),
            CoefficientScale.of(self.family, self._spec),
        )
        return wald_frame(index, estimates, errors, alpha, dfs, exponentiate, scale)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return intervals, with the lower limits in column 0 and the upper in column 1."""
        return self.tidy(alpha=alpha)[["conf_low", "conf_high"]].set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """Return the total covariance of the estimates."""
        between = np.cov(self._estimates, rowvar=False) * (1 + 1 / len(self.fits))
        return sum(fit.cov_params() for fit in self.fits) / len(self.fits) + between

    def wald_test(self, r_matrix: Hypothesis) -> JointTest:
        """Test linear constraints together, by the F test that is known as D1.

        `r_matrix` is as for a single fit's ``t_test``.
        """
        rows, values = independent_constraints(*read_constraints(r_matrix, self._names))
        used = np.count_nonzero(rows, axis=0) > 0
        if len(lost := np.flatnonzero(used & ~np.isfinite(self._pooled.errors))):
            names = listed(self._names[j] for j in lost)
            raise DataError(f"Some imputation has no finite estimate of {names}, so no Wald test.")
        for fit in self.fits:
            # Singular covariances can have an average that is only nearly so, and can be inverted.
            fit._coefficients.joint_test((rows, values), use_f=False)
        within = np.mean([fit._coefficients.matrix()[used][:, used] for fit in self.fits], axis=0)
        rows, df = rows[:, used], float(np.broadcast_to(self._complete_df, len(used))[used].min())
        gaps = self._estimates[:, used] @ rows.T - values
        return pooled_wald_test(gaps, rows @ within @ rows.T, df)

    def anova(self) -> pd.DataFrame:
        """Return `wald_test` of each term that is in no interaction, and of each interaction."""
        terms, coefficients = self._spec.layout.parametric_terms, self.fits[0]._coefficients
        tests = {
            name: self.wald_test(coefficients.zero_constraints(np.array(terms[name].positions)))
            for name in outermost_terms(terms)
        }
        columns = ["df", "df_denom", "statistic", "pvalue"]
        rows = [[getattr(test, each) for each in columns] for test in tests.values()]
        return pd.DataFrame(rows, pd.Index(list(tests), name="term"), columns)

    def predict(
        self, new: TableLike, which: str = "mean", **options: Any
    ) -> pd.Series | pd.DataFrame:
        """Return the average of the fits' predictions for some rows. The options are theirs."""
        if which == "class" or new is None:
            raise ValueError("Pooled fits predict means or linear predictors, for given rows.")
        every = [fit.predict(new, which, **options) for fit in self.fits]  # type: ignore[arg-type]
        return sum(every) / len(every)

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return a summary that prints as text, and renders in a notebook, as a GLM does."""
        first, missing = self.fits[0], self._pooled.missing_information
        facts = {
            "Dep. Variable": self._spec.response_name,
            "Modelled Event": None if self.event is None else str(self.event),
            "No. Imputations": len(self.fits),
            "No. Observations": format_count(self.nobs),
            "Covariance Type": first.cov_type,
        }
        tidy = self.tidy(alpha=alpha)
        tables = coefficient_tables(tidy, self._spec, self.family, alpha, "t", exponentiate)
        notes = [each.message for each in self._cautions()]
        if np.isfinite(missing).any():
            worst = int(np.nanargmax(missing))
            notes.append(
                "Pooled by Rubin's rules, with Barnard and Rubin's degrees of freedom. The largest "
                f"fraction of missing information is {missing[worst]:.2f}, for "
                f"{self._names[worst]}."
            )
        if self._spec.layout.smooths:
            notes.append("Smooths are pooled only by effect_curve(). For a test, use ns(x, df).")
        notes += reference_notes(self._spec)
        return _LAYOUT.filled({**family_facts(self.family), **facts}, tables, notes)

    def save(self, *_: object, **__: object) -> NoReturn:
        """Refuse: save each of the `fits`, and pool them again after loading."""
        raise TypeError("Pooled results are not saved. Save each of .fits, and pool those again.")

    def _instead(self) -> str:
        return "Pooled results have no single set of rows or likelihood. Ask each of their .fits."

    def _labelled(self, values: Floats) -> pd.Series | pd.DataFrame:
        first = self.fits[0]
        return first._linear.labelled(first, values)

    def __repr__(self) -> str:
        return f"<PooledResults of {self.formula!r}, {len(self.fits)} imputations>"

    @property
    def _spec(self) -> DesignSpec:
        return self.fits[0]._spec

    @property
    def _names(self) -> tuple[str, ...]:
        return self.fits[0]._names

    @cached_property
    def _estimates(self) -> Floats:
        return np.array([fit._coefficients.params() for fit in self.fits])

    @cached_property
    def _complete_df(self) -> Floats | float:
        """What the tests would have without missing values. As in mice, z tests have df_resid."""
        every = [(fit._coefficients.dfs, fit.df_resid) for fit in self.fits]
        return np.mean([np.where(own == math.inf, rows, own) for own, rows in every], axis=0)

    @cached_property
    def _pooled(self) -> Pooled:
        variances = np.array([fit._coefficients.errors for fit in self.fits]) ** 2
        return rubin(self._estimates, variances, self._complete_df)

    def _margins(self, data: TableLike | None, unseen: Unseen = "raise") -> Margins:
        def limited(own: Margins, df_resid: float) -> Margins:
            return own._replace(inference=own.inference.with_df_at_most(df_resid))

        first, *others = (limited(fit._margins(data, unseen), fit.df_resid) for fit in self.fits)
        return first._replace(imputations=tuple(others))

    def _per_unit(self, asker: str) -> DesignSpec:
        return self.fits[0]._per_unit(asker)

    def _question(self, asked: Asked) -> Question:
        return self.fits[0]._question(asked)

    @property
    def _effect_labels(self) -> list[str]:
        return self.fits[0]._effect_labels

    def _cautions(self) -> list[Caution]:
        """Give the fits' own, which were warned of then, from the first that has any."""
        found = ((k, fit._cautions()) for k, fit in enumerate(self.fits, 1))
        number, own = next((each for each in found if each[1]), (0, []))
        own = [each._replace(message=f"Imputation {number}: {each.message}") for each in own]
        return own + self._own_cautions()

    def _own_cautions(self) -> list[Caution]:
        messages = []
        if np.array_equal(self._estimates[1:], self._estimates[:-1], equal_nan=True):
            messages.append(
                "Every fit has the same estimates, so nothing that the model reads was imputed. "
                "Check that each fit had its own table."
            )
        counts = [fit.nobs for fit in self.fits]
        if min(counts) < max(counts) and "subset" not in self._spec.arguments:
            messages.append(
                f"The fits have from {format_count(min(counts))} to {format_count(max(counts))} "
                "observations. If that is not because an imputed value chooses the rows, they are "
                "not imputations of one table."
            )
        if moved := [name for name in self._spec.factors if self._learnt_differently(name)]:
            messages.append(
                f"Each imputation gave {listed(moved)} its own knots or scale, so the coefficients "
                "that are pooled do not quite mean the same. Give fixed values in the formula. "
                "effects() and effect_curve() are right either way."
            )
        return [Caution(message, DataWarning) for message in messages]

    def _learnt_differently(self, name: str) -> bool:
        first, *others = (fit._spec.factors[name].states for fit in self.fits)
        return not all(_is_alike(first, each) for each in others)


def _is_alike(one: Plain, other: Plain) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return _is_alike(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple) and isinstance(other, Sequence):
        return len(one) == len(other) and all(map(_is_alike, one, other))
    if np.asarray(one).dtype.kind == "f" and np.shape(one) == np.shape(other):
        return np.allclose(one, other, rtol=1e-9, atol=0)
    return np.array_equal(one, other)


def _require_same_model(first: Results, fit: Results, number: int) -> None:
    def described(each: Results) -> dict[str, object]:
        return {
            "formula": "".join(label_of(each).split()),
            "family": each.family.name,
            "link": each.family.link.name,
            "modelled event": each.event,
            "cov_type": each.cov_type,
            "firth": each._linear.options.firth,
            "arguments": sorted(each._spec.arguments),
        }

    ours, theirs = described(first), described(fit)
    for key in (key for key in ours if ours[key] != theirs[key]):
        raise ValueError(
            f"Fit {number} differs from the first in its {key}: {theirs[key]!r} against "
            f"{ours[key]!r}. Pool fits of one model."
        )
    if first._names != fit._names:
        odd = sorted(set(first._names) ^ set(fit._names)) or ["their order"]
        raise DataError(
            f"Fit {number} has other coefficients than the first: they differ in {listed(odd)}. "
            "Merge rare levels, and give band() its edges, so that every imputation has them all."
        )
    if (own := reference_notes(fit._spec)) != reference_notes(first._spec):
        raise DataError(f"Fit {number} is measured from other levels than the first. {own[0]}")
