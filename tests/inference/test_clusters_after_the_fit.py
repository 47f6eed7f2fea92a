"""Comparisons, validation, one-way tables and subgroups allow for all of a fit's clusterings."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmnet_bridge as gb
from glmnet_bridge.inference.covariance.totals import variances_of_totals
from glmnet_bridge.results.folds import split_rows

WAYS = ["firm", "year"]


def panel(seed, n_firms=30, n_years=12):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(n_firms * n_years), n_years)
    x = rng.normal(size=len(firm))
    index = rng.normal(size=n_years)[year]
    luck = rng.gamma(25, 1 / 25, n_firms)[firm] * rng.gamma(5, 1 / 5, n_years)[year]
    columns = {"x": x, "index_": index, "firm": firm, "year": year, "late": year >= n_years // 2}
    return pd.DataFrame(columns | {"y": rng.poisson(4 * luck * np.exp(x / 4)), "book": "all"})


def poisson(formula, rows, cluster=WAYS):
    return gb.fit(formula, rows, family="poisson", cluster=cluster)


def test_unequal_clusters_have_bell_and_mccaffreys_variance_and_degrees_of_freedom():
    cluster = np.repeat(np.arange(5), [12, 5, 3, 1, 1])
    y = np.random.default_rng(0).normal(size=22)
    residual_maker = np.eye(22) - 1 / 22
    adjusted = []
    for rows in (cluster == label for label in range(5)):
        values, vectors = np.linalg.eigh(residual_maker[np.ix_(rows, rows)])
        adjusted.append(residual_maker[:, rows] @ (vectors / np.sqrt(values) @ vectors.T).sum(1))
    adjusted = np.array(adjusted)
    eigenvalues = np.linalg.eigvalsh(adjusted @ adjusted.T)
    found = variances_of_totals(y - y.mean(), np.ones(22), np.ones(22), [cluster])
    assert_allclose(found.values, np.sum((adjusted @ y) ** 2))
    assert_allclose(found.dfs, eigenvalues.sum() ** 2 / (eigenvalues**2).sum())


def test_a_test_sets_interval_has_the_two_way_variance():
    train, test = panel(0), panel(1)
    fits = {"small": poisson("y ~ 1", train), "big": poisson("y ~ x + index_", train)}
    deviances = [fit.family.unit_deviance(test.y, fit.predict(test)) for fit in fits.values()]
    gaps = pd.Series(np.asarray(deviances[1] - deviances[0]))
    by_firm, by_year = (gaps.groupby(test[way]).mean().sem() ** 2 for way in WAYS)
    variance = max(by_firm + by_year - gaps.sem() ** 2, by_firm, by_year)
    found = gb.compare(fits, test=test).table.loc["big"]
    assert_allclose(found.conf_high - found.difference, stats.t.isf(0.025, 11) * variance**0.5)


@pytest.mark.parametrize(
    "limits",
    [
        lambda fit: fit.actual_expected("book", panel(1)).iloc[0],
        lambda fit: fit.validate(panel(1), 400).loc["observed_expected"],
        lambda fit: fit.validate(bootstrap=100).loc["observed_expected"],
    ],
)
def test_the_order_of_the_clusterings_does_not_matter_and_both_count(limits):
    def width(cluster):
        found = limits(poisson("y ~ x", panel(0), cluster))
        return found.conf_high - found.conf_low

    assert width(WAYS) == pytest.approx(width(WAYS[::-1]), rel=0.1)  # the bootstrap's own error
    assert width(WAYS) >= width("year") * 0.9
    assert width(WAYS) > width("firm") * 2


def test_no_refit_sees_the_firms_or_the_years_that_it_predicts():
    rows = panel(0)
    frame = poisson("y ~ x", rows)._rows().frame
    split = split_rows([frame], 3, frame.observations.clusterings, 0)
    blocks = list(split.training_and_held_out())
    assert sorted(np.concatenate([held for _, held in blocks])) == list(range(len(rows)))
    for training, held in blocks:
        for way in WAYS:
            assert not set(rows[way].iloc[training]) & set(rows[way].iloc[held])


def test_learning_each_years_luck_is_no_gain_in_new_years():
    rows = panel(0, 60, 24)
    fits = {"plain": poisson("y ~ x", rows), "wiggly": poisson("y ~ x + ns(index_, 6)", rows)}
    assert gb.compare(fits, folds=3).table.loc["wiggly", "difference"] > 0
    by_firm = gb.compare(fits, folds=3, groups=rows.firm)
    assert by_firm.table.loc["wiggly", "verdict"] == "better"


def test_a_model_with_a_term_for_each_year_is_scored_on_new_firms():
    rows = panel(0)
    fits = {"plain": poisson("y ~ x", rows), "years": poisson("y ~ x + C(year)", rows, None)}
    comparison = gb.compare(fits, folds=3)
    assert comparison.table.loc["years", "difference"] < 0
    assert "Only the groups of the first clustering" in " ".join(comparison.summary().notes)


@pytest.mark.parametrize("cluster", ["year", WAYS, panel(0).year.to_numpy()])
def test_subgroups_of_the_training_rows_are_the_same_when_those_are_given(cluster):
    rows = panel(0)
    fit = poisson("y ~ x + index_ + late", rows, cluster)
    assert_allclose(fit.effects("x", by="late", data=rows), fit.effects("x", by="late"))


def test_rows_whose_clusters_are_unknown_get_estimates_but_no_intervals():
    fit = poisson("y ~ x + late", panel(0))
    new = panel(1).drop(columns="year")
    with pytest.warns(gb.DataWarning, match="lack that column"):
        table = fit.actual_expected("late", new)
    assert_allclose(table.ratio, fit.actual_expected("late", panel(1)).ratio)
    assert table[["conf_low", "conf_high"]].isna().all(axis=None)
    with pytest.warns(gb.DataWarning, match="lack that column"):
        assert fit.validate(new).conf_low.isna().all()
    with pytest.warns(gb.DataWarning, match="lack that column"):
        assert fit.effects("x", by="late", data=new).pvalue_interaction.isna().all()
    assert fit.effects("x", data=new).std_error.notna().all()
    with pytest.raises(gb.DataError, match="Pass their groups as groups="):
        gb.compare({"a": fit, "b": fit}, test=new)
