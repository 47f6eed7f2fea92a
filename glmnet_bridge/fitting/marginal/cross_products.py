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

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.dispersion import saturated_log_likelihood
from glmnet_bridge.fitting.marginal.compiled import CompiledCriterion, CompiledModes
from glmnet_bridge.fitting.marginal.modes import MixedProblem
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.bordered import MOST_INFLATION
from glmnet_bridge.linalg.crossed_iterative import needs_iteration
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import add_offset
from glmnet_bridge.solvers.objective import Evaluation


class CrossProducts(CompiledCriterion):
    """L as an objective in θ. y is held as its residual from the coefficients `start`."""

    def __init__(self, problem: MixedProblem, start: Floats) -> None:
        super().__init__(problem)
        rows = problem.rows
        groups = problem.effects.columns
        self._start = start
        self._df = float(rows.frequencies_or_ones().sum() - problem.n_flat)
        self._constant = self._df - problem.n_flat * math.log(2 * math.pi)
        self._constant -= 2 * saturated_log_likelihood(rows, problem.family, 1.0)

        eta = add_offset(problem.fixed.times(start), rows.offset)
        terms = problem.family.joint_likelihood.evaluate(eta, rows.response, Curvature.NONE)
        any_theta = np.zeros(len(self._entries))  # since the cross-products do not depend on θ
        weighted = problem.predictor(problem.is_inner, problem.effects, any_theta).constant
        assert weighted is not None
        of_fixed, border = weighted.blocks
        # C. As y is a residual, the rows' scores are Wy and their deviance is yᵀWy.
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

    @staticmethod
    def can_fit(problem: MixedProblem) -> bool:
        return problem.is_gaussian and not needs_iteration(problem.effects.columns.pattern)

    def _solve(self, params: Floats, entries: Indices) -> CompiledModes:
        random = self.problem.random
        n_fixed = len(self._start)
        factor = random.factor(params)
        modes = np.empty(n_fixed + random.effects.size)
        inverse = np.empty((n_fixed, n_fixed))
        gradient = np.empty(factor.shape)
        information = np.empty((len(entries), len(entries)))
        deviance, logdet = self._native.evaluate(
            factor, entries, modes, inverse, gradient, information
        )
        if not math.isfinite(deviance + logdet):
            return CompiledModes.failed(params)

        modes[:n_fixed] += self._start
        dispersion = deviance / self._df
        value = self._df * math.log(dispersion) + logdet + self._constant
        evaluation = Evaluation(value, gradient[random.entries] / -2)
        if len(entries):
            information += random.factor_curvature(factor, gradient, self._mean_weight)
            evaluation.information = DenseInformation(information)
        # A column's inflation is its sum of squares over what is left after elimination. The
        # subtraction has lost as many digits as that ratio has.
        of_fixed = (self._squares[:-1] * inverse.diagonal()).max()
        inflation = max(of_fixed, self._squares[-1] / deviance)
        is_accurate = inflation <= MOST_INFLATION and deviance > self.problem.smooths.least_deviance
        return CompiledModes(evaluation, modes, dispersion, inverse, bool(is_accurate))
