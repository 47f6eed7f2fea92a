"""What a user is shown of an additive model's smooths, and told about them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array
from glmnet_bridge.errors import DataWarning, SeparationWarning, listed
from glmnet_bridge.families import Family
from glmnet_bridge.families.links import PROBABILITY_LINKS, RATIO_LINKS
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.terms.smooths import SmoothTerm
from glmnet_bridge.inference.summary import TextTable, format_number, format_pvalue
from glmnet_bridge.inference.tests.smooths import SmoothTest, SmoothTests
from glmnet_bridge.linalg.bsplines import BSplines
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.results.cautions import Caution

TOO_COARSE = 0.001  # the p-value of a finer basis below which k is called too small
_CLUSTERED = 2.0  # a design effect
_RUNAWAY = 30.0  # a standard error, on the log or logit scale
_SEPARABLE_LINKS = (*RATIO_LINKS, *PROBABILITY_LINKS)
_FAR_OUTSIDE = 0.1  # of a variable's training range


class SmoothReport(NamedTuple):
    spec: DesignSpec
    family: Family
    estimate: Estimate
    tests: SmoothTests
    use_f: bool

    def frame(self) -> pd.DataFrame:
        index = pd.Index([name for term in self._terms for name in term.curves], name="smooth")
        if len(self.family.predictors) > 1 and not self.estimate.linear.has_own_columns:
            free = [self.family.predictors[k] for k in self.family.free_predictors]
            outer = "class" if self.family.outcome_labels else "predictor"
            index = pd.MultiIndex.from_product([free, index], names=[outer, "smooth"])
        return pd.DataFrame(list(self.tests.curves), index, SmoothTest._fields, dtype=np.float64)

    def by_term(self) -> pd.DataFrame:
        index = pd.Index([term.call.name for term in self._terms], name="term")
        return pd.DataFrame(list(self.tests.terms), index, SmoothTest._fields).drop(columns="edf")

    def tables(self) -> list[TextTable]:
        rows = [
            (
                ": ".join(map(str, name)) if isinstance(name, tuple) else name,
                *(f"{value:.2f}" for value in (edf, df)),
                format_number(statistic, 3) if statistic > 0.01 else f"{statistic:.3f}",
                format_pvalue(pvalue),
            )
            for name, edf, df, statistic, pvalue in self.frame().itertuples()
        ]
        headings = "", "edf", "test df", "F" if self.use_f else "chi2", "P-value"
        return [TextTable(headings, rows, "Smooth terms")] if rows else []

    def notes(self) -> Iterator[str]:
        if self._terms:
            yield (
                "Smoothness was chosen by REML. An edf (effective degrees of freedom) of 1 is a "
                "straight line. Each smooth's p-value tests for any effect, not for nonlinearity."
            )
        for term, pvalue in zip(self._terms, self.tests.finer, strict=True):
            yield from _knot_notes(term, pvalue)
        effects = zip(self._terms, self.tests.design_effects, strict=True)
        if clustered := [term.call.name for term, effect in effects if effect > _CLUSTERED]:
            note = (
                f"Clusters or weights add much to the variance of {listed(clustered)}. Smoothness "
                "takes no account of that, so the curve may be too wiggly."
            )
            could_add_groups = not (self.spec.is_survey or self.spec.layout.grouped)
            if could_add_groups and self.family.has_distribution:
                note += " A random effect for the clusters would give a smoother one."
            yield note
        aliased = self.estimate.aliased_columns
        if shared := [t.call.name for t in self._terms if np.isin(t.positions, aliased).any()]:
            yield (
                f"Earlier terms hold some of the straight-line part of {listed(shared)}, whose edf "
                "and test are of what is left."
            )

    @property
    def _terms(self) -> Sequence[SmoothTerm]:
        return self.spec.layout.smooths


def _knot_notes(term: SmoothTerm, pvalue: float) -> Iterator[str]:
    call = term.call
    used = tuple(map(len, term.smooth.knots))
    counts = zip(call.inputs, call.sizes, term.smooth.knots, term.ordered_levels, strict=True)
    for name, asked, knots, n_levels in counts:
        if len(knots) < asked and n_levels is None:
            is_skewed = np.diff(knots).min() < 1e-6 * np.ptp(knots)
            cause = "is extremely skewed (try its log)" if is_skewed else "has few distinct values"
            yield f"{name!r} {cause}, so {call.name} has k={len(knots)}, not {asked}."
    if pvalue < TOO_COARSE:
        doubled = tuple(2 * size for size in used)
        yield (
            f"k looks too small for {call.name}: a finer basis fits better (p = "
            f"{format_pvalue(pvalue)}). Try k={doubled[0] if len(set(doubled)) == 1 else doubled}."
        ).replace("= <", "< ")


def smooth_cautions(spec: DesignSpec, family: Family, estimate: Estimate) -> list[Caution]:
    """Point out curves that only their penalty keeps finite, and that only just."""
    can_separate = not family.estimates_scale and family.link.name in _SEPARABLE_LINKS
    if not (spec.layout.smooths and can_separate):
        return []
    covariance = estimate.inverse_information.to_original(estimate.basis)
    names = [
        term.call.name
        for term in spec.layout.smooths
        if (term.call.by is None or term.levels)  # or its units are those of another variable
        and _runs_away(term, estimate, covariance)
    ]
    message = (
        f"Separation: the curve of {listed(names)} runs off towards infinity where the response "
        "never varies, so its standard errors and its test mean nothing. Use bands of the "
        "variable, or a straight line."
    )
    return [Caution(message, SeparationWarning)] if names else []


def _runs_away(term: SmoothTerm, estimate: Estimate, covariance: Covariance) -> bool:
    """Say whether a curve has a vast standard error among its inner knots, where the rows are.

    The outermost knots are left out, since a single far value may be all that is near one.
    """
    values: Array = np.ones((1, 1))
    for splines in map(BSplines, term.smooth.knots):
        knots = splines.unit_knots
        values = np.kron(splines.at(knots[1:-1] if len(knots) > 3 else knots), values)
    values = values @ term.smooth.basis.columns
    values -= values.mean(axis=0)
    for columns in term.curves.values():
        for at in estimate.positions(columns).reshape(-1, len(columns)):
            is_finite = ~np.isin(at, estimate.separated)
            finite = values[:, is_finite]
            variances = (finite @ covariance.block(at[is_finite]) * finite).sum(axis=1)
            if (variances > _RUNAWAY**2).any():
                return True
    return False


def extrapolation_cautions(spec: DesignSpec, design: Design) -> Iterator[Caution]:
    """Point out rows that lie far beyond the values that a smooth was fitted to."""
    outside = {}
    for term, block in zip(spec.layout.smooths, design.splines, strict=True):
        inputs = zip(term.call.inputs, block.variables, term.smooth.knots, strict=True)
        for name, input_values, knots in inputs:
            values = design.used(input_values)
            low = knots[0]
            high = knots[-1]
            margin = _FAR_OUTSIDE * (high - low)
            if count := np.count_nonzero((values < low - margin) | (values > high + margin)):
                ends = " to ".join(_as_written(spec, name, end) for end in (low, high))
                outside[name] = f"{count:,} of the values of {name!r}, whose range was {ends}"
    if outside:
        yield Caution(
            f"Some rows lie far outside the training data: {'; '.join(outside.values())}. Beyond "
            "the data a smooth goes on as a straight line, which nothing supports.",
            DataWarning,
        )


def _as_written(spec: DesignSpec, name: str, value: float) -> str:
    expression = spec.factors[name].expression
    variable = spec.inputs[expression.columns[0]]
    if expression.bare and variable.kind == "date" and not variable.stored.startswith("m8"):
        return str(np.datetime64(math.floor(value), "D"))
    return f"{value:g}"
