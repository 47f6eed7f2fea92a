"""Every response with every structure: either the table refuses it, or everything follows."""

import re
from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from export_cases import run_sql
from numpy.testing import assert_allclose
from scipy.special import expit

import glmnet_bridge as gb
from glmnet_bridge.supported import page


def _draw():
    """Sets of four rows, each counted once or twice, with one event among them."""
    rng = np.random.default_rng(3)
    n_sets, n_rows = 60, 240
    rows = pd.DataFrame({"set": np.arange(n_rows) // 4})
    rows["turn"] = np.arange(n_rows) % 4
    rows["x"] = rng.permutation(np.linspace(-1, 1, n_rows))
    rows["z"] = rng.normal(size=n_rows).round(2)
    rows["g"] = rng.permutation(n_rows) % 8
    rows["firm"] = rng.permutation(n_rows) % 4
    rows["site"] = rows["set"] % 15
    rows["copies"] = rng.integers(1, 3, n_sets)[rows["set"]]
    rows["sampling"] = rng.uniform(1, 3, n_sets)[rows["set"]]
    eta = 0.8 * np.sin(2 * rows.x) + 0.4 * rows.z + np.linspace(-1, 1, 8)[rows.g] + rows.firm / 8
    utility = eta + rng.gumbel(size=n_rows)
    mean = np.exp(0.7 + eta)
    rows["event"] = (utility == utility.groupby(rows["set"]).transform("max")).astype(int)
    rows["count"] = rng.poisson(mean * rng.gamma(2, 1 / 2, n_rows))
    rows["sparse"] = rng.poisson(2 * mean) * (rng.random(n_rows) > 0.3)
    rows["real"] = eta + rng.normal(size=n_rows)
    rows["size"] = mean * rng.gamma(4, 1 / 4, n_rows)
    rows["cost"] = rng.gamma(2 * rng.poisson(mean), 0.5)
    rows["grade"] = np.digitize(2 * eta + rng.logistic(size=n_rows), [-0.7, 1.2])
    rows["share"] = rng.beta(8 * expit(eta), 8 * expit(-eta)).clip(1e-4, 1 - 1e-4)
    rows["wins"] = rng.binomial(12, rows.share)
    rows["losses"] = 12 - rows.wins
    rows["wild"] = eta + rng.standard_t(3, n_rows) / 2
    rows["uneven"] = eta + rng.normal(0, np.exp(rows.z / 3 - 0.5))
    rows["time"] = np.ceil(rng.exponential(8 * np.exp(-eta)))
    rows["cause"] = pd.Categorical(rng.choice(3, n_rows, p=[0.2, 0.4, 0.4]))
    return rows


DATA = _draw()
UNCOUNTED = DATA.assign(copies=1)
SHUFFLED = DATA.sample(frac=1, random_state=0)
REPEATED = DATA.loc[DATA.index.repeat(DATA.copies)]
REPEATED = REPEATED.assign(set=REPEATED["set"] + 100 * REPEATED.groupby(level=0).cumcount())
REPEATED = REPEATED.reset_index(drop=True)

RESPONSES = {
    "binomial": ("event", {}),
    "Poisson": ("count", {"family": "poisson"}),
    "negative binomial": ("count", {"family": "negative_binomial"}),
    "quasi-Poisson": ("count", {"family": "quasipoisson"}),
    "Gaussian": ("real", {"family": "gaussian"}),
    "gamma": ("size", {"family": "gamma", "link": "log"}),
    "Tweedie": ("cost", {"family": gb.families.Tweedie(power=1.5)}),
    "beta": ("share", {"family": "beta"}),
    "beta_binomial": ("wins + losses", {"family": "beta_binomial"}),
    "lognormal": ("Surv(time, cause != 0)", {"family": "lognormal"}),
    "negative_binomial_1": ("count", {"family": "negative_binomial_1"}),
    "student_t": ("wild", {"family": "student_t"}),
    "weibull": ("Surv(time, cause != 0)", {"family": "weibull"}),
    "dispersion=": ("uneven", {"family": "gaussian", "dispersion": "~ z"}),
    "zero=": ("sparse", {"family": "poisson", "zero": "~ 1"}),
    "hurdle=": ("sparse", {"family": "poisson", "hurdle": "~ z"}),
    "Cox": ("Surv(time, cause != 0)", {}),
    "competing causes": ("Surv(time, cause)", {}),
    "ordinal": ("grade", {"family": "ordinal"}),
    "multinomial": ("grade", {"family": "multinomial"}),
}


class Structure(NamedTuple):
    curve: str = "x"
    term: str = ""
    options: dict = {}  # noqa: RUF012


ONE_UNIT = {"hidden": 1, "penalty": 3.0, "restarts": 1, "tol": 1e-4}
STRUCTURES = {
    "x + z": Structure(),
    "s(x)": Structure(curve="s(x, k=5)"),
    "s(x, shape=)": Structure(curve="s(x, k=5, shape='increasing')"),
    "(1 | g)": Structure(term=" + (1 | g)"),
    "absorb=": Structure(options={"absorb": "firm"}),
    "strata()": Structure(term=" + strata(set)"),
    "correlation=": Structure(options={"correlation": "ar1(turn | set)"}),
    "cluster=": Structure(options={"cluster": "site"}),
    "survey_weights=": Structure(options={"survey_weights": "sampling"}),
    "firth=True": Structure(options={"firth": True}),
    "fit_path": Structure(options={"lambdas": [0.02]}),
    "hidden=": Structure(options=ONE_UNIT),
    "monotone=": Structure(options=ONE_UNIT | {"monotone": {"x": "increasing"}}),
}
#: Pairs that change how a response is fitted, and so are crossed with every response.
FOR_EVERY_RESPONSE = [
    ("s(x)", "absorb="),
    ("s(x, shape=)", "(1 | g)"),
    ("(1 | g)", "absorb="),
    ("absorb=", "cluster="),
    ("absorb=", "survey_weights="),
    ("(1 | g)", "hidden="),
]
NAMES = list(STRUCTURES)
PAIRS = [(a, b) for at, a in enumerate(NAMES[1:], 2) for b in NAMES[at:]]
# What a network is refused with is tried once, under hidden=.
PAIRS = [(a, b) for a, b in PAIRS if b != "monotone=" or not page.conflict_of("binomial", a, b)]
CELLS = [(response, (name,)) for response in RESPONSES for name in NAMES]
CELLS += [(response, pair) for response in list(RESPONSES)[1:] for pair in FOR_EVERY_RESPONSE]
CELLS += [("binomial", pair) for pair in PAIRS]
CELLS += [
    ("Cox", pair)
    for pair in PAIRS
    if pair not in FOR_EVERY_RESPONSE and {"s(x, shape=)", "correlation="}.isdisjoint(pair)
]


def fitted(response, names, rows=DATA, **more):
    column, options = RESPONSES[response]
    structures = [STRUCTURES[name] for name in names]
    curve = max((each.curve for each in structures), key=len)
    formula = f"{column} ~ z + {curve}" + "".join(each.term for each in structures)
    if column.startswith("Surv"):  # the copies of a row stay in its stratum, though not in its set
        formula = formula.replace("strata(set)", "strata(firm)")
    for each in structures:
        options = options | each.options
    if {"survey_weights=", "strata()"} <= set(names):  # a survey must sample whole sets
        options = options | {"cluster": "site"}
    if {"(1 | g)", "cluster="} <= set(names):  # the groups must lie within the clusters
        options = options | {"cluster": "g"}
    if "fit_path" in names:
        return gb.fit_path(formula, rows, **options, **more).at(0.02)
    return gb.fit(formula, rows, **options, **more)


def effects(fit, names, **options):
    if fit.family.has_baseline_hazard:
        return fit.tidy() if fit.family.causes else fit.effects(scale="ratio", **options)
    return fit.effects(scale="odds_ratio" if "strata()" in names else "difference", **options)


def assert_same_fit(fit, other, names):
    """Compare predictions, effects and their standard errors, as closely as a search settles."""
    assert_allclose(other.predict(DATA), fit.predict(DATA), rtol=2e-3, atol=2e-4)
    ours, theirs = (effects(each, names, data=UNCOUNTED).to_numpy()[:, :2] for each in (fit, other))
    assert_allclose(theirs, ours, rtol=5e-3, atol=2e-4)


def check_table(fit, names):
    if {"hidden=", "monotone="} & set(names):
        with pytest.raises(TypeError, match="a network does not offer"):
            gb.table({"fit": fit})
    else:
        assert "z" in str(gb.table({"fit": fit}))


def check_export(fit, names):
    if "strata()" in names and not fit.family.has_baseline_hazard:
        with pytest.raises(ValueError, match=r"strata\(set\)"):
            fit.to_sql("sqlite")
        return
    predicted = fit.predict(DATA)
    outcome = {"outcome": 2} if predicted.ndim > 1 else {}
    exported = run_sql(fit.to_sql("sqlite", **outcome), DATA, "sqlite")
    assert_allclose(exported, predicted[2] if outcome else predicted, rtol=1e-8)


def check_explanation(fit, eta):
    parts = fit.explain(DATA[:3]).to_numpy().reshape(*eta.shape, -1)
    assert_allclose(parts.sum(axis=-1), eta, atol=1e-8)


def check_saving(fit, names, path):
    fit.save(path)
    loaded = gb.load(path)
    check_explanation(loaded, fit.predict(DATA[:3], which="linear"))
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.predict(DATA), fit.predict(DATA), rtol=1e-12)
    expected = effects(fit, names)
    without_clusters = effects(loaded, names, data=DATA)
    has_uneven_units = fit.family.name == "weibull" and "survey_weights=" in names
    if {"cluster=", "correlation="} & set(names) or has_uneven_units:
        # A file has no clusters, so its degrees of freedom are cautious.
        assert_allclose(effects(loaded.with_data(DATA), names), expected, rtol=1e-6)
        without_clusters, expected = without_clusters.iloc[:, :2], expected.iloc[:, :2]
    assert_allclose(without_clusters, expected, rtol=1e-6)


def test_the_manual_shows_these_cells():
    assert list(RESPONSES) == list(page.RESPONSES)
    assert list(STRUCTURES) == list(page.STRUCTURES)


@pytest.mark.parametrize(
    ("response", "names"), CELLS, ids=[f"{each}: {' with '.join(names)}" for each, names in CELLS]
)
def test_a_cell_is_refused_by_the_table_or_has_every_follow_up(response, names, tmp_path):
    if conflict := page.conflict_of(response, *names):
        message = ".*".join(map(re.escape, re.split(r"\{\w+\}", conflict.reason)))
        with pytest.raises(conflict.error, match=message):
            fitted(response, names)
        return

    fit = fitted(response, names)
    assert fit.converged
    assert RESPONSES[response][0] in str(fit.summary())
    assert np.isfinite(fit.predict().to_numpy()).all()
    assert_allclose(fit.predict(DATA), fit.predict(), rtol=1e-8)
    n_finite_columns = 1 if "fit_path" in names else 2  # a penalised fit has no standard errors
    assert np.isfinite(effects(fit, names).to_numpy()[:, :n_finite_columns]).all()
    if fit.family.response_kind == "survival":
        risks = fit.effects("z", time=5, cause=1 if response == "competing causes" else None)
        assert np.isfinite(risks.to_numpy()[:, :n_finite_columns]).all()
    check_table(fit, names)
    check_saving(fit, names, tmp_path / "fit.gb")
    check_export(fit, names)
    assert_same_fit(fit, fitted(response, names, SHUFFLED), names)
    if not {"survey_weights=", "correlation="} & set(names):  # which take no freq_weights=
        counted = fitted(response, names, freq_weights="copies")
        assert_same_fit(counted, fitted(response, names, REPEATED), names)


@pytest.mark.parametrize("response", RESPONSES)
def test_partitions_are_refused_or_give_the_same_fit(response):
    partitions = dd.from_pandas(DATA, npartitions=3)
    in_memory = fitted(response, ["x + z"])
    with dask.config.set(scheduler="synchronous"):
        if in_memory.family.response_kind == "survival":
            with pytest.raises(ValueError, match="Dask frame"):
                fitted(response, ["x + z"], partitions)
            return
        assert str(fitted(response, ["x + z"], partitions).summary()) == str(in_memory.summary())
