"""monotone= holds for every input, by every route to a prediction, or is refused by name."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from export_cases import check, exported
from scipy.optimize import lsq_linear
from scipy.special import expit

import glmnet_bridge as gb
from glmnet_bridge.fitting.network.monotone import NOT_MONOTONE
from glmnet_bridge.nn.layers import ACTIVATIONS

GRADES = ["low", "fair", "good", "top"]
ASKED = {"x": "increasing", "w": "decreasing", "grade": "increasing", "flag": "increasing"}
FORMULA = "y ~ x + log(w) + z + grade + flag + region"
FAR = np.logspace(0.5, 6, 12)
GRIDS = {
    "x": np.r_[-FAR[::-1], np.linspace(-3, 3, 41), FAR],
    "w": np.logspace(-8, 8, 65),
    "grade": pd.Categorical(GRADES, GRADES, ordered=True),
    "flag": [False, True],
}


def table(n: int = 600, seed: int = 0) -> pd.DataFrame:
    """Return rows whose truth breaks every constraint somewhere, so that the bounds must work."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    rows["w"] = rng.lognormal(size=n)
    rows["grade"] = pd.Categorical.from_codes(rng.integers(4, size=n), GRADES, ordered=True)
    rows["flag"] = rng.random(n) < 0.4
    rows["region"] = rng.choice(list("abc"), n)
    rows["group"] = rng.integers(20, size=n)
    rows["eta"] = (
        np.sin(2 * rows.x)
        + 0.4 * rows.x * rows.z
        + np.abs(rows.z)
        + 0.3 * np.cos(2 * np.log(rows.w))
        - 0.2 * np.log(rows.w)
        + np.array([0, 0.6, 0.2, 0.9])[rows.grade.cat.codes]
        - 0.4 * rows.flag
    )
    return rows.assign(y=rows.eta + rng.normal(0, 0.4, n))


ROWS = table()


def worst_fall(predict, name: str, direction: str, grid=None, rows=ROWS) -> float:
    """Return the largest relative step the wrong way, among near rows and far ones."""
    grid = GRIDS[name] if grid is None else grid
    base = pd.concat([rows[:20], rows[20:40].assign(z=rows.z[20:40] * 30, x=rows.x[20:40] * 10)])
    new = base.iloc[np.repeat(np.arange(len(base)), len(grid))].reset_index(drop=True)
    new[name] = pd.concat([pd.Series(grid)] * len(base), ignore_index=True)
    values = np.asarray(predict(new), float).reshape(len(base), len(grid))
    with np.errstate(invalid="ignore"):
        steps = np.diff(values, axis=1) / np.maximum(np.abs(values[:, 1:]), 1)
    return float(np.nanmax(-steps if direction == "increasing" else steps))


def assert_monotone(predict, asked=ASKED, rounding=1e-12) -> None:
    for name, direction in asked.items():
        assert worst_fall(predict, name, direction) <= rounding, name


def network(formula=FORMULA, rows=ROWS, **options):
    return gb.fit(formula, rows, **{"family": "gaussian", "monotone": ASKED} | options)


@pytest.fixture(scope="module")
def single():
    return network(hidden=6, restarts=1, penalty=0.1)


@pytest.fixture(scope="module")
def auto():
    return network(hidden="auto")


def test_without_the_constraints_each_is_broken():
    free = network(hidden=6, restarts=1, penalty=0.1, monotone=None)
    assert min(worst_fall(free.predict, *each) for each in ASKED.items()) > 0.01


@pytest.mark.filterwarnings("ignore::glmnet_bridge.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"hidden": 4, "penalty": "auto"},
        {"hidden": (4, 3), "penalty": "auto"},
        {"hidden": (6, 4, 3), "activation": "relu"},
        {"hidden": 6, "activation": "softplus", "skip": False},
        {"hidden": (6, 4), "method": "lbfgs", "maxiter": 300},
        {"hidden": 6, "method": "gd", "maxiter": 300},
        {"hidden": 6, "method": "gd", "maxiter": 300, "learning_rate": 0.2},
        {"hidden": 6, "method": "sgd", "maxiter": 30},
        {"hidden": (8, 4), "method": "adam", "maxiter": 30},
    ],
    ids=str,
)
def test_every_size_and_method(options):
    fit = network(**{"restarts": 1, "penalty": 0.1} | options)
    assert_monotone(fit.predict)
    assert fit.deviance < fit.glm_deviance  # so the hidden units are at work


def test_auto_and_each_of_its_members(auto):
    assert_monotone(auto.predict)
    assert auto.deviance < 0.8 * auto.glm_deviance
    blend = auto._main.estimate.predictor
    for member in (blend.glms[0], *blend.small[:1], blend.encoded[0]):
        assert_monotone(lambda new, m=member: m.linear_predictor(auto._spec.design_for(new), None))


@pytest.mark.parametrize("kind", ["single", "auto"])
def test_files_and_exports(kind, request, tmp_path):
    fit = request.getfixturevalue(kind)
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert_monotone(loaded.predict)
    assert "increasing in x, grade, flag, and decreasing in w" in " ".join(
        str(loaded.summary()).split()
    )
    check(loaded, ROWS[:50], ["onnx"])
    assert_monotone(lambda new: exported(loaded, new, "onnx"))
    if kind == "single":  # a blend with networks is too long for SQL
        check(loaded, ROWS[:50], ["duckdb"])
        assert_monotone(lambda new: exported(loaded, new, "duckdb"))


def test_with_no_use_for_units_it_is_least_squares_within_bounds():
    rng = np.random.default_rng(1)
    rows = ROWS.assign(x=ROWS.x + ROWS.z, y=ROWS.z - 0.3 * ROWS.x + rng.normal(size=len(ROWS)))
    rows["y"] += np.array([0, 0.8, 0.3, 1.0])[rows.grade.cat.codes]
    asked = {"x": "increasing", "grade": "increasing"}
    fit = network("y ~ z + x + grade", rows, hidden=2, penalty=1e9, monotone=asked)
    steps = rows.grade.cat.codes.to_numpy()[:, None] >= np.arange(1, 4)
    columns = np.c_[np.ones(len(rows)), rows.z, rows.x, steps]
    best = lsq_linear(columns, rows.y, ([-np.inf] * 2 + [0] * 4, np.inf), method="bvls")
    assert (best.x[2:] == 0).sum() == 2
    np.testing.assert_allclose(fit.fittedvalues, columns @ best.x, atol=1e-6)


@pytest.mark.parametrize("hidden", [2, "auto"])
def test_a_slope_held_at_zero_keeps_its_uncertainty(hidden):
    rows = ROWS.assign(y=ROWS.z - 0.3 * ROWS.x + np.random.default_rng(1).normal(size=len(ROWS)))
    fit = network("y ~ x + z", rows, hidden=hidden, monotone={"x": "increasing"})
    effect = fit.effects().loc["x"]
    assert effect["estimate"] == pytest.approx(0, abs=1e-9)
    ols = sm.OLS(rows.y, sm.add_constant(rows[["x", "z"]])).fit()
    assert 0.4 < effect["std_error"] / ols.bse["x"] < 2


@pytest.mark.parametrize(
    "terms",
    [
        "I(-x) + sqrt(w) + C(grade, Treatment('good')) + C(flag, Treatment(True))",
        "x + I(x**3) + I(x > 0) + I(w ** -0.5) + C(grade, Poly) + flag",
        "0 + grade + band(x, 6) + np.minimum(w, 2) + C(flag, Sum)",
        "scale(x - 2 * np.log(w)) + I(grade > 'fair') + flag",
        "I(x + 1e-7 * z) + x + pd.cut(w, [0, 1, 2, np.inf]) + grade + flag",
    ],
)
def test_transforms_and_codings(terms):
    formula = f"y ~ {terms}" + " + z" * ("z" not in terms)
    assert_monotone(network(formula, hidden=3, restarts=1, penalty=0.1).predict)


def test_auto_with_another_reference_and_missing_values():
    rows = ROWS.assign(grade=ROWS.grade.mask(ROWS.index % 9 == 0), x=ROWS.x.mask(ROWS.z > 1.5))
    formula = "y ~ x + w + z + C(grade, Treatment('good')) + flag"
    assert_monotone(network(formula, rows, hidden="auto", missing="level").predict)


@pytest.mark.filterwarnings("ignore:Some rows lie far outside")
@pytest.mark.parametrize("dtype", ["boolean", object])
def test_a_flag_with_missing_values(dtype):
    rows = ROWS.assign(flag=ROWS.flag.astype(dtype).mask(ROWS.index % 9 == 0))
    fit = network(rows=rows, hidden=3, restarts=1, penalty=0.1, missing="level")
    assert_monotone(fit.predict)
    assert_monotone(fit.distil().predict, rounding=1e-9)


def test_a_flag_that_is_a_categorical_needs_an_order():
    with pytest.raises(gb.FormulaError, match="no order"):
        network(rows=ROWS.assign(flag=pd.Categorical(ROWS.flag, [True, False])), hidden=1)


def test_auto_in_sql_when_it_keeps_no_network():
    """A blend with networks is too long for SQL, with constraints or without."""
    rows = ROWS.assign(y=ROWS.z - 0.3 * ROWS.x + np.random.default_rng(1).normal(size=len(ROWS)))
    fit = network(rows=rows, hidden="auto")
    check(fit, ROWS[:50], ["duckdb"])
    assert_monotone(lambda new: exported(fit, new, "duckdb"))


@pytest.mark.filterwarnings("ignore::glmnet_bridge.DataWarning")
@pytest.mark.parametrize("hidden", [3, "auto"])
def test_a_decreasing_link_gives_the_direction_of_the_mean(hidden):
    mean = np.exp(0.5 * np.tanh(2 * ROWS.x) + 0.1 * ROWS.z)
    rows = ROWS.assign(y=np.random.default_rng(2).gamma(20, mean / 20))
    fit = network("y ~ x + z", rows, family="gamma", hidden=hidden, monotone={"x": "increasing"})
    assert fit.family.link.name == "inverse"
    assert_monotone(fit.predict, {"x": "increasing"})
    assert fit.effects().loc["x", "estimate"] > 0.2


def test_several_predictors_and_matched_sets():
    rng = np.random.default_rng(3)
    options = {"hidden": 4, "restarts": 1, "penalty": 0.3}
    spread = network(dispersion="~ x + z", **options)
    assert_monotone(spread.predict)
    counts = ROWS.assign(y=rng.poisson(np.exp(ROWS.eta / 2)) * (rng.random(len(ROWS)) < 0.7))
    assert_monotone(network(rows=counts, family="poisson", zero="~ z", **options).predict)
    ordinal = network(rows=ROWS.assign(y=pd.qcut(ROWS.y, 3)), family="ordinal", **options)
    assert_monotone(lambda new: ordinal.predict(new).iloc[:, -1])
    assert_monotone(lambda new: -ordinal.predict(new).iloc[:, 0])
    cases = ROWS.assign(y=rng.random(len(ROWS)) < expit(ROWS.eta - 1), group=ROWS.index // 4)
    matched = network(f"{FORMULA} + strata(group)", cases, family="binomial", **options)
    assert_monotone(lambda new: matched.predict(new, which="linear"))


@pytest.mark.parametrize(
    "options", [{"hidden": 4, "penalty": 0.1, "restarts": 1}, {"hidden": "auto"}]
)
def test_random_effects_do_not_undo_it(options):
    rows = ROWS.assign(y=ROWS.y + np.random.default_rng(4).normal(size=20)[ROWS.group])[:400]
    fit = network(f"{FORMULA} + (1 | group)", rows, **options)
    assert_monotone(fit.predict)
    assert fit.deviance == pytest.approx(np.sum((rows.y - fit.predict(rows)) ** 2))
    assert fit.effects().loc["flag[True]", "std_error"] > 0.02


@pytest.mark.filterwarnings("ignore:Some rows lie far outside")
def test_refits_keep_the_constraints(single):
    for replicate in single.bootstrap(2)._main.estimate.replicates:
        design_for = single._spec.design_for
        assert_monotone(lambda new, r=replicate, d=design_for: r.linear_predictor(d(new), None))
    additive = single.distil()
    assert "s(x, shape='increasing')" in additive.formula.replace(", k=20", "")
    assert "flag" not in additive.formula  # whose own effect is the wrong way
    assert_monotone(additive.predict, rounding=1e-9)


@pytest.mark.parametrize(("family", "sign"), [("cox", -1), ("weibull", 1)])
def test_survival_models(family, sign):
    times = np.random.default_rng(5).exponential(np.exp(sign * ROWS.eta))
    rows = ROWS.assign(time=times, died=ROWS.index % 4 > 0)
    formula = FORMULA.replace("y ~", "Surv(time, died) ~")
    fit = network(formula, rows, family=family, hidden=4, restarts=1, penalty=0.3)
    assert_monotone(lambda new: sign * fit.survival(new, times=[1.0]))
    assert fit.deviance < fit.glm_deviance


def test_the_estimator_passes_it_on():
    estimators = pytest.importorskip("glmnet_bridge.sklearn")
    columns = ["x", "z"]
    model = estimators.GLMRegressor(hidden=4, penalty=0.1, monotone={"x": "increasing"})
    model.fit(ROWS[columns], ROWS.y)
    assert_monotone(lambda new: model.predict(new[columns]), {"x": "increasing"})


def test_the_activations_allowed_never_fall():
    points = np.linspace(-6, 6, 240)[:, None]
    for name in ACTIVATIONS:
        graph = gb.nn.Graph.chain(gb.nn.Input(1), gb.nn.Activation(name))
        rises = (np.diff(graph.predict(np.empty(0), points), axis=0) >= 0).all()
        assert rises == (name not in NOT_MONOTONE), name


X = {"x": "increasing"}


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x", {"monotone": {"xx": "increasing"}}, "names 'xx', which is not.*Did you mean 'x'"),
        ("x", {"monotone": {"x": 1}}, r"monotone\['x'\] must be 'increasing' or"),
        ("x", {"monotone": ["x"]}, "must be a dict"),
        ("x", {"hidden": None}, "shape='increasing'"),
        ("x", {"activation": "silu"}, "'silu' does"),
        ("x", {"link": "inverse"}, "inverse link"),
        ("region", {"monotone": {"region": "increasing"}}, "'region', since its levels have no"),
        ("x * z", {}, "'x', since x:z multiplies"),
        ("x + I(x**2)", {}, r"'x', since I\(x \*\* 2\) is not known"),
        ("I(1 / x)", {}, "is not known"),
        ("I(x / w)", {}, "is not known"),
        ("bs(x, 4)", {}, "is not known"),
        ("abs(x)", {}, "is not known"),
        ("I(x + z)", {"monotone": X | {"z": "decreasing"}}, "opposite directions"),
        ("x + offset(-x)", {}, "can move the mean the other way"),
        ("x + (x | group)", {}, "another effect in each group"),
        ("I(2 * z) + z", {"monotone": {"z": "increasing"}}, "aliased"),
    ],
)
def test_refusals(terms, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        network(f"y ~ {terms}", **{"hidden": 2, "monotone": X} | options)


def test_refusals_of_several_predictors():
    with pytest.raises(ValueError, match="no clear meaning for the multinomial"):
        network("region ~ x", family="multinomial", hidden=2, monotone=X)
    with pytest.raises(ValueError, match="also moves the mean through zero="):
        network("group ~ x", family="poisson", zero="~ x", hidden=2, monotone=X)


def test_a_callers_function_is_not_trusted_by_its_name():
    sqrt = np.cos  # noqa: F841
    with pytest.raises(ValueError, match="is not known"):
        gb.fit("y ~ sqrt(x)", ROWS, family="gaussian", hidden=2, monotone=X)
