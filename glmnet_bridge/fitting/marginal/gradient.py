"""Minus twice the log marginal likelihood of a mixed model, and its exact gradient.

The notation is that of `modes.py`. With C = [X ZΛ] the inner columns, W the observed curvature,
H = CᵀWC + P, and Hᵢ its block among the integrated parameters, Laplace's approximation is

    L(ψ) = Dₚ(v̂) / φ + log|Hᵢ| - log|P|₊ - 2 ℓ_saturated(φ) - n_flat log(2πφ).

L depends on ψ both directly and through the modes v̂(ψ). Write s for the rows' scores,
g = Cᵀs - Pv for the penalised score, which is zero at the modes, and t = ∂log|Hᵢ|/∂η (`logdet.py`).
Since dv̂ = H⁻¹ ∂g, one adjoint solve covers the modes' movement for every parameter:

    a = H⁻¹ ∂L/∂v = H⁻¹(Cᵀt - 2g/φ),        dL/dψ = ∂L/∂ψ + aᵀ ∂g/∂ψ.

With r = t - WCa - 2s/φ, which is the total derivative of L in an offset, that gives

    dL/dβ = Xᵀr                                           for outer coefficients, and likewise α,
    dL/dΛ = Σ [Zᵀr uᵀ + Zᵀs aᵤᵀ + 2 ZᵀWC Hᵢ⁻¹]            over the levels' blocks,
    dL/dρⱼ = λⱼ [βᵀSⱼ(β/φ - a) + tr(Sⱼ(Hᵢ⁻¹ - S⁻¹))].

A shape parameter's derivative is a central difference at fixed η. φ is at its maximum, so adds
none.

g is kept in a although it vanishes in exact arithmetic. An error in the modes changes the rows'
scores in proportion to W, while the information on a variance does not grow with W. So where rows
are precise, as large counts are, the error would swamp the gradient. With g it cancels to first
order. Where constraints R bind, the modes move within them, so a is projected to make Ra = 0.

Reference: Kristensen and others (2016), TMB: automatic differentiation and Laplace approximation.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, orth

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.fitting.dispersion import saturated_log_likelihood
from glmnet_bridge.fitting.marginal.logdet import (
    RowCovariances,
    by_row_gradient,
    compact_gradient,
    grouped_covariances,
)
from glmnet_bridge.fitting.marginal.modes import Modes, products_of
from glmnet_bridge.fitting.marginal.quadrature import Integral, Nodes, Quadrature
from glmnet_bridge.fitting.shape import shape_parameter
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.thresholds import Intervals
from glmnet_bridge.linalg.bordered import DenseFactor
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.crossed_iterative import RowFactor
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.stacked import diagonal_weights, weigh


class LaplaceGradient:
    """L and its derivatives at some modes, with any correction by `quadrature`."""

    def __init__(self, modes: Modes, quadrature: Quadrature | None = None) -> None:
        self.modes = modes
        self._problem = modes.problem
        self.nodes = None if quadrature is None else Nodes(quadrature, modes)
        self._integral = Integral.at(modes) if self.nodes is None else self.nodes.integral()
        self._integrated = modes.integrated
        self._integrated_factor = modes.integrated.factorise()
        self._bound_penalty = self._problem.smooths.bound_penalty(modes.outer.logs)

        mode_gradient = self._integral.mode_gradient / modes.dispersion
        offset_gradient = self._integral.score * (-2 / modes.dispersion)
        if not self._problem.is_gaussian:
            through_weights = self._logdet_by_row()
            mode_gradient += modes.predictor.transpose_times(through_weights)
            offset_gradient += through_weights
        self._mode_gradient = mode_gradient
        self._adjoint = self._solve_within_constraints(mode_gradient)
        self._adjoint_eta = modes.predictor.times(self._adjoint)
        self._offset_gradient = offset_gradient - modes.curvature.times(self._adjoint_eta)

    def value(self) -> float:
        """Return L."""
        modes = self.modes
        precisions = np.concatenate([self._integrated.ridge, self._integrated.prior])
        logdet = self._integrated_factor.logdet() - np.log(precisions[precisions > 0]).sum()
        constant = 2 * saturated_log_likelihood(self._problem.rows, modes.family, modes.dispersion)
        constant += self._problem.n_flat * math.log(2 * math.pi * modes.dispersion)
        fit = self._integral.deviance / modes.dispersion
        return float(fit + logdet - constant + self._bound_penalty.value)

    def gradient(self) -> Floats:
        """Return dL/dψ."""
        of_theta = self._factor_gradient[self._problem.random.entries]
        of_logs = self._gradient_log_lambda + self._bound_penalty.gradient
        of_shape, _ = self._shape_derivatives
        of_coefs = self._problem.outer_columns.pull_back(self._offset_gradient)
        return np.concatenate([of_theta, of_logs, of_shape, of_coefs])

    def effects_gradient(self) -> Floats:
        """Return dL/dα among all the effects, with zeros for the random ones."""
        effects = self._problem.effects
        return effects.columns.pull_back(self._offset_gradient) * ~effects.is_random

    def marginal_gradient(self) -> tuple[Floats, float]:
        """Return dL/dv for the inner parameters that quadrature does not integrate over.

        The effects u that it does integrate over stay at their conditional modes. With b = ∂L/∂v,
        and A the block of H among u, the gradient is b - H A⁻¹bᵤ, which is zero in u itself. Also
        return the length of the Newton step to the minimum of L, in standard errors.
        """
        assert self.nodes is not None
        following = self.nodes.solve(self._mode_gradient)
        gradient = self._mode_gradient - self.modes.information.times(following)
        return gradient, math.sqrt(abs(gradient @ (self._adjoint - following))) / 2

    def average_information(self) -> Floats:
        """Return a positive matrix that is near half the Hessian of L.

        Among θ and ρ it is the mean of the observed and expected information, in which the traces
        cancel (Gilmour, Thompson and Cullis 1995). That is half the information on the vectors by
        which each parameter would move η, once the modes are eliminated.
        """
        modes = self.modes
        of_variances = self._residual_gram(self._theta_moves() + self._smoothing_moves())
        of_variances /= 2 * modes.dispersion
        # Since λ = exp(ρ), the second derivative in ρ also has the term dL/dρ, here made positive.
        of_log_lambda = self._bound_penalty.curvature + np.abs(self._gradient_log_lambda)
        _, of_shape = self._shape_derivatives
        n_theta = len(modes.outer.theta)
        n_variances = len(of_variances)

        n_coefs = len(modes.outer.coefs)
        diagonal = [np.zeros(n_theta), of_log_lambda / 2, of_shape, np.zeros(n_coefs)]
        information = np.diag(np.concatenate(diagonal))
        information[:n_variances, :n_variances] += of_variances
        random = self._problem.random
        weight = float(np.abs(diagonal_weights(modes.information.products.weights)).mean())
        information[:n_theta, :n_theta] += random.factor_curvature(
            random.factor(modes.outer.theta), self._factor_gradient, weight
        )
        if n_coefs:
            of_outer = outer_information(modes.whole.reduced().matrix, self._problem.is_inner)
            information[-n_coefs:, -n_coefs:] = of_outer / modes.dispersion
        return information

    # The log-determinant

    @cached_property
    def _row_products(self) -> Floats:
        """M⁻¹z for each row z of ZΛ, where M is Hᵢ's block among the effects."""
        factor = self._integrated.effects
        assert isinstance(factor, RowFactor)
        products = factor.row_products()
        if self._integral.row_products is not None:
            products += self._integral.row_products
        return products

    @cached_property
    def _row_covariances(self) -> RowCovariances:
        return grouped_covariances(self._integrated, self._row_products)

    def _logdet_by_row(self) -> Floats:
        """Return t."""
        modes = self.modes
        if isinstance(modes.curvature, Intervals):
            return compact_gradient(modes.curvature, self._integrated, self._row_products)
        response = self._problem.rows.response
        likelihood = modes.family.joint_likelihood
        if likelihood.row_loss is not None:
            return by_row_gradient(
                response,
                modes.family,
                likelihood,
                modes.eta,
                self._row_covariances,
                Curvature.OBSERVED,
            )
        # Hᵢ⁻¹ as the covariance of the coefficients of [X Z].
        predictor = products_of(self._integrated).predictor
        fixed = predictor.design.fixed
        to_coefs = block_diag(
            np.eye(fixed.n_coefs)[:, fixed.chosen[self._integrated.columns]],
            predictor.loaded(np.eye(predictor.design.groups.size)),
        )
        covariance = to_coefs @ self._integrated_factor.inverse().dense() @ to_coefs.T
        return likelihood.trace_gradient(
            modes.eta, response, predictor.design.as_design, covariance
        )

    def _logdet_factor_gradient(self) -> Floats:
        """Return 2 Σ [ZᵀWC Hᵢ⁻¹] = 2 Σ [ZᵀWZΛM⁻¹ - ZᵀW(X - ZΛG)K⁻¹Gᵀ].

        M, G and K are the blocks of Hᵢ, as `linalg/bordered.py` names them.
        """
        information = self._integrated
        products = products_of(information)
        weighted = products.weighted
        groups = products.predictor.design.groups
        if isinstance(information.effects, RowFactor):
            gradient = groups.values.T @ weigh(weighted.weights, self._row_products)
        else:
            assert isinstance(information.effects, DenseFactor)
            loaded_inverse = products.predictor.loaded(information.effects.corner_inverse)
            gradient = groups.pattern.outer_by_level(weighted.effects_gram, loaded_inverse.T)
        if len(information.columns):
            slopes = self._integrated_factor.slopes
            _, border = weighted.blocks
            fitted = weighted.effects_gram @ products.predictor.loaded(slopes)
            residual_border = border[:, information.columns] - fitted
            solved = self._integrated_factor.corner.solve(slopes)
            gradient -= groups.pattern.outer_by_level(residual_border, solved)
        return 2 * self._problem.integrated_effects.random_block(gradient)

    # The gradient

    def _solve_within_constraints(self, rhs: Floats) -> Floats:
        """Return H⁻¹b, less H⁻¹Rᵀ(RH⁻¹Rᵀ)⁻¹RH⁻¹b for the constraints R that bind."""
        factor = self.modes.information.factorise()
        solution = factor.solve(rhs)
        if not len(self.modes.binding):
            return solution
        normals = orth(self.modes.binding.T).T
        solved = factor.solve(normals)
        inverse = np.linalg.pinv(solved @ normals.T, rcond=1e-15, hermitian=True)
        return solution - solved.T @ (inverse @ (normals @ solution))

    @cached_property
    def _factor_gradient(self) -> Floats:
        """dL/dΛ, where Λ is the small block with a row and a column for each random slope."""
        modes = self.modes
        groups = modes.predictor.design.groups
        n_fixed = modes.predictor.n_fixed
        by_level = np.column_stack(
            [groups.pull_back(self._offset_gradient), groups.pull_back(modes.terms.score)]
        )
        effects = np.column_stack([modes.params[n_fixed:], self._adjoint[n_fixed:]])
        gradient = groups.pattern.outer_by_level(by_level, effects)
        gradient += self._integral.loading_gradient
        return self._problem.inner_effects.random_block(gradient) + self._logdet_factor_gradient()

    @cached_property
    def _penalties(self) -> Floats:
        """A row for each λⱼSⱼ, over the inner coefficients."""
        diagonals = self._problem.smooths.diagonals[:, self._problem.is_inner]
        return np.exp(self.modes.outer.logs)[:, None] * diagonals

    @cached_property
    def _gradient_log_lambda(self) -> Floats:
        modes = self.modes
        if not len(modes.outer.logs):
            return np.empty(0)
        n_fixed = modes.predictor.n_fixed
        coefs = modes.params[:n_fixed]
        variances = np.zeros(n_fixed)
        is_integrated = self._problem.is_integrated[self._problem.is_inner]
        variances[is_integrated] = self._integrated_factor.corner.inverse().diagonal()
        total = modes.information.ridge
        prior_variances = np.divide(1, total, np.zeros(n_fixed), where=total > 0)
        of_fit = coefs * (coefs / modes.dispersion - self._adjoint[:n_fixed])
        return self._penalties @ (of_fit + variances - prior_variances)

    @cached_property
    def _shape_derivatives(self) -> tuple[Floats, Floats]:
        """dL in the family's shape, on its unconstrained scale, and about half of d²L.

        At fixed η the shape enters through the likelihood, the weights in log|Hᵢ|, and g.
        """
        modes = self.modes
        root = modes.outer.shape
        if not len(root):
            return root, root
        rows = self._problem.rows
        step = 1e-3 * max(abs(root[0]), shape_parameter(modes.family).small_root(rows.y))
        values = []
        for move in (-step, 0, step):
            family = self._problem.family_at(root + move)
            terms = family.joint_likelihood.evaluate(modes.eta, rows.response, Curvature.OBSERVED)
            saturated = saturated_log_likelihood(rows, family, modes.dispersion)
            value = terms.deviance.sum() / modes.dispersion - 2 * saturated
            if self.nodes is not None and move:
                value += self.nodes.excess(family, terms.deviance)
            else:
                value += self._integral.deviance - modes.deviance
            entry = terms.curvature.by_row().entry
            value += sum(of_rows @ entry(*pair) for pair, of_rows in self._row_covariances.items())
            values.append(value + self._adjoint_eta @ terms.score)
        slope = (values[2] - values[0]) / (2 * step)
        return np.array([slope]), np.abs(np.diff(values, 2)) / (2 * step**2) + 1e-6

    # The average information

    def _theta_moves(self) -> list[Floats]:
        """Return Z (∂ΛΛᵀ/∂θⱼ) Zᵀs for each entry of Λ."""
        modes = self.modes
        random = self._problem.random
        columns = random.effects.columns
        # Take s after one more Newton step, which cancels the error in the modes to first order.
        score = modes.residual if self.nodes is None else -self._integral.mode_gradient / 2
        last_step = modes.predictor.times(self._solve_within_constraints(score))
        level_scores = columns.pull_back(self._integral.score - modes.curvature.times(last_step))
        factor = random.factor(modes.outer.theta)
        moves = []
        for unit in np.eye(len(modes.outer.theta)):
            change = random.factor(unit) @ factor.T
            effects = columns.pattern.by_level(change + change.T, level_scores)
            moves.append(columns.add_to(np.zeros_like(modes.eta), effects))
        return moves

    def _smoothing_moves(self) -> list[Floats]:
        """Return X S⁻¹λⱼSⱼβ for each smoothing parameter."""
        predictor = self.modes.predictor
        total = self.modes.information.ridge
        coefs = self.modes.params[: predictor.n_fixed] / np.where(total > 0, total, 1)
        return [predictor.design.fixed.times(penalty * coefs) for penalty in self._penalties]

    def _residual_gram(self, moves: list[Floats]) -> Floats:
        """Return mᵀWm - mᵀWC H⁻¹CᵀWm among some moves m of η, which are overwritten.

        That difference would lose digits. So each m is regressed on C, with slopes b = H⁻¹CᵀWm and
        residuals e = m - Cb, and the same matrix is found as the sum eᵀWe + bᵀPb.
        """
        information = self.modes.conditional
        predictor = products_of(information).predictor
        weighted = self.modes.curvature.times
        sums = np.array([predictor.transpose_times(weighted(move)) for move in moves])
        slopes = information.factorise().solve(sums)
        for move, of_move in zip(moves, slopes, strict=True):
            move -= predictor.times(of_move)
        gram = (slopes * np.concatenate([information.ridge, information.prior])) @ slopes.T
        for j, residual in enumerate(moves):
            products = weighted(residual).T
            gram[j, : j + 1] += [np.vdot(products, earlier.T) for earlier in moves[: j + 1]]
        return np.tril(gram) + np.tril(gram, -1).T


def outer_information(of_fixed: Floats, is_inner: Mask) -> Floats:
    """Eliminate the inner coefficients from the information on all the fixed ones."""
    of_outer, _ = DenseInformation(of_fixed).profiled(~is_inner)
    return _made_positive(of_outer.matrix)


def _made_positive(matrix: Floats) -> Floats:
    """Reverse any negative curvature, which a two-part model may have far from its optimum."""
    if Cholesky(matrix).positive or not np.isfinite(matrix).all():
        return matrix
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    scales = np.outer(sizes, sizes)
    curvatures, axes = np.linalg.eigh(matrix / np.where(scales > 0, scales, 1))
    return axes * np.abs(curvatures) @ axes.T * scales
