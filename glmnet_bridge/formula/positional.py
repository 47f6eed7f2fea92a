"""Numbers given one for each coefficient, in an order that may not be the formula's."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Indices
from glmnet_bridge.errors import listed
from glmnet_bridge.formula import DesignSpec


def refuse_ambiguous_order(
    argument: str, given: ArrayLike | Mapping[str, float] | pd.Series, spec: DesignSpec
) -> None:
    """Refuse a list, already checked, that would mean something else in the formula's order.

    It has an entry for each coefficient, or for each but the intercepts.
    """
    if isinstance(given, Mapping | pd.Series | pd.DataFrame) or np.ndim(given) == 0:
        return
    values = np.asarray(given, dtype=np.float64)
    columns = np.arange(len(spec.column_names))
    if len(values) < len(columns):
        columns = columns[spec.slopes]
    as_written = np.argsort(_written_ranks(spec)[columns], kind="stable")
    if not np.array_equal(values[as_written], values):
        names = [spec.column_names[column] for column in columns]
        raise ValueError(
            f"{argument} could follow the order of the formula or that of the coefficients, "
            f"{listed(names)}, and the two differ. Give it by name, as a dict or in pandas."
        )


def _written_ranks(spec: DesignSpec) -> Indices:
    """Give each coefficient the place of its term, with the terms as the formulas list them."""
    layout = spec.layout
    formulas = [layout.written or layout.planned_terms, *(each.terms for each in layout.further)]
    written = [(number, factors) for number, terms in enumerate(formulas) for factors in terms]
    places = {term: place for place, term in enumerate(written)}
    ranks = np.full(len(spec.column_names), len(written))
    for term in layout.terms.values():
        ranks[term.positions] = places.get((term.predictor, term.factors), len(written))
    return ranks
