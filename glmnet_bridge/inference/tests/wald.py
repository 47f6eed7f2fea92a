"""Wald statistics, p-values and intervals, from estimates and their standard errors."""

import math
from numbers import Real

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import check_flag
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.summary import (
    TextTable,
    format_estimates,
    format_number,
    format_pvalue,
    format_ratios,
)

WALD_COLUMNS = ["estimate", "std_error", "statistic", "pvalue", "conf_low", "conf_high"]


def critical_value(alpha: float, df: float = math.inf) -> float:
    """Return the two-sided critical value of t on `df` degrees of freedom; infinity is normal."""
    from scipy.special import ndtri, stdtrit

    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha must lie between 0 and 1, as 0.05 gives 95%; got {alpha!r}.")
    return -float(ndtri(alpha / 2) if df == math.inf else stdtrit(df, alpha / 2))


def critical_values(alpha: float, df: Floats | float) -> Floats | float:
    if isinstance(df, np.ndarray):
        from scipy.special import stdtrit

        normal = critical_value(alpha)
        return np.where(np.isinf(df), normal, -stdtrit(df, alpha / 2))
    return critical_value(alpha, df)


def two_sided_pvalues(statistics: Floats, df: Floats | float = math.inf) -> Floats:
    from scipy.special import ndtr, stdtr

    tail = -np.abs(statistics)
    return 2 * (ndtr(tail) if np.isinf(df).all() else stdtr(df, tail))


def wald_frame(
    index: pd.Index,
    estimates: Floats,
    errors: Floats,
    alpha: float = 0.05,
    df: Floats | float = math.inf,
    exponentiate: bool = False,
    scale: CoefficientScale | None = None,
) -> pd.DataFrame:
    """Return the columns of `tidy()`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = estimates / errors
    margin = critical_values(alpha, df) * errors
    columns = {
        "estimate": estimates,
        "std_error": errors,
        "statistic": statistics,
        "pvalue": two_sided_pvalues(statistics, df),
        "conf_low": estimates - margin,
        "conf_high": estimates + margin,
    }
    if not check_flag("exponentiate", exponentiate):
        return pd.DataFrame(columns, index=index)
    if scale is not None:
        scale.require_ratios()
    return exponentiated(pd.DataFrame(columns, index=index))


def with_df(table: pd.DataFrame, df: Floats | float) -> pd.DataFrame:
    """Add the degrees of freedom to a `wald_frame` whose tests use t."""
    if np.all(np.isinf(df) | np.isnan(df)):
        return table
    return table.assign(df=np.where(table["std_error"].isna(), np.nan, df))


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """Turn logs into ratios. Standard errors and tests stay those of the logs.

    The table's corner says so, since programs rely on the names of the columns.
    """
    with np.errstate(over="ignore"):
        ratios = {name: np.exp(table[name]) for name in ("estimate", "conf_low", "conf_high")}
    table = table.assign(**ratios)
    return table.rename_axis(columns=ratio_label("ratio")) if "std_error" in table else table


def ratio_label(ratio: str) -> str:
    """Name a kind of ratio for the corner of a table, with the scale of its standard errors."""
    return f"{ratio} (SE of log)"


def wald_table(
    frame: pd.DataFrame, alpha: float, letter: str, caption: str = "", ratios: bool = False
) -> TextTable:
    """Lay out a `wald_frame` for a summary. `letter` names the statistic: z or t."""
    frame = exponentiated(frame) if ratios else frame
    headings = ("exp(coef)", "se(coef)") if ratios else ("coef", "std err")
    limits = f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"
    write = format_ratios if ratios else format_estimates
    rows = []
    for name, estimate, error, statistic, pvalue, low, high in frame[WALD_COLUMNS].itertuples():
        figures = write([estimate, error, low, high], error)
        test = format_number(statistic, 3) if abs(statistic) >= 0.01 else f"{statistic:.3f}"
        rows.append((str(name), *figures[:2], test, format_pvalue(pvalue), *figures[2:]))
    return TextTable(("", *headings, letter, f"P>|{letter}|", *limits), rows, caption)
