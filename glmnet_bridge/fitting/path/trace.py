"""A whole path on one set of rows, with glmnet's conventions for the penalty and the lambdas."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.path.columns import Columns
from glmnet_bridge.fitting.path.descent import Descent, Solved
from glmnet_bridge.fitting.path.edges import EdgeDescent
from glmnet_bridge.fitting.path.loss import PathRows
from glmnet_bridge.fitting.path.options import PathOptions
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.penalties import ElasticNet

_LEAST_L1_RATIO = 1e-3  # a ridge zeroes nothing, so its sequence starts where this ratio's would
_FEWEST_LAMBDAS = 5
_LONGEST_STRIDE = 0.6  # between lambdas; longer ones are broken up, to keep the starts warm


@dataclass(frozen=True, eq=False)
class Trace:
    """The solutions along a path, on the original scale.

    `coefs` is lambdas by outputs by the columns at `positions`. The others are zero throughout.
    """

    lambdas: Floats
    positions: Indices
    coefs: Floats
    deviance: Floats
    converged: Mask
    on_boundary: Mask
    separated: Mask
    null_deviance: float

    def only(self, at: int) -> "Trace":
        one = [at]
        flags = self.converged[one], self.on_boundary[one], self.separated[one]
        fit = self.lambdas[one], self.positions, self.coefs[one], self.deviance[one]
        return Trace(*fit, *flags, self.null_deviance)

    def in_full(self, n_columns: int, at: int | slice = slice(None)) -> Floats:
        coefs = np.zeros((*self.coefs[at].shape[:-1], n_columns))
        coefs[..., self.positions] = self.coefs[at]
        return coefs


class Tracer:
    """Follows paths on some rows, or with `weights` in place of theirs on a part of them."""

    def __init__(
        self,
        rows: Observations,
        spec: DesignSpec,
        family: Family,
        options: PathOptions,
        weights: Floats | None = None,
    ) -> None:
        weights = rows.weights_or_ones() if weights is None else weights
        self._total_weight = float(weights.sum())
        self._spec, self._family, self._options = spec, family, options
        response = rows.response._replace(weights=weights / self._total_weight)
        self._rows = PathRows(response, rows.offset, family)
        likelihood = self._rows.likelihood
        groups = likelihood.baseline_groups(response) if likelihood.is_relative else None
        self.columns = Columns(rows.design, spec.intercept, self._rows.weights, groups)
        self._unit = self._unit_penalty()

    def follow(self, lambdas: Sequence[float] | None, advance: Callable[[], None]) -> Trace:
        """Solve for each of `lambdas`, or for the default sequence until the fit levels off."""
        with serial_blas:
            options = self._options
            descent = self._descent(self._unit)
            first = descent.solve_unpenalised()
            null = self._null_deviance(first)
            largest = self._largest_lambda(descent.scores)
            sequence = self._default_lambdas(largest, descent) if lambdas is None else lambdas
            all_zero = largest if options.l1_ratio >= _LEAST_L1_RATIO else math.inf
            path: list[Solved] = []
            previous = largest
            for lam in sequence:
                if lam >= all_zero * (1 - 1e-12):
                    path.append(first)
                else:
                    while _LONGEST_STRIDE * previous > max(lam, 1e-4 * largest):
                        descent.solve(_LONGEST_STRIDE * previous, previous)
                        previous *= _LONGEST_STRIDE
                    path.append(descent.solve(lam, max(previous, lam)))
                    previous = lam
                advance()
                if lambdas is None and self._has_levelled_off(path, null):
                    break
            return self._trace(np.array(sequence[: len(path)]), path, null, first.separated)

    def _descent(self, unit: ElasticNet) -> Descent:
        kind = EdgeDescent if has_edges(self._family) else Descent
        return kind(self.columns, self._rows, unit, self._options.tol, self._options.maxiter)

    def _unit_penalty(self) -> ElasticNet:
        """Return the penalty on the standardised coefficients, at a lambda of 1."""
        options, spec, scales = self._options, self._spec, self.columns.scales
        factors = options.penalty_factor.values(spec)
        excluded = np.isinf(factors)
        factors[excluded] = 1
        slopes = spec.slopes
        factors *= slopes / factors[slopes].mean()
        size = np.ones(len(scales)) if options.standardize else scales
        l1 = options.l1_ratio * factors * size
        l2 = (1 - options.l1_ratio) * factors * size**2 / self._response_scale()
        held = excluded | (scales == 0)
        bounds = [
            np.where(held, 0.0, limits.values(spec) / np.where(held, 1.0, scales))
            for limits in (options.lower_limits, options.upper_limits)
        ]
        if spec.intercept is not None:  # which serves every linear predictor
            bounds[0][spec.intercept], bounds[1][spec.intercept] = -np.inf, np.inf
        unit = ElasticNet(*(np.tile(part, (self._rows.n_outputs, 1)) for part in (l1, l2, *bounds)))
        if (owners := spec.layout.owners) is not None:
            is_foreign = slopes & (owners != np.arange(self._rows.n_outputs)[:, None])
            unit.lower[is_foreign] = unit.upper[is_foreign] = 0
        # Where only differences between predictors matter, a free column needs one held at zero.
        anchor = self._family._held
        self._floating = (factors == 0) & np.isinf(bounds).all(axis=0) & (anchor is not None)
        unit.lower[anchor or 0, self._floating] = unit.upper[anchor or 0, self._floating] = 0
        self._penalised = (factors > 0) & (unit.lower < unit.upper)
        return unit

    def _response_scale(self) -> float:
        """Least squares is penalised in units of the response's spread, as glmnet has it."""
        if not _is_least_squares(self._family):
            return 1.0
        rows = self._rows
        y = rows.y if rows.offset is None else rows.y - rows.offset
        centred = y if self._spec.intercept is None else y - rows.weights.dot(y)
        return math.sqrt(rows.weights.dot(centred**2)) or 1.0

    def _null_deviance(self, first: Solved) -> float:
        """Return that of the intercept alone, which `first` has unless a term is free."""
        slopes = np.arange(first.coefs.shape[1]) != self._spec.intercept
        if not first.coefs[:, slopes].any():
            return first.deviance
        unit = replace(self._unit, l1=self._unit.l1 + slopes)
        return self._descent(unit).solve_unpenalised().deviance

    def _largest_lambda(self, scores: Floats) -> float:
        options, l1, l2 = self._options, self._unit.l1, self._unit.l2
        if options.l1_ratio == 0:
            size = 1.0 if options.standardize else np.maximum(self.columns.scales, 1e-300)
            factors = l2 * self._response_scale() / size
        else:
            factors = l1 / options.l1_ratio
        entries = np.abs(scores[self._penalised]) / factors[self._penalised]
        return float(entries.max(initial=0.0)) / max(options.l1_ratio, _LEAST_L1_RATIO)

    def _default_lambdas(self, largest: float, null: Descent) -> list[float]:
        if largest == 0:
            raise DataError(
                f"No penalised column is related to {self._spec.response_name!r} at all, so every "
                "lambda gives the same fit. Check that the response and the predictors vary."
            )
        design, options = self.columns.design, self._options
        wide = design.n_rows < design.n_columns - (self._spec.intercept is not None)
        ratio = options.lambda_min_ratio or (1e-2 if wide else 1e-4)
        if not (options.lambda_min_ratio or self._family._has_saturated_model):
            # Its predictors may be in any units: go from all held back to all nearly free.
            curvature = self._rows.curvature(null.set.linear_predictor(null.point))
            n_varying = len(self._family._free) - len(self._family._constants(self._spec.classes))
            sizes = [curvature.entry(k, k).sum() for k in self._family._free[:n_varying]]
            largest = largest if options.l1_ratio else max(largest, max(sizes) / _LEAST_L1_RATIO)
            ratio *= min(1.0, min(sizes) ** (0.5 if options.l1_ratio == 1 else 1) / largest)
        return (largest * ratio ** np.linspace(0, 1, options.n_lambdas)).tolist()

    def _has_levelled_off(self, path: list[Solved], null: float) -> bool:
        """Apply glmnet's rules for ending early. A path held by its limits has only paused."""
        if len(path) < _FEWEST_LAMBDAS or null == 0 or not self._family._has_saturated_model:
            return False
        explained = [1 - each.deviance / null for each in path[-_FEWEST_LAMBDAS:]]
        if explained[-1] > 0.999:
            return True
        limits = self._options.lower_limits, self._options.upper_limits
        if any(0 in (each.default, *each.named.values()) for each in limits):
            return False
        coefs, unit = path[-2].coefs, self._unit
        if not np.any((coefs != 0) & (unit.lower < coefs) & (coefs < unit.upper) & self._penalised):
            return False
        family = self._family
        if _is_least_squares(family):
            return explained[-1] - explained[-2] < 1e-5 * explained[-1]
        if family.name == "poisson":
            return explained[-1] - explained[0] < 1e-4 * explained[-1]
        return explained[-1] - explained[-2] < 1e-5

    def _trace(
        self, lambdas: Floats, path: list[Solved], null: float, separated_anyway: bool
    ) -> Trace:
        used = np.arange(len(self.columns.scales)) == self._spec.intercept
        for each in path:
            used |= each.coefs.any(axis=0)
        positions, floating = np.flatnonzero(used), self._floating[used]
        standard = np.array([each.coefs[:, used] for each in path])
        coefs = self.columns.to_original(standard, positions)
        options = self._options
        for limits, bound in (
            (options.lower_limits, self._unit.lower),
            (options.upper_limits, self._unit.upper),
        ):
            # Undoing the scaling rounds, which could carry a coefficient past its limit.
            at_limit = (standard == bound[:, used]) & (standard != 0)
            coefs = np.where(at_limit, limits.values(self._spec)[used], coefs)
        coefs[..., floating] -= coefs[..., floating].mean(axis=1, keepdims=True)
        total = self._total_weight
        deviance = total * np.array([each.deviance for each in path])
        flags = np.array([(each.converged, each.on_boundary, each.separated) for each in path])
        converged, on_boundary, separated = flags.T.copy()
        fits = lambdas, positions, coefs, deviance
        return Trace(*fits, converged, on_boundary, separated | separated_anyway, total * null)


def _is_least_squares(family: Family) -> bool:
    return (family.name, family.link.name) == ("gaussian", "identity")
