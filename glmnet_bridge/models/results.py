"""What every fit of a formula has in common."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import pandas as pd

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.distributed import is_dask_frame
from glmnet_bridge.errors import DataError
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.inference.summary import Summary, format_count, format_total
from glmnet_bridge.models.savable import Savable
from glmnet_bridge.models.training import RowCounts, Training, fingerprint
from glmnet_bridge.models.weighting import mean_sampling_weight

#: Cached properties that need the rows, and so are saved, by their names in a file.
_STATISTICS = {
    "fingerprint": "_fingerprint",
    "goodness": "_goodness",
    "pearson_chi2": "pearson_chi2",
    "sandwich": "_sandwich",
    "variables": "_variables",
    "by_lambda": "_statistics_by_lambda",
    # Older files lack these, which are then None until the rows are given.
    "domains": "_domain_fields",
    "response_totals": "_response_totals",
    "sampling_weight": "_sampling_weight",
}


class ModelNames(NamedTuple):
    """What statsmodels keeps on the model of its results."""

    formula: str
    endog_names: str
    exog_names: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Results(Savable, ABC):
    """A fitted model of a formula. It is immutable, and keeps its own view of the rows."""

    _spec: DesignSpec
    _counts: RowCounts
    _training: Training | None  # None in a model loaded from a file

    @property
    def formula(self) -> str:
        """The formula, as given."""
        return self._spec.formula

    @property
    def nobs(self) -> float:
        """The number of observations used, counting frequency weights."""
        return self._counts.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows left out, for a missing value or for having no weight."""
        return self._counts.n_missing + self._counts.n_zero_weight

    @property
    def event(self) -> Any:
        """The value of a two-valued response whose probability is modelled, otherwise None."""
        return self._spec.event

    @property
    def model(self) -> ModelNames:
        """The names that statsmodels' tools, such as `summary_col`, look for."""
        return ModelNames(self.formula, self._spec.response_name, list(self._spec.column_names))

    def with_data(
        self,
        data: Any,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Return this fit with its training rows, which a model loaded from a file lacks.

        Parameters
        ----------
        data : table
            The rows that were fitted, in any order. Other rows are refused.
        weights, freq_weights, offset, exposure, cluster : array or Series, optional
            Needed if the fit had them as values. Named columns are read from `data`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> table = pd.DataFrame({"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]})
        >>> fit = gb.fit("y ~ x", table, family="poisson")
        >>> fit.with_data(table[::-1]).resid_response.round(3).tolist()
        [0.5, -0.5, 0.5, -0.5]
        """
        given = {"weights": weights, "freq_weights": freq_weights, "cluster": cluster}
        given |= {"offset": offset, "exposure": exposure}
        for name, column in self._spec.arguments.items():
            if column is None and given[name] is None:
                raise DataError(
                    f"The fit had {name}= as values, not as a column's name. Give them again "
                    f"first: fit.with_data(data, {name}=...)."
                )
        training = Training.of(self._spec.model_frame(data, **given))
        training.require_same(self._counts, self._fingerprint)
        cached = {key: vars(self).get(name) for key, name in _STATISTICS.items()}
        known = {key: value for key, value in cached.items() if value is not None}
        return replace(self, _training=training)._knowing(known)

    @abstractmethod
    def predict(self, new: Any = None, which: str = "mean") -> Any:
        """Return a prediction for each row of `new`."""

    @abstractmethod
    def summary(self) -> Summary:
        """Return a summary that prints as text, and renders in a notebook."""

    @abstractmethod
    def _refit(self, frame: ModelFrame) -> "Results":
        """Fit the same model, with the same options, to other rows: silently, tuning afresh."""

    @abstractmethod
    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        """Return the means and weighted deviances of rows built under this model's spec."""

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.formula!r}, {format_count(self.nobs)} observations>"
        )

    def _rows(self) -> Training:
        if self._training is None:
            raise DataError(
                "This needs the training rows, which a saved model lacks. Pass them as data= to "
                "the method or to load(), or use fit.with_data(data)."
            )
        return self._training

    def _given(self, data: Any) -> Self:
        """Take a method's `data=`."""
        return self if data is None else self.with_data(data)

    @cached_property
    def _fingerprint(self) -> tuple[float, float]:
        return self._rows().data.total(fingerprint)

    @cached_property
    def _sampling_weight(self) -> float | None:
        """The mean of `weights=`, if they look like a survey's."""
        if "weights" not in self._spec.arguments or self._training is None:
            return None
        return mean_sampling_weight(self._training.data)

    def _statistics(self) -> dict[str, Any]:
        """Compute all that a summary needs from the rows."""
        mine = {key: name for key, name in _STATISTICS.items() if hasattr(type(self), name)}
        return {key: getattr(self, name) for key, name in mine.items()}

    def _knowing(self, statistics: dict[str, Any]) -> Self:
        """Fill the caches of results that have just been made."""
        vars(self).update({_STATISTICS[key]: value for key, value in statistics.items()})
        return self

    def _dask_frame(self, new: Any) -> Any:
        """Return the Dask frame that `predict(new)` is about, or None if it is about a table."""
        if new is None and self._training is not None:
            new = self._training.origin
        return new if is_dask_frame(new) else None

    def _predict_lazily(self, frame: Any, which: str, **row_arguments: Any) -> Any:
        from glmnet_bridge.distributed.prediction import predict_lazily

        predict = replace(self, _training=None).predict
        return predict_lazily(predict, self._spec, frame, which, **row_arguments)

    def _by_row(self, values: Array) -> pd.Series:
        return pd.Series(values, index=self._rows().frame.index.view())

    def _response_facts(self) -> list[tuple[str, str]]:
        event = [] if self.event is None else [("Modelled Event", str(self.event))]
        return [("Dep. Variable", self._spec.response_name), *event]

    def _row_facts(self) -> list[tuple[str, str]]:
        return [
            ("No. Observations", format_count(self.nobs)),
            ("Rows Dropped", format_count(self.n_dropped)),
        ]

    def _row_notes(self) -> list[str]:
        _, _, missing, weightless = self._counts
        reasons = {"with missing values": missing, "with no weight or trials": weightless}
        dropped = " and ".join(f"{count:,} {why}" for why, count in reasons.items() if count)
        return [f"Rows dropped: {dropped}."] if dropped else []


def kl_identity_note(kl: float, scale: float | None = None) -> str:
    """Work the deviance out from the KL sum, for the reader to hold against the one above."""
    factors = [2, kl] if scale is None else [2, scale, kl]
    return (
        f"Deviance = 2 x {'' if scale is None else 'scale x '}KL(saturated || fitted) = "
        f"{' x '.join(map(format_total, factors))} = {format_total(math.prod(factors))}."
    )
