"""A summary's coefficients: one table, or one for each of the model's parts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from glmnet_bridge.errors import check_flag
from glmnet_bridge.families import Family, Ordinal
from glmnet_bridge.families.zeros import RateHurdle, TwoPart
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.baselines import baseline_notes
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.summary import Table
from glmnet_bridge.inference.wald import wald_table


def coefficient_tables(
    tidy: pd.DataFrame, spec: DesignSpec, family: Family, alpha: float, letter: str, ratios: bool
) -> list[Table]:
    if check_flag("exponentiate", ratios):
        CoefficientScale.of(family, spec).require_ratios()
    sections = _sections(tidy, spec, family, "Odds and odds ratios" if ratios else "Log odds")
    tables = [
        wald_table(rows, alpha, letter, caption, ratios and not caption.startswith("Thresholds"))
        for caption, rows in sections.items()
        if len(rows) or not caption
    ]
    if ratios and (notes := baseline_notes(spec)):
        caption = " ".join([*notes, tables[0].caption]).strip()
        tables[0] = replace(tables[0], caption=caption)
    return tables


def _sections(
    tidy: pd.DataFrame, spec: DesignSpec, family: Family, odds: str
) -> dict[str, pd.DataFrame]:
    if isinstance(family, Ordinal):
        count, response = len(family.predictors), spec.response_name
        return {
            f"Coefficients: a positive one raises {response}": tidy.iloc[:-count],
            f"Thresholds: {family.link.name} P({response} <= j) = threshold - linear predictor": (
                tidy.iloc[-count:]
            ),
        }
    if family._outcomes:
        width, reference = len(spec.parametric_names), family.predictors[family._held or 0]
        return {
            f"{odds} of {spec.response_name} = {family.predictors[k]} against {reference}": (
                tidy.iloc[at * width : (at + 1) * width].droplevel(0)
            )
            for at, k in enumerate(family._free)
        }
    if not isinstance(family, TwoPart):
        return {"": tidy}
    owners, is_mixture = np.asarray(spec.layout.owners)[: len(tidy)], family.argument == "zero"
    first = "Counts, of rows that are not structural zeros" if is_mixture else "Positive responses"
    second = "Log odds of a structural zero" if is_mixture else "Log odds of a positive response"
    if isinstance(family, RateHurdle):
        second = "Log rate of a first event, per unit of exposure"
    return {first: tidy[owners != 1], second: tidy[owners == 1]}


def shape_notes(params: pd.Series, family: Family) -> list[str]:
    """Say what the log of a two-part family's shape stands for."""
    if not (isinstance(family, TwoPart) and family._constants(None)):
        return []
    shape, note = np.exp(params.iloc[-1]), "The gamma's variance is mean^2 / shape, with shape"
    if family._counts:
        note = "The negative binomial's variance is mean + mean^2 / theta, with theta"
    return [f"{note} = {shape:.6g}."] if 0 < shape < np.inf else []
