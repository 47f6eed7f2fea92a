"""The design equals patsy's, names and order included."""

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import glmnet_bridge as gb
from glmnet_bridge.formula import build_frame

FACTORS = [
    *("x", "z", "k", "g", "h", "flag", "C(k)", "np.log(z)", "I(x**2)", "I(x>0)", "center(x)"),
    *("C(g, Sum)", "C(g, Sum('a'))", "C(h, Helmert)", "C(k, Poly)", "C(g, Diff)"),
    *("C(g, Treatment('b'))", "C(h, levels=['lo', 'mid', 'hi'])", "C(g, [[1, 2], [3, 5], [0, 1]])"),
    *("standardize(z, ddof=1)", "bs(x, df=4)", "bs(z, knots=[2], degree=1)", "cr(x, df=3)"),
    *("cc(z, df=3, constraints='center')", "te(cr(x, df=3), cc(z, df=2), constraints='center')"),
    *("C(k // 2)", "center(np.sqrt(scale(x) + 9))"),
]


def table(seed, n=60):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 3, n),
            "k": rng.permutation(np.arange(n) % 4).astype(np.int8),
            "g": rng.permutation(np.resize(["c", "a", "b"], n)),
            "h": pd.Categorical.from_codes(rng.permutation(np.arange(n) % 3), ["mid", "lo", "hi"]),
            "flag": rng.random(n) < 0.5,
        }
    )


@st.composite
def formulas(draw):
    def term():
        names = draw(st.lists(st.sampled_from(FACTORS), min_size=1, max_size=3, unique=True))
        if len(names) == 3 and draw(st.booleans()):
            shape = draw(st.sampled_from(["({}+{}+{})**2", "({}+{}):{}", "({}+{})/{}"]))
            return shape.format(*names)
        return "".join(name + draw(st.sampled_from(":*/")) for name in names)[:-1]

    terms = " + ".join(term() for _ in range(draw(st.integers(1, 3))))
    return draw(st.sampled_from(["y ~ {}", "y ~ 0 + {}", "y ~ {} - 1"])).format(terms)


def check(formula, data):
    y, expected = patsy.dmatrices(formula, data)
    frame = build_frame(formula, data, response="numeric", namespace={})
    info = expected.design_info
    assert list(frame.spec.column_names) == info.column_names
    assert [
        (name, t.positions.start, t.positions.stop) for name, t in frame.spec.terms.items()
    ] == [(name, span.start, span.stop) for name, span in info.term_name_slices.items()]
    np.testing.assert_allclose(frame.design.to_dense(), expected, rtol=1e-10, atol=1e-12)
    np.testing.assert_array_equal(frame.y, y[:, 0])
    again = frame.spec.new_rows(data.iloc[7:2:-1]).design.to_dense()
    np.testing.assert_allclose(again, expected[7:2:-1], rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("factor", FACTORS)
@pytest.mark.parametrize("start", ["", "0 + "])
def test_each_factor(factor, start):
    check(f"y ~ {start}{factor}", table(0))


@given(formulas(), st.integers(0, 100))
def test_random_formulas(formula, seed):
    check(formula, table(seed))


@pytest.mark.parametrize(
    "right",
    ["1", "-1 + g", "g*h - g:h", "x + 0 + 1", "g*h*flag - g", "Q('z')", "I(x*1e-3)", "x +\n z"],
)
def test_operators(right):
    check(f"y ~ {right}", table(1))


@pytest.mark.parametrize("term", ["bs(k, df=6)", "bs(k, df=9)", "bs(k, df=4, degree=1)"])
def test_knots_that_coincide(term):
    check(f"y ~ {term}", table(2).assign(k=np.resize([0, 1, 2, 2, 2, 2, 2, 2, 3, 4], 60)))


@pytest.mark.parametrize("term", ["cr(k, df=4)", "cc(k, df=3)"])
def test_cubic_splines_with_many_rows_at_each_end(term):
    check(f"y ~ {term}", table(2).assign(k=np.resize([0, 0, 0, 0, 1, 2, 3, 3, 3, 3], 60)))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("df=6", [0.0123493785353332, 0.753256465696404, 4.9539400729598]),
        ("df=4, degree=1", [-0.0794827863215763, 0.877087994755569, 4.89453014562827]),
        ("df=5, degree=2", [-0.0215507427432247, 0.746369039877277, 4.93370179140025]),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_b_spline_with_many_rows_at_each_end_is_rs(options, expected, sign):
    """patsy is wrong here. These are R's predict(lm(y ~ bs(k, ...))) at 0, 2.5 and 7."""
    k = np.tile([0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 7, 7, 7, 7], 4)
    data = {"y": np.sin(np.arange(1, 61)) + k**2 / 10, "k": sign * k}
    fit = gb.fit(f"y ~ bs(k, {options})", data, family="gaussian")
    predicted = fit.predict({"k": sign * np.array([0, 2.5, 7])})
    np.testing.assert_allclose(predicted, expected, rtol=1e-9)
