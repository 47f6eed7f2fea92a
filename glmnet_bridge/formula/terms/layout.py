"""Where each term's columns go, what they are called, and how they are made from factors.

As in patsy, a term is split into subterms, so that its columns span no more than earlier terms have
left. In a subterm each categorical factor is coded either in full, with a column for each level, or
by its contrast, with one fewer. In ``1 + a:b``, the interaction has two subterms: ``b`` by its
contrast, and ``a`` by its contrast times ``b`` in full.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Indices
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.formula import _patsy
from glmnet_bridge.formula.data.levels import label
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.wide import WithRuns
from glmnet_bridge.formula.syntax.operators import Factors
from glmnet_bridge.formula.syntax.predictors import FurtherPredictor
from glmnet_bridge.formula.syntax.random_calls import RandomCall
from glmnet_bridge.formula.terms.blocks import Block, BlockValues
from glmnet_bridge.formula.terms.contrasts import Coding, Contrast
from glmnet_bridge.formula.terms.crossing import Crossing
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.formula.terms.smooths import Smooth, SmoothTerm
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn, DenseColumns, DenseRun
from glmnet_bridge.linalg.design import Design

_MOST_SLOPES = 12
_MOST_CROSSED = 10  # choosing the codings takes time exponential in this


class Term(NamedTuple):
    """A term's factors, by name, the positions of its coefficients, and their linear predictor."""

    factors: Factors
    positions: range
    predictor: int = 0


class RandomTerm(NamedTuple):
    """The columns of `slopes` within each of `n_levels`: all the levels of one, then the next."""

    call: RandomCall
    slopes: "Layout"
    start: int
    n_levels: int

    @property
    def positions(self) -> range:
        """Matched sets have no columns, since their effects are conditioned away."""
        n_columns = 0 if self.call.conditional else self.n_levels * len(self.slopes.column_names)
        return range(self.start, self.start + n_columns)


class Layout(NamedTuple):
    """The columns of every linear predictor, in one design.

    The parametric columns of each predictor come first, then the smooths', then the groupings'. A
    multinomial has one formula, whose columns enter the linear predictor of every class.

    Attributes
    ----------
    terms : dict
        The parametric terms and the smooths, by name.
    blocks : tuple
        How the parametric columns are made from the factors.
    written : tuple
        The main formula's terms as they were given, if that may be another order.
    compact : bool
        See `lay_out`.
    grouped : tuple
        The matched, absorbed and random groupings, in that order.
    further : tuple
        The linear predictors after the first that have columns of their own.
    """

    column_names: tuple[str, ...]
    terms: dict[str, Term]
    blocks: tuple[Block, ...]
    written: tuple[Factors, ...] = ()
    compact: bool = True
    smooths: tuple[SmoothTerm, ...] = ()
    grouped: tuple[RandomTerm, ...] = ()
    further: tuple[FurtherPredictor, ...] = ()

    @property
    def owners(self) -> Indices | None:
        """The linear predictor of each column, if they have their own."""
        if not self.further:
            return None
        owners = np.zeros(len(self.column_names), np.int64)
        for term in self.terms.values():
            owners[term.positions] = term.predictor
        for grouped in self.grouped:
            owners[grouped.start : grouped.positions.stop] = grouped.call.predictor
        return owners

    @property
    def intercepts(self) -> list[int]:
        """The position of each linear predictor's intercept, if it has one."""
        terms = self.terms.values() if self.further else itertools.islice(self.terms.values(), 1)
        return [term.positions.start for term in terms if not term.factors]

    @property
    def random(self) -> tuple[RandomTerm, ...]:
        return self.grouped and tuple(term for term in self.grouped if not term.call.absorbed)

    @property
    def absorbed(self) -> tuple[RandomTerm, ...]:
        """The groupings of ``absorb=``."""
        return self.grouped and tuple(
            term for term in self.grouped if term.call.absorbed and not term.call.conditional
        )

    @property
    def absorbs_intercept(self) -> bool:
        """Whether absorbed effects, matched sets or baseline hazards hold the first intercept."""
        return any(term.call.absorbed and not term.call.beside_intercept for term in self.grouped)

    @property
    def matched(self) -> RandomTerm | None:
        """The sets of a conditional logistic regression."""
        term = self.conditioned
        return None if term is None or term.call.baseline else term

    @property
    def baselines(self) -> RandomTerm | None:
        """The baseline hazards of a Cox model. Without strata() there is one, and no grouping."""
        term = self.conditioned
        return term if term is not None and term.call.baseline else None

    @property
    def strata(self) -> RandomTerm | None:
        """The `baselines`, if strata() gave them."""
        term = self.baselines
        return term if term is not None and term.call.groups else None

    @property
    def conditioned(self) -> RandomTerm | None:
        """The matched sets or baseline hazards, whose levels cancel from the likelihood."""
        for term in self.grouped:
            if term.call.conditional:
                return term
        return None

    @property
    def n_parametric(self) -> int:
        return self.smooths[0].start if self.smooths else self.n_fixed

    @property
    def n_fixed(self) -> int:
        return self.grouped[0].start if self.grouped else len(self.column_names)

    @property
    def planned_terms(self) -> tuple[Factors, ...]:
        """The parametric terms as `lay_out` took them, with any absorbed intercept."""
        own = (term.factors for term in self.parametric_terms.values() if not term.predictor)
        return ((), *own) if self.absorbs_intercept else tuple(own)

    @property
    def parametric_terms(self) -> dict[str, Term]:
        return dict(itertools.islice(self.terms.items(), len(self.terms) - len(self.smooths)))


class _CodedLevels(NamedTuple):
    labels: tuple[str, ...]
    contrast: Contrast


_Shapes = Mapping[str, int | _CodedLevels]  # a numeric factor's width, or a categorical's levels


def lay_out(
    terms: tuple[Factors, ...],
    factors: Mapping[str, Factor],
    max_columns: int,
    compact: bool = True,
    smooths: Sequence[Smooth] = (),
    further: Sequence[FurtherPredictor] = (),
) -> Layout:
    """Order, code and name the terms as patsy does, then further predictors', then any smooths.

    Unless `compact`, interactions keep a code for every cell. The columns are the same, but a saved
    model knows its training rows by their blocks, so it must be laid out as it was when fitted.
    """
    shape_of: dict[str, int | _CodedLevels] = {}
    lay: Callable[..., Layout] = _lay_out
    for name, factor in factors.items():
        if factor.levels is None:
            shape_of[name] = factor.width
        else:
            shape_of[name] = _CodedLevels(tuple(map(label, factor.levels)), factor.contrast)
        if factor.contrast.kind == "matrix":  # which cannot be a key of the cache
            lay = _lay_out.__wrapped__
    shapes = tuple(shape_of.items())
    layout = lay(terms, shapes, max_columns, compact)
    for predictor in further:
        alone = lay(predictor.terms, shapes, max_columns, compact)
        layout = _with_predictor(layout, predictor, alone)
    for smooth in smooths:
        layout = _with_smooth(layout, SmoothTerm.of(smooth, len(layout.column_names), factors))
    if terms and not layout.column_names:  # a published score has no terms
        raise DataError("The formula leaves nothing to estimate. Add a term or the intercept.")
    return layout


def with_random(
    layout: Layout,
    calls: Sequence[RandomCall],
    factors: Mapping[str, Factor],
    n_levels: Mapping[str, int],
) -> Layout:
    if any(call.absorbed and not call.beside_intercept for call in calls):
        layout = _without_intercept(layout)
    for call in calls:
        slope_factors = {name: factors[name] for term in call.terms for name in term}
        slopes = lay_out(call.terms, slope_factors, _MOST_SLOPES**2)
        if len(slopes.column_names) > _MOST_SLOPES:
            raise DataError(
                f"{call.name} has {len(slopes.column_names):,} effects for each group, over the "
                f"limit of {_MOST_SLOPES}. For a factor f, write (1 | {call.grouping}:f) instead."
            )
        if call.predictor:
            labelled = map(layout.further[call.predictor - 1].label, slopes.column_names)
            slopes = slopes._replace(column_names=tuple(labelled))
        term = RandomTerm(call, slopes, len(layout.column_names), n_levels[call.grouping])
        # They are shown by grouping and level, so they need no names of their slope_factors.
        names = (*layout.column_names, *[call.name] * len(term.positions))
        layout = layout._replace(column_names=names, grouped=(*layout.grouped, term))
    return layout


def _without_intercept(layout: Layout) -> Layout:
    """Leave the intercept to the absorbed effects, with factors still coded as if it were there."""
    terms = {
        name: term._replace(positions=range(term.positions.start - 1, term.positions.stop - 1))
        for name, term in layout.terms.items()
        if term.factors or term.predictor
    }
    blocks = tuple(block._replace(positions=block.positions - 1) for block in layout.blocks[1:])
    smooths = tuple(replace(term, start=term.start - 1) for term in layout.smooths)
    names = layout.column_names[1:]
    return layout._replace(column_names=names, terms=terms, blocks=blocks, smooths=smooths)


def grouping_key(name: str) -> str:
    """Name a grouping's codes among the factors' values."""
    return f"| {name}"


def _with_predictor(layout: Layout, predictor: FurtherPredictor, alone: Layout) -> Layout:
    """Append a further predictor's parametric columns, given their layout `alone`."""
    start = len(layout.column_names)
    number = len(layout.further) + 1
    names = tuple(map(predictor.label, alone.column_names))
    if taken := [name for name in names if name in layout.column_names]:
        raise DataError(f"Several coefficients would be named {listed(taken)}. Rename the column.")
    terms = {}
    for name, term in alone.terms.items():
        positions = range(start + term.positions.start, start + term.positions.stop)
        terms[predictor.label(name)] = Term(term.factors, positions, number)
    blocks = (block._replace(positions=block.positions + start) for block in alone.blocks)
    return layout._replace(
        column_names=layout.column_names + names,
        terms=layout.terms | terms,
        blocks=(*layout.blocks, *blocks),
        further=(*layout.further, predictor),
    )


def _with_smooth(layout: Layout, term: SmoothTerm) -> Layout:
    names = [f"{name}[{at}]" for name, curve in term.curves.items() for at in range(len(curve))]
    return layout._replace(
        column_names=(*layout.column_names, *names),
        terms=layout.terms
        | {term.call.name: Term(term.call.factors, term.positions, term.call.predictor)},
        smooths=(*layout.smooths, term),
    )


@lru_cache(maxsize=32)
def _lay_out(
    terms: tuple[Factors, ...],
    shape_items: tuple[tuple[str, int | _CodedLevels], ...],
    max_columns: int,
    compact: bool,
) -> Layout:
    shapes = dict(shape_items)
    numbers = [(name,) for name, shape in shape_items if shape == 1]
    if terms == ((), *numbers) and len(terms) <= max_columns and "Intercept" not in shapes:
        return _plain_layout(terms)
    plain = set(numbers)
    coded = list(_coded_terms(terms, shapes))
    widths = [
        1 if term in plain else sum(_width(subterm, shapes) for subterm in subterms)
        for term, subterms in coded
    ]
    check_widths([term for term, _ in coded], widths, max_columns)
    names: list[str] = []
    blocks: list[Block] = []
    placed = {}
    for term, subterms in coded:
        start = len(names)
        if term in plain:
            blocks.append(Block(start, ((term[0], None),)))
            names.append(term[0])
        else:
            for subterm in subterms:
                _add_subterm(subterm, shapes, names, blocks, compact)
        placed[":".join(term) or "Intercept"] = Term(term, range(start, len(names)))
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(
            f"Several coefficients would be named {listed(repeated)}. "
            "Rename the column, or give its levels one type."
        )
    return Layout(tuple(names), placed, tuple(blocks), terms, compact)


def _plain_layout(terms: tuple[Factors, ...]) -> Layout:
    """Lay out the intercept and single numeric columns, of which there may be many thousands."""
    names = ("Intercept", *(name for (name,) in terms[1:]))
    spans = map(range, itertools.count(), itertools.count(1))
    slopes = [Block(at, ((name, None),)) for at, name in enumerate(names[1:], 1)]
    placed = dict(zip(names, map(Term, terms, spans), strict=True))
    return Layout(names, placed, (Block(0, ()), *slopes))


def check_widths(terms: Sequence[Factors], widths: list[int], max_columns: int) -> None:
    """Refuse terms that have more than `max_columns` between them, and name the widest."""
    if sum(widths) > max_columns:
        widest = widths.index(max(widths))
        raise too_wide(":".join(terms[widest]), widths[widest], sum(widths), max_columns)


def too_wide(term: str, width: int, total: int, max_columns: int) -> DataError:
    cause = (
        f"{term!r} needs {width:,} of them. If it is a grouping, write (1 | g) for random effects "
        "or pass absorb= for fixed ones. If it is an identifier, leave it out or pass it as "
        "cluster=. Otherwise merge rare levels, lower a spline's df, or cross fewer terms."
        if width > 1
        else "Use fewer terms."
    )
    return DataError(
        f"The model would have at least {total:,} coefficients, over the limit of "
        f"{max_columns:,}. {cause}"
    )


def _coded_terms(
    terms: tuple[Factors, ...], shapes: _Shapes
) -> Iterator[tuple[Factors, list[dict[str, bool]]]]:
    """Yield each term with its subterms: their factors, and whether each is coded in full."""
    numeric = {name for name, shape in shapes.items() if isinstance(shape, int)}
    # Terms can overlap only if they have the same numeric factors.
    buckets: dict[frozenset[str], list[Factors]] = {frozenset(): []}
    for term in terms:
        buckets.setdefault(frozenset(term) & numeric, []).append(term)
    for shared, bucket in buckets.items():
        if len(bucket) == 1 and len(bucket[0]) == len(shared):
            yield bucket[0], [dict.fromkeys(bucket[0], True)]
            continue
        bucket.sort(key=len)
        if bucket and len(bucket[-1]) - len(shared) > _MOST_CROSSED:
            raise DataError(
                f"{':'.join(bucket[-1])!r} crosses more than {_MOST_CROSSED} factors, which is "
                "the limit. Use lower orders, as in (a + b + c)**2, or join them in one column."
            )
        if _has_every_margin(bucket, shared):
            yield from ((term, [{name: name in shared for name in term}]) for term in bucket)
            continue
        spanned: set[object] = set()
        for term in bucket:
            subterms = [
                {name: full.get(name, True) for name in term if name in full or name in shared}
                for full in _patsy.choose_codings(term, numeric, spanned)
            ]
            yield term, subterms


def _has_every_margin(bucket: list[Factors], numeric: frozenset[str]) -> bool:
    """Whether no factor needs coding in full, which spares patsy's search of every subset."""
    terms = set(map(frozenset, bucket))
    return all(term - {name} in terms for term in terms for name in term - numeric)


def _width(subterm: dict[str, bool], shapes: _Shapes) -> int:
    return math.prod(
        shape if isinstance(shape, int) else shape.contrast.width(len(shape.labels), subterm[name])
        for name, shape in zip(subterm, map(shapes.__getitem__, subterm), strict=True)
    )


def _add_subterm(
    subterm: dict[str, bool], shapes: _Shapes, names: list[str], blocks: list[Block], compact: bool
) -> None:
    """Add the columns of one subterm of a term, in which the leftmost factor varies fastest."""
    if all(shapes[name] == 1 for name in subterm):
        blocks.append(Block(len(names), tuple((name, None) for name in subterm)))
        names.append(":".join(subterm) or "Intercept")
        return
    pieces: list[list[str]] = []  # each factor's share of the columns' names
    choices: list[Sequence[int | slice]] = []  # a block takes one numeric column, but all levels
    codings: dict[tuple[str, int], Coding] = {}
    for name, full in subterm.items():
        shape = shapes[name]
        if isinstance(shape, int):
            pieces.append([name] if shape == 1 else [f"{name}[{at}]" for at in range(shape)])
            choices.append(range(shape))
        else:
            coding = codings[name, len(shape.labels)] = shape.contrast.coding(shape.labels, full)
            pieces.append([name + suffix for suffix in coding.suffixes])
            choices.append([slice(None)])
    start = len(names)
    names += (":".join(reversed(each)) for each in itertools.product(*reversed(pieces)))
    if len(names) == start:
        return
    grid = np.arange(start, len(names)).reshape([len(each) for each in pieces], order="F")
    crossing = Crossing.of(codings, len(subterm) > len(codings), compact) if codings else None
    for choice in itertools.product(*choices):
        numeric = tuple(
            (name, None if shapes[name] == 1 else at)
            for name, at in zip(subterm, choice, strict=True)
            if isinstance(at, int)
        )
        at = grid[choice]
        blocks += crossing.blocks(at, numeric) if crossing else [Block(int(at), numeric)]


def _random_blocks(term: RandomTerm, values: Mapping[str, Array], rows: Rows) -> list[CodedBlock]:
    """Give each slope a block, whose last cell is for unseen levels and has no column."""
    codes = values[grouping_key(term.call.grouping)]
    cells = np.arange(term.n_levels)
    slopes: list[Array | None] = [None]
    if term.call.terms != ((),):
        slopes = list(assemble(term.slopes, values, rows, any_size=True).to_dense().T)
    return [
        CodedBlock(term.start + at * len(cells) + cells, codes, len(cells) + 1, cells, None, slope)
        for at, slope in enumerate(slopes)
    ]


def _in_runs(layout: Layout, values: Mapping[str, Array]) -> tuple[list[DenseRun], Sequence[Block]]:
    """Return the table's runs that are consecutive columns of the design, and the other blocks."""
    if not isinstance(values, WithRuns):
        return [], layout.blocks
    runs = []
    for whole in values.runs:
        # The response may be at one end of a run, or an offset at the other.
        start = int(whole.names[0] not in layout.terms)
        run = whole.part(start, len(whole.names) - (whole.names[-1] not in layout.terms))
        if (term := layout.terms.get(run.names[0])) is not None:
            first = term.positions.start
            if layout.column_names[first : first + len(run.names)] == run.names:
                runs.append(DenseRun(first, run.values))
    lengths = {run.position: len(run.values) for run in runs}
    others = []
    at = 0
    while at < len(layout.blocks):
        block = layout.blocks[at]
        if block.coded is None and block.positions in lengths:
            at += lengths[block.positions]
        else:
            others.append(block)
            at += 1
    return runs, others


def assemble(
    layout: Layout, values: Mapping[str, Array], rows: Rows, any_size: bool = False
) -> Design:
    """Make the design from each factor's numbers or codes."""
    block_values = BlockValues(values, rows, any_size)
    runs, blocks = _in_runs(layout, values)
    dense: Sequence[DenseColumn] = [block_values.dense(b) for b in blocks if b.coded is None]
    if runs:
        dense = DenseColumns([*dense, *runs])
    coded = [block_values.coded(block) for block in blocks if block.coded is not None]
    for term in layout.grouped:
        coded += _random_blocks(term, values, rows) if term.positions else []
    splines = [term.block(values) for term in layout.smooths]
    width = len(layout.column_names)
    return Design(rows.n, width, dense, coded, rows.kept, None, splines, layout.owners)
