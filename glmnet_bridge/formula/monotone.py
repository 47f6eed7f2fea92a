"""What ``monotone=`` asks of a design's columns.

A sum of terms moves one way with a variable if each term that reads the variable does. A numeric
term does so if its coefficient has the right sign. A factor does so if every *step* from one level
to the next has the right sign. With C the factor's coding, which has a row for each level, those
steps are the rows of

    γ = R β,    where row k of R is C[k + 1] - C[k].

R is completed to a square matrix by rows that have no constraint. Then γ are the coefficients of
the columns X R⁻¹, and every constraint is the sign of one coefficient.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError, FormulaError, listed, suggestion
from glmnet_bridge.families import Family
from glmnet_bridge.formula.data.columns import CATEGORICAL
from glmnet_bridge.formula.data.levels import MISSING, label
from glmnet_bridge.formula.spec import DesignSpec, columns_read_by
from glmnet_bridge.formula.syntax.directions import Direction, direction_of
from glmnet_bridge.formula.terms.factors import Factor, Variable
from glmnet_bridge.formula.terms.layout import Term
from glmnet_bridge.linalg.basis import Basis

SIGNS = {"increasing": 1, "decreasing": -1}
_EXAMPLE = "monotone={'x': 'increasing'}"


class MonotoneTerm(NamedTuple):
    """A term whose coefficients β must have ``signs * (steps @ β) >= 0``. A sign of 0 is free."""

    name: str
    positions: Indices
    steps: Floats
    signs: Floats
    is_factor: bool


@dataclass(frozen=True, eq=False)
class Monotone:
    """The constraints on the first linear predictor, in a design of `n_columns`."""

    n_columns: int
    terms: tuple[MonotoneTerm, ...]

    @classmethod
    def of(cls, spec: DesignSpec, family: Family, asked: Mapping[str, str]) -> "Monotone | None":
        """Return the constraints under which the mean moves as `asked`, or refuse a variable."""
        if not asked:
            return None
        wanted = linear_signs(family, asked)
        for name, sign in wanted.items():
            _check_variable(spec, family, name, sign)
        terms = (
            _constrain(spec, name, term, wanted)
            for name, term in spec.terms.items()
            if not term.predictor and wanted.keys() & set(_columns_of(spec, term))
        )
        return cls(len(spec.column_names), tuple(terms))

    @property
    def columns(self) -> Indices:
        return np.concatenate([term.positions for term in self.terms])

    @property
    def signs(self) -> Floats:
        """For each column, the sign that its coefficient must have in `basis`, or 0 for any."""
        signs = np.zeros(self.n_columns)
        signs[self.columns] = np.concatenate([term.signs for term in self.terms])
        return signs

    @property
    def rows(self) -> Floats:
        """A, such that the constraints on the design's own coefficients are A β ≥ 0."""
        blocks = []
        for term in self.terms:
            block = np.zeros((len(term.signs), self.n_columns))
            block[:, term.positions] = term.signs[:, None] * term.steps
            blocks.append(block[term.signs != 0])
        return np.vstack(blocks)

    @property
    def steps(self) -> Basis:
        """The basis that changes only the constrained factors' columns, into their steps."""
        return self.basis(Basis.shifted(np.zeros(self.n_columns), None))

    def basis(self, like: Basis) -> Basis:
        """Return a basis like this one, in which each constraint is a coefficient's sign."""
        for term in self.terms:
            if np.isin(term.positions, like.aliased).any():
                raise DataError(
                    f"monotone= cannot hold {term.name} to a direction, since it is constant or is "
                    "aliased with other terms. Remove those terms, or that constraint."
                )
        # `like` may have replaced a column by its residual on others. Those others must exclude the
        # constrained columns, whose coefficients would otherwise change their meaning.
        is_free = ~np.isin(like.replaced, self.columns)
        replaced = [like.replaced[is_free]]
        combinations = [like.combinations[is_free]]
        combinations[0][:, self.columns] = 0
        for term in (term for term in self.terms if term.is_factor):
            of_steps = np.zeros((len(term.positions), self.n_columns))
            of_steps[:, term.positions] = np.linalg.inv(term.steps).T
            replaced.append(term.positions)
            combinations.append(of_steps)
        positions = np.concatenate(replaced)
        order = np.argsort(positions)
        return replace(like, replaced=positions[order], combinations=np.vstack(combinations)[order])


def read_monotone(monotone: object) -> dict[str, str]:
    """Check the form of ``monotone=``, and return a copy."""
    if monotone is None:
        return {}
    if not isinstance(monotone, Mapping):
        raise TypeError(f"monotone must be a dict, as in {_EXAMPLE}; got {monotone!r}.")
    for name, direction in monotone.items():
        if not (isinstance(direction, str) and direction in SIGNS):
            raise ValueError(
                f"monotone[{name!r}] must be 'increasing' or 'decreasing'; got {direction!r}."
            )
    return {str(name): str(direction) for name, direction in monotone.items()}


def linear_signs(family: Family, asked: Mapping[str, str]) -> dict[str, int]:
    """Return the way that the linear predictor must move with each variable: 1 or -1."""
    return {name: _sign_of_link(family) * SIGNS[direction] for name, direction in asked.items()}


def _sign_of_link(family: Family) -> int:
    """Return 1 if the mean rises with the linear predictor, and -1 if it falls.

    Links are monotone, so the slope at any valid η will do, such as 0.5.
    """
    link = family.link
    if link.name == "inverse" and family.has_variance_function and family.eta_range[0] < 0:
        raise ValueError(
            f"monotone= cannot hold for the {family.name} family under the inverse link, whose "
            "mean changes sign where the linear predictor does. Pass link='log' or 'identity'."
        )
    return int(np.sign(link.inverse_derivative(0.5)))


def _columns_of(spec: DesignSpec, term: Term) -> tuple[str, ...]:
    return columns_read_by(spec.factors[name] for name in term.factors)


def _refusal(name: str, cause: str) -> FormulaError:
    return FormulaError(f"monotone= cannot be guaranteed for {name!r}, since {cause}")


def _has_order(variable: Variable) -> bool:
    """Say whether a variable is a number, a flag or an ordered factor.

    Under missing="level", a flag with missing values is held as labels, so its levels are examined.
    """
    known = [level for level in variable.levels if level != MISSING]
    is_flag = not variable.categories and {type(level) for level in known} == {bool}
    return is_flag or variable.dtype not in CATEGORICAL - {"ordered", "bool"}


def _check_variable(spec: DesignSpec, family: Family, name: str, sign: int) -> None:
    """Refuse a variable that no term reads, or whose effect the constraints would not cover.

    It could also move the mean through another linear predictor, a random effect or an offset.
    """
    (_, first), *further = spec.predictors.items()
    inputs = [column for term in first.terms.values() for column in _columns_of(spec, term)]
    if name not in inputs:
        raise FormulaError(
            f"monotone= names {name!r}, which is not a variable of the formula's terms. They "
            f"read {listed(list(dict.fromkeys(inputs)))}.{suggestion(name, inputs)}"
        )
    if not _has_order(spec.inputs[name]):
        raise _refusal(
            name,
            "its levels have no order. Make it a 0/1 flag, or give the order, as in "
            "pd.Categorical(values, categories=[...], ordered=True).",
        )
    for predictor, terms in [] if family.mean_follows_link else further:
        factors = [spec.factors[each] for term in terms.terms.values() for each in term.factors]
        if name in columns_read_by([*factors, *terms.offsets]):
            raise _refusal(name, f"it also moves the mean through {predictor}=. Leave it out.")
    for grouped in spec.layout.grouped:
        slopes = (spec.factors[each] for term in grouped.call.terms for each in term)
        if name in columns_read_by([*slopes, *spec.groupings[grouped.call.grouping].parts]):
            raise _refusal(
                name, f"{grouped.call.name} gives it another effect in each group. Leave that out."
            )
    offsets = {
        factor.expression.name: direction_of(factor.expression, name, spec.constants)
        for factor in spec.mean_offsets
    }
    for argument in ("offset", "exposure"):
        if spec.arguments.get(argument) == name:
            offsets[f"{argument}="] = Direction.RISING
    for offset, direction in offsets.items():
        agrees = direction is Direction(sign) and not spec.shares_offset
        if direction is not Direction.CONSTANT and not agrees:
            raise _refusal(name, f"{offset} can move the mean the other way. Leave that out.")


def _constrain(spec: DesignSpec, name: str, term: Term, wanted: dict[str, int]) -> MonotoneTerm:
    """Return the constraint on a term that reads some of the variables `wanted`."""
    variables = [column for column in _columns_of(spec, term) if column in wanted]
    if len(term.factors) > 1:
        raise _refusal(
            variables[0],
            f"{name} multiplies it by something else. Name the variables alone: a network finds "
            "their interactions itself.",
        )
    factor = spec.factors[term.factors[0]]
    signs = set()
    for variable in variables:
        direction = direction_of(factor.expression, variable, spec.constants)
        if not direction.value or factor.width > 1:
            raise _refusal(
                variable,
                f"{name} is not known to move one way with it. Name the variable alone, since a "
                "network finds its own curves, or compute that as a column and constrain it.",
            )
        signs.add(direction.value * wanted[variable])
    if len(signs) > 1:
        raise _refusal(
            variables[0],
            f"{listed(variables)} ask opposite directions of {name}. Name the variables alone.",
        )
    positions = np.array(term.positions, np.int64)
    if factor.levels is None:
        return MonotoneTerm(name, positions, np.eye(1), np.full(1, float(signs.pop())), False)
    steps, is_step = _steps(factor, len(positions), variables[0], spec)
    return MonotoneTerm(name, positions, steps, signs.pop() * is_step, True)


def _steps(factor: Factor, width: int, variable: str, spec: DesignSpec) -> tuple[Floats, Floats]:
    """Return R for a factor of `width` columns, and 1 for each of its rows that is a step."""
    levels = factor.levels or ()
    is_full = width == len(levels)
    coding = factor.contrast.coding(tuple(map(label, levels)), is_full)
    if coding.cells is None:
        matrix = coding.matrix @ np.eye(width)  # which may be sparse
    else:
        matrix = np.eye(len(levels))[:, coding.cells]
    order = _levels_in_order(factor, variable, spec)
    lowest = matrix[order[0]]
    unordered = np.delete(matrix, order, axis=0)  # the level of missing values
    # Free rows complete R: the missing level's contrast with the lowest and, if every level has a
    # column, the lowest level's own effect.
    free_rows = [unordered - lowest, lowest] if is_full else [unordered - lowest]
    steps = np.vstack([np.diff(matrix[order], axis=0), *free_rows])
    if len(steps) != width or np.linalg.matrix_rank(steps) < width:
        raise _refusal(
            variable,
            f"the contrast of {factor.expression.name} does not give each level an effect of its "
            "own. Leave the contrast out.",
        )
    return steps, np.where(np.arange(width) < len(order) - 1, 1.0, 0.0)


def _levels_in_order(factor: Factor, variable: str, spec: DesignSpec) -> list[int]:
    """Return the positions of a factor's levels, from the lowest value to the highest."""
    levels = factor.levels or ()
    known = [at for at, level in enumerate(levels) if level != MISSING]
    if factor.expression.bare and (categories := spec.inputs[variable].categories):
        return sorted(known, key=lambda at: categories.index(levels[at]))
    is_banded = factor.expression.code.startswith(("band(", "pd.cut("))
    if not is_banded:
        return [at for _, at in sorted((levels[at], at) for at in known)]
    if "levels" in (factor.expression.options or ""):
        raise _refusal(
            variable,
            f"{factor.expression.name} reorders its bands. Choose the reference with Treatment().",
        )
    return known
