"""A reference level that was named is the one that aliasing leaves out."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glmnet_bridge as gb

pytestmark = pytest.mark.filterwarnings("ignore::glmnet_bridge.AliasingWarning")

YEAR = "C(year, Treatment(2))"
OTHER_YEARS = [0, 1, 3, 4]
NAMES = [f"{YEAR}[{year}]:treated" for year in OTHER_YEARS]


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(3)
    rows = pd.MultiIndex.from_product([range(12), range(5), range(8)]).to_frame(index=False)
    rows = rows.set_axis(["shop", "year", "week"], axis=1)
    rows["treated"] = 1 * (rows.shop < 5)
    rows["y"] = rng.poisson(np.exp(1 + rows.shop / 10 + 0.3 * rows.treated * (rows.year > 2)))
    return rows.assign(kind=rng.choice(list("abc"), len(rows)), x=rng.normal(size=len(rows)))


def by_hand(panel, others="C(shop) + C(year)"):
    """Give statsmodels a column for each year but the reference."""
    columns = {f"e{year}": (panel.year == year) * panel.treated for year in OTHER_YEARS}
    formula = f"y ~ {others} + {' + '.join(columns)}"
    fit = sm.GLM.from_formula(formula, panel.assign(**columns), family=sm.families.Poisson()).fit()
    return fit.params[list(columns)], fit.bse[list(columns)], fit.fittedvalues


@pytest.mark.parametrize(
    ("others", "absorb", "is_lazy"),
    [
        ("", ["shop", "year"], False),
        (" + C(year)", "shop", False),
        (" + C(shop) + C(year)", None, False),
        (" + C(shop) + C(year)", None, True),
    ],
)
def test_an_event_study_is_measured_from_the_named_year(panel, reloaded, others, absorb, is_lazy):
    data = dd.from_pandas(panel, 2) if is_lazy else panel
    fit = gb.fit(f"y ~ {YEAR}:treated{others}", data, family="poisson", absorb=absorb)
    params, errors, means = by_hand(panel)
    for each in (fit, reloaded(fit, data=panel)):
        assert each.aliased == [f"{YEAR}[2]:treated"]
        assert_allclose(each.params[NAMES], params, atol=1e-6)
        assert_allclose(each.bse[NAMES], errors, rtol=1e-4)
        assert_allclose(each.predict(panel), means, rtol=1e-6)


@pytest.mark.parametrize("term", [f"{YEAR}:treated", f"treated:{YEAR}"])
def test_the_treated_may_be_marked_by_a_flag(panel, term):
    data = panel.astype({"treated": bool})
    fit = gb.fit(f"y ~ {term}", data, family="poisson", absorb=["shop", "year"])
    estimated = fit.params.dropna()
    assert all("True" in name for name in estimated.index)
    assert_allclose(estimated, by_hand(panel)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ C(shop) + s(x)", {"family": "poisson"}),
        ("y ~ C(shop) + (1 | week)", {"family": "poisson"}),
        ("y ~ C(shop)", {"family": "poisson", "hurdle": "~ 1"}),
        ("I(y > 4) ~ strata(shop)", {}),
        ("kind ~ 1", {"family": "multinomial", "absorb": "shop"}),
    ],
)
def test_every_linear_model_keeps_the_reference(panel, formula, options):
    fit = gb.fit(f"{formula} + {YEAR}:treated", panel, **options)
    reduced = gb.fit(f"{formula} + treated + {YEAR}:treated", panel, **options)
    expected = reduced.params.loc[[name.replace(")[", ")[T.") for name in NAMES]]
    assert_allclose(fit.params.loc[NAMES], expected, atol=1e-4)


def test_a_slope_for_every_year_keeps_its_order(panel):
    fit = gb.fit(f"y ~ {YEAR}:x", panel, family="poisson", absorb="shop")
    assert fit.params.index.tolist() == [f"{YEAR}[{year}]:x" for year in range(5)]
