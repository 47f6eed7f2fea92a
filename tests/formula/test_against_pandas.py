"""A term means what the same expression means on the user's own frame, or is refused.

Each random expression comes with a second spelling for plain pandas. The two differ only where a
number meets a duration, which pandas must be told is a number of days.
"""

import datetime
import json
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from glmnet_bridge import DataWarning
from glmnet_bridge.formula import build_frame
from glmnet_bridge.formula.state import from_state, to_state

N = 24
DOSES = [0.05, 0.1, 0.3, 0.7, 1.5, 2.0]
DAYS = ["2020-01-31", "2020-03-29", "2020-04-01", "2021-10-31"]
FIRST_ID = 10**18
HOLDERS = {
    "list": list,
    "set": set,
    "series": pd.Series,
    "index": pd.Index,
    "objects": lambda values: np.array(values, object),
    "polars": pl.Series,
    "arrow": pa.array,
}
SPELLINGS = {
    "text": str,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
}
CONSTANTS = {
    f"{spelling}_{holder}": hold([spell(day) for day in DAYS[1:3]])
    for spelling, spell in SPELLINGS.items()
    for holder, hold in HOLDERS.items()
}


class Code(NamedTuple):
    term: str
    plain: str


def same(text):
    return Code(text, text)


def each_of(*texts):
    return st.sampled_from([same(text) if isinstance(text, str) else Code(*text) for text in texts])


def joined(templates, *parts):
    """Fill a template, or a pair of them, with parts."""

    def fill(template, *codes):
        return Code(*(t.format(*each) for t, *each in zip(template, *codes, strict=True)))

    return st.builds(fill, each_of(*templates), *parts)


COMPARISONS = [f"({{}} {op} {{}})" for op in ("==", "!=", "<", "<=", ">", ">=")]
constant = each_of("0.1", "0.3", "0.7", "2", "10", "30")
whole = each_of("2", "7", "30")
duration = each_of(
    "stay",
    "(day - day.min())",
    "(stay * 2)",
    "(stay + pd.Timedelta(hours=12))",
    "abs(stay - stay.max())",
    ("(day - pd.Timestamp('2020-01-01'))", "(day - instant('2020-01-01'))"),
)
days = st.builds(lambda code: code._replace(plain=f"in_days({code.plain})"), duration)
number = st.recursive(
    each_of(
        *("dose", "k", "day.dt.month", "term.dt.quarter", "term.dt.qyear", "stay.dt.days"),
        *(f"(id - {FIRST_ID})", "(id % 7)", "(term + 1).dt.quarter"),
    )
    | joined(["({} // {})", "({} % {})", "np.minimum({}, {})", "{}.clip(upper={})"], days, whole)
    | joined(["np.digitize({}, [{}, 50])", "np.interp({}, [0, {}], [1, 5])"], days, whole),
    lambda inner: (
        joined(
            ["({} + {})", "({} - {})", "({} * {})", "np.maximum({}, {})"], inner, inner | constant
        )
        | joined(["({} / {})"], inner, constant)
        | joined(["np.abs({})", "(-{})"], inner)
    ),
    max_leaves=3,
)
stepped = joined(["np.floor({} * {})", "np.ceil({} / {})", "({} // {})"], number, constant)
date = st.sampled_from(DAYS).flatmap(
    lambda day: each_of(
        *((spelt, f"instant({day!r})") for spelt in (repr(day), f"np.datetime64({day!r})"))
    )
)
holidays = each_of(*((name, f"list(map(instant, {DAYS[1:3]}))") for name in CONSTANTS))
condition = st.recursive(
    joined(COMPARISONS, number | stepped, constant | number)
    | joined(COMPARISONS, days, whole | each_of("k"))
    | joined([*COMPARISONS], each_of("day"), date)
    | joined(COMPARISONS, each_of("term"), each_of("'2021Q1'", "term.max()"))
    | joined(COMPARISONS, each_of("id"), each_of(f"{FIRST_ID + 1}", "id.min()"))
    | joined(["day.isin({})", ("np.isin(day, {})", "day.isin({})")], holidays)
    | joined(["{}.isin([{}, 1])", "{}.between({}, 40)"], days, whole)
    | each_of("flag", "dose.between(0.1, 0.7)", f"id.isin([{FIRST_ID + 2}])"),
    lambda inner: joined(["({} & {})", "({} | {})"], inner, inner) | joined(["(~{})"], inner),
    max_leaves=2,
)
expression = (
    number
    | stepped
    | condition
    | joined(["np.where({}, {}, {})"], condition, number | days, constant)
)


@st.composite
def frames(draw):
    def one_of(*options):
        return draw(st.sampled_from(options))

    rng = np.random.default_rng(draw(st.integers(0, 9)))
    day = pd.Series(pd.to_datetime(rng.choice(DAYS, N)))
    stay = pd.Series(pd.to_timedelta(rng.choice([1, 2, 7, 7.5, 30, 400], N), "D"))
    columns = {
        "dose": pd.Series(rng.choice(DOSES, N)).astype(one_of("float64", "float32", "Float32")),
        "k": pd.Series(rng.integers(0, 9, N)).astype(one_of("int64", "Int64", "float64")),
        "id": pd.Series(FIRST_ID + rng.integers(0, 4, N)).astype(one_of("int64", "Int64", object)),
        "flag": pd.Series(rng.random(N) < 0.5).astype(one_of("bool", "boolean")),
        "day": day.dt.as_unit(one_of("s", "us", "ns")).dt.tz_localize(
            one_of(None, "Europe/Berlin")
        ),
        "stay": stay.dt.as_unit(one_of("s", "ms", "ns")),
        "term": day.dt.to_period(one_of("Q-MAR", "Q-DEC", "Q-JUN")),
    }
    return pd.DataFrame({"y": rng.normal(size=N), **columns})


def in_pandas(code, frame):
    names = dict(frame.items()) | {
        "np": np,
        "pd": pd,
        "in_days": lambda duration: duration / pd.Timedelta(days=1),
        "instant": lambda text: pd.Timestamp(text, tz=frame.day.dt.tz),
    }
    return np.asarray(eval(code, names), float)


def reloaded(spec):
    arrays = []
    text = json.dumps(to_state(spec), default=lambda a: arrays.append(a) or {"$": len(arrays) - 1})
    state = json.loads(text, object_hook=lambda d: arrays[d["$"]] if "$" in d else d)
    return from_state(state)


@settings(max_examples=150)
@given(expression, frames())
def test_a_term_has_the_values_that_pandas_gives(code, frame):
    expected = in_pandas(code.plain, frame)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # of a constant condition
        built = build_frame(f"y ~ I({code.term})", frame, response="numeric", namespace=CONSTANTS)
    # pandas rounds arithmetic on float32 where a term need not. A wrong condition is off by 1.
    rounding = 1e-12 if frame.dose.dtype == np.float64 else 1e-6
    close = {"rtol": rounding, "atol": rounding * 100}
    assert_allclose(built.design.to_dense()[:, 1], expected, **close)
    new = reloaded(built.spec).new_rows(frame.iloc[3:8])
    assert_allclose(new.design.to_dense()[:, 1], expected[3:8], **close)
