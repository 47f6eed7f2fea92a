"""The REML criterion for a quadratic model of the deviance, which needs no pass over the rows.

The unpenalised coefficients are eliminated first. About the point β₀ of the others, a step δ gives

    D(δ) = D₀ - 2uᵀδ + δᵀIδ,        log|H| = log|I + S| + tᵀδ + a constant,

where u is the score, I the information, S = Σ λⱼSⱼ the penalty, and t the gradient of log|H| that
comes through the working weights (`logdet.py`). The best step is δ = V(u - Sβ₀), with V = (I +
S)⁻¹, and gives β = β₀ + δ and the penalised deviance Dₚ = D(δ) + βᵀSβ. In ρ = log λ the criterion
is

    Dₚ + log|I + S| - log|S| + tᵀδ,

with ν log Dₚ in place of Dₚ if the dispersion is unknown, and so is profiled out as Dₚ / ν. Where
the model was made, it has the true criterion's value and gradient.

Reference: Wood (2011), Fast stable restricted maximum likelihood and marginal likelihood estimation
of semiparametric generalized linear models.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.marginal.smoothness import SmoothPenalties
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.information import DenseInformation, Reduced
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Evaluation

_SEARCH = Control("newton", tol=2e-5, maxiter=200, progress=False)
_N_RECENT_FITS = 2
# Distances in ρ.
_LONGEST_STEP = 4.0
_UNEVEN = 10.0
_FLAT = 2.0  # beyond this the criterion has almost no slope to follow back


class _PenalisedFit(NamedTuple):
    """The model's optimum at some ρ: a row for each λⱼSⱼ, then V, δ, β and log|I + S| - log|S|."""

    penalties: Floats
    inverse: Floats
    step: Floats
    coefs: Floats
    logdet: float


class _CriterionDerivatives(NamedTuple):
    value: float
    gradient: Floats
    hessian: Floats


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The deviance about `params`, as an objective in ρ.

    `reduced` has I, `score` is u and `logdet_gradient` is t. `constant` is the part of the
    criterion that is the same at every ρ, which `evaluate` leaves out.
    """

    penalties: SmoothPenalties
    reduced: Reduced
    params: Floats
    deviance: float
    score: Floats
    logdet_gradient: Floats
    constant: float
    _recent_fits: dict[bytes, _PenalisedFit | None] = field(default_factory=dict, init=False)

    @classmethod
    def at(
        cls,
        penalties: SmoothPenalties,
        params: Floats,
        unpenalised: Evaluation,
        logdet_gradient: Floats,
    ) -> "WorkingModel":
        """Take the unpenalised deviance and its derivatives, at or near a penalised optimum."""
        is_free = ~penalties.is_penalised
        reduced, factor = unpenalised.matrix.profiled(~is_free)
        step = np.zeros(len(params))  # to the optimum of the unpenalised coefficients
        step[is_free] = factor.solve(unpenalised.score[is_free]) if factor.positive else np.nan
        deviance = unpenalised.deviance - float(unpenalised.score @ step)
        constant = unpenalised.matrix.among(is_free).logdet() + float(logdet_gradient @ step)
        if penalties.df_resid is None:
            constant += deviance
        else:
            deviance = max(deviance, penalties.least_deviance)
            constant += penalties.df_resid * math.log(deviance)
        return cls(
            penalties=penalties,
            reduced=reduced,
            params=params + step,
            deviance=deviance,
            score=reduced.residual(unpenalised.score),
            logdet_gradient=reduced.residual(logdet_gradient),
            constant=constant,
        )

    def optimum(self, logs: Floats) -> Floats:
        """Return all the coefficients at these log smoothing parameters."""
        fit = self._fit(logs)
        return self.params if fit is None else self.params + self.reduced.lift(fit.step)

    def value(self, logs: Floats) -> float:
        return self.evaluate(logs, Curvature.NONE).deviance

    def penalised_deviance(self, logs: Floats) -> float:
        fit = self._fit(logs)
        return math.nan if fit is None else self._penalised_deviance(fit)

    def minimum(self, logs: Floats, thorough: bool) -> Floats:
        """Descend from `logs` and, if `thorough`, from where there may be a better minimum.

        One such start is where every penalty is still felt. Another is for uneven knots, whose
        columns differ so much in roughness that the criterion is flat between them.
        """
        starts = [logs]
        if thorough:
            weak = self.penalties.weak
            strong = self.penalties.strong
            felt = np.clip(logs, weak - _FLAT, strong + _FLAT)
            for start in (felt, np.where(strong - weak > _UNEVEN, weak, felt)):
                if (start != starts[-1]).any():
                    starts.append(start)
        usable = (start for start in starts if math.isfinite(self.value(start)))
        ends = [newton.minimise(self, start, _SEARCH) for start in usable]
        return min(ends, key=lambda end: end.evaluation.deviance).params if ends else logs

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        if (fit := self._fit(params)) is None:
            return Evaluation(math.inf, 0 * params, DenseInformation(np.eye(len(params))))
        value, gradient, hessian = self._derivatives(params, fit)
        information = _with_bounded_steps(hessian / 2, gradient / 2) if curvature else None
        return Evaluation(value, -gradient / 2, information)

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def penalised_edf(self, logs: Floats) -> float:
        """Return tr(VI), the effective degrees of freedom beyond the unpenalised coefficients."""
        fit = self._fit(logs)
        return 0.0 if fit is None else float(np.sum(fit.inverse * self.reduced.matrix))

    def extra_df(self, logs: Floats) -> float:
        """Return the degrees of freedom that estimating ρ adds to Akaike's criterion.

        They are tr(I V′) for the two terms V′ that the uncertainty of ρ adds to V: one as it moves
        β, and one as it moves V itself (Wood, Pya and Säfken 2016, section 4).
        """
        if (fit := self._fit(logs)) is None:
            return 0.0
        precisions, axes = eigh(self._derivatives(logs, fit).hessian / 2)
        frequentist = fit.inverse @ self.reduced.matrix @ fit.inverse
        penalty_gradients = fit.penalties * fit.coefs
        of_coefs = penalty_gradients @ frequentist @ penalty_gradients.T
        if self.penalties.df_resid is not None:
            of_coefs *= self.penalties.df_resid / self._penalised_deviance(fit)
        of_covariance = fit.penalties @ (fit.inverse * frequentist) @ fit.penalties.T / 4
        variances = np.divide(1, precisions, np.zeros(len(precisions)), where=precisions > 1e-8)
        bounded = 1 / (np.maximum(precisions, 0) + 0.1)  # under a prior variance of 10 on each ρ
        return float(
            np.einsum("ij,ij,j->", axes, of_coefs @ axes, variances)
            + np.einsum("ij,ij,j->", axes, of_covariance @ axes, bounded)
        )

    def _fit(self, logs: Floats) -> _PenalisedFit | None:
        """Return the optimum at some ρ, which is often where one of the last few calls was."""
        key = logs.tobytes()
        if key not in self._recent_fits:
            if len(self._recent_fits) == _N_RECENT_FITS:
                del self._recent_fits[next(iter(self._recent_fits))]
            self._recent_fits[key] = self._new_fit(logs)
        return self._recent_fits[key]

    def _new_fit(self, logs: Floats) -> _PenalisedFit | None:
        penalised = self.reduced.rest
        penalties = np.exp(logs)[:, None] * self.penalties.diagonals[:, penalised]
        total = penalties.sum(axis=0)
        factor = Cholesky(self.reduced.matrix + np.diag(total))
        if not (factor.positive and np.isfinite(self.constant)):
            return None
        start = self.params[penalised]
        step = factor.solve(self.score - total * start)
        logdet = factor.logdet() - float(np.log(total).sum())
        return _PenalisedFit(penalties, factor.inverse().matrix, step, start + step, logdet)

    def _rise(self, fit: _PenalisedFit) -> float:
        """Return Dₚ - D₀."""
        change = float(fit.step @ (self.reduced.matrix @ fit.step - 2 * self.score))
        if self.penalties.df_resid is not None:
            change = max(change, self.penalties.least_deviance - self.deviance)
        return float(change + fit.penalties.sum(axis=0) @ fit.coefs**2)

    def _penalised_deviance(self, fit: _PenalisedFit) -> float:
        return max(self.deviance + self._rise(fit), self.penalties.least_deviance)

    def _derivatives(self, logs: Floats, fit: _PenalisedFit) -> _CriterionDerivatives:
        """Return the criterion's derivatives in ρ. With gⱼ = λⱼSⱼβ, ∂β/∂ρⱼ = -Vgⱼ, and so

        ∂Dₚ/∂ρⱼ = βᵀgⱼ,
        ∂(log|I + S| - log|S| + tᵀδ)/∂ρⱼ = tr((V - S⁻¹)λⱼSⱼ) - tᵀVgⱼ.
        """
        penalties, inverse, step, coefs, logdet = fit
        total = penalties.sum(axis=0)
        penalty_gradients = penalties * coefs
        minus_slopes = inverse @ penalty_gradients.T

        value = self._rise(fit)
        gradient = penalty_gradients @ coefs
        hessian = np.diag(gradient) - 2 * penalty_gradients @ minus_slopes
        if (df := self.penalties.df_resid) is not None:
            deviance = self._penalised_deviance(fit)
            value = df * math.log(deviance / self.deviance)
            gradient = df * gradient / deviance
            hessian = df * hessian / deviance - np.outer(gradient, gradient) / df

        adjoint = inverse @ self.logdet_gradient
        of_logdet = penalties @ (inverse.diagonal() - 1 / total) - penalty_gradients @ adjoint
        shares = penalties / total
        through_weights = (penalties * adjoint) @ minus_slopes
        hessian += shares @ shares.T - penalties @ inverse**2 @ penalties.T
        hessian += through_weights + through_weights.T

        bounds = self.penalties.bound_penalty(logs)
        return _CriterionDerivatives(
            value + logdet + float(self.logdet_gradient @ step) + bounds.value,
            gradient + of_logdet + bounds.gradient,
            hessian + np.diag(of_logdet + bounds.curvature),
        )


def _with_bounded_steps(hessian: Floats, gradient: Floats) -> DenseInformation:
    """Make a Hessian positive, and so large that Newton's step is short along each axis."""
    curvatures, axes = np.linalg.eigh(hessian)
    least = np.maximum(np.abs(gradient @ axes) / _LONGEST_STEP, 1e-11)
    return DenseInformation(axes * np.maximum(np.abs(curvatures), least) @ axes.T)
