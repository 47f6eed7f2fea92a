"""P-values and intervals that allow for several contrasts at once."""

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.inference.tests.wald import critical_values

CORRECTIONS = ("holm", "bonferroni", "fdr_bh")


def corrected(
    table: pd.DataFrame, families: Indices, method: str, alpha: float, dfs: Floats
) -> pd.DataFrame:
    """Correct a `wald_frame` within each family of rows.

    Intervals become Bonferroni's, unless it is the false discovery rate that is controlled.
    """
    from statsmodels.stats.multitest import multipletests

    pvalues, margins = table["pvalue"].to_numpy(copy=True), table["std_error"].to_numpy(copy=True)
    for family in np.unique(families):
        if len(rows := np.flatnonzero((families == family) & ~np.isnan(pvalues))):
            pvalues[rows] = multipletests(pvalues[rows], method=method)[1]
            each = alpha / (1 if method == "fdr_bh" else len(rows))
            margins[rows] *= critical_values(each, dfs[rows])
    estimates = table["estimate"]
    return table.assign(pvalue=pvalues, conf_low=estimates - margins, conf_high=estimates + margins)
