"""A smooth calibration curve, with its pointwise band.

With g the logit for a probability, the log for an amount, and otherwise the identity, the curve is

    g(E y) = f(g(prediction)),

where f is a natural cubic spline. A calibrated model's f is a straight line, which is one too,
so there the band has no smoothing bias. Its standard errors are robust, and allow for clusters.

Reference: Harrell (2015), Regression Modeling Strategies, chapter 10.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.families import Link
from glmnet_bridge.inference.scored import Scored
from glmnet_bridge.models.glm import GLM

_SHOWN = 0.01, 0.99  # quantiles of the predictions, beyond which a spline says little
_POINTS = 100
_FEWEST_VALUES = 12  # distinct predictions, below which the bins say all that there is to say
_EVENTS_PER_DF = 15
_LEAST_DF = 2
_MOST_DF = 4


class Units(NamedTuple):
    """How many observations each row stands for, and the ways in which rows are clustered."""

    copies: Floats | None = None
    clusterings: Sequence[Indices] = ()


class Curve(NamedTuple):
    predicted: Floats
    observed: Floats
    low: Floats
    high: Floats


def calibration_curve(scored: Scored, units: Units, alpha: float = 0.05) -> Curve | None:
    """Return the curve, of rates if there is an exposure, or None if the rows cannot give one."""
    family, link = _family_and_link(scored)
    df = min(int(_n_events(scored, units) // _EVENTS_PER_DF), _MOST_DF)
    linked = link(scored.rates)
    is_finite = np.isfinite(linked)  # a prediction of exactly 0 or 1 shows only in the bins
    finite = linked[is_finite]
    if df < _LEAST_DF or len(np.unique(finite.round(9))) < _FEWEST_VALUES:
        return None
    if scored.exposure is not None and link.name != "log":
        return None  # the curve would take the exposure for skill
    start, stop = np.quantile(finite, _SHOWN)
    grid = np.linspace(start, stop, _POINTS)

    copies = np.ones(len(linked)) if units.copies is None else units.copies
    knots = np.unique(np.quantile(finite, np.linspace(0, 1, df + 1)))
    table = _spline_columns(np.where(is_finite, linked, np.nan), knots)
    formula = f"y ~ {' + '.join(table)}"
    table = table.assign(y=scored.y, weight=scored.weights / copies)
    options: dict[str, Any] = {"family": family, "weights": "weight", "freq_weights": units.copies}
    if scored.exposure is not None:
        table["y"] /= scored.exposure
        table["weight"] *= scored.exposure
    clusters = {f"cluster_{way}": codes for way, codes in enumerate(units.clusterings)}
    cov_type = None if clusters else "HC3"
    if clusters:
        options["cluster"] = list(clusters) if len(clusters) > 1 else "cluster_0"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore"
            )  # they would be about a model that the user never fitted
            model = GLM(formula, table.assign(**clusters), **options)
            fit = model.fit(cov_type=cov_type, progress=False)
            if not fit.converged or fit.separated:
                return None
            band = fit.get_prediction(_spline_columns(grid, knots)).summary_frame(alpha)
    except (DataError, FormulaError):  # as for rows in one cluster
        return None
    columns = band[["mean", "mean_ci_lower", "mean_ci_upper"]].to_numpy().T
    return Curve(link.inverse(grid), *columns)


def _spline_columns(x: Floats, knots: Floats) -> pd.DataFrame:
    """Return a natural spline's basis. In a formula, ns() might be the user's own function."""
    from scipy.interpolate import CubicSpline

    basis = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    return pd.DataFrame(basis(x)).add_prefix("knot_")


def _family_and_link(scored: Scored) -> tuple[str, Link]:
    if scored.is_chance:
        return "quasibinomial", Link("logit")
    if scored.y.min() >= 0 and scored.predicted.min() >= 0:
        return "quasipoisson", Link("log")
    return "gaussian", Link("identity")


def _n_events(scored: Scored, units: Units) -> float:
    """Count the observations that are not zero, or for a probability those of the rarer kind."""
    copies = np.ones(len(scored.y)) if units.copies is None else units.copies
    n_events = copies @ (scored.y != 0)
    return min(n_events, copies @ (scored.y != 1)) if scored.is_chance else n_events
