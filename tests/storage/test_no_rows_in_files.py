"""A file holds nothing by row, by cluster or by distinct value that the model can do without."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from revealing_models import FEW, MAKERS, PEOPLE, REVEALING, answers, fit_of, gaussian

import glmnet_bridge as gb
from glmnet_bridge.linalg import level_covariance
from glmnet_bridge.storage import archive


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.gb"


def contents(file):
    with file.open("rb") as opened:
        document, arrays = archive.read(opened, 10**8)
    return json.dumps(document), arrays


def share_of(values, arrays):
    """The most of `values` that one array holds, in any order, at any scale and of either sign."""
    wanted, best = np.sort(np.abs(values)), 0.0
    for held in (np.sort(np.abs(each), axis=None) for each in arrays if each.size):
        for largest in wanted[-3:] if held[-1] > 0 else ():
            scaled = held * largest / held[-1]
            at = np.minimum(np.searchsorted(scaled, wanted * (1 - 1e-7)), len(held) - 1)
            best = max(best, np.isclose(scaled[at], wanted, rtol=1e-6, atol=0).mean())
    return best


def has_residuals(file):
    return share_of(fit_of("scores").resid_response, contents(file)[1]) > 0.05


def has_column(file):
    days = (FEW.hired - pd.Timestamp(0)).dt.days
    text = contents(file)[0]
    return any(sum(f"{x}.0" in text for x in column) > 2 for column in (FEW.salary, days))


def has_perceptron_row(file):
    steps = (np.diff(each, axis=0) for each in contents(file)[1] if each.ndim == 2)
    return any(np.isclose(np.abs(step)[..., None], FEW.x.abs()).any() for step in steps)


REVEALS = {
    "scores": has_residuals,
    "columns": has_column,
    "pooled": lambda file: "rare job" in contents(file)[0],
    "pooled_network": lambda file: "rare job" in contents(file)[0],
    "matched": lambda file: "pair 1" in contents(file)[0],
    "perceptron": has_perceptron_row,
    "folds": lambda file: '"fold_deviances": null' not in contents(file)[0],
}


@pytest.mark.parametrize("name", MAKERS)
def test_a_new_file_reveals_nothing_and_answers_the_same(name, file):
    fit_of(name).save(file)
    assert not REVEALS[name](file)
    saved, live = answers(gb.load(file)), answers(fit_of(name))
    assert saved["summary"] == live["summary"]
    assert_allclose(saved["numbers"], live["numbers"], rtol=1e-10)


@pytest.mark.parametrize("name", MAKERS)
def test_an_old_file_opens_whole_and_is_clean_once_saved_again(name, file):
    expected = json.loads((REVEALING / "expected.json").read_text())[name]
    assert REVEALS[name](REVEALING / f"{name}.gb")
    old = gb.load(REVEALING / f"{name}.gb")
    old.save(file)
    assert not REVEALS[name](file)
    for loaded in (old, gb.load(file)):
        assert_allclose(answers(loaded)["numbers"], expected, rtol=1e-9)
        if name not in ("folds", "scores"):
            assert loaded.with_data(FEW).nobs == loaded.nobs


def test_what_only_an_old_file_holds(file):
    for name, attribute in [("perceptron", "params_history"), ("folds", "fold_deviances")]:
        old = gb.load(REVEALING / f"{name}.gb")
        assert len(getattr(old, attribute)) > 2
        old.save(file)
        with pytest.raises(gb.DataError, match="again"):
            getattr(gb.load(file), attribute)
    assert gb.plots.comparison(gb.load(file)).get_legend() is None


CLUSTERS = {
    "rows": PEOPLE.person,
    "spanning a few levels": PEOPLE.person // 2,
    "few": PEOPLE.person % 12,
    "holding whole levels": PEOPLE.postcode // 10,
    "of both kinds": np.where(PEOPLE.postcode < 200, -1 - PEOPLE.person % 5, PEOPLE.person),
}


@pytest.mark.parametrize("clusters", CLUSTERS)
def test_a_clustered_wide_factor_keeps_its_inference_but_not_its_scores(clusters, file):
    rows = PEOPLE.assign(unit=CLUSTERS[clusters])
    fit = gb.fit(
        "pay ~ x + C(postcode)", rows, family="gamma", link="log", cluster="unit", cov_type="HC1"
    )
    fit.save(file)
    gb.load(file).save(file)
    loaded = gb.load(file)
    assert_allclose(loaded.cov_params(), fit.cov_params(), rtol=1e-8, atol=1e-12)
    assert_allclose(loaded.bse, fit.bse, rtol=1e-9)
    assert_allclose(loaded.get_prediction(FEW).se, fit.get_prediction(FEW).se, 1e-7, 1e-6)
    contrasts = np.eye(len(fit.params))[[3, 40, 300]]
    scores = fit._linear.sandwich(fit).covariance.root.data
    if clusters != "holding whole levels":  # whose scores are zero
        assert_allclose(loaded.wald_test(contrasts).statistic, fit.wald_test(contrasts).statistic)
        assert share_of(scores, contents(file)[1]) < 0.05


@pytest.mark.parametrize("n_clusters", [12, 900])
def test_what_is_kept_depends_on_the_covariance_alone(n_clusters):
    """Scores that are mixed by a rotation have the same covariance, and so give the same file."""
    from scipy import sparse, stats

    fit = gaussian("pay ~ C(postcode)", PEOPLE, cluster=PEOPLE.person % n_clusters)
    covariance = fit._linear.sandwich(fit).covariance
    mixed = sparse.csr_array(stats.ortho_group.rvs(6, random_state=0)) @ covariance.root[:6]
    root = sparse.vstack([covariance.root[6:], mixed], format="csr")
    one, other = map(
        level_covariance.without_clusters, (covariance, replace(covariance, root=root))
    )
    assert_allclose(one.upper.toarray(), other.upper.toarray(), atol=1e-12)
    assert_allclose(one.low_rank.root.toarray(), other.low_rank.root.toarray(), atol=1e-9)


def test_a_covariance_too_large_to_save_is_refused(file, monkeypatch):
    monkeypatch.setattr(level_covariance, "_MOST_ENTRIES", 10)
    with pytest.raises(gb.DataError, match="absorb="):
        fit_of("scores").save(file)


SIZED = {
    "clusters": ("pay ~ C(postcode)", {"family": "gaussian", "cluster": "person"}),
    "two ways": ("pay ~ x + job", {"family": "gaussian", "cluster": ["person", "pair"]}),
    "HC3": ("pay ~ C(postcode)", {"family": "gaussian", "cov_type": "HC3"}),
    "survey": ("pay ~ x", {"family": "gaussian", "survey_weights": "salary", "cluster": "pair"}),
    "absorbed": ("pay ~ x", {"family": "gaussian", "absorb": "postcode", "cluster": "person"}),
    "mixed": ("pay ~ x + (1 | postcode)", {"family": "gaussian"}),
    "smooth": ("pay ~ s(x) + C(postcode)", {"family": "gaussian", "cluster": "person"}),
    "matched": ("case ~ x + strata(pair)", {"cluster": "pair"}),
    "tested": ("pay ~ x + pair.str.endswith('7')", {"family": "gaussian"}),
    "network": ("case ~ x", {"hidden": 2, "penalty": 1, "cluster": "person"}),
}


@pytest.mark.parametrize("name", SIZED)
def test_a_file_does_not_grow_with_rows_or_clusters(name, file):
    formula, arguments = SIZED[name]
    first = PEOPLE.assign(job=PEOPLE.job.str[:3])
    more = first.assign(
        person=first.person + len(first), pair="other " + first.pair, x=-first.x / 2
    )
    sizes = []
    for rows in (first, pd.concat([first, more], ignore_index=True)):
        gb.fit(formula, rows, **arguments).save(file)
        sizes.append(file.stat().st_size)
    assert sizes[1] - sizes[0] < len(first)  # less than a byte for each new row


JOBS = ["vet", "cook", *(f"rare job {at}" for at in range(12))]


@pytest.mark.parametrize(
    "dtype", [object, "category", pd.CategoricalDtype(JOBS), pd.CategoricalDtype(JOBS, True)]
)
@pytest.mark.parametrize(
    "term", ["lump(job, min_count=10)", "job.isin(['vet'])", "(1 | lump(job, min_count=10))"]
)
def test_labels_that_are_no_level_come_back_with_the_rows(term, dtype, file):
    rows = FEW.astype({"job": dtype})
    fit = gaussian(f"pay ~ x + {term}", rows.assign(pay=rows.pay + 3 * (FEW.job == "vet")))
    fit.save(file)
    assert "rare job" not in contents(file)[0]
    loaded = gb.load(file)
    assert_allclose(loaded.predict(rows), fit.predict(rows))
    assert loaded.to_sql() == fit.to_sql() or dtype == pd.CategoricalDtype(JOBS, True)
    pd.testing.assert_frame_equal(loaded.effects(data=rows), fit.effects())


def test_pooled_numbers_and_unused_categories_are_left_out(file):
    rows = FEW.assign(code=np.where(FEW.person < 12, FEW.salary, FEW.case))
    rows["kept"] = pd.Categorical(FEW.job.str[:3], ["vet", "coo", "rar", "somebody else"])
    fit = gaussian("pay ~ lump(code, min_count=10) + kept:x", rows)
    fit.save(file)
    text = contents(file)[0]
    assert "somebody" not in text
    assert not any(str(salary) in text for salary in FEW.salary[:12])
    assert_allclose(gb.load(file, data=rows).fittedvalues, fit.fittedvalues)


def test_categories_that_a_term_counts_are_kept(file):
    rows = FEW.astype({"job": pd.CategoricalDtype(JOBS)})
    fit = gaussian("pay ~ job.cat.codes", rows)
    fit.save(file)
    assert_allclose(gb.load(file).predict(FEW[20:]), fit.predict(FEW[20:]))


@pytest.mark.parametrize("dtype", [object, "reversed", "reversed and ordered"])
def test_matched_sets_come_back_with_the_rows(dtype, file):
    if dtype is not object:
        dtype = pd.CategoricalDtype(FEW.pair.unique()[::-1], ordered="ordered" in dtype)
    rows = FEW.astype({"pair": dtype})
    fit = gb.fit("case ~ x + strata(pair)", rows)
    fit.save(file)
    loaded = gb.load(file, data=rows[::-1])
    assert_allclose(loaded.fittedvalues[::-1], fit.fittedvalues)
    assert loaded.n_sets == 30
    some = rows[:20]
    pd.testing.assert_frame_equal(
        *(each.effects(scale="odds_ratio", data=some) for each in (gb.load(file), fit))
    )
    with pytest.raises(gb.DataError):
        gb.load(file, data=rows.assign(pair=np.roll(FEW.pair, 2 * 15 + 1)))


@pytest.mark.parametrize("values", [[1, 2, 3, 4], [0, 10, 15, 70], [0, 1], [3, 8]])
def test_a_curve_is_still_drawn_at_the_values_of_a_whole_number(values, file):
    rows = FEW.assign(k=np.resize(values, len(FEW)))
    fit = gaussian("pay ~ x + k", rows)
    fit.save(file)
    for loaded, data in [(gb.load(file), rows), (gb.load(file, data=rows), None)]:
        assert loaded.effect_curve("k", data=data).index.tolist() == values
        pd.testing.assert_frame_equal(loaded.effects(data=data), fit.effects())
