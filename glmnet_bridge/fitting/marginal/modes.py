"""The inner problem of a mixed model: the modes of its effects, at given variances.

The parameters of a mixed model fall into three kinds:

- ψ, which the outer search moves: the entries θ of the relative covariance factor Λ, the log
  smoothing parameters ρ, any shape parameter of the family on an unconstrained scale (its "root"),
  and the "outer" fixed coefficients;
- v = (β, u), the "inner" fixed coefficients and the effects, which minimise the penalised deviance
  Dₚ = D + βᵀSβ + uᵀu at each ψ. These are the modes;
- φ, the dispersion, which has its own maximum at each ψ.

Of the inner parameters, those that are "integrated" enter the determinant of Laplace's
approximation: the random effects, the smooths' penalised coefficients, and under REML all the rest.
A Gaussian model's information does not depend on its coefficients, so they are all inner. In other
families it does, so the unpenalised ones are outer, and so are any absorbed effects α.

An inner coefficient minimises Dₚ alone, and so ignores the rest of the criterion L: the determinant
and any correction by quadrature. Where that matters, the rest is linearised, and the modes minimise

    Dₚ + 2fᵀv,    with the "linear term" f = (φ/2) ∂(L - Dₚ/φ)/∂v.

That moves such coefficients from their joint modes to their marginal ones, which minimise L.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.dispersion import likeliest_dispersion
from glmnet_bridge.fitting.effects import Effects
from glmnet_bridge.fitting.marginal.random_effects import RandomEffects
from glmnet_bridge.fitting.marginal.smoothness import SmoothPenalties
from glmnet_bridge.fitting.objective import Deviance, Dispersion, with_penalty
from glmnet_bridge.fitting.shape import at_root
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, RowTerms
from glmnet_bridge.linalg.bordered import CrossedInformation
from glmnet_bridge.linalg.information import Information
from glmnet_bridge.linalg.observations import Observations, add_offset
from glmnet_bridge.linalg.stacked import diagonal_weights
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.predictors.grouped import GroupedEvaluation, GroupedPredictor, GroupedProducts
from glmnet_bridge.predictors.joint_design import FixedColumns, JointDesign, WeightedDesign
from glmnet_bridge.solvers.constrained import Constrained
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.newton import Newton
from glmnet_bridge.solvers.objective import Evaluation

_NEWTON_CONTROL = Control("newton", tol=2e-5, progress=False)
_CONSTRAINED_CONTROL = Control("irls", tol=1e-7, progress=False)
_LOOSEST_TOL = 0.1  # for the modes, in standard errors, however great the rounding error
_EPSILON = float(np.finfo(np.float64).eps)
_CHORD_STEPS = 3  # Newton steps that reuse the last Cholesky factor of H, and so are cheap


class OuterParameters(NamedTuple):
    """ψ, in its parts. Any but the first may be empty.

    Attributes
    ----------
    theta : array
        The free entries θ of Λ.
    logs : array
        The log smoothing parameters, ρ = log λ.
    shape : array
        The family's shape parameter on its unconstrained scale, if it is estimated.
    coefs : array
        The outer fixed coefficients.
    """

    theta: Floats
    logs: Floats
    shape: Floats
    coefs: Floats


@dataclass(frozen=True, eq=False)
class MixedProblem:
    """What stays the same throughout the search for a mixed model's variances.

    Attributes
    ----------
    random : RandomEffects
    effects : Effects
        The random effects together with any absorbed ones.
    is_inner : array of bool
        For each of the coefficients of `fixed`.
    constraints : array or None
        R, where Rv ≥ 0 holds curves to their shapes.
    """

    rows: Observations
    family: Family
    scale: Dispersion
    fixed: FixedColumns
    random: RandomEffects
    effects: Effects
    smooths: SmoothPenalties
    is_inner: Mask
    reml: bool
    free_shape: bool
    constraints: Floats | None = None

    @cached_property
    def is_gaussian(self) -> bool:
        """Whether the deviance is quadratic, so that the curvature is constant."""
        return self.family.is_least_squares

    @cached_property
    def is_integrated(self) -> Mask:
        """Mark the fixed coefficients that are integrated out."""
        return self.smooths.is_penalised | (self.is_inner & self.reml)

    @property
    def inner_effects(self) -> Effects:
        return self.effects if self.is_gaussian or self.reml else self.random.effects

    @property
    def integrated_effects(self) -> Effects:
        return self.effects if self.reml else self.random.effects

    @property
    def has_outer_effects(self) -> bool:
        return self.inner_effects is not self.effects

    @cached_property
    def n_flat(self) -> int:
        """How many independent parameters are integrated out under a flat prior."""
        n_coefs = np.count_nonzero(self.is_integrated & ~self.smooths.is_penalised)
        return int(n_coefs + np.count_nonzero(self.integrated_effects.prior == 0))

    @cached_property
    def outer_columns(self) -> FixedColumns:
        return self.fixed.among(~self.is_inner)

    def split(self, params: Floats) -> OuterParameters:
        logs_start = len(self.random.entries[0])
        shape_start = logs_start + len(self.smooths.diagonals)
        coefs_start = shape_start + self.free_shape
        return OuterParameters(
            theta=params[:logs_start],
            logs=params[logs_start:shape_start],
            shape=params[shape_start:coefs_start],
            coefs=params[coefs_start:],
        )

    def family_at(self, shape: Floats) -> Family:
        return at_root(self.family, float(shape[0])) if len(shape) else self.family

    def predictor(self, chosen: Mask, effects: Effects, theta: Floats) -> GroupedPredictor:
        """Return the predictor of the `chosen` fixed coefficients and some effects."""
        key = chosen.tobytes(), effects
        if key not in self._predictors:
            design = JointDesign(self.fixed.among(chosen), effects.columns)
            constant = (
                WeightedDesign(design, self._constant_curvature) if self.is_gaussian else None
            )
            self._predictors[key] = GroupedPredictor(design, constant=constant)
        known = self._predictors[key]
        loadings = effects.loadings(self.random.factor(theta))
        return GroupedPredictor(known.design, loadings, constant=known.constant)

    def objective(
        self, outer: OuterParameters, absorbed: Floats | None, linear_term: Floats | None = None
    ) -> ModeObjective:
        """Return Dₚ + 2fᵀv as an objective in v. `absorbed` is α, if that is outer."""
        rows = self.rows
        if len(outer.coefs) or absorbed is not None:
            offset = add_offset(self.outer_columns.times(outer.coefs), rows.offset)
            if absorbed is not None:
                effects = self.effects.joined(np.zeros(self.random.effects.size), absorbed)
                self.effects.columns.add_to(offset, effects)
            rows = replace(rows, offset=offset)
        family = self.family_at(outer.shape)
        predictor = self.predictor(self.is_inner, self.inner_effects, outer.theta)
        penalty = np.concatenate(
            [self.smooths.total(outer.logs)[self.is_inner], self.inner_effects.prior]
        )
        deviance = Deviance(rows, family.joint_likelihood, predictor, self.scale)
        return ModeObjective(deviance, family, predictor, Ridge(penalty), linear_term)

    @cached_property
    def _predictors(self) -> dict[tuple[bytes, Effects], GroupedPredictor]:
        return {}

    @cached_property
    def _constant_curvature(self) -> JointCurvature:
        eta = np.zeros(self.rows.n_rows)
        return self.family.joint_likelihood.evaluate(eta, self.rows.response).curvature


@dataclass(eq=False)
class ModeObjective:
    """Dₚ + 2fᵀv. If the curvature is constant, all its evaluations share one factor."""

    deviance: Deviance
    family: Family
    predictor: GroupedPredictor
    penalty: Ridge
    linear_term: Floats | None
    _information: Information | None = None

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        unpenalised = self.deviance.evaluate(params, curvature)
        evaluation = with_penalty(unpenalised, self.penalty, params, curvature)
        if curvature and self.predictor.constant is not None:
            self._information = evaluation.information = self._information or evaluation.information
        if self.linear_term is not None and math.isfinite(evaluation.deviance):
            evaluation.deviance += 2 * float(self.linear_term @ params)
            evaluation.score -= self.linear_term
        return evaluation

    def dispersion(self, deviance: float) -> float:
        return self.deviance.dispersion(deviance)


@dataclass(frozen=True, eq=False)
class Modes:
    """The modes v at some outer parameters, and all that was found there.

    Attributes
    ----------
    absorbed : array or None
        α, if that is outer.
    linear_term : array or None
        f, if the modes minimise Dₚ + 2fᵀv.
    deviance, score : float, array
        Dₚ, and minus the gradient of half of it.
    information : CrossedInformation
        The observed H for v.
    binding : array
        The rows of the constraints that hold with equality.
    df_resid : float
        What Dₚ is divided by, to give the dispersion.
    rounding : float
        The rounding error of the gradient of L, roughly, as the step that it would cause in
        standard errors. No search can be more accurate than this.
    """

    problem: MixedProblem
    outer: OuterParameters
    absorbed: Floats | None
    linear_term: Floats | None
    family: Family
    predictor: GroupedPredictor
    params: Floats
    eta: Floats
    terms: RowTerms[JointCurvature]
    deviance: float
    score: Floats
    information: CrossedInformation
    binding: Floats
    dispersion: float
    df_resid: float
    rounding: float

    @property
    def curvature(self) -> JointCurvature:
        return products_of(self.information).weighted.curvature

    @property
    def coefs(self) -> Floats:
        """All the fixed coefficients, inner and outer."""
        is_inner = self.problem.is_inner
        coefs = np.empty(len(is_inner))
        coefs[is_inner] = self.params[: self.predictor.n_fixed]
        coefs[~is_inner] = self.outer.coefs
        return coefs

    @property
    def effects(self) -> Floats:
        """All the effects, random and absorbed."""
        inner = self.params[self.predictor.n_fixed :]
        return inner if self.absorbed is None else self.problem.effects.joined(inner, self.absorbed)

    @property
    def residual(self) -> Floats:
        """The score of Dₚ + 2fᵀv, which would be zero if the modes were exact."""
        return self.score if self.linear_term is None else self.score - self.linear_term

    def held_in(self, wider: MixedProblem) -> tuple[OuterParameters, Floats, Floats]:
        """Return this fit as the ψ, v and f of a `wider` problem, which has more inner parameters.

        A parameter that was outer minimises L, so its score in Dₚ is not zero. Setting its entry of
        f to that score makes its present value the mode. The scores are taken after one more Newton
        step, since with large weights the error in the modes would swamp them.
        """
        last_step = self.predictor.times(self.information.factorise().solve(self.residual))
        scores = self.terms.score - self.curvature.times(last_step)
        predictor = wider.predictor(wider.is_inner, wider.inner_effects, self.outer.theta)
        linear_term = predictor.transpose_times(scores)
        effects = self.params[self.predictor.n_fixed :]
        was_inner = np.ones(len(effects), bool)
        if wider.inner_effects is not self.problem.inner_effects:
            effects = self.effects
            was_inner = wider.effects.is_random
        was_inner = np.r_[self.problem.is_inner[wider.is_inner], was_inner]
        linear_term[was_inner] = 0 if self.linear_term is None else self.linear_term
        outer = self.outer._replace(coefs=self.coefs[~wider.is_inner])
        return outer, np.r_[self.coefs[wider.is_inner], effects], linear_term

    @cached_property
    def integrated(self) -> CrossedInformation:
        """H among the parameters that are integrated out."""
        problem = self.problem
        if problem.integrated_effects is not problem.inner_effects:
            return self.information_on(problem.is_integrated, problem.integrated_effects)
        is_effect = np.ones(problem.inner_effects.size, bool)
        return self.information.among(np.r_[problem.is_integrated[problem.is_inner], is_effect])

    @cached_property
    def conditional(self) -> CrossedInformation:
        """H for everything but ψ: the modes, and α even if that is outer."""
        if not self.problem.has_outer_effects:
            return self.information
        return self.information_on(self.problem.is_inner, self.problem.effects)

    @cached_property
    def whole(self) -> CrossedInformation:
        """H for all the fixed coefficients and all the effects."""
        problem = self.problem
        if problem.is_inner.all():
            return self.conditional
        predictor = problem.predictor(
            np.ones_like(problem.is_inner), problem.effects, self.outer.theta
        )
        products = predictor.products(self.family.joint_likelihood, self.curvature)
        return self.conditional.beside(products, problem.smooths.total(self.outer.logs))

    def information_on(self, chosen: Mask, effects: Effects) -> CrossedInformation:
        """Return H at these modes for the `chosen` fixed coefficients and some effects."""
        predictor = self.problem.predictor(chosen, effects, self.outer.theta)
        products = predictor.products(self.family.joint_likelihood, self.curvature)
        ridge = self.problem.smooths.total(self.outer.logs)[chosen]
        return CrossedInformation(products, np.arange(len(ridge)), ridge, effects.prior)


def products_of(information: CrossedInformation) -> GroupedProducts:
    assert isinstance(information.products, GroupedProducts)
    return information.products


def find_modes(
    problem: MixedProblem,
    outer: OuterParameters,
    absorbed: Floats | None,
    linear_term: Floats | None,
    start: Floats,
    latest: Modes | None,
) -> Modes | None:
    """Minimise Dₚ from the `latest` modes, or else from `start`.

    Return None if the search fails, or ends where H is not positive definite.
    """
    objective = problem.objective(outer, absorbed, linear_term)
    if (begun := _warm_start(problem, objective, start, latest)) is None:
        return None
    params, first = begun
    binding = np.empty((0, len(params)))
    solver: Newton | Constrained
    if problem.constraints is None:
        rounding = latest.rounding if latest else _score_rounding(objective, first)
        tol = min(max(10 * rounding, _NEWTON_CONTROL.tol), _LOOSEST_TOL)
        known = first if first.information else None
        solver = Newton(objective, params, replace(_NEWTON_CONTROL, tol=tol), known, reuse=False)
        solution = solver.descend()
    else:
        solver = Constrained(objective, params, problem.constraints, _CONSTRAINED_CONTROL)
        solution = solver.descend()
        binding = solver.binding
    params, evaluation, _ = solver.here
    if solution.curvature != Curvature.OBSERVED:
        evaluation = objective.evaluate(params, Curvature.OBSERVED)
    information = evaluation.matrix
    # Far out towards a limit, a curvature can overflow where the deviance alone does not.
    is_finite = math.isfinite(evaluation.deviance)
    if not (is_finite and solution.converged and information.factorise().positive):
        return None

    unpenalised = evaluation.unpenalised
    assert isinstance(information, CrossedInformation)
    assert isinstance(unpenalised, GroupedEvaluation)
    deviance = unpenalised.deviance + objective.penalty.value(params)
    dispersion, df_resid = _dispersion(problem, objective.family, deviance, latest)
    return Modes(
        problem=problem,
        outer=outer,
        absorbed=absorbed,
        linear_term=linear_term,
        family=objective.family,
        predictor=objective.predictor,
        params=params,
        eta=unpenalised.eta,
        terms=unpenalised.terms,
        deviance=deviance,
        score=evaluation.score if linear_term is None else evaluation.score + linear_term,
        information=information,
        binding=binding,
        dispersion=dispersion,
        df_resid=df_resid,
        rounding=max(_score_rounding(objective, evaluation), _elimination_rounding(information)),
    )


def _warm_start(
    problem: MixedProblem, objective: ModeObjective, start: Floats, latest: Modes | None
) -> tuple[Floats, Evaluation] | None:
    """Return a feasible point, moved towards the modes by steps with the latest factor."""
    takes_chords = latest is not None and not problem.is_gaussian and problem.constraints is None
    kind = Curvature.NONE if takes_chords else Curvature.OBSERVED
    for params in [start] if latest is None else [latest.params, start]:
        here = objective.evaluate(params, kind)
        if math.isfinite(here.deviance):
            break
    else:
        return None
    if latest is not None and takes_chords:
        for _ in range(_CHORD_STEPS):
            trial = params + latest.information.factorise().solve(here.score)
            there = objective.evaluate(trial, Curvature.NONE)
            if not there.deviance <= here.deviance:
                break
            params = trial
            here = there
    return params, here


def _dispersion(
    problem: MixedProblem, family: Family, deviance: float, latest: Modes | None
) -> tuple[float, float]:
    """Return the φ that minimises L, and Dₚ / φ, which is n - n_flat in a Gaussian model."""
    if not family.estimates_scale:
        return 1.0, math.inf
    deviance = max(deviance, problem.smooths.least_deviance)
    count = problem.rows.frequencies_or_ones().sum() - problem.n_flat
    if problem.is_gaussian:
        return deviance / count, count
    guess = deviance / count if latest is None else latest.dispersion
    dispersion = likeliest_dispersion(problem.rows, family, deviance, guess, problem.n_flat)
    return dispersion, deviance / dispersion


def _score_rounding(objective: ModeObjective, evaluation: Evaluation) -> float:
    """Return the rounding of a sum of the rows' scores, in standard errors of a random effect.

    The scores cancel within each group, which leaves an error of ε times their norm. It matters
    only for counts or weights in the billions that the model fits loosely.
    """
    unpenalised = evaluation.unpenalised
    assert isinstance(unpenalised, GroupedEvaluation)
    predictor = objective.predictor
    scores = predictor.design.groups.stacked(unpenalised.terms.score)
    squares = float((scores**2 @ predictor.loaded_values**2).sum())
    return _EPSILON * math.sqrt(squares / objective.dispersion(unpenalised.deviance))


def _elimination_rounding(information: CrossedInformation) -> float:
    """Return the rounding left by eliminating one grouping from another, as a share of the prior.

    Groupings share a direction, such as their common mean, in which the rows' information cancels
    and only the prior's is left.
    """
    predictor = products_of(information).predictor
    pattern = predictor.design.groups.pattern
    if not pattern.n_rest:
        return 0.0
    weights = np.abs(diagonal_weights(information.products.weights))
    return (
        _EPSILON * float((weights @ predictor.loaded_values**2).max()) / math.sqrt(pattern.n_rest)
    )
