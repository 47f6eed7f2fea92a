"""The Tweedie power p, by maximum likelihood at given means, together with the dispersion φ.

The log-likelihood is ℓ(p, φ) = ℓ_saturated(p, φ) - D(p) / 2φ. The saturated part is a series with
no handy derivatives, so Newton's method takes them by differences, in logit(p - 1) and log φ.
Beside fitted curves it is adjusted as in `shape_root.py`.

Reference: Dunn and Smyth (2005), Series evaluation of Tweedie exponential dispersion model
densities.
"""

import math
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family, Link, Tweedie
from glmnet_bridge.families.continuous import POWERS
from glmnet_bridge.fitting.dispersion import saturated_log_likelihood
from glmnet_bridge.fitting.shape_root import information_taken
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.predictors.grouped import AnyLinearPredictor
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers.objective import Evaluation
from glmnet_bridge.solvers.scoring import Scoring

_LOGIT = Link("logit")
_LARGEST_LOGIT = float(_LOGIT(POWERS[1] - 1))
# In logit(p - 1), and in log φ.
_STEP = 3e-3
_TOL = 1e-6


class PowerLikelihood:
    """The likelihood of the power for one response."""

    def __init__(self, data: Dataset, link: Link) -> None:
        self._data = data
        self._link = link
        self._log_dispersion: float | None = None

    def maximise(
        self,
        coefs: Floats,
        start: Family,
        predictor: AnyLinearPredictor | None = None,
        leverages: Floats | float | None = None,
    ) -> tuple[Family, float]:
        """Return the family, and the power's standard error: NaN at either end of `POWERS`.

        The means are those of `predictor`, or else of the rows' own design, at `coefs`. The
        `leverages` are as `information_taken` has them.
        """
        assert start.shape_parameter is not None
        rows = self._data.apply(_with_eta, predictor or LinearPredictor(), coefs)
        if self._log_dispersion is None:
            guess = rows.total(_deviance, start) / max(rows.total(_count_positive), 1)
            if not 0 < guess < math.inf:  # an exact fit says nothing of the power
                return start, math.nan
            self._log_dispersion = math.log(guess)
        score = _PowerScore(rows, self._link, leverages)
        first = _LOGIT(start.shape_parameter.value - 1)
        solution = Scoring(score, np.array([first, self._log_dispersion]), _TOL, 100).descend()
        logit, self._log_dispersion = solution.params
        if abs(logit) > _LARGEST_LOGIT - _TOL:
            return Tweedie(self._link, power=POWERS[bool(logit > 0)]), math.nan
        fitted = start if logit == first else _family_at(self._link, logit)
        slope = float(_LOGIT.inverse_derivative(logit))
        return fitted, slope * math.sqrt(score.variance) if solution.converged else math.nan


@dataclass
class _PowerScore:
    """Newton's step in both parameters, by differences. It keeps the first one's `variance`."""

    rows: Dataset
    link: Link
    leverages: Floats | float | None
    variance: float = math.nan

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        logit, log_dispersion = params
        below, middle, above = (self._stencil(logit, log_dispersion, side) for side in (-1, 0, 1))
        gradient = np.array([above[0] - below[0], middle[1] - middle[-1]]) / (2 * _STEP)
        second = np.array([above[0] + below[0], middle[1] + middle[-1]]) - 2 * middle[0]
        cross = (above[1] + below[-1] - 2 * middle[0] - second.sum()) / 2
        information = np.array([[second[0], cross], [cross, second[1]]]) / -(_STEP**2)

        # Absolute eigenvalues keep the step uphill where the likelihood is not concave.
        curvatures, axes = np.linalg.eigh(information)
        inverse = axes / np.abs(curvatures) @ axes.T
        self.variance = inverse[0, 0] if curvatures[0] > 0 else math.nan
        step = inverse @ gradient
        if abs(logit) > _LARGEST_LOGIT - _TOL and step[0] * logit > 0:  # so only φ can move
            step = np.array([0, gradient[1] / abs(information[1, 1])])
        step /= max(np.abs(step).max(), 1)
        step[0] = np.clip(logit + step[0], -_LARGEST_LOGIT, _LARGEST_LOGIT) - logit
        # With an identity for its information, the solver takes the score as the step.
        return Evaluation(0.0, step, DenseInformation(np.eye(2)))

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def _stencil(self, logit: float, log_dispersion: float, side: int) -> dict[int, float]:
        """Return ℓ with the power moved by `side` steps, keyed by the steps in the dispersion."""
        family = _family_at(self.link, logit + side * _STEP)
        deviance = self.rows.total(_deviance, family)
        logdet = edf = 0.0
        if self.leverages is not None:
            logdet, edf = self.rows.total(information_taken, family, self.leverages)
        likelihoods = {}
        for steps in (0, side) if side else (-1, 0, 1):
            dispersion = math.exp(log_dispersion + steps * _STEP)
            saturated = self.rows.total(saturated_log_likelihood, family, dispersion)
            adjustment = (logdet - edf * math.log(dispersion)) / 2
            likelihoods[steps] = saturated - deviance / (2 * dispersion) - adjustment
        return likelihoods


def _with_eta(part: Observations, predictor: AnyLinearPredictor, coefs: Floats) -> Observations:
    """Keep η where the offset was, for many evaluations at one set of coefficients."""
    eta = predictor.on_working(part, coefs)
    return Observations(part.design, part.y, part.weights, eta, frequencies=part.frequencies)


def _deviance(part: Observations, family: Family) -> float:
    assert part.offset is not None
    terms = family.row_terms(part.y, part.offset, part.weights, Curvature.NONE)
    return float(terms.deviance.sum())


def _family_at(link: Link, logit: float) -> Tweedie:
    return Tweedie(link, power=1 + float(_LOGIT.inverse(logit)))


def _count_positive(part: Observations) -> float:
    return float(part.frequencies_or_ones()[part.y > 0].sum())
