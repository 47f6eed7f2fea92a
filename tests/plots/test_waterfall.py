import numpy as np
import pytest
from explaining_cases import people
from matplotlib.colors import to_rgba
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge.plots.canvas import RED

ROWS = people(200).rename(columns={"d": "$d$_"})
FIT = gb.fit("bad ~ a + b + c + `$d$_` + g", ROWS)


def test_the_bars_lead_from_the_base_to_the_prediction():
    ax = gb.plots.explanation(FIT, ROWS.iloc[3], top=2)
    ax.figure.draw_without_rendering()
    parts = FIT.explain(ROWS[3:4]).iloc[0]
    starts, widths = np.transpose([(bar.get_x(), bar.get_width()) for bar in ax.patches])
    largest = parts.drop("base").sort_values(key=abs, ascending=False)
    assert_allclose(widths, [*largest[:2], largest[2:].sum()])
    assert_allclose(starts, [parts["base"], *(starts + widths)[:-1]])
    assert starts[-1] + widths[-1] == pytest.approx(FIT.predict(ROWS[3:4], "linear").item())
    names = [name.get_text() for name in ax.get_yticklabels()]
    assert names[1].startswith(f"{largest.index[0]} = ")
    assert names[3] == "3 other variables"


def test_it_needs_one_row_with_a_prediction():
    with pytest.raises(ValueError, match="one row; got 2"):
        gb.plots.explanation(FIT, ROWS[:2])
    with pytest.raises(gb.DataError, match="no prediction"):
        gb.plots.explanation(FIT, ROWS[:1].assign(a=np.nan))


def test_the_scale_and_the_prediction_are_named():
    ax = gb.plots.explanation(FIT, ROWS.iloc[3])
    risk = FIT.predict(ROWS[3:4]).item()
    assert ax.get_yticklabels()[-1].get_text() == f"This row\n(probability {risk:.3g})"

    prices = ROWS.assign(price=ROWS.c * 1e5, base=(ROWS.a + 9) * 1e6)
    fit = gb.fit("price ~ base", prices, family="gamma", link="inverse")
    row = {"base": 10_000_000.0}
    assert fit.predict(row).item() > prices.price.mean()
    ax = gb.plots.explanation(fit, row)
    assert ax.get_xlabel() == "1 / mean of price"
    assert ax.patches[0].get_facecolor() == to_rgba(RED)
    names = [name.get_text() for name in ax.get_yticklabels()]
    assert names[1:] == ["base = 10,000,000", f"This row\n(mean {fit.predict(row).item():,.0f})"]


@pytest.mark.parametrize(
    ("formula", "options", "outcome"),
    [
        ("claims ~ a", {"family": "poisson", "zero": "~ b"}, "zero"),
        ("bad ~ a + strata(site)", {}, None),
        ("Surv(years, bad) ~ a", {"family": "weibull"}, None),
        ("I(site // 4) ~ a", {"family": "ordinal"}, None),
    ],
)
def test_no_mean_is_given_for_a_predictor_that_does_not_decide_it(formula, options, outcome):
    rows = people(200)
    ax = gb.plots.explanation(gb.fit(formula, rows, **options), rows.iloc[0], outcome=outcome)
    assert ax.get_yticklabels()[-1].get_text() == "This row"
