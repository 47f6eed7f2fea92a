"""One far value of a smooth's variable is not separation, and leaves the other rows' fit alone."""

import warnings

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb

FAMILIES = {
    "binomial": ("event", {}),
    "poisson": ("count", {"family": "poisson"}),
    "tweedie": ("count", {"family": "tweedie"}),
    "ordinal": ("grade", {"family": "ordinal"}),
    "zero-inflated": ("visits", {"family": "poisson", "zero": "~ 1"}),
    "hurdle": ("visits", {"family": "poisson", "hurdle": "~ 1"}),
}


def with_far_row(value):
    rng, n = np.random.default_rng(1), 300
    rows = pd.DataFrame({"x": rng.uniform(-2, 2, n), "z": rng.normal(size=n)})
    eta = 0.5 * rows.x + np.sin(2 * rows.x) + 0.4 * rows.z
    rows = rows.assign(
        g=np.arange(n) % 10,
        event=(eta > rng.logistic(size=n)) * 1,
        count=rng.poisson(np.exp(0.5 + 0.6 * eta)),
        grade=np.digitize(eta + rng.logistic(size=n), [-1, 1]),
        visits=rng.poisson(np.exp(1.2 + 0.6 * eta)) * (rng.random(n) > 0.3),
    )
    rows.loc[0, ["x", "event", "count", "grade", "visits"]] = value, 0, 0, 0, 0
    return rows


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("groups", ["", " + (1 | g)"])
def test_the_fit_is_near_that_without_the_far_row(family, groups):
    (response, options), rows = FAMILIES[family], with_far_row(999.0)
    formula, others = f"{response} ~ s(x) + z{groups}", rows.iloc[1:]
    fit, without = gb.fit(formula, rows, **options), gb.fit(formula, others, **options)
    assert np.isfinite(fit.tidy()[["estimate", "std_error"]]).all(axis=None)
    assert "Separation" not in str(fit.summary())
    assert fit.params["z"] == pytest.approx(without.params["z"], abs=0.25 * without.bse["z"])
    assert fit.bse["z"] == pytest.approx(without.bse["z"], rel=0.05)
    assert np.corrcoef(np.ravel(fit.predict(others)), np.ravel(without.predict()))[0, 1] > 0.99


def test_a_fit_that_a_far_value_defeats_is_refused_by_name():
    with pytest.raises(gb.DataError, match=r"s\(x\) cannot be fitted, since 'x' reaches 1e\+07"):
        gb.fit("grade ~ s(x) + z", with_far_row(1e7), family="multinomial")


@pytest.mark.parametrize("shape", ["convex", "concave", "increasing"])
def test_a_shaped_smooth_on_few_rows_is_summarised_or_refused_as_separated(shape):
    for start in range(1, 200, 20):
        rows = with_far_row(0.0).iloc[start : start + 14]
        with warnings.catch_warnings(action="ignore"):
            try:
                shown = gb.fit(f"event ~ s(x, shape={shape!r}) + z", rows).summary()
            except gb.DataError as error:
                shown = error
        assert "Smooth terms" in str(shown) or str(shown).startswith(("Separation", "s(x"))


@pytest.mark.parametrize("term", ["s(x)", "x"])
def test_a_far_row_that_is_fitted_exactly_does_not_separate_an_ordinal_model(term):
    rows = with_far_row(-1e5)
    fit = gb.fit(f"grade ~ {term} + z + (1 | g)", rows, family="ordinal")
    assert np.isfinite(fit.thresholds).all()


def test_a_far_row_that_is_fitted_exactly_leaves_a_mixed_models_standard_errors():
    rows = with_far_row(1e6)
    rows.loc[0, "grade"] = 2
    fit, without = (
        gb.fit("grade ~ x + z + (1 | g)", r, family="ordinal") for r in (rows, rows[1:])
    )
    np.testing.assert_allclose([fit.params, fit.bse], [without.params, without.bse], rtol=2e-3)
