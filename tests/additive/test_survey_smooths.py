"""The test of a smooth in a survey."""

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb

DESIGN = {"survey_weights": "weight", "survey_strata": "stratum", "cluster": "unit"}


def sample(seed, n_units=60, size=6):
    """`level` describes the units, and has no effect. Strata have two units each."""
    rng = np.random.default_rng(seed)
    unit = np.arange(n_units).repeat(size)
    level, shared = rng.standard_normal((2, n_units))[:, unit]
    rows = pd.DataFrame({"unit": unit, "stratum": unit // 2, "level": level})
    rows["weight"] = rng.uniform(50, 200, len(unit))
    rows["x"] = rng.uniform(size=len(unit))
    rows["y"] = shared + rng.normal(0, 0.5, len(unit))
    return rows


def smooths(formula, rows, **more):
    return gb.fit(formula, rows, family="gaussian", **DESIGN, **more).smooths


def test_a_curve_that_follows_the_units_errors_is_not_significant():
    tables = pd.concat([smooths("y ~ s(level)", sample(seed)) for seed in range(40)])
    assert tables["edf"].median() > 5
    assert (tables["pvalue"] < 0.05).sum() <= 3


def test_a_true_wave_is_found():
    rows = sample(0).assign(y=lambda rows: rows.y + 0.7 * np.sin(2 * np.pi * rows.x))
    assert smooths("y ~ s(x)", rows)["pvalue"].item() < 0.001


def test_the_order_of_rows_and_the_sizes_of_units_do_not_mix_up_the_strata():
    rows = sample(1, size=12).sample(frac=0.6, random_state=0)
    shuffled, in_order = (smooths("y ~ s(level)", each) for each in (rows, rows.sort_index()))
    assert shuffled["pvalue"].item() == pytest.approx(in_order["pvalue"].item(), rel=1e-5)


def test_sampling_half_of_each_stratum_doubles_the_statistic():
    rows = sample(2).assign(population=4)
    whole = smooths("y ~ s(level, k=3)", rows)
    half = smooths("y ~ s(level, k=3)", rows, survey_fpc="population")
    assert half["df"].item() == whole["df"].item()
    assert half["statistic"].item() == pytest.approx(2 * whole["statistic"].item())
