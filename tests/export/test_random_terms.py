"""Random terms on awkward values: each engine gives what `predict` does, and aborts no query.

Set GLMNET_BRIDGE_TEST_SEEDS for a longer search.
"""

import os

import numpy as np
import pandas as pd
import pytest
from export_cases import ENGINES, exported, fitted, predicted

import glmnet_bridge as gb

N_SEEDS = int(os.environ.get("GLMNET_BRIDGE_TEST_SEEDS", "40"))
COLUMNS = ["a", "b", "c"]
POSITIVE = [1, 2, 3, 7, 0.1, 0.3, 0.7, 0.5, 2.5, 0.011227]
SIGNED = [0, 0, -1, -4, -0.7]
ORDINARY = [*POSITIVE, *SIGNED, 64, 1e-12, -1e-7]
EXTREME = [np.nan, np.inf, -np.inf, 1100, -1100, 1e30, -1e30, 1e-30, 1e200, -1e200, 1e-200, 5e-324]
CONSTANTS = ["1", "2", "3", "10", "0.1", "0.3", "0.5", "0.7", "2.1", "(-1)", "(-0.7)", "0.011227"]

# {n} is a number, {c} a condition and {k} a constant. Libraries agree on these to the last digit.
EXACT = [
    *("({n} + {n})", "({n} - {n})", "({n} * {n})", "({n} / {n})", "({n} / {n})", "(-{n})"),
    *("({n} + {k})", "({k} * {n})", "({n} / {k})", "({k} / {n})", "({n} * {n} * {n})"),
    *("abs({n})", "sqrt({n})", "np.sign({n})", "np.floor({n})", "np.ceil({n})", "np.trunc({n})"),
    *("np.maximum({n}, {n})", "np.minimum({n}, {k})", "np.clip({n}, 0.1, 3)", "np.square({n})"),
    *("np.where({c}, {n}, {n})", "np.where({c}, {k}, {n})", "np.select([{c}, {c}], [{n}, {k}], 0)"),
    *("np.round({n})", "np.round({n}, 1)", "np.digitize({n}, [0.3, 0.7, 1])"),
]
# On these they need not, so they are never compared or rounded.
ROUNDED = [
    *("log({n})", "log1p({n})", "log10({n})", "log2({n})", "exp({n})", "expm1({n})"),
    *("np.tanh({n})", "np.arctan({n})", "np.arcsinh({n})", "np.cbrt({n})", "center({n})"),
    *("({n} ** 3)", "({n} ** -1)", "({n} ** 1.5)", "(0.5 ** {n})", "scale({n})"),
    *("({n} * {n})", "({n} / {n})", "np.interp({n}, [-1, 0, 2], [3, 1, 2])"),
]
OF_COLUMNS = ["({n} ** {n})", "({n} // {k})", "({n} % {k})", "sin({n})", "cos({n})", "tan({n})"]
CONDITIONS = [
    *("({n} > {k})", "({n} >= {k})", "({n} < {k})", "({k} <= {n})", "({n} == {k})", "({n} != {k})"),
    *("({n} > {n})", "({n} <= {n})", "({n} == {n})", "({c} & {c})", "({c} | ~{c})"),
]
TERMS = [
    *("I({r})", "I({r})", "I({r}):a", "I({c})", "I({c}):b", "C(np.clip({n}, 0.3, 0.7) == 0.7)"),
    *("band({n}, [0.3, 0.7])", "band({n}, [0, 0.1, 3], right=True)", "C(a)", "ns({r}, 3)"),
    *(
        "pd.cut({n}, [-np.inf, 0.3, 1, np.inf])",
        "poly({r}, 3)",
        "s({r})",
        "lump({n}, min_count=12)",
    ),
]
FAMILIES = [("y", "gaussian"), ("y", "gaussian"), ("event", "binomial"), ("count", "poisson")]


def expand(template, rng, depth):
    """Fill a template's places at random. {r} is a number that may be rounded."""
    first, *places = template.split("{")
    return first + "".join(part(place[0], rng, depth) + place[2:] for place in places)


def part(kind, rng, depth):
    if kind == "k":
        return rng.choice(CONSTANTS)
    if kind == "c":
        return expand(rng.choice(CONDITIONS[: None if depth > 0 else -2]), rng, depth - 1)
    if depth <= 0 or rng.random() < 0.15:
        return rng.choice(COLUMNS)
    if kind == "n" or rng.random() < 0.2:
        return expand(rng.choice(EXACT), rng, depth - 1)
    if rng.random() < 0.2:
        return expand(rng.choice(OF_COLUMNS), rng, 0)
    return expand(rng.choice(ROUNDED).replace("{n}", "{r}"), rng, depth - 1)


def random_fit(rng):
    """Draw terms until one can be fitted."""
    while True:
        pool = POSITIVE if rng.random() < 0.5 else POSITIVE + SIGNED
        rows = pd.DataFrame(rng.choice(pool, (150, 3)), columns=COLUMNS)
        rows = rows.astype(rng.choice(["float64", "float64", "float32"]))
        rows = rows.assign(y=rng.normal(size=150), count=rng.poisson(3, 150))
        response, family = FAMILIES[rng.integers(len(FAMILIES))]
        formula = f"{response} ~ {expand(rng.choice(TERMS), rng, rng.integers(1, 4))}"
        try:
            return formula, fitted(formula, rows.assign(event=rows.y > 0), family)
        except (gb.DataError, gb.FormulaError):
            continue


def awkward_rows(rng):
    """Draw rows of doubles, or with some columns in single precision."""
    values = rng.choice(ORDINARY, (60, 3))
    values[30:] = np.where(rng.random((30, 3)) < 0.5, rng.choice(EXTREME, (30, 3)), values[30:])
    singles = COLUMNS[: rng.choice([0, 0, 1, 2, 3, 3])]
    with np.errstate(over="ignore"):
        return pd.DataFrame(values, columns=COLUMNS).astype(dict.fromkeys(singles, "float32"))


@pytest.mark.parametrize("seed", range(N_SEEDS))
def test_engines_agree_with_predict(seed):
    rng = np.random.default_rng(seed)
    formula, fit = random_fit(rng)
    drawn = awkward_rows(rng)
    for engine in ENGINES:
        # SQLite and ONNX take only doubles.
        rows = drawn if engine in ("duckdb", "postgres") else drawn.astype(float)
        try:
            found = exported(fit, rows, engine)
        except ValueError as refusal:
            is_too_deep = "This model's SQL would be" in str(refusal) and formula.count("(") >= 4
            is_ill_conditioned = "polynomial cannot be written accurately" in str(refusal)
            if not (is_too_deep or is_ill_conditioned):
                raise
            continue
        expected = predicted(fit, rows).to_numpy()
        agree = np.isclose(found, expected, rtol=1e-9, atol=1e-12, equal_nan=True)
        if not agree.all():
            agree |= np.isnan(found) & may_overflow(formula, fit, rows)
        if engine == "postgres":  # where a product below 1e-321 may be taken for zero
            agree |= (rows == 5e-324).any(axis=1)
        wrong = rows.assign(found=found, expected=expected)[~agree]
        assert wrong.empty, f"{engine}: {formula}\n{wrong}"


def may_overflow(formula, fit, rows):
    """Mark rows with terms so large that an export need give no number."""
    is_huge = ~(predicted(fit, rows, which="linear").abs() < 1e140)
    if ":" not in formula:
        return is_huge
    # A huge factor of an interaction is hidden where the other is tiny, so set that to 1.
    *_, other = formula.partition(":")
    is_huge |= ~(predicted(fit, rows.assign(**{other: 1.0}), which="linear").abs() < 1e140)
    return is_huge | (rows.abs() >= 1e30).any(axis=1)
