"""A warning or a note suggests only what the same model would be allowed."""

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=240), "site": np.arange(240) // 8, "w": 10.0})
ROWS["set"] = np.arange(240) // 4
ROWS["case"] = np.arange(240) % 4 == 0
ROWS["rare"] = ROWS["case"] & (ROWS["x"] > 0.5)
ROWS["level"], SHARED = RNG.normal(size=(2, 30))[:, ROWS["site"]]
ROWS["y"] = SHARED + RNG.normal(0, 0.3, 240)


def words(fit):
    return " ".join(fit.summary().notes)


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}, {"survey_weights": "w"}])
def test_firth_is_suggested_only_where_it_is_offered(options):
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("case ~ x + rare", ROWS, **options)
    assert ("firth=True" in words(fit)) == (not options)


@pytest.mark.parametrize("options", [{}, {"survey_weights": "w"}])
def test_a_survey_is_not_told_to_add_a_random_effect(options):
    notes = words(gb.fit("y ~ s(level)", ROWS, family="gaussian", cluster="site", **options))
    assert "too wiggly" in notes
    assert ("random effect" in notes) == (not options)


def test_a_matched_network_is_not_told_to_take_rows_as_independent():
    fit = gb.fit("case ~ x + strata(set)", ROWS, hidden=1, penalty=3, restarts=1)
    assert "Laplace's approximation" in words(fit)
    assert "HC1" not in words(fit)
