"""What was asked of a path, checked, and held as plain data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import listed, suggestion
from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.positional import refuse_ambiguous_order

#: One number, a list of them in the order of the coefficients, or some by name.
ByCoefficient: TypeAlias = float | Sequence[float] | Floats | Mapping[str, float] | pd.Series | None


@dataclass(frozen=True)
class ByName:
    """A number for each coefficient: by its own name, or else its term's, or else `default`."""

    default: float
    named: dict[str, float]

    @classmethod
    def read(
        cls, argument: str, numbers: ByCoefficient, default: float, spec: DesignSpec
    ) -> "ByName":
        """Return one number, numbers by name, or one for each slope, checked against the design."""
        if numbers is None or isinstance(numbers, Real):
            return cls(default if numbers is None else number(argument, numbers), {})
        names = spec.slope_names
        if not isinstance(numbers, Mapping | pd.Series):
            values = np.asarray(numbers, dtype=object)
            if values.shape != (len(names),):
                raise ValueError(
                    f"{argument} must be a dict by term, such as {{{names[0]!r}: 0}}, or one "
                    f"number for each of the {len(names):,} coefficients: {listed(names)}."
                )
            in_order = cls.read(argument, dict(zip(names, values, strict=True)), default, spec)
            refuse_ambiguous_order(argument, numbers, spec)
            return in_order
        known = {*names, *(name for name, term in spec.terms.items() if term.factors)}
        for name, _ in numbers.items():
            if name == "Intercept" and name not in known:
                raise ValueError(f"The intercept is always free: leave it out of {argument}.")
            if name not in known:
                raise ValueError(
                    f"{argument} names {name!r}, which is not a term or coefficient."
                    f"{suggestion(name, known)} The terms are {listed(spec.terms)}."
                )
        named = {name: number(f"{argument}[{name!r}]", value) for name, value in numbers.items()}
        return cls(default, named)

    def values(self, spec: DesignSpec) -> Floats:
        """Return the number for each column of the design."""
        values = np.full(len(spec.column_names), self.default)
        if self.named:
            for name, term in spec.terms.items():
                columns = slice(term.positions.start, term.positions.stop)
                values[columns] = self.named.get(name, self.default)
            for at, name in enumerate(spec.column_names):
                values[at] = self.named.get(name, values[at])
        return values

    @property
    def is_infinite(self) -> bool:
        return all(map(math.isinf, (self.default, *self.named.values())))

    def require(self, low: float, high: float, message: str) -> "ByName":
        """Return self, after checking that every number lies between `low` and `high`."""
        for value in (self.default, *self.named.values()):
            if not low <= value <= high:
                raise ValueError(f"{message}; got {value:g}.")
        return self


@dataclass(frozen=True)
class PathOptions:
    """The arguments of `fit_path`. `n_folds` is None without folds."""

    family: Family
    l1_ratio: float
    lambdas: tuple[float, ...] | None
    n_lambdas: int
    lambda_min_ratio: float | None
    penalty_factor: ByName
    lower_limits: ByName
    upper_limits: ByName
    standardize: bool
    n_folds: int | None
    seed: int
    tol: float
    maxiter: int
    by_term: bool = False


def number(argument: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
        raise ValueError(f"{argument} must be a number; got {value!r}.")
    return float(value)


def fraction(argument: str, value: object) -> float:
    share = number(argument, value)
    if not 0 < share < 1:
        raise ValueError(f"{argument} must lie strictly between 0 and 1; got {value!r}.")
    return share


def read_lambdas(lambdas: ArrayLike, argument: str = "lambdas") -> tuple[float, ...]:
    """Return distinct values, largest first."""
    values = np.atleast_1d(lambdas)
    if values.ndim > 1 or not len(values) or values.dtype.kind not in "iuf":
        raise ValueError(f"{argument} must be a number or a list of numbers; got {lambdas!r}.")
    bad = values[~(np.isfinite(values) & (values >= 0))]
    if len(bad):
        raise ValueError(f"{argument} must be finite and not negative; got {bad[0]:g}.")
    return tuple(np.unique(values.astype(np.float64))[::-1].tolist())
