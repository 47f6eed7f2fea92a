import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from tariff_cases import BOOK, LAPSE, TEST, TRAIN, R, frequency

import glmnet_bridge as gb
from glmnet_bridge.results.resampling import Resampler

LIMITS = ["estimate", "conf_low", "conf_high"]
OF_AMOUNTS = ["deviance", "gini", "calibration_slope", "calibration_intercept", "observed_expected"]
OF_CLASSES = ["deviance", "brier", "auc", "gini", "calibration_slope"]


def width(table, measure):
    return table.conf_high[measure] - table.conf_low[measure]


def test_new_rows_against_r_with_delong_and_wald_intervals():
    table = gb.fit(LAPSE, TRAIN).validate(TEST, 400)
    for measure, wanted in R["lapse"].items():
        assert table.estimate[measure] == pytest.approx(np.ravel(wanted)[0], rel=1e-6)
        if np.ndim(wanted):  # 400 samples give a width to 3.5%
            assert width(table, measure) == pytest.approx(wanted[2] - wanted[1], rel=0.12)
    assert table.estimate["gini"] == pytest.approx(2 * R["lapse"]["auc"][0] - 1)


@pytest.mark.parametrize("as_offset", [False, True])
def test_rates_against_r(as_offset):
    fit = frequency("area + age", TRAIN)
    if as_offset:
        fit = frequency("area + age + offset(np.log(years))", TRAIN, exposure=None)
    assert fit.validate(TEST, 0).estimate.to_dict() == pytest.approx(R["frequency"], rel=1e-6)


def test_exposure_does_not_pass_for_skill():
    found = frequency("1", TRAIN).validate(TEST, 0).estimate
    assert found["gini"] == pytest.approx(0, abs=1e-12)
    assert np.isnan(found["calibration_slope"])


def test_optimism_against_a_bootstrap_in_r():
    table, wanted = gb.fit(LAPSE, TRAIN).validate(bootstrap=300), R["optimism"]
    for measure, spread in wanted["sd"].items():
        assert table.apparent[measure] == pytest.approx(wanted["apparent"][measure])
        chance = 3 * spread * np.sqrt(1 / 300 + 1 / 2000)
        assert table.optimism[measure] == pytest.approx(wanted["mean"][measure], abs=chance)
        plain = 2 * norm.isf(0.025) * spread
        if measure in ("calibration_slope", "auc"):  # whose plain intervals cover too seldom
            assert width(table, measure) > plain
        else:
            assert width(table, measure) == pytest.approx(plain, rel=0.15)
    assert_allclose(table.estimate, table.apparent - table.optimism)


@pytest.mark.parametrize(
    ("formula", "options", "measures"),
    [
        ("power ~ age", {"family": "gaussian"}, [OF_AMOUNTS[0], *OF_AMOUNTS[2:4]]),
        ("power ~ band(age, 3) + lump(brand, min_count=20)", {"family": "gamma"}, OF_AMOUNTS),
        ("claims ~ s(age)", {"family": "negative_binomial"}, OF_AMOUNTS),
        ("claims ~ age", {"family": "poisson", "zero": "~ 1", "exposure": "years"}, OF_AMOUNTS),
        ("claims ~ age + (1 | brand/fuel)", {"family": "poisson"}, OF_AMOUNTS),
        ("claims ~ age", {"family": "poisson", "absorb": "area"}, OF_AMOUNTS),
        ("claims ~ age", {"family": "poisson", "hidden": 1, "penalty": 1}, OF_AMOUNTS),
        ("area ~ claims", {"family": "multinomial"}, OF_CLASSES),
        ("I(age // 30) ~ claims", {"family": "ordinal"}, OF_CLASSES),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(extrapolat|outside|variance of)")
def test_every_kind_of_model(formula, options, measures):
    fit = gb.fit(formula, BOOK[:500], **options)
    for table in (fit.validate(bootstrap=4), fit.validate(BOOK[500:], 4)):
        assert table.index.tolist() == measures
        assert ((table.conf_low < table.estimate) & (table.estimate < table.conf_high)).all()
    assert fit.validate(BOOK[:500], 0).estimate["deviance"] == pytest.approx(fit.deviance / 500)


def test_briers_score_of_classes():
    fit = gb.fit("area ~ claims", TRAIN, family="multinomial")
    wanted = ((pd.get_dummies(TEST.area) - fit.predict(TEST)) ** 2).sum(axis=1).mean()
    assert fit.validate(TEST, 0).estimate["brier"] == pytest.approx(wanted)


def test_tuning_is_repeated_with_a_rows_repeats_held_out_together(monkeypatch):
    point = gb.fit_path(LAPSE, TRAIN, folds=3, n_lambdas=15).at("min")
    refit, seen = type(point)._refit, []

    def spy(self, frame):
        seen.append((pd.Series(frame.cluster, frame.index), refit(self, frame)))
        return seen[-1][1]

    monkeypatch.setattr(type(point), "_refit", spy)
    point.validate(bootstrap=3)
    assert len({each.lam for _, each in seen}) == 3
    for clusters, _ in seen:
        assert clusters.nunique() == clusters.index.nunique() < len(clusters)


def test_copies_of_rows_add_no_precision_when_they_are_clusters():
    single = gb.fit(LAPSE, TRAIN).validate(bootstrap=10)
    copied = pd.concat([TRAIN] * 3).reset_index(names="policy")
    assert_allclose(
        gb.fit(LAPSE, copied, cluster="policy").validate(bootstrap=10), single, atol=1e-6
    )


def test_new_rows_keep_their_clusters():
    fit = gb.fit(LAPSE, TRAIN.reset_index(), cluster="index")
    copied = pd.concat([TEST] * 3).reset_index()
    assert_allclose(fit.validate(copied, 10), gb.fit(LAPSE, TRAIN).validate(TEST, 10), atol=1e-6)
    with pytest.warns(gb.DataWarning, match="lack that column"):
        assert fit.validate(TEST, 2).conf_low.isna().all()


def test_frequency_weights_count_as_rows():
    counted = BOOK.groupby(["area", "fuel", "lapsed"]).size().reset_index(name="n")
    formula = "lapsed ~ area * fuel"
    table = gb.fit(formula, counted, freq_weights="n").validate(bootstrap=150)
    wanted = gb.fit(formula, BOOK).validate(bootstrap=150)
    assert_allclose(table.apparent, wanted.apparent, atol=1e-7)
    assert width(table, "auc") == pytest.approx(width(wanted, "auc"), rel=0.25)


def test_a_surveys_draws_have_the_designs_variance_even_in_a_domain():
    book = BOOK.assign(stratum=BOOK.index // 40, unit=BOOK.index // 20, one=1.0)
    design = {"survey_strata": "stratum", "cluster": "unit", "survey_weights": "years"}
    inside = (book.age > 30) & (book.unit % 5 > 0)
    fit = gb.fit("power ~ 1", book, family="gaussian", subset=inside, **design)
    frame, rng = fit._rows().frame, np.random.default_rng(0)
    resampler = Resampler(frame)
    draws = (resampler.multipliers(resampler.draw(rng)) * frame.weights for _ in range(2000))
    means = [np.average(frame.y, weights=each) for each in draws]
    assert np.std(means) == pytest.approx(fit.bse.iloc[0], rel=0.05)
    assert fit.validate(bootstrap=3).loc["deviance"].notna().all()


def test_a_mixed_model_is_validated_for_new_groups():
    fit = frequency("age + (1 | brand)")
    table = fit.validate(bootstrap=2)
    wanted = gb.families.Poisson().unit_deviance(BOOK.claims, fit.predict(BOOK, random=False))
    assert table.apparent["deviance"] == pytest.approx(wanted.mean())
    assert "new groups" in table.columns.name
    (resampler,) = Resampler.for_refits(fit._rows().frame)
    sample = resampler.sample(resampler.draw(np.random.default_rng(0)))
    assert sample.spec.layout.random[0].n_levels == 14 > sample.cluster.max() + 1
    seen, unseen = (fit.validate(rows, 50) for rows in (BOOK, BOOK.assign(brand=BOOK.brand + "x")))
    assert width(unseen, "observed_expected") > 2 * width(seen, "observed_expected")


def test_a_rare_level_is_in_every_sample():
    book = TRAIN.assign(area=TRAIN.area.mask(TRAIN.index == 0, "rare"))
    fit = gb.fit("power ~ area + center(age)", book, family="gaussian")
    assert fit.validate(bootstrap=10).notna().all(axis=None)


def test_what_would_be_misread_is_labelled_or_warned_of(tmp_path):
    gb.fit(LAPSE, TRAIN).save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert loaded.validate(TRAIN, 0).columns.name == "on the training rows"
    assert loaded.validate(TEST, 0).columns.name == "on new rows"
    with pytest.raises(gb.DataError, match="with_data"):
        loaded.validate()
    with pytest.warns(gb.DataWarning, match="overfits"):
        gb.fit("power ~ C(age)", TRAIN[:120], family="gaussian").validate(bootstrap=5)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("(1 | brand) + (1 | area)", {}, "are crossed"),
        ("age", {"absorb": "brand", "cluster": "brand"}, r"write \(1 \| brand\)"),
    ],
)
@pytest.mark.filterwarnings("ignore::glmnet_bridge.DataWarning")
def test_what_cannot_be_resampled_is_refused(terms, options, message):
    with pytest.raises(gb.DataError, match=message):
        frequency(terms, **options).validate()


@pytest.mark.parametrize("options", [{"bootstrap": 0}, {"alpha": 2}, {"seed": -1}])
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        frequency("age").validate(**options)
