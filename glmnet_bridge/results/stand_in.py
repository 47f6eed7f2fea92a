"""Predictions that no one formula made, in the form in which fits are scored."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families import Family
from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.prediction import Which

_ATTACHED = "(attached)"


def attach(frame: ModelFrame, values: Array) -> ModelFrame:
    """Give each used row a value, which stays with it in any subset."""
    return replace(frame, _values={**frame._values, _ATTACHED: values})


def attached(frame: ModelFrame) -> Array:
    return frame._values[_ATTACHED]


@dataclass(frozen=True, eq=False, repr=False)
class StandIn(FormulaResults):
    """A source of means, which borrows a fit's reading of the rows and a family's deviance.

    It is scored by comparisons, validation and plots, and never handed to a user.
    """

    family: Family

    @classmethod
    def beside(cls, fit: FormulaResults, family: Family, **fields: Any) -> Self:
        counts = fit._counts._replace(n_rows=0)  # so that no rows pass for its training rows
        return cls(fit._spec, counts, None, family, **fields)

    @abstractmethod
    def _means(self, frame: ModelFrame) -> Floats:
        """Return the rows' means, with NaN for any that it cannot predict."""

    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        means = np.clip(self._means(frame), *self.family.mean_range)
        with np.errstate(divide="ignore", invalid="ignore"):  # at the limits of the range
            deviances = self.family.unit_deviance(frame.y, means)
        if means.ndim == 1:
            deviances = np.where(np.isnan(means), 0, deviances)
        return means, frame.observations.weights_or_ones() * deviances

    @property
    def _output(self) -> Family:
        return self.family

    def _refit(self, frame: ModelFrame) -> FormulaResults:
        raise NotImplementedError

    def _linear_predictor(self, rows: NewRows, which: Which) -> Floats:
        raise NotImplementedError

    def summary(self) -> Summary:
        raise NotImplementedError


class GivenMeans(StandIn):
    """Means that were predicted already, and are attached to the rows."""

    def _means(self, frame: ModelFrame) -> Floats:
        return attached(frame)
