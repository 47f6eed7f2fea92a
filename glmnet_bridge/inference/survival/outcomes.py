"""Survival, risk or the restricted mean by a time, as what effects average in place of the mean.

An estimate Q is a function of the parameters θ of the predictor. In a Cox model it also rests on
the baseline's jumps λ, which are themselves a function of θ through the training rows. With c the
gradient in λ,

    g = ∂Q/∂θ + c ∂λ/∂θ,    Var(Q) = g Cov(θ) gᵀ + Var(c λ | θ) + 2 Cov(c λ | θ, g θ).

If the model is right and rows are independent, the jumps are uncorrelated with each other and with
θ (Tsiatis 1981). Otherwise the last two terms come from the rows' influences, as in `units.py`.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.base import slopes_in_eta
from glmnet_bridge.families.lifetimes import AcceleratedFailureTime
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.effects.gradients import ErrorSource
from glmnet_bridge.inference.effects.surface import Outcome, OwnErrors, Surface
from glmnet_bridge.inference.effects.variance_errors import Adjustment
from glmnet_bridge.inference.survival import units
from glmnet_bridge.inference.survival.baseline import Baseline, Blocks, Quantity, RowValues
from glmnet_bridge.inference.survival.counting import EventCounts
from glmnet_bridge.inference.survival.times import chance_limits, risk_limits
from glmnet_bridge.linalg.covariance import Covariance, DenseCovariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.directions import LEAST_SHIFT, displacement
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.predictors.base import Differentiable, FittedPredictor

_ENTRIES_AT_ONCE = 2**16
_MOST_ROWS_AT_ONCE = 2**15
# exp(-exp(η)) is as hard to integrate as a logistic curve of twice the spread.
_STEEPNESS = 2.0
_FLAT = 1e-6  # the slope in η of a chance that an infinite coefficient has taken to its limit


class Chunk(NamedTuple):
    """The quantity for the rows `at`, and its slopes in the errors of any variances of groups."""

    at: slice
    rows: RowValues
    in_variances: Floats


@dataclass(frozen=True, eq=False)
class TimeOutcome(Outcome):
    """One `quantity`, for any family of a time to an event.

    A gradient is in θ, then in the errors of any variances, then in the blocks of any baseline.
    If the fit `is_separated`, a quantity that has reached its limit has no standard error.
    """

    quantity: Quantity
    is_separated: bool

    def values(self, surface: Surface, design: Design, eta: Floats, strata: Indices) -> Floats:
        values = np.empty(len(eta))
        for chunk in self._chunks(surface, design, eta, strata):
            values[chunk.at] = chunk.rows.values
        return np.where(self.undetermined(design, strata), np.nan, values)

    def row_gradients(
        self, surface: Surface, design: Design, eta: Floats, strata: Indices, in_parameters: bool
    ) -> Floats:
        """Return a gradient for each row, which is in the baseline alone unless `in_parameters`."""
        gradients = []
        for at, rows, in_variances in self._chunks(surface, design, eta, strata):
            for k, row in enumerate(range(at.start, at.stop)):
                in_blocks = self._in_all_strata(surface, rows.in_blocks[k : k + 1], strata[[row]])
                parts = [in_blocks]
                if in_parameters:
                    slopes = rows.in_eta[k].reshape(1, *eta.shape[1:])
                    in_theta = _pull_back(surface)(design.take(np.array([row])), slopes)
                    parts = [in_theta, in_variances[k], in_blocks]
                gradients.append(self._unless_at_limit(np.concatenate(parts), rows.in_eta[k]))
        return np.array(gradients)

    def total(
        self,
        surface: Surface,
        rows: Scenario,
        design: Design,
        eta: Floats,
        weights: Floats,
        in_parameters: bool,
    ) -> tuple[Floats, Floats]:
        strata = self._strata_of(rows)
        values = np.empty(len(eta))
        in_eta = np.empty(eta.shape)
        in_variances = in_blocks = np.zeros(1)
        for chunk in self._chunks(surface, design, eta, strata):
            at = chunk.at
            values[at] = chunk.rows.values
            in_eta[at] = (weights[at, None] * chunk.rows.in_eta).reshape(in_eta[at].shape)
            in_variances = in_variances + weights[at] @ chunk.in_variances
            weighted = weights[at, None, None] * chunk.rows.in_blocks
            in_blocks = in_blocks + self._in_all_strata(surface, weighted, strata[at])
        values[self.undetermined(design, strata)] = np.nan
        if not in_parameters:
            return values, in_blocks[None]
        gradient = np.concatenate([_pull_back(surface)(design, in_eta), in_variances, in_blocks])
        return values, self._unless_at_limit(gradient, in_eta / np.abs(weights).sum())[None]

    def _unless_at_limit(self, gradient: Floats, in_eta: Floats) -> Floats:
        unit = self.quantity.time if self.quantity.kind == "rmst" else 1.0
        is_at_limit = self.is_separated and np.abs(in_eta).sum() < _FLAT * unit
        return gradient * np.nan if is_at_limit else gradient

    def label(self, spec: DesignSpec) -> str:
        kind, time, cause = self.quantity
        causes = spec.response.causes
        if kind == "risk":
            return f"risk{f' of {causes[cause]}' * (len(causes) > 1)} by {time:g}"
        return f"{'restricted mean ' * (kind == 'rmst')}survival to {time:g}"

    def limits(self, estimates: Floats, margins: Floats) -> Floats:
        if self.quantity.kind == "risk":
            return risk_limits(estimates, margins)
        most = self.quantity.time if self.quantity.kind == "rmst" else 1.0
        with np.errstate(invalid="ignore"):
            return most * chance_limits(estimates / most, margins / most)

    def _chunks(
        self, surface: Surface, design: Design, eta: Floats, strata: Indices
    ) -> Iterator[Chunk]:
        """Evaluate the rows, averaged over any population of groups."""
        table = eta[:, None] if eta.ndim == 1 else eta
        size = min(_ENTRIES_AT_ONCE // self._width(surface) + 1, _MOST_ROWS_AT_ONCE)
        for start in range(0, len(eta), size):
            at = slice(start, min(start + size, len(eta)))
            if surface.population is None:
                rows = self._evaluate(surface, table[at], strata[at])
                yield Chunk(at, rows, np.empty((len(rows.values), 0)))
                continue
            ((_, effects),) = surface.population.effects(design.take(np.arange(start, at.stop)))
            sums: list[Floats] = [np.zeros(1)] * 4
            for weight, shifts, changes in effects.nodes(_STEEPNESS / self._unit_of_eta(table[at])):
                shifted = table[at].copy()
                shifted[:, effects.predictors] += shifts
                rows = self._evaluate(surface, shifted, strata[at])
                in_variances = np.einsum("ik,ilk->il", rows.in_eta[:, effects.predictors], changes)
                terms = zip(sums, (*rows, in_variances), strict=True)
                sums = [total + weight * term for total, term in terms]
            yield Chunk(at, RowValues(*sums[:3]), sums[3])

    @abstractmethod
    def _evaluate(self, surface: Surface, eta: Floats, strata: Indices) -> RowValues: ...

    # The defaults are those of a model without a baseline.

    def undetermined(self, design: Design, strata: Indices) -> Mask:
        """Mark the rows that need an aliased coefficient, unless the surface does that itself."""
        return np.zeros(len(strata), bool)

    def n_blocks(self, surface: Surface) -> int:
        """Return the length of a gradient in the baseline."""
        return 0

    def _strata_of(self, rows: Scenario) -> Indices:
        return np.zeros(len(rows.source.index), np.int64)

    def _width(self, surface: Surface) -> int:
        """Return how many numbers one row's evaluation holds."""
        return 1

    def _unit_of_eta(self, eta: Floats) -> float:
        """Return the change in η that multiplies a cumulative hazard by about e."""
        return 1.0

    def _in_all_strata(self, surface: Surface, in_blocks: Floats, strata: Indices) -> Floats:
        """Add up rows' slopes in the blocks of their own strata."""
        return np.empty(0)


@dataclass(frozen=True, eq=False)
class ParametricOutcome(TimeOutcome):
    family: AcceleratedFailureTime

    def _evaluate(self, surface: Surface, eta: Floats, strata: Indices) -> RowValues:
        slopes = slopes_in_eta(self._values_at, eta)
        return RowValues(self._values_at(eta), slopes, np.empty((len(eta), 0, 0)))

    def _values_at(self, eta: Floats) -> Floats:
        kind, time, _ = self.quantity
        if kind == "rmst":
            return self.family.restricted_mean(time, eta)
        hazards = self.family.cumulative_hazard(time, eta)
        return np.exp(-hazards) if kind == "survival" else -np.expm1(-hazards)

    def _unit_of_eta(self, eta: Floats) -> float:
        return float(np.exp(eta[:, 1].min()))

    def own_errors(self, surface: Surface, gradients: Floats) -> OwnErrors:
        return OwnErrors(gradients)


class TrainingRows(NamedTuple):
    """The training `rows` of a Cox model, with what their influence on its baseline needs.

    If `is_robust`, `bread` is the inverse information of θ, where that is known.
    """

    rows: Observations
    ties: str
    is_robust: bool = False
    bread: Covariance | None = None

    def counts(self, predictor: FittedPredictor) -> tuple[list[EventCounts], Floats]:
        """Return the events of each cause, and the centre from which their η is measured."""
        rows = self.rows
        eta = predictor.linear_predictor(rows.design, rows.offset).reshape(rows.n_rows, -1)
        centre = np.array([np.mean(own, where=np.isfinite(own)) for own in eta.T])
        centred = (eta - centre).T.copy()
        return [EventCounts(rows, own, k, self.ties) for k, own in enumerate(centred)], centre

    def baseline(self, predictor: FittedPredictor, alias_probe: Floats | None) -> Baseline:
        counts, centre = self.counts(predictor)
        follow_up = self.rows.follow_up
        assert follow_up is not None
        strata = (
            np.zeros(len(follow_up), np.int64) if follow_up.strata is None else follow_up.strata
        )
        last_times = np.zeros(strata.max() + 1)
        np.maximum.at(last_times, strata, follow_up.stop)
        sets = counts[0].sets
        jumps = np.column_stack([own.jumps for own in counts])
        alias_levels = np.zeros(len(last_times))
        alias_levels[strata] = _along(self.rows.design, alias_probe)
        return Baseline(sets.times, sets.strata, jumps, centre, last_times, alias_levels)


@dataclass(frozen=True, eq=False)
class CoxOutcome(TimeOutcome):
    """The `baseline` is that of the `fitted` predictor. Any other, such as a refit, gets its own.

    Without the `training` rows there are no standard errors. Averages over groups multiply the
    baseline by `population_factors`, which has one for each cause.
    """

    baseline: Baseline
    fitted: FittedPredictor
    training: TrainingRows | None
    population_factors: Floats
    alias_probe: Floats | None
    _last: list[tuple[FittedPredictor, Blocks]] = field(default_factory=list)

    def _blocks(self, surface: Surface) -> Blocks:
        if not (self._last and self._last[0][0] is surface.predictor):
            baseline = self.baseline
            if surface.predictor is not self.fitted and self.training is not None:
                baseline = self.training.baseline(surface.predictor, self.alias_probe)
            if surface.population is not None:
                centre = baseline.centre - np.log(self.population_factors)
                baseline = baseline._replace(centre=centre)
            self._last[:] = [(surface.predictor, Blocks(baseline, self.quantity))]
        return self._last[0][1]

    def _evaluate(self, surface: Surface, eta: Floats, strata: Indices) -> RowValues:
        return self._blocks(surface).evaluate(eta, strata)

    def _strata_of(self, rows: Scenario) -> Indices:
        strata = rows.spec.strata_of(Rows(rows.source))
        if count := np.count_nonzero(strata >= len(self.baseline.last_times)):
            raise DataError(
                f"{count:,} of the rows are in strata that the fit did not have, so they have no "
                "baseline hazard. Leave them out of data=."
            )
        if not self.baseline.is_followed_to(self.quantity.time)[strata].all():
            where = " in one of the strata" * (len(self.baseline.last_times) > 1)
            raise DataError(
                f"Follow-up ends at {self.baseline.last_times[strata].min():g}{where}, so the data "
                f"say nothing of the time {self.quantity.time:g}. Pass an earlier time=."
            )
        return strata

    def undetermined(self, design: Design, strata: Indices) -> Mask:
        """A stratum's baseline takes up an aliased effect only at the value that it had there."""
        gaps = _along(design, self.alias_probe) - self.baseline.alias_levels[strata]
        return np.abs(gaps) > LEAST_SHIFT

    def n_blocks(self, surface: Surface) -> int:
        return self._blocks(surface).hazards.size

    def _width(self, surface: Surface) -> int:
        return self._blocks(surface).hazards[0].size

    def _in_all_strata(self, surface: Surface, in_blocks: Floats, strata: Indices) -> Floats:
        totals = np.zeros(self._blocks(surface).hazards.shape)
        if len(totals) == 1:
            return in_blocks.sum(axis=0).ravel()
        np.add.at(totals, strata, in_blocks)
        return totals.ravel()

    def own_errors(self, surface: Surface, gradients: Floats) -> OwnErrors:
        blocks = self._blocks(surface)
        in_parameters, in_blocks = np.split(gradients, [-blocks.hazards.size], axis=1)
        has_parameters = bool(in_parameters.size)
        assert self.training is not None
        rows = self.training.rows
        counts, _ = self.training.counts(surface.predictor)

        def to_parameters(by_cause: list[Floats]) -> Floats:
            slopes = by_cause[0] if len(by_cause) == 1 else np.column_stack(by_cause)
            return _pull_back(surface)(rows.design, slopes)

        # Each direction takes passes over the training rows, and many estimates share a few.
        loadings, directions = _low_rank(in_blocks)
        in_jumps = [(blocks.merging.T @ each.reshape(-1, len(counts))).T for each in directions]
        if has_parameters:
            through = np.array(
                [to_parameters(list(map(EventCounts.slopes_in_eta, counts, c))) for c in in_jumps]
            )
            in_parameters = in_parameters.copy()
            in_parameters[:, : through.shape[1]] += loadings @ through

        if not self.training.is_robust:
            errors = np.sqrt([own.jump_variances for own in counts])
            roots = np.array([(errors * c).ravel() for c in in_jumps])
            source = ErrorSource(list(loadings), DenseCovariance(roots @ roots.T))
            return OwnErrors(in_parameters, (source,))
        influences = np.column_stack(
            [sum(map(EventCounts.influences, counts, c)) for c in in_jumps]
        )
        multipliers = units.multipliers(influences, rows)
        own_covariance = multipliers.T @ influences
        cross = np.zeros(loadings.shape)
        if has_parameters and (bread := self.training.bread) is not None:
            scores = [
                to_parameters([own.weighted_scores(m.copy()) for own in counts])
                for m in multipliers.T
            ]
            cross = in_parameters[:, : len(scores[0])] @ bread.times(np.transpose(scores))
        unit = np.eye(len(own_covariance))
        form = DenseCovariance(np.block([[own_covariance, unit], [unit, 0 * unit]]))
        source = Adjustment(list(np.hstack([loadings, cross])), form)
        return OwnErrors(in_parameters, (source,), units.degrees_of_freedom(rows))


def _along(design: Design, probe: Floats | None) -> Floats:
    if probe is None:
        return np.zeros(design.n_rows)
    return displacement(design.select(np.arange(len(probe))), probe)


def _pull_back(surface: Surface) -> Callable[[Design, Floats], Floats]:
    return cast(Differentiable, surface.predictor).pull_back


def _low_rank(matrix: Floats) -> tuple[Floats, Floats]:
    """Factor a matrix as loadings times a few directions, with seven digits in every row."""
    matrix = np.nan_to_num(matrix, posinf=0, neginf=0)
    used = np.flatnonzero(matrix.any(axis=0))
    if not len(used):
        return np.zeros((len(matrix), 1)), np.zeros((1, matrix.shape[1]))
    sizes = np.abs(matrix).max(axis=1, keepdims=True)
    scaled = matrix[:, used] / np.where(sizes > 0, sizes, 1)
    _, singular_values, axes = np.linalg.svd(scaled, full_matrices=False)
    directions = np.zeros((np.count_nonzero(singular_values > 1e-7), matrix.shape[1]))
    directions[:, used] = axes[: len(directions)]
    return matrix @ directions.T, directions
