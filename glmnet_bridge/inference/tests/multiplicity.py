"""P-values and intervals that allow for several contrasts at once."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import check_choice
from glmnet_bridge.inference.tests.largest import LargestT
from glmnet_bridge.inference.tests.wald import critical_values

CORRECTIONS = ("holm", "bonferroni", "fdr_bh", "tukey", "dunnett")
_MOST_POINTS = 2000
_CONTRASTS = {"tukey": "pairwise", "dunnett": "reference"}


def check_correction(correction: str | None, contrast: str | None) -> None:
    if correction is None:
        return
    check_choice("correction", correction, CORRECTIONS)
    if contrast is None:
        raise ValueError("correction= is for contrasts. Pass contrast= too, or leave it out.")
    if _CONTRASTS.get(correction, contrast) != contrast:
        raise ValueError(
            f"correction={correction!r} is for contrast={_CONTRASTS[correction]!r}. For "
            f"contrast={contrast!r}, pass correction={correction_for(contrast)!r}."
        )


def correction_for(contrast: str | None) -> str | None:
    """Name the correction that is made for one kind of contrast."""
    return next((name for name, kind in _CONTRASTS.items() if kind == contrast), None)


def corrected(
    table: pd.DataFrame,
    families: Indices,
    method: str,
    alpha: float,
    dfs: Floats,
    covariance_of: Callable[[Indices], Floats],
) -> pd.DataFrame:
    """Correct a `wald_frame` within each family of rows.

    Tukey's and Dunnett's methods have intervals of their own. Otherwise they become Bonferroni's,
    unless it is the false discovery rate that is controlled.
    """
    from statsmodels.stats.multitest import multipletests

    pvalues = table["pvalue"].to_numpy(copy=True)
    margins = table["std_error"].to_numpy(copy=True)
    statistics = table["statistic"].to_numpy()
    for family in np.unique(families):
        rows = np.flatnonzero((families == family) & ~np.isnan(pvalues) & (margins > 0))
        if len(rows) < 2:
            margins[rows] *= critical_values(alpha, dfs[rows])
        elif method in _CONTRASTS:
            if method == "tukey":
                largest = LargestT.of_pairs(len(rows))
            else:
                largest = LargestT.of_covariance(covariance_of(rows))
            pvalues[rows] = list(map(largest.pvalue, statistics[rows], dfs[rows]))
            margins[rows] *= largest.critical_values(alpha, dfs[rows])
        else:
            pvalues[rows] = multipletests(pvalues[rows], method=method)[1]
            level = alpha if method == "fdr_bh" else alpha / len(rows)
            margins[rows] *= critical_values(level, dfs[rows])
    estimates = table["estimate"]
    return table.assign(pvalue=pvalues, conf_low=estimates - margins, conf_high=estimates + margins)


def simultaneous_margins(
    errors: Floats,
    families: Indices,
    alpha: float,
    dfs: Floats,
    covariance_of: Callable[[Indices], Floats],
) -> Floats:
    """Return the half-widths of intervals that together hold all of each family's true values."""
    margins = errors.copy()
    for family in np.unique(families):
        rows = np.flatnonzero((families == family) & (errors > 0))
        if len(rows) > _MOST_POINTS:
            raise ValueError(
                f"A simultaneous band has at most {_MOST_POINTS:,} points. Pass fewer."
            )
        if len(rows):
            largest = LargestT.of_covariance(covariance_of(rows))
            margins[rows] *= largest.critical_values(alpha, dfs[rows])
    return margins
