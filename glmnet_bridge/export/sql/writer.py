"""What the dialects of SQL share.

A value that is used twice is written twice. So text is built once for each value and then shared,
and sqlglot sees only the names, literals and functions in it.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import ClassVar

import numpy as np
from sqlglot import exp

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.export import graph
from glmnet_bridge.export.description import Description
from glmnet_bridge.export.graph import MICROSECONDS_A_DAY, Key, OpNode, RawVariable
from glmnet_bridge.export.limits import LARGEST, magnitude_limits, requirements
from glmnet_bridge.formula.data.precision import LONG

MOST_CHARACTERS = 1_000_000
#: The least number that is infinite in single precision.
SINGLE_OVERFLOW = 2.0**128 - 2.0**103
_SHORTEST_BRANCH = len("WHEN 0 THEN 0.0e0")
_MOST_IN_A_CHAIN = 40  # databases limit an expression's depth, to which each operator adds
_LOGISTIC_RANGE = -300.0, 300.0
_LEAST_EXPONENT = -600.0

_SIGNS = {"add": "+", "sub": "-"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "="}
_FUNCTIONS = {"log": "LN"}
_FUNCTIONS |= {op: op.upper() for op in ("abs", "floor", "sqrt", "tanh", "sin", "cos", "atan")}


class Writer:
    """Writes each operation by the method of its name. A subclass says how its dialect differs."""

    dialect: ClassVar[str]
    bytewise_collation: ClassVar[str]
    ignores_case_of_names: ClassVar[bool] = True
    bounds: ClassVar[dict[str, str]] = {"max": "GREATEST", "min": "LEAST"}

    def __init__(self, description: Description) -> None:
        self._description = description
        self._limits = magnitude_limits(description.valid, description.mean)
        self._decisive = _decisive_nodes(description)
        self._element = cache(self._write)
        self._key = cache(self._write_key)
        self._sources = cache(_sources)

    def expression(self) -> str:
        """Write the mean, or NULL for a row that has none."""
        description = self._description
        inputs: list[RawVariable] = [column.data for column in description.inputs]
        if self.ignores_case_of_names:
            self._refuse_names_alike(inputs)
        mean = self._value(description.mean)
        # AND may take its sides in any order. So a test that relies on an earlier one has a WHEN.
        independent: list[str] = []
        dependent: list[str] = []
        for condition in requirements(description.valid, self._limits):
            relies = any(node.op == "checked" for node in graph.walk(condition))
            (dependent if relies else independent).append(self._value(condition))
        independent += [test for source in inputs for test in self._readable(source)]
        tests = [self._chain("AND", independent), *dependent] if independent else dependent
        if not tests:
            return mean
        failures = "".join(f"WHEN {test} IS NOT TRUE THEN NULL\n" for test in tests[:-1])
        return self._limited(f"CASE {failures}WHEN {tests[-1]}\nTHEN {mean} END")

    def too_deep(self) -> ValueError:
        return ValueError(
            f"This model's SQL would be nested too deeply for {self.dialect}. Use to_onnx(), or "
            "fewer hidden layers, or compute the most deeply nested term as a column of the data."
        )

    def _refuse_names_alike(self, inputs: list[RawVariable]) -> None:
        seen: dict[str, str] = {}
        for name in (source.name for source in inputs):
            if (other := seen.setdefault(name.lower(), name)) != name:
                raise ValueError(
                    f"{self.dialect} takes {other!r} and {name!r} for one column. Rename one."
                )

    def _readable(self, source: RawVariable) -> list[str]:
        """Return tests that a column holds its kind of value, if its type does not ensure it."""
        return []

    def _value(self, node: OpNode, at: int = 0) -> str:
        """Write one of a node's values, in a form that any operator can take."""
        return self._element(node, at if node.width > 1 else 0)

    def _argument(self, node: OpNode, at: int) -> str:
        return self._value(node.args[0], at)

    _checked = _bounded = _argument

    def _limited(self, text: str) -> str:
        self._check_size(len(text))
        return text

    def _check_size(self, size: int) -> None:
        if size > MOST_CHARACTERS:
            raise ValueError(
                f"This model's SQL would be over the limit of {MOST_CHARACTERS:,} characters, "
                f"because of {self._description.bulk}. Use to_onnx(), or make that smaller: a "
                "network's distil() gives a formula, and lump() pools rare levels."
            )

    def _write(self, node: OpNode, at: int) -> str:
        if node.op in _COMPARISONS:
            return self._comparison(node, at)
        if node.op in _FUNCTIONS:
            return self._limited(f"{_FUNCTIONS[node.op]}({self._argument(node, at)})")
        return self._limited(getattr(self, f"_{node.op}")(node, at))

    def _operands(self, nodes: Sequence[OpNode], at: int) -> list[str]:
        texts = []
        size = 0
        for node in nodes:
            texts.append(self._value(node, at))
            self._check_size(size := size + len(texts[-1]))
        return texts

    def _chain(self, operator: str, texts: Sequence[str]) -> str:
        self._check_size(sum(map(len, texts)))
        if len(texts) > _MOST_IN_A_CHAIN:
            starts = range(0, len(texts), _MOST_IN_A_CHAIN)
            groups = [self._chain(operator, texts[at : at + _MOST_IN_A_CHAIN]) for at in starts]
            return self._chain(operator, groups)
        if len(texts) < 2:
            return texts[0] if texts else self._number(0.0)
        gap = "\n  " if len(texts) > 2 else " "
        return f"({f'{gap}{operator} '.join(texts)})"

    # Literals and columns

    def _cast(self, text: str, to: str = "DOUBLE") -> str:
        return exp.Cast(this=exp.var(text), to=exp.DataType.build(to)).sql(self.dialect)

    def _number(self, value: float) -> str:
        if math.isnan(value):
            return self._cast("NULL")
        if math.isinf(value):
            return self._cast("'Infinity'" if value > 0 else "'-Infinity'")
        text = self._finite_number(repr(float(value) + 0.0))
        return f"({text})" if value < 0 else text

    def _finite_number(self, digits: str) -> str:
        """A plain decimal would be computed with in decimal arithmetic."""
        return digits if "e" in digits else f"{digits}e0"

    def _exact_number(self, value: float) -> str:
        """Write a number whose last digit may decide a comparison."""
        return self._number(value)

    def _literal(self, node: OpNode, value: float) -> str:
        if node.is_condition:
            return "TRUE" if value else "FALSE"
        return self._exact_number(value) if node in self._decisive else self._number(value)

    def _constant(self, node: OpNode, at: int) -> str:
        return self._literal(node, node.data[at])

    def _write_key(self, key: Key) -> str:
        if isinstance(key, str) and "\0" in key:
            raise ValueError(f"The level {key!r} holds a null character, which SQL cannot.")
        if isinstance(key, float):
            return self._exact_number(key)
        return exp.convert(key).sql(self.dialect)

    def _name(self, source: RawVariable) -> str:
        return exp.column(source.name, quoted=True).sql(self.dialect)

    def _input(self, node: OpNode, at: int) -> str:
        if node.data.kind in ("date", "duration"):
            return f"({self._microseconds(node.data)} / {self._number(MICROSECONDS_A_DAY)})"
        return self._cast(self._name(node.data))

    def _microseconds(self, source: RawVariable) -> str:
        """Write a duration, or the time since 1970 in UTC."""
        raise NotImplementedError

    def _text(self, source: RawVariable, keys: Sequence[Key]) -> str:
        return self._cast(self._name(source), "TEXT")

    def _long_integer(self, source: RawVariable) -> str:
        """Write a column without the cast that would round it."""
        return self._name(source)

    # Arithmetic

    def _sum(self, node: OpNode, at: int) -> str:
        zero = self._number(0.0)
        return self._chain("+", [text for text in self._operands(node.args, at) if text != zero])

    def _add(self, node: OpNode, at: int) -> str:
        """Write a run of sums and differences without nesting, and in its own order."""
        _, steps = graph.chained(node, tuple(_SIGNS))
        summands = self._summands(graph.operands(node, *_SIGNS), at, sys.float_info.max)
        return _signed_sum(summands, steps)

    _sub = _add

    def _summands(self, nodes: list[OpNode], at: int, largest: float) -> list[str]:
        """Write the parts of a sum in a type that holds numbers up to `largest`."""
        return self._operands(nodes, at)

    def _mul(self, node: OpNode, at: int) -> str:
        return f"({' * '.join(self._operands(graph.operands(node), at))})"

    def _div(self, node: OpNode, at: int) -> str:
        return self._chain("/", self._operands(node.args, at))

    def _neg(self, node: OpNode, at: int) -> str:
        return f"(-{self._argument(node, at)})"

    def _zero_sign(self, node: OpNode, at: int) -> str:
        """Write 1 or -1. Only ATAN2 tells a negative zero from a positive one."""
        return f"SIGN(ATAN2({self._argument(node, at)}, -1))"

    def _ieee_pow(self, node: OpNode, at: int) -> str:
        return f"POWER({', '.join(self._operands(node.args, at))})"

    _pow = _ieee_pow

    def _ieee_exp(self, node: OpNode, at: int) -> str:
        return f"EXP({self._argument(node, at)})"

    def _single(self, node: OpNode, at: int) -> str:
        """A run of sums is added in single precision, so that each part is not written twice."""
        steps: list[OpNode] = []
        first = node
        while first.op == "single" and first.data in _SIGNS:
            steps.insert(0, first.args[0])
            first = first.args[0].args[0]
        if steps:
            nodes = [first, *(step.args[1] for step in steps)]
            summands = self._summands(nodes, at, SINGLE_OVERFLOW)
            return self._cast(_signed_sum([self._cast(x, "FLOAT") for x in summands], steps))
        if node.data == "mul":  # which a double always holds
            return self._rounded_to_single(self._chain("*", self._operands(node.args[0].args, at)))
        return self._rounded_to_single(self._argument(node, at))

    def _rounded_to_single(self, x: str) -> str:
        raise NotImplementedError

    def _max(self, node: OpNode, at: int) -> str:
        nodes = graph.operands(node)
        texts = self._operands(nodes, at)
        while len(texts) > 1:  # SQLite limits the number of a function's arguments
            some = texts[:_MOST_IN_A_CHAIN]
            rest = texts[_MOST_IN_A_CHAIN:]
            texts = [f"{self.bounds[node.op]}({', '.join(some)})", *rest]
        return self._keeping_nan(texts[0], nodes, at)

    _min = _max

    def _keeping_nan(self, text: str, args: list[OpNode], at: int) -> str:
        """GREATEST and LEAST skip NULL, and take NaN for the largest number."""
        tests = [self._is_present(arg, at) for arg in args if arg.may_be_nan]
        return f"CASE WHEN {self._chain('AND', tests)} THEN {text} END" if tests else text

    def _clamped(self, x: str, low: float, high: float) -> str:
        raised = f"{self.bounds['max']}({x}, {self._number(low)})"
        return f"{self.bounds['min']}({raised}, {self._number(high)})"

    def _exp(self, node: OpNode, at: int) -> str:
        """It is NULL above its limit."""
        ceiling = math.floor(math.log(self._limits.get(node, LARGEST)))
        x = self._clamped(self._argument(node, at), _LEAST_EXPONENT, ceiling)
        return self._keeping_nan(f"EXP(NULLIF({x}, {self._number(ceiling)}))", [*node.args], at)

    def _logistic(self, node: OpNode, at: int) -> str:
        x = self._clamped(self._argument(node, at), *_LOGISTIC_RANGE)
        return self._keeping_nan(f"(1 / (1 + EXP(-{x})))", [*node.args], at)

    def _softmax(self, node: OpNode, at: int) -> str:
        this_class, *others = (
            self._value(node.args[0], (at + k) % node.width) for k in range(node.width)
        )
        self._check_size(len(this_class) * len(others))
        odds = [
            f"EXP({self._clamped(f'{other} - {this_class}', *_LOGISTIC_RANGE)})" for other in others
        ]
        return f"(1 / {self._chain('+', ['1', *odds])})"

    def _stack(self, node: OpNode, at: int) -> str:
        starts = np.cumsum([0, *(part.width for part in node.args)])
        which = int(np.searchsorted(starts, at, "right")) - 1
        return self._value(node.args[which], at - int(starts[which]))

    def _matmul(self, node: OpNode, at: int) -> str:
        weights = node.data[:, at]
        terms = []
        size = 0
        for k in np.flatnonzero(weights).tolist():
            x = self._value(node.args[0], k)
            terms.append(x if weights[k] == 1 else self._weighted(weights[k], x))
            self._check_size(size := size + len(x))
        return f"({terms[0]})" if len(terms) == 1 else self._chain("+", terms)

    def _weighted(self, weight: float, x: str) -> str:
        return f"{self._number(weight)} * {x}"

    def _piecewise(self, node: OpNode, at: int) -> str:
        x = self._value(node.args[0])
        edges, origins, coefs = node.data
        self._check_size(len(x) * len(origins))
        pieces = [
            self._polynomial(x, origin, piece_coefs)
            for origin, piece_coefs in zip(origins, coefs[..., at], strict=True)
        ]
        return self._by_interval(x, edges, False, pieces)

    def _polynomial(self, x: str, origin: float, coefs: Floats) -> str:
        first, *rest = np.trim_zeros(coefs, "f").tolist() or [0.0]
        text = self._number(first)
        step = self._step(x, origin, coefs)
        for coef in rest:
            text = f"({text} * {step} + {self._number(coef)})"
        return text

    def _step(self, x: str, origin: float, coefs: Floats) -> str:
        """Write the distance from a polynomial's origin."""
        return f"({x} - {self._number(origin)})"

    # Conditions, in which NULL counts as false

    def _comparison(self, node: OpNode, at: int) -> str:
        """NaN sorts above every number and equals itself, so it is kept off the greater side."""
        left, right = node.args
        sides = self._operands(node.args, at)
        if node.op in ("lt", "le"):
            sides[1] = self._nan_as_null(right, at)
        elif node.op != "eq" or right.may_be_nan:
            sides[0] = self._nan_as_null(left, at)
        return self._chain(_COMPARISONS[node.op], sides)

    def _nan_as_null(self, node: OpNode, at: int) -> str:
        text = self._value(node, at)
        nan = self._cast("'NaN'")
        return f"NULLIF({text}, {nan})" if node.may_be_nan else text

    def _and(self, node: OpNode, at: int) -> str:
        return self._chain(node.op.upper(), self._operands(graph.operands(node), at))

    _or = _and

    def _not(self, node: OpNode, at: int) -> str:
        return f"({self._argument(node, at)} IS NOT TRUE)"

    def _present(self, node: OpNode, at: int) -> str:
        return self._is_present(node.args[0], at)

    def _is_present(self, x: OpNode, at: int = 0) -> str:
        if graph.is_text(x):
            return f"({self._name(x.data)} IS NOT NULL)"
        return f"({self._value(x, at)} <= {self._number(math.inf)})"  # NaN sorts above infinity

    def _finite(self, node: OpNode, at: int) -> str:
        return f"(ABS({self._argument(node, at)}) < {self._number(math.inf)})"

    # Choices

    def _where(self, node: OpNode, at: int) -> str:
        tests, choices = self._branches(node, at)
        *results, default = self._operands(choices, at)
        return _case("", list(zip(tests, results, strict=True)), default)

    def _branches(self, node: OpNode, at: int = 0) -> tuple[list[str], list[OpNode]]:
        """Unwind nested choices into the tests of one CASE, and its results with the ELSE last."""
        tests = []
        choices = []
        while node.op == "where":
            condition, if_true, if_false = node.args
            test = self._value(condition, at)
            if _is_nested_choice(if_true) and if_false.op != "where":
                # Negating the test lets the nested choice go on in the same CASE.
                tests.append(f"{test} IS NOT TRUE")
                choices.append(if_false)
                node = if_true
            else:
                tests.append(test)
                choices.append(if_true)
                node = if_false
        return tests, [*choices, node]

    def _by_interval(self, x: str, edges: Floats, right: bool, results: Sequence[str]) -> str:
        """Of neighbours with one result, only the last needs a test."""
        self._check_size(len(x) * len(edges))
        tests = (f"{x} {'<=' if right else '<'} {self._exact_number(edge)}" for edge in edges)
        triples = zip(tests, results, results[1:], strict=False)
        return _case(
            "", [(test, result) for test, result, after in triples if result != after], results[-1]
        )

    def _take(self, node: OpNode, at: int) -> str:
        values = node.data[:, at]
        differing = np.flatnonzero(values != values[-1]).tolist()
        self._check_size(len(differing) * (3 if node.is_condition else _SHORTEST_BRANCH))
        results = {k: self._literal(node, values[k]) for k in differing}
        return self._by_code(node.args[0], results, self._literal(node, values[-1]))

    def _by_code(self, code: OpNode, results: Mapping[int, str], default: str) -> str:
        """Choose by the values behind a code, which is itself never computed."""
        if not results:
            return default
        match code.op:
            case "constant":
                return results.get(int(code.data[0]), default)
            case "take":
                inner = {at: text for k, text in results.items() for at in self._sources(code)[k]}
                return self._by_code(code.args[0], inner, default)
            case "where":
                tests, choices = self._branches(code)
                *texts, last = (self._by_code(choice, results, default) for choice in choices)
                return _case("", list(zip(tests, texts, strict=True)), last)
            case "interval":
                edges, right = code.data
                texts = [results.get(k, default) for k in range(len(edges) + 1)]
                return self._by_interval(self._value(code.args[0]), edges, right, texts)
            case "cell":
                return self._by_cell(code.args, code.data, *_with_last(results, default, code.data))
        return self._by_key(code.args[0], code.data, *_with_last(results, default, code.data))

    def _by_cell(
        self, codes: Sequence[OpNode], cells: Indices, results: Mapping[int, str], default: str
    ) -> str:
        within: dict[int, dict[int, str]] = defaultdict(dict)
        for row, text in results.items():
            within[int(cells[row, 0])][row] = text
        inner = {
            level: self._by_cell(codes[1:], cells[:, 1:], level_results, default)
            if len(codes) > 1
            else next(iter(level_results.values()))
            for level, level_results in within.items()
        }
        return self._limited(self._by_code(codes[0], inner, default))

    def _by_key(
        self, x: OpNode, keys: Sequence[Key], results: Mapping[int, str], default: str
    ) -> str:
        by_key = {keys[k]: text for k, text in results.items()}
        if_missing = by_key.pop(None, default)
        subject = self._subject(x, list(by_key))
        if not by_key:
            text = default
        elif default == "FALSE" and set(by_key.values()) == {"TRUE"}:
            text = f"({subject} IN ({', '.join(map(self._key, by_key))}))"
        else:
            text = _case(f"{subject} ", [(self._key(k), v) for k, v in by_key.items()], default)
        return (
            text if if_missing == default else _case("", [(self._is_present(x), text)], if_missing)
        )

    def _subject(self, x: OpNode, keys: Sequence[Key]) -> str:
        """Write a value so that it equals only the key that it does in Python."""
        if graph.is_text(x):  # whose own collation may ignore case, accents or trailing spaces
            return f"{self._text(x.data, keys)} COLLATE {self.bytewise_collation}"
        is_long = any(isinstance(key, int) and abs(key) >= LONG for key in keys)
        if is_long and x.op == "input" and x.data.kind == "number":
            return self._long_integer(x.data)
        return self._value(x)


def _decisive_nodes(description: Description) -> set[OpNode]:
    """Find the parts of terms that are compared, matched or rounded down."""
    nodes = graph.walk(description.valid, description.mean)
    jumps = [node for node in nodes if node.op in (*_COMPARISONS, "match", "interval", "floor")]
    return set(graph.walk(*jumps, stop_at=("sum", "matmul", "piecewise")))


def _is_nested_choice(node: OpNode) -> bool:
    return node.op == "where" and any(arg.op == "where" for arg in node.args[1:])


def _signed_sum(summands: Sequence[str], steps: Sequence[OpNode]) -> str:
    rest = (f" {_SIGNS[step.op]} {text}" for step, text in zip(steps, summands[1:], strict=True))
    return f"({summands[0]}{''.join(rest)})"


def _case(subject: str, branches: Sequence[tuple[str, str]], default: str) -> str:
    gap = "\n    " if len(branches) > 2 else " "
    tests = "".join(f"{gap}WHEN {test} THEN {result}" for test, result in branches)
    return f"CASE {subject}".rstrip() + f"{tests} ELSE {default} END" if branches else default


def _with_last(
    results: Mapping[int, str], default: str, known: Sequence[object] | Indices
) -> tuple[Mapping[int, str], str]:
    """Make the default the result of the code after the `known` ones, which is that of all else."""
    last = results.get(len(known), default)
    if last == default:
        return {k: text for k, text in results.items() if k < len(known)}, default
    every = ((k, results.get(k, default)) for k in range(len(known)))
    return {k: text for k, text in every if text != last}, last


def _sources(code: OpNode) -> dict[int, list[int]]:
    """List the rows of a table of codes that hold each code."""
    rows: dict[int, list[int]] = defaultdict(list)
    for row, value in enumerate(code.data[:, 0].astype(np.int64).tolist()):
        rows[value].append(row)
    return rows
