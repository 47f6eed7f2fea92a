"""Corrects prediction intervals by how far held-out responses fell from their predictions.

A held-out response y has the normal score Φ⁻¹(F(y)), under the distribution F that was predicted
for it. If F were right, the quantile of those scores at the level Φ(z) would be z. Where it is c(z)
instead, the limit at that level is read from F at the score c(z). That allows for overfitting, and
for skewness or heavy tails that the family lacks. Only a smoothed outline of c is kept.

References: Kuleshov, Fenner and Ermon (2018), Accurate uncertainties for deep learning using
calibrated regression. Harrell and Davis (1982), A new distribution-free quantile estimator.
"""

import math
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.held_out import HeldOut

_KNOTS = np.linspace(-1, 1, 21)  # times the reach
_FEWEST_BEYOND = 5  # observations, on each side of the outline
_FEWEST_FOR_OUTLINE = 100
_LARGEST_SCORE = 30.0


class Calibration(NamedTuple):
    """The `scale` of new responses, and the function c.

    That is `stretch` times an `outline`, which has values at even steps of z from -`reach` to
    `reach`. Without an outline it is `stretch` times z.
    """

    scale: float
    stretch: float = 1.0
    reach: float = 0.0
    outline: Floats | None = None

    def score(self, z: float) -> float:
        """Return c(z). Beyond the outline it goes on straight, and no flatter than z does."""
        if self.outline is None:
            return self.stretch * z
        knots = self.reach * _KNOTS
        end = math.copysign(self.reach, z)
        within, at_end, further_in = np.interp([z, end, end / 2], knots, self.outline)
        slope = max((at_end - further_in) / (end / 2), 1.0)
        beyond = z - end if abs(z) > self.reach else 0.0
        score = self.stretch * (within + slope * beyond)
        return float(np.clip(score, -_LARGEST_SCORE, _LARGEST_SCORE))


def calibrate(held_out: HeldOut, family: Family, has_classes: bool, leverage: float) -> Calibration:
    """Outline the scores of some held-out rows.

    Those include the error of the predictions, whose variance is on average `leverage` times the
    noise's. It is taken out, since each new row has an error of its own put in.
    """
    from scipy.special import betainc, ndtr, ndtri

    y, eta, weights = held_out
    scale = 1.0
    if family.estimates_scale:
        scale = family.pearson_statistic(y, eta, weights) / len(y)
    plain = Calibration(scale, 1 / math.sqrt(1 + leverage) if family.estimates_scale else 1.0)
    if has_classes or len(y) < _FEWEST_FOR_OUTLINE or not scale > 0:
        return plain
    try:
        scores = family.quantile_residuals(y, eta, weights / scale, np.random.default_rng(0))
    except ValueError:  # these responses have no place in the family's distribution
        return plain
    scores = np.sort(np.clip(scores[~np.isnan(scores)], -_LARGEST_SCORE, _LARGEST_SCORE))
    count = len(scores)
    reach = float(-ndtri(_FEWEST_BEYOND / count))
    ranks = (count + 1) * ndtr(reach * _KNOTS)[:, None]
    shares = np.diff(betainc(ranks, count + 1 - ranks, np.linspace(0, 1, count + 1)), axis=1)
    return Calibration(scale, 1 / math.sqrt(1 + leverage), reach, shares @ scores)
