"""An estimate, its standard error and its limits end at the same decimal place."""

from decimal import Decimal
from math import inf, nan

import numpy as np
import pytest

import glmnet_bridge as gb
from glmnet_bridge.inference.summary import format_estimates, format_ratios


@pytest.mark.parametrize(
    ("estimate", "error", "expected"),
    [
        (1.23456, 0.5, "1.2346 0.5000"),
        (0.0123456, 0.00041, "0.01235 0.00041"),
        (9.243e-4, 0.4684, "0.0009 0.4684"),
        (-1e-7, 0.5, "0.0000 0.5000"),
        (2.5e6, 123456.7, "2500000 123457"),
        (3.2e-9, 4.1e-10, "3.200e-09 0.410e-09"),
        (3.2e15, 4.1e11, "3.20000e+15 0.00041e+15"),
        (2.0, 3e-16, "2.0000 3.000e-16"),
        (2.0, 0.0, "2.0000 0.0000"),
        (-inf, nan, "-inf nan"),
    ],
)
def test_the_standard_error_sets_the_decimals(estimate, error, expected):
    assert " ".join(format_estimates([estimate, error], error)) == expected


def test_a_ratio_near_one_can_be_told_from_its_limits():
    assert format_ratios([1.00002, 1.000014, 1.000026], 3e-6) == [
        "1.0000200",
        "1.0000140",
        "1.0000260",
    ]


@pytest.mark.parametrize("unit", [1e-9, 1, 1e3, 1e5, 1e12])
def test_summaries_match_in_any_unit(unit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    fit = gb.fit("y ~ x", {"x": unit * x, "y": x + rng.logistic(size=200) > 0})
    _, estimate, error, _, _, low, high = fit.summary().body[0].rows[1]
    assert len({Decimal(text).as_tuple().exponent for text in (estimate, error, low, high)}) == 1
    assert float(error) == pytest.approx(fit.bse["x"], rel=0.05)
    assert abs(float(estimate) - fit.params["x"]) < 0.05 * fit.bse["x"]
    estimate, error = (row[1].strip("()") for row in gb.side_by_side({"a": fit}).body[0].rows[2:4])
    assert Decimal(estimate).as_tuple().exponent == Decimal(error).as_tuple().exponent
