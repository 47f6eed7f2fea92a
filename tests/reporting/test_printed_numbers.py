"""Numbers and levels that stand together are written alike, and rounding error is not shown."""

import re

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=760), "dose": rng.integers(1, 4, 760) * 1.0})
    table["y"] = table.x**2 + table.x - 1 > rng.logistic(size=760)
    return table


def decimal_places(texts):
    return {len(text.partition(".")[2]) for text in texts}


def column(table, heading):
    at = list(table.headings).index(heading)
    return [row[at] for row in table.rows if row[at]]


def test_a_networks_importances_end_together(rows):
    _, effects = gb.fit("y ~ x + dose", rows, hidden=6).summary().body
    assert decimal_places(column(effects, "importance")) == {4}


@pytest.mark.parametrize(("response", "family"), [("a", "poisson"), ("a + b", "binomial")])
def test_a_saturated_fit_shows_no_rounding_error(response, family):
    table = {"a": [3, 7, 11], "b": [4, 9, 2], "g": list("abc")}
    facts = dict(gb.fit(f"{response} ~ g", table, family=family).summary().right)
    assert facts["Pearson chi2"] == facts["Deviance"] == facts["KL Divergence"] == "0"


def test_a_tiny_misfit_is_shown_where_it_sets_the_dispersion():
    table = {"y": np.array([1, 3, 2, 4]) * 1e-10, "g": list("aabb")}
    facts = dict(gb.fit("y ~ g", table, family="gaussian").summary().right)
    assert facts["Pearson chi2"] == facts["Deviance"] == "4e-20"


def test_a_float_factors_levels_are_whole_numbers_except_in_names(rows):
    fit = gb.fit("y ~ C(dose) + x", rows)
    assert "C(dose)[T.2.0]" in fit.params.index
    assert "dose[2.0]" in fit.effects().index
    assert list(map(str, fit.means("dose").index)) == ["1", "2", "3"]
    assert list(fit.means("dose", contrast="reference").index) == ["2 vs 1", "3 vs 1"]
    assert list(map(str, fit.scorecard().frame.loc["dose"].index)) == ["1", "2", "3"]
    assert re.findall(r"^ +([\d.]+) ", str(gb.table(fit.effects("dose"))), re.M) == ["1", "2", "3"]
    assert " 3 vs 2 " in str(gb.table(fit.effects("dose", contrast="pairwise")))


def test_text_that_looks_like_a_float_is_left_alone(rows):
    fit = gb.fit("y ~ C(dose)", rows.astype({"dose": str}))
    assert " 2.0 " in str(gb.table(fit.effects()))


def test_multinomial_and_ordinal_models_are_said_to_share_a_deviance(rows):
    table = rows.astype({"dose": int})
    fits = {name: gb.fit("dose ~ x", table, family=name) for name in ("multinomial", "ordinal")}
    comparison = gb.compare(fits, test=table)
    (note,) = (note for note in comparison.summary().notes if "same deviance" in note)
    assert "minus twice the log of the probability" in note
    assert "not their own" not in " ".join(comparison.summary().notes)
    for name, fit in fits.items():
        of_observed = fit.predict(table).to_numpy()[table.index, table.dose - 1]
        expected = -2 * np.log(of_observed).mean()
        assert comparison.table.loc[name, "cv_deviance"] == pytest.approx(expected)
