"""The order of categories that nobody declared does not follow the rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet

import glmnet_bridge as gb

ILL = np.repeat([1, 0], 20)
ROWS = pd.DataFrame({"ill": ILL, "x": np.sin(np.arange(40)) + ILL})
ROWS["answer"] = np.where(ILL, "yes", "no")
ROWS["g"] = np.repeat(["c", "b", "a", "b"], 10)


def dictionary(indices, entries, **options):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), entries, **options)


@pytest.mark.parametrize("as_pandas", [False, True])
def test_unordered_dictionary_is_sorted_like_text(build, as_pandas):
    labels = {"answer": np.where(ILL, "Yes", "no"), "g": ROWS.g.tolist()}
    table = pa.table({name: pa.array(each).dictionary_encode() for name, each in labels.items()})
    table = table.to_pandas(types_mapper=pd.ArrowDtype) if as_pandas else table
    spec = build("answer ~ g", table).spec
    assert (spec.event, spec.column_names) == ("Yes", ("Intercept", "g[T.b]", "g[T.c]"))
    assert build("g ~ 1", table, "classes").spec.classes == ("a", "b", "c")


def test_order_that_was_declared_is_kept(build):
    ordered = pa.table({"y": dictionary([0, 1], ["well", "ill"], ordered=True)})
    from_pandas = pa.table(pd.DataFrame({"y": pd.Categorical(["well", "ill"], ["well", "ill"])}))
    assert [build("y ~ 1", each).spec.event for each in (ordered, from_pandas)] == ["ill", "ill"]


def test_dictionary_of_numbers_is_a_factor(build):
    data = {"y": ILL, "k": pa.array([str(k % 12) for k in range(40)]).dictionary_encode()}
    assert build("y ~ k", data).design.n_columns == 12


@pytest.mark.parametrize("ordered", [False, True])
def test_nulls_and_repeats_in_dictionaries(build, ordered):
    first = dictionary([0, 1, 2, 3, None], ["a", None, "b", "a"], ordered=ordered)
    g = pa.chunked_array([first, dictionary([1, 0], ["c", "b"], ordered=ordered)])
    for column in (g, pd.arrays.ArrowExtensionArray(g)):
        frame = build("y ~ 0 + g", {"y": np.arange(7) % 2, "g": column})
        assert_array_equal(frame.design.to_dense(), np.eye(3)[[0, 1, 0, 1, 2]])
        assert frame.index.tolist() == [0, 2, 3, 5, 6]


@pytest.mark.parametrize("n_partitions", [1, 3, 4])
def test_unknown_categories_of_dask_are_sorted(n_partitions):
    lazy = dd.from_pandas(ROWS, n_partitions).astype({"answer": "category", "g": "category"})
    assert_allclose(gb.fit("answer ~ x", lazy).params, gb.fit("ill ~ x", ROWS).params)
    names = gb.fit("x ~ g", lazy, family="gaussian").params.index
    assert names.tolist() == ["Intercept", "g[T.b]", "g[T.c]"]


def test_unknown_categories_from_a_file(tmp_path):
    declared = ROWS.astype({"answer": pd.CategoricalDtype(["yes", "no"])})
    declared[::-1].to_parquet(tmp_path / "declared")
    assert gb.fit("answer ~ x", dd.read_parquet(tmp_path / "declared")).event == "no"
    answer = pa.array(ROWS.answer.tolist()).dictionary_encode()
    parquet.write_table(pa.table({"x": ROWS.x, "answer": answer}), tmp_path / "encoded")
    as_they_came = dd.read_parquet(tmp_path / "encoded")
    with pytest.raises(gb.DataError, match=r"'answer' has unknown categories.*event="):
        gb.fit("answer ~ x", as_they_came)
    assert gb.fit("answer ~ x", as_they_came, event="yes").event == "yes"


def made_known(table, n_partitions, names):
    lazy = dd.from_pandas(table, n_partitions).astype(dict.fromkeys(names, "category"))
    return lazy.assign(**{name: lazy[name].cat.as_known() for name in names})


@pytest.mark.parametrize("n_partitions", [2, 3, 4])
def test_categories_made_known_give_the_fit_of_the_text(n_partitions):
    names = ["answer", "g"]
    categorized = dd.from_pandas(ROWS, n_partitions).categorize(names)
    for lazy in (made_known(ROWS, n_partitions, names), categorized):
        assert gb.fit("answer ~ x", lazy).event == "yes"
        found, expected = (gb.fit("x ~ g", each, family="gaussian") for each in (lazy, ROWS))
        pd.testing.assert_series_equal(found.params, expected.params)
        assert_allclose(found.predict().compute(), expected.predict())


def test_an_order_declared_in_dask_is_kept(tmp_path):
    lazy = dd.from_pandas(ROWS, 3).astype({"answer": "category"})
    declared = lazy.assign(answer=lazy.answer.cat.set_categories(["yes", "no"]))
    assert gb.fit("answer ~ x", declared).event == "no"
    with pytest.raises(gb.DataError, match=r"'answer' is in a persisted frame.*event="):
        gb.fit("answer ~ x", declared.persist())
    declared.compute()[::-1].to_parquet(tmp_path / "declared")
    read = dd.read_parquet(tmp_path / "declared")
    assert gb.fit("answer ~ x", read.assign(answer=read.answer.cat.as_known())).event == "no"


def test_lump_of_unknown_categories_has_the_first_level_as_its_reference():
    lazy = dd.from_pandas(ROWS, 4).astype({"g": "category"})
    names = gb.fit("x ~ lump(g, 5)", lazy, family="gaussian").params.index
    assert names.tolist() == ["Intercept", "lump(g, 5)[T.b]", "lump(g, 5)[T.c]"]
