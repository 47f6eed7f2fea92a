"""Results of any model of classes under the softmax: a GLM, a penalised GLM or a network."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.errors import DataError, check_choice
from glmnet_bridge.estimation.observations import Observations
from glmnet_bridge.estimation.softmax.objective import class_weights
from glmnet_bridge.families.multinomial import softmax, softmax_terms
from glmnet_bridge.formula import DesignSpec, ModelFrame, NewRows
from glmnet_bridge.inference.goodness import Goodness, Predictor
from glmnet_bridge.inference.summary import format_total
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.models.marginal import MarginalEffects
from glmnet_bridge.models.results import kl_identity_note


@dataclass(frozen=True, eq=False, repr=False)
class ClassResults(MarginalEffects):
    """Probabilities, deviance and KL divergence, from a linear predictor for each class."""

    @property
    @abstractmethod
    def _predictor(self) -> Predictor:
        """Its linear predictor has a column for every class, in the order of `classes`."""

    @property
    @abstractmethod
    def deviance(self) -> float:
        """Minus twice the log-likelihood, since the saturated model's is zero."""

    @property
    def classes(self) -> list[Any]:
        """The values of the response, in the order of `predict`'s columns."""
        return list(self._spec.classes or ())

    def predict(self, new: Any = None, which: str = "mean") -> Any:
        """Return a prediction for each row of `new`: NaN where an input is missing.

        Parameters
        ----------
        new : table, optional
            By default, the rows that the fit used. A Dask frame gives a lazy result.
        which : {"mean", "linear", "class"}
            "mean" gives probabilities and "linear" the linear predictors, as a DataFrame with a
            column for each class. "class" gives the most probable class, as a Series.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> trips = {"by": ["bus", "car", "car", "foot", "bus"], "n": [1, 3, 2, 2, 2]}
        >>> fit = gb.fit("by ~ 1", trips, family="multinomial", freq_weights="n")
        >>> fit.predict().iloc[0].round(2).to_dict()
        {'bus': 0.3, 'car': 0.5, 'foot': 0.2}
        """
        check_choice("which", which, ("mean", "linear", "class"))
        if (lazy := self._dask_frame(new)) is not None:
            return self._predict_lazily(lazy, which)
        if new is None:
            frame = self._rows().frame
            rows = NewRows(frame.design, None, frame.index.view(), None, frame.source)
        else:
            rows = self._spec.new_rows(new)
        self._check_new_rows(rows)
        if which == "linear":
            return rows.in_place(self._shown_linear(rows.design), self.classes)
        eta = self._predictor.linear_predictor(rows.design, None)
        if which == "mean":
            return rows.in_place(softmax(eta), self.classes)
        labels = pd.Index(self.classes, tupleize_cols=False)
        return rows.in_place(labels.take(eta.argmax(axis=1)).array)

    @property
    def fittedvalues(self) -> pd.DataFrame:
        """The fitted probability of each class, for each row used."""
        if self._dask_frame(None) is not None:
            return self.predict()
        frame = self._rows().frame
        means = softmax(self._predictor.linear_predictor(frame.design, None))
        return pd.DataFrame(means, frame.index.view(), self.classes)

    @property
    def resid_response(self) -> pd.DataFrame:
        """The indicator of each row's class, less the fitted probabilities."""
        return (self._rows().frame.y[:, None] == np.arange(len(self.classes))) - self.fittedvalues

    @property
    def null_deviance(self) -> float:
        """The deviance of the classes' overall shares, or with no intercept of equal shares."""
        return self._goodness.null_deviance

    @property
    def llf(self) -> float:
        """The log-likelihood."""
        return self._goodness.llf

    @property
    def llnull(self) -> float:
        """The log-likelihood of the null model."""
        return self._goodness.llnull

    @property
    def kl_divergence(self) -> float:
        """The sum over rows of KL(saturated ‖ fitted)."""
        return self._goodness.kl

    @property
    def kl_contributions(self) -> pd.Series:
        """Each row's term of `kl_divergence`."""
        return self._by_row(_kl_terms(Observations.of(self._rows().frame), self._predictor))

    @cached_property
    def _goodness(self) -> Goodness:
        data = self._rows().data
        totals = data.total(class_weights, len(self.classes))
        if self._spec.intercept is None:
            llnull = -float(totals.sum()) * math.log(len(totals))
        else:
            totals = totals[totals > 0]
            llnull = float(totals @ np.log(totals / totals.sum()))
        return Goodness(-2 * llnull, -self.deviance / 2, llnull, data.total(_kl, self._predictor))

    @property
    def _link(self) -> None:
        return None

    def _check_new_rows(self, rows: NewRows) -> None:
        """Warn of rows whose predictions the training data do not determine."""

    def _shown_linear(self, design: Design) -> Floats:
        """Return the linear predictors as users see them."""
        return self._predictor.linear_predictor(design, None)

    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        eta = self._predictor.linear_predictor(frame.design, None)
        return softmax(eta), softmax_terms(eta, frame.y, Observations.of(frame).weights)[0]

    def _family_facts(self) -> list[tuple[str, str]]:
        return [
            ("Model Family", "multinomial"),
            ("Link Function", "logit"),
            ("No. Classes", f"{len(self.classes):,}"),
        ]

    def _deviance_facts(self) -> list[tuple[str, str]]:
        totals = {
            "Log-Likelihood": self.llf,
            "Deviance": self.deviance,
            "Null Deviance": self.null_deviance,
            "KL Divergence": self.kl_divergence,
        }
        return [(label, format_total(value)) for label, value in totals.items()]

    def _kl_notes(self) -> list[str]:
        return [kl_identity_note(self.kl_divergence)]


def refuse_offsets(spec: DesignSpec) -> None:
    """Refuse an offset, which would cancel from the softmax."""
    given = [offset.expression.name for offset in spec.offsets]
    given += [f"{name}=" for name in ("offset", "exposure") if name in spec.arguments]
    if given:
        raise DataError(
            f"A multinomial has no use for {given[0]}: added to every class, it would cancel. "
            "Leave it out, or make it a predictor."
        )


def _kl_terms(part: Observations, predictor: Predictor) -> Floats:
    """The saturated model is certain of each row's class, so that class's term is the only one."""
    from scipy.special import log_softmax

    logs = log_softmax(predictor.linear_predictor(part.design, None), axis=1)
    return 0.0 - part.weights_or_ones() * logs[np.arange(part.n_rows), part.y]


def _kl(part: Observations, predictor: Predictor) -> float:
    return float(_kl_terms(part, predictor).sum()) if part.n_rows else 0.0
