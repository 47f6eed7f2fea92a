"""A linear predictor as a sum of components, each of which reads only some of the variables.

Shapley values are linear in the function explained, and give nothing to a variable that it does not
read. So each component is explained alone, among its own few variables.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.mixed_network import NetworkWithGroups
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.formula.terms.layout import Layout, RandomTerm, assemble, grouping_key
from glmnet_bridge.inference.explanation.inputs import (
    Inputs,
    offset_key,
    raw_key,
    rows_of,
    shared_values,
    variable_of,
    variables_of,
)
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.predictors.base import FittedPredictor
from glmnet_bridge.predictors.blend import Blend
from glmnet_bridge.predictors.linear import LinearPredictor


class Reading(NamedTuple):
    """Which inputs a component reads. See `inputs.py` for the terms.

    Attributes
    ----------
    keys : dict
        For each variable, the names of the inputs that change with it.
    shared : dict
        The factors of several variables, by name, which are computed again for each mixed row.
    """

    keys: dict[str, tuple[str, ...]]
    shared: dict[str, Factor]

    @classmethod
    def of(cls, spec: DesignSpec, factors: Mapping[str, Factor]) -> "Reading":
        keys: dict[str, dict[str, None]] = defaultdict(dict)  # the inner ones are ordered sets
        shared = {}
        for key, factor in factors.items():
            first, *others = variables_of(spec, factor)
            if not others:
                keys[first][key] = None
                continue
            shared[key] = factor
            for column in factor.expression.columns:
                keys[variable_of(spec, column)][raw_key(column)] = None
        return cls({variable: tuple(own) for variable, own in keys.items()}, shared)

    def joined(self, other: "Reading") -> "Reading":
        keys = dict(self.keys)
        for variable, own in other.keys.items():
            keys[variable] = tuple(dict.fromkeys((*keys.get(variable, ()), *own)))
        return Reading(keys, self.shared | other.shared)


@dataclass(frozen=True, eq=False)
class Component(ABC):
    """A function of some variables. Its `name` is unique in the model."""

    name: str
    spec: DesignSpec
    reading: Reading

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.reading.keys)

    def keys_of(self, variables: Iterable[str]) -> list[str]:
        return [key for variable in variables for key in self.reading.keys[variable]]

    @property
    def is_multilinear(self) -> bool:
        """Whether the component is linear in each variable's numbers, with the others fixed."""
        return not self.reading.shared

    def __call__(self, inputs: Inputs, n_rows: int) -> Floats:
        """Return a row for each of the rows, and a column for each linear predictor."""
        computed = {
            key: shared_values(self.spec, factor, inputs, n_rows)
            for key, factor in self.reading.shared.items()
            if key not in inputs  # real rows bring their own
        }
        return self._evaluate(inputs | computed if computed else inputs, n_rows)

    @abstractmethod
    def _evaluate(self, inputs: Inputs, n_rows: int) -> Floats: ...


@dataclass(frozen=True, eq=False)
class TermSum(Component):
    """Some `columns` of the design, with a `layout` of their own, times their coefficients."""

    layout: Layout
    columns: Indices
    coefs: Floats

    @property
    def is_multilinear(self) -> bool:
        return super().is_multilinear and not self.layout.smooths

    def design(self, inputs: Inputs, n_rows: int) -> Design:
        return assemble(self.layout, inputs, rows_of({}, n_rows), any_size=True)

    def _evaluate(self, inputs: Inputs, n_rows: int) -> Floats:
        return self.design(inputs, n_rows).matvec(self.coefs)


@dataclass(frozen=True, eq=False)
class Offset(Component):
    """The input `key`, which `enters` some of the linear predictors."""

    key: str
    enters: Floats

    def _evaluate(self, inputs: Inputs, n_rows: int) -> Floats:
        return np.outer(inputs[self.key], self.enters)


@dataclass(frozen=True, eq=False)
class Network(Component):
    """A predictor that is no sum of terms."""

    predictor: FittedPredictor

    @property
    def is_multilinear(self) -> bool:
        return False

    def _evaluate(self, inputs: Inputs, n_rows: int) -> Floats:
        layout = self.spec.layout
        fixed = layout._replace(column_names=layout.column_names[: layout.n_fixed], grouped=())
        design = assemble(fixed, inputs, rows_of({}, n_rows), any_size=True)
        eta = self.predictor.linear_predictor(design, None)
        return eta[:, None] if eta.ndim == 1 else eta


class Components(NamedTuple):
    """A linear predictor is the sum of some `parts` and a `constant`."""

    parts: list[Component]
    constant: Floats

    @classmethod
    def of(cls, spec: DesignSpec, predictor: FittedPredictor, n_predictors: int) -> "Components":
        """Split a predictor. The infinite part of any separation is left out."""
        offsets = tuple(_offsets(spec, n_predictors))
        constant = np.zeros(n_predictors)
        components: list[Component] = []
        match predictor:
            case Estimate() | LinearPredictor():
                coefs = _coefs(spec, predictor)
            case Blend(is_glm=True, links=None):
                members = (predictor.weights[0] * _coefs(spec, glm) for glm in predictor.glms)
                coefs = np.mean(list(members), axis=0)
                constant += predictor.shift
            case NetworkWithGroups():
                components.append(_network(spec, predictor.network))
                coefs = _coefs(spec, predictor.groups)
            case _:
                return cls([_network(spec, predictor), *offsets], constant)
        constant += coefs[:, spec.layout.intercepts].sum(axis=1)
        components += _fixed_terms(spec, coefs)
        components += (
            _grouped(spec, term, coefs) for term in spec.layout.grouped if term.positions
        )
        return cls([*components, *offsets], constant)


def _coefs(spec: DesignSpec, predictor: Estimate | LinearPredictor) -> Floats:
    """Return the coefficients of the design's own columns, in a row for each linear predictor."""
    linear = predictor.linear if isinstance(predictor, Estimate) else predictor
    coefs = linear.params if linear.basis is None else linear.basis.to_original(linear.params)
    return np.atleast_2d(linear.table(coefs, spec.layout.owners))


def _reading(spec: DesignSpec, factors: Iterable[str]) -> Reading:
    return Reading.of(spec, {name: spec.factors[name] for name in factors})


def _network(spec: DesignSpec, predictor: FittedPredictor) -> Network:
    reading = _reading(spec, (name for term in spec.terms.values() for name in term.factors))
    return Network("(network)", spec, reading, predictor)


def _fixed_terms(spec: DesignSpec, coefs: Floats) -> Iterator[TermSum]:
    """Yield a component for each parametric term and smooth, but the intercepts."""
    layout = spec.layout
    blocks_at = {int(np.min(block.positions)): block for block in layout.blocks}
    smooth_at = {smooth.start: smooth for smooth in layout.smooths}
    for name, term in layout.terms.items():
        if not (term.factors and term.positions):
            continue
        start = term.positions.start
        blocks = [blocks_at[at] for at in term.positions if at in blocks_at]
        alone = Layout(
            column_names=layout.column_names[start : term.positions.stop],
            terms={},
            blocks=tuple(block._replace(positions=block.positions - start) for block in blocks),
            smooths=(replace(smooth_at[start], start=0),) if start in smooth_at else (),
        )
        columns = np.array(term.positions)
        yield TermSum(name, spec, _reading(spec, term.factors), alone, columns, coefs[:, columns])


def _grouped(spec: DesignSpec, term: RandomTerm, coefs: Floats) -> TermSum:
    """Return the component of a term of random or absorbed effects.

    A grouping such as a:b counts as one variable, since one row's a with another's b is seldom a
    group that the fit has seen.
    """
    call = term.call
    parts = spec.groupings[call.grouping].parts
    columns_read = {column for part in parts for column in part.expression.columns}
    variable = columns_read.pop() if len(columns_read) == 1 else call.grouping
    reading = _reading(spec, (name for slope in call.terms for name in slope))
    reading = reading.joined(Reading({variable: (grouping_key(call.grouping),)}, {}))
    columns = np.array(term.positions)
    alone = Layout((call.name,) * len(columns), {}, (), grouped=(term._replace(start=0),))
    name = f"{call.name} at {term.start}"  # since several linear predictors may have the term
    return TermSum(name, spec, reading, alone, columns, coefs[:, columns])


def _offsets(spec: DesignSpec, n_predictors: int) -> Iterator[Offset]:
    """Yield a component for each offset() term, and for the offset= and exposure= arguments."""
    units = np.eye(n_predictors)
    of_mean = spec.by_predictor(np.ones(1))[0] if spec.shares_offset else units[0]
    for number, predictor in enumerate(spec.predictors.values()):
        for factor in predictor.offsets:
            key = offset_key(factor.expression.name)
            enters = units[number] if number else of_mean
            yield Offset(f"{key} in {number}", spec, Reading.of(spec, {key: factor}), key, enters)
    for argument in ("offset", "exposure"):
        if argument in spec.arguments:
            key = offset_key(f"{argument}=")
            variable = spec.arguments[argument] or f"({argument})"
            yield Offset(key, spec, Reading({variable: (key,)}, {}), key, of_mean)
