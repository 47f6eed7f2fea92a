"""Describes a factor by running its own compiled code on symbols in place of columns."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from glmnet_bridge._typing import Label, Operand
from glmnet_bridge.errors import FormulaError
from glmnet_bridge.export import arithmetic, library, transforms
from glmnet_bridge.export.graph import MICROSECONDS_A_DAY, OpNode
from glmnet_bridge.export.symbols import Attribute, Number, Symbol, UntraceableError, number_of
from glmnet_bridge.export.variables import Variables
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.precision import LONG
from glmnet_bridge.formula.data.times import TIMES, kinds_in
from glmnet_bridge.formula.evaluate import gate
from glmnet_bridge.formula.evaluate.evaluation import Evaluator
from glmnet_bridge.formula.evaluate.operations import Operations
from glmnet_bridge.formula.evaluate.program import spelling
from glmnet_bridge.formula.terms.factors import Factor


class FactorTracer:
    """One factor, whose needs are added to `variables`."""

    def __init__(self, factor: Factor, spec: DesignSpec, variables: Variables) -> None:
        self._factor = factor
        self._spec = spec
        self._variables = variables

    def numbers(self) -> OpNode:
        with self._naming_the_term():
            value = number_of(self._symbol(smooth=True)).value
            if value.width != self._factor.width:
                raise UntraceableError("it reads a matrix")
            return self._variables.finite(value)

    def codes(self, levels: Sequence[Label], all_seen: bool) -> OpNode:
        """Return the code among some levels, or else their number, unless rows must have one."""
        with self._naming_the_term():
            symbol = self._symbol(smooth=False)
            if all_seen:
                expression = self._factor.expression
                raw = self._variables.inputs.get(expression.columns[0]) if expression.bare else None
                self._variables.require(expression, symbol.is_in(levels), raw)
            return symbol.among(levels)

    @contextmanager
    def _naming_the_term(self) -> Iterator[None]:
        try:
            yield
        except (UntraceableError, TypeError, ValueError, LookupError) as error:
            known = isinstance(error, UntraceableError)
            reason = error if known else "it uses a function in a way that has no translation"
            raise FormulaError(
                f"{self._factor.expression.name} cannot be exported: {reason}. Compute it as a "
                "column of the data, both for the fit and where the model is to run."
            ) from error

    def _symbol(self, smooth: bool) -> Symbol:
        expression = self._factor.expression
        if expression.bare:
            return self._variables.symbol(expression.columns[0], smooth)
        if any(self._spec.inputs[name].stored.startswith("period") for name in expression.columns):
            raise UntraceableError("it computes with periods")
        for name in expression.columns:  # a row needs even one that only a statistic reads
            self._variables.symbol(name, smooth=True)
        program = Evaluator(expression, self._spec.constants, self._factor.native).program
        of_a_fit = Operations([]).helpers()
        traced: dict[str, library.Traced] = {
            **dict.fromkeys(["_counted", "_signed", "_elapsed", "_stacked"], _unchanged),
            **{helper.__name__: helper for helper in (_function, _method, _widened)},
            "_operator": self._operator,
            "_negated": self._negated,
            "_exact": self._exact,
        }
        helpers = {name: partial(_either, traced[name], of_a_fit[name]) for name in of_a_fit}
        helpers |= {"Q": partial(self._column, False), "_smooth": partial(self._column, True)}
        helpers["_step"] = partial(self._step, [name for name, _ in program.steps])
        spelt = {spelling(name): helper for name, helper in helpers.items()}
        substitutes = {"cbind": library.side_by_side}
        return gate.run(program.code, self._spec.constants, spelt, substitutes)

    def _column(self, smooth: bool, name: str | int) -> Symbol:
        return self._variables.symbol(str(name), smooth)

    def _operator(self, name: str, smooth: bool, left: Operand, right: Operand) -> Operand:
        result = library.OPERATORS[name](left, right)
        is_exact = "date" in self._factor.native and not smooth
        if is_exact and name in ("add", "sub") and _is_time(left) and _is_time(right):
            # pandas adds times exactly, so that 10:20 less 8:20 is not just short of two hours.
            microseconds = arithmetic.nearest_whole(result.node * MICROSECONDS_A_DAY)
            return replace(result, node=microseconds / MICROSECONDS_A_DAY)
        return result

    def _exact(self, x: Operand) -> Number:
        """Return a dividend, and add the condition that it is below 2⁵³ and so has a remainder."""
        number = number_of(x)
        self._variables.require((number.node, "is exact"), ~(abs(number.value) >= LONG))
        return number

    def _negated(self, x: Operand) -> Number:
        number = number_of(x)
        if not number.node.is_condition:
            self._variables.require((number.node, "is a flag"), number.is_in([0, 1]))
        return Number(~number.truth)

    def _step(
        self, names: list[str | None], number: int, /, *arguments: Operand, **options: Operand
    ) -> Operand:
        name = names[number]
        state = self._factor.states[number]
        if name is None:
            return state["value"]
        if name in self._spec.constants:
            raise UntraceableError(f"{name} is your own transform")
        columns = [
            argument for argument in (*arguments, *options.values()) if isinstance(argument, Symbol)
        ]
        if name in transforms.TO_LABELS:
            return transforms.TO_LABELS[name](state, *columns)
        values = [number_of(argument).value for argument in columns]
        if name not in transforms.OF_ANY_NUMBER:
            values = list(map(self._variables.finite, values))
        transform = transforms.tensor if name == "te" else transforms.OF_NUMBERS[name]
        return Number(transform(state, *values))


def _either(
    traced: library.Traced, untraced: library.Traced, /, *arguments: Operand, **options: Operand
) -> Operand:
    """What involves no column is computed as it is in a fit."""
    is_traced = _holds_symbol([*arguments, *options.values()])
    return (traced if is_traced else untraced)(*arguments, **options)


def _holds_symbol(value: Operand) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_symbol, value))
    return isinstance(value, Symbol)


def _unchanged(x: Operand) -> Operand:
    return x


def _widened(x: Operand) -> Operand:
    return replace(x, narrow=False, precisions=None) if isinstance(x, Number) else x


def _is_time(x: Operand) -> bool:
    return x.timed if isinstance(x, Number) else not TIMES.isdisjoint(kinds_in(x))


def _method(
    owner: Operand, name: str, smooth: bool, /, *arguments: Operand, **options: Operand
) -> Operand:
    if isinstance(owner, Attribute):
        raise Attribute(owner.owner, f"{owner.name}.{name}").unknown()
    if name not in library.METHODS:
        raise UntraceableError(f"it uses .{name}")
    return library.METHODS[name](owner, *arguments, **options)


def _function(
    function: Operand, smooth: bool, /, *arguments: Operand, **options: Operand
) -> Operand:
    if isinstance(function, Attribute):
        return _method(function.owner, function.name, smooth, *arguments, **options)
    if not (isinstance(function, Hashable) and function in library.FUNCTIONS):
        name = getattr(function, "__name__", type(function).__name__)
        raise UntraceableError(f"it calls {name}(), which exists only in Python")
    return library.FUNCTIONS[function](*arguments, **options)
