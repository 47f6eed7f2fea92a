"""A mixed model's variances and random effects, as tables."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import VAGUE_LOG_ERROR, Variances
from glmnet_bridge.fitting.marginal.random_effects import n_predictors_with_random_effects
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.terms.layout import RandomTerm
from glmnet_bridge.inference.summary import TextTable, format_count, format_number
from glmnet_bridge.inference.tests.wald import critical_value

_SINGULAR = 1e-10


class VarianceReport(NamedTuple):
    spec: DesignSpec
    family: Family
    variances: Variances

    def slopes(self, term: RandomTerm) -> list[str]:
        """Name a term's effects in one group. In a multinomial each class has its own."""
        if self.family.held_predictor is None:
            return list(term.slopes.column_names)
        classes = [self.family.predictors[k] for k in self.family.free_predictors]
        return [f"{outcome}:{slope}" for slope in term.slopes.column_names for outcome in classes]

    def components(self, alpha: float) -> pd.DataFrame:
        names = [_label(term, slope) for term in self._terms for slope in self.slopes(term)]
        values = [matrix.diagonal() for matrix in self.variances.covariances]
        if self.family.estimates_scale:
            names = [*names, "Residual"]
            values = [*values, np.array([self.variances.dispersion])]
        variances = np.concatenate(values)
        sds = np.sqrt(variances)
        centres = sds
        if (restricted := self.variances.restricted_sds) is not None:
            centres = restricted[: len(sds)]
        with np.errstate(over="ignore", invalid="ignore"):
            ratios = np.exp(critical_value(alpha) * self.variances.log_errors[: len(sds)])
            lows = np.where(sds > 0, np.minimum(centres / ratios, sds), 0)
            highs = centres * ratios
        if (at_zero := self.variances.at_zero) is not None:
            count = len(at_zero.of_sds)
            bounds = critical_value(alpha) * at_zero.of_sds
            is_vague = self.variances.log_errors[:count] > VAGUE_LOG_ERROR
            is_bounded = (centres[:count] == 0) | (is_vague & (bounds > sds[:count]))
            at = np.flatnonzero(is_bounded)
            highs[at] = np.fmin(bounds[at], np.where(centres[at] == 0, np.inf, highs[at]))
        limits = {"conf_low": lows, "conf_high": highs}
        return pd.DataFrame(
            {"variance": variances, "sd": sds, **limits}, pd.Index(names, name="effect")
        )

    def correlations(self) -> pd.Series:
        by_grouping = {}
        for term, covariance in zip(self._terms, self.variances.covariances, strict=True):
            names = self.slopes(term)
            sds = np.sqrt(covariance.diagonal())
            for j, k in itertools.combinations(range(len(names)), 2):
                if not (term.call.correlated or j // self._copies == k // self._copies):
                    continue
                value = covariance[j, k] / (sds[j] * sds[k]) if sds[j] * sds[k] else math.nan
                by_grouping[term.call.grouping, names[j], names[k]] = np.clip(value, -1, 1)
        index = pd.MultiIndex.from_tuples(list(by_grouping), names=["grouping", "first", "second"])
        return pd.Series(list(by_grouping.values()), index, np.float64, "correlation")

    def random_columns(self, values: Array) -> Array:
        """Pick the random effects' from values for all the working coefficients, by class."""
        n_random = len(self.spec.column_names) - self._terms[0].start
        return values.reshape(self._copies, -1)[:, -n_random:]

    def by_effect(self, by_slope: Floats) -> Floats:
        """Repeat a value for each row of `components`, in the shape of `random_columns`."""
        blocks = []
        start = 0
        for term in self._terms:
            stop = start + len(self.slopes(term))
            by_class = by_slope[start:stop].reshape(-1, self._copies).T
            blocks.append(np.repeat(by_class, term.n_levels, axis=1))
            start = stop
        return np.hstack(blocks)

    def effects(self, columns: dict[str, Floats]) -> dict[str, pd.DataFrame]:
        """Lay out some `random_columns`, with a row for each level of each slope."""
        tables: dict[str, dict[str, pd.DataFrame]] = {}
        stacked = np.stack(np.broadcast_arrays(*columns.values()), axis=-1)
        for term in self._terms:
            index = self.spec.groupings[term.call.grouping].index
            own = stacked[:, np.subtract(term.positions, self._terms[0].start)]
            own = own.reshape(self._copies, -1, len(index), len(columns)).swapaxes(0, 1)
            for slope, part in zip(self.slopes(term), np.concatenate(own), strict=True):
                table = pd.DataFrame(part, index, list(columns))
                tables.setdefault(term.call.grouping, {})[slope] = table.astype({"rows": np.int64})
        return {
            name: pd.concat(own, names=["slope"]) if len(own) > 1 else next(iter(own.values()))
            for name, own in tables.items()
        }

    def intraclass(self) -> pd.Series:
        """Return each grouping's share of the variance, where that is the same in every row."""
        is_linear = self.family.is_least_squares
        noise = self.variances.dispersion if is_linear else self.family.latent_variance
        is_weighted = is_linear and "weights" in self.spec.arguments
        if is_weighted or any(term.call.terms != ((),) for term in self._terms):
            noise = math.nan
        intercept_variances = pd.Series(
            [float(matrix[0, 0]) for matrix in self.variances.covariances]
        )
        shares = intercept_variances.groupby(
            [term.call.grouping for term in self._terms], sort=False
        ).sum()
        return (shares / (intercept_variances.sum() + noise)).rename("icc").rename_axis("grouping")

    def singular(self) -> Iterator[str]:
        """Describe each variance that is zero, and each set of slopes that move as one."""
        for term, covariance in zip(self._terms, self.variances.covariances, strict=True):
            names = np.array(self.slopes(term))
            sds = np.sqrt(covariance.diagonal())
            yield from (f"the variance of {_label(term, name)} is zero" for name in names[sds == 0])
            unit = covariance[np.ix_(sds > 0, sds > 0)] / np.outer(sds[sds > 0], sds[sds > 0])
            if len(unit) == 2 and 1 - abs(unit[0, 1]) < _SINGULAR:
                yield f"the correlation in {term.call.name} is {unit[0, 1]:+.0f}"
            elif len(unit) > 2 and np.linalg.eigvalsh(unit)[0] < _SINGULAR:
                yield f"one of the slopes in {term.call.name} is a combination of the others"

    def tables(self, alpha: float) -> list[TextTable]:
        counts = [format_count(t.n_levels) for t in self._terms for _ in self.slopes(t)]
        rows = [
            (name, count, *map(format_number, figures))
            for (name, *figures), count in zip(
                self.components(alpha).itertuples(), [*counts, ""], strict=False
            )
        ]
        headings = "", "groups", "variance", "sd", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"
        pairs = [
            (f"{grouping}: {first} with {second}", f"{value:.3f}")
            for (grouping, first, second), value in self.correlations().items()
        ]
        tables = [TextTable(headings, rows, "Random effects, with intervals for sd")]
        return tables + [TextTable(("", "correlation"), pairs)] * bool(pairs)

    def notes(self) -> Iterator[str]:
        if singular := list(self.singular()):
            yield (
                f"Singular fit: {'; '.join(singular)}. That is the best estimate, and not a "
                "failure to converge. The data may be too few to show such variation: try a "
                "simpler term."
            )
        if (shares := self.intraclass()).notna().all():
            scale = "" if self.family.is_least_squares else ", on the latent scale"
            listed = ", ".join(f"{value:.3f} for {name}" for name, value in shares.items())
            yield f"Intraclass correlation{scale}: {listed}."

    @property
    def _copies(self) -> int:
        return n_predictors_with_random_effects(self.family)

    @property
    def _terms(self) -> tuple[RandomTerm, ...]:
        return self.spec.layout.random


def _label(term: RandomTerm, slope: str) -> str:
    return f"{term.call.grouping}: {slope}"
