"""From a network to an additive formula: the network proposes terms, and the data decide.

A term stays if its p-value is below that at which Schwarz's criterion admits one coefficient.

A variable in which the network is monotone keeps that as the shape of its smooth, and enters no
interaction, which could undo it. If it has too few values for a smooth, it stays only while its
coefficient has the right sign.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Indices
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.levels import MISSING
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.spec import columns_read_by
from glmnet_bridge.formula.syntax.directions import direction_of
from glmnet_bridge.formula.writing import count_values, quoted, written
from glmnet_bridge.inference.covariance.robust import count_clusters
from glmnet_bridge.inference.effects.surface_interactions import Decomposition
from glmnet_bridge.inference.tests.hypotheses import upper_tail
from glmnet_bridge.inference.tests.interactions import strength
from glmnet_bridge.inference.tests.pair_columns import Pair, PairColumns
from glmnet_bridge.inference.tests.smooths import Tester
from glmnet_bridge.results.members.terms import TermMembers
from glmnet_bridge.results.parts.smooths import smooth_report

Fit = TermMembers
_LEAST_SHARE = 1e-4  # of the network's variance, for a pair to be proposed
_LEAST_GAIN = 0.01  # of the deviance that the terms so far explain, for a pair to matter
_FEWEST_VALUES = 4  # for a numeric predictor to get a smooth
_LARGEST_K = 20
# The limits on one interaction, for it to be readable.
_MOST_CURVES = 12
_MOST_CELLS = 100


class FormulaVariable(NamedTuple):
    """A variable as the formula is to read it: a factor of `n_levels`, or else numeric.

    `sign` is 1 or -1 if the linear predictor must rise or fall with `text`.
    """

    text: str
    n_levels: int
    may_bend: bool
    sign: int = 0


class CandidateTerm(NamedTuple):
    """One variable or two, as a smooth or else as lines and factors."""

    names: tuple[str, ...]
    smooth: bool = False
    k: int | None = None


@dataclass(frozen=True, eq=False)
class Distiller:
    frame: ModelFrame
    fit_frame: Callable[[ModelFrame], Fit]
    inputs: dict[str, FormulaVariable]
    matching: Collection[str]

    @classmethod
    def of(
        cls,
        frame: ModelFrame,
        fit_frame: Callable[[ModelFrame], Fit],
        aliased: Indices,
        matching: Collection[str],
        signs: Mapping[str, int],
    ) -> "Distiller":
        """Take the variables that the network read, which had some column not `aliased`.

        The `matching` variables are constant within matched sets, so enter only as modifiers.
        `signs` gives the way that the linear predictor must move with some variables.
        """
        spec = frame.spec
        rows = Scenario.of(frame)
        terms = (term for term in spec.terms.values() if not term.predictor)
        terms = (term for term in terms if not np.isin(term.positions, aliased).all())
        read = columns_read_by(spec.factors[name] for term in terms for name in term.factors)
        inputs = {name: _input(rows, name) for name in spec.variables if name in read}
        inputs |= {name: _monotone_input(rows, name, sign) for name, sign in signs.items()}
        for name in inputs.keys() & set(matching):
            inputs[name] = inputs[name]._replace(may_bend=False)
        return cls(frame, fit_frame, inputs, matching)

    def distil(self, network: Decomposition, max_interactions: int) -> Any:
        """Return what `fit_frame` makes of the formula that is found."""
        terms = [
            CandidateTerm((name,), variable.may_bend)
            for name, variable in self.inputs.items()
            if name not in self.matching
        ]
        terms, fit = self._refined(terms, self._fit(terms))
        shares = network.pairs().iloc[: 4 * max_interactions]
        proposed = [pair for pair in shares.index[shares > _LEAST_SHARE] if self._crossed(pair)]
        for _ in range(max_interactions):
            terms, fit, proposed = self._with_next_pair(terms, fit, proposed)
        while simpler := self._in_order(terms, fit) or self._simpler(terms, fit):
            terms, fit = simpler
        return fit

    def _fit(self, terms: Sequence[CandidateTerm]) -> Fit:
        right_side = " + ".join(map(self._text, terms)) or "1"
        frame = self.frame.reformulated(right_side, grouped=True)
        if strata := frame.spec.layout.matched or frame.spec.layout.strata:
            # So that a user can fit the formula as it stands.
            formula = f"{frame.spec.formula} + {strata.call.name}"
            frame = replace(frame, spec=replace(frame.spec, formula=formula))
        return self.fit_frame(frame)

    def _text(self, term: CandidateTerm) -> str:
        inputs = [self.inputs[name] for name in term.names]
        if not term.smooth:
            return ":".join(variable.text for variable in inputs)
        arguments = [variable.text for variable in inputs if variable.may_bend]
        arguments += [f"by={variable.text}" for variable in inputs if not variable.may_bend]
        if term.k is not None:
            arguments.append(f"k={term.k}")
        if sign := inputs[0].sign:
            arguments.append(f"shape='{'increasing' if sign > 0 else 'decreasing'}'")
        return f"s({', '.join(arguments)})"

    @property
    def _level(self) -> float:
        """The level at which a test of one coefficient agrees with BIC, for so many units."""
        rows = self.frame.observations
        n_units = rows.frequencies_or_ones().sum() if rows.cluster is None else count_clusters(rows)
        return float(upper_tail(math.log(max(n_units, 50)), 1))

    def _refined(self, terms: list[CandidateTerm], fit: Fit) -> tuple[list[CandidateTerm], Fit]:
        """Give more knots to the smooths that a finer basis would improve."""
        smooths = (term for term in terms if term.smooth)
        finer = smooth_report(fit).tests.finer
        coarse = [term for term, pvalue in zip(smooths, finer, strict=True) if pvalue < self._level]
        if not coarse:
            return terms, fit
        terms = [term._replace(k=_LARGEST_K) if term in coarse else term for term in terms]
        return terms, self._fit(terms)

    def _crossed(self, pair: Pair) -> CandidateTerm | None:
        """Return the most flexible term for a pair that a reader could still take in."""
        if not self.inputs.keys() >= set(pair):
            return None
        inputs = [self.inputs[name] for name in pair]
        cells = math.prod(variable.n_levels or 1 for variable in inputs)
        if cells > _MOST_CELLS or any(variable.sign for variable in inputs):
            return None
        return CandidateTerm(
            pair, any(variable.may_bend for variable in inputs) and cells <= _MOST_CURVES
        )

    def _with_next_pair(
        self, terms: list[CandidateTerm], fit: Fit, proposed: list[Pair]
    ) -> tuple[list[CandidateTerm], Fit, list[Pair]]:
        """Add the proposed pair of the strongest evidence, if it gains enough."""
        if not (proposed and fit.converged):
            return terms, fit, []
        tests = PairColumns(fit._null_fit, self.frame).tests(fit._null_fit, proposed)
        ranked = sorted(
            zip(tests, proposed, strict=True), key=lambda tested_pair: -strength(tested_pair[0])
        )
        left = [pair for test, pair in ranked if test.pvalue < self._level / len(proposed)]
        explained = fit._goodness.null_deviance - fit._main.deviance
        while left:
            term = self._crossed(left[0])
            left = left[1:]
            assert term is not None
            larger = self._fit([*terms, term])
            is_sound = larger.converged and len(larger.separated) <= len(fit.separated)
            gain = (
                fit._main.deviance - larger._main.deviance - 2 * fit.scale * (larger.edf - fit.edf)
            )
            if is_sound and gain > _LEAST_GAIN * explained:
                return [*terms, term], larger, left
            left = left if not is_sound else []
        return terms, fit, []

    def _in_order(
        self, terms: list[CandidateTerm], fit: Fit
    ) -> tuple[list[CandidateTerm], Fit] | None:
        """Drop a term of one column whose coefficient breaks a constraint, if there is one."""
        columns = {
            fit._spec.factors[term.factors[0]].expression.columns: term.positions
            for term in fit._spec.layout.parametric_terms.values()
            if len(term.factors) == 1 and not term.predictor
        }
        coefs = fit._linear.estimate.params()
        for term in (term for term in terms if not term.smooth):
            sign = self.inputs[term.names[0]].sign
            if sign and sign * coefs[columns[term.names][0]] < 0:
                fewer = [other for other in terms if other != term]
                return fewer, self._fit(fewer)
        return None

    def _simpler(
        self, terms: list[CandidateTerm], fit: Fit
    ) -> tuple[list[CandidateTerm], Fit] | None:
        """Straighten smooths that do not bend or, if all do, drop the term that does least."""
        if not fit.converged or fit.on_boundary:
            return None
        pvalues = dict(self._pvalues(terms, fit))
        straight = [term for term in terms if pvalues.get((term, "bend"), 0) > self._level]
        straight = [term for term in straight if not self.inputs[term.names[0]].sign]
        # A surface leaves to its variables' own smooths what they hold, so it is settled first.
        bent = {name for term in terms if term.smooth and term.names[1:] for name in term.names}
        if straight := [term for term in straight if term.names[1:] or term.names[0] not in bent]:
            straight.sort(key=lambda term: pvalues[term, "bend"])
            return self._straightened(terms, straight, fit)
        joined = {name for term in terms if term.names[1:] for name in term.names}
        free = [term for term in terms if term.names[1:] or term.names[0] not in joined]
        least = max(free, key=lambda term: pvalues[term, "effect"], default=None)
        if least is None or pvalues[least, "effect"] <= self._level:
            return None
        fewer = [term for term in terms if term != least]
        if not fewer and self.frame.spec.layout.conditioned:  # which has no intercept
            return None
        return fewer, self._fit(fewer)

    def _straightened(
        self, terms: list[CandidateTerm], straight: list[CandidateTerm], fit: Fit
    ) -> tuple[list[CandidateTerm], Fit]:
        """Make the `straight` terms linear: only the last, if together they worsen the fit."""
        for chosen in (straight, straight[-1:]):
            lines = [CandidateTerm(term.names) if term in chosen else term for term in terms]
            smaller = self._fit(lines)
            rise = (smaller._main.deviance - fit._main.deviance) / fit.scale
            df = fit.edf - smaller.edf
            if len(chosen) == 1 or not upper_tail(max(rise, 0), max(df, 1)) <= self._level:
                break
        return lines, smaller

    def _pvalues(
        self, terms: list[CandidateTerm], fit: Fit
    ) -> Iterator[tuple[tuple[CandidateTerm, str], float]]:
        """Test each term's whole effect, and each smooth's departure from straight lines."""
        spec = fit._spec
        if smooths := spec.layout.smooths:
            tester = Tester(fit._null_fit, smooths, fit._inference)
            for term, smooth_term in zip(
                (each for each in terms if each.smooth), smooths, strict=True
            ):
                yield (term, "effect"), np.nan_to_num(tester.test(smooth_term.positions).pvalue)
                yield (term, "bend"), np.nan_to_num(tester.bend(smooth_term.penalised), nan=0.0)
        columns = {
            frozenset(
                c for name in each.factors for c in spec.factors[name].expression.columns
            ): each
            for each in spec.layout.parametric_terms.values()
            if not each.predictor
        }
        if not spec.layout.n_parametric:
            return
        finite = np.asarray(
            np.isfinite(fit._linear.estimate.params()[fit._coefficients.shown])
            .reshape(-1, spec.layout.n_parametric)
            .all(axis=0)
        )
        for term in (each for each in terms if not each.smooth):
            own_columns = np.array(columns[frozenset(term.names)].positions, np.int64)
            yield (term, "effect"), _wald_pvalue(fit, own_columns, finite)


def _wald_pvalue(fit: Fit, columns: Indices, finite: Array) -> float:
    """Test the columns that have finite estimates. If there are none, only separation counts."""
    if not len(tested := columns[finite[columns]]):
        return float(np.isin(columns, fit._linear.estimate.aliased_columns).all())
    return float(np.nan_to_num(fit._coefficients.term_test(tested, tested[:0]).pvalue))


def _input(rows: Scenario, name: str) -> FormulaVariable:
    """Keep the formula's own reading of a variable, such as its log, if it has just one."""
    readers = list(rows.readers(name).values())
    variable = rows.variable(name)
    factor = readers[0]
    text = quoted(name)
    if rows.source.columns[name].values.ndim > 1:
        return FormulaVariable(text, _MOST_CELLS + 1, False)
    is_sole = len(readers) == 1 and factor.expression.columns == (name,) and factor.width == 1
    if is_sole and factor.row_wise:
        if factor.levels is not None:
            return FormulaVariable(written(factor), len(factor.levels), False)
        values = rows.values[factor.expression.name]
        return FormulaVariable(
            written(factor), 0, count_values(values, _FEWEST_VALUES) == _FEWEST_VALUES
        )
    if variable.kind == "categorical":
        is_number = variable.dtype in ("integer", "float", "date")
        return FormulaVariable(f"C({text})" if is_number else text, len(variable.levels), False)
    return FormulaVariable(
        text, 0, count_values(rows.numbers(name), _FEWEST_VALUES) == _FEWEST_VALUES
    )


def _monotone_input(rows: Scenario, name: str, sign: int) -> FormulaVariable:
    """Read a variable as a smooth with a shape or, if it has two values, as one column."""
    readers = list(rows.readers(name).values())
    factor = readers[0]
    variable = rows.variable(name)
    if variable.kind == "categorical":
        known = [level for level in variable.levels if level != MISSING]
        return FormulaVariable(quoted(name), 0, len(known) > 2, sign)
    may_bend = count_values(rows.numbers(name), 3) > 2
    is_sole = len(readers) == 1 and factor.expression.columns == (name,)
    if not is_sole or factor.levels is not None:
        return FormulaVariable(quoted(name), 0, may_bend, sign)
    direction = direction_of(factor.expression, name, rows.spec.constants)
    return FormulaVariable(written(factor), 0, may_bend, direction.times(sign).value or 0)
