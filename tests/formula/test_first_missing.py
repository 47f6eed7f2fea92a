"""Under missing="level", a missing value of a kind that the fit never met is not a silent NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb


def with_gap(df, name):
    new = df.head(3)
    return new.assign(**{name: new[name].mask(new.index == 10)})


@pytest.mark.parametrize(
    ("right", "name", "options"),
    [
        ("x + g", "x", {}),
        ("x + g", "g", {}),
        ("band(z, 3)", "z", {}),
        ("C(k)", "k", {}),
        ("s(x)", "x", {}),
        ("x + (1 | g)", "g", {}),
        ("x", "g", {"absorb": "g"}),
        ("x + z", "z", {"hidden": 2, "penalty": 1}),
    ],
)
def test_it_is_refused_by_name_or_counted(df, reloaded, right, name, options):
    fit = gb.fit(f"y ~ {right}", df, family="gaussian", missing="level", **options)
    new = with_gap(df, name)
    for each in (fit, reloaded(fit)):
        with pytest.raises(gb.DataError, match=f"'{name}' are missing in row 10.*unseen='nan'"):
            each.predict(new)
        with pytest.warns(gb.DataWarning, match=f"'{name}' are missing in row 10"):
            found = each.predict(new, unseen="nan")
        assert_allclose(found, fit.predict(df.head(3)) * [1, np.nan, 1])


def test_a_factor_can_take_its_reference_level_but_a_number_has_none(df):
    fit = gb.fit("y ~ x + g", df, missing="level")
    with pytest.warns(gb.DataWarning, match="reference level"):
        found = fit.predict(with_gap(df, "g"), unseen="base")
    assert_allclose(found, fit.predict(df.head(3).assign(g=["b", "a", "c"])))
    with pytest.raises(gb.DataError, match="'x' are missing"):
        fit.predict(with_gap(df, "x"), unseen="base")


def test_a_column_that_had_missing_values_is_predicted(df):
    fit = gb.fit("y ~ x + z", df.assign(x=df.x.mask(df.index > 900)), missing="level")
    assert np.isfinite(fit.predict(with_gap(df, "x"))).all()
