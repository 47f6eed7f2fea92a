"""The REML criterion of a quadratic model of the deviance, which needs no pass over the rows.

The criterion is minus twice Laplace's approximation to the log marginal likelihood, with a flat
prior on the unpenalised coefficients (Wood 2011). Its parameters are the logs of the strengths.
Where the model was made it has the true criterion's value and gradient.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from glmnet_bridge._typing import Floats
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.information import DenseInformation, Information, Reduced
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Evaluation

_SEARCH = Control("newton", tol=2e-5, maxiter=200, progress=False)
_LONGEST_STEP = 4.0
# A penalty so far below or above the information is as good as zero or infinite.
_ZERO, _INFINITE = math.log(1e8), math.log(1e6)
_FURTHEST_START = 5.0
_UNEVEN = 10.0
_FLAT = 2.0  # beyond this the criterion has almost no slope to follow back


class Criterion(NamedTuple):
    """What stays the same while the coefficients move.

    Attributes
    ----------
    diagonals : array
        A row for each penalty, over all the coefficients.
    weak, strong : array
        The log strengths at which the roughest and the smoothest column are half shrunk.
    df_resid : float or None
        Set if the dispersion is unknown. It is then the penalised deviance over this.
    least_deviance : float
        What rounding leaves of an exact fit's.
    """

    diagonals: Floats
    weak: Floats
    strong: Floats
    df_resid: float | None
    least_deviance: float

    @classmethod
    def of(
        cls, diagonals: Floats, information: Information, df_resid: float | None, least: float
    ) -> "Criterion":
        sizes = np.abs(information.diagonal())
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.ma.masked_invalid(np.log(sizes / diagonals))
        weak, strong = ratios.min(axis=1).filled(0), ratios.max(axis=1).filled(0)
        return cls(diagonals, weak, strong, df_resid, least)

    @property
    def first_logs(self) -> Floats:
        """Where a search starts: midway between the weak and the strong, but near the weak.

        The smoothest column of a variable with a far value bends only in the gap before it. Midway
        to that column, all the others are shrunk away and the criterion is flat.
        """
        return self.weak + np.minimum((self.strong - self.weak) / 2, _FURTHEST_START)

    def walls(self, logs: Floats) -> tuple[float, Floats, Floats]:
        """Return the value, gradient and curvature of soft bounds, which keep strengths finite."""
        # A straight line pulls upwards ever more weakly, and an exact fit down as hard as ever.
        upper = np.exp(logs - self.strong - 2 * _INFINITE)
        lower = (self.df_resid or 1.0) * np.exp(2 * (self.weak - _ZERO - logs))
        return float(upper.sum() + lower.sum()), upper - 2 * lower, upper + 4 * lower


class _Solved(NamedTuple):
    """Each penalty's diagonal, the inverse of the penalised information, and the optimum."""

    penalties: Floats
    inverse: Floats
    step: Floats
    logdet: float


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The deviance about `params`, with the unpenalised coefficients eliminated.

    `score` and `tilt` are on the penalised ones. The tilt is the gradient of the penalised
    information's log-determinant, which comes of the working weights' dependence on the means.
    `base` is the part of the criterion that is the same at all strengths.
    """

    criterion: Criterion
    reduced: Reduced
    params: Floats
    deviance: float
    score: Floats
    tilt: Floats
    base: float

    @classmethod
    def at(
        cls, criterion: Criterion, params: Floats, found: Evaluation, tilt: Floats
    ) -> "WorkingModel":
        """Take the unpenalised deviance and its derivatives, at or near a penalised optimum."""
        penalised = criterion.diagonals.sum(axis=0) > 0
        reduced, factor = found.matrix.profiled(penalised)
        step = np.zeros(len(params))
        step[~penalised] = factor.solve(found.score[~penalised]) if factor.positive else np.nan
        deviance = found.deviance - float(found.score @ step)
        base = found.matrix.among(~penalised).logdet() + float(tilt @ step)
        if criterion.df_resid is None:
            base += deviance
        else:
            deviance = max(deviance, criterion.least_deviance)
            base += criterion.df_resid * math.log(deviance)
        slopes = reduced.residual(found.score), reduced.residual(tilt)
        return cls(criterion, reduced, params + step, deviance, *slopes, base)

    def optimum(self, logs: Floats) -> Floats:
        """Return all the coefficients at these strengths."""
        solved = self._solve(logs)
        return self.params if solved is None else self.params + self.reduced.lift(solved.step)

    def value(self, logs: Floats) -> float:
        return self.evaluate(logs, Curvature.NONE).deviance

    def penalised_deviance(self, logs: Floats) -> float:
        solved = self._solve(logs)
        return math.nan if solved is None else self._penalised_deviance(solved)

    def minimum(self, logs: Floats, thorough: bool) -> Floats:
        """Descend from `logs` and, if `thorough`, from where there may be a better minimum.

        One such start is where every penalty is still felt. Another is for uneven knots, whose
        columns differ so much in roughness that the criterion is flat between them.
        """
        weak, strong, starts = self.criterion.weak, self.criterion.strong, [logs]
        felt = np.clip(logs, weak - _FLAT, strong + _FLAT)
        for start in (felt, np.where(strong - weak > _UNEVEN, weak, felt)) if thorough else ():
            if (start != starts[-1]).any():
                starts.append(start)
        usable = (start for start in starts if math.isfinite(self.value(start)))
        ends = [newton.minimise(self, start, _SEARCH) for start in usable]
        return min(ends, key=lambda end: end.evaluation.deviance).params if ends else logs

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        if (solved := self._solve(params)) is None:
            return Evaluation(math.inf, 0 * params, DenseInformation(np.eye(len(params))))
        value, gradient, hessian = self._derivatives(params, solved)
        information = _with_bounded_steps(hessian / 2, gradient / 2) if curvature else None
        return Evaluation(value, -gradient / 2, information)

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def extra_df(self, logs: Floats) -> float:
        """Return the degrees of freedom that estimating the strengths adds.

        This is Wood, Pya and Säfken's (2016) correction to Akaike's criterion.
        """
        if (solved := self._solve(logs)) is None:
            return 0.0
        penalties, inverse, step, _ = solved
        sizes, axes = eigh(self._derivatives(logs, solved)[2] / 2)
        spread = inverse @ self.reduced.matrix @ inverse
        pulls = penalties * (self.params[self.reduced.rest] + step)
        of_means = pulls @ spread @ pulls.T
        if self.criterion.df_resid is not None:
            of_means *= self.criterion.df_resid / self._penalised_deviance(solved)
        of_variances = penalties @ (inverse * spread) @ penalties.T / 4
        inverses = np.divide(1, sizes, np.zeros(len(sizes)), where=sizes > 1e-8)
        vague = 1 / (np.maximum(sizes, 0) + 0.1)  # a prior variance of 10 on each log strength
        return float(
            np.einsum("ij,ij,j->", axes, of_means @ axes, inverses)
            + np.einsum("ij,ij,j->", axes, of_variances @ axes, vague)
        )

    def _solve(self, logs: Floats) -> _Solved | None:
        rest, matrix, _, _ = self.reduced
        penalties = np.exp(logs)[:, None] * self.criterion.diagonals[:, rest]
        total = penalties.sum(axis=0)
        factor = Cholesky(matrix + np.diag(total))
        if not (factor.positive and np.isfinite(self.base)):
            return None
        step = factor.solve(self.score - total * self.params[rest])
        logdet = factor.logdet() - float(np.log(total).sum())
        return _Solved(penalties, factor.inverse().matrix, step, logdet)

    def _rise(self, solved: _Solved) -> float:
        """Return the penalised deviance less `deviance`."""
        step, coefs = solved.step, self.params[self.reduced.rest] + solved.step
        change = float(step @ (self.reduced.matrix @ step - 2 * self.score))
        if self.criterion.df_resid is not None:
            change = max(change, self.criterion.least_deviance - self.deviance)
        return float(change + solved.penalties.sum(axis=0) @ coefs**2)

    def _penalised_deviance(self, solved: _Solved) -> float:
        return max(self.deviance + self._rise(solved), self.criterion.least_deviance)

    def _derivatives(self, logs: Floats, solved: _Solved) -> tuple[float, Floats, Floats]:
        penalties, inverse, step, logdet = solved
        coefs, total = self.params[self.reduced.rest] + step, penalties.sum(axis=0)
        pulls, tilted = penalties * coefs, inverse @ self.tilt
        shifts = inverse @ pulls.T  # minus the coefficients' derivatives

        value, gradient = self._rise(solved), pulls @ coefs
        hessian = np.diag(gradient) - 2 * pulls @ shifts
        if (df := self.criterion.df_resid) is not None:
            whole = self._penalised_deviance(solved)
            value, gradient = df * math.log(whole / self.deviance), df * gradient / whole
            hessian = df * hessian / whole - np.outer(gradient, gradient) / df

        own = penalties @ (inverse.diagonal() - 1 / total) - pulls @ tilted
        shares, mixed = penalties / total, (penalties * tilted) @ shifts
        hessian += shares @ shares.T - penalties @ inverse**2 @ penalties.T + mixed + mixed.T
        wall, push, stiffness = self.criterion.walls(logs)
        value += logdet + float(self.tilt @ step) + wall
        return value, gradient + own + push, hessian + np.diag(own + stiffness)


def _with_bounded_steps(hessian: Floats, gradient: Floats) -> DenseInformation:
    """Make a Hessian positive, and so large that Newton's step is short along each axis."""
    sizes, axes = eigh(hessian, check_finite=False)
    least = np.maximum(np.abs(gradient @ axes) / _LONGEST_STEP, 1e-11)
    return DenseInformation(axes * np.maximum(np.abs(sizes), least) @ axes.T)
