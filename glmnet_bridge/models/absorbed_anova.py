"""Likelihood ratios between fits whose absorbed effects call for a bias correction.

An effect for every T observations inflates the likelihood ratio by about T / (T - 1), just as it
does a residual sum of squares' estimate of a precision. So the ratio is scaled back.
"""

from collections.abc import Sequence

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.results.parts.absorbed import AbsorbedPart
from glmnet_bridge.results.results import Results


def likeliest_deviance(fit: Results) -> float:
    """Return the deviance at the maximum of the likelihood, before any correction."""
    absorbed = fit._find(AbsorbedPart)
    if absorbed is None or absorbed.correction is None:
        return fit._main.deviance
    return absorbed.correction.deviance


def absorbed_gains(fits: Sequence[Results], deviances: Sequence[float]) -> Floats:
    """Return what each of some nested fits gains on the one before it. The first has NaN."""
    gains = -np.diff(deviances, prepend=np.nan)
    for at, fit in enumerate(fits):
        absorbed = fit._find(AbsorbedPart)
        if absorbed is not None and fit._linear.options.bias_correction:
            gains[at] *= 1 - absorbed.share
    return gains
