"""A network's robust errors and intervals for rows. With its units held off they are the GLM's."""

import numpy as np
import pandas as pd
import pytest
from network_cases import FORMULA, bent
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge.inference.covariance import laplace, network_clusters

DATA = bent().assign(person=np.arange(600) % 40)
KINDS = [{}, {"cov_type": "HC0"}, {"cov_type": "HC1"}, {"cluster": "person", "cov_type": "HC1"}]


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_with_its_units_held_off_the_errors_are_the_glms(family, kind):
    network = gb.fit(FORMULA, DATA, family=family, hidden=2, penalty=1e9, **kind)
    glm = gb.fit(FORMULA, DATA, family=family, **kind)
    assert_allclose(network.effects(), glm.effects(), rtol=1e-4)
    new = DATA.head(7).assign(age=[30, np.nan, 40, 50, 60, 70, 80])
    for rows, which in ((None, "mean"), (new, "mean"), (new, "linear")):
        ours, theirs = (fit.get_prediction(rows, which).summary_frame() for fit in (network, glm))
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize("cluster", ["person", ["person", "pair"]], ids=str)
@pytest.mark.parametrize(
    ("formula", "family"), [(FORMULA, "binomial"), ("site ~ age + noise", "multinomial")]
)
def test_so_is_the_cluster_jackknife(formula, family, cluster, monkeypatch):
    monkeypatch.setattr(network_clusters, "_ENTRIES_AT_ONCE", 5000)
    data = DATA.assign(pair=np.arange(len(DATA)) % 20)
    network = gb.fit(formula, data, family=family, hidden=2, penalty=1e9, cluster=cluster)
    glm = gb.fit(formula, data, family=family, cluster=cluster, cov_type="CR3")
    assert_allclose(network.effects().std_error, glm.effects().std_error, rtol=1e-4)
    assert (network.tidy().df == glm._inference.default_df).all()


def test_so_are_those_of_a_network_of_classes():
    options = {"family": "multinomial", "cluster": "person", "cov_type": "HC1"}
    network = gb.fit("site ~ age + noise", DATA, hidden=2, penalty=1e9, **options)
    glm = gb.fit("site ~ age + noise", DATA, **options)
    assert_allclose(network.effects(), glm.effects(), rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS[2:], ids=str)
def test_the_sandwich_does_not_depend_on_where_the_rows_are_cut(kind, monkeypatch):
    whole = gb.fit(FORMULA, DATA, hidden=2, penalty=1, **kind)
    monkeypatch.setattr(laplace, "_JACOBIAN_ROWS", 37)
    assert_allclose(gb.fit(FORMULA, DATA, hidden=2, penalty=1, **kind).effects(), whole.effects())


def test_copies_of_a_row_do_not_pass_for_a_bend_once_they_are_clustered():
    people = bent(60).assign(y=np.random.default_rng(1).normal(size=60))
    visits = people.loc[people.index.repeat(8)].reset_index(names="person")
    fooled, clustered = (
        gb.fit(FORMULA, visits, family="gaussian", hidden=4, **kind)
        for kind in (KINDS[0], KINDS[3])
    )
    assert fooled.deviance < 0.7 * fooled.glm_deviance
    assert clustered.deviance == pytest.approx(clustered.glm_deviance)
    error = clustered.bootstrap(100).effects().std_error["noise"]
    once_each = gb.fit(FORMULA, people, family="gaussian", cov_type="HC0")
    assert error == pytest.approx(once_each.bse["noise"], rel=0.25)


def test_a_row_far_from_the_data_has_a_wide_interval():
    network = gb.fit(FORMULA, DATA, hidden=3)
    errors = network.get_prediction(DATA.head(2).assign(age=[50, 150]), "linear").se_mean
    assert errors[1] > 3 * errors[0]


def test_the_summary_and_the_glm_follow_the_covariance():
    network = gb.fit(FORMULA, DATA, hidden=2, penalty=1, cluster="person")
    assert network.cov_type == network.glm.cov_type == "CR3"
    assert "sandwich" in " ".join(network.summary().notes)
