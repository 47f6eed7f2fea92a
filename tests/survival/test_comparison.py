"""Comparisons of models for a time to an event."""

import numpy as np
import pytest

import glmnet_bridge as gb


@pytest.mark.parametrize("family", ["cox", "weibull", "lognormal"])
def test_a_comparison_never_takes_the_event_flag_for_the_response(family):
    rng = np.random.default_rng(0)
    rows = {"t": rng.exponential(size=80), "e": rng.random(80) < 0.7, "x": rng.normal(size=80)}
    formulas = {"none": "Surv(t, e) ~ I(x**2)", "x": "Surv(t, e) ~ x"}
    comparison = gb.compare({k: gb.fit(v, rows, family=family) for k, v in formulas.items()})
    of_means = comparison.table[["calibration_slope", "observed_expected", "auc", "gini"]]
    assert of_means.isna().all(axis=None)
    for plot in (gb.plots.calibration, gb.plots.lift, gb.plots.lorenz, gb.plots.roc):
        with pytest.raises(ValueError, match="a censored time"):
            plot(comparison)
