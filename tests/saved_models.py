"""One fit of each kind. Run this file to save them as tests/saved/RELEASE, with what they give.

Every later release must open those files, so never run it again for a release that has shipped.
With the argument "schema", it only records the present layout, in tests/saved/schema.json.
"""

import json
import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from inference_cases import DATA, NEW, SEPARATED

import glmnet_bridge as gb
from glmnet_bridge.loading import MODEL

FOLDER = Path(__file__).parent / "saved"
ROWS, NEW_ROWS = (
    each.assign(day=pd.Timestamp("2024-03-01") + pd.to_timedelta(each["t"] * 10, "D"))
    for each in (DATA, NEW.assign(x=[-1, 0.5, 1], twice=[-2, 1, 2], z=[1.5, 2, 2.5], f=[1, 2, 3]))
)
GAPS = ROWS.assign(x=ROWS.x.where(ROWS.index % 7 > 0), g=ROWS.g.where(ROWS.index % 5 > 0))
VISITS = ROWS.assign(subject=np.arange(len(ROWS)) // 3, visit=np.arange(len(ROWS)) % 3)
IMAGES = np.sin(np.arange(4 * 144).reshape(4, 12, 12) ** 1.5)


def halve(x):
    return x / 2


def squared_error(y, mean):
    return (y - mean) ** 2


FUNCTIONS = {"halve": halve, "family.deviance": squared_error, "family.variance": np.ones_like}


def images():
    x = gb.nn.Input(12, 12, 1)
    layers = gb.nn.Convolution(2, 3), gb.nn.BatchNorm(), gb.nn.Activation("relu"), gb.nn.MaxPool(2)
    graph = gb.nn.Graph.chain(x, *layers, gb.nn.Flatten(), gb.nn.Dense(4))
    labels = ["ab", "ba", "aa", "bb"] * 10
    return gb.fit_images(np.tile(IMAGES, (10, 1, 1)), labels, network=graph, epochs=3)


def path(formula, **arguments):
    return gb.fit_path(formula, ROWS, folds=3, n_lambdas=8, **arguments)


IMPUTATIONS = [ROWS, ROWS.assign(x=ROWS.x.where(ROWS.z > 1.5, 0.0))]
MAKERS = {
    "glm": lambda: gb.fit("yes ~ bs(x, df=4) + C(g, Sum) * scale(z) + np.log(t)", ROWS),
    "glm_clustered": lambda: gb.fit(
        "amount ~ g + cr(z, df=3, constraints='center') + day",
        ROWS,
        family="gamma",
        link="log",
        weights="w",
        cluster="id",
        cov_type="HC1",
    ),
    "glm_negative_binomial": lambda: gb.fit(
        "count ~ x + twice + pd.cut(z, [0, 2, 4])", ROWS, family="negative_binomial", exposure="t"
    ),
    "glm_separated": lambda: gb.fit("yes ~ g + x", SEPARATED, freq_weights="f", cov_type="HC3"),
    "glm_firth": lambda: gb.fit("wins + losses ~ g + offset(x)", ROWS, firth=True),
    "glm_custom": lambda: gb.fit(
        "level ~ halve(x)", ROWS, family=gb.families.Custom(squared_error, np.ones_like)
    ),
    "additive": lambda: gb.fit(
        "level ~ g + s(x, by=g, k=4) + s(z, shape='convex') + ns(t, 2):poly(z, 2)",
        ROWS,
        family="gaussian",
        cluster="id",
        cov_type="HC1",
    ),
    "mixed": lambda: gb.fit("level ~ x + (x | g) + (1 | I(z > 2))", ROWS, family="gaussian"),
    "mixed_multinomial": lambda: gb.fit("g ~ x + (1 | I(z > 2))", ROWS, family="multinomial"),
    "mixed_network": lambda: gb.fit("yes ~ x + (1 | g)", ROWS, hidden=2, penalty=1),
    "absorbed": lambda: gb.fit("count ~ x", ROWS, family="poisson", absorb="g", cov_type="HC1"),
    "absorbed_multinomial": lambda: gb.fit("g ~ x", ROWS, family="multinomial", absorb="f"),
    "repeated_measures": lambda: gb.fit(
        "level ~ x + g", VISITS, family="gaussian", correlation="unstructured(visit | subject)"
    ),
    "estimating_equations": lambda: gb.fit("yes ~ x", VISITS, correlation="ar1(visit | subject)"),
    "conditional": lambda: gb.fit("yes ~ x + z + strata(g)", ROWS),
    "cox": lambda: gb.fit("Surv(t, yes) ~ x + s(z, k=4) + strata(g)", ROWS, cluster="id"),
    "weibull": lambda: gb.fit("Surv(t, yes) ~ x + g", ROWS, family="weibull"),
    "cox_causes": lambda: gb.fit("Surv(t, f) ~ x + z", ROWS.astype({"f": "category"})),
    "cox_frailty": lambda: gb.fit("Surv(t, yes) ~ x + (1 | g)", ROWS),
    "cox_network": lambda: gb.fit("Surv(t, yes) ~ x + z", ROWS, hidden=2, penalty=1),
    "ordinal": lambda: gb.fit("f ~ s(x, k=4) + band(z, 2)", ROWS, family="ordinal"),
    "inflated": lambda: gb.fit("count ~ x", ROWS, family="negative_binomial", zero="~ z"),
    "hurdle": lambda: gb.fit("count ~ lump(g, min_count=19)", ROWS, family="poisson", hurdle="~ x"),
    "dispersion": lambda: gb.fit("level ~ x", ROWS, family="gaussian", dispersion="~ z"),
    "beta_binomial": lambda: gb.fit("wins + losses ~ x", ROWS, family="beta_binomial"),
    "tweedie": lambda: gb.fit(
        "I(amount * yes) ~ x", ROWS, family=gb.families.Tweedie(power="auto")
    ),
    "survey": lambda: gb.fit("yes ~ x", ROWS, survey_weights="w", survey_strata="g", cluster="id"),
    "counts": lambda: gb.fit("wins + losses + count ~ x", ROWS, family="multinomial"),
    "filled": lambda: gb.fit("yes ~ x + g", GAPS, missing="level"),
    "distilled": lambda: fit_of("network_multinomial").distil(),
    "multinomial": lambda: gb.fit(
        "g ~ x + z", ROWS, family="multinomial", cluster="id", cov_type="HC1"
    ),
    "network": lambda: gb.fit("level ~ x + z + g", ROWS, family="gaussian", hidden=2),
    "network_clustered": lambda: gb.fit(
        "yes ~ x + z", ROWS, hidden=2, penalty=1, cluster="id", cov_type="HC1"
    ),
    "network_bootstrap": lambda: gb.fit(
        "count ~ x + z", ROWS, family="tweedie", hidden=(2, 2), penalty=1, method="adam", maxiter=5
    ).bootstrap(2),
    "network_multinomial": lambda: gb.fit("g ~ x", ROWS, family="multinomial", hidden=2, penalty=1),
    "network_monotone": lambda: gb.fit(
        "yes ~ x + band(z, 2)",
        ROWS,
        hidden=2,
        penalty=1,
        monotone=dict.fromkeys("xz", "increasing"),
    ),
    "mini_batches": lambda: gb.fit("yes ~ x", ROWS, method="sgd", batch_size=len(ROWS) // 2),
    "network_auto": lambda: gb.fit("level ~ x + z + g", ROWS, family="gaussian", hidden="auto"),
    "path": lambda: path("amount ~ x + z + g", family="gamma", link="log", penalty_factor={"z": 2}),
    "penalised": lambda: path("yes ~ x + z + g").at("min"),
    "penalised_multinomial": lambda: path("g ~ x + z", family="multinomial").at(0.01),
    "pooled": lambda: gb.pool(gb.fit("yes ~ x + g", table) for table in IMPUTATIONS),
    "product": lambda: gb.product(
        gb.fit("count ~ x + g", ROWS, family="poisson", exposure="t"),
        gb.fit("amount ~ g", ROWS, family="gamma", link="log"),
        response="amount",
    ),
    "score": lambda: gb.fit("yes ~ 0 + offset(x)", ROWS),
    "images": images,
    "comparison": lambda: gb.compare({"x": gb.fit("yes ~ x", ROWS), (2, "z"): fit_of("penalised")}),
    "mcculloch_pitts": lambda: gb.classic.McCullochPitts(
        "yes ~ I(x > 0) + I(z > 2.2)", ROWS, threshold=1, inhibitory="I(z > 2.2)"
    ).fit(),
    "perceptron": lambda: gb.classic.Perceptron("yes ~ x + g", ROWS).fit(maxiter=5),
    "circuit": lambda: gb.classic.Circuit(
        [gb.classic.Perceptron.from_weights(f, [-2, -2], 3) for f in ("m ~ x + z", "n ~ m + x")]
    ),
    "sigmoid_neuron": lambda: gb.classic.SigmoidNeuron("yes ~ x + g", ROWS).fit(),
    "kernel_mean": lambda: gb.classic.KernelMeanClassifier("yes ~ x + z", ROWS).fit(),
}


@cache
def fit_of(name):
    with warnings.catch_warnings():
        for category in (gb.AliasingWarning, gb.SeparationWarning, gb.ConvergenceWarning):
            warnings.simplefilter("ignore", category)
        return MAKERS[name]()


def rows_of(name):
    if name in ("repeated_measures", "estimating_equations"):
        return VISITS
    if name == "product":
        return [ROWS, ROWS]
    return {"glm_separated": SEPARATED, "filled": GAPS, "pooled": IMPUTATIONS}.get(name, ROWS)


def answers(results):
    """Return the summary, and the numbers that the results give without their rows."""
    summary = results.summary().as_text()
    if isinstance(results, gb.PathResults):
        at_one = answers(results.at("min"))
        return at_one | {"summary": summary + "\n" + at_one["summary"]}
    if isinstance(results, gb.Comparison):
        numbers = [results.table.select_dtypes(float), results.fold_deviances]
        return {"summary": summary, "numbers": _flat(numbers)}
    if isinstance(results, gb.classic.Circuit):
        return {"summary": summary, "numbers": np.ravel(results.predict(NEW_ROWS)).tolist()}
    new = IMAGES if isinstance(results, gb.ImageResults) else NEW_ROWS
    numbers = [results.predict(new, "mean"), getattr(results, "bse", [])]
    return {"summary": summary, "numbers": _flat(numbers)}


def _flat(tables):
    return np.concatenate([np.ravel(table) for table in tables]).tolist()


def save_release():
    folder = FOLDER / gb.__version__
    folder.mkdir(parents=True, exist_ok=True)
    for name in MAKERS:
        fit_of(name).save(folder / f"{name}.gb")
    (folder / "schema.json").write_text(json.dumps(MODEL.describe(), indent=1) + "\n")
    expected = {name: answers(fit_of(name)) for name in MAKERS}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    (FOLDER / "schema.json").write_text(json.dumps(MODEL.describe(), indent=1) + "\n")
    if sys.argv[1:] != ["schema"]:
        save_release()
