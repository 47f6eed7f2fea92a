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


def one_event(n_groups, size, seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(n_groups), size)
    rows = pd.DataFrame({"g": groups, "x": rng.normal(size=len(groups))})
    middle = size * (n_groups // 2)
    rows.loc[middle, "x"] = rows["x"][groups == n_groups // 2].median()  # so nothing separates it
    return rows.assign(z=np.sqrt(groups), event=np.arange(len(groups)) == middle)


@pytest.mark.parametrize("terms", ["x", "z"])
@pytest.mark.parametrize("n_groups", [3, 5])
def test_one_event_gives_wide_intervals_that_do_not_run_away(terms, n_groups):
    for seed in range(3):
        fit = gb.fit(f"event ~ {terms} + (1 | g)", one_event(n_groups, 6 + 7 * seed, seed))
        table = fit.tidy()
        reaches = (table["conf_high"] - table["estimate"]) / table["std_error"]
        assert (reaches < 12.71).all()  # t's quantile on one degree of freedom
        assert table["std_error"].between(0.5, 50).all()


def test_a_variance_that_nothing_bounds_is_not_taken_for_zero():
    """With one event the number of rows hardly matters, so neither does where a search stops."""
    fits = [gb.fit("event ~ z + (1 | g)", one_event(3, size, 0)) for size in (13, 20, 30)]
    errors = [fit.bse["z"] for fit in fits]
    assert min(errors) > 5
    assert max(errors) < 1.1 * min(errors)
