"""Terms that are fitted to the clusters' or strata's means do not make a test too sure."""

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb

SURVEY = {"survey_strata": "stratum", "cluster": "unit", "family": "gaussian"}


@pytest.mark.parametrize("n_units", [3, 5])
@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ x + C(stratum)", {}), ("y ~ x", {"absorb": "stratum"})]
)
def test_the_effects_of_small_strata_do_not_shrink_a_variance(n_units, formula, options):
    """For a variable of the units, the design's variance has the mean (n - 2) / (n - 1)."""
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(60 * n_units), 2)
    x = rng.normal(size=len(unit))[unit]
    rows = pd.DataFrame({"x": x, "unit": unit, "stratum": unit // n_units})
    rows["y"] = rng.normal(size=len(unit))
    ours = gb.fit(formula, rows, **SURVEY, **options)
    conventional = gb.fit(formula, rows, use_t=True, **SURVEY, **options)
    ratio = (conventional.bse["x"] / ours.bse["x"]) ** 2
    assert ratio == pytest.approx((n_units - 2) / (n_units - 1), rel=0.05)
    assert gb.fit("y ~ x", rows, **SURVEY).bse.equals(
        gb.fit("y ~ x", rows, use_t=True, **SURVEY).bse
    )


def test_an_interaction_of_variables_of_few_clusters_holds_its_size():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(10), 20)
    pvalues = []
    for _ in range(60):
        a, b, shared = rng.normal(size=(3, 10))[:, g]
        rows = {"y": shared + rng.normal(size=200), "a": a, "b": b, "g": g}
        fit = gb.fit("y ~ a + b", rows, family="gaussian", cluster="g")
        pvalues.append(fit.interactions(None)["pvalue"].item())
    assert np.mean(np.less(pvalues, 0.05)) <= 0.1
