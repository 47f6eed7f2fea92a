"""Numbers given one for each coefficient, in an order that may not be the formula's."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Indices
from glmnet_bridge.errors import DataWarning, listed, warn
from glmnet_bridge.formula import DesignSpec


def warn_if_order_matters(
    argument: str, given: ArrayLike | Mapping[str, float] | pd.Series, spec: DesignSpec
) -> None:
    """Warn of a list, already checked, that would mean something else in the formula's order.

    It has an entry for each coefficient, or for each but the intercept.
    """
    if isinstance(given, Mapping | pd.Series | pd.DataFrame) or np.ndim(given) == 0:
        return
    values = np.asarray(given, dtype=np.float64)
    skipped = len(spec.column_names) - len(values)
    if not np.array_equal(values[_written_order(spec)[skipped:] - skipped], values):
        warn(
            f"{argument} is read in the order of the coefficients, which is not the formula's: "
            f"{listed(spec.column_names[skipped:])}. Give it by name, as a dict or in pandas, to "
            "be sure.",
            DataWarning,
        )


def _written_order(spec: DesignSpec) -> Indices:
    """Return the coefficients' positions, with the terms taken as the formula lists them."""
    positions = {term.factors: term.positions for term in spec.terms.values()}
    return np.array([at for term in spec.layout.written or positions for at in positions[term]])
