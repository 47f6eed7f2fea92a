"""Frequency times severity, and relativities that an offset fixes."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from outside_cases import BOOK, TEST, TRAIN
from sklearn.metrics import mean_tweedie_deviance

import glmnet_bridge as gb


def frequency(terms, book=TRAIN, **options):
    return gb.fit(f"claims ~ {terms}", book, family="poisson", exposure="years", **options)


def severity(terms, book=TRAIN, response="average", **options):
    options = options if "exposure" in options else {"weights": "claims"} | options
    return gb.fit(
        f"{response} ~ {terms}", book[book.claims > 0], family="gamma", link="log", **options
    )


COUNTS = frequency("band(age, [30, 50]) + area + C(zone)")
COSTS = severity("band(age, [40]) + C(area, Treatment('town'))")
PREMIUM = gb.product(COUNTS, COSTS)
MEANS = COUNTS.predict(TEST) * COSTS.predict(TEST)


def by_table(table, levels):
    """Multiply the base rate by each row's entries. `levels` has a Series for each table."""
    assert set(table.index.unique(0)) == {"(base)", *levels}
    factors = [own.map(table.loc[name, "relativity"]).astype(float) for name, own in levels.items()]
    return table["relativity"].iloc[0] * np.prod(factors, axis=0)


def test_overlapping_bands_and_different_references_give_one_table():
    table = PREMIUM.relativities(base={"age": 45, "area": "rural"})
    labels = ["<30", "30 to <40", "40 to <50", ">=50"]
    ages = pd.cut(TEST.age, [0, 30, 40, 50, 99], right=False, labels=labels)
    rates = by_table(table, {"age": ages, "area": TEST.area, "zone": TEST.zone})
    assert_allclose(rates * TEST.years, MEANS)
    assert_allclose(PREMIUM.predict(TEST, "rate"), rates)
    assert (table.loc[[("age", "40 to <50"), ("area", "rural")]].iloc[:, :5] == 1).all(axis=None)
    assert_allclose(table.loc["area", "exposure"], TRAIN.groupby("area").years.sum())
    margins = [
        np.log(own["conf_high"] / own["relativity"])["area", "city"]
        for own in (table, *(fit.relativities({"area": "rural"}) for fit in (COUNTS, COSTS)))
    ]
    assert margins[0] == pytest.approx(np.hypot(*margins[1:]))


def test_curves_interactions_groups_and_fixed_relativities_multiply_out():
    counts = frequency("band(age, [30]) + area * C(zone) + (1 | broker)")
    costs = severity("C(zone) * area + s(age) + (1 | broker) + offset(log(discount))")
    joint = gb.product(counts, costs)
    levels = {name: TEST[name] for name in ("age", "area", "zone", "broker", "discount")}
    levels["area:zone"] = TEST.area + ":" + TEST.zone.astype(str)
    assert_allclose(by_table(joint.relativities(), levels), joint.predict(TEST, "rate"))


@pytest.mark.parametrize("terms", ["age + area", "band(age, [40]) + lump(area, 2)"])
def test_missing_values_are_a_level_of_both(terms):
    book = BOOK.assign(age=BOOK.age.mask(BOOK.x > 1.2), area=BOOK.area.mask(BOOK.x < -1))
    joint = gb.product(
        frequency("age + area", book, missing="level"), severity(terms, book, missing="level")
    )
    levels = {name: book[name].astype(object).fillna("(missing)") for name in ("age", "area")}
    assert_allclose(by_table(joint.relativities(), levels), joint.predict(book, "rate"))


def test_a_level_without_claims_is_refused():
    book = TRAIN.assign(area=TRAIN.area.mask((TRAIN.claims == 0) & (TRAIN.age == 40), "isle"))
    joint = gb.product(
        frequency("band(age, [30]) + I(area == 'city')", book), severity("area", book)
    )
    with pytest.raises(gb.DataError, match="severity has no relativity"):
        joint.relativities()
    with pytest.warns(gb.DataWarning):
        assert np.isfinite(joint.validate(book, 0, by="zone", unseen="nan")["estimate"]).all()


@pytest.mark.parametrize(
    "costs",
    [
        COSTS,
        severity("band(age, [40]) + area", response="I(cost / claims)"),
        severity("band(age, [40]) + area", response="cost", exposure="claims"),
    ],
)
def test_validation_is_of_the_total_cost(costs):
    measures = gb.product(COUNTS, costs).validate(TEST, 10)["estimate"]
    means = COUNTS.predict(TEST) * costs.predict(TEST.assign(claims=1))
    assert measures["observed_expected"] == pytest.approx(TEST.cost.sum() / means.sum())
    assert measures["deviance"] == pytest.approx(mean_tweedie_deviance(TEST.cost, means, power=1.5))


def test_a_severity_of_single_claims_needs_the_total_named():
    claims = TRAIN.loc[TRAIN.index.repeat(TRAIN.claims)].reset_index(drop=True)
    costs = gb.fit("average ~ band(age, [40]) + area", claims, family="gamma", link="log")
    with pytest.raises(gb.DataError, match="response="):
        gb.product(COUNTS, costs).validate(TEST)
    joint = gb.product(COUNTS, costs, response="cost")
    table = joint.actual_expected("zone", TEST)
    assert_allclose(table["actual"], TEST.groupby("zone").cost.sum())
    assert_allclose(table["expected"], MEANS.groupby(TEST.zone).sum())
    with pytest.raises(gb.DataError, match="hold those claims out"):
        gb.compare({"a": PREMIUM, "b": joint}, data=TRAIN)


def test_a_chance_times_a_loss():
    book = TRAIN.assign(claims=TRAIN.claims > 0)
    losses = gb.fit("cost ~ area", book[book.claims], family="gamma", link="log")
    joint = gb.product(gb.fit("claims ~ x", book), losses)
    table = joint.validate(book, 0)
    assert table.columns.name == "on the training rows"
    ratio = book.cost.sum() / joint.predict(book).sum()
    assert table.loc["observed_expected", "estimate"] == pytest.approx(ratio)


def test_it_meets_a_tweedie_model_in_that_model_s_units():
    tweedie = gb.fit("I(cost / years) ~ area", TRAIN, family="tweedie", weights="years")
    models = {"tweedie": tweedie, "product": PREMIUM}
    assert_allclose(gb.compare(models, test=TEST).predictions["product"], MEANS / TEST.years)
    with pytest.raises(gb.DataError, match="the same total"):
        gb.compare({"counts": COUNTS, "product": PREMIUM}, test=TEST)

    found = gb.compare(models, data=TRAIN, folds=2)
    is_held = found.rows["fold"] == 0
    rest = TRAIN[~is_held]
    refits = frequency(COUNTS.formula[9:], rest), severity(COSTS.formula[10:], rest)
    by_hand = refits[0].predict(TRAIN[is_held], "rate") * refits[1].predict(TRAIN[is_held])
    assert_allclose(found.predictions["product"][is_held], by_hand, rtol=1e-6)


def test_products_are_compared_and_drawn_without_another_fit():
    models = {"flat": gb.product(frequency("1"), severity("1")), "rated": PREMIUM}
    for scheme in ({"test": BOOK}, {"data": TRAIN}):
        assert gb.compare(models, **scheme).table.loc["rated", "verdict"] == "better"
    gini = PREMIUM.validate(TEST, 0).loc["gini", "estimate"]
    assert (
        gb.plots.lorenz(PREMIUM, data=TEST).get_legend().get_texts()[0].get_text()
        == f"Gini {gini:.3f}"
    )
    actual = gb.plots.actual_expected(models, "area", data=TEST).lines[0].get_ydata()
    assert_allclose(actual, TEST.groupby("area").cost.sum() / TEST.groupby("area").years.sum())


def test_files_and_sql_give_the_same_premiums(tmp_path):
    PREMIUM.save(tmp_path / "premium.gb")
    assert_allclose(gb.load(tmp_path / "premium.gb").predict(TEST), MEANS)
    loaded = gb.load(tmp_path / "premium.gb", data=TRAIN)
    pd.testing.assert_frame_equal(loaded.relativities(), PREMIUM.relativities())
    with duckdb.connect() as database:
        database.register("book", TEST[["age", "area", "zone", "years"]].astype({"area": object}))
        premiums = database.sql(f"SELECT {PREMIUM.to_sql()} FROM book").fetchall()
    assert_allclose(np.ravel(premiums), MEANS)


def test_a_fixed_relativity_stands_in_the_table_as_it_was_given():
    fit = frequency("area + age + offset(log(discount)) + offset(age / 100)")
    table = fit.relativities()
    for column in ("relativity", "conf_low", "conf_high"):
        assert_allclose(table.loc["discount", column], [0.6, 0.8, 1])
    levels = {name: TEST[name] for name in ("area", "age", "discount")}
    assert_allclose(by_table(table, levels), fit.predict(TEST, "rate"))
    assert_allclose(
        fit.relativities({"discount": 0.8}).loc["discount", "relativity"], [0.75, 1, 1.25]
    )

    fit = frequency("area", offset="discount")
    levels = {name: TEST[name] for name in ("area", "discount")}
    assert_allclose(by_table(fit.relativities(), levels), fit.predict(TEST, "rate"))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("average ~ area + claims", {"weights": "claims"}),
        ("average ~ area", {"weights": "claims", "offset": "claims"}),
        ("cost ~ area + log(claims)", {}),
        ("cost ~ area + I(claims > 1)", {"exposure": "claims"}),
        ("cost ~ area + offset(log(claims * discount))", {}),
        ("cost ~ area + offset(log(claims)) + offset(log(discount))", {}),
    ],
)
def test_a_severity_may_not_know_the_number_of_claims(formula, options):
    costs = gb.fit(formula, TRAIN[TRAIN.claims > 0], family="gamma", link="log", **options)
    with pytest.raises(ValueError, match="reads 'claims', which the frequency predicts"):
        gb.product(COUNTS, costs)


@pytest.mark.parametrize(
    ("offset", "options"),
    [("claims", {}), ("discount", {"exposure": "claims"}), ("years", {})],
)
def test_only_the_counts_are_taken_out_of_a_severity(offset, options):
    rates = gb.fit("I(claims / years) ~ area", TRAIN, family="poisson", weights="years")
    formula = f"cost ~ area + offset(log({offset}))"
    costs = gb.fit(formula, TRAIN[TRAIN.claims > 0], family="gamma", link="log", **options)
    expected = rates.predict(TEST) * costs.predict(TEST.assign(claims=1))
    assert_allclose(gb.product(rates, costs).predict(TEST.drop(columns="claims")), expected)
