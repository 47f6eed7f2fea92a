import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb

rng = np.random.default_rng(6)
ROWS = pd.DataFrame(
    {
        "x": rng.normal(size=400),
        "z": rng.normal(size=400),
        "ill": rng.integers(0, 2, 400),
        "grade": rng.integers(0, 3, 400),
        "years": rng.uniform(0.1, 10, 400),
    }
)
ROWS["claims"] = rng.poisson(0.4 * ROWS.years)


@pytest.mark.parametrize(
    ("terms", "n_shaded"),
    [("bs(x, df=4)", 4), ("x + I(x**2)", 2), ("C(grade, Poly)", 2), ("x + C(grade) + x:z", 0)],
)
def test_basis_coefficients_are_not_passed_off_as_ratios(terms, n_shaded):
    ax = gb.plots.forest(gb.fit(f"ill ~ {terms} + z", ROWS))
    assert len(ax.patches) == n_shaded
    assert ("not ratios" in ax.get_title()) == bool(n_shaded)


def test_a_poisson_fit_of_a_binary_response_gives_risk_ratios(tmp_path):
    gb.fit("ill ~ x", ROWS, family="poisson").save(tmp_path / "model")
    assert gb.plots.forest(gb.load(tmp_path / "model")).get_xlabel().startswith("Risk ratio")
    timed = gb.fit("ill ~ x", ROWS, family="poisson", exposure="years")
    assert gb.plots.forest(timed).get_xlabel().startswith("Rate ratio")


def test_exponentiating_under_another_link_is_refused():
    with pytest.raises(ValueError, match="probit link"):
        gb.plots.forest(gb.fit("ill ~ x", ROWS, link="probit"), exponentiate=True)


def test_a_constant_rate_shows_no_lift():
    fit = gb.fit("claims ~ offset(log(years))", ROWS, family="poisson")
    rate = ROWS.claims.sum() / ROWS.years.sum()
    assert_allclose(gb.plots.calibration(fit).lines[0].get_xydata(), [[rate, rate]])
    held_out = gb.plots.calibration(gb.compare({"one": fit, "two": fit}))
    assert_allclose(held_out.lines[0].get_xdata(), rate, rtol=0.1)


def test_nor_does_a_constant_hazard():
    fit = gb.fit("I(claims > 0) ~ 1", ROWS, link="cloglog", exposure="years")
    assert_allclose(gb.plots.calibration(fit).lines[0].get_ydata(), [(ROWS.claims > 0).mean()])
