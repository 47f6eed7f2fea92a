"""A formula read against the names of a table's columns, before any value is looked at."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.syntax.expressions import (
    Expression,
    Uses,
    bare_column,
    read_expression,
    smooth_arguments,
)
from glmnet_bridge.formula.syntax.idioms import explain_syntax
from glmnet_bridge.formula.syntax.operators import (
    MOST_TERMS,
    Factors,
    Parser,
    TermList,
    Token,
    error_at,
    tokenise,
)
from glmnet_bridge.formula.syntax.predictors import FurtherPredictor
from glmnet_bridge.formula.syntax.random_calls import Bar, RandomCall, with_bars
from glmnet_bridge.formula.syntax.smooth_calls import SmoothCall


@dataclass(frozen=True, eq=False)
class Plan:
    """What a formula asks for. The `smooths` are not among its `terms`, but read its `factors`.

    Their options are still to be read from `smooth_code`, once the caller's variables are known.
    """

    formula: str
    response: tuple[Expression, ...]
    factors: tuple[Expression, ...]
    offsets: tuple[Expression, ...]
    terms: tuple[Factors, ...]  # the intercept is the empty term
    uses: Uses = field(default_factory=lambda: Uses(set(), set(), set()))
    smooths: tuple[SmoothCall, ...] = ()
    smooth_code: tuple[Expression, ...] = ()
    random: tuple[RandomCall, ...] = ()  # whose terms read the factors too
    groups: tuple[Expression, ...] = ()
    further: tuple[FurtherPredictor, ...] = ()  # whose terms read the factors too

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return self.response + self.factors + self.offsets + self.smooth_code + self.groups

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return columns_of(self.expressions)

    @cached_property
    def computed_factors(self) -> tuple[Expression, ...]:
        """The factors that are more than the name of a column."""
        return tuple(f for f in self.factors if not f.bare or f.wrapper or f.name != f.columns[0])

    @cached_property
    def codes(self) -> frozenset[str]:
        """Every piece of code in the formula."""
        return frozenset(
            text for each in self.expressions for text in (each.code, each.options) if text
        )

    @cached_property
    def without_columns(self) -> tuple[Expression, ...]:
        return tuple(each for each in self.expressions if not each.columns)

    @cached_property
    def factor_columns(self) -> frozenset[str]:
        """The columns that stand alone inside C() or lump()."""
        coded = (f for f in self.computed_factors if f.lumps or (f.bare and f.wrapper == "C"))
        return frozenset(f.columns[0] for f in coded)

    def error_at(self, name: str, message: str) -> FormulaError:
        """Make an error that points at the first use of a name."""
        found = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self.formula)
        return error_at(self.formula, *found.span(), message) if found else FormulaError(message)


def columns_of(expressions: tuple[Expression, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for each in expressions for name in each.columns))


def _sides(formula: str) -> tuple[list[Token], list[Token]]:
    """Return the tokens of each side, each with a closing token."""
    tokens = tokenise(formula)
    tildes = [at for at, token in enumerate(tokens) if token.kind == "~"]
    if not tildes or tildes[0] == 0:
        raise error_at(formula, 0, 0, "A formula needs a response and a '~', as in 'y ~ x1 + x2'.")
    if len(tildes) > 1:
        extra = tokens[tildes[1]]
        raise error_at(formula, extra.start, extra.stop, "A formula has only one '~'.")
    return tokens[: tildes[0] + 1], tokens[tildes[0] + 1 :]


def response_text(formula: str) -> str:
    return formula[: _sides(formula)[0][-1].start].strip()


class _Factors:
    """The distinct factors of a formula. Of two spellings of one factor, the first names it."""

    def __init__(self, formula: str, columns: tuple[str, ...], smooths: bool) -> None:
        self._formula = formula
        self._columns = dict.fromkeys(columns)
        self._smooths = smooths
        self._by_meaning: dict[object, Expression] = {}
        self.by_name: dict[str, Expression] = {}
        self.names: dict[str, str] = {}
        self.uses = Uses(set(), set(), set())

    def add(self, expression: Expression) -> Expression:
        expression = self._by_meaning.setdefault(expression[1:], expression)
        if self.by_name.setdefault(expression.name, expression) != expression:
            raise FormulaError(f"{expression.name!r} is both a column and a term. Rename it.")
        return expression

    def named(self, terms: Iterable[Factors]) -> tuple[Expression, ...]:
        """Return the distinct factors of some terms, in order of appearance."""
        return tuple({name: self.by_name[name] for term in terms for name in term}.values())

    def read(self, tokens: list[Token]) -> tuple[Expression, ...]:
        """Add the factor that each piece of code stands for, and return them."""
        factors = []
        for token in tokens:
            if token.kind == "code" and not token.text.startswith("^"):
                try:
                    expression = read_expression(
                        token.text, self._columns, self.uses, self._smooths
                    )
                except FormulaError as error:
                    raise error_at(self._formula, token.start, token.stop, str(error)) from None
                except RecursionError:
                    message = "This term is too long. Compute it as a column of the data."
                    raise error_at(self._formula, token.start, token.stop, message) from None
                factors.append(self.add(expression))
                self.names[token.text] = factors[-1].name
            elif token.kind == "code":
                message = "Write (a + b)**2 for interactions, or I((a + b)**2) for a power."
                raise error_at(self._formula, token.start, token.stop, message)
        return tuple(factors)

    def random_calls(self, bar: Bar) -> list[RandomCall]:
        """Add the factors on each side of a bar, and return a call for each of its groupings."""
        left = self._side(bar, bar.left)
        right = self._side(bar, bar.right)
        terms = (*[()] * (left.intercept is not False), *left.terms.values())
        if not terms or not right.terms or right.intercept is not None:
            message = "A random effect needs terms on the left and a grouping on the right."
            raise error_at(self._formula, bar.token.start, bar.token.stop, message)
        text = " ".join(bar.left.split())
        mark = "|" if bar.correlated else "||"
        return [
            RandomCall(f"({text} {mark} {':'.join(groups)})", terms, groups, bar.correlated)
            for groups in right.terms.values()
        ]

    def _side(self, bar: Bar, text: str) -> TermList:
        start = self._formula.index(text, bar.token.start)
        shifted = ((t, t.start + start, t.stop + start) for t in tokenise(text))
        tokens = [token._replace(start=first, stop=last) for token, first, last in shifted]
        if any(each.wrapper in ("s", "offset") for each in self.read(tokens)) or text == ".":
            message = "A random effect cannot hold s(), offset() or '.'."
            raise error_at(self._formula, bar.token.start, bar.token.stop, message)
        return Parser(self._formula, tokens, self.names).parse()

    def take_apart(self, smooth: Expression) -> SmoothCall:
        """Add the factors that a smooth reads."""
        inputs, by = smooth_arguments(smooth, self._columns, self.uses)
        names = tuple(self.add(each).name for each in inputs)
        call = SmoothCall(smooth.name, names, None if by is None else self.add(by).name)
        if len(set(call.factors)) < len(call.factors):
            raise FormulaError(f"{smooth.name} reads one variable twice.")
        return call


def _check_response(formula: str, tokens: list[Token], response: tuple[Expression, ...]) -> None:
    kinds = [token.kind for token in tokens[:-1] if token.kind not in ("(", ")")]
    distinct = {part for part in response if part.wrapper not in ("offset", "s")}
    if kinds != ["code", *["+", "code"] * (len(kinds) // 2)] or len(distinct) < len(response):
        message = (
            "The response is one term, or counts as in 'successes + failures'. Wrap arithmetic in "
            "I(), and put a name that holds symbols in `backticks`."
        )
        raise error_at(formula, tokens[0].start, tokens[-2].stop, message)


def _check_terms(
    terms: list[Factors], by_name: dict[str, Expression], response: tuple[Expression, ...]
) -> None:
    for term in terms:
        for name in term:
            if by_name[name].wrapper == "offset":
                raise FormulaError(f"{name} cannot be part of the interaction {':'.join(term)}.")
            if by_name[name].wrapper == "s" and len(term) > 1:
                raise FormulaError(
                    f"{name} cannot be part of the interaction {':'.join(term)}. Write "
                    "g + s(x, by=g) for a curve in each group, or s(x, z) for a surface."
                )
            if by_name[name] in response:
                raise FormulaError(f"The response {name!r} is also on the right of the '~'.")


def _plain_sum(formula: str, columns: tuple[str, ...], reserved: tuple[str, ...]) -> Plan | None:
    """Read ``y ~ a + b + ...`` or ``y ~ .`` of bare columns, which may be many thousands."""
    left, _, right = map(str.strip, formula.partition("~"))
    if right == ".":
        names = [name for name in columns if name != left and name not in reserved]
    else:
        names = list(map(str.strip, right.split("+")))
    used = {left, *names}
    distinct = len(used) > len(names)
    if not (distinct and used.issubset(columns) and all(map(str.isidentifier, used))):
        return None
    factors = tuple(map(bare_column, names))
    return Plan(formula, (bare_column(left),), factors, (), ((), *zip(names, strict=True)))


@lru_cache(maxsize=128)
def make_plan(
    formula: str,
    columns: tuple[str, ...],
    reserved: tuple[str, ...],
    most_terms: int = MOST_TERMS,
    smooths: bool = True,
) -> Plan:
    """Read a formula. '.' stands for the columns not in the response, an offset or `reserved`.

    Unless `smooths`, s() is the caller's own function.
    """
    try:
        return _plain_sum(formula, columns, reserved) or _parse(
            formula, columns, reserved, most_terms, smooths
        )
    except FormulaError as error:
        raise explain_syntax(formula, columns) or error from None


def _parse(
    formula: str,
    columns: tuple[str, ...],
    reserved: tuple[str, ...],
    most_terms: int,
    smooths: bool,
) -> Plan:
    left, right = _sides(formula)
    right, bars = with_bars(formula, right)
    known = _Factors(formula, columns, smooths)
    response = known.read(left)
    _check_response(formula, left, response)
    Parser(formula, left, known.names).parse()  # for its check of the brackets

    # Expand the operators. Offsets, smooths and bars pass through as if they were plain factors.
    offsets = tuple(factor for factor in known.read(right) if factor.wrapper == "offset")
    calls_of_bars = {bar.token.text: known.random_calls(bar) for bar in bars}
    known.names |= {text: text for text in calls_of_bars}
    right = [token._replace(kind="code") if token.kind == "random" else token for token in right]
    in_dot = []
    not_in_dot = set()
    if any(token.kind == "dot" for token in right):
        groups = known.named(call.groups for calls in calls_of_bars.values() for call in calls)
        not_in_dot = {*reserved, *columns_of(response + offsets + groups)}
        in_dot = [known.add(bare_column(name)).name for name in columns if name not in not_in_dot]
    parsed = Parser(formula, right, known.names, in_dot, not_in_dot, most_terms).parse()

    # Take each of those kinds out again, which leaves the parametric terms.
    offsets = tuple(
        offset for offset in dict.fromkeys(offsets) if frozenset([offset.name]) in parsed.terms
    )
    offset_terms = {(offset.name,) for offset in offsets}
    terms = [term for term in parsed.terms.values() if term not in offset_terms]
    if parsed.intercept is not False:
        terms.insert(0, ())
    terms, random = _without_random(terms, calls_of_bars)
    is_published_score = bool(offsets) and not random
    if not (terms or is_published_score):
        raise FormulaError("The formula leaves nothing to estimate. Add a term or the intercept.")
    _check_terms(terms, known.by_name, response)
    smooth_code = tuple(factor for factor in known.named(terms) if factor.wrapper == "s")
    smooth_calls = tuple(map(known.take_apart, smooth_code))
    terms = [term for term in terms if not term or known.by_name[term[0]].wrapper != "s"]

    groupings = [call.groups for call in random]
    random_slopes = [term for call in random for term in call.terms]
    every_term = [*terms, *(call.factors for call in smooth_calls), *random_slopes]
    _check_terms([(), *groupings], known.by_name, response)
    _check_terms(every_term, known.by_name, response)
    return Plan(
        formula,
        response,
        factors=known.named(every_term),
        offsets=offsets,
        terms=tuple(terms),
        uses=known.uses,
        smooths=smooth_calls,
        smooth_code=smooth_code,
        random=random,
        groups=known.named(groupings),
    )


def _without_random(
    terms: list[Factors], random: dict[str, list[RandomCall]]
) -> tuple[list[Factors], tuple[RandomCall, ...]]:
    calls: dict[object, RandomCall] = {}
    for term in terms:
        if not random.keys().isdisjoint(term) and len(term) > 1:
            raise FormulaError(
                f"A random effect cannot be part of the interaction {':'.join(term)}. For a slope "
                "that varies by group, write (x | g)."
            )
        for call in random.get("".join(term), ()):
            calls.setdefault((frozenset(call.terms), frozenset(call.groups), call.correlated), call)
    return [term for term in terms if random.keys().isdisjoint(term)], tuple(calls.values())
