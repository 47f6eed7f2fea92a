"""Networks at their defaults, beside scikit-learn and the GLM.

python -m benchmarks.networks [nonlinear small real]

"real" reads data sets from R's MASS package, so needs Rscript.
"""

import argparse
import io
import subprocess
import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import patsy
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import glmnet_bridge as gb
from benchmarks import workloads
from benchmarks.measure import machine


def spread(values: list[float], digits: int) -> str:
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def nonlinear(seeds: int = 3) -> None:
    formula, data = workloads.nonlinear()
    _, fresh = workloads.nonlinear(seed=1)
    x, fresh_x = (rows.filter(like="x").to_numpy() for rows in (data, fresh))

    def ours(seed: int):
        fit = gb.fit(formula, data, hidden=16, seed=seed, progress=False)
        return lambda: fit.predict(fresh)

    def theirs(seed: int, threads: int | None = None):
        with threadpool_limits(threads):
            fit = MLPClassifier((16,), activation="tanh", solver="lbfgs", random_state=seed)
            fit.fit(x, data.y)
        return lambda: fit.predict_proba(fresh_x)[:, 1]

    fitters = {
        "glmnet_bridge": ours,
        "scikit-learn": theirs,
        "scikit-learn, one thread": lambda seed: theirs(seed, 1),
    }
    found: dict[str, list[tuple[float, float]]] = {name: [] for name in fitters}
    for seed in range(seeds):
        for name, fitter in fitters.items():
            start = time.perf_counter()
            predict = fitter(seed)
            seconds = time.perf_counter() - start
            found[name].append((seconds, gb.families.Binomial().kl(fresh.truth, predict()).mean()))
    for name, runs in found.items():
        seconds, kl = zip(*runs, strict=True)
        print(f"| {name} | {spread(seconds, 2)} | {spread(kl, 5)} |")


def small(seeds: int = 5) -> None:
    for name, make in {"small": workloads.small, "nonlinear": _small_nonlinear}.items():
        seconds = []
        for seed in range(seeds):
            formula, data = make(seed)
            start = time.perf_counter()
            gb.fit(formula, data, hidden=8, progress=False)
            seconds.append(time.perf_counter() - start)
        print(f"| {name}, 1,000 rows | {spread(seconds, 2)} |")


def _small_nonlinear(seed: int) -> tuple[str, pd.DataFrame]:
    return workloads.nonlinear(1_000, seed=seed)


def _mass(expression: str) -> pd.DataFrame:
    script = f"library(MASS); write.csv({expression}, row.names = FALSE)"
    return pd.read_csv(io.BytesIO(subprocess.check_output(["Rscript", "-e", script])))


def _real_cases() -> Iterator[tuple[str, str, str, pd.DataFrame]]:
    """Yield a name, a family, the terms, and data whose response is `y`."""
    sources = {
        "birthwt": ("binomial", "low", _mass("transform(birthwt[-10], race = letters[race])")),
        "Pima": ("binomial", "type", _mass("rbind(Pima.tr, Pima.te)")),
        "diabetes": ("gaussian", "target", load_diabetes(as_frame=True).frame),
        "mcycle": ("gaussian", "accel", _mass("mcycle")),
        "Boston": ("gaussian", "medv", _mass("subset(Boston, select = -black)")),
        "GAGurine": ("gaussian", "GAG", _mass("GAGurine")),
    }
    for name, (family, response, data) in sources.items():
        y = data.pop(response)
        y = (y == y.max()).astype(int) if family == "binomial" else y
        yield name, family, " + ".join(data.columns), data.assign(y=y)


def _default_mlp(family: str, terms: str, data: pd.DataFrame, held: np.ndarray) -> np.ndarray:
    x, y = np.asarray(patsy.dmatrix(terms, data))[:, 1:], data.y[~held]
    if family == "binomial":
        fit = make_pipeline(StandardScaler(), MLPClassifier(random_state=0)).fit(x[~held], y)
        return fit.predict_proba(x[held])[:, 1]
    fit = make_pipeline(StandardScaler(), MLPRegressor(random_state=0))
    return y.mean() + y.std() * fit.fit(x[~held], (y - y.mean()) / y.std()).predict(x[held])


def real(repeats: int = 3, n_folds: int = 5) -> None:
    for name, family, terms, data in _real_cases():
        totals = np.zeros(3)
        for repeat in range(repeats):
            folds = np.random.default_rng(repeat).permutation(len(data)) % n_folds
            for held in (folds == fold for fold in range(n_folds)):
                fit = gb.fit(f"y ~ {terms}", data[~held], family=family, hidden=8, progress=False)
                means = [each.predict(data[held]) for each in (fit.glm, fit)]
                means.append(_default_mlp(family, terms, data, held))
                totals += [fit.family.unit_deviance(data.y[held], mean).sum() for mean in means]
        glm, ours, theirs = totals / (repeats * len(data))
        print(f"| {name} | {len(data)} | {glm:.4g} | {ours / glm:.3f} | {theirs / glm:.3f} |")


def main() -> None:
    parts = {part.__name__: part for part in (nonlinear, small, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(machine())
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
