"""A log-linear model as a base rate and tables of multipliers.

A variable's table is the change in the linear predictor from its base level, with every other at
its own. An interaction's is what remains after the tables of its parts. So they add up to the
linear predictor, whatever the formula's contrasts, transforms and bases.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, Label, Mask
from glmnet_bridge.errors import DataError, DataWarning, listed, warn
from glmnet_bridge.fitting.estimate import Estimate, Variances
from glmnet_bridge.formula.data.levels import label, plain_level
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.syntax.predictors import MEAN
from glmnet_bridge.formula.terms.layout import assemble, grouping_key
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.multiway import largest_variances
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.prediction import linear_variances
from glmnet_bridge.inference.rating.fixed import fixed_keys
from glmnet_bridge.inference.rating.one_way import totals
from glmnet_bridge.inference.rating.rating_factors import RatingFactor
from glmnet_bridge.inference.scored import Scored
from glmnet_bridge.inference.tests.wald import critical_values
from glmnet_bridge.linalg.covariance import Covariance, valid_variances
from glmnet_bridge.linalg.design import Design

BASE = "(base)"
_MOST_CELLS = 1_000_000
_DENSE_ENTRIES = 2**22  # of a design, to form at one time

#: Which rating factors a table crosses, by position.
_Crossing = tuple[int, ...]


class Tariff(NamedTuple):
    """A model of one linear predictor under the log link, and the rows that it is tabulated on."""

    surface: Surface
    inference: Inference
    rows: Scenario
    scored: Scored
    factors: Sequence[RatingFactor]

    def table(
        self, alpha: float, variances: Variances | None, effects: Mapping[str, pd.DataFrame]
    ) -> pd.DataFrame:
        """Return all the relativities. Random intercepts take their intervals from `effects`."""
        parts = {
            self._name(crossing): self._part(crossing, alpha) for crossing in self._crossings()
        }
        if not 0 < parts[BASE]["relativity"].iloc[0] < math.inf:
            raise DataError(
                "The rate at the base levels is zero or infinite, as when one of them has no "
                "claims. Choose other levels with base=."
            )
        for name, grouping, values in self._credibilities(variances):
            limits = ["conf_low", "conf_high"]
            parts[name][limits] = np.exp(effects[grouping][limits].to_numpy())
            parts[name]["credibility"] = values
        _warn_of_lost_levels(parts)
        table = pd.concat(parts.values(), ignore_index=True).drop(columns="is_lost")
        return table.set_axis(index_by_variable({name: part.index for name, part in parts.items()}))

    def _crossings(self) -> list[_Crossing]:
        """List the sets of rating factors that share a term, with all their subsets."""
        owners = {key: at for at, factor in enumerate(self.factors) for key in factor.values}
        of_mean = self.rows.spec.predictors[MEAN]
        terms = [term.factors for term in of_mean.terms.values()]
        terms += [(key,) for key in fixed_keys(self.rows)]
        for grouped in of_mean.grouped:
            terms += [(*slope, grouping_key(grouped.call.grouping)) for slope in grouped.call.terms]
        crossings: set[_Crossing] = {()}
        for term in terms:
            positions = sorted({owners[key] for key in term})
            crossings.update(_subsets(tuple(positions)))
        return sorted(crossings, key=lambda crossing: (len(crossing), crossing))

    def _name(self, crossing: _Crossing) -> str:
        return ":".join(self.factors[at].name for at in crossing) or BASE

    def _part(self, crossing: _Crossing, alpha: float) -> pd.DataFrame:
        factors = [self.factors[at] for at in crossing]
        shape = tuple(len(factor.levels) for factor in factors)
        if (count := math.prod(shape)) > _MOST_CELLS:
            raise DataError(
                f"The table of {self._name(crossing)!r} would have {count:,} rows, over the limit "
                f"of {_MOST_CELLS:,}. List fewer values of its numeric predictors with at=."
            )
        cells = dict(zip(crossing, np.indices(shape).reshape(len(shape), count), strict=True))
        logs, margins, is_lost = self._contrasts(cells, count, alpha)
        codes = np.zeros(len(self.scored.y), np.int64)
        for factor in factors:
            codes = codes * len(factor.levels) + factor.codes
        with np.errstate(over="ignore", invalid="ignore"):
            figures = np.exp([logs, logs - margins, logs + margins])
        names = "relativity", "conf_low", "conf_high", "exposure", "observed", "fitted"
        columns = dict(zip(names, [*figures, *totals(self.scored, codes, count)], strict=True))
        return pd.DataFrame(columns, _labels(factors)).assign(is_lost=is_lost)

    def _contrasts(
        self, cells: Mapping[int, Indices], count: int, alpha: float
    ) -> tuple[Floats, Floats, Mask]:
        """Return each cell's log relativity, its margin of error, and whether it is unknown."""
        # Inclusion and exclusion over the subsets of the factors leaves their interaction alone.
        signed = []
        fixed = np.zeros(count)
        for kept in _subsets(tuple(cells)):
            sign = (-1) ** (len(cells) - len(kept))
            values = self._values({at: cells[at] for at in kept}, count)
            signed.append((sign, self._design(values, count)))
            fixed += sign * sum(values[key] for key in fixed_keys(self.rows))
        with np.errstate(invalid="ignore"):  # separation makes some infinite
            logs = np.sum([sign * self._log_means(design) for sign, design in signed], axis=0)
        logs += fixed
        is_lost = np.any([self.surface.inestimable(design) for _, design in signed], axis=0)
        is_lost |= ~np.isfinite(logs)
        margins = np.full(count, np.nan)
        if (covariance := self.inference.covariance) is not None and self._has_errors(cells):
            errors = np.sqrt(largest_variances(covariance, partial(self._variances, signed)))
            margins = np.zeros(count)  # a relativity that an offset fixes has no error, and no df
            if errors.any():
                multiples = critical_values(alpha, self._dfs(signed))
                margins = np.where(errors == 0, 0, multiples * errors)
            margins[is_lost] = np.nan
        is_base = np.zeros(count, bool)
        for at, levels in cells.items():
            is_base |= levels == self.factors[at].base
        logs[is_base] = 0
        is_lost[is_base] = False
        if covariance is not None:
            margins[is_base] = 0
        return logs, margins, is_lost

    def _log_means(self, design: Design) -> Floats:
        eta = self.surface.predictor.linear_predictor(design, None)
        return eta if eta.ndim == 1 else eta[:, 0]

    def _has_errors(self, cells: Mapping[int, Indices]) -> bool:
        """Absorbed effects have no covariance of their own, and they hold the base rate."""
        if not cells:
            return not self.rows.spec.layout.absorbs_intercept
        return all(self.factors[at].grouping is None or self.factors[at].is_random for at in cells)

    def _values(self, cells: Mapping[int, Indices], count: int) -> dict[str, Array]:
        """Return rows with some factors at these levels, and the others at their bases."""
        return {
            key: by_level[cells.get(at, np.full(count, factor.base))]
            for at, factor in enumerate(self.factors)
            for key, by_level in factor.values.items()
        }

    def _design(self, values: Mapping[str, Array], count: int) -> Design:
        rows = Rows(self.rows.source.take(np.zeros(count, np.int64)))
        return assemble(self.rows.spec.layout, values, rows, any_size=True)

    def _dfs(self, signed: list[tuple[int, Design]]) -> Floats | float:
        """Return the degrees of freedom of each cell's signed sum of linear predictors."""
        estimate = self.surface.predictor
        assert isinstance(estimate, Estimate)
        working = [(sign, design.rebased(estimate.basis)) for sign, design in signed]

        def contrasts(batch: slice) -> Floats:
            return _signed_sum(working, batch)

        return self.inference.df_of_many(signed[0][1].n_rows, contrasts)

    def _variances(self, signed: list[tuple[int, Design]], covariance: Covariance) -> Floats:
        """Return the variance of each cell's signed sum of linear predictors."""
        estimate = self.surface.predictor
        assert isinstance(estimate, Estimate)
        working = [(sign, design.rebased(estimate.basis)) for sign, design in signed]
        _, at_base = working[0]
        count = at_base.n_rows
        width = at_base.n_columns
        step = max(_DENSE_ENTRIES // max(width, 1), 1)
        layout = self.rows.spec.layout
        if count > step and len(signed) == 2 and not (layout.absorbs_intercept or layout.further):
            # A factor of many levels, whose rows are never formed: var(x - b) from var(x).
            base = at_base.to_dense(slice(1))[0]
            with_base = covariance.times(base)
            level_variances = linear_variances(signed[1][1], estimate, covariance)
            return valid_variances(
                level_variances - 2 * working[1][1].matvec(with_base) + base @ with_base
            )
        chunks = (slice(start, start + step) for start in range(0, count, step))
        rows = (_signed_sum(working, at) for at in chunks)
        return np.concatenate(list(map(covariance.variances, rows)))

    def _credibilities(self, variances: Variances | None) -> Iterator[tuple[str, str, Floats]]:
        """Yield each random intercept's name, grouping and credibilities.

        A level's credibility is the share of the prior variance that its own rows remove.
        """
        spec = self.rows.spec
        for factor in self.factors:
            if variances is None or (term := factor.grouping) is None:
                continue
            random = [t for t in spec.layout.random if not t.call.predictor]
            terms = [t for t in random if t.call.grouping == term.call.grouping]
            if len(terms) == 1 and term.call.terms == ((),):
                at = [random_term.start for random_term in spec.layout.random].index(term.start)
                errors = variances.errors.ravel()[np.subtract(term.positions, spec.layout.n_fixed)]
                prior = float(variances.covariances[at][0, 0])
                credibilities = 1 - errors**2 / prior if prior else np.zeros(len(errors))
                yield factor.name, term.call.grouping, credibilities


def _subsets(crossing: _Crossing) -> Iterator[_Crossing]:
    for size in range(len(crossing) + 1):
        yield from combinations(crossing, size)


def _labels(factors: Sequence[RatingFactor]) -> pd.Index:
    if len(factors) == 1:
        return level_index(factors[0].levels)
    return level_index(
        [":".join(map(label, cell)) for cell in product(*(f.levels for f in factors))]
    )


def level_index(levels: Sequence[Label]) -> pd.Index:
    """True and False become text, since an index of many variables would take them for 1 and 0."""
    labels = [str(level) if isinstance(level, bool) else plain_level(level) for level in levels]
    return pd.Index(labels, object, tupleize_cols=False)


def index_by_variable(levels: Mapping[str, pd.Index]) -> pd.MultiIndex:
    """Code both parts in the order of the rows, so that they need no sorting to be looked up."""
    variables = np.repeat(np.arange(len(levels)), [len(index) for index in levels.values()])
    codes, distinct = pd.factorize(np.concatenate([index.to_numpy() for index in levels.values()]))
    parts = [pd.Index(list(levels)), pd.Index(distinct, object, tupleize_cols=False)]
    return pd.MultiIndex(parts, [variables, codes], names=["variable", "level"])


def _signed_sum(signed: list[tuple[int, Design]], at: slice) -> Floats:
    """Add up some rows of several designs, in the columns of the mean's linear predictor."""
    total = np.sum([sign * design.to_dense(at) for sign, design in signed], axis=0)
    _, design = signed[0]
    return total if design.owners is None else total * (design.working_owners == 0)


def _warn_of_lost_levels(parts: Mapping[str, pd.DataFrame]) -> None:
    lost = [
        f"{name}[{level}]" for name, part in parts.items() for level in part.index[part["is_lost"]]
    ]
    if lost:
        warn(
            f"The data do not determine the relativities of {listed(lost)}, so they have no "
            "interval. Some level or cell has no claims or no rows, or its terms are aliased. "
            "Merge it with another before you use the table.",
            DataWarning,
        )
