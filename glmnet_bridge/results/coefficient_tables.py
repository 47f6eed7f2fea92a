"""A summary's coefficients: one table, or one for each of the model's parts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import check_flag
from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.baselines import baseline_notes
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.summary import TextTable
from glmnet_bridge.inference.tests.wald import wald_table


def coefficient_tables(
    tidy: pd.DataFrame,
    spec: DesignSpec,
    family: Family,
    alpha: float,
    letter: str,
    ratios: bool,
    dfs: Floats | float | None = None,
) -> list[TextTable]:
    """Lay out the coefficients, with a column for their `dfs` if those are given."""
    if check_flag("exponentiate", ratios):
        CoefficientScale.of(family, spec).require_ratios()
    owners = spec.layout.owners
    owners = np.zeros(len(tidy), np.int64) if owners is None else owners[: len(tidy)]
    odds = "Odds and odds ratios" if ratios else "Log odds"
    if family.has_reference_class:  # whose captions name the classes
        tidy = tidy.droplevel(0)
    tables = []
    for caption, rows, has_ratios in family.coefficient_sections(spec.response_name, owners, odds):
        if len(rows) or not caption:
            table = wald_table(tidy.iloc[rows], alpha, letter, caption, ratios and has_ratios)
            if dfs is not None:
                table = _with_df_column(table, np.broadcast_to(dfs, len(tidy))[rows])
            tables.append(table)
    if ratios and (notes := baseline_notes(spec)):
        caption = " ".join([*notes, tables[0].caption]).strip()
        tables[0] = replace(tables[0], caption=caption)
    return tables


def _with_df_column(table: TextTable, dfs: Floats) -> TextTable:
    """Put each coefficient's degrees of freedom after its standard error."""
    rows = [(*row[:3], f"{df:.1f}", *row[3:]) for row, df in zip(table.rows, dfs, strict=True)]
    return TextTable((*table.headings[:3], "df", *table.headings[3:]), rows, table.caption)
