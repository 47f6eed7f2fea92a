"""Analysis of deviance: tests of whole terms, and the check that two fits are nested."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import null_space

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.problem import least_squares, prepare
from glmnet_bridge.formula import ModelFrame, Term
from glmnet_bridge.inference.covariance.dispersion_df import DispersionRule
from glmnet_bridge.inference.tests.hypotheses import JointTest, upper_tail
from glmnet_bridge.inference.tests.submodels import Submodel
from glmnet_bridge.linalg.follow_up import have_same_times
from glmnet_bridge.linalg.observations import Observations, add_offset


def type_two(terms: Mapping[str, Term], fit_columns: Callable[[Indices], Submodel]) -> pd.DataFrame:
    """Return the `df` and `statistic` that each term gains over all that do not contain it."""

    @cache
    def having(names: tuple[str, ...]) -> Submodel:
        return fit_columns(np.array([j for name in names for j in terms[name].positions], np.int64))

    rows = {}
    for name, term in terms.items():
        if term.factors:
            larger = [key for key, other in terms.items() if not _contains(other, term)]
            big = having(tuple(larger))
            small = having(tuple(key for key in larger if key != name))
            rows[name] = big.rank - small.rank, small.deviance - big.deviance
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), ["df", "statistic"])


def wald_tests(terms: Mapping[str, Term], test: Callable[[Term], JointTest]) -> pd.DataFrame:
    """Tabulate a `test` of each term but the intercepts."""
    rows = {}
    for name, term in terms.items():
        if term.factors:
            result = test(term)
            rows[name] = result.df, result.statistic, result.pvalue, result.df_denom
    columns = ["df", "statistic", "pvalue", "df_denom"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), columns)


def containing_columns(terms: Mapping[str, Term], term: Term) -> Indices:
    """Return the columns of the terms that contain a term."""
    columns = [j for big in terms.values() if _contains(big, term) for j in big.positions]
    return np.array(columns, np.int64)


def check_type(kind: object) -> None:
    if kind not in (2, 3):
        raise ValueError(
            f"type must be 2 or 3; got {kind!r}. To test terms in sequence, pass nested fits to "
            "gb.anova."
        )


def _contains(term: Term, other: Term) -> bool:
    return term.predictor == other.predictor and set(other.factors) < set(term.factors)


def deviance_tests(
    df: ArrayLike, gain: ArrayLike, scale: float, df_denom: float
) -> dict[str, Floats]:
    """Return the `statistic` and `pvalue` of decreases in deviance: F if `df_denom` is finite."""
    df = np.asarray(df, np.float64)
    df = np.where(df > 0, df, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = np.maximum(gain, 0 * df) / (scale if df_denom == math.inf else scale * df)
    return {"statistic": statistic, "pvalue": upper_tail(statistic, df, df_denom)}


def with_bartlett_correction(table: pd.DataFrame, rule: DispersionRule | None) -> pd.DataFrame:
    """Correct the p-values of likelihood ratios for a dispersion's coefficients, if it has any."""
    if rule is None:
        return table
    corrected = table["statistic"].to_numpy(np.float64) / rule.bartlett_factor()
    return table.assign(pvalue=deviance_tests(table["df"], corrected, 1.0, np.inf)["pvalue"])


def same_rows(one: ModelFrame, other: ModelFrame) -> bool:
    """Say whether two frames have the same responses and weights, in the same order."""
    a = one.observations
    b = other.observations
    return (
        np.array_equal(a.y, b.y)
        and have_same_times(a.follow_up, b.follow_up)
        and np.array_equal(a.weights_or_ones(), b.weights_or_ones())
        and np.array_equal(a.frequencies_or_ones(), b.frequencies_or_ones())
    )


def nesting_constraints(small: ModelFrame, big: ModelFrame) -> Floats:
    """Return rows whose product with the big model's coefficients is zero in the small model."""
    names = big.spec.parametric_names
    places = pd.Index(names).get_indexer(small.spec.parametric_names)
    extra = np.setdiff1d(np.arange(len(names)), places)
    rows = np.eye(len(names))[extra]
    if not len(absent := np.flatnonzero(places < 0)):
        return rows
    # Those columns are combinations of the big model's, as x is of a spline's basis.
    design = big.design.select(np.arange(len(names)))
    outer = prepare(Observations(design, np.zeros(len(big.y))), len(names), _intercept(big))
    columns = small.design.select(absent).to_dense().T
    working = design.rebased(outer.basis)
    recipes = [
        outer.basis.to_original(least_squares(Observations(working, y.copy()))) for y in columns
    ]
    return null_space(np.array(recipes)[:, extra]).T @ rows


def is_nested(small: ModelFrame, big: ModelFrame) -> bool:
    """Say whether the big model can give every linear predictor that the small one can."""
    owners = [frame.design.owners for frame in (small, big)]
    if owners[0] is None or owners[1] is None:
        return _spans(small, big)
    parts = ([predictor_frame(frame, k) for frame in (small, big)] for k in np.unique(owners[0]))
    return all(outer.design.n_columns and _spans(inner, outer) for inner, outer in parts)


def predictor_frame(frame: ModelFrame, k: int) -> ModelFrame:
    """Return the columns and offset of one linear predictor."""
    offsets = add_offset(np.zeros((len(frame.y), 1 + len(frame.spec.layout.further))), frame.offset)
    return replace(frame, design=frame.design.owned_by(k), offset=offsets[:, k])


def _intercept(frame: ModelFrame) -> int | None:
    return next((position for position, values in frame.design.dense if values is None), None)


def _spans(small: ModelFrame, big: ModelFrame) -> bool:
    inner, outer = (
        prepare(Observations(f.design, np.zeros(len(f.y))), f.design.n_columns, _intercept(f))
        for f in (small, big)
    )
    blend = (2 + np.sin(np.arange(inner.size))) / np.sqrt(inner.gram.diagonal())
    offsets = [np.zeros(len(f.y)) if f.offset is None else f.offset for f in (small, big)]
    columns = big.design.rebased(outer.basis)
    targets = [
        (probe := small.design.rebased(inner.basis).matvec(blend), np.abs(probe).max()),
        (offsets[0] - offsets[1], np.abs(offsets).max()),
    ]
    rows = Observations(columns, probe)
    return all(
        np.abs(target - columns.matvec(least_squares(replace(rows, y=target)))).max() <= 1e-6 * size
        for target, size in targets
    )
