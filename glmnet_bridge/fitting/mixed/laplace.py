"""Minus twice the log marginal likelihood of a mixed model, with its exact gradient.

The gradient allows for how the modes and the working weights move, by one adjoint solve.

That solve also takes in the penalised score g of the modes, although g = 0 in exact arithmetic. An
error in the modes changes the rows' scores in proportion to their weights W, while the information
on a variance or a group-level coefficient does not grow with W. So where rows are precise, as large
counts are, the error would swamp the gradient. With g included it cancels to first order.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.families import Gaussian, NegativeBinomial
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.dispersion import likeliest_dispersion, saturated_log_likelihood
from glmnet_bridge.fitting.mixed.effects import RandomEffects
from glmnet_bridge.fitting.mixed.modes import Border, Modes, System
from glmnet_bridge.fitting.mixed.quadrature import Integral, by_quadrature
from glmnet_bridge.fitting.mixed.stacking import (
    own_weights,
    paired,
    stacked_offset,
    stacked_terms,
    weigh,
    weight_slopes,
)
from glmnet_bridge.fitting.objective import Dispersion
from glmnet_bridge.fitting.shape import at_root
from glmnet_bridge.fitting.smoothing.working import Criterion
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.newton import Newton
from glmnet_bridge.solvers.objective import Evaluation

_MODES = Control("newton", tol=2e-5, progress=False)
_ROUGHEST_MODES = 0.1  # standard errors
_EPSILON = float(np.finfo(np.float64).eps)
_CHORD_STEPS = 3  # with the last factor, which cost far less than a new one


class Parameters(NamedTuple):
    """The factors' entries, the smooths' log strengths, any root of a shape, and coefficients."""

    factors: Floats
    logs: Floats
    shape: Floats
    coefs: Floats


class Point(NamedTuple):
    """The modes at some parameters, and all that was found there."""

    params: Parameters
    system: System
    modes: Floats
    deviance: float  # with the penalties
    dispersion: float
    df_resid: float  # what the dispersion divides that deviance by
    rounding: float  # about how many standard errors rounding puts in the gradient


@dataclass(eq=False)
class Laplace:
    """An objective in `Parameters`, flattened. It keeps its `latest` point.

    Of the `dense` columns, the coefficients of those `inner` are found with the modes, and those
    `integrated` are integrated out with them. A Gaussian model's are all inner, since its
    information does not depend on them.
    """

    rows: Observations
    family: Family
    scale: Dispersion
    dense: Floats
    effects: RandomEffects
    smooths: Criterion
    inner: Mask
    integrated: Mask
    free_shape: bool
    n_nodes: int
    start: Floats
    latest: Point | None = None

    def split(self, params: Floats) -> Parameters:
        sizes = [len(self.effects.entries[0]), len(self.smooths.diagonals), self.free_shape]
        return Parameters(*np.split(params, np.cumsum(sizes)))

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        with np.errstate(over="ignore", invalid="ignore"):  # a line search may try any parameters
            point = self._find_modes(self.split(params))
        if point is None:
            return Evaluation(math.inf, 0 * params)
        self.latest = point
        slopes = _Slopes(self, point)
        information = DenseInformation(slopes.average_information()) if curvature else None
        return Evaluation(slopes.value(), -slopes.gradient / 2, information)

    def family_at(self, shape: Floats) -> Family:
        return at_root(self.family, float(shape[0])) if len(shape) else self.family

    def _objective(self, params: Parameters) -> Modes:
        offset = self.dense[:, ~self.inner] @ params.coefs + stacked_offset(self.rows, self.family)
        penalty = (np.exp(params.logs) @ self.smooths.diagonals)[self.inner]
        values = self.effects.values @ self.effects.factor(params.factors)
        given = self.rows, self.family_at(params.shape), self.scale, offset
        return Modes(*given, self.dense[:, self.inner], penalty, self.effects.pattern, values)

    def _find_modes(self, params: Parameters) -> Point | None:
        objective = self._objective(params)
        if (start := self._warm_start(objective)) is None:
            return None
        rounding = self.latest.rounding if self.latest else _score_rounding(objective, start)
        control = replace(_MODES, tol=float(np.clip(10 * rounding, _MODES.tol, _ROUGHEST_MODES)))
        solver = Newton(objective, start, control, None, reuse=False)
        solution, (modes, found, _) = solver.descend(), solver.here
        if solution.curvature != Curvature.OBSERVED:
            found = objective.evaluate(modes, Curvature.OBSERVED)
        if not (solution.converged and (system := cast(System, found.information)).positive):
            return None
        dispersion, df_resid = self._dispersion(objective.family, found.deviance)
        rounding = max(_score_rounding(objective, modes), _elimination_rounding(system))
        return Point(params, system, modes, found.deviance, dispersion, df_resid, rounding)

    def _warm_start(self, objective: Modes) -> Floats | None:
        for start in [self.start] if self.latest is None else [self.latest.modes, self.start]:
            if math.isfinite((here := objective.evaluate(start, Curvature.NONE)).deviance):
                break
        else:
            return None
        if self.latest is None or objective.family == Gaussian():
            return start
        for _ in range(_CHORD_STEPS):
            trial = start + self.latest.system.solve(here.score)
            if not (there := objective.evaluate(trial, Curvature.NONE)).deviance <= here.deviance:
                break
            start, here = trial, there
        return start

    def _dispersion(self, family: Family, deviance: float) -> tuple[float, float]:
        """Maximise over the dispersion. Under REML the fixed effects use up some of the rows."""
        if not family.estimates_scale:
            return 1.0, math.inf
        deviance = max(deviance, self.smooths.least_deviance)
        count = self.rows.frequencies_or_ones().sum() - self.n_flat
        if family == Gaussian():
            return deviance / count, count
        guess = deviance / count if self.latest is None else self.latest.dispersion
        dispersion = likeliest_dispersion(self.rows, family, deviance, guess)
        return dispersion, deviance / dispersion

    @property
    def n_flat(self) -> int:
        """How many coefficients are integrated out under a flat prior."""
        return int(np.count_nonzero(self.integrated & ~self.smooths.diagonals.any(axis=0)))


def _score_rounding(objective: Modes, modes: Floats) -> float:
    """Return the rounding of a sum of the rows' scores, in standard errors of a random effect.

    The scores cancel within each group, which leaves an error of ε times their norm. It matters
    only for counts or weights in the billions that the model fits loosely.
    """
    terms = objective.terms(objective.offset + objective.times(modes), Curvature.NONE)
    spherical_scores = terms.score[:, None] * objective.values
    dispersion = objective.dispersion(float(terms.deviance.sum()))
    return _EPSILON * float(np.linalg.norm(spherical_scores)) / math.sqrt(dispersion)


def _elimination_rounding(system: System) -> float:
    """Return the rounding left by eliminating one grouping from another, as a share of the prior.

    Groupings share a direction, such as their common mean, in which the rows' information cancels
    and only the prior's is left.
    """
    pattern = system.modes.pattern
    if len(pattern.groupings) == 1:
        return 0.0
    information = np.abs(own_weights(system.weights)) @ system.modes.values**2
    return _EPSILON * float(information.max()) / math.sqrt(pattern.n_rest)


class _Slopes:
    """The criterion and its derivatives at one point."""

    def __init__(self, laplace: Laplace, point: Point) -> None:
        self._laplace, self._point, self._system = laplace, point, point.system
        objective, effects = point.system.modes, laplace.effects
        self._coefs, self._spherical = np.split(point.modes, [len(objective.penalty)])
        self._eta = objective.offset + objective.times(point.modes)
        self._terms = objective.terms(self._eta, Curvature.OBSERVED)
        score, own = self._terms.score, self._spherical[effects.pattern.slots]
        self._mode_score = objective.penalised_score(point.modes, score)
        mode_slopes = -2 * self._mode_score / point.dispersion
        self._integral = Integral(point.deviance, score, score[:, None] * own, mode_slopes)
        if laplace.n_nodes > 1:
            self._integral = by_quadrature(point.system, self._eta, point.modes, laplace.n_nodes)
        self._kept = laplace.integrated[laplace.inner]
        self._corner = Cholesky(point.system.border.matrix[np.ix_(self._kept, self._kept)])
        self._inverse = self._corner.inverse().matrix
        self._penalties = (np.exp(point.params.logs)[:, None] * laplace.smooths.diagonals)[
            :, laplace.inner
        ]
        self.gradient = self._gradient(own)

    def value(self) -> float:
        laplace, point, penalty = self._laplace, self._point, self._system.modes.penalty
        logdet = (
            self._system.crossed.logdet()
            + self._corner.logdet()
            - np.log(penalty[penalty > 0]).sum()
        )
        constant = 2 * saturated_log_likelihood(
            laplace.rows, self._system.modes.family, point.dispersion
        )
        constant += laplace.n_flat * math.log(2 * math.pi * point.dispersion)
        walls = laplace.smooths.walls(point.params.logs)[0]
        return float(self._integral.deviance / point.dispersion + logdet - constant + walls)

    def _products(self) -> tuple[Floats, Floats]:
        """Return the inverse information times each row: in its slots, and times the row again."""
        system, slots = self._system, self._system.modes.pattern.slots
        products = system.crossed.row_products()
        leverages = paired(products, system.modes.values, system.weights)
        if self._kept.any():
            residuals, slopes = (
                system.border.residuals[:, self._kept],
                system.border.slopes[:, self._kept],
            )
            pulled = residuals @ self._inverse
            leverages += paired(pulled, residuals, system.weights)
            products -= np.column_stack(
                [np.einsum("ij,ij->i", slopes[each], pulled) for each in slots.T]
            )
        shares = np.atleast_1d(self._integral.logdet_shares)
        return products * shares[:, None], leverages * shares[: leverages.shape[-1]]

    def _gradient(self, own: Floats) -> Floats:
        laplace, system, integral, unit = (
            self._laplace,
            self._system,
            self._integral,
            self._point.dispersion,
        )
        objective, weights = system.modes, system.weights
        products, leverages = self._products()
        tilts = np.zeros(len(self._eta))
        if objective.family != Gaussian():
            tilts = weight_slopes(laplace.rows, objective.family, self._eta, leverages)
        adjoint = system.solve(objective.pull_back(tilts) + integral.mode_slopes)
        moved = objective.times(adjoint)
        tilts -= weigh(weights, moved)
        of_coefs, of_effects = np.split(adjoint, [len(self._coefs)])
        by_slot = tilts[:, None] * own + 2 * (weigh(weights, products) - integral.moments / unit)
        by_slot += self._terms.score[:, None] * of_effects[objective.pattern.slots]
        self._of_factor = laplace.effects.values.T @ by_slot
        variances = np.zeros(len(self._coefs))
        variances[self._kept] = self._inverse.diagonal()
        priors = np.divide(
            1, objective.penalty, np.zeros(len(variances)), where=objective.penalty > 0
        )
        self._of_logs = self._penalties @ (
            self._coefs * (self._coefs / unit - of_coefs) + variances - priors
        )
        of_fixed = laplace.dense[:, ~laplace.inner].T @ (tilts - 2 * integral.score / unit)
        walls, of_shape = (
            laplace.smooths.walls(self._point.params.logs)[1],
            self._of_shape(leverages, moved),
        )
        return np.r_[
            self._of_factor[laplace.effects.entries], self._of_logs + walls, of_shape, of_fixed
        ]

    def _of_shape(self, leverages: Floats, moved: Floats) -> Floats:
        """Return the slope in the family's shape, by differences at fixed means."""
        laplace, shape, self._shape_curvature = self._laplace, self._point.params.shape, np.empty(0)
        if not len(shape):
            return shape
        least_root = 0.01
        if isinstance(laplace.family, NegativeBinomial):  # whose root matters from 1 / sqrt(mean)
            least_root /= math.sqrt(max(laplace.rows.y.mean() / 100, 1.0))
        step, values = 1e-3 * max(abs(shape[0]), least_root), []
        for way in (-1, 0, 1):
            family = laplace.family_at(shape + way * step)
            terms = stacked_terms(laplace.rows, family, self._eta, Curvature.OBSERVED)
            saturated = saturated_log_likelihood(laplace.rows, family, self._point.dispersion)
            likelihood = terms.deviance.sum() / self._point.dispersion - 2 * saturated
            values.append(likelihood + leverages @ terms.curvature + moved @ terms.score)
        self._shape_curvature = np.abs(np.diff(values, 2)) / step**2 / 2 + 1e-6
        return np.array([values[2] - values[0]]) / (2 * step)

    def average_information(self) -> Floats:
        """Return a positive matrix that is near half the Hessian (Gilmour and others 1995)."""
        laplace, system, unit = self._laplace, self._system, self._point.dispersion
        effects, objective = laplace.effects, system.modes
        factor, plain = (
            effects.factor(self._point.params.factors),
            effects.pattern.matrix(effects.values),
        )
        # These sums are of the scores after one more Newton step, for the reason given at the top.
        rest = objective.times(system.solve(self._mode_score))
        scores, moves = plain.T @ (self._terms.score - weigh(system.weights, rest)), []
        for change in map(effects.factor, np.eye(len(effects.entries[0]))):
            moves.append(plain @ effects.by_level(scores, change @ factor.T + factor @ change.T))
        shares = self._penalties / np.where(objective.penalty > 0, objective.penalty, 1)
        columns = np.column_stack([*moves, objective.dense @ (shares * self._coefs).T])
        stiffness = laplace.smooths.walls(self._point.params.logs)[2] + np.abs(self._of_logs)
        of_variances = self._residual_gram(columns) / (2 * unit)
        of_variances += block_diag(self._factor_curvature(factor), np.diag(stiffness / 2))
        of_coefs = self._residual_gram(laplace.dense[:, ~laplace.inner]) / unit
        return block_diag(of_variances, np.diag(self._shape_curvature), of_coefs)

    def _residual_gram(self, columns: Floats) -> Floats:
        """Return the information on some columns, with all the modes eliminated."""
        system, border = self._system, Border(self._system, columns, np.zeros(columns.shape[1]))
        cross = system.border.residuals.T @ weigh(system.weights, border.residuals)
        cross += system.border.slopes.T @ border.slopes
        return border.matrix - system.corner.solve(cross.T) @ cross

    def _factor_curvature(self, factor: Floats) -> Floats:
        """Return what comes of a covariance being the square of its factor. At zero it is all."""
        blocks, typical_weight = [], np.abs(own_weights(self._system.weights)).mean()
        for own in self._laplace.effects.components:
            among, (rows, columns) = (
                np.ix_(own.columns, own.columns),
                np.tril_indices(len(own.columns)),
            )
            slope = self._of_factor[among] @ np.linalg.pinv(factor[among], rcond=1e-10) / 2
            sizes, axes = np.linalg.eigh((slope + slope.T) / 2)
            # The floor is in the units of the factor, which are those of a row's noise.
            floor = 1e-9 * typical_weight / (1 + typical_weight * np.sum(factor[among] ** 2))
            positive = axes * (np.abs(sizes) + floor) @ axes.T
            blocks.append(positive[np.ix_(rows, rows)] * (columns[:, None] == columns))
        return block_diag(*blocks)
