"""Each of these responses works with every predictor, penalty and report."""

from functools import cache
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from response_cases import DATA

import glmnet_bridge as gb

MODELS = {
    "ordinal": ("grade", {"family": "ordinal"}),
    "inflated": ("visits", {"family": "negative_binomial", "zero": "~ z", "exposure": "time"}),
    "hurdle": ("cost", {"family": "gamma", "link": "log", "hurdle": "~ z"}),
}
each_model = pytest.mark.parametrize("model", MODELS)
CASES = [*product(MODELS, ["glm", "smooth", "lasso", "network"]), ("inflated", "auto")]
each_case = pytest.mark.parametrize(("model", "kind"), CASES)


def fit(model, terms="g + x + z", data=DATA, fitter=gb.fit, **options):
    response, own = MODELS[model]
    return fitter(f"{response} ~ {terms}", data, **own, **options)


@cache
def fitted(model, kind):
    if kind == "lasso":
        return fit(model, fitter=gb.fit_path, folds=3, n_lambdas=15).at("min")
    if kind == "smooth":
        return fit(model, "g + x + s(z)")
    networks = {"network": {"hidden": 3, "penalty": 0.3, "restarts": 1}, "auto": {"hidden": "auto"}}
    return fit(model, **networks.get(kind, {}))


@each_case
def test_it_is_saved_and_asked_again(model, kind, tmp_path):
    own = fitted(model, kind)
    own.save(tmp_path / "model")
    loaded = gb.load(tmp_path / "model")
    assert own.converged
    assert loaded.summary().as_text() == own.summary().as_text()
    for which in ("mean", "linear"):
        assert loaded.predict(DATA, which).equals(own.predict(DATA, which))
    assert_allclose(loaded.effects(data=DATA), own.effects())


@each_case
def test_effects_are_changes_in_the_mean(model, kind):
    own = fitted(model, kind)
    change = (own.predict(DATA.assign(g="b")) - own.predict(DATA.assign(g="a"))).mean()
    found = own.effects("g")["estimate"]
    assert_allclose(found[found.index.get_level_values(-1) == "g[b]"], change, atol=1e-9)


@each_model
@pytest.mark.parametrize("kind", ["smooth", "network"])
def test_a_curve_is_found(model, kind):
    assert fitted(model, kind).deviance < fitted(model, "glm").deviance - 10


@each_model
def test_a_path_runs_from_the_null_model_to_the_glm(model):
    glm, path = fitted(model, "glm"), fit(model, fitter=gb.fit_path, lambdas=[10, 0.02, 0])
    assert path.converged
    assert path.table["deviance"].iloc[0] == pytest.approx(glm.null_deviance)
    pd.testing.assert_series_equal(path.at(0).params, glm.params, atol=1e-4)
    assert_allclose(path.params.iloc[1], path.at(0.02).params)
    assert_allclose(path.at(0).predict(which="linear"), glm.predict(which="linear"), atol=1e-4)
    assert gb.plots.path(path).lines
    plt.close("all")


@each_case
def test_the_main_terms_enter_only_the_first_predictor(model, kind):
    own = fitted(model, kind)
    eta = own._predictor.linear_predictor(own._spec.design_for(DATA.assign(z=0.0)), None)
    assert np.ptp(eta[:, 0]) > 1
    assert_allclose(np.ptp(eta[:, 1:], axis=0), 0, atol=1e-12)


@each_model
def test_compare_scores_by_the_likelihood(model):
    fits = {kind: fitted(model, kind) for kind in ("glm", "smooth", "network")}
    scores = gb.compare(fits, folds=3).table["cv_deviance"]
    assert 0 < scores["glm"] - fits["glm"].deviance / len(DATA) < 0.15
    assert scores["smooth"] < scores["glm"]


@each_model
def test_a_network_is_distilled_and_a_glm_searched(model):
    assert "s(z)" in fitted(model, "network").distil().formula
    assert len(fitted(model, "glm").interactions()) == 3


@each_model
def test_partitions_give_the_same_fit(model):
    parts = pytest.importorskip("dask.dataframe").from_pandas(DATA, npartitions=3)
    found, expected = (fit(model, data=rows, cluster="unit") for rows in (parts, DATA))
    assert_allclose(found.tidy(), expected.tidy(), rtol=1e-6, atol=1e-12)


@each_model
def test_many_rows_start_from_a_sample(model):
    many, weighted = fit(model, data=pd.concat([DATA] * 200)), fitted(model, "glm")
    assert_allclose(many.params, weighted.params, atol=1e-8)
    assert_allclose(many.bse * 200**0.5, weighted.bse, rtol=1e-7)


@each_model
@pytest.mark.parametrize("plot", ["forest", "terms", "effects", "residuals", "calibration"])
def test_it_is_drawn(model, plot):
    for ax in np.ravel(getattr(gb.plots, plot)(fitted(model, "smooth"))):
        assert ax.has_data()
    plt.close("all")
