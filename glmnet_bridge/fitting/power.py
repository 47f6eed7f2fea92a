"""The Tweedie power, by maximum likelihood at given means, with the dispersion profiled out."""

import math
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Link, Tweedie
from glmnet_bridge.families.base import Family
from glmnet_bridge.families.continuous import POWERS
from glmnet_bridge.fitting.dispersion import saturated_log_likelihood
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.solvers.objective import Evaluation
from glmnet_bridge.solvers.scoring import Scoring

_LOGIT = Link("logit")
_REACH = float(_LOGIT(POWERS[1] - 1))
_STEP, _TOL = 3e-3, 1e-6  # in the logit of power - 1, and in the log of the dispersion


def _with_predictor(part: Observations, coefs: Floats) -> Observations:
    eta = part.linear_predictor(coefs)
    return Observations(part.design, part.y, part.weights, eta, frequencies=part.frequencies)


def _deviance(part: Observations, family: Family) -> float:
    assert part.offset is not None
    terms = family.row_terms(part.y, part.offset, part.weights, Curvature.NONE)
    return float(terms.deviance.sum())


def _family_at(link: Link, position: float) -> Tweedie:
    return Tweedie(link, power=1 + float(_LOGIT.inverse(position)))


def _count(part: Observations) -> float:
    return float(part.frequencies_or_ones()[part.y > 0].sum())


class PowerLikelihood:
    """The likelihood of the power for one response."""

    def __init__(self, data: Dataset, link: Link) -> None:
        self._data, self._link = data, link
        self._log_dispersion: float | None = None

    def maximise(self, coefs: Floats, start: Family) -> tuple[Family, float]:
        """Return the family, and the power's standard error: NaN at either end of `POWERS`."""
        assert start.shape_parameter is not None
        rows = self._data.apply(_with_predictor, coefs)
        if self._log_dispersion is None:
            guess = rows.total(_deviance, start) / max(rows.total(_count), 1)
            if not 0 < guess < math.inf:  # an exact fit says nothing of the power
                return start, math.nan
            self._log_dispersion = math.log(guess)
        score, first = _PowerScore(rows, self._link), _LOGIT(start.shape_parameter.value - 1)
        found = Scoring(score, np.array([first, self._log_dispersion]), _TOL, 100).descend()
        position, self._log_dispersion = found.params
        if abs(position) > _REACH - _TOL:
            return Tweedie(self._link, power=POWERS[bool(position > 0)]), math.nan
        fitted = start if position == first else _family_at(self._link, position)
        share = float(_LOGIT.inverse(position))
        slope = share * (1 - share)  # of the power in its position
        return fitted, slope * math.sqrt(score.variance) if found.converged else math.nan


@dataclass
class _PowerScore:
    """Newton's step in both parameters, by differences. It keeps the first one's `variance`."""

    rows: Dataset
    link: Link
    variance: float = math.nan

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        position, log_dispersion = params
        below, middle, above = (
            self._likelihoods(position, log_dispersion, way) for way in (-1, 0, 1)
        )
        gradient = np.array([above[0] - below[0], middle[1] - middle[-1]]) / (2 * _STEP)
        own = np.array([above[0] + below[0], middle[1] + middle[-1]]) - 2 * middle[0]
        cross = (above[1] + below[-1] - 2 * middle[0] - own.sum()) / 2
        sizes, axes = np.linalg.eigh(np.array([[own[0], cross], [cross, own[1]]]) / -(_STEP**2))
        inverse = axes / np.abs(sizes) @ axes.T
        self.variance = inverse[0, 0] if sizes[0] > 0 else math.nan
        step = inverse @ gradient
        if abs(params[0]) > _REACH - _TOL and step[0] * params[0] > 0:
            step = np.array([0, gradient[1] * _STEP**2 / abs(own[1])])
        step /= max(np.abs(step).max(), 1)
        step[0] = np.clip(params[0] + step[0], -_REACH, _REACH) - params[0]
        return Evaluation(0.0, step, DenseInformation(np.eye(2)))

    def _likelihoods(self, position: float, log_dispersion: float, way: int) -> dict[int, float]:
        """Return them a step one `way` in the power, by the steps taken in the dispersion."""
        family = _family_at(self.link, position + way * _STEP)
        deviance, found = self.rows.total(_deviance, family), {}
        for each in (0, way) if way else (-1, 0, 1):
            dispersion = math.exp(log_dispersion + each * _STEP)
            saturated = self.rows.total(saturated_log_likelihood, family, dispersion)
            found[each] = saturated - deviance / (2 * dispersion)
        return found

    def dispersion(self, deviance: float) -> float:
        return 1.0
