"""Random effects as lme4 writes them: ``(1 + x | g)``."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from glmnet_bridge.formula.syntax.operators import QUOTED, Factors, Token, error_at


class RandomCall(NamedTuple):
    """Terms whose coefficients vary by the crossing of some `groups`. The intercept is ``()``."""

    name: str
    terms: tuple[Factors, ...]
    groups: Factors
    correlated: bool = True
    absorbed: bool = False  # so they are fixed effects, with no variance
    conditional: bool = False  # absorbed effects that are conditioned away, and never estimated
    beside_intercept: bool = False  # absorbed effects that leave the intercept, as thresholds need
    predictor: int = 0  # the linear predictor that it enters
    baseline: bool = False  # conditional effects that are baseline hazards; there may be no groups

    @property
    def grouping(self) -> str:
        return ":".join(self.groups)


class Bar(NamedTuple):
    """The text on each side of a '|' or a '||', and the token that stands for it all."""

    token: Token
    left: str
    right: str
    correlated: bool


def with_bars(formula: str, tokens: Sequence[Token]) -> tuple[list[Token], list[Bar]]:
    """Make one token of each bracket that holds a bar outside any call."""
    kept: list[Token] = []
    opened: list[int] = []
    bars: list[Bar] = []
    for token in tokens:
        kept.append(token)
        if token.kind == "(":
            opened.append(len(kept) - 1)
        elif token.kind == ")" and opened:
            start = kept[first := opened.pop()].start
            if (bar := _bar(formula, start, token.stop)) is not None:
                kept[first:] = [bar.token]
                bars.append(bar)
    return kept, bars


def _bar(formula: str, start: int, stop: int) -> Bar | None:
    inside = formula[start + 1 : stop - 1]
    if not (spans := list(_outer_bars(inside))):
        return None
    left = inside[: spans[0][0]].strip()
    right = inside[spans[0][1] :].strip()
    if len(spans) > 1 or not (left and right):
        message = "A random effect has terms, one bar and a grouping, as in (1 + x | g)."
        raise error_at(formula, start, stop, f"{message} For a logical or, write I(a | b).")
    token = Token("random", formula[start:stop], start, stop)
    return Bar(token, left, right, spans[0][1] - spans[0][0] == 1)


def _outer_bars(text: str) -> Iterator[tuple[int, int]]:
    depth = 0
    for piece in re.finditer(rf"{QUOTED}|[][(){{}}]|\|\|?", text):
        depth += (piece[0] in "([{") - (piece[0] in ")]}")
        if piece[0][0] == "|" and not depth:
            yield piece.span()
