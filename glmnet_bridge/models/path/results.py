"""A fitted path."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NoReturn

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, RowValues, TableLike
from glmnet_bridge.errors import DataError, check_choice, warn
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.path.fit import PathEstimate, PathPoint, estimate_path, shown_coefs
from glmnet_bridge.fitting.path.options import PathOptions, number, read_lambdas
from glmnet_bridge.fitting.path.validation import RULES, Validation
from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.inference.explanation.background import Background
from glmnet_bridge.inference.summary import Summary, TextTable, format_count, format_total
from glmnet_bridge.linalg.threads import parallel_map
from glmnet_bridge.results.base import FormulaResults, Statistics
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.common_summary import family_facts
from glmnet_bridge.results.part import Fitted
from glmnet_bridge.results.parts.path_notes import (
    penalty_name,
    shape_notes,
    trace_cautions,
    validation_cautions,
)
from glmnet_bridge.results.parts.penalised import PenalisedPart
from glmnet_bridge.results.prediction import Which
from glmnet_bridge.results.refusing import RefusesTheRest
from glmnet_bridge.results.results import Results
from glmnet_bridge.results.summary import RESPONSE, ROWS, SummaryHeader
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.storage.background import BACKGROUND
from glmnet_bridge.storage.parts import DOMAINS
from glmnet_bridge.storage.path import ESTIMATE, OPTIONS
from glmnet_bridge.storage.schema import Many, Record, Schema

_ROWS_SHOWN = 15
_LAYOUT = SummaryHeader(
    "Elastic-Net Path",
    (*RESPONSE, "Model Family", "Link Function", "Penalty", "Converged"),
    (*ROWS, "No. Lambdas", "Null Deviance", "Folds"),
)


@dataclass(frozen=True, eq=False, repr=False)
class PathResults(FormulaResults, RefusesTheRest):
    """Penalised fits for a falling sequence of lambdas, as `fit_path` returns them.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> data = {"y": [1, 2, 4, 5], "x": [0, 0, 1, 1]}
    >>> path = gb.fit_path("y ~ x", data, family="gaussian", lambdas=[1.5, 1, 0])
    >>> path.params["x"].round(3).to_dict()
    {1.5: 0.0, 1.0: 1.0, 0.0: 3.0}
    """

    _estimate: PathEstimate
    _options: PathOptions

    _kind = "path"
    _schema: ClassVar[Schema] = FormulaResults._schema | {"estimate": ESTIMATE, "options": OPTIONS}
    _statistics_schema: ClassVar[Schema] = FormulaResults._statistics_schema | {
        "domains": DOMAINS,
        "background": BACKGROUND,
        "by_lambda": Many(Record(dict, **Results._statistics_schema)),
    }

    @classmethod
    def _fit(cls, model: Model, options: PathOptions, show: bool | None) -> "PathResults":
        estimate = estimate_path(model, options, show)
        training = model.training
        return cls(training.spec, training.counts, training, estimate, options)

    @property
    def family(self) -> Family | None:
        """The family with its link, or None for a multinomial."""
        return None if self._estimate.family.has_reference_class else self._estimate.family

    @property
    def l1_ratio(self) -> float:
        """The lasso's share of the penalty."""
        return self._options.l1_ratio

    @property
    def lambdas(self) -> Floats:
        """The sizes of the penalty, largest first."""
        return self._estimate.trace.lambdas.copy()

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients on the original scale, with a row for each lambda.

        A multinomial's columns are by class and then by coefficient.
        """
        names = self._spec.column_names
        coefs = self._estimate.trace.in_full(len(names))
        if (family := self._estimate.family).has_reference_class:
            columns = pd.MultiIndex.from_product([family.predictors, names], names=["class", None])
        else:
            columns = pd.Index(family.coefficient_names(names))
        if family.has_own_columns:
            coefs = np.array([shown_coefs(each, self._spec, family) for each in coefs])
        return pd.DataFrame(coefs.reshape(len(coefs), -1), self._index, columns, copy=False)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each lambda.

        The columns are `df` (coefficients that are not zero, apart from the intercept), `deviance`,
        `deviance_ratio` (the share of the null deviance explained) and `converged`. With folds
        there are also `cv_deviance` (the held-out mean, per unit of weight) and `cv_std_error`.
        """
        trace = self._estimate.trace
        validation = self._estimate.validation
        slopes = trace.coefs[..., trace.positions != self._spec.intercept]
        null = trace.null_deviance if self._estimate.family.has_saturated_model else np.nan
        columns = {
            "df": slopes.any(axis=1).sum(axis=1),
            "deviance": trace.deviance,
            "deviance_ratio": 1 - trace.deviance / (null or np.nan),
            "converged": trace.converged,
        }
        if validation is not None:
            columns |= {"cv_deviance": validation.mean, "cv_std_error": validation.std_error}
        return pd.DataFrame(columns, self._index, copy=True)

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the formula has one, the intercept."""
        return self._estimate.trace.null_deviance

    @property
    def converged(self) -> bool:
        """Whether the solver reached the optimum at every lambda."""
        return bool(self._estimate.trace.converged.all())

    @property
    def n_folds(self) -> int | None:
        """The number of folds, or None if the path was not cross-validated."""
        return self._options.n_folds

    @property
    def lambda_min(self) -> float:
        """The lambda with the least cross-validated deviance."""
        return float(self.lambdas[self._validation("lambda_min").choose("min")])

    @property
    def lambda_1se(self) -> float:
        """The largest lambda within one standard error of the least cross-validated deviance."""
        return float(self.lambdas[self._validation("lambda_1se").choose("1se")])

    def at(self, lam: float | str, *, data: TableLike | None = None) -> Results:
        """Return the fit at one lambda.

        Parameters
        ----------
        lam : float, "min" or "1se"
            A number that is not among `lambdas` is fitted exactly, which needs the training rows.
            "min" and "1se", like the values `lambda_min` and `lambda_1se`, count as chosen by
            cross-validation: `compare` chooses them again inside each of its folds.
        data : table, optional
            The training rows, for a path loaded from a file.
        """
        if data is not None:
            return self.with_data(data).at(lam)
        trace = self._estimate.trace
        rule = None
        if isinstance(lam, str):
            rule = lam.removeprefix("lambda_").removeprefix("lambda.")
            check_choice("lam", rule, RULES)
            at = self._validation(f"at({lam!r})").choose(rule)
        else:
            (lam,) = read_lambdas(number("lam", lam), "lam")
            at = int(np.argmin(np.abs(trace.lambdas - lam)))
            if abs(trace.lambdas[at] - lam) > 1e-10 * lam:
                return self._between(lam)
            if (validation := self._estimate.validation) is not None:
                rule = next((each for each in RULES if validation.choose(each) == at), None)
        fit = self._fit_of(self._estimate.point(self._options, at, rule))
        if self._training is None:
            shared = {"domains": self._domains, "background": self._background}
            fit._with_cached_statistics({**self._by_lambda[at], **shared})
        return fit

    def tidy(self) -> pd.DataFrame:
        """Return every coefficient's `estimate` at every lambda, in one long table.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> data = {"y": [1, 2, 4, 5], "x": [0, 0, 1, 1]}
        >>> path = gb.fit_path("y ~ x", data, family="gaussian", lambdas=[0.5])
        >>> path.tidy()["estimate"].round(3).to_dict()
        {(0.5, 'Intercept'): 2.0, (0.5, 'x'): 2.0}
        """
        params = self.params
        levels = [*params.columns.names[:-1], "coefficient"]
        long = params.rename_axis(columns=levels).stack(levels, future_stack=True)
        return long.to_frame("estimate")

    def summary(self) -> Summary:
        """Return a summary that prints as text, and renders in a notebook."""
        family = self._estimate.family
        table = self.table
        facts = {
            **family_facts(family),
            "Penalty": penalty_name(self._options),
            "Converged": self.converged,
            "No. Lambdas": len(table),
            "Null Deviance": self.null_deviance,
            "Folds": self.n_folds,
        }
        shown = self._shown(table)
        notes = shape_notes(self._options.family, family)
        if len(shown.rows) < len(table):
            notes.insert(0, f"{len(shown.rows)} of the lambdas are shown. All are in .table.")
        return self._summarise(_LAYOUT, facts, [shown], notes)

    def predict(
        self,
        new: TableLike | None = None,
        which: Which = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: str = "raise",
    ) -> NoReturn:
        """Refuse: a path is many models. Choose one, as in ``path.at(lam).predict(new)``."""
        self._choose_first("predict")

    def _shown(self, table: pd.DataFrame) -> TextTable:
        validation = self._estimate.validation
        marks = dict[int, str]()
        for rule in RULES if validation else ():
            at = self._validation(rule).choose(rule)
            marks[at] = f"{marks.get(at, '')} ({rule})"
        evenly = np.linspace(0, len(table) - 1, _ROWS_SHOWN).round().astype(int)
        headings = ["lambda", "df", "deviance", "explained"]
        rows = []
        for at in sorted({*evenly, *marks}):
            row = table.iloc[at]
            label = f"{table.index[at]:.4g}{marks.get(at, '')}"
            fit = (
                format_total(row["deviance"]),
                f"{row['deviance_ratio']:.2%}".replace("nan%", "n/a"),
            )
            held_out = [f"{row['cv_deviance']:.5g}", f"{row['cv_std_error']:.3g}"] if marks else []
            rows.append([label, format_count(row["df"]), *fit, *held_out])
        return TextTable(headings + ["cv deviance", "std err"] * bool(marks), rows)

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.lambdas, name="lambda")

    def _validation(self, wanted: str) -> Validation:
        if self._estimate.validation is None:
            raise ValueError(f"{wanted} needs cross-validation: pass folds= to fit_path.")
        return self._estimate.validation

    def _between(self, lam: float) -> Results:
        if self._training is None:
            nearest = self.lambdas[np.argmin(np.abs(self.lambdas - lam))]
            raise DataError(
                f"{lam:g} is not among the path's lambdas, and a saved path lacks the rows to fit "
                f"it. Pass data=, or take the nearest: {float(nearest)!r}."
            )
        options = replace(self._options, lambdas=(lam,), n_folds=None)
        trace = estimate_path(Model(self._training, self._estimate.family), options, False).trace
        for caution in trace_cautions(trace):
            warn(*caution)
        return self._fit_of(PathPoint(self._options, trace, None))

    def _fit_of(self, point: PathPoint) -> Results:
        fitted = Fitted(self._estimate.family, PenalisedPart(point))
        return Results._assembled(self._spec, self._counts, self._training, fitted)

    @cached_property
    def _background(self) -> Background | None:
        """What explanations need of the rows, which is the same at every lambda."""
        return None if self._training is None else self.at(self.lambdas[0])._background

    @cached_property
    def _by_lambda(self) -> tuple[Statistics, ...]:
        """What the summary at each lambda needs from the rows."""
        # The path holds the domains and the background once, for all its lambdas.
        known = {"fingerprint": self._fingerprint, "domains": None, "background": None}
        found = []

        def of_lambda(lam: float) -> Statistics:
            return self.at(lam)._with_cached_statistics(known)._statistics()

        with Progress(None, "lambda", len(self.lambdas)) as progress:
            for statistics in parallel_map(of_lambda, self.lambdas):
                found.append(statistics)
                progress.advance()
        return tuple(found)

    def _cautions(self) -> list[Caution]:
        trace = self._estimate.trace
        validation = self._estimate.validation
        in_folds = validation_cautions(validation, trace.lambdas) if validation else []
        return trace_cautions(trace) + in_folds

    def _linear_predictor(self, rows: NewRows, which: Which) -> NoReturn:
        self._choose_first("predict")

    @property
    def _output(self) -> Family:
        return self._estimate.family

    def _refit(self, frame: ModelFrame) -> NoReturn:
        self._choose_first("compare")

    def _score(self, frame: ModelFrame) -> NoReturn:
        self._choose_first("compare")

    def _instead(self) -> str:
        example = "'1se'" if self.n_folds else "lam"
        return f"A path is many models. Choose one: path.at({example})."

    def _choose_first(self, verb: str) -> NoReturn:
        example = "'1se'" if self.n_folds else "lam"
        raise ValueError(f"A path is many models. To {verb}, choose one: path.at({example}).")
