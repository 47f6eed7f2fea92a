"""Hypotheses about coefficients whose names are numbers."""

import pytest
from numpy.testing import assert_array_equal

from glmnet_bridge import FormulaError
from glmnet_bridge.formula.constraints import read_constraints

NAMES = ["x", "0", "2019", "2020", "C(k, Sum)[S.0]"]


@pytest.mark.parametrize(
    ("hypothesis", "rows", "values"),
    [
        ("x = 0.0", [[1, 0, 0, 0, 0]], [0]),
        ("x = 0.5, 2 * x = 20190", [[1, 0, 0, 0, 0], [2, 0, 0, 0, 0]], [0.5, 20190]),
        ("x = `0`", [[1, -1, 0, 0, 0]], [0]),
        ("0", [[0, 1, 0, 0, 0]], [0]),
        (["2020 - 2019 = 1"], [[0, 0, -1, 1, 0]], [1]),
        ("C(k, Sum)[S.0] = 1, 2019", [[0, 0, 0, 0, 1], [0, 0, 1, 0, 0]], [1, 0]),
        ({"0": 3}, [[0, 1, 0, 0, 0]], [3]),
    ],
)
def test_names_and_numbers_are_told_apart(hypothesis, rows, values):
    found = read_constraints(hypothesis, NAMES)
    assert_array_equal(found[0], rows)
    assert_array_equal(found[1], values)


@pytest.mark.parametrize("hypothesis", ["x = 0", "0 = x", "2019 = 2020", "x - 2020 = 1", {0: 1}])
def test_a_number_that_could_be_a_name_is_refused(hypothesis):
    with pytest.raises(FormulaError, match="ambiguous"):
        read_constraints(hypothesis, NAMES)
