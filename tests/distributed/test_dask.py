"""Fits of Dask frames, on real worker processes, against the same rows in memory."""

import os
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from scipy.special import expit

import glmnet_bridge as gb
from glmnet_bridge.distributed.partitions import Partitions

# A lost worker's sockets are closed by the collector, in whichever test is then running.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, processes=True, host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def simulate(n):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(1, 5, n)})
    rows["g"] = rng.choice(["b", "c", "d"], n)
    rows.loc[n - 25 :, "g"] = "a"  # the reference level, which only the last partition holds
    rows["firm"] = [f"firm {k}" for k in rng.integers(0, 40, n)]
    rows["k"], rows["years"] = rng.integers(0, 4, n), rng.uniform(1, 2, n)
    rows["binary"] = np.where(rng.random(n) < expit(rows.x - np.sin(2 * rows.z)), "yes", "no")
    rows["count"] = rng.poisson(rows.years * np.exp(0.3 * rows.x) * rng.gamma(2, 1, n))
    rows["kind"] = rng.choice(["p", "q", "r"], n)
    rows.loc[n // 4 : n // 2 - 1, "x"] = np.nan  # which empties a partition
    return rows


ROWS = simulate(800)


def partitioned(rows):
    n = len(rows)
    cuts = [0, 0, n // 4, n // 2, 3 * n // 4, n]
    return dd.from_map(rows.iloc.__getitem__, list(map(slice, cuts, cuts[1:])), meta=rows[:0])


def assert_same(left, right, names=("params", "bse", "deviance", "nobs", "n_dropped")):
    assert left.params.index.equals(right.params.index)
    for name in names:
        assert_allclose(getattr(left, name), getattr(right, name), rtol=1e-8, err_msg=name)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("binary ~ g * x + scale(z) + I(z > 3)", {"cov_type": "HC3"}),
        ("binary ~ bs(z, df=4) + center(x)", {"link": "probit", "cluster": "firm"}),
        ("binary ~ x", {"method": "lbfgs", "freq_weights": "k"}),
        ("binary ~ x + g", {"firth": True}),
        ("count ~ x", {"family": "negative_binomial", "exposure": "years"}),
        ("z ~ x + C(k)", {"family": "gamma", "weights": "years", "cov_type": "HC1"}),
        ("kind ~ x + g", {"family": "multinomial", "cluster": "firm"}),
    ],
)
def test_equals_the_fit_in_memory(formula, options):
    lazy, eager = (gb.fit(formula, data, **options) for data in (partitioned(ROWS), ROWS))
    assert_same(lazy, eager)
    assert lazy.summary().right == eager.summary().right


def test_aliasing_and_separation():
    rows = ROWS.assign(twice=2 * ROWS.x, binary=ROWS.binary.mask(ROWS.g == "d", "no"))
    with pytest.warns((gb.AliasingWarning, gb.SeparationWarning)):
        lazy, eager = (gb.fit("binary ~ g + x + twice", data) for data in (partitioned(rows), rows))
    assert (lazy.aliased, lazy.separated) == (["twice"], ["g[T.d]"])
    assert_same(lazy, eager)


def test_parquet_large_enough_for_a_warm_start(tmp_path):
    rows = simulate(100_000).drop(columns="firm")
    partitioned(rows).to_parquet(tmp_path)
    formula = "binary ~ g + x + z"
    assert_same(gb.fit(formula, dd.read_parquet(tmp_path)), gb.fit(formula, rows))


@pytest.mark.parametrize("errors", [{}, {"cov_type": "HC1"}, {"cluster": "person"}], ids=str)
def test_network(errors):
    rows = ROWS.assign(person=np.arange(len(ROWS)) % 50)
    options = {"hidden": 2, "penalty": 0.1, "restarts": 1, **errors}
    lazy, eager = (gb.fit("binary ~ z + x", data, **options) for data in (partitioned(rows), rows))
    assert_allclose(lazy.effects(data=rows), eager.effects(data=rows), rtol=1e-5)
    assert lazy.deviance == pytest.approx(eager.deviance, rel=1e-8)
    assert_allclose(lazy.predict(ROWS), eager.predict(ROWS), rtol=1e-6)
    assert "effects(data=" in " ".join(lazy.summary().notes)


@pytest.mark.parametrize("which", ["mean", "linear", "class"])
@pytest.mark.parametrize(("response", "family"), [("binary", "binomial"), ("kind", "multinomial")])
def test_prediction_is_lazy_and_in_place(response, family, which):
    result = gb.fit(f"{response} ~ g + bs(x, df=4)", ROWS, family=family)
    predicted = result.predict(partitioned(ROWS.drop(columns=response)), which)
    assert isinstance(predicted, dd.Series | dd.DataFrame)
    wanted, got = result.predict(ROWS, which), predicted.compute()
    assert got.index.equals(wanted.index)
    if which == "class":
        assert got.astype(object).fillna("gap").tolist() == wanted.fillna("gap").tolist()
    else:
        assert_allclose(got, wanted, rtol=1e-12)


@pytest.fixture(scope="module")
def lazy_fit():
    return gb.fit("binary ~ x + z", partitioned(ROWS))


def test_fit_predicts_its_own_frame_lazily_and_survives_pickling(lazy_fit):
    assert_allclose(lazy_fit.predict().compute(), lazy_fit.predict(ROWS))
    assert_same(pickle.loads(pickle.dumps(lazy_fit)), lazy_fit)
    with pytest.raises(gb.DataError, match="'z'"):
        lazy_fit.predict(partitioned(ROWS[["x"]]))


@pytest.mark.parametrize(
    ("name", "ask"),
    [
        ("resid_pearson", lambda fit: fit.resid_pearson),
        ("get_influence", lambda fit: fit.get_influence()),
        ("effects", lambda fit: fit.effects()),
        ("compare", lambda fit: gb.compare({"a": fit, "b": fit})),
        ("fit_path", lambda _: gb.fit_path("binary ~ x + z", partitioned(ROWS))),
        ("adam", lambda _: gb.fit("binary ~ x", partitioned(ROWS), hidden=2, method="adam")),
        ("weights=", lambda _: gb.fit("binary ~ x", partitioned(ROWS), weights=ROWS.years)),
        ("mean", lambda _: gb.fit("binary ~ I(x - x.mean())", partitioned(ROWS))),
    ],
)
def test_what_needs_the_rows_in_one_place_is_refused_by_name(lazy_fit, name, ask):
    with pytest.raises((gb.DataError, gb.FormulaError), match=name):
        ask(lazy_fit)


def test_inference_by_refits_and_sums(lazy_fit):
    def answers(data):
        small, big = (gb.fit(f"count ~ {x}", data, family="poisson") for x in ("g", "g + z"))
        limits = big.conf_int(cols="z", method="profile")
        return gb.anova(small, big), big.anova(), limits, big.overdispersion_test().statistic

    for lazy, eager in zip(answers(partitioned(ROWS)), answers(ROWS), strict=True):
        assert_allclose(lazy, eager, rtol=1e-7)
    with pytest.raises(gb.DataError, match="anova"):
        gb.anova(gb.fit("binary ~ z", partitioned(ROWS)), lazy_fit)  # which has fewer rows


def test_a_saved_fit_knows_its_rows_in_memory(lazy_fit, tmp_path):
    lazy_fit.save(tmp_path / "model")
    loaded = gb.load(tmp_path / "model", data=ROWS)
    assert loaded.summary() == lazy_fit.summary()
    assert_allclose((loaded.resid_pearson**2).sum(), lazy_fit.pearson_chi2)


def test_quantile_knots_are_refused_on_many_rows():
    frame = dd.from_map(lambda k: pd.DataFrame({"x": np.arange(500_001.0) + k, "y": 1.0}), [0, 1])
    with pytest.raises(gb.DataError, match="knots="):
        gb.fit("y ~ bs(x, df=4)", frame, family="gaussian")


def test_losing_a_worker_in_mid_fit_changes_nothing(client, monkeypatch, tmp_path):
    frame, total, marker = partitioned(ROWS).persist(), Partitions.total, tmp_path / "ended"
    wanted = gb.fit("binary ~ g + x", frame)
    before, passes = set(client.run(os.getpid).values()), []

    def end_this_worker_once(part):
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return part
        os._exit(1)

    def interrupted(self, function, *args):
        passes.append(function.__name__)
        is_third_step = passes.count("evaluate") == 3
        return total(self.apply(end_this_worker_once) if is_third_step else self, function, *args)

    monkeypatch.setattr(Partitions, "total", interrupted)
    assert gb.fit("binary ~ g + x", frame).params.equals(wanted.params)
    client.wait_for_workers(2)
    assert len(before - set(client.run(os.getpid).values())) == 1
