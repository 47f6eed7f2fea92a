import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tariff_cases import BOOK, R, frequency

import glmnet_bridge as gb

LIMITS = ["relativity", "conf_low", "conf_high"]
BANDS = pd.cut(BOOK.age, [0, 25, 40, 99], right=False, labels=["<25", "25 to <40", ">=40"])


def multiplied_out(table, rows):
    """Rate policies as a clerk would: look each one up in every table."""
    rates = np.full(len(rows), table.loc[("(base)", ""), "relativity"])
    for variable in table.index.unique("variable")[1:]:
        keys = rows[variable.split(":")].astype(str).agg(":".join, axis=1)
        rates *= table.loc[variable, "relativity"].rename(str)[keys].to_numpy()
    return rates * rows["years"]


def test_rebased_estimates_and_intervals_are_those_of_r():
    table = frequency("area * fuel + age").relativities({"age": 40})
    names = {("(base)", ""): "(Intercept)", ("area", "a"): "areaa", ("age", 41): "I(age - 40)"}
    names |= {("fuel", "diesel"): "fueldiesel", ("area:fuel", "c:diesel"): "areac:fueldiesel"}
    for row, name in names.items():
        assert_allclose(table.loc[row, LIMITS], R["crossed"][name], rtol=1e-5)
    for row in [("area", "b"), ("age", 40), ("area:fuel", "b:diesel")]:
        assert table.loc[row, LIMITS].tolist() == [1, 1, 1]


def test_a_smooth_against_mgcv():
    table = frequency("s(age)").relativities({"age": 40}, at={"age": [70, 20]}).loc["age"]
    assert table.index.tolist() == [20, 40, 70]
    logs = np.log(table.loc[[20, 70], LIMITS])
    assert_allclose(logs["relativity"], R["smooth"]["log"], rtol=1e-3)
    assert_allclose(
        (logs["conf_high"] - logs["relativity"]) / 1.96, R["smooth"]["error"], rtol=1e-3
    )


def test_random_effects_and_their_credibility_against_lme4():
    table = frequency("fuel + (1 | brand)").relativities()
    for column, wanted in R["mixed"].items():
        assert_allclose(table.loc["brand", column], wanted, rtol=1e-3)
    assert table.loc["fuel", "credibility"].isna().all()


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("1", {}),
        ("area + fuel + age", {}),
        ("0 + area:fuel", {}),
        ("C(area, Sum) * fuel * np.log(age)", {}),
        ("age + I(age**2) + I(age > 60) + area * np.sqrt(age)", {}),
        ("s(age, by=fuel) + fuel", {}),
        ("area + (1 + age || brand)", {}),
        ("(1 | brand) + (1 | area)", {}),
        ("age", {"absorb": ["brand", "area"]}),
        ("area + age", {"family": "negative_binomial"}),
        ("area + age", {"family": gb.families.Tweedie(power=1.5), "cluster": "brand"}),
    ],
)
@pytest.mark.parametrize("base", ["largest", "reference"])
@pytest.mark.filterwarnings("ignore::glmnet_bridge.DataWarning:.*")
def test_multiplying_out_gives_predict(terms, options, base):
    fit = frequency(terms, **options)
    assert_allclose(multiplied_out(fit.relativities(base), BOOK), fit.predict(), rtol=1e-9)


def test_bands_and_lumps_multiply_out_and_take_a_value_as_base():
    fit = frequency("band(age, [25, 40]) * fuel + lump(brand, min_count=60)")
    table, counts = fit.relativities({"age": 30}), BOOK.brand.map(BOOK.brand.value_counts())
    rows = BOOK.assign(age=BANDS, brand=BOOK.brand.where(counts >= 60, "(other)"))
    assert_allclose(multiplied_out(table, rows), fit.predict())
    assert table.loc[("age", "25 to <40"), "relativity"] == 1


def test_a_point_of_a_path_has_no_intervals():
    path = gb.fit_path("claims ~ area + brand + age", BOOK, family="poisson", exposure="years")
    table = path.at(0.02).relativities()
    assert_allclose(multiplied_out(table, BOOK), path.at(0.02).predict())
    assert table[LIMITS[1:]].isna().all(axis=None)


def test_a_number_of_many_values_has_a_grid_that_spans_it():
    fit = frequency("np.log(power)")
    table = fit.relativities()
    grid = table.loc["power"].index.to_numpy(float)
    assert (grid[0], grid[-1], len(grid)) == (BOOK.power.min(), BOOK.power.max(), 21)
    assert_allclose(
        multiplied_out(
            table, table_rows := pd.DataFrame({"power": table.loc["power"].index, "years": 1})
        ),
        fit.predict(table_rows),
    )
    nearest = np.abs(BOOK.power.to_numpy()[:, None] - grid).argmin(axis=1)
    assert_allclose(table.loc["power", "exposure"], np.bincount(nearest, BOOK.years), atol=1)


def test_totals_count_weights_and_leave_other_offsets_out_of_the_exposure():
    book = BOOK.assign(copies=1 + BOOK.index % 3, age=BOOK.age.mask(BOOK.index < 9))
    fit = frequency("area + age + offset(power / 200)", book, freq_weights="copies")
    sums = book.assign(fitted=fit.predict(book)).dropna()
    sums = sums[["years", "claims", "fitted"]].mul(sums.copies, axis=0).groupby(sums.area).sum()
    assert_allclose(fit.relativities().loc["area", ["exposure", "observed", "fitted"]], sums)


def test_the_largest_level_is_by_exposure_not_rows():
    book = BOOK.assign(years=BOOK.years * np.where(BOOK.area == "a", 10, 1))
    assert frequency("area", book).relativities().loc[("area", "a"), "relativity"] == 1


def test_flags_dates_and_terms_of_two_columns():
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(BOOK.index, "D")
    fit = frequency(
        "new + one + start + I(power / age)",
        BOOK.assign(new=BOOK.age < 30, one=BOOK.index % 2, start=start),
    )
    table, slopes = fit.relativities("reference")["relativity"], fit.params
    assert table["new"].to_dict() == pytest.approx(
        {"False": 1, "True": np.exp(slopes["new[T.True]"])}
    )
    assert [repr(each) for each in table["one"].index] == ["0", "1"]
    assert table["start", start[-1]] == pytest.approx(np.exp(1199 * slopes["start"]))
    ratios = table["I(power / age)"]
    span = ratios.index[-1] - ratios.index[0]
    assert ratios.iloc[-1] == pytest.approx(np.exp(span * slopes["I(power / age)"]))


def test_missing_values_as_levels():
    book = BOOK.assign(area=BOOK.area.mask(BOOK.index % 9 == 0), age=BOOK.age.mask(BOOK.index < 99))
    fit = frequency("area + band(age, [25, 40])", book, missing="level")
    rows = book.assign(area=book.area.fillna("(missing)"))
    rows["age"] = BANDS.astype(object).mask(book.age.isna(), "(missing)")
    assert_allclose(multiplied_out(fit.relativities(), rows), fit.predict())
    assert fit.actual_expected("age").loc["(missing)", "actual"] == BOOK.claims[:99].sum()


def test_a_factor_of_many_levels_has_the_errors_of_its_coefficients():
    rng = np.random.default_rng(0)
    book = {"zone": np.arange(9000) % 3000, "x": rng.normal(size=9000)}
    fit = gb.fit("y ~ C(zone) + x", book | {"y": 1 + rng.poisson(3, 9000)}, family="poisson")
    wanted = fit.tidy(exponentiate=True)[["estimate", "conf_low", "conf_high"]][1:-1]
    assert_allclose(fit.relativities("reference").loc["zone", LIMITS][1:], wanted)


def test_it_survives_saving(tmp_path):
    fit = frequency("area + s(age) + (1 | brand)")
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    pd.testing.assert_frame_equal(loaded.relativities(data=BOOK[::-1]), fit.relativities())
    with pytest.raises(gb.DataError, match="data="):
        loaded.relativities()


def test_levels_that_the_data_do_not_settle_are_named():
    book = BOOK.assign(claims=BOOK.claims * (BOOK.area != "a"))
    with pytest.warns(gb.SeparationWarning):
        fit = frequency("area", book)
    with pytest.warns(gb.DataWarning, match=r"area\[a\]"):
        table = fit.relativities()
    assert table.loc[("area", "a"), "relativity"] == 0
    assert table.loc[("area", "c"), LIMITS].notna().all()
    with pytest.raises(gb.DataError, match="Choose other levels"):
        fit.relativities("reference")
    book = BOOK.query("not (area == 'c' and fuel == 'diesel')")
    with pytest.warns(gb.AliasingWarning):
        fit = frequency("area * fuel", book)
    with pytest.warns(gb.DataWarning, match=r"of 'area:fuel\[c:diesel\]', so"):
        assert_allclose(multiplied_out(fit.relativities(), book), fit.predict())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("lapsed ~ age", {}, "logit link does not give. For odds ratios"),
        ("power ~ age", {"family": "gaussian"}, "identity link"),
        ("area ~ age", {"family": "multinomial"}, "multinomial family"),
        ("claims ~ age", {"family": "poisson", "hurdle": "~ 1"}, "several linear predictors"),
        ("claims ~ age", {"family": "poisson", "hidden": 1, "penalty": 1}, "distil"),
    ],
)
def test_models_that_do_not_multiply_are_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(formula, BOOK, **options).relativities()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": "biggest"}, "Unknown base"),
        ({"base": {"aera": "a"}}, "Did you mean 'area'"),
        ({"base": {"area": "z"}}, "'z' is not a level of 'area'"),
        ({"base": {"age": "old"}}, "must be numbers"),
        ({"at": {"area": ["a"]}}, "'area' is not one"),
        ({"at": {"age": []}}, "must be numbers"),
        ({"alpha": 5}, "alpha"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        frequency("area + age").relativities(**options)


def test_a_groups_interval_is_no_wider_than_with_no_rows_at_the_largest_likely_variance():
    for seed in range(8):  # groups that do not differ, so that some variances are near zero
        fit = frequency(
            "(1 | g)", BOOK.assign(g=np.random.default_rng(seed).integers(6, size=len(BOOK)))
        )
        if fit.singular:  # its variance has no upper limit to compare with
            continue
        table = fit.relativities().loc["g"]
        sd = fit.variance_components["conf_high"].iloc[0]
        assert (np.log(table.conf_high / table.relativity) <= 1.96 * sd + 1e-12).all()


def test_rows_with_gaps_have_their_own_exposure():
    book = BOOK.assign(age=BOOK.age.where(BOOK.index % 9 > 0))
    fit = frequency("band(age, [25, 40])", book, missing="level")
    expected = book.years.groupby(BANDS.astype(object).where(book.age.notna(), "(missing)")).sum()
    for table in (fit.relativities().loc["age"], fit.actual_expected("band(age, [25, 40])")):
        assert table["exposure"].to_dict() == pytest.approx(expected.to_dict())


def test_new_rows_with_gaps_are_counted():
    new, fits = (
        BOOK.assign(age=BOOK.age.where(BOOK.index >= 20)),
        [*map(frequency, ["age", "area"])],
    )
    for ask in (lambda: fits[0].validate(new, 0), lambda: fits[0].actual_expected("area", new)):
        with pytest.warns(gb.DataWarning, match="20 of the rows"):
            ask()
    with pytest.warns(gb.DataWarning, match="different rows"):
        gb.plots.lorenz(dict(enumerate(fits)), data=new)


def test_counts_by_class_are_totalled_by_their_own_rows():
    book = BOOK.assign(some=BOOK.claims + 1, age=BOOK.age.where(BOOK.index % 7 > 0))
    table = gb.fit("claims + some ~ age", book, family="multinomial").actual_expected("fuel", book)
    expected = book.dropna().groupby("fuel").claims.sum()
    assert table.loc["claims", "actual"].to_dict() == pytest.approx(expected.to_dict())


def test_lump_refuses_text_that_has_become_numbers():
    fit = frequency("lump(code, min_count=30)", BOOK.assign(code=BOOK.age.astype(str)))
    with pytest.raises(ValueError, match="was text when the model was fitted"):
        fit.predict(BOOK.assign(code=BOOK.age))
