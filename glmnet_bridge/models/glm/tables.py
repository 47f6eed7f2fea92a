"""A summary's coefficients: one table, or one for each of the model's parts."""

import pandas as pd

from glmnet_bridge.families import Family, Ordinal
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.summary import Table
from glmnet_bridge.inference.wald import wald_table


def coefficient_tables(
    tidy: pd.DataFrame, spec: DesignSpec, family: Family, alpha: float, letter: str
) -> list[Table]:
    sections = _sections(tidy, spec, family)
    return [
        wald_table(rows, alpha, letter, caption)
        for caption, rows in sections.items()
        if len(rows) or len(sections) == 1
    ]


def _sections(tidy: pd.DataFrame, spec: DesignSpec, family: Family) -> dict[str, pd.DataFrame]:
    if isinstance(family, Ordinal):
        count, response = len(family.predictors), spec.response_name
        return {
            f"Coefficients: a positive one raises {response}": tidy.iloc[:-count],
            f"Thresholds: {family.link.name} P({response} <= j) = threshold - linear predictor": (
                tidy.iloc[-count:]
            ),
        }
    return {"": tidy}
