"""Crossed factors give patsy's columns, from about as many slots as they have columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glmnet_bridge as gb


def factors(*sizes, n=400):
    rng = np.random.default_rng(3)
    columns = {f"f{j}": rng.integers(size, size=n).astype(str) for j, size in enumerate(sizes)}
    numbers = {"x": rng.normal(size=n), "k": rng.integers(100, 128, n).astype(np.int8)}
    return pd.DataFrame(columns | numbers | {"y": rng.integers(2, size=n)})


def coded(count, contrast):
    return " + ".join(f"C(f{j}, {contrast})" for j in range(count))


@pytest.mark.parametrize(
    ("sizes", "order", "contrast"),
    [
        ([2] * 10, 10, "Treatment"),
        ([2] * 12, 4, "Treatment"),
        ([3] * 6, 6, "Treatment"),
        ([2] * 8, 8, "Sum"),
        ([2] * 8, 8, "Helmert"),
        ([30, 2, 2, 2, 2], 5, "Treatment"),
        ([30, 2, 2, 2, 2], 5, "Sum"),
        ([3] * 7, 7, "Sum"),
    ],
)
def test_slots_are_about_as_many_as_columns(build, sizes, order, contrast):
    design = build(f"y ~ ({coded(len(sizes), contrast)})**{order}", factors(*sizes)).design
    assert design.slots.n_slots < 1.4 * design.n_columns


def test_crossed_flags_are_bytes_and_main_effects_stay_coded(build):
    design = build("y ~ f0 * f1 * f2", factors(2, 2, 2)).design
    assert [block.n_cells for block in design.coded] == [2, 2, 2]
    assert [column.values.itemsize for column in design.dense[1:]] == [1, 1, 1, 1]


@pytest.mark.parametrize("contrast", ["Treatment", "Treatment(1)", "Sum", "Helmert", "Poly"])
@pytest.mark.parametrize(
    "terms",
    ["({})**5", "({})**2 * x", "0 + ({})**3", "k:({})", "({0}):({0})", "({})**2 * f5 * bs(z, 3)"],
)
def test_columns_are_patsys(build, contrast, terms):
    data = factors(2, 3, 3, 3, 3, 5).assign(z=np.linspace(0, 1, 400))
    data.loc[::7, "x"] = np.nan
    right = terms.format(coded(5, contrast))
    frame, expected = build(f"y ~ {right}", data), patsy.dmatrix(right, data.astype({"k": float}))
    assert list(frame.spec.column_names) == expected.design_info.column_names
    assert_allclose(frame.design.to_dense(), expected, atol=1e-12)


def test_a_model_saved_with_a_code_for_every_cell_still_knows_its_rows(tmp_path):
    at = np.arange(240)
    rows = pd.DataFrame({"a": at % 2 == 0, "b": at % 5 < 2, "g": at % 3, "x": at % 7 / 4})
    rows["y"], formula = at % 11, "y ~ a * b * C(g) + a:x"
    expected = sm.GLM.from_formula(formula, rows, family=sm.families.Poisson()).fit()
    old = Path(__file__).parents[1] / "fixtures" / "crossed_0.1.0.gb"
    gb.load(old).save(tmp_path / "again.gb")
    gb.fit(formula, rows, family="poisson").save(tmp_path / "new.gb")
    for path in (old, tmp_path / "again.gb", tmp_path / "new.gb"):
        assert_allclose(gb.load(path, data=rows).fittedvalues, expected.fittedvalues, rtol=1e-7)
        with pytest.raises(gb.DataError, match="not the rows"):
            gb.load(path, data=rows.assign(b=~rows.b))
