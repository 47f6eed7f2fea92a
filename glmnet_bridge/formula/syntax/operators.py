"""The formula's own operators: from text to lists of terms.

The grammar is patsy's. Its parser recurses once for each ``+`` and copies the terms each time,
so it cannot take thousands of them; this one is linear. From the loosest operator to the tightest:

    sum          product + product - product    '-' removes terms
    product      a * b = a + b + a:b,  a / b = a + a:b
    interaction  a:b
    power        (a + b + c)**2                 interactions up to that order
    operand      code, '.', 0, 1 or (sum)
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from itertools import pairwise
from typing import NamedTuple, NoReturn

from glmnet_bridge.errors import FormulaError, suggestion

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`"""
_PIECE = re.compile(QUOTED + r"|[^\W\d]\w*|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\*\*|//|\S")
_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_OPERATORS = frozenset(["~", "+", "-", "*", "/", ":", "**", ")"])
MOST_TERMS = 200_000  # as many as any model can fit
_MOST_PAIRS = 2_000_000
_DEEPEST = 100

Factors = tuple[str, ...]


class Token(NamedTuple):
    """An operator (its own kind), or a "number", "dot", "code" or the "end"."""

    kind: str
    text: str
    start: int
    stop: int


def error_at(formula: str, start: int, stop: int, message: str) -> FormulaError:
    """Make an error that points at a stretch of the formula."""
    left = max(start - 40, 0)
    right = min(stop + 40, start + 120)
    before = ("..." if left else "") + formula[left:start]
    shown = re.sub(r"\s", " ", before + formula[start:right]) + "..." * (right < len(formula))
    carets = "^" * max(min(stop, right) - start, 1)
    return FormulaError(f"{message}\n    {shown}\n    {' ' * len(before)}{carets}")


def tokenise(formula: str) -> list[Token]:
    """Cut a formula at its operators, leaving the Python code between them whole."""
    tokens: list[Token] = []
    start = -1
    stop = 0
    depth = 0

    def end_code() -> None:
        text = formula[start:stop]
        kind = "dot" if text == "." else "number" if _NUMBER.fullmatch(text) else "code"
        tokens.append(Token(kind, text, start, stop))

    for match in _PIECE.finditer(formula):
        piece = match.group()
        if piece in ("'", '"', "`"):
            raise error_at(formula, *match.span(), "This quotation mark is never closed.")
        if piece == "#":
            raise error_at(formula, *match.span(), "Put a name that holds '#' in `backticks`.")
        if depth == 0 and (piece in _OPERATORS or (piece == "(" and start < 0)):
            if start >= 0:
                end_code()
            tokens.append(Token(piece, piece, *match.span()))
            start = -1
            continue
        start = match.start() if start < 0 else start
        stop = match.end()
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if depth < 0:
            raise error_at(formula, *match.span(), "This bracket was never opened.")
    if depth:
        raise error_at(formula, start, stop, "A bracket here is never closed.")
    if start >= 0:
        end_code()
    return [*tokens, Token("end", "", len(formula), len(formula))]


class TermList(NamedTuple):
    """Terms in order of appearance, and whether an intercept was asked for, refused or neither."""

    terms: dict[frozenset[str], Factors]
    intercept: bool | None = None


def _distinct(terms: Iterable[Factors]) -> TermList:
    by_factors: dict[frozenset[str], Factors] = {}
    for term in terms:
        by_factors.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
    return TermList(by_factors)


def _count_unshared(terms: Collection[frozenset[str]], earlier: set[str]) -> int:
    """Count the terms that have none of the `earlier` factors, and then add theirs to those.

    Crossing such terms with earlier ones never repeats a term, which bounds an expansion.
    """
    count = sum(map(earlier.isdisjoint, terms))
    earlier.update(*terms)
    return count


def _least_terms_in_power(base: TermList, order: int) -> int:
    """Count the choices of up to `order` terms that share no factor, till there are too many."""
    earlier: set[str] = set()
    unshared = sum(_count_unshared([term], earlier) for term in base.terms)
    count = 0
    for size in range(1, min(order, unshared) + 1):
        count += math.comb(unshared, size)
        if count > MOST_TERMS:
            break
    return count


class Parser:
    """Expands one side of a formula.

    `names` gives the factor that each piece of code means. '.' stands for the columns in `dot`,
    having left out those `taken`, which it does no harm to remove again. An expansion is refused
    as soon as it is known to pass `most_terms`.
    """

    def __init__(
        self,
        formula: str,
        tokens: Sequence[Token],
        names: Mapping[str, str],
        dot: Sequence[str] = (),
        taken: Set[str] = frozenset(),
        most_terms: int = MOST_TERMS,
    ) -> None:
        self._formula = formula
        self._tokens = tokens
        self._names = names
        self._dot = dot
        self._taken = taken
        self._at = 0
        self._depth = 0
        removes = any(a.kind == "-" and b.kind != "number" for a, b in pairwise(tokens))
        self._most_terms = MOST_TERMS if removes else most_terms  # '-' may bring it back under

    def parse(self) -> TermList:
        result = self._sum()
        if self._at < len(self._tokens) - 1:
            token = self._tokens[self._at]
            if token.kind == ")":
                self._fail(token, "This bracket was never opened.")
            self._fail(token, "An operator such as '+' is missing before this.")
        return result

    def _fail(self, token: Token, message: str) -> NoReturn:
        raise error_at(self._formula, token.start, token.stop, message)

    def _check_count(self, count: int, operator: Token) -> None:
        if count > self._most_terms:
            self._fail(
                operator,
                f"This expands to at least {min(count, 10**12):,} terms, over the limit of "
                f"{self._most_terms:,}. Cross fewer terms, or only to a lower order, as in "
                "(a + b + c)**2.",
            )

    def _accept(self, *kinds: str) -> Token | None:
        token = self._tokens[self._at]
        if token.kind not in kinds:
            return None
        self._at += 1
        return token

    def _sum(self) -> TermList:
        terms: dict[frozenset[str], Factors] = {}
        intercept = None
        while True:
            sign = None
            negative = False
            while token := self._accept("+", "-"):
                sign = token
                negative = negative != (token.kind == "-")
            summand = self._product()
            if summand.intercept is not None:
                intercept = summand.intercept != negative
            for key, term in summand.terms.items():
                if not (sign and negative):
                    terms.setdefault(key, term)
                elif terms.pop(key, None) is None and key.isdisjoint(self._taken):
                    name = ":".join(term)
                    hint = suggestion(name, map(":".join, terms.values()))
                    self._fail(
                        sign,
                        f"'-' removes a term, and {name!r} is not among the terms before it.{hint} "
                        f"To subtract, write I(... - {name}).",
                    )
            if sign and len(summand.terms) > 1:
                self._check_count(len(terms), sign)
            if self._tokens[self._at].kind not in ("+", "-"):
                return TermList(terms, intercept)

    def _product(self) -> TermList:
        token = self._tokens[self._at]
        if token.kind == "code" and self._tokens[self._at + 1].kind == "+":
            self._at += 1  # a short cut, for sums of thousands of columns
            name = self._names[token.text]
            return TermList({frozenset([name]): (name,)})
        left, rest = self._chain(self._interaction, "*", "/")
        for operator, right in rest:
            if operator.kind == "*":
                added = [*right.terms.values(), *self._cross(left, right, operator).terms.values()]
            else:
                whole = _distinct([tuple(name for term in left.terms.values() for name in term)])
                whole = whole._replace(intercept=left.intercept)
                added = list(self._cross(whole, right, operator).terms.values())
            left = _distinct([*left.terms.values(), *added])
            self._check_count(len(left.terms), operator)
        return left

    def _interaction(self) -> TermList:
        left, rest = self._chain(self._power, ":")
        for operator, right in rest:
            left = self._cross(left, right, operator)
        return left

    def _chain(
        self, read: Callable[[], TermList], *kinds: str
    ) -> tuple[TermList, list[tuple[Token, TermList]]]:
        """Read an operand and those that follow it, counting the expansion before it is made."""
        first = read()
        rest = []
        count = len(first.terms)  # a lower bound on the terms so far
        earlier = set[str]().union(*first.terms)
        while operator := self._accept(*kinds):
            rest.append((operator, operand := read()))
            new = _count_unshared(operand.terms, earlier)
            crossed = count * new
            kept = count + new
            count = {":": crossed, "/": kept, "*": kept + crossed}[operator.kind]
            self._check_count(count, operator)
        return first, rest

    def _cross(self, left: TermList, right: TermList, operator: Token) -> TermList:
        if left.intercept or right.intercept or not (left.terms and right.terms):
            self._fail(operator, "0 and 1 cannot interact. For arithmetic, wrap the term in I().")
        if len(left.terms) == 1 and left.terms.keys() == right.terms.keys():
            name = ":".join(*left.terms.values())
            self._fail(operator, f"A term crossed with itself is unchanged. Write I({name}**2).")
        if (pairs := len(left.terms) * len(right.terms)) > _MOST_PAIRS:
            self._fail(
                operator,
                f"This crosses {pairs:,} pairs of terms, over the limit of {_MOST_PAIRS:,}. "
                "Cross fewer terms.",
            )
        crossed: dict[frozenset[str], Factors] = {}
        for left_key, a in left.terms.items():
            for right_key, b in right.terms.items():
                if (key := left_key | right_key) not in crossed:
                    crossed[key] = tuple(dict.fromkeys(a + b))
            self._check_count(len(crossed), operator)
        return TermList(crossed)

    def _power(self) -> TermList:
        is_dot = self._tokens[self._at].kind == "dot"
        base = self._operand()
        while operator := self._accept("**"):
            exponent = self._tokens[self._at]
            if len(base.terms) == 1 and not is_dot:
                name = ":".join(*base.terms.values())
                power = exponent.text if exponent.kind in ("number", "code") else "..."
                self._fail(
                    operator,
                    f"Outside I(), '**' crosses terms, and would leave {name} as it is. "
                    f"For a power, write I({name}**{power}).",
                )
            if not (exponent.text.isdecimal() and int(exponent.text) > 0) or base.intercept:
                self._fail(operator, "'**' needs terms and a positive whole number: (a + b)**2.")
            self._at += 1
            self._check_count(_least_terms_in_power(base, int(exponent.text)), operator)
            terms = dict(base.terms)
            crossed = base
            for _ in range(1, min(int(exponent.text), len(base.terms))):
                crossed = self._cross(base, crossed, operator)
                for key, term in crossed.terms.items():
                    terms.setdefault(key, term)
            base = TermList(terms)
        return base

    def _operand(self) -> TermList:
        token = self._accept("code", "dot", "number", "(")
        if token is None:
            self._fail(self._tokens[self._at], "A term is missing here.")
        if token.kind == "code":
            return _distinct([(self._names[token.text],)])
        if token.kind == "dot":
            return _distinct((name,) for name in self._dot)
        if token.kind == "number":
            if token.text not in ("0", "1"):
                self._fail(
                    token,
                    "The only numbers that are terms are 0 and 1. Wrap arithmetic in I(), "
                    "and put a column with such a name in `backticks`.",
                )
            return TermList({}, token.text == "1")
        self._depth += 1
        if self._depth > _DEEPEST:
            self._fail(token, f"Brackets are nested more than {_DEEPEST} deep.")
        inside = self._sum()
        self._depth -= 1
        if not self._accept(")"):
            self._fail(token, "This bracket is never closed.")
        return inside
