"""No level that `lump` or `band` makes is too rare to estimate."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb


def rows_with(counts):
    """Return rows that have each value of x as often as `counts` says, and a noisy response."""
    x = [value for value, count in counts.items() for _ in range(count)]
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": x, "y": rng.normal(size=len(x))}).sample(frac=1, random_state=0)


def gaussian(term, rows, **options):
    return gb.fit(f"y ~ {term}", rows, family="gaussian", **options)


def sizes_of_levels(fit, rows):
    """Count the rows that share each prediction, in the order of x."""
    predictions = fit.predict(rows.sort_values("x")).round(10)
    return predictions.value_counts(sort=False).tolist()


@pytest.mark.parametrize(
    ("counts", "pooled"),
    [
        ({"a": 200, "b": 60, "c": 90, "d": 2}, ["b", "d"]),
        ({"a": 60, "b": 60, "c": 90, "d": 49}, ["b", "d"]),
        ({"a": 200, "b": 60, "c": 25, "d": 25}, ["c", "d"]),
        ({"a": 200, "b": 60, "(other)": 3}, ["b", "(other)"]),
        ({"a": 200, "b": 90, None: 60, "d": 2}, ["b", "d"]),
        ({"a": 200, "b": 90, None: 2}, ["b", None]),
    ],
)
def test_a_rare_pool_takes_in_the_rarest_level_left(counts, pooled):
    rows = rows_with(counts)
    fit = gaussian("lump(x)", rows, missing="level")
    expected = rows.y[[label in pooled or (pd.isna(label) and None in pooled) for label in rows.x]]
    assert fit.predict({"x": ["new"]}).item() == pytest.approx(expected.mean())


def test_a_pool_that_takes_in_every_level_has_no_effect():
    rows = rows_with({"a": 200, "b": 2}).assign(z=np.arange(202))
    with pytest.warns(gb.DataWarning, match=r"always '\(other\)'"):
        fit = gaussian("lump(x) + z", rows)
    new = {"x": ["a", "b", "new"], "z": [1, 2, 3]}
    np.testing.assert_allclose(fit.predict(new), gaussian("z", rows).predict(new))
    assert "'b'" not in fit.to_sql()


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize(
    ("counts", "sizes"),
    [
        ({1: 100, 2: 100, 3: 195, 4: 1}, [100, 100, 196]),
        ({1: 2, 2: 200, 3: 100, 4: 100}, [202, 100, 100]),
        ({1: 190, 2: 12, 3: 198}, [202, 198]),
        ({0: 1940, 1: 30, 2: 30}, [1940, 60]),
    ],
)
def test_a_sliver_between_ties_joins_its_smaller_neighbour(counts, sizes, right):
    rows = rows_with(counts)
    assert sizes_of_levels(gaussian(f"band(x, 8, right={right})", rows), rows) == sizes


def test_bands_of_a_nearly_constant_number_are_refused():
    with pytest.raises(gb.FormulaError, match=r"only 2 of 400 rows.*give the edges"):
        gaussian("band(x, 4)", rows_with({0: 398, 1: 2}))


@pytest.mark.parametrize("term", ["lump(x)", "band(x, 8)"])
def test_partitions_and_frequencies_count_as_the_rows_do(term):
    rows = rows_with({1: 100, 2: 60, 3: 195, 4: 1})
    expected = gaussian(term, rows).params
    pd.testing.assert_series_equal(gaussian(term, dd.from_pandas(rows, 3)).params, expected)
    cells = rows.groupby("x", as_index=False).agg(y=("y", "mean"), n=("y", "size"))
    pd.testing.assert_series_equal(gaussian(term, cells, freq_weights="n").params, expected)


@pytest.mark.parametrize("term", ["lump(x, 5_000_000)", "band(x, 8)"])
def test_frequencies_count_when_they_are_too_many_to_repeat(term):
    cells = pd.DataFrame({"x": [1, 2, 3, 4], "y": [1, 2, 3, 4], "n": [2e7, 3e7, 1e7, 5]})
    fit = gaussian(term, cells, freq_weights="n")
    np.testing.assert_allclose(fit.predict(cells), [1, 2, 3, 3], rtol=1e-6)


def test_refits_keep_the_one_row_that_makes_a_pool():
    rows = rows_with({"a": 200, "b": 150, "c": 100, "d": 1})
    fit = gaussian("lump(x)", rows)
    comparison = gb.compare({"mean": gaussian("1", rows), "lumped": fit})
    assert "1 of the rows stayed in every training set" in " ".join(comparison.summary().notes)
    assert np.isfinite(fit.validate(bootstrap=10).loc["deviance", "estimate"])


def test_the_summary_says_when_missing_values_are_pooled():
    fit = gaussian("lump(x)", rows_with({"a": 200, "b": 90, None: 2}), missing="level")
    assert "Missing values of 'x' are pooled into (other)." in fit.summary().notes
