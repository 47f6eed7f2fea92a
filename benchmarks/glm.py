"""Race GLM fitters in turn, and check that their answers agree.

python -m benchmarks.glm [dense factors small variants ...] [--peers glum ...]

Our time runs from the frame and formula to the standard errors. glum and scikit-learn compute no
standard errors, and run at their default tolerances. Each gets the faster of one thread or all.
"""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor, TweedieDistribution
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import glmnet_bridge as gb
from benchmarks import workloads
from benchmarks.measure import Measured, machine, measure, measure_peer
from benchmarks.variants import CASES, Case

Means = Callable[[pd.DataFrame], np.ndarray]
AGREEMENT = 0.01  # root mean square relative difference of the fitted means


def ours(case: Case) -> Means:
    link = "logit" if case.family == "binomial" else "log"
    result = gb.fit(case.formula, case.data, family=case.family, link=link, weights=case.weights)
    assert result.converged
    assert np.isfinite(result.bse).all()
    return result.predict


def _predictors(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the columns as a peer without formulas wants them."""
    columns = rows[[name for name in rows if name[0] in "xf"]]
    text = [name for name in columns if name[0] == "f" and columns[name].dtype != "category"]
    return columns.astype(dict.fromkeys(text, "category")) if text else columns


def glum(case: Case) -> Means:
    family = TweedieDistribution(1.5) if case.family == "tweedie" else case.family
    rows = case.data.dropna() if case.data.x0.hasnans else case.data
    weights = None if case.weights is None else rows[case.weights]
    if case.has_interactions:
        model = GeneralizedLinearRegressor(family=family, formula=case.formula, drop_first=True)
        return model.fit(rows).predict
    model = GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True)
    model.fit(_predictors(rows), rows.y, sample_weight=weights)
    return lambda new: model.predict(_predictors(new))


def scikit_learn(case: Case) -> Means:
    steps = [LogisticRegression(C=np.inf, solver="newton-cholesky")]
    if "f0" in case.data:
        factors = OneHotEncoder(drop="first"), make_column_selector(dtype_include="category")
        steps.insert(0, make_column_transformer(factors, remainder="passthrough"))
    model = make_pipeline(*steps).fit(_predictors(case.data), case.data.y)
    return lambda new: model.predict_proba(_predictors(new))[:, 1]


def statsmodels(case: Case) -> Means:
    result = sm.GLM.from_formula(case.formula, case.data, family=sm.families.Binomial()).fit()
    assert np.isfinite(result.bse).all()
    return result.predict


PEERS = {"glum": glum, "scikit-learn": scikit_learn, "statsmodels": statsmodels}
# statsmodels keeps a dozen copies of the dense design, which for `factors` is 4 GB each.
RIVALS = {"dense": list(PEERS), "factors": ["glum", "scikit-learn"]}


def report(name: str, fitter: str, theirs: Measured, mine: Measured, rows: pd.DataFrame) -> None:
    ratios = np.asarray(theirs.answer(rows)) / np.asarray(mine.answer(rows))
    gap = np.sqrt(np.mean((ratios - 1) ** 2))
    print(
        f"{name:<13}{fitter:<15}{theirs.seconds:>9.3f}{theirs.seconds / mine.seconds:>9.1f}"
        f"{theirs.megabytes:>9.0f}{gap:>12.1e}",
        flush=True,
    )
    if not gap < AGREEMENT:
        raise SystemExit(f"{fitter} disagrees on {name}.")


def race(name: str, peers: list[str]) -> None:
    case = CASES[name]()
    rows = case.data.head(20_000).dropna()
    mine = measure(lambda: ours(case), repeats=9)
    report(name, "glmnet_bridge", mine, mine, rows)
    for peer in RIVALS.get(name, ["glum"]):
        if peer in peers:
            report(name, peer, measure_peer(lambda fit=PEERS[peer]: fit(case)), mine, rows)


def race_small() -> None:
    """Time one formula on 100 frames, from the formula to the standard errors."""
    cases = [Case(*workloads.small(seed)) for seed in range(100)]

    def fit_all(fit: Callable[[Case], object]) -> Means:
        for case in cases:
            result = fit(case)
            result.bse  # noqa: B018
        return result.predict

    def theirs(case: Case) -> object:
        return sm.GLM.from_formula(case.formula, case.data, family=sm.families.Binomial()).fit()

    def ours(case: Case) -> object:
        return gb.fit(case.formula, case.data)

    # A shared machine's speed drifts, so the two take turns, and the middle ratio's turn is shown.
    turns = [
        (measure(lambda: fit_all(ours)), measure_peer(lambda: fit_all(theirs), repeats=1))
        for _ in range(7)
    ]
    turns.sort(key=lambda turn: turn[1].seconds / turn[0].seconds)
    mine, peer = turns[len(turns) // 2]
    report("small x 100", "glmnet_bridge", mine, mine, cases[0].data)
    report("small x 100", "statsmodels", peer, mine, cases[0].data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["dense", "factors", "small"])
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    arguments = parser.parse_args()
    print(machine())
    print(
        f"{'workload':<13}{'fitter':<15}{'seconds':>9}{'x ours':>9}{'peak MB':>9}{'difference':>12}"
    )
    for asked in arguments.cases:
        for name in list(CASES)[2:] if asked == "variants" else [asked]:
            race_small() if name == "small" else race(name, arguments.peers)


if __name__ == "__main__":
    main()
