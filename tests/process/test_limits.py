"""What is too large is refused before the work, with its limit."""

import errno
import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb
from glmnet_bridge.formula.syntax.plan import make_plan

N = 12_000
NAMES = [f"x{j}" for j in range(30)]
SUM, PRODUCT = " + ".join(NAMES), " * ".join(NAMES)
ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 30)), columns=NAMES)
KNOTS = np.linspace(-2, 2, 20_000)
LABELLED = ROWS.assign(y=np.arange(N) % 2, k=np.arange(N) % 1000, id=np.arange(N), f=10**9)
TENSOR = "te(cr(x0, df=30), cr(x1, df=30), cr(x2, df=30)"


def refused_cheaply(call, limit):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=rf"limit (of|is) {limit:,}\b"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("fit", "formula", "limit"),
    [
        (gb.fit, f"y ~ {PRODUCT}", 10_000),
        (gb.fit_path, f"y ~ {PRODUCT}", 200_000),
        (gb.fit, f"y ~ {PRODUCT} - x0", 200_000),
        (gb.fit, f"y ~ ({SUM})**15", 10_000),
        (gb.fit_path, "y ~ .**9", 200_000),
        (gb.fit, "y ~ .:.:.:.", 10_000),
        (gb.fit, f"y ~ {TENSOR})", 10_000),
        (gb.fit, f"y ~ {TENSOR}, constraints='center')", 10_000),
        (gb.fit_path, f"y ~ {TENSOR})", 2**28),
        (gb.fit, "y ~ bs(x0, df=11000)", 10_000),
        (gb.fit, "y ~ bs(x0, degree=11000)", 10_000),
        (gb.fit, "y ~ cc(x0, knots=KNOTS)", 10_000),
        (gb.fit_path, "y ~ bs(x0, knots=KNOTS)", 2**28),
        (gb.fit, "y ~ bs(x0, df=6000) + cr(x1, 6000)", 10_000),
        (gb.fit, "y ~ bs(x0, df=2000):C(k)", 10_000),
        (gb.fit, "y ~ C(k, Poly)", 162),
        (gb.fit, "y ~ C(id % 6000, Helmert)", 5_000),
    ],
)
def test_a_formula_that_is_too_wide(fit, formula, limit):
    refused_cheaply(lambda: fit(formula, LABELLED), limit)


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        (lambda: gb.fit("y ~ C(id % 4000)", LABELLED, hidden=10**4), 5_000_000),
        (lambda: gb.fit("k ~ .", LABELLED, family="multinomial", hidden=2), 10_000),
        (lambda: gb.fit_path("k ~ C(id)", LABELLED, family="multinomial"), 10_000_000),
        (lambda: gb.fit("id ~ x0", LABELLED, family="multinomial"), 1_000),
        (lambda: gb.fit("y ~ x0", LABELLED, hidden=2, restarts=10**9), 100_000),
        (lambda: gb.fit("y ~ x0", LABELLED).nonlinearity_test(units=10**7), 10_000),
        (lambda: gb.fit("y ~ x0", LABELLED).effect_curve("x0", points=10**9), 1_000_000),
    ],
)
def test_other_sizes(call, limit):
    refused_cheaply(call, limit)


def test_more_folds_than_a_table_of_frequencies_can_be_shared_among():
    fit = gb.fit("y ~ x0", LABELLED, freq_weights="f")
    refused_cheaply(lambda: gb.compare({"a": fit, "b": fit}, folds=10**8), 2**28 // N)


@pytest.mark.parametrize(
    ("right", "count"),
    [
        ("x0 * x1 * x2 * x3", 15),
        (" * ".join(["(x0 + x1 + x2)"] * 20), 7),
        ("(x0 + x1 + x0:x1 + x2)**40", 7),
        ("(x0 + x1):(x2 + x3 + x4)", 6),
        ("(x0 + x1) / (x2 + x3) * x4", 9),
        (f"({SUM})**2", 30 + 435),
    ],
)
def test_terms_are_counted_exactly_at_the_limit(right, count):
    arguments = f"y ~ {right} - 1", ("y", *NAMES), ()
    assert len(make_plan(*arguments, count).terms) == count
    with pytest.raises(gb.FormulaError, match=f"limit of {count - 1}"):
        make_plan(*arguments, count - 1)


def test_terms_that_are_removed_again_do_not_count():
    assert len(make_plan("y ~ .**3 - .**2 + .", ("y", *NAMES[:6]), (), 30).terms) == 1 + 6 + 20


def test_a_path_may_have_a_wider_tensor_than_a_glm():
    formula = "y ~ te(bs(x0, 101), bs(x1, 101))"
    path = gb.fit_path(formula, LABELLED.head(150), lambdas=10)
    assert path.params.shape[1] == 1 + 101**2


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failed_save_names_the_users_file(tmp_path, monkeypatch, step):
    def refuse(source, *_):
        raise OSError(errno.EACCES, "Permission denied", source)

    fit, target = gb.fit("y ~ x0", LABELLED), tmp_path / "model.gb"
    monkeypatch.setattr(os, step, refuse)
    with pytest.raises(PermissionError) as caught:
        fit.save(target)
    assert str(caught.value) == f"[Errno 13] Permission denied: '{target}'"
    assert not list(tmp_path.iterdir())
