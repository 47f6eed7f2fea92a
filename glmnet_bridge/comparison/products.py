"""A product of two means, scored on another model's rows and refitted on its folds."""

from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices, TableLike
from glmnet_bridge.comparison.given import positions_in_table
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.evaluate.evaluation import probing
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.models.product import Product
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.held_out import quietly, training_rows
from glmnet_bridge.results.stand_in import StandIn, attach, attached

_ON_TEST_ROWS = "Score it on rows that you held out, with test=."


def unit_factors(product: Product, data: TableLike, frame: ModelFrame, unseen: Unseen) -> Floats:
    """Return what puts a product's means in the units of a frame's response.

    One may be a total and the other a rate, weighted by its exposure. Their observed totals agree.
    """
    with quietly():
        own = product._rows_to_score(data, unseen)
    positions = _find(positions_in_table(frame), among=positions_in_table(own))
    if (positions < 0).any():
        raise DataError("It cannot score some of the first fit's rows. Drop the incomplete ones.")
    observed = own.y[positions]
    if np.allclose(observed, frame.y):
        return np.ones(len(positions))
    factors = own.observations.weights_or_ones()[positions] / frame.observations.weights_or_ones()
    if not np.allclose(observed * factors, frame.y):
        raise DataError(
            f"It predicts {own.spec.response_name!r}, whose values are not those of "
            f"{frame.spec.response_name!r}. Compare it with models of the same total."
        )
    return factors


@dataclass(frozen=True, eq=False, repr=False)
class ProductStandIn(StandIn):
    """A product and its table. Rows have their positions in that table attached.

    `factors` are the `unit_factors` of all its rows, and the two parts' training rows are at
    `frequency_rows` and `severity_rows`.
    """

    product: Product
    data: TableLike
    factors: Floats
    frequency_rows: Indices
    severity_rows: Indices

    @classmethod
    def of(
        cls,
        product: Product,
        data: TableLike,
        judge: FormulaResults,
        family: Family,
        frame: ModelFrame,
    ) -> tuple["ProductStandIn", ModelFrame]:
        if product.frequency._training is None:
            product = product.with_data(data)
        counted = product.frequency._rows().frame
        if not counted.index.equals(frame.index):
            raise DataError(f"Its frequency was fitted to other rows. {_ON_TEST_ROWS}")
        if frame.freq_weights is not None or counted.freq_weights is not None:
            raise DataError(
                f"Frequency weights do not say which copies had claims. {_ON_TEST_ROWS}"
            )
        positions = positions_in_table(frame)
        factors = np.ones(len(Table(data).index))
        factors[positions] = unit_factors(product, data, frame, "raise")
        stand_in = cls.beside(
            judge,
            family,
            product=product,
            data=data,
            factors=factors,
            frequency_rows=positions,
            severity_rows=_severity_rows(product, data, positions[counted.y > 0]),
        )
        return stand_in, attach(frame, positions)

    def _refit(self, frame: ModelFrame) -> "ProductStandIn":
        refits = []
        parts = self.product.frequency, self.product.severity
        for fit, rows in zip(parts, (self.frequency_rows, self.severity_rows), strict=True):
            in_fold = _find(rows, among=attached(frame))
            groups = None if frame.cluster is None else frame.cluster[in_fold]
            training = training_rows(fit._rows().frame, np.flatnonzero(in_fold >= 0), groups)
            refits.append(fit._refit(training))
        frequency, severity = refits
        return replace(self, product=Product(frequency, severity, self.product.response))

    def _means(self, frame: ModelFrame) -> Floats:
        with quietly():  # a level that had no claims in this fold gives NaN
            means = self.product.predict(self.data, unseen="nan").to_numpy()
        return (means * self.factors)[attached(frame)]


def _severity_rows(product: Product, data: TableLike, with_claims: Indices) -> Indices:
    """Find the severity's training rows in the table, so that a fold holds them out too."""
    frame = product.severity._rows().frame
    index = Table(data).index
    by_label = index.get_indexer(frame.index) if index.is_unique else with_claims
    for positions in (with_claims, by_label):
        if len(positions) == len(frame.y) and np.isin(positions, with_claims).all():
            with probing():
                if np.allclose(product._severity_responses(data, positions), frame.y):
                    return positions
    raise DataError(
        "Its severity was not fitted to the rows of data= that have claims, so a fold cannot hold "
        f"those claims out. {_ON_TEST_ROWS}"
    )


def _find(positions: Indices, among: Indices) -> Indices:
    """Return the place of each position among some others, or -1."""
    places = np.full(max(positions.max(), among.max()) + 1, -1)
    places[among] = np.arange(len(among))
    return places[positions]
