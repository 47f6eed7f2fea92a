import copy

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from statsmodels.datasets import anes96

import glmnet_bridge as gb
from glmnet_bridge.inference.effects.averages import average_effects


@pytest.fixture
def people():
    rng, n = np.random.default_rng(5), 400
    data = pd.DataFrame(
        {
            "age": rng.integers(20, 80, n),
            "dose": rng.lognormal(0, 2, n),
            "race": rng.choice(["white", "black", "other"], n),
            "smoke": rng.integers(2, size=n),
            "years": rng.uniform(1, 5, n),
        }
    )
    eta = 0.03 * (data.age - 50) + 0.2 * np.log(data.dose) + 0.5 * data.smoke
    return data.assign(y=rng.binomial(1, expit(eta)), n=rng.poisson(data.years * np.exp(eta)))


def delta(theirs, function):
    """Return a function of statsmodels' coefficients, and its error from numerical derivatives."""
    params, steps = theirs.params.to_numpy(), 1e-4 * theirs.bse.to_numpy()
    slopes = [function(params + step) - function(params - step) for step in np.diag(steps)]
    gradient = np.array(slopes) / (2 * steps)
    return function(params), np.sqrt(gradient @ theirs.cov_params().to_numpy() @ gradient)


def contrast(theirs, high, low, gap=1.0):
    def average(params):
        copy = type(theirs._results)(theirs.model, params, theirs.normalized_cov_params, 1.0)
        return ((copy.predict(high) - copy.predict(low)) / gap).mean()

    return delta(theirs, average)


def found(table, row):
    return table.loc[row, ["estimate", "std_error"]].to_numpy(float)


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_agrees_with_get_margeff(people, link, cov_type):
    formula = "y ~ age + years + smoke"
    ours = gb.fit(formula, people, link=link, cov_type=cov_type)
    theirs = getattr(smf, link)(formula, people).fit(disp=0, cov_type=cov_type)
    expected = theirs.get_margeff(dummy=True).summary_frame()
    assert list(ours.effects().columns) == list(ours.tidy().columns)
    assert_allclose(ours.effects()["estimate"], expected.iloc[:, 0], rtol=1e-7)
    if link == "logit":  # under probit statsmodels uses the observed information
        assert_allclose(ours.effects(), expected, rtol=1e-6)


def test_multinomial_agrees_with_get_margeff():
    data, formula = anes96.load_pandas().data, "PID ~ selfLR + age + logpopul"
    ours = gb.fit(formula, data, family="multinomial").effects()
    theirs = smf.mnlogit(formula, data).fit(disp=0).get_margeff()
    assert ours.index.names == ["class", "variable"]
    assert_allclose(ours["estimate"], theirs.margeff.T.ravel(), rtol=1e-6)
    assert_allclose(ours["std_error"], theirs.margeff_se.T.ravel(), rtol=1e-7)


def test_goes_through_squares_logs_splines_and_interactions(people):
    terms = "age * race + I(age**2) + np.log(dose):smoke + smoke"
    formula = f"y ~ {terms} + bs(years, 4, lower_bound=0, upper_bound=6)"
    ours = gb.fit(formula, people).effects()
    theirs = smf.glm(formula, people, family=sm.families.Binomial()).fit(tol=1e-13)
    assert list(ours.index) == ["age", "race[other]", "race[white]", "dose", "smoke", "years"]
    for name in ("age", "dose", "years"):
        step = 1e-4 * people[name]
        sides = (people.assign(**{name: people[name] + each}) for each in (step, -step))
        assert_allclose(found(ours, name), contrast(theirs, *sides, 2 * step), rtol=1e-5)
    for row, name, values in [
        ("race[white]", "race", ("white", "black")),
        ("smoke", "smoke", (1, 0)),
    ]:
        sides = (people.assign(**{name: value}) for value in values)
        assert_allclose(found(ours, row), contrast(theirs, *sides), rtol=1e-6)


def test_a_linear_model_gives_back_its_coefficients(people):
    fit = gb.fit("dose ~ age + C(race, Treatment('white'))", people, family="gaussian")
    assert list(fit.effects().index) == ["age", "race[black]", "race[other]"]
    assert_allclose(fit.effects(alpha=0.1), fit.tidy(alpha=0.1).iloc[[3, 1, 2]], rtol=1e-7)


def test_exposure_scales_the_mean_and_counts_if_it_is_also_a_term(people):
    fit = gb.fit("n ~ age", people, family="poisson", exposure="years")
    assert_allclose(fit.effects().estimate, fit.params["age"] * people.n.mean(), 1e-8)
    for formula, options in [("", {"exposure": "years"}), ("+ offset(np.log(years))", {})]:
        fit = gb.fit(f"n ~ years {formula}", people, family="poisson", **options)
        slopes = fit.fittedvalues * (fit.params["years"] + 1 / people.years)
        assert_allclose(fit.effects().estimate, slopes.mean(), 1e-7)


def test_weights_and_trials_are_repeated_rows(people):
    counts, formula = np.arange(400) % 4, "y ~ age * race"
    long = gb.fit(formula, people.loc[people.index.repeat(counts)]).effects()
    for argument in ("weights", "freq_weights"):
        assert_allclose(gb.fit(formula, people, **{argument: counts}).effects(), long, 1e-6)
    grouped = people.assign(yes=people.y * counts, no=(1 - people.y) * counts)
    assert_allclose(gb.fit("yes + no ~ age * race", grouped).effects(), long, 1e-6)


def test_dropped_rows_take_no_part(people):
    holed = people.assign(age=people.age.where(people.index % 7 > 0))
    fits = (gb.fit("y ~ age * dose + race", each) for each in (holed, holed.dropna()))
    assert_allclose(*(fit.effects() for fit in fits), rtol=1e-6)


def test_at_chosen_values(people):
    fit = gb.fit("y ~ age + race", people)
    table = fit.effects("age", at={"age": [30, 60], "race": "white"})
    assert table.index.tolist() == [(30, "age"), (60, "age")]
    risks = fit.predict({"age": [30, 60], "race": ["white"] * 2})
    assert_allclose(table.estimate, risks * (1 - risks) * fit.params["age"], 1e-8)
    assert fit.effects(at={"age": 30}).index.tolist() == fit.effects().index.tolist()


def test_other_rows_can_be_averaged_over(people):
    fit, old = gb.fit("y ~ age + smoke", people), people[(people.age > 60) & (people.smoke == 1)]
    risks = fit.predict(old)
    slope, change = (
        risks * (1 - risks) * fit.params["age"],
        risks - fit.predict(old.assign(smoke=0)),
    )
    assert_allclose(fit.effects(data=old).estimate, [slope.mean(), change.mean()], rtol=1e-7)


def test_a_fit_without_its_rows_takes_them_as_data(people):
    fit = gb.fit("y ~ age + smoke", people)
    bare = copy.copy(fit)
    vars(bare).update(_fingerprint=fit._fingerprint, _training=None)
    assert_allclose(bare.effects(data=people), fit.effects())
    with pytest.raises(gb.DataError, match="data="):
        bare.effect_curve("age")


@pytest.mark.parametrize("term", ["I(age >= 50)", "I(1.0 * (age >= 50))", "np.floor(age / 50)"])
def test_a_jump_beside_a_slope_is_spread_over_a_window(people, term):
    fit = gb.fit(f"years ~ {term} + age", people, family="gaussian")
    low, high = (np.clip(people.age + s * people.age.std(ddof=0) / 2, 20, 79) for s in (-1, 1))
    crossings = ((low < 50) & (high >= 50)) / (high - low)
    with pytest.warns(gb.DataWarning, match="jumps at some values of 'age'"):
        table = fit.effects()
    assert_allclose(table.estimate, fit.params.iloc[1] * crossings.mean() + fit.params["age"])


def test_the_root_of_a_zero_is_taken_over_a_window_too(people):
    fit = gb.fit("years ~ np.sqrt(n)", people, family="gaussian")
    half = people.n.std(ddof=0) / 2
    low, high = (np.clip(people.n + step, 0, people.n.max()) for step in (-half, half))
    slopes = (high**0.5 - low**0.5) / (high - low)
    assert_allclose(fit.effects().estimate, fit.params.iloc[1] * slopes.mean())


def test_a_number_that_is_also_a_factor_has_levels(people):
    people["k"] = people.age // 30
    fit = gb.fit("y ~ C(k) + k:years", people)
    change = fit.predict(people.assign(k=2)) - fit.predict(people.assign(k=0))
    assert fit.effects().estimate["k[2]"] == pytest.approx(change.mean())


def test_a_hinge_is_not_a_jump(people):
    fit = gb.fit("dose ~ np.where(years > 3, years - 3, 0)", people, family="gaussian")
    assert_allclose(fit.effects().estimate, fit.params.iloc[1] * (people.years > 3).mean(), 1e-8)


def test_splines_are_not_stepped_past_their_knots(people):
    fit = gb.fit("y ~ bs(years, 4)", people)
    same = gb.fit(
        "y ~ years + I(years**2) + I(years**3) + I(np.maximum(years - k, 0)**3)",
        people.assign(k=people.years.median()),
    )
    assert_allclose(fit.effects().loc["years"], same.effects("years").loc["years"], rtol=1e-4)


def test_a_date_has_a_slope_per_day(people):
    dated = people.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(people.age, "D"))
    fit = gb.fit("y ~ day", dated)
    assert_allclose(fit.effects(), gb.fit("y ~ age", people).effects(), 1e-6)
    curve = fit.effect_curve("day", points=3)
    assert curve.index[0] == dated.day.min()
    assert_allclose(curve.estimate, fit.predict({"day": curve.index}))


def test_a_curve_of_the_only_variable_is_the_prediction_interval(people):
    ours = gb.fit("y ~ age", people).effect_curve("age", points=5, alpha=0.1)
    theirs = smf.glm("y ~ age", people, family=sm.families.Binomial()).fit(tol=1e-13)
    expected = theirs.get_prediction(pd.DataFrame({"age": np.linspace(20, 79, 5)})).summary_frame(
        alpha=0.1
    )
    assert_allclose(ours, expected, rtol=1e-6)
    assert_allclose(logit(ours.conf_low) + logit(ours.conf_high), 2 * logit(ours.estimate))


def test_curves_average_predictions(people):
    fit = gb.fit("race ~ age * smoke", people, family="multinomial")
    curve = fit.effect_curve("age", [30, 70], at={"smoke": [0, 1]})
    assert curve.index.names == ["class", "smoke", "age"]
    assert_allclose(curve.estimate[:, 1, 70], fit.predict({"age": [70], "smoke": [1]}).iloc[0])
    assert_allclose(
        fit.effect_curve("smoke").estimate[:, 0], fit.predict(people.assign(smoke=0)).mean()
    )


def test_point_estimates_need_no_gradient(people):
    fit = gb.fit("y ~ age + race", people)

    class Forward:
        linear_predictor = staticmethod(fit._predictor.linear_predictor)

    surface = fit._surface._replace(predictor=Forward())
    alone = average_effects(fit._rows().frame, surface, gradients=False)
    assert alone.gradients is None
    assert_allclose(alone.estimates, fit.effects().estimate)


def test_what_an_empty_cell_leaves_undetermined_is_nan(people):
    with pytest.warns(gb.AliasingWarning):
        fit = gb.fit("y ~ race * C(smoke) + age", people.query("race != 'white' or smoke == 0"))
    with pytest.warns(gb.DataWarning, match=r"'race\[white\]', 'smoke\[1\]'"):
        table = fit.effects()
    assert table.dropna().index.tolist() == ["race[other]", "age"]


def test_a_separated_level_has_its_limit_but_no_error(people):
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("y ~ race + age", people.assign(y=people.y * (people.race != "other")))
    table, curve = fit.effects(), fit.effect_curve("race")
    assert table.estimate["race[other]"] == pytest.approx(-curve.estimate["black"])
    assert table.dropna().index.tolist() == ["race[white]", "age"]
    assert curve.dropna().index.tolist() == ["black", "white"]


def test_a_model_without_variables_has_no_rows(people):
    assert gb.fit("y ~ 1", people).effects().empty
    assert gb.fit("race ~ 1", people, family="multinomial").effects().empty


@pytest.mark.parametrize(
    ("ask", "error", "message"),
    [
        (lambda fit: fit.effects("aeg"), gb.DataError, "Did you mean 'age'"),
        (lambda fit: fit.effects(at={"dose": 1}), gb.DataError, "not a variable"),
        (lambda fit: fit.effects(at={"race": "whit"}), gb.DataError, "has not seen"),
        (lambda fit: fit.effects(at={"age": "old"}), gb.DataError, "was not text"),
        (lambda fit: fit.effects(at={"age": np.nan}), gb.DataError, "one value"),
        (lambda fit: fit.effects(at={"age": np.inf}), gb.DataError, "infinite"),
        (lambda fit: fit.effects(at={"age": []}), ValueError, "No values"),
        (lambda fit: fit.effects(at="mean"), TypeError, "must map"),
        (lambda fit: fit.effects(alpha=95), ValueError, "alpha"),
        (lambda fit: fit.effect_curve("age", at={"age": 3}), ValueError, "values="),
        (lambda fit: fit.effect_curve("age", points=1), ValueError, "points"),
    ],
)
def test_bad_arguments_are_refused(people, ask, error, message):
    with pytest.raises(error, match=message):
        ask(gb.fit("y ~ age + race", people))


@pytest.mark.parametrize("terms", ["race + age", "race * age", "C(race, Sum) * age + race:smoke"])
@pytest.mark.parametrize("empty", ["black", "other"])
def test_the_other_levels_keep_their_errors_whichever_is_separated(people, terms, empty):
    rows = people.assign(y=people.y * (people.race != empty))
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit(f"y ~ {terms}", rows)
    rest = rows[rows.race != empty]
    limit, curve = gb.fit(f"y ~ {terms}", rest), fit.effect_curve("race")
    wanted = limit.effect_curve("race", data=rows.assign(race="white"))
    assert_allclose(curve.drop(empty), wanted, rtol=1e-6)
    assert curve.estimate[empty] == 0
    assert np.isnan(curve.std_error[empty])
    slopes = [each.effects("age").iloc[0, :2] for each in (fit, limit)]
    assert_allclose(slopes[0], slopes[1] * len(rest) / len(rows), rtol=1e-6)
    assert np.isnan(fit.effects("age", at={"race": empty}).std_error).all()


def test_a_number_that_varies_only_in_separated_rows_has_no_slope(people):
    empty = people.race == "other"
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit(
            "y ~ race + dose", people.assign(y=people.y * ~empty, dose=people.dose * empty)
        )
    with pytest.warns(gb.DataWarning, match="do not determine 'dose'"):
        assert fit.effects("dose").isna().all(axis=None)


@pytest.mark.parametrize(("family", "link"), [("binomial", "log"), ("poisson", "identity")])
def test_bands_stay_among_the_familys_means(family, link):
    fit = gb.fit("y ~ g", {"y": [0, 1, 0, 1, 1], "g": list("aabbb")}, family=family, link=link)
    wanted = fit.get_prediction({"g": ["a", "b"]}).conf_int()
    assert np.isin(wanted, (0, 1)).any()
    assert_allclose(fit.effect_curve("g")[["conf_low", "conf_high"]], wanted, atol=1e-12)


def test_other_rows_need_their_weights_but_no_clusters(people):
    some, plain = people[:50], gb.fit("y ~ age", people)
    clustered = gb.fit("y ~ age", people, cluster=np.arange(len(people)) // 4)
    assert_allclose(clustered.effects(data=some).estimate, plain.effects(data=some).estimate)
    with pytest.raises(gb.DataError, match="weights= as a column's name"):
        gb.fit("y ~ age", people, weights=people.age).effects(data=some)


def test_a_model_without_variables_has_no_curve(people):
    with pytest.raises(gb.DataError, match="which has none"):
        gb.fit("y ~ 1", people).effect_curve("age")
