"""Networks whose penalty is chosen from the data, and the formulas distilled from them"""

from functools import partial

import pandas as pd

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects
from benchmarks.coverage import CASES, CURVE, FORMULA

N_ROWS = 200
IDLE = [f"idle{number}" for number in range(5)]


def drawn(case, rng):
    return case.draw(rng.integers(2**32))


def network(case, rows):
    return gb.fit(FORMULA, rows, family=case.family, hidden=4, progress=False)


def average_effects(case, rows):
    truth = case.effects(rows)
    effects = network(case, rows).effects().loc[truth.index]
    return covers(effects["conf_low"], effects["conf_high"], truth)


def curve(case, rows):
    truth = [case.mean(rows.assign(bend=value)).mean() for value in CURVE]
    table = network(case, rows).effect_curve("bend", CURVE)
    return covers(table["conf_low"], table["conf_high"], truth)


def with_idle_variables(rng):
    rows = pd.DataFrame(rng.normal(size=(N_ROWS, 1 + len(IDLE))), columns=["x", *IDLE])
    return rows.assign(y=rng.normal(rows["x"]))


def idle_terms_kept(rng):
    """Return a distilled formula that kept variables of no effect, their names, and other rows."""
    while True:
        rows = with_idle_variables(rng)
        if gb.fit("y ~ .", rows, family="gaussian").pvalues[IDLE].min() > 0.05:
            continue  # the search would keep none, and takes far longer to say so
        fit = gb.fit("y ~ .", rows, family="gaussian", hidden=1, penalty=1, restarts=1)
        distilled = fit.distil(0, progress=False)
        if kept := [name for name in IDLE if name in distilled.params]:
            return distilled.formula, kept, with_idle_variables(rng)


def on_other_rows(sample):
    formula, kept, other_rows = sample
    return rejects(gb.fit(formula, other_rows, family="gaussian").pvalues[kept]).mean()


DESIGNS = [
    *(
        Design(
            f"Network, hidden=4, {CASES[name].family}, 500 rows, {truth}: {quantity}",
            Measure.COVERAGE,
            partial(drawn, CASES[name]),
            partial(interval, CASES[name]),
            runs=100,
        )
        for name, truth in [("straight", "no bend"), ("bent", "a bend")]
        for quantity, interval in [("average effects", average_effects), ("a curve", curve)]
    ),
    Design(
        f"Distilled formula, {N_ROWS} rows, fitted to other rows: a useless term that it kept",
        Measure.SIZE,
        idle_terms_kept,
        on_other_rows,
        runs=200,
    ),
]
