"""A description as one SQL expression, without subqueries.

A value that is used twice is written twice. So text is built once for each value and then shared,
and sqlglot sees only the names, literals and functions in it.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from sqlglot import exp

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.export.description import Description
from glmnet_bridge.export.graph import Input, Key, Node

MOST_CHARACTERS = 1_000_000
_SHORTEST_BRANCH = len("WHEN 0 THEN 0.0e0")
_MOST_IN_A_CHAIN = 40  # databases limit an expression's depth, to which each operator adds
_LOGISTIC_RANGE = -300.0, 300.0
# PostgreSQL raises errors for underflow, here or in a later product, and for overflow.
_EXP_RANGE = -600.0, 709.0

_OPERATORS = {"add": "+", "sum": "+", "sub": "-", "mul": "*", "div": "/", "and": "AND", "or": "OR"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "="}
_FUNCTIONS = {"log": "LN", "pow": "POWER"}
_FUNCTIONS |= {op: op.upper() for op in ("abs", "floor", "sqrt", "tanh", "sin", "cos", "atan")}
_SECONDS = {
    "duckdb": "EPOCH_US({0}) / 1e6",  # EPOCH gives a duration's twelve months of 30 days 365.25
    "postgres": "EXTRACT(EPOCH FROM {0})",
    "sqlite": "ROUND((JULIANDAY({0}) - 2440587.5) * 86400, 3)",
}


def to_sql(description: Description, dialect: str) -> str:
    writer = _Writer(dialect, description.bulk)
    mean = writer.value(description.mean)
    inputs: list[Input] = [each.data for each in description.inputs]
    conditions = [] if description.valid.op == "constant" else [writer.value(description.valid)]
    if dialect != "postgres":
        _refuse_names_alike(inputs, dialect)
    if dialect == "sqlite":  # whose columns can hold anything, and whose casts make text a zero
        names = (
            writer.name(each) for each in inputs if each.kind in ("number", "flag", "duration")
        )
        conditions += [f"(CAST({name} AS NUMERIC) IS {name})" for name in names]
    if not conditions:
        return mean
    return writer.limited(f"CASE WHEN {writer.chain('AND', conditions)}\nTHEN {mean} END")


def _refuse_names_alike(inputs: list[Input], dialect: str) -> None:
    seen: dict[str, str] = {}
    for name in (each.name for each in inputs):
        if (other := seen.setdefault(name.lower(), name)) != name:
            raise ValueError(f"{dialect} takes {other!r} and {name!r} for one column. Rename one.")


class _Writer:
    def __init__(self, dialect: str, bulk: str) -> None:
        self._dialect, self._bulk = dialect, bulk
        self._element, self._key = cache(self._write), cache(self._write_key)
        self._sources = cache(_sources)

    def value(self, node: Node, at: int = 0) -> str:
        """Write one of a node's values, in a form that any operator can take."""
        return self._element(node, at if node.width > 1 else 0)

    def limited(self, text: str) -> str:
        self._check_size(len(text))
        return text

    def _check_size(self, size: int) -> None:
        if size > MOST_CHARACTERS:
            raise ValueError(
                f"This model's SQL would be over the limit of {MOST_CHARACTERS:,} characters, "
                f"because of {self._bulk}. Use to_onnx(), or make that smaller: a network's "
                "distil() gives a formula, and lump() pools rare levels."
            )

    def _write(self, node: Node, at: int) -> str:
        if node.op in _OPERATORS:
            return self.chain(_OPERATORS[node.op], self._operands(node, at))
        if node.op in _FUNCTIONS:
            return self.limited(f"{_FUNCTIONS[node.op]}({', '.join(self._operands(node, at))})")
        return self.limited(getattr(self, f"_{node.op}")(node, at))

    def _operands(self, node: Node, at: int) -> list[str]:
        texts, size = [], 0
        for each in node.args:
            texts.append(self.value(each, at))
            self._check_size(size := size + len(texts[-1]))
        if node.op == "sum":
            return [text for text in texts if text != self._number(0.0)]
        return texts

    def chain(self, operator: str, texts: Sequence[str]) -> str:
        self._check_size(sum(map(len, texts)))
        if len(texts) > _MOST_IN_A_CHAIN:
            starts = range(0, len(texts), _MOST_IN_A_CHAIN)
            groups = [self.chain(operator, texts[at : at + _MOST_IN_A_CHAIN]) for at in starts]
            return self.chain(operator, groups)
        if len(texts) < 2:
            return texts[0] if texts else self._number(0.0)
        gap = "\n  " if len(texts) > 2 else " "
        return f"({f'{gap}{operator} '.join(texts)})"

    def _spelt(self, expression: exp.Expression) -> str:
        return expression.sql(self._dialect)

    def _cast(self, text: str, to: str = "DOUBLE") -> str:
        return self._spelt(exp.Cast(this=exp.var(text), to=exp.DataType.build(to)))

    def _number(self, value: float) -> str:
        """A plain decimal would be computed with in decimal arithmetic."""
        if math.isnan(value):
            return self._cast("NULL")
        if math.isinf(value):
            if self._dialect == "sqlite":
                return "9e999" if value > 0 else "(-9e999)"
            return self._cast("'Infinity'" if value > 0 else "'-Infinity'")
        text = repr(float(value) + 0.0)
        text += "::float8" if self._dialect == "postgres" else "e0" * ("e" not in text)
        return f"({text})" if value < 0 else text

    def _literal(self, value: float | np.bool_) -> str:
        return str(value).upper() if isinstance(value, np.bool_) else self._number(value)

    def _write_key(self, key: Key) -> str:
        if isinstance(key, str) and "\0" in key:
            raise ValueError(f"The level {key!r} holds a null character, which SQL cannot.")
        return self._number(key) if isinstance(key, float) else self._spelt(exp.convert(key))

    def name(self, source: Input) -> str:
        """SQLite takes an unknown name in double quotes for text, but refuses one in backticks."""
        quoting = "mysql" if self._dialect == "sqlite" else self._dialect
        return exp.column(source.name, quoted=True).sql(quoting)

    def _bounded(self, function: str, a: str, b: str) -> str:
        names = {"max": "GREATEST", "min": "LEAST"}
        return f"{function.upper() if self._dialect == 'sqlite' else names[function]}({a}, {b})"

    def _clamped(self, x: str, low: float, high: float) -> str:
        return self._bounded("min", self._bounded("max", x, self._number(low)), self._number(high))

    def _input(self, node: Node, at: int) -> str:
        name, kind = self.name(node.data), node.data.kind
        if kind == "date" or (kind == "duration" and self._dialect != "sqlite"):
            return f"({self._cast(_SECONDS[self._dialect].format(name))} / 86400)"
        if kind == "text":
            return self._cast(name, "TEXT")
        return self._cast(self._cast(name, "INT") if kind == "flag" else name)

    def _constant(self, node: Node, at: int) -> str:
        return self._literal(node.data[at])

    def _same(self, node: Node, at: int) -> str:
        return self.value(node.args[0], at)

    def _neg(self, node: Node, at: int) -> str:
        return f"(-{self._same(node, at)})"

    def _not(self, node: Node, at: int) -> str:
        return f"({self._same(node, at)} IS NOT TRUE)"

    def _max(self, node: Node, at: int) -> str:
        return self._bounded(node.op, *self._operands(node, at))

    _min = _max

    def _exp(self, node: Node, at: int) -> str:
        x = self._clamped(self._same(node, at), *_EXP_RANGE)
        return f"EXP(NULLIF({x}, {self._number(_EXP_RANGE[1])}))"

    def _logistic(self, node: Node, at: int) -> str:
        return f"(1 / (1 + EXP(-{self._clamped(self._same(node, at), *_LOGISTIC_RANGE)})))"

    def _softmax(self, node: Node, at: int) -> str:
        own, *others = (self.value(node.args[0], (at + k) % node.width) for k in range(node.width))
        self._check_size(len(own) * len(others))
        odds = [f"EXP({self._clamped(f'{each} - {own}', *_LOGISTIC_RANGE)})" for each in others]
        return f"(1 / {self.chain('+', ['1', *odds])})"

    def _where(self, node: Node, at: int) -> str:
        return "CASE WHEN {} THEN {} ELSE {} END".format(*self._operands(node, at))

    def _present(self, node: Node, at: int) -> str:
        return self._is_present(node.args[0], at)

    def _is_present(self, x: Node, at: int = 0) -> str:
        if x.op == "input" and x.data.kind != "number":
            return f"({self.name(x.data)} IS NOT NULL)"
        return f"({self.value(x, at)} <= {self._number(math.inf)})"  # NaN sorts above infinity

    def _finite(self, node: Node, at: int) -> str:
        return f"(ABS({self._same(node, at)}) < {self._number(1e308)})"

    def _stack(self, node: Node, at: int) -> str:
        starts = np.cumsum([0, *(part.width for part in node.args)])
        which = int(np.searchsorted(starts, at, "right")) - 1
        return self.value(node.args[which], at - int(starts[which]))

    def _matmul(self, node: Node, at: int) -> str:
        weights, terms, size = node.data[:, at], [], 0
        for k in np.flatnonzero(weights).tolist():
            x = self.value(node.args[0], k)
            terms.append(x if weights[k] == 1 else f"{self._number(weights[k])} * {x}")
            self._check_size(size := size + len(x))
        return f"({terms[0]})" if len(terms) == 1 else self.chain("+", terms)

    def _piecewise(self, node: Node, at: int) -> str:
        x, (edges, origins, coefs) = self.value(node.args[0]), node.data
        self._check_size(len(x) * len(origins))
        pieces = [self._polynomial(x, *each) for each in zip(origins, coefs[..., at], strict=True)]
        return self._by_interval(x, edges, False, pieces)

    def _polynomial(self, x: str, origin: float, coefs: Floats) -> str:
        first, *rest = np.trim_zeros(coefs, "f").tolist() or [0.0]
        text, step = self._number(first), f"({x} - {self._number(origin)})"
        for each in rest:
            text = f"({text} * {step} + {self._number(each)})"
        return text

    def _by_interval(self, x: str, edges: Floats, right: bool, results: Sequence[str]) -> str:
        """Of neighbours with one result, only the last needs a test."""
        self._check_size(len(x) * len(edges))
        tests = (f"{x} {'<=' if right else '<'} {self._number(edge)}" for edge in edges)
        triples = zip(tests, results, results[1:], strict=False)
        return _case("", [(test, own) for test, own, after in triples if own != after], results[-1])

    def _take(self, node: Node, at: int) -> str:
        values = node.data[:, at]
        differing = np.flatnonzero(values != values[-1]).tolist()
        self._check_size(len(differing) * (3 if node.is_condition else _SHORTEST_BRANCH))
        results = {k: self._literal(values[k]) for k in differing}
        return self._by_code(node.args[0], results, self._literal(values[-1]))

    def _by_code(self, code: Node, results: Mapping[int, str], default: str) -> str:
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
                first, second = (self._by_code(each, results, default) for each in code.args[1:])
                return _case("", [(self.value(code.args[0]), first)], second)
            case "interval":
                edges, right = code.data
                texts = [results.get(k, default) for k in range(len(edges) + 1)]
                return self._by_interval(self.value(code.args[0]), edges, right, texts)
            case "cell":
                return self._by_cell(code.args, code.data, *_with_last(results, default, code.data))
        return self._by_key(code.args[0], code.data, *_with_last(results, default, code.data))

    def _by_cell(
        self, codes: Sequence[Node], cells: Indices, results: Mapping[int, str], default: str
    ) -> str:
        within: dict[int, dict[int, str]] = defaultdict(dict)
        for row, text in results.items():
            within[int(cells[row, 0])][row] = text
        inner = {
            level: self._by_cell(codes[1:], cells[:, 1:], own, default)
            if len(codes) > 1
            else next(iter(own.values()))
            for level, own in within.items()
        }
        return self.limited(self._by_code(codes[0], inner, default))

    def _by_key(
        self, x: Node, keys: Sequence[Key], results: Mapping[int, str], default: str
    ) -> str:
        by_key = {keys[k]: text for k, text in results.items()}
        if_missing = by_key.pop(None, default)
        is_whole = all(isinstance(key, int) for key in by_key)
        is_raw = is_whole and x.op == "input" and x.data.kind == "number"
        subject = self.name(x.data) if is_raw else self.value(x)  # a cast would round long labels
        if default == "FALSE" and set(by_key.values()) == {"TRUE"}:
            text = f"({subject} IN ({', '.join(map(self._key, by_key))}))"
        else:
            text = _case(f"{subject} ", [(self._key(k), v) for k, v in by_key.items()], default)
        return (
            text if if_missing == default else _case("", [(self._is_present(x), text)], if_missing)
        )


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


def _sources(code: Node) -> dict[int, list[int]]:
    """List the rows of a table of codes that hold each code."""
    rows: dict[int, list[int]] = defaultdict(list)
    for row, value in enumerate(code.data[:, 0].astype(np.int64).tolist()):
        rows[value].append(row)
    return rows
