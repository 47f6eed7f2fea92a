"""Transforms that learn from the training rows, and then treat every row alike.

Each one `observe`s a partition of the rows, `merge`s the findings into a plain state, and
`apply`s that state. `observe` and `apply` take the arguments written in the formula.
"""

import math
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Operand, Plain
from glmnet_bridge.errors import DataWarning, FormulaError, warn
from glmnet_bridge.formula import _patsy
from glmnet_bridge.formula.evaluate.bases import NaturalSpline, Polynomial
from glmnet_bridge.formula.evaluate.coarsening import Band, Lump
from glmnet_bridge.formula.evaluate.operands import Extent, days_of, numbers_of

State = dict[str, Plain]
#: What a transform sees in one partition. Only its own `merge` knows the form.
Finding: TypeAlias = Any


class Standardise:
    """``standardize(x, center=True, rescale=True, ddof=0)``, and ``scale``."""

    def observe(
        self, x: Operand, center: bool = True, rescale: bool = True, ddof: int = 0
    ) -> Finding:
        x = numbers_of(x)
        mean = x.mean(axis=0)
        return len(x), mean, ((x - mean) ** 2).sum(axis=0), (center, rescale, ddof)

    def merge(self, findings: list[Finding]) -> State:
        """Pool the partitions' means, and their sums of squares within and between."""
        center, rescale, ddof = findings[0][3]
        total = sum(n for n, *_ in findings)
        mean = sum(n / total * part_mean for n, part_mean, *_ in findings)
        squares = sum(within + n * (part_mean - mean) ** 2 for n, part_mean, within, _ in findings)
        spread = np.sqrt(squares / (total - ddof))
        if rescale and np.any(spread <= 4 * np.finfo(float).eps * np.abs(mean)):
            raise ValueError("its argument is constant")
        return {"shift": mean if center else 0.0, "scale": spread if rescale else 1.0}

    def apply(self, state: State, x: Operand, *_: object, **__: object) -> Floats:
        return (numbers_of(x) - state["shift"]) / state["scale"]


class Centre(Standardise):
    """``center(x)``."""

    def observe(self, x: Operand) -> Finding:  # type: ignore[override]
        return super().observe(x, rescale=False)


class Spline:
    """``bs``, ``cr`` and ``cc``, with patsy's arguments and knots."""

    def __init__(self, kind: str, *parameters: str) -> None:
        self._kind = kind
        self._parameters = parameters

    def extent(self, x: Operand, *positional: Operand, **options: Operand) -> Extent:
        options |= dict(zip(self._parameters, positional, strict=False))
        if (width := options.get("df")) is None and self._kind == "bs":
            width = np.size(options.get("knots", ())) + options.get("degree", 3)
        elif width is None:
            width = np.unique(options.get("knots", ())).size
        return Extent(np.size(x), int(width), squared=True)

    def observe(self, x: Operand, *positional: Operand, **options: Operand) -> Finding:
        x = numbers_of(x)
        if not np.isfinite(x).all():
            raise ValueError("its argument is not finite in every row")
        options |= dict(zip(self._parameters[: len(positional)], positional, strict=True))
        if (options.get("df") or 0) > max(len(x), 1000):
            raise ValueError(f"df is greater than the number of rows, over the limit of {len(x):,}")
        # Knots at quantiles, and a centring constraint, are all that need more than the range.
        needs_all = options.get("knots") is None or isinstance(options.get("constraints"), str)
        return (x if needs_all else np.array([x.min(), x.max()])), options

    def merge(self, findings: list[Finding]) -> State:
        options = {key: days_of(value) for key, value in findings[0][1].items()}
        state = _patsy.learn_spline(self._kind, np.concatenate([x for x, _ in findings]), options)
        if state["knots"][0] == state["knots"][-1]:
            raise ValueError("its argument is constant")
        if self._kind == "bs" and state["degree"]:
            state["knots"] = _without_knots_on_bounds(state["knots"], state["degree"])
        return state | {"first": 0 if options.get("include_intercept") else 1}

    def apply(self, state: State, x: Operand, *_: object, **__: object) -> Floats:
        from scipy.interpolate import BSpline

        x = numbers_of(x)
        knots = state["knots"]
        if self._kind != "cc" and (outside := np.count_nonzero((x < knots[0]) | (x > knots[-1]))):
            warn(
                f"{self._kind}() is extrapolating: {outside:,} of {len(x):,} values lie outside "
                f"its knots, which run from {knots[0]:g} to {knots[-1]:g}.",
                DataWarning,
            )
        if self._kind != "bs":
            return _patsy.cubic_basis(x, knots, state["constraints"], cyclic=self._kind == "cc")
        degree = state["degree"]
        units = np.eye(len(knots) - degree - 1)[:, state["first"] :]
        # SciPy refuses read-only knots, which is how they arrive on a Dask worker.
        return np.asfortranarray(BSpline(knots.copy(), units, degree)(x))


def _without_knots_on_bounds(knots: Floats, degree: int) -> Floats:
    """Drop inner knots that ties have put on a bound, where they add nothing to the basis.

    At the upper bound they would make every function zero, as they all are at the lower one.
    """
    inner = knots[(knots > knots[0]) & (knots < knots[-1])]
    return np.r_[knots[: degree + 1], inner, knots[-degree - 1 :]]


class Tensor:
    """``te(basis, ..., constraints=None)``."""

    def extent(self, *bases: Operand, constraints: Operand = None, **_: object) -> Extent:
        width = math.prod(math.prod(np.shape(basis)[1:]) for basis in bases)
        return Extent(len(bases[0]), width, squared=constraints is not None)

    def observe(self, *bases: Operand, constraints: Operand = None, **of_mgcv: object) -> Finding:
        if of_mgcv or all(np.ndim(basis) < 2 for basis in bases):
            raise FormulaError(
                "te() multiplies the columns of bases, as in te(cr(x, df=4), cr(z, df=4)), and its "
                "only option is constraints=. For mgcv's te(x, z), a smooth surface, write "
                "s(x, z). For the product of two variables, write x:z"
            )
        if not (isinstance(constraints, str) and constraints == "center"):
            return 0, constraints
        return len(bases[0]), _patsy.tensor_product(self._matrices(bases)).sum(axis=0)

    def merge(self, findings: list[Finding]) -> State:
        total = sum(n for n, _ in findings)
        constraints = findings[0][1]
        if total:
            constraints = sum(sums for _, sums in findings) / total
        return {
            "constraints": None if constraints is None else np.atleast_2d(constraints).astype(float)
        }

    def apply(self, state: State, *bases: Operand, **_: object) -> Floats:
        return _patsy.tensor_basis(self._matrices(bases), state["constraints"])

    def _matrices(self, bases: tuple[Operand, ...]) -> list[Floats]:
        return [numbers_of(basis).reshape(len(basis), -1) for basis in bases]


class Statistic:
    """A summary such as ``x.mean()``, held at its value on the training rows."""

    def observe(self, value: Operand) -> Finding:
        return value

    def merge(self, findings: list[Finding]) -> State:
        if len(findings) > 1:
            raise ValueError(
                "a statistic cannot be merged over partitions: use center() or scale()"
            )
        value = findings[0]
        return {"value": value.copy() if isinstance(value, pd.Series) else value}

    def apply(self, state: State) -> Operand:
        return state["value"]


class CustomTransform:
    """The caller's own ``patsy.stateful_transform``."""

    def __init__(self, function: object) -> None:
        self._class = _patsy.transform_class(function)

    def observe(self, *arguments: Operand, **options: Operand) -> Finding:
        return arguments, options

    def merge(self, findings: list[Finding]) -> State:
        transform = self._class()
        for arguments, options in findings:
            transform.memorize_chunk(*arguments, **options)
        transform.memorize_finish()
        return dict(vars(transform))

    def apply(self, state: State, *arguments: Operand, **options: Operand) -> Operand:
        transform = self._class()
        vars(transform).update(state)
        return transform.transform(*arguments, **options)


Transform = (
    Standardise
    | Spline
    | NaturalSpline
    | Polynomial
    | Tensor
    | Band
    | Lump
    | Statistic
    | CustomTransform
)
_BOUNDS = ("lower_bound", "upper_bound")
TRANSFORMS: dict[str, Transform] = {
    "center": Centre(),
    "standardize": Standardise(),
    "scale": Standardise(),
    "bs": Spline("bs", "df", "knots", "degree", "include_intercept", *_BOUNDS),
    "cr": Spline("cr", "df", "knots", *_BOUNDS, "constraints"),
    "cc": Spline("cc", "df", "knots", *_BOUNDS, "constraints"),
    "ns": NaturalSpline(),
    "poly": Polynomial(),
    "te": Tensor(),
    "band": Band(),
    "lump": Lump(),
}
