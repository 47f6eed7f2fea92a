"""A linear mixed model's criterion, from cross-products that are stored once.

This is the L of `gradient.py`, with the same gradient and average information. A Gaussian model's
weights W are constant, so its rows enter only through

    G = ZᵀWZ,    B = ZᵀW[X y],    C = [X y]ᵀW[X y],

and an evaluation costs as much for a million rows as for a thousand. At any Λ, eliminate the
effects from every column of [X y]:

    M = ΛᵀGΛ + I,    U = M⁻¹ΛᵀB,    E = B - GΛU,    K⁺ = C - BᵀΛU.

K is the block of K⁺ for X, and β regresses y on X within K⁺. With c = (-β, 1), the modes are
u = Uc, the levels' scores are s = Ec, and the penalised deviance is Dₚ = cᵀK⁺c. On ν degrees of
freedom the dispersion is φ = Dₚ / ν, and with ₓ marking the columns for X,

    L = ν log φ + log|M| + log|K| + a constant,
    dL/dΛ = 2 Σ [GΛM⁻¹ - suᵀ/φ - EₓK⁻¹Uₓᵀ]    over the levels' blocks.

Only REML has the terms in K. With the columns vⱼ = (∂ΛΛᵀ/∂θⱼ)s of V, the average information is

    Vᵀ(G - GΛM⁻¹ΛᵀG - EₓK⁻¹Eₓᵀ)V / 2φ.

The core (`bindings/linear_mixed.cpp`) does all that in one call. K⁺ is a difference, so it loses
digits if the effects explain nearly all of a column. The search then goes back to the rows.

Reference: Bates, Mächler, Bolker and Walker (2015), Fitting linear mixed-effects models using lme4.
"""

import math
from typing import NamedTuple

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.dispersion import saturated_log_likelihood
from glmnet_bridge.fitting.marginal.modes import MixedProblem
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.bordered import MOST_INFLATION
from glmnet_bridge.linalg.crossed_iterative import needs_iteration
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import add_offset
from glmnet_bridge.solvers.objective import Evaluation


class LinearModes(NamedTuple):
    """L at some θ as an `evaluation`, with the modes (β, u), φ and K⁻¹ there."""

    evaluation: Evaluation
    params: Floats
    dispersion: float
    inverse: Floats


class CrossProducts:
    """L as an objective in θ. y is held as its residual from the coefficients `start`."""

    def __init__(self, problem: MixedProblem, start: Floats) -> None:
        rows = problem.rows
        random = problem.random
        groups = problem.effects.columns
        self._problem = problem
        self._start = start
        self._entries = np.column_stack(random.entries)
        self._df = float(rows.frequencies_or_ones().sum() - problem.n_flat)
        self._constant = self._df - problem.n_flat * math.log(2 * math.pi)
        self._constant -= 2 * saturated_log_likelihood(rows, problem.family, 1.0)

        eta = add_offset(problem.fixed.times(start), rows.offset)
        terms = problem.family.joint_likelihood.evaluate(eta, rows.response, Curvature.NONE)
        any_theta = np.zeros(len(self._entries))
        weighted = problem.predictor(problem.is_inner, problem.effects, any_theta).constant
        assert weighted is not None
        of_fixed, border = weighted.blocks
        gram = np.empty((len(start) + 1,) * 2)
        gram[:-1, :-1] = of_fixed
        gram[-1, :-1] = gram[:-1, -1] = problem.fixed.pull_back(terms.score)
        gram[-1, -1] = terms.deviance.sum()
        self._squares = gram.diagonal()
        self._mean_weight = float(weighted.weights.mean())
        self._native = native.LinearMixed(
            groups.pattern.structure,
            groups.values,
            weighted.weights[:, None] * groups.values,
            np.column_stack([border, groups.pull_back(terms.score)]),
            gram,
            self._df,
            problem.reml,
        )
        self._latest: tuple[bytes, LinearModes] | None = None

    @staticmethod
    def can_fit(problem: MixedProblem) -> bool:
        """Say whether this is Gaussian, of fixed and random terms alone, with an exact factor."""
        has_other_terms = len(problem.smooths.diagonals) or not problem.effects.is_random.all()
        if not problem.is_gaussian or has_other_terms or not problem.fixed.size:
            return False
        return not needs_iteration(problem.effects.columns.pattern)

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        return self.modes(params, curvature).evaluation

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def modes(self, theta: Floats, curvature: Curvature = Curvature.NONE) -> LinearModes:
        """Return all that is found at θ. L is infinite if rounding leaves no modes."""
        if self._latest is not None and not curvature and self._latest[0] == theta.tobytes():
            return self._latest[1]
        self._latest = theta.tobytes(), self._solve(theta, curvature)
        return self._latest[1]

    def is_accurate(self, theta: Floats) -> bool:
        """Say whether K⁺ keeps enough digits at θ, and the fit is not exact."""
        modes = self.modes(theta)
        if not math.isfinite(modes.evaluation.deviance):
            return False
        deviance = modes.dispersion * self._df
        of_fixed = (self._squares[:-1] * modes.inverse.diagonal()).max()
        inflation = max(of_fixed, self._squares[-1] / deviance)
        return bool(inflation <= MOST_INFLATION and deviance > self._problem.smooths.least_deviance)

    def _solve(self, theta: Floats, curvature: Curvature) -> LinearModes:
        random = self._problem.random
        n_fixed = len(self._start)
        entries = self._entries if curvature else self._entries[:0]
        factor = random.factor(theta)
        params = np.empty(n_fixed + random.effects.size)
        inverse = np.empty((n_fixed, n_fixed))
        gradient = np.empty(factor.shape)
        information = np.empty((len(entries), len(entries)))
        deviance, logdet = self._native.evaluate(
            factor, entries, params, inverse, gradient, information
        )
        dispersion = deviance / self._df
        if not math.isfinite(dispersion + logdet):
            return LinearModes(Evaluation(math.inf, 0 * theta), params, dispersion, inverse)

        params[:n_fixed] += self._start
        value = self._df * math.log(dispersion) + logdet + self._constant
        evaluation = Evaluation(value, gradient[random.entries] / -2)
        if curvature:
            information += random.factor_curvature(factor, gradient, self._mean_weight)
            evaluation.information = DenseInformation(information)
        return LinearModes(evaluation, params, dispersion, inverse)
