"""Time and memory of mixed models with very many groups, or with a wide factor beside them.

python -m benchmarks.many_groups [case ...]

The case `probes` compares the iterative method for crossed groupings with the exact one, at a size
where both run.
"""

import sys
import time
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd

import glmnet_bridge as gb
from benchmarks.measure import machine, measure
from glmnet_bridge.linalg import crossed_iterative


def pupils(n_rows: int, n_schools: int, n_raters: int = 2, local: float = 0.0) -> pd.DataFrame:
    """Return pupils in four classes of each school, and raters who are crossed with the schools.

    A share `local` of the rows keep to the raters of their own district of twenty.
    """
    rng = np.random.default_rng(0)
    sizes = {"school": n_schools, "room": 4, "rater": n_raters, "area": 250}
    data = pd.DataFrame({name: rng.integers(size, size=n_rows) for name, size in sizes.items()})
    own_raters = (data.school // 20 * 20 + rng.integers(20, size=n_rows)) % n_raters
    data["rater"] = data.rater.where(rng.random(n_rows) >= local, own_raters)
    data["x"] = rng.normal(size=n_rows)
    of_classes = rng.normal(0, 0.5, (n_schools, 4))[data.school, data.room]
    of_raters = rng.normal(0, 0.5, n_raters)[data.rater]
    eta = 0.5 * data.x + rng.normal(0, 0.7, n_schools)[data.school]
    eta += of_classes if n_raters == 2 else of_raters
    data = data.assign(y=eta + rng.normal(size=n_rows), passed=eta > rng.logistic(size=n_rows))
    latent = eta + rng.logistic(size=n_rows)
    return data.assign(
        grade=pd.qcut(latent, 11, labels=False),
        percentile=pd.qcut(latent, 100, labels=False),
        precise=eta + rng.normal(0, 0.05, n_rows),
    )


NESTED = "x + (1 | school/room)"
CROSSED = "x + (1 | school) + (1 | rater)"
WIDE = "x + C(area)"
#: The sizes for `pupils`, the formula, and any absorbed grouping.
CASES = {
    "nested": ((2_000_000, 100_000), f"y ~ {NESTED}", None),
    "nested_binary": ((2_000_000, 100_000), f"passed ~ {NESTED}", None),
    "crossed": ((400_000, 20_000, 20_000), f"y ~ {CROSSED}", None),
    "crossed_binary": ((400_000, 20_000, 20_000), f"passed ~ {CROSSED}", None),
    "factor": ((1_000_000, 50_000), f"y ~ {WIDE} + (1 | school)", None),
    "factor_binary": ((1_000_000, 10_000), f"passed ~ {WIDE} + (1 | school)", None),
    "factor_absorbed": ((1_000_000, 50_000), f"y ~ {WIDE}", "school"),
    "ordinal": ((300_000, 12_000), "grade ~ x + (1 | school)", None),
    "ordinal_fine": ((300_000, 12_000), "percentile ~ x + (1 | school)", None),
    "ordinal_absorbed": ((300_000, 12_000), "grade ~ x", "school"),
}
FAMILIES = {
    "y": "gaussian",
    "precise": "gaussian",
    "passed": "binomial",
    "grade": "ordinal",
    "percentile": "ordinal",
}


def fit(formula: str, data: pd.DataFrame, absorb: str | None = None) -> gb.Results:
    family = FAMILIES[formula.split()[0]]
    results = gb.fit(formula, data, family=family, absorb=absorb)
    assert results.converged
    assert np.isfinite(results.bse).all()
    return results


def scale(name: str) -> None:
    sizes, formula, absorb = CASES[name]
    call = partial(fit, formula, pupils(*sizes), absorb)
    start = time.process_time()
    found = measure(call, repeats=1)
    print(
        f"{name}: {found.seconds:.1f} s ({time.process_time() - start:.1f} s of processor time), "
        f"{found.megabytes:.0f} MB, slope {found.answer.params['x']:.3f}"
    )


def rms(values: pd.Series) -> float:
    return float(np.sqrt(np.mean(values**2)))


def probes() -> None:
    for local in (0.0, 0.9):
        data = pupils(30_000, 1_500, 1_500, local)
        for response in ("y", "passed", "precise"):
            exact = fit(f"{response} ~ {CROSSED}", data)
            with mock.patch.object(crossed_iterative, "MOST_DENSE_COLUMNS", 0):
                probed = fit(f"{response} ~ {CROSSED}", data)
            sds, probed_sds = (each.variance_components for each in (exact, probed))
            sd_errors = (sds["conf_high"] - sds["conf_low"]) / (2 * 1.96)
            errors, probed_errors = (
                pd.concat(each.random_effects.values())["std_error"] for each in (exact, probed)
            )
            of_means, probed_of_means = (
                each.get_prediction(data[:1000]).summary_frame()["mean_se"]
                for each in (exact, probed)
            )
            print(
                f"{response}, {local:.0%} local: in standard errors, coefficients move by "
                f"{((probed.params - exact.params) / exact.bse).abs().max():.4f} and sds by "
                f"{((probed_sds['sd'] - sds['sd']) / sd_errors).abs().max():.3f}; bse "
                f"by {(probed.bse / exact.bse - 1).abs().max():.2%}, the effects' by "
                f"{rms(probed_errors / errors - 1):.2%} and the predictions' by "
                f"{rms(probed_of_means / of_means - 1):.2%} (rms), and the log-likelihood by "
                f"{probed.llf - exact.llf:.2f}"
            )


if __name__ == "__main__":
    print(machine())
    for case in sys.argv[1:] or [*CASES, "probes"]:
        probes() if case == "probes" else scale(case)
