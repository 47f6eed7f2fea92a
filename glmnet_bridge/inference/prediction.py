"""Predictions with standard errors and intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.inference.covariance.multiway import largest_variances
from glmnet_bridge.inference.covariance.skew import VarianceSkew
from glmnet_bridge.inference.tests.imputation import rubin
from glmnet_bridge.inference.tests.wald import critical_values
from glmnet_bridge.linalg.covariance import Covariance, LowRankCovariance, valid_variances
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance, sparse_row_variances
from glmnet_bridge.linalg.design import LEAST_LEVELS_ELIMINATED, Design


def linear_variances(design: Design, estimate: Estimate, covariance: Covariance) -> Floats:
    """Return the variance of each row's linear predictor: NaN if separation leaves it unbounded."""
    if not len(estimate.coefs) or np.isnan(covariance.diagonal()).all():
        return np.full(design.n_rows, np.nan)
    working = design.rebased(estimate.basis)

    n_groupings = sum(len(block.positions) >= LEAST_LEVELS_ELIMINATED for block in design.coded)

    def under(candidate: Covariance) -> Floats:
        if isinstance(candidate, CrossedCovariance):
            return candidate.of_rows(working)
        if isinstance(candidate, LowRankCovariance) and n_groupings > 1:
            return sparse_row_variances(working, candidate)
        return working.variances(candidate)

    variances = largest_variances(covariance, under)
    if estimate.separation is not None:
        variances[estimate.separation.unbounded(design) != 0] = np.nan
    return valid_variances(variances)


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Predicted means and their uncertainty, as `get_prediction` returns them.

    Intervals are for the mean, not for a new observation. They are made for the linear predictor
    and carried through the link, so they stay within the means that the family allows. Those of a
    class's probability are made for its log odds, and its arrays have a column for each class.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
    >>> fit.get_prediction({"x": [1]}).summary_frame().round(2)
       mean  mean_se  mean_ci_lower  mean_ci_upper
    0   6.5      1.8           3.77          11.19
    """

    _index: pd.Index
    _eta: Floats
    _errors: Floats
    _family: Family
    _df: Floats | float
    _classes: tuple[Label, ...] = ()
    _skew: VarianceSkew | None = None  # of means that are averaged over groups

    @property
    def predicted_mean(self) -> Floats:
        """The prediction for each row."""
        return self._family.link.inverse(self._eta)

    @property
    def se_mean(self) -> Floats:
        """Its standard error, by the delta method."""
        return np.abs(self._family.link.inverse_derivative(self._eta)) * self._errors

    predicted = predicted_mean
    se = se_mean

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Return the lower and upper limit for each row, along the last axis."""
        link = self._family.link
        low, high = self._family.eta_range
        eta = self._eta[..., None]
        margins = critical_values(alpha, self._df) * self._errors
        ends = eta + np.multiply.outer(margins, [-1, 1])
        if self._skew is not None:
            below, above = self._skew.log_margins(self._errors, self._df, alpha / 2)
            ends = eta + np.column_stack([-below, above])
        ends = np.where((eta > low) & (eta < high), np.clip(ends, low, high), ends)
        limits = np.sort(link.inverse(ends), axis=-1)
        if link.name == "inverse":  # the mean passes through infinity where the predictor is zero
            limits[ends[..., 0] * ends[..., 1] < 0] = -math.inf, math.inf
        return limits

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `mean`, `mean_se`, `mean_ci_lower` and `mean_ci_upper` for each row.

        For a response of classes, the index begins with the class.
        """
        low, high = np.moveaxis(self.conf_int(alpha), -1, 0)
        values = np.stack([self.predicted_mean, self.se_mean, low, high], axis=-1)
        columns = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        if not self._classes:
            return pd.DataFrame(values, self._index.view(), columns)
        tables = [
            pd.DataFrame(of_outcome, self._index, columns) for of_outcome in values.swapaxes(0, 1)
        ]
        return pd.concat(tables, keys=self._classes, names=["class"])

    def __repr__(self) -> str:
        return f"<Prediction for {len(self._index):,} rows; see summary_frame()>"


def pooled_prediction(predictions: Sequence[Prediction], complete_df: Floats) -> Prediction:
    """Pool the predictions of several imputations by Rubin's rules.

    The means are averaged, so that classes' probabilities still add up to one. The intervals are
    then made on the scale of the link.
    """
    first = predictions[0]
    means = np.array([prediction.predicted_mean for prediction in predictions])
    variances = np.array([prediction.se_mean for prediction in predictions]) ** 2
    pooled = rubin(means, variances, complete_df)
    link = first._family.link
    with np.errstate(divide="ignore", invalid="ignore"):
        eta = link(pooled.estimates)
        errors = pooled.errors / np.abs(link.inverse_derivative(eta))
    return replace(first, _eta=eta, _errors=errors, _df=pooled.dfs)
