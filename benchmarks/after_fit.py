"""What follows a fit, in seconds and in that fit's own time: ``python -m benchmarks.after_fit``."""

import warnings

import numpy as np

import glmnet_bridge as gb
from benchmarks import workloads
from benchmarks.error_rates import row
from benchmarks.measure import machine, measure


def race(name, formula, data, calls, **options):
    def fresh():
        fit = gb.fit(formula, data, **options)
        fit.bse  # noqa: B018
        return fit

    seconds = measure(fresh, repeats=9).seconds
    row(name, "the fit", f"{seconds:.3f}", "")
    for label, call in calls.items():
        fits = [fresh() for _ in range(3 if seconds < 1 else 1)]  # so that none has a cache
        own = measure(lambda call=call, fits=fits: call(fits.pop()), len(fits)).seconds
        row("", label, f"{own:.3f}", f"{own / seconds:.1f}")


def main():
    effects = {"`effects()`": lambda fit: fit.effects()}
    others = {
        "`anova()`": lambda fit: fit.anova(),
        "`compare`, ten refits": lambda fit: gb.compare({"a": fit, "b": fit}, progress=False),
        "`validate`, ten samples": lambda fit: fit.validate(bootstrap=10, progress=False),
    }
    row("workload", "call", "seconds", "fits")
    race("`dense`, 200,000 rows", *workloads.dense(200_000), effects | others)
    for n, levels in ((200_000, 500), (200_000, 5_000), (1_000_000, 5_000)):
        race(f"{levels:,} levels, {n:,} rows", *workloads.factors(n, (levels,)), effects)
    formula, data = workloads.dense(50_000, 10)
    data["y"] = np.random.default_rng(0).integers(50, size=len(data))
    race("50 classes, 50,000 rows", formula, data, effects, family="multinomial")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # some rare levels are separated
    print(machine())
    main()
