"""What every fit of a formula has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, Self, get_args

import pandas as pd

from glmnet_bridge._typing import Array, Floats, Functions, Label, Plain, RowValues, TableLike
from glmnet_bridge.distributed import is_dask_frame
from glmnet_bridge.errors import DataError, check_choice, warn
from glmnet_bridge.fitting.training import RowCounts, Training, fingerprint
from glmnet_bridge.formula import DesignSpec, ModelFrame, NewRows
from glmnet_bridge.formula.data.arguments import row_arguments_among
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.domains import Domain, learn_domains
from glmnet_bridge.formula.other_rows import model_frame
from glmnet_bridge.formula.terms.filling import filling_notes
from glmnet_bridge.formula.terms.stacking import by_origin, first_rows
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.summary import Summary, TextTable, format_count
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.exportable import Exportable
from glmnet_bridge.results.prediction import Output, Which, check_which, on_scale
from glmnet_bridge.results.summary import Facts, SummaryHeader
from glmnet_bridge.storage.parts import COUNTS, FORMULA
from glmnet_bridge.storage.schema import NUMBER, Many, Record, Schema

Statistics = Mapping[str, object]


class ModelNames(NamedTuple):
    """What statsmodels keeps on the model of its results."""

    formula: str
    endog_names: str
    exog_names: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class FormulaResults(Exportable, ABC):
    """A fitted model of a formula. It is immutable, and keeps its own view of the rows."""

    _spec: DesignSpec
    _counts: RowCounts
    _training: Training | None  # None in a model loaded from a file

    _schema: ClassVar[Schema] = {"formula": FORMULA.at("_spec"), "counts": COUNTS}
    #: What is worked out from the rows, and so is saved. Each is cached under "_" and its key.
    _statistics_schema: ClassVar[Schema] = {"fingerprint": Many(NUMBER)}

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
        """The number of rows left out, for a missing value or for having no weight.

        Rows of zero weight have no fitted values or residuals, whereas R's ``glm`` keeps theirs.
        """
        return self._counts.n_missing + self._counts.n_zero_weight

    @property
    def event(self) -> Label:
        """The value of a two-valued response whose probability is modelled, otherwise None."""
        return self._spec.event

    @property
    def model(self) -> ModelNames:
        """The names that statsmodels' tools, such as `summary_col`, look for."""
        return ModelNames(self.formula, self._spec.response_name, list(self._spec.parametric_names))

    def with_data(
        self,
        data: TableLike,
        *,
        weights: RowValues = None,
        freq_weights: RowValues = None,
        offset: RowValues = None,
        exposure: RowValues = None,
        cluster: RowValues = None,
        survey_weights: RowValues = None,
        survey_strata: RowValues = None,
        survey_fpc: RowValues = None,
        subset: RowValues = None,
    ) -> Self:
        """Return this fit with its training rows, which a model loaded from a file lacks.

        Parameters
        ----------
        data : table
            The rows that were fitted, in any order. Other rows are refused.
        weights, freq_weights, offset, exposure, cluster, subset
            Needed if the fit had them as values. Named columns are read from `data`.
        survey_weights, survey_strata, survey_fpc
            Likewise.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> table = pd.DataFrame({"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]})
        >>> fit = gb.fit("y ~ x", table, family="poisson")
        >>> fit.with_data(table[::-1]).resid_response.round(3).tolist()
        [0.5, -0.5, 0.5, -0.5]
        """
        row_arguments = row_arguments_among(locals())
        for name, column in self._spec.arguments.items():
            if column is None and name not in row_arguments:
                raise DataError(
                    f"The fit had {name}= as values, not as a column's name. Give them again "
                    f"first: fit.with_data(data, {name}=...)."
                )
        training = Training.of(model_frame(self._spec, data, **row_arguments))
        training.require_same(self._counts, self._fingerprint)
        # An older file lacks some statistics, which are None until its rows are given.
        cached = {key: vars(self).get(f"_{key}") for key in self._statistic_keys()}
        known = {key: value for key, value in cached.items() if value is not None}
        if any(domain.mean is None for domain in known.get("domains", {}).values()):
            del known["domains"]
        return replace(self, _spec=training.spec, _training=training)._with_cached_statistics(known)

    def predict(
        self,
        new: TableLike | None = None,
        which: Which = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: Unseen = "raise",
    ) -> pd.Series | pd.DataFrame:
        """Return a prediction for each row of `new`.

        It is NaN where an input is missing, and where the training data do not determine it, as in
        an empty cell of an interaction.

        Parameters
        ----------
        new : table, optional
            By default, the rows that the fit used. A Dask frame gives a lazy result.
        which : {"mean", "linear", "class", "rate", "terms", "dispersion"}
            "linear" is what the mean is a function of. "class" is the most probable value of a
            response that has classes. "rate" is the mean for one unit of exposure, which `new`
            then need not have. "terms" splits "linear" into a column for each term, the intercept
            included, and one for any offset. "dispersion" is the parameter whose log
            ``dispersion=`` models, such as a Gaussian's standard deviation.
        offset, exposure : column name, array or Series, optional
            Needed if the fit had them as values. Named columns are read from `new`.
        unseen : {"raise", "nan", "base"}
            What a level that the fit did not have gives: an error, NaN, or the prediction for the
            reference level. The last two warn, and count the rows.

        Returns
        -------
        Series or DataFrame
            A DataFrame has a column for each of several classes, or of several linear predictors.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": ["no", "yes", "no", "yes"], "x": [1, 2, 3, 4]})
        >>> fit.predict({"x": [1, 4]}, which="class").tolist()
        ['no', 'yes']
        """
        check_which(
            which,
            has_classes=self._spec.classes is not None and not self._spec.response.is_survival,
            has_terms=self._sum_of_terms is not None,
            has_rate=True,
            has_dispersion="dispersion" in self._spec.predictors,
            has_two_parts=bool({"zero", "hurdle"} & self._spec.predictors.keys()),
        )
        if (lazy := self._dask_frame(new)) is not None:
            from glmnet_bridge.distributed.prediction import predict_lazily

            predict = partial(replace(self, _training=None).predict, unseen=unseen)
            return predict_lazily(
                predict, self._spec, lazy, which, offset=offset, exposure=exposure
            )
        read = self._rows_per_unit if which == "rate" else self._rows_to_predict
        rows = self._determined(read(new, offset, exposure, unseen), which)
        eta = self._linear_predictor(rows, which)
        if which == "terms":
            return self._terms(rows)
        values = on_scale(eta, which, self._output_for(rows))
        if which == "class":
            return rows.in_place(
                pd.Index(self._spec.classes, tupleize_cols=False).take(values).array
            )
        return self._linear_table(rows, eta) if which == "linear" else self._in_place(rows, values)

    @abstractmethod
    def summary(self) -> Summary:
        """Return a summary that prints as text, and renders in a notebook."""

    @abstractmethod
    def _linear_predictor(self, rows: NewRows, which: Which) -> Floats:
        """Return the rows' linear predictor, and warn of any predictions that may mislead."""

    @property
    @abstractmethod
    def _output(self) -> Output: ...

    @abstractmethod
    def _refit(self, frame: ModelFrame) -> "FormulaResults":
        """Fit the same model, with the same options, to other rows: silently, tuning afresh."""

    @abstractmethod
    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        """Return the means and weighted deviances of rows built under this model's spec."""

    def _determined(self, rows: NewRows, which: Which) -> NewRows:
        """Leave out the rows for which the fit has no prediction, and say why."""
        return rows

    @property
    def _sum_of_terms(self) -> LinearPredictor | None:
        """The predictor, if it is a sum of terms."""
        return None

    def _terms(self, rows: NewRows) -> pd.DataFrame:
        raise NotImplementedError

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

    def _given(self, data: TableLike | None) -> Self:
        """Take a method's `data=`."""
        return self if data is None else self.with_data(data)

    @cached_property
    def _fingerprint(self) -> tuple[float, float]:
        return self._rows().data.total(fingerprint)

    @cached_property
    def _domains(self) -> dict[str, Domain] | None:
        """What the training rows said of each number, if that is known."""
        return (
            None if self._training is None else learn_domains(self._training.representative_rows())
        )

    def _statistic_keys(self) -> list[str]:
        return list(self._statistics_schema)

    def _statistics(self) -> Statistics:
        return {key: getattr(self, f"_{key}") for key in self._statistics_schema}

    def _with_cached_statistics(self, statistics: Statistics) -> Self:
        """Fill the caches of results that have just been made."""
        vars(self).update({f"_{key}": value for key, value in statistics.items()})
        return self

    def _saved(self) -> Plain:
        statistics = Record(dict, **self._statistics_schema).write(self._statistics())
        return super()._saved() | {"statistics": statistics}

    @classmethod
    def _restored(cls, saved: Plain, functions: Functions) -> Self:
        statistics = Record(dict, **cls._statistics_schema).read(saved.pop("statistics"), functions)
        return (
            Record(cls, **cls._schema)
            .read(saved, functions, _training=None)
            ._with_cached_statistics(statistics)
        )

    @classmethod
    def _layout(cls) -> Plain:
        return super()._layout() | {"statistics": Record(dict, **cls._statistics_schema).describe()}

    def _in_place(self, rows: NewRows, means: Array) -> pd.Series | pd.DataFrame:
        return rows.in_place(means, self._spec.classes)

    def _linear_table(self, rows: NewRows, eta: Floats) -> pd.Series | pd.DataFrame:
        return self._in_place(rows, eta)

    def _dask_frame(self, new: TableLike | None) -> TableLike | None:
        """Return the Dask frame that `predict(new)` is about, or None if it is about a table."""
        origin = self._training.origin if new is None and self._training is not None else new
        return origin if is_dask_frame(origin) else None

    def _rows_to_predict(
        self,
        new: TableLike | None,
        offset: RowValues,
        exposure: RowValues,
        unseen: Unseen = "raise",
    ) -> NewRows:
        if new is not None:
            return self._spec.new_rows(new, offset=offset, exposure=exposure, unseen=unseen)
        check_choice("unseen", unseen, get_args(Unseen))
        if offset is not None or exposure is not None:
            raise ValueError("offset= and exposure= describe new rows: pass those rows too.")
        frame = self._rows().frame
        if frame.spec.response.counts_classes:
            frame = frame.take(first_rows(Rows(frame.source, frame.kept)))
        return NewRows(frame.design, frame.offset, frame.index, None, frame.source)

    def _rows_per_unit(
        self, new: TableLike | None, offset: RowValues, exposure: RowValues, unseen: Unseen
    ) -> NewRows:
        spec = self._per_unit("which='rate'")
        if new is not None:
            kept = offset if "exposure" in self._spec.arguments else None
            return spec.new_rows(new, offset=kept, unseen=unseen)
        rows = self._rows_to_predict(new, offset, exposure, unseen)
        logs = self._spec.log_exposure(Rows(rows.source, self._rows().frame.kept))
        return replace(rows, offset=rows.offset - spec.by_predictor(logs))  # type: ignore[operator]

    def _output_for(self, rows: NewRows) -> Output:
        return self._output

    def _per_unit(self, asker: str) -> DesignSpec:
        return self._spec.per_unit(asker)

    def _by_row(self, values: Array, add: bool = False) -> pd.Series | pd.DataFrame:
        """Label the used rows' values. Those from one row of counts are averaged, or added."""
        if self._spec.response.counts_classes:
            frame = self._rows().frame
            values = by_origin(Rows(frame.source, frame.kept), values, add)
        return self._in_place(self._rows_to_predict(None, None, None), values)

    @property
    def _choice(self) -> str | None:
        """The kind of model that tuning chose, if it had a choice."""
        return None

    def _cautions(self) -> list[Caution]:
        """What a user must be told: as warnings when fitting, and in the summary."""
        return []

    def _emit_warnings(self) -> Self:
        for caution in self._cautions():
            warn(*caution)
        return self

    def _summarise(
        self,
        layout: SummaryHeader,
        facts: Facts,
        tables: Iterable[TextTable],
        notes: Iterable[str] = (),
    ) -> Summary:
        cautions = [caution.message for caution in self._cautions()]
        closing = self._closing_notes()
        return layout.filled({**self._facts(), **facts}, tables, [*cautions, *notes, *closing])

    def _facts(self) -> Facts:
        return {
            "Dep. Variable": self._spec.response_name,
            "Modelled Event": None if self.event is None else str(self.event),
            "No. Observations": format_count(self.nobs) if self._counts.n_rows else None,
            "Rows Dropped": self.n_dropped if self._counts.n_rows else None,
        }

    def _closing_notes(self) -> list[str]:
        _, _, missing, weightless = self._counts
        reasons = {"with missing values": missing, "with no weight or trials": weightless}
        dropped = " and ".join(f"{count:,} {why}" for why, count in reasons.items() if count)
        notes = ["Only the rows in subset= are used, and counted."] * (
            "subset" in self._spec.arguments
        )
        notes += filling_notes(self._spec.fills, self._spec.factors.values())
        return notes + [f"Rows dropped: {dropped}."] * bool(dropped)
