"""A variance of zero does not give a test between a very few groups the rows' df."""

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb


def identical_groups(n_groups):
    """Every group has the same rows, so the variance between them is estimated at zero."""
    rng = np.random.default_rng(0)
    one = pd.DataFrame({"x": rng.normal(size=30), "y": rng.normal(size=30)})
    rows = pd.concat([one.assign(g=g, z=g**2) for g in range(n_groups)], ignore_index=True)
    return rows.assign(event=rows.y > 0)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("event", "binomial")])
@pytest.mark.parametrize("n_groups", [3, 4])
def test_a_variable_of_the_groups_has_few_df(response, family, n_groups):
    fit = gb.fit(f"{response} ~ x + z + (1 | g)", identical_groups(n_groups), family=family)
    assert fit.variance_components["sd"].iloc[0] == 0
    dfs = fit.tidy()["df"]
    assert dfs["z"] == pytest.approx(2 * (n_groups - 2), rel=0.02)
    assert dfs["x"] > 80


def test_with_more_groups_the_conventional_test_stands():
    fit = gb.fit("y ~ x + z + (1 | g)", identical_groups(6), family="gaussian")
    assert fit.tidy()["df"]["z"] == pytest.approx(180 - 3)
