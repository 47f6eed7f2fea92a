"""Random effects beside GPBoost, absorbed effects beside fixest, and the bias of mixed models.

Run ``python -m benchmarks.grouped [mixed] [large] [absorbed] [bias]``.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import glmnet_bridge as gb
from benchmarks import workloads
from benchmarks.error_rates import RESPONSES, row
from benchmarks.measure import machine, measure, measure_peer


def ours(formula, data, repeats=5, **options):
    def with_errors():
        found = gb.fit(formula, data, **options)
        return found, found.bse

    seconds, megabytes, (found, _) = measure(with_errors, repeats)
    print(f"ours: {seconds:.2f} s, {megabytes:.0f} MB, x0 {found.params['x0']:.5f}")
    return seconds


def theirs(name, seconds, x0, our_seconds):
    print(f"{name}: {seconds:.2f} s, x0 {x0:.5f}, {seconds / our_seconds:.1f} times ours")


def mixed():
    import gpboost

    formula, data = workloads.mixed()
    columns = np.column_stack([np.ones(len(data)), data.filter(like="x")])

    def peer():
        model = gpboost.GPModel(group_data=data[["a", "b"]], likelihood="bernoulli_logit")
        model.fit(y=data["y"], X=columns)
        return model.get_coef(std_err=True)

    own, (seconds, _, coefs) = ours(formula, data), measure_peer(peer)
    theirs("GPBoost", seconds, coefs.iloc[0, 1], own)


def large():
    ours(*workloads.mixed(1_000_000), repeats=1)


def absorbed():
    import pyfixest

    formula, data = workloads.absorbed()
    own = ours(formula, data, family="poisson", absorb=["a", "b"])
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder) / "rows.csv", index=False)
        printed = subprocess.check_output(["Rscript", Path(__file__).with_suffix(".R"), folder])
    theirs("fixest", *map(float, printed.split()), own)
    seconds, _, found = measure_peer(
        lambda: pyfixest.fepois(f"{formula} | a + b", data, vcov="iid")
    )
    theirs("pyfixest", seconds, found.coef()["x0"], own)


def clusters(rng, case, n_groups, size, sd):
    """`x` varies within groups and has a slope of 0.5, and `z` varies between them and has none."""
    g = np.repeat(np.arange(n_groups), size)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=len(g)), "z": rng.normal(size=n_groups)[g]})
    eta = 0.5 * data.x + sd * rng.normal(size=n_groups)[g]
    return data.assign(y=RESPONSES[case](rng, eta.to_numpy()))


def bias(repeats=20):
    """The mean estimates from 5,000 binary rows, where the sd is 2 and the slope 0.5."""
    row("rows in a group", "Laplace: sd", "slope", "15 nodes: sd", "slope")
    rng = np.random.default_rng(0)
    for size in (2, 5, 20):
        tables = [clusters(rng, "binomial", 5000 // size, size, 2.0) for _ in range(repeats)]
        means = []
        for nodes in (1, 15):
            fits = [gb.fit("y ~ x + (1 | g)", data, quadrature=nodes) for data in tables]
            found = [(each.variance_components["sd"].item(), each.params["x"]) for each in fits]
            means += [f"{mean:.2f}" for mean in np.mean(found, axis=0)]
        row(size, *means)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine())
    studies = {each.__name__: each for each in (mixed, large, absorbed, bias)}
    for name in sys.argv[1:] or studies:
        print(f"\n{name}")
        studies[name]()
