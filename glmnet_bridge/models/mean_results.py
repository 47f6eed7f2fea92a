"""Results of any model of one mean under a family: a GLM, a penalised GLM or a network."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.errors import DataWarning, check_choice, warn
from glmnet_bridge.estimation.observations import Observations
from glmnet_bridge.families import Family, Link
from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.inference import goodness
from glmnet_bridge.inference.summary import format_total
from glmnet_bridge.models.marginal import MarginalEffects
from glmnet_bridge.models.offsets import count_offsets, imbalance_notes
from glmnet_bridge.models.results import kl_identity_note


@dataclass(frozen=True, eq=False, repr=False)
class MeanResults(MarginalEffects):
    """Predictions, residuals, deviance and KL divergence, from a linear predictor."""

    family: Family

    @property
    @abstractmethod
    def _predictor(self) -> goodness.Predictor: ...

    @property
    @abstractmethod
    def deviance(self) -> float:
        """Twice the log-likelihood by which the fit falls short of the saturated model's."""

    @property
    @abstractmethod
    def df_resid(self) -> float:
        """The residual degrees of freedom."""

    def predict(
        self, new: Any = None, which: str = "mean", *, offset: Any = None, exposure: Any = None
    ) -> pd.Series:
        """Return a prediction for each row of `new`: NaN where an input is missing.

        Parameters
        ----------
        new : table, optional
            By default, the rows that the fit used. A Dask frame gives a lazy series.
        which : {"mean", "linear", "class"}
            "class" is the more probable of a two-valued response's values.
        offset, exposure : column name, array or Series, optional
            Needed if the fit had them as values. Named columns are read from `new`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": ["no", "yes", "no", "yes"], "x": [1, 2, 3, 4]})
        >>> fit.predict({"x": [1, 4]}, which="class").tolist()
        ['no', 'yes']
        """
        check_choice("which", which, ("mean", "linear", "class"))
        if which == "class" and self._spec.classes is None:
            raise ValueError("which='class' needs a two-valued response. Use which='mean'.")
        if (lazy := self._dask_frame(new)) is not None:
            return self._predict_lazily(lazy, which, offset=offset, exposure=exposure)
        if new is None:
            if offset is not None or exposure is not None:
                raise ValueError("offset= and exposure= describe new rows: pass those rows too.")
            self._check_training_rows()
            return self._by_row(self._on_scale(self._eta.copy(), which))
        rows = self._spec.new_rows(new, offset=offset, exposure=exposure)
        return rows.in_place(self._on_scale(self._predict_linear(rows), which))

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row used."""
        if self._dask_frame(None) is not None:
            return self.predict()
        return self._by_row(self.family.link.inverse(self._eta))

    @property
    def resid_response(self) -> pd.Series:
        """The response less its fitted mean."""
        return self._residuals("response")

    @property
    def resid_pearson(self) -> pd.Series:
        """Response residuals over their standard deviations at unit dispersion."""
        return self._residuals("pearson")

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed square root of each observation's deviance."""
        return self._residuals("deviance")

    @property
    def resid_working(self) -> pd.Series:
        """Response residuals on the scale of the linear predictor."""
        return self._residuals("working")

    @cached_property
    def pearson_chi2(self) -> float:
        """The sum of squared Pearson residuals."""
        return self._rows().data.total(goodness.pearson_chi2, self.family, self._predictor)

    @property
    def scale(self) -> float:
        """The dispersion: 1, or Pearson's statistic over the residual degrees of freedom."""
        if not self.family.estimates_scale:
            return 1.0
        return self.pearson_chi2 / self.df_resid if self.df_resid > 0 else math.nan

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the formula has one, the intercept."""
        return self._goodness.null_deviance

    @property
    def llf(self) -> float:
        """The log-likelihood, as R gives it. It is NaN for families that have none."""
        return self._goodness.llf

    @property
    def llnull(self) -> float:
        """The log-likelihood of the null model. A GLM's estimated theta is estimated again."""
        return self._goodness.llnull

    @property
    def kl_divergence(self) -> float:
        """The sum over rows of KL(saturated ‖ fitted), at the dispersion `scale`."""
        return self._goodness.kl / (self.scale or 1.0)

    @property
    def kl_contributions(self) -> pd.Series:
        """Each row's term of `kl_divergence`."""
        terms = goodness.kl_terms(self._observations, self.family, self._eta)
        return self._by_row(terms / (self.scale or 1.0))

    @property
    def _link(self) -> Link:
        return self.family.link

    @property
    def _mean_range(self) -> tuple[float, float]:
        return self.family._mean_range

    @property
    def _observations(self) -> Observations:
        return Observations.of(self._rows().frame)

    @cached_property
    def _eta(self) -> Floats:
        frame = self._rows().frame
        return self._predictor.linear_predictor(frame.design, frame.offset)

    @cached_property
    def _goodness(self) -> goodness.Goodness:
        has_intercept = self._spec.intercept is not None
        data = self._rows().data
        return goodness.measure(data, self.family, self._predictor, self.deviance, has_intercept)

    @cached_property
    def _response_totals(self) -> tuple[float, ...] | None:
        """The fields of `ResponseTotals`."""
        if self._training is None:
            return None
        sums = self._training.data.total(goodness.response_totals, self.family, self._predictor)
        return tuple(sums.tolist())

    def _imbalance_notes(self) -> list[str]:
        if not count_offsets(self._spec) or self._response_totals is None:
            return []
        return imbalance_notes(goodness.ResponseTotals(*self._response_totals), self.family)

    def _row_notes(self) -> list[str]:
        return self._imbalance_notes() + super()._row_notes()

    def _check_training_rows(self) -> None:
        """Warn of fitted rows whose predictions are not what they seem."""

    def _residuals(self, kind: str) -> pd.Series:
        return self._by_row(goodness.residuals(self._observations, self.family, self._eta, kind))

    def _predict_linear(self, rows: NewRows) -> Floats:
        eta = self._predictor.linear_predictor(rows.design, rows.offset)
        low, high = self.family._eta_range
        if outside := np.count_nonzero((eta < low - 1e-9) | (eta > high + 1e-9)):
            warn(
                f"{outside:,} of the new rows lie beyond where the {self.family.link.name} link "
                f"gives a valid {self.family.name} mean. Their predictions are not meaningful.",
                DataWarning,
            )
        return eta

    def _on_scale(self, eta: Floats, which: str) -> Any:
        if which == "linear":
            return eta
        mean = self.family.link.inverse(eta)
        if which == "mean":
            return mean
        return pd.Index(self._spec.classes).take((mean > 0.5).astype(np.intp)).array

    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        eta = self._predictor.linear_predictor(frame.design, frame.offset)
        terms = self.family._row_terms(frame.y, eta, Observations.of(frame).weights, 0)
        return self.family.link.inverse(eta), terms.deviance

    def _family_facts(self) -> list[tuple[str, str]]:
        return [("Model Family", self.family._label), ("Link Function", self.family.link.name)]

    def _deviance_facts(self) -> list[tuple[str, str]]:
        totals = {
            "Scale": self.scale,
            "Log-Likelihood": self.llf,
            "Deviance": self.deviance,
            "Null Deviance": self.null_deviance,
            "KL Divergence": self.kl_divergence,
        }
        return [(label, format_total(value)) for label, value in totals.items()]

    def _kl_notes(self) -> list[str]:
        if math.isnan(self.kl_divergence):
            return []
        scale = self.scale if self.family.estimates_scale else None
        return [kl_identity_note(self.kl_divergence, scale)]
