"""A table with awkward columns, and the engines that run an exported model on it."""

import os
import sqlite3
import tempfile
import warnings
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
from numpy.testing import assert_allclose

import glmnet_bridge as gb

POSTGRES = os.environ.get("GLMNET_BRIDGE_TEST_POSTGRES")  # which `make postgres` sets
DIALECTS = ["postgres"] if POSTGRES else ["duckdb", "sqlite"]
ENGINES = DIALECTS if POSTGRES else [*DIALECTS, "onnx"]
CUTOFF, SCORES = 0.25, {"a": 1.5, "b": -2, "c": 0, "d": 7}  # for formulas to read
ODD_NAME = 'it\'s "a"; --`b` %s\\'
ODD_LEVELS = ["O'Brien", 'say "x"', "'); DROP TABLE t; --", "back\\slash\\", "{0} 100% é\n"]


def draw(n, seed=0, stretch=1.0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "x": stretch * rng.normal(size=n),
            "z": rng.uniform(0.5, 4 * stretch, n).round(1),
            "k": rng.integers(1, 8, n),
            "age": rng.integers(18, int(80 * stretch), n),
            "g": rng.choice(list("abcd"), n),
            "h": rng.choice(["u", "v", "w", "rare"], n, p=[0.4, 0.3, 0.26, 0.04]),
            "firm": rng.choice([f"f{i}" for i in range(12)], n),
            "grade": pd.Categorical.from_codes(rng.integers(0, 3, n), ["lo", "mid", "hi"], True),
            "flag": rng.random(n) < 0.4,
            "years": rng.uniform(0.2, 2, n),
            "dose": rng.choice([0.1, 0.3, 0.7, 0.9], n).astype(np.float32),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 2000, n) * 6, "h"),
            ODD_NAME: rng.choice(ODD_LEVELS, n),
        }
    )
    firms = np.sin(3.0 * rows.firm.str[1:].astype(int))
    eta = np.sin(2 * rows.x) + 0.2 * rows.z - 0.4 * (rows.g == "b") + firms * (0.5 + 0.2 * rows.x)
    eta = eta.clip(-3, 3) - 0.5
    latent = eta + rng.logistic(size=n)
    return rows.assign(
        y=eta + 0.5 * rng.normal(size=n),
        event=latent > 0,
        count=rng.negative_binomial(2, 2 / (2 + 3 * np.exp(eta))) * (rng.random(n) < 0.7),
        amount=rng.gamma(8, (3 + eta / 2) / 8),
        rank=pd.cut(latent, [-np.inf, -1, 0, 1, np.inf], labels=["no", "few", "some", "all"]),
    )


def with_gaps(rows, columns, every):
    """Leave each column missing in rows of its own."""
    rows = rows.astype({"k": "Int64", "age": "Int64", "flag": "boolean"})
    for first, name in enumerate(columns):
        rows[name] = rows[name].mask(np.arange(len(rows)) % every == first)
    return rows


def _new_rows():
    rows = with_gaps(draw(80, 1, 1.5), ["x", "z", "k", "age", "g", "h", "firm", "flag", "day"], 80)
    rows.loc[10, "years"], rows.loc[11, "grade"], rows.loc[12, ODD_NAME] = np.nan, np.nan, None
    rows.loc[13, "g"], rows.loc[14, "h"], rows.loc[15, "firm"] = "new", "new", "new"
    rows.loc[16, "k"], rows.loc[17, "k"] = 99, 0
    return rows


TRAINING, NEW = draw(600), _new_rows()


def fitted(formula, rows=TRAINING, family="gaussian", **options):
    with warnings.catch_warnings(action="ignore"):
        return gb.fit(formula, rows, family=family, **options)


def predicted(fit, rows, **options):
    """What `predict` gives, with NaN for each row that it refuses or takes to infinity."""
    try:
        with warnings.catch_warnings(action="ignore"):
            means = fit.predict(rows, unseen="nan", **options)
    except (gb.DataError, gb.FormulaError):
        if len(rows) == 1:
            return pd.Series(np.nan, rows.index)
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        return pd.concat([predicted(fit, half, **options) for half in halves])
    return means.where(np.isfinite(means))


def exported(fit, rows, engine, types=None, **options):
    """Run the export. `types` gives a database's type for some of the columns."""
    if engine != "onnx":
        return run_sql(fit.to_sql(engine, **options), rows, engine, types)
    runtime = onnx_runtime(fit, **options)
    inputs = {x.name: _tensor(rows[x.name], x) for x in runtime.get_inputs()}
    return runtime.run(["mean"], inputs)[0]


def check(fit, rows=NEW, engines=ENGINES, least_share=0.5, **options):
    expected = predicted(fit, rows, **options)
    assert expected.notna().to_numpy().mean() >= least_share
    for engine in engines:
        if expected.ndim == 1 or engine == "onnx":
            found = exported(fit, rows, engine, **options)
        else:
            found = np.transpose([exported(fit, rows, engine, outcome=k) for k in expected])
        assert found.shape == expected.shape
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12, err_msg=engine)


def onnx_runtime(fit, **options):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        fit.to_onnx(path := Path(folder, "model.onnx"), **options)
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path, settings)


def _tensor(column, declared):
    if declared.type == "tensor(string)":
        return column.astype(object).fillna("").to_numpy()
    column = column - pd.Timestamp(0, tz=column.dt.tz) if column.dtype.kind == "M" else column
    column = column / pd.Timedelta(days=1) if column.dtype.kind == "m" else column
    return column.astype("Float64").to_numpy(np.float64, na_value=np.nan)


def run_sql(expression, rows, dialect, types=None):
    query = f"SELECT {expression} FROM t ORDER BY position"
    rows = rows.assign(position=np.arange(len(rows)))
    run = {"duckdb": _in_duckdb, "sqlite": _in_sqlite, "postgres": _in_postgres}[dialect]
    found = run(query, rows, types or {})
    assert all(value is None or (type(value) is float and np.isfinite(value)) for (value,) in found)
    return np.array(found, np.float64)[:, 0]


def _in_duckdb(query, rows, types):
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("frame", rows)
        database.execute("CREATE TABLE t AS FROM frame")
        for name, declared in types.items():
            database.execute(f"ALTER TABLE t ALTER {name} TYPE {declared}")
        return database.execute(query).fetchall()


def _in_sqlite(query, rows, types):
    durations = rows.select_dtypes("timedelta") / pd.Timedelta(days=1)
    with closing(sqlite3.connect(":memory:")) as database:
        rows.assign(**durations).to_sql("t", database, index=False, dtype=types)
        return database.execute(query).fetchall()


def _in_postgres(query, rows, types):
    import psycopg
    from psycopg import sql

    kinds = {"f": "float8", "i": "bigint", "b": "boolean", "M": "timestamp", "m": "interval"}
    columns = []
    for name, column in rows.items():
        dtype = column.cat.categories.dtype if column.dtype == "category" else column.dtype
        declared = "real" if dtype == np.float32 else kinds.get(dtype.kind, "text")
        declared = types.get(name, "timestamptz" if getattr(dtype, "tz", None) else declared)
        columns.append(sql.SQL("{} {}").format(sql.Identifier(name), sql.SQL(declared)))
    with psycopg.connect(POSTGRES) as database:
        database.execute(
            "CREATE COLLATION pg_temp.nocase "
            "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
        )
        database.execute(sql.SQL("CREATE TEMP TABLE t ({})").format(sql.SQL(", ").join(columns)))
        with database.cursor().copy("COPY t FROM STDIN") as copy:
            for row in rows.astype(object).where(rows.notna(), None).itertuples(index=False):
                copy.write_row(row)
        return database.execute(query).fetchall()
