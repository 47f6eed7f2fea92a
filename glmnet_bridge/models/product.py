"""The product of two fitted means, such as claim frequency times severity."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Label, Mask, RowValues, TableLike
from glmnet_bridge.errors import DataError, check_choice, check_count, described
from glmnet_bridge.families import Tweedie
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.spec import columns_read_by
from glmnet_bridge.formula.syntax.exposure import divisors, logged_column
from glmnet_bridge.formula.terms.response import ResponseSpec
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.covariance.totals import warn_of_one_cluster
from glmnet_bridge.inference.rating.joint import PARTS, RatedRows, common_factors, multiplied
from glmnet_bridge.inference.rating.one_way import one_way_table
from glmnet_bridge.inference.rating.rating_factors import Base, Grids
from glmnet_bridge.inference.scored import Scored, exposure_of, scored_columns
from glmnet_bridge.inference.summary import Summary, TextTable, format_count
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.results.exportable import Exportable
from glmnet_bridge.results.held_out import quietly
from glmnet_bridge.results.new_rows import are_training_rows, rows_to_score, warn_of_gaps
from glmnet_bridge.results.refusing import RefusesTheRest
from glmnet_bridge.results.results import Results
from glmnet_bridge.results.savable import Saved
from glmnet_bridge.results.stand_in import GivenMeans, attach, attached
from glmnet_bridge.results.validation import Bootstrap, by_segment, on_new_rows
from glmnet_bridge.storage.schema import TEXT, Maybe, Schema

if TYPE_CHECKING:
    from glmnet_bridge.export.description import Description
    from glmnet_bridge.export.graph import OpNode


def product(frequency: Results, severity: Results, *, response: str | None = None) -> "Product":
    """Multiply two fitted means: claims by their cost, or the chance of a default by its loss.

    Parameters
    ----------
    frequency : results
        A model of a count, a rate or a probability. Its exposure, weights and clusters are the
        product's.
    severity : results
        A model of the mean amount of one event. It may be fitted to single claims, to averages with
        the counts as ``weights=``, or to totals with the counts as ``exposure=``. The counts may
        not be among its terms.
    response : str, optional
        The column that the product predicts: the total cost if the frequency is of claims, or the
        cost per year if it is of claims per year. By default it is the product of the two
        responses. To validate a severity that was fitted to single claims, it must be named.

    Returns
    -------
    Product

    Notes
    -----
    To cross-validate a product, pass the frequency's table to `compare` as ``data=``. Both models
    are then refitted in each fold.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> book = {"claims": [1, 3, 2, 4], "years": [20, 20, 10, 20], "area": list("aabb")}
    >>> book["average"] = [90, 130, 80, 110]
    >>> frequency = gb.fit("claims ~ area", book, family="poisson", exposure="years")
    >>> severity = gb.fit("average ~ area", book, family="gamma", link="log", weights="claims")
    >>> gb.product(frequency, severity).predict({"area": ["a", "b"]}, "rate").round(2).tolist()
    [12.0, 20.0]
    """
    for part, fit in zip(PARTS, (frequency, severity), strict=True):
        if not isinstance(fit, Results):
            raise TypeError(f"{part} must be what gb.fit returns; got {described(fit)}.")
        spec = fit._spec
        if spec.response.kind == "classes" or not spec.has_row_means:
            raise ValueError(
                f"A product needs one mean for each row, which the {part} does not give. Fit a "
                "count, a probability or an amount."
            )
    if not isinstance(response, str | None):
        raise TypeError(f"response must be the name of a column; got {described(response)}.")
    joint = Product(frequency, severity, response)
    if "exposure" in severity._spec.arguments and not joint._severity_is_total:
        raise ValueError(
            "The severity's exposure= must be the column that the frequency counts, and the "
            "frequency must come first. Otherwise fit the average amount, with the counts as "
            "weights=. For an amount in proportion to a sum insured, write offset(log(insured))."
        )
    _refuse_known_counts(joint)
    return joint


def _refuse_known_counts(joint: "Product") -> None:
    """Refuse a severity that would predict each row's cost from the claims that it went on to have.

    The mean of the total is the product of two means only if the counts just scale the severity.
    """
    spec = joint.severity._spec
    read = set(spec.mean_variables)
    if "exposure" in spec.arguments or not joint._severity_is_total:
        read.update(columns_read_by(spec.mean_offsets), [spec.arguments.get("offset") or ""])
    if counts := sorted(read & joint._counted):
        raise ValueError(
            f"The severity reads {counts[0]!r}, which the frequency predicts, and so is not known "
            f"in advance. Leave it out of the terms and offsets. For a severity of totals, pass "
            f"exposure={counts[0]!r}, beside any other offset."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Product(Exportable, RefusesTheRest):
    """A model of the product of two means, as `product` returns it.

    Attributes
    ----------
    frequency, severity : Results
    response : str or None
        The column that it predicts, if one was named.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> defaults = gb.fit("bad ~ 1", {"bad": [0, 0, 0, 1]})
    >>> losses = gb.fit("loss ~ 1", {"loss": [100, 300]}, family="gamma", link="log")
    >>> gb.product(defaults, losses).predict({"id": [1]}).round(1).tolist()
    [50.0]
    """

    frequency: Results
    severity: Results
    response: str | None = None

    _kind = "product"
    _schema: ClassVar[Schema] = {
        "frequency": Saved(Results),
        "severity": Saved(Results),
        "response": Maybe(TEXT),
    }

    def predict(
        self,
        new: TableLike | None = None,
        which: Literal["mean", "rate"] = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: Unseen = "raise",
    ) -> pd.Series:
        """Return the frequency times the severity, for each row of `new`.

        Parameters
        ----------
        new : table
        which : {"mean", "rate"}
            "rate" is the mean for one unit of the frequency's exposure.
        offset, exposure : column name, array or Series, optional
            The frequency's, needed if it had them as values.
        unseen : {"raise", "nan", "base"}
            As for a fit. A level that had no claims is one that the severity has not seen.
        """
        check_choice("which", which, ("mean", "rate"))
        if new is None:
            raise ValueError("The two fits have different rows. Pass the rows to predict for.")
        counts = self.frequency.predict(new, which, offset=offset, exposure=exposure, unseen=unseen)
        try:
            return counts * self.severity.predict(new, self._severity_scale, unseen=unseen)
        except DataError as error:
            raise DataError(f"The severity cannot predict these rows. {error}") from error

    def relativities(
        self,
        base: Base = "largest",
        *,
        at: Grids = None,
        alpha: float = 0.05,
        data: TableLike | Sequence[TableLike] | None = None,
    ) -> pd.DataFrame:
        """Return one rating table for two models under the log link, on common base levels.

        A variable that the two band differently has a row for each overlap of their bands.

        Parameters
        ----------
        base, at, alpha
            As for a fit. The largest level is by the frequency's exposure, or for a variable that
            only the severity has, by its claims.
        data : table, or a list of two, optional
            The training rows, for a model loaded from a file. See `with_data`.

        Returns
        -------
        DataFrame
            Indexed by variable and level: `relativity` with `conf_low` and `conf_high`, its two
            factors `frequency` and `severity`, and the `exposure` of the frequency's variables.
        """
        joint = self if data is None else self.with_data(data)
        frequency = joint.frequency
        severity = joint.severity
        counted, counts = frequency._rated_rows()
        costed, costs = severity._rated_rows(offset_is_exposure=self._severity_is_total)
        of_counts, of_costs = common_factors(
            RatedRows(counted, counts.volumes), RatedRows(costed, costs.volumes), base, at
        )
        return multiplied(
            frequency._rating_table(counted, counts, of_counts, alpha),
            severity._rating_table(costed, costs, of_costs, alpha),
        )

    def validate(
        self,
        data: TableLike | None = None,
        bootstrap: int = 200,
        *,
        by: str | None = None,
        seed: int = 0,
        alpha: float = 0.05,
        progress: bool | None = None,
        unseen: Unseen = "raise",
    ) -> pd.DataFrame:
        """Measure how well the product predicts new rows, as a fit's ``validate`` does.

        The deviance and the calibration are those of a Tweedie model of power 1.5. Rows without
        claims need no amount.
        """
        critical_value(alpha)  # refuses a bad alpha before the work
        count = check_count("bootstrap", bootstrap, 0)
        plan = Bootstrap(count, check_count("seed", seed, 0), alpha, progress)
        frame = self._rows_to_score(data, unseen)
        validated = partial(on_new_rows, self._stand_in, bootstrap=plan)
        if by is None:
            table = validated(frame)
        else:
            table = by_segment(self._stand_in, frame, data, by, validated)
        if self._were_fitted(data, frame):
            return table.rename_axis(columns="on the training rows")
        return table

    def actual_expected(
        self,
        variable: str,
        data: TableLike | None = None,
        *,
        bins: int = 10,
        alpha: float = 0.05,
        unseen: Unseen = "raise",
    ) -> pd.DataFrame:
        """Set the actual total against the expected one, by a column of `data`, as a fit does."""
        return self._one_way(variable, data, bins, alpha, unseen)[0]

    def with_data(self, data: TableLike | Sequence[TableLike]) -> Self:
        """Return the product with its training rows, which a file lacks.

        Pass a list of the frequency's table and the severity's, or one table if the severity was
        fitted to those of its rows that have claims.
        """
        if isinstance(data, list | tuple):
            if len(data) != len(PARTS):
                raise ValueError("Pass one table, or two: the frequency's and the severity's.")
            frequency = self.frequency.with_data(data[0])
            return replace(self, frequency=frequency, severity=self.severity.with_data(data[1]))
        frequency = self.frequency.with_data(data)
        frame = frequency._rows().frame
        has_claims = Rows(frame.source, frame.kept).positions(np.flatnonzero(frame.y > 0))
        claims = data.iloc[has_claims] if isinstance(data, pd.DataFrame) else data
        try:
            return replace(self, frequency=frequency, severity=self.severity.with_data(claims))
        except DataError as error:
            raise DataError(
                f"{error} Pass the severity's table too: [policies, claims]."
            ) from error

    def summary(self) -> Summary:
        """Return a summary of the two models. Each has its own, with its coefficients."""
        fits = dict(zip(PARTS, (self.frequency, self.severity), strict=True))
        rows = [
            (part, fit.family.name, fit.family.link.name, format_count(fit.nobs))
            for part, fit in fits.items()
        ]
        table = TextTable(("", "family", "link", "observations"), rows)
        formulas = [f"{part.capitalize()}: {fit.formula}" for part, fit in fits.items()]
        return Summary("Product of Two Means", body=[table], notes=formulas)

    def _instead(self) -> str:
        return "A product is two models. Ask its .frequency or its .severity."

    def __repr__(self) -> str:
        return f"<Product of {self.frequency.formula!r} and {self.severity.formula!r}>"

    # What the severity is the mean of

    @cached_property
    def _counted(self) -> set[str]:
        """The columns of the frequency's events, without their exposure or their trials."""
        events = self.frequency._spec.response.parts[0].expression
        return set(events.columns) - divisors(events)

    @cached_property
    def _severity_is_total(self) -> bool:
        """Whether the severity's exposure is the number of claims, so that its rate is wanted."""
        spec = self.severity._spec
        if "exposure" in spec.arguments:
            return spec.arguments["exposure"] in self._counted
        if spec.exposure_is_ambiguous or not spec.mean_offsets:
            return False
        return logged_column(spec.mean_offsets[0].expression) in self._counted

    @property
    def _severity_scale(self) -> Literal["mean", "rate"]:
        return "rate" if self._severity_is_total else "mean"

    def _severity_responses(self, data: TableLike, positions: Indices) -> Floats:
        spec = self.severity._spec
        source = spec.conformed(spec._snapshot(data, columns_read_by(spec.response.parts), {}))
        return spec.response.values(Rows(source, positions), spec.constants)[0]

    # Rows with their observed totals

    @cached_property
    def _stand_in(self) -> GivenMeans:
        return GivenMeans.beside(self.frequency, Tweedie(power=1.5))

    def _rows_to_score(
        self, data: TableLike, unseen: Unseen, excluded: Mask | None = None
    ) -> ModelFrame:
        """Return the frequency's rows, with the total as their response and its mean attached."""
        if data is None:
            raise ValueError("The two fits have different rows. Pass the rows to score, as data=.")
        means = self.predict(data, unseen=unseen).to_numpy()
        excluded = np.isnan(means) if excluded is None else excluded
        frame = rows_to_score(self.frequency, data, unseen, excluded=excluded)
        positions = Rows(frame.source, frame.kept).positions(np.arange(len(frame.y)))
        observed = self._observed(data, frame, positions)
        if (observed < 0).any() or (means[positions] < 0).any():
            raise DataError("A product is scored as a cost, so no amount or mean may be negative.")
        exposure = exposure_of(frame, self.frequency.family.link)
        offset = None if exposure is None else np.log(exposure)
        of_totals = replace(frame, spec=self._spec_of_totals(frame.spec), y=observed, offset=offset)
        return attach(of_totals, means[positions])

    def _spec_of_totals(self, spec: DesignSpec) -> DesignSpec:
        first = spec.response.parts[0]
        name = self.response or self.severity._spec.response_name
        if not (self.response or self._severity_is_total):
            name = f"{spec.response_name} x {name}"
        renamed = first._replace(expression=first.expression._replace(name=name))
        return replace(spec, response=ResponseSpec("numeric", (renamed,)))

    def _observed(self, data: TableLike, frame: ModelFrame, positions: Indices) -> Floats:
        has_claims = frame.y > 0
        if self.response is not None:
            source = Table(data).snapshot((), {"response": self.response}, lasting=False)
            column = source.arguments["response"].take(positions)
            is_missing = column.missing()
            observed = column.floats()
            if is_missing is not None:
                observed = np.where(is_missing, np.where(has_claims, np.nan, 0), observed)
        else:
            observed = np.zeros(len(positions))
            amounts = self._average_amounts(data, frame, positions[has_claims])
            observed[has_claims] = frame.y[has_claims] * amounts
        if not (is_known := np.isfinite(observed)).all():
            where = Rows(frame.source, frame.kept).where(~is_known)
            raise DataError(f"There are claims but no amount in {where}. Fill it in, or drop them.")
        return observed

    def _average_amounts(self, data: TableLike, frame: ModelFrame, positions: Indices) -> Floats:
        spec = self.severity._spec
        per_claim = {spec.arguments.get("weights"), *divisors(spec.response.parts[0].expression)}
        # A frequency that is a column of rates does not name the counts that weight the severity.
        are_weighted = all("weights" in own.arguments for own in self._specs)
        is_average = are_weighted or not per_claim.isdisjoint(self._counted)
        is_single = np.isin(frame.y, (0, 1)).all()
        if not (is_average or is_single or self._severity_is_total):
            raise DataError(
                f"The severity is not weighted by the counts, so in a row of several claims "
                f"{spec.response_name!r} might be their total or their average. Name the totals: "
                "gb.product(frequency, severity, response=...)."
            )
        amounts = self._severity_responses(data, positions)
        if not self._severity_is_total:
            return amounts
        arguments = spec.row_arguments({"offset": None, "exposure": None})
        source = spec._snapshot(data, columns_read_by(spec.mean_offsets), arguments)
        return amounts / np.exp(spec.log_exposure(Rows(spec.conformed(source), positions)))

    def _were_fitted(self, data: TableLike, frame: ModelFrame) -> bool:
        """Say whether the rows are those that the frequency was fitted to."""
        if len(frame.y) != self.frequency._counts.n_rows:
            return False
        with quietly():
            return are_training_rows(self.frequency, rows_to_score(self.frequency, data, "nan"))

    def _one_way(
        self,
        variable: str,
        data: TableLike | None,
        bins: int,
        alpha: float,
        unseen: Unseen,
        peers: Sequence[object] = (),
    ) -> tuple[pd.DataFrame, list[Scored]]:
        bins = check_count("bins", bins)
        frame = self._rows_to_score(data, unseen)
        warn_of_gaps(self._stand_in, frame)
        warn_of_one_cluster(frame, "intervals")
        scored = scored_columns(frame, attached(frame), self._stand_in.family.link)
        return one_way_table(frame, scored, variable, data, bins, alpha), scored

    # Export

    @property
    def _specs(self) -> tuple[DesignSpec, ...]:
        return self.frequency._spec, self.severity._spec

    def _prediction_to_export(
        self,
        which: str,
        outcome: Label,
        offset: object,
        exposure: object,
        random: bool,
        has_singles: bool,
        known_inputs: "Iterable[OpNode]" = (),
    ) -> "Description":
        from glmnet_bridge.export.description import multiply

        check_choice("which", which, ("mean", "rate"))
        has_groups = [bool(spec.layout.random) for spec in self._specs]
        # random=False is for whichever model has random effects, and an error if neither has.
        of_counts, of_costs = (random if has or not any(has_groups) else True for has in has_groups)
        counts = self.frequency._prediction_to_export(
            which, outcome, offset, exposure, of_counts, has_singles, known_inputs
        )
        costs = self.severity._prediction_to_export(
            self._severity_scale, None, None, None, of_costs, has_singles, counts.inputs
        )
        return multiply(counts, costs)
