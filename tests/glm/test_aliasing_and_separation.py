import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
from glm_data import ROWS
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.optimize import linprog

import glmnet_bridge as gb
from glmnet_bridge.fitting.separation.base import rising_direction

ALIASED = ROWS.assign(
    total=(ROWS.x + ROWS.z).round(3),
    is_b=(ROWS.g == "b") * 1.0,
    seven=7.1,
    zero=0.0,
    almost=np.where(ROWS.binary, 0.3, 0.1 + 0.2),
    h=ROWS.g.map({"a": "p", "b": "q", "c": "q"}),
    big=1e9 + ROWS.z,
)


@pytest.mark.parametrize(
    ("terms", "lost", "without"),
    [
        ("x + z + total + w", ["total"], "x + z + w"),
        ("total + z + x", ["x"], "total + z"),
        ("g + is_b + x", ["is_b"], "g + x"),
        ("seven + zero + almost + x", ["seven", "zero", "almost"], "x"),
        ("g + h", ["h[T.q]"], "g"),
        ("h + g", ["g[T.c]"], "h + is_b"),
        ("0 + g + seven", ["seven"], "0 + g"),
        ("C(g, Sum) + is_b", ["is_b"], "C(g, Sum)"),
        ("big + z", ["z"], "big"),
    ],
)
def test_later_aliased_column_is_named_and_left_nan(terms, lost, without):
    with pytest.warns(gb.AliasingWarning, match=lost[0].replace("[", r"\[")):
        result = gb.fit(f"count ~ {terms}", ALIASED, family="quasipoisson")
    wanted = gb.fit(f"count ~ {without}", ALIASED, family="quasipoisson")
    assert result.aliased == lost
    assert result.tidy().loc[lost].isna().all(axis=None)
    assert_allclose(result.tidy().drop(lost), wanted.tidy(), rtol=1e-7)
    assert result.df_resid == wanted.df_resid
    assert_allclose(result.predict(ALIASED), wanted.fittedvalues)


def test_more_columns_than_rows():
    with pytest.warns(gb.AliasingWarning):
        result = gb.fit("count ~ x + z + w + years", ROWS[:3], family="poisson")
    assert result.aliased == ["w", "years"]
    assert_allclose(result.fittedvalues, ROWS["count"][:3])


def test_prediction_for_an_empty_cell_is_pointed_out():
    rows = ROWS[(ROWS.g != "c") | (ROWS.k != 4)]
    with pytest.warns(gb.AliasingWarning):
        result = gb.fit("count ~ g * C(k)", rows, family="poisson")
    with pytest.warns(gb.DataWarning, match="1 of the new rows"):
        result.predict({"g": ["c", "c"], "k": [3, 4]})


@pytest.mark.parametrize("method", ["irls", "newton", "gd", "lbfgs"])
@pytest.mark.parametrize(
    ("response", "options"),
    [
        *(("split", {"link": link}) for link in ("logit", "probit", "cloglog", "cauchit")),
        *(("sparse", {"family": name}) for name in ("poisson", "negative_binomial", "tweedie")),
        ("sparse", {"family": "poisson", "link": "inverse"}),
    ],
)
def test_level_of_zeros_leaves_the_others_their_limits(response, options, method):
    with pytest.warns(gb.SeparationWarning, match=r"g\[T.c\]"):
        result = gb.fit(f"{response} ~ g + x", ROWS, method=method, **options)
    limit = gb.fit(f"{response} ~ g + x", ROWS[ROWS.g != "c"], **options)
    assert result.separated == ["g[T.c]"]
    assert result.family.link.inverse(result.params["g[T.c]"]) == 0
    assert result.tidy().loc["g[T.c]"].iloc[1:].isna().all()
    assert_allclose(result.params.drop("g[T.c]"), limit.params, rtol=1e-7)
    assert_allclose(result.bse.dropna() / result.scale**0.5, limit.bse / limit.scale**0.5, 1e-7)
    assert result.deviance == pytest.approx(limit.deviance)
    assert result.deviance == pytest.approx(2 * result.scale * result.kl_divergence)
    with pytest.warns(gb.SeparationWarning, match="at a limit"):
        assert (result.predict(ROWS)[ROWS.g == "c"] == 0).all()
    assert np.isfinite([*result.resid_pearson, *result.resid_deviance]).all()


def test_separated_reference_level_takes_the_whole_factor():
    with pytest.warns(gb.SeparationWarning, match="firth=True"):
        result = gb.fit("split ~ h + x", ROWS.assign(h=ROWS.g.replace("c", "0th")))
    assert result.params.iloc[:3].tolist() == [-np.inf, np.inf, np.inf]
    assert result.separated == ["Intercept", "h[T.a]", "h[T.b]"]
    assert result.params["x"] == pytest.approx(
        gb.fit("split ~ g + x", ROWS[ROWS.g != "c"]).params["x"]
    )


def test_differences_between_the_other_levels_can_still_be_tested():
    with pytest.warns(gb.SeparationWarning):
        result = gb.fit("split ~ h + x", ROWS.assign(h=ROWS.g.replace("c", "0th")))
    limit = gb.fit("split ~ g + x", ROWS[ROWS.g != "c"])
    found = result.t_test("h[T.b] = h[T.a], Intercept + h[T.a], h[T.a] + h[T.b]").tidy()
    assert_allclose(found[:2], limit.tidy().loc[["g[T.b]", "Intercept"]], rtol=1e-7)
    assert found.iloc[2].isna().all()
    joint = result.wald_test("h[T.b] = h[T.a], x = 0")
    assert joint.statistic == pytest.approx(limit.wald_test("g[T.b], x").statistic)


@pytest.mark.parametrize("origin", [0, 2000])
def test_slope_within_a_level_of_zeros_has_no_sign(origin):
    with pytest.warns(gb.SeparationWarning):
        result = gb.fit("split ~ g * x", ROWS.assign(x=ROWS.x + origin))
    assert_allclose(result.params[result.separated], [-np.inf, np.nan])
    with pytest.warns(gb.SeparationWarning, match="at a limit"):
        assert result.predict({"g": "c", "x": [origin]}).tolist() == [0]
    with pytest.warns(gb.SeparationWarning, match="between the sides"):  # any slope would fit
        assert result.predict({"g": "c", "x": [-1e6, 1e6]}).isna().all()


def test_prediction_between_the_sides_of_a_separation_is_pointed_out():
    rows = {"s": [3, 0, 5], "f": [4, 5, 0], "a": [0, 1, 0], "b": [0, 0, 1]}
    with pytest.warns(gb.SeparationWarning):
        result = gb.fit("s + f ~ a + b", rows)
    with pytest.warns(gb.SeparationWarning, match="1 of the new rows"):
        found = result.get_prediction({"a": [0, 1], "b": [0, 1]})
    assert_allclose(found.se_mean, [np.sqrt(3 * 4 / 7**3), np.nan])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_complete_separation(link, origin):
    rows = ROWS.assign(x=ROWS.x + origin)
    with pytest.warns(gb.SeparationWarning, match="120 rows"):
        result = gb.fit("sign ~ x", rows, link=link)
    assert result.separated == ["Intercept", "x"]
    assert result.deviance == 0
    with pytest.warns(gb.SeparationWarning, match="at a limit"):
        assert (result.predict(rows) == ROWS.sign).all()
    assert "firth=True" in str(result.summary())


def test_negative_measurements_under_the_log_link_keep_their_deviance():
    rows = {"g": list("aabb"), "y": [1.0, 3.0, -1.0, -2.0]}
    with pytest.warns(gb.SeparationWarning):
        result = gb.fit("y ~ g", rows, family="gaussian", link="log")
    assert result.deviance == pytest.approx(1 + 1 + 1 + 4)


def test_response_that_never_varies():
    with pytest.warns(gb.SeparationWarning):
        result = gb.fit("y ~ x", ROWS.assign(y=0))
    assert_allclose(result.params, [-np.inf, np.nan])
    assert result.null_deviance == 0


def test_one_narrow_overlap_is_not_separation():
    x = np.r_[np.linspace(-5, -1, 50), 1e-6, -1e-6, np.linspace(1, 5, 50)]
    result = gb.fit("y ~ x", {"x": x, "y": np.arange(102) > 50})
    assert not result.separated
    assert np.isfinite(result.bse).all()


def infinite_by_brute_force(design, sides):
    """A coefficient is lost if some direction of rising likelihood moves it."""
    fixed = sides == 0
    constraints = {"A_ub": -(design * sides[:, None]), "b_ub": np.zeros(len(design))}
    if fixed.any():
        constraints |= {"A_eq": design[fixed], "b_eq": np.zeros(fixed.sum())}
    return [
        any(linprog(way * unit, bounds=(-1, 1), **constraints).fun < -1e-7 for way in (1, -1))
        for unit in np.eye(design.shape[1])
    ]


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(["logit", "probit", "cloglog", "cauchit", "poisson"]),
    terms=st.sampled_from(["a + b", "g + a", "g * a", "0 + a + b", "g + a + b"]),
)
def test_separation_is_exact(seed, kind, terms):
    rng = np.random.default_rng(seed)
    n = rng.integers(8, 25)
    rows = pd.DataFrame({"a": rng.integers(-2, 3, n), "b": rng.normal(size=n).round(1)})
    rows["g"] = rng.choice(list("pqr"), n)
    rows["y"] = 1 * (rows.a + rng.logistic(size=n) > 0.5)
    design = patsy.dmatrix(terms, rows)
    options = {"family": kind} if kind == "poisson" else {"link": kind}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", (gb.SeparationWarning, gb.AliasingWarning))
        result = gb.fit(f"y ~ {terms}", rows, **options)
    kept = ~result.params.index.isin(result.aliased)
    sides = np.where(rows.y == 0, -1, 0 if kind == "poisson" else 1)
    lost = infinite_by_brute_force(np.asarray(design)[:, kept], sides)
    assert result.separated == list(result.params.index[kept][lost])


def test_a_failed_linear_program_is_not_read_as_no_separation(monkeypatch):
    shifts = np.array([[1.0, 0.0], [0.0, 1.0], [0.0, -1.0]])  # only the first row can rise
    solve = optimize.linprog

    def failing(methods):
        def linprog(*args, method, **kwargs):
            if method in methods:
                return optimize.OptimizeResult(success=False)
            return solve(*args, method=method, **kwargs)

        return linprog

    monkeypatch.setattr(optimize, "linprog", failing({"highs"}))
    np.testing.assert_allclose(rising_direction(shifts, np.ones(3)), [1, 0], atol=1e-9)
    monkeypatch.setattr(optimize, "linprog", failing({"highs", "highs-ipm"}))
    with pytest.raises(gb.DataError, match="whether they are separated"):
        rising_direction(shifts, np.ones(3))
