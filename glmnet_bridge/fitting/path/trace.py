"""A whole elastic-net path on one set of rows, with glmnet's conventions.

With D the deviance under weights that sum to 1, α the `l1_ratio` and vⱼ the penalty factors, scaled
to a mean of 1, the standardised coefficients β minimise

    D(β) / 2 + λ Σⱼ vⱼ (α |βⱼ| + (1 - α) βⱼ² / (2 σ)).

σ is the response's standard deviation for least squares, and otherwise 1. The default sequence
falls geometrically from the least λ at which every penalised coefficient is zero,

    λ_max = maxⱼ |sⱼ| / (α vⱼ),

where sⱼ = -½ ∂D/∂βⱼ at the fit of the unpenalised columns. See Friedman, Hastie and Tibshirani
(2010), "Regularization paths for generalized linear models via coordinate descent", J. Stat. Softw.
33.

With `by_term`, j numbers the terms, |·| is the norm over a term's orthonormal columns (`terms.py`),
and the lasso's part of vⱼ is multiplied by the root of their number.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.path.columns import Columns
from glmnet_bridge.fitting.path.compiled import compiled_stretches, suits_core
from glmnet_bridge.fitting.path.descent import LambdaSolution, PathDescent
from glmnet_bridge.fitting.path.edges import EdgeDescent
from glmnet_bridge.fitting.path.loss import PathRows
from glmnet_bridge.fitting.path.options import PathOptions
from glmnet_bridge.fitting.path.stretch import Stretch
from glmnet_bridge.fitting.path.terms import TermColumns
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.penalties import ElasticNet, GroupLasso

_LEAST_L1_RATIO = 1e-3  # a ridge zeroes nothing, so its sequence starts where this ratio's would
_FEWEST_LAMBDAS = 5  # before a path may end early
_LEAST_GAIN = 1e-5  # in the share of the deviance explained, from one λ to the next
_MOST_EXPLAINED = 0.999
# If the next λ is below this share of the last, values between are solved too, as warm starts.
_WARM_START_RATIO = 0.6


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
        """Return the path cut down to its solution number `at`."""
        keep = [at]
        return replace(
            self,
            lambdas=self.lambdas[keep],
            coefs=self.coefs[keep],
            deviance=self.deviance[keep],
            converged=self.converged[keep],
            on_boundary=self.on_boundary[keep],
            separated=self.separated[keep],
        )

    def in_full(self, n_columns: int, at: int | slice = slice(None)) -> Floats:
        """Return the coefficients of all `n_columns` columns, zeros included."""
        coefs = np.zeros((*self.coefs[at].shape[:-1], n_columns))
        coefs[..., self.positions] = self.coefs[at]
        return coefs


class Tracer:
    """Follows paths on some rows. A fold passes `weights`, which are zero for its held-out rows."""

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
        self._spec = spec
        self._family = family
        self._options = options
        response = rows.response._replace(weights=weights / self._total_weight)
        self._rows = PathRows(response, rows.offset, family)
        likelihood = self._rows.likelihood
        # A relative likelihood, as of matched sets, ignores a constant added to η within a group.
        groups = likelihood.baseline_groups(response) if likelihood.is_relative else None
        shares = self._rows.weights
        if options.by_term:
            excluded = np.isinf(options.penalty_factor.values(spec))
            columns = TermColumns(rows.design, spec, excluded, shares, groups, self._units())
            self.columns: Columns = columns
        else:
            self.columns = Columns(rows.design, spec.intercept, shares, groups, self._units())
        self._unit_penalty = self._make_unit_penalty()

    def _units(self) -> Floats | float:
        """Return each column's unit, such that a mean and a dispersion can share one penalty."""
        family = self._family
        if family.dispersion_predictor is None:
            return 1.0
        scales = family.eta_scales(self._rows.starts()[0][None])
        return 1.0 if scales is None else scales[0, self._spec.layout.owners]

    def follow(self, lambdas: Sequence[float] | None, advance: Callable[[int], None]) -> Trace:
        """Return the path at `lambdas`, or along the default sequence until the fit levels off.

        `advance` is told how many more lambdas have been solved, for the progress bar.
        """
        with serial_blas:
            descent = self._descent(self._unit_penalty)
            base_fit = descent.solve_unpenalised()
            null_deviance = self._null_deviance(base_fit)
            lambda_max = self._largest_lambda(descent.scores)
            sequence = self._default_lambdas(lambda_max, descent) if lambdas is None else lambdas
            may_end_early = lambdas is None and self._family.has_saturated_model
            level = null_deviance if may_end_early else 0.0

            stretches = []
            deviances = np.zeros(0)
            end = None
            for stretch in self._stretches(descent, base_fit, lambda_max, sequence, level):
                stretches.append(stretch)
                deviances = np.concatenate([deviances, stretch.deviance])
                advance(len(stretch.deviance))
                if level and (end := self._early_end(stretches, 1 - deviances / level)):
                    break
            path = Stretch.joined(stretches).head(end or len(deviances))
            solved_lambdas = np.array(sequence[: len(path.deviance)])
            return self._trace(solved_lambdas, path, null_deviance, base_fit.separated)

    def _stretches(
        self,
        descent: PathDescent,
        base_fit: LambdaSolution,
        lambda_max: float,
        lambdas: Sequence[float],
        level: float,
    ) -> Iterator[Stretch]:
        """Yield the solutions in turn: from the core while it can, and then by the general descent.

        The core pauses wherever the path might end early, judged against the deviance `level`.
        """
        options = self._options
        all_zero_from = lambda_max if options.l1_ratio >= _LEAST_L1_RATIO else math.inf
        n_solved = sum(lam >= all_zero_from * (1 - 1e-12) for lam in lambdas)
        yield from [Stretch.of(base_fit)] * n_solved

        starts_well = base_fit.converged and not base_fit.separated and lambda_max > 0
        if starts_well and suits_core(self.columns.design, self._family, options):
            least_gain = 2.5 * _LEAST_GAIN * level if level else -math.inf
            least_deviance = (1 - _MOST_EXPLAINED) * level
            for stretch in compiled_stretches(
                descent, options, lambda_max, lambdas[n_solved:], least_gain, least_deviance
            ):
                n_solved += len(stretch.deviance)
                yield stretch

        previous = lambda_max
        for lam in lambdas[n_solved:]:
            while _WARM_START_RATIO * previous > max(lam, 1e-4 * lambda_max):
                descent.solve(_WARM_START_RATIO * previous, previous)
                previous *= _WARM_START_RATIO
            yield Stretch.of(descent.solve(lam, max(previous, lam)))
            previous = lam

    def _descent(self, unit_penalty: ElasticNet) -> PathDescent:
        # A link that bounds η, as the log of a risk does, needs a barrier at that edge.
        descent_class = EdgeDescent if has_edges(self._family) else PathDescent
        return descent_class(
            self.columns, self._rows, unit_penalty, self._options.tol, self._options.maxiter
        )

    def _make_unit_penalty(self) -> ElasticNet:
        """Return the penalty on the standardised coefficients at λ = 1.

        Also records which coefficients are `_penalised`, their `_lasso_weights` before the
        `l1_ratio`, and which columns are `_unidentified`.
        """
        options = self._options
        spec = self._spec
        scales = self.columns.scales
        n_outputs = self._rows.n_outputs

        factors = options.penalty_factor.values(spec)
        excluded = np.isinf(factors)
        factors[excluded] = 1
        is_slope = spec.slopes
        factors *= is_slope / factors[is_slope].mean()  # a mean of 1, and 0 for the intercept
        # Without `standardize` the penalty is on the original coefficients, which are β × scales.
        units = np.ones(len(scales)) if options.standardize else scales
        self._lasso_weights = factors * units
        if isinstance(self.columns, TermColumns):
            # The norm of a score that is mere noise grows as the root of its length.
            self._lasso_weights *= np.sqrt(self.columns.ranks)
        l1 = options.l1_ratio * self._lasso_weights
        l2 = (1 - options.l1_ratio) * factors * units**2 / self._response_scale()

        held_at_zero = excluded | (scales == 0)
        divisors = np.where(held_at_zero, 1.0, scales)
        lower = np.where(held_at_zero, 0.0, options.lower_limits.values(spec) / divisors)
        upper = np.where(held_at_zero, 0.0, options.upper_limits.values(spec) / divisors)
        if spec.intercept is not None:  # which serves every linear predictor
            lower[spec.intercept] = -np.inf
            upper[spec.intercept] = np.inf
        penalty = ElasticNet(*(np.tile(part, (n_outputs, 1)) for part in (l1, l2, lower, upper)))

        # If each linear predictor has its own formula, a slope is zero in all the others.
        predictor_of_column = spec.layout.owners
        if predictor_of_column is not None:
            in_other_formula = is_slope & (predictor_of_column != np.arange(n_outputs)[:, None])
            penalty.lower[in_other_formula] = 0
            penalty.upper[in_other_formula] = 0
        # Where only differences between linear predictors matter, as in a multinomial, a column
        # with no penalty or bound is identified by holding its coefficient for one class at zero.
        reference = self._family.held_predictor
        self._unidentified = np.zeros(len(scales), dtype=bool)
        if reference is not None:
            self._unidentified = (factors == 0) & np.isinf(lower) & np.isinf(upper)
            penalty.lower[reference, self._unidentified] = 0
            penalty.upper[reference, self._unidentified] = 0
        self._penalised = (factors > 0) & (penalty.lower < penalty.upper)
        if isinstance(self.columns, TermColumns):  # a term is one group across all the classes
            groups = np.tile(self.columns.term_of, (n_outputs, 1))
            return GroupLasso(penalty.l1, penalty.l2, penalty.lower, penalty.upper, groups)
        return penalty

    def _response_scale(self) -> float:
        """Return σ: as in glmnet, least squares is penalised in units of the response's spread."""
        if not self._family.is_least_squares:
            return 1.0
        rows = self._rows
        y = rows.y if rows.offset is None else rows.y - rows.offset
        centred = y if self._spec.intercept is None else y - rows.weights.dot(y)
        return math.sqrt(rows.weights.dot(centred**2)) or 1.0

    def _null_deviance(self, base_fit: LambdaSolution) -> float:
        """Return the intercept's deviance, which is `base_fit`'s unless a slope is unpenalised."""
        is_slope = np.arange(base_fit.coefs.shape[1]) != self._spec.intercept
        if not base_fit.coefs[:, is_slope].any():
            return base_fit.deviance
        all_slopes_penalised = replace(self._unit_penalty, l1=self._unit_penalty.l1 + is_slope)
        return self._descent(all_slopes_penalised).solve_unpenalised().deviance

    def _largest_lambda(self, scores: Floats) -> float:
        """Return λ_max, from the scores at the fit of the unpenalised columns."""
        sizes = self._unit_penalty.magnitudes(scores)[self._penalised]
        weights = np.broadcast_to(self._lasso_weights, scores.shape)[self._penalised]
        largest = float(np.max(sizes / weights, initial=0.0))
        return largest / max(self._options.l1_ratio, _LEAST_L1_RATIO)

    def _default_lambdas(self, lambda_max: float, descent: PathDescent) -> list[float]:
        """Return the geometric sequence from `lambda_max`. `descent` is at the path's start."""
        if lambda_max == 0:
            raise DataError(
                f"No penalised column is related to {self._spec.response_name!r} at all, so every "
                "lambda gives the same fit. Check that the response and the predictors vary."
            )
        design = self.columns.design
        options = self._options
        family = self._family
        n_slopes = design.n_columns - (self._spec.intercept is not None)
        min_ratio = options.lambda_min_ratio or (1e-2 if design.n_rows < n_slopes else 1e-4)
        if not (options.lambda_min_ratio or family.has_saturated_model):
            # This family's linear predictors may each be in different units. Their information
            # says which range of λ takes them all from heavily shrunk to nearly unpenalised.
            curvature = self._rows.curvature(descent.working_set.linear_predictor(descent.params))
            n_varying = len(family.free_predictors) - len(
                family.constant_predictors(self._spec.classes)
            )
            informations = [curvature.entry(k, k).sum() for k in family.free_predictors[:n_varying]]
            if options.l1_ratio == 0:
                lambda_max = max(lambda_max, max(informations) / _LEAST_L1_RATIO)
            # A lasso's λ is on the scale of a score, and a ridge's on that of an information.
            power = 0.5 if options.l1_ratio == 1 else 1
            min_ratio *= min(1.0, min(informations) ** power / lambda_max)
        return (lambda_max * min_ratio ** np.linspace(0, 1, options.n_lambdas)).tolist()

    def _early_end(self, stretches: list[Stretch], explained: Floats) -> int | None:
        """Return how many solutions to keep, if the path has levelled off in its last stretch.

        The rules are glmnet's, on the shares of the null deviance that the solutions explain.
        """
        first = max(len(explained) - len(stretches[-1].deviance), _FEWEST_LAMBDAS - 1)
        at = np.arange(first, len(explained))
        gains = explained[at] - explained[at - 1]
        if self._family.path_stop == "relative":
            is_flat = gains < _LEAST_GAIN * explained[at]
        elif self._family.path_stop == "relative over four":  # the gain over the last four steps
            is_flat = explained[at] - explained[at - 4] < 10 * _LEAST_GAIN * explained[at]
        else:
            is_flat = gains < _LEAST_GAIN
        is_complete = explained[at] > _MOST_EXPLAINED
        for last in at[is_flat | is_complete].tolist():
            if is_complete[last - first] or not self._may_fall_again(stretches, last - 1):
                return last + 1
        return None

    def _may_fall_again(self, stretches: list[Stretch], at: int) -> bool:
        """Return whether a deviance that is flat after solution `at` may only be pausing.

        It can while coefficients sit at their bounds. So go on if any bound is zero, or if every
        active coefficient is at a bound.
        """
        for limits in (self._options.lower_limits, self._options.upper_limits):
            if limits.default == 0 or 0 in limits.named.values():
                return True
        coordinates, values = Stretch.joined(stretches).nonzero(at)
        lower = self._unit_penalty.lower.ravel()[coordinates]
        upper = self._unit_penalty.upper.ravel()[coordinates]
        is_penalised = self._penalised.ravel()[coordinates]
        return not np.any((lower < values) & (values < upper) & is_penalised)

    def _trace(
        self, lambdas: Floats, path: Stretch, null_deviance: float, separated_at_start: bool
    ) -> Trace:
        """Return the solutions on the original scale, in the columns that ever enter."""
        n_columns = len(self.columns.scales)
        outputs, columns = np.divmod(path.coordinates, n_columns)
        used = np.arange(n_columns) == self._spec.intercept
        used[columns] = True
        positions = self.columns.sources(np.flatnonzero(used))
        used[positions] = True
        standardised = np.zeros((len(lambdas), self._rows.n_outputs, len(positions)))
        solutions = np.repeat(np.arange(len(lambdas)), path.counts)
        places = np.cumsum(used) - 1
        standardised[solutions, outputs, places[columns]] = path.values
        unidentified = self._unidentified[used]
        coefs = self.columns.to_original(standardised, positions)
        options = self._options
        for limits, bound in (
            (options.lower_limits, self._unit_penalty.lower),
            (options.upper_limits, self._unit_penalty.upper),
        ):
            if limits.is_infinite:
                continue
            # Undoing the scaling rounds, which could carry a coefficient past its limit.
            at_limit = (standardised == bound[:, used]) & (standardised != 0)
            coefs = np.where(at_limit, limits.values(self._spec)[used], coefs)
        # Report the coefficients that sum to zero over the classes, so that no class is special.
        coefs[..., unidentified] -= coefs[..., unidentified].mean(axis=1, keepdims=True)
        return Trace(
            lambdas=lambdas,
            positions=positions,
            coefs=coefs,
            deviance=self._total_weight * path.deviance,
            converged=path.converged,
            on_boundary=path.on_boundary,
            separated=path.separated | separated_at_start,
            null_deviance=self._total_weight * null_deviance,
        )
