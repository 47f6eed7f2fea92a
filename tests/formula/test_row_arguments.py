"""A row argument is declared once, and everything else follows from the declaration."""

import numpy as np
import pandas as pd
import pytest

from glmnet_bridge.errors import DataError
from glmnet_bridge.formula import build_frame
from glmnet_bridge.formula.other_rows import model_frame, other_rows

# Three schools of 30 in the north, and two of 8 in the south, with two pupils from each.
PUPILS = pd.DataFrame(
    {
        "y": [1.0, 2, 4, 3, 5, 7, 6, 9, 8, 10],
        "x": [0.0, 1, 2, 3, np.nan, np.nan, 6, 7, 8, 9],
        "school": [1, 1, 2, 2, 3, 3, 1, 1, 2, 2],
        "region": ["north"] * 6 + ["south"] * 4,
        "schools": [30] * 6 + [8] * 4,
    }
)
DESIGN = {"cluster": "school", "survey_strata": "region", "survey_fpc": "schools"}


def frame_of(formula="y ~ 1", data=PUPILS, **arguments):
    return build_frame(formula, data, response="numeric", namespace={}, **DESIGN | arguments)


def test_population_sizes_give_each_stratum_its_sampling_fraction():
    fractions = frame_of().observations.sampling_fractions
    np.testing.assert_allclose(fractions, [3 / 30] * 6 + [2 / 8] * 4)


def test_units_whose_rows_are_dropped_still_count_as_sampled():
    np.testing.assert_allclose(frame_of("y ~ x").sampling_fractions, [0.1] * 4 + [0.25] * 4)
    domain = frame_of(subset=PUPILS["school"] == 1)
    np.testing.assert_allclose(domain.sampling_fractions, [0.1, 0.1, 0.25, 0.25])


def test_the_fractions_follow_their_rows():
    frame = frame_of()
    positions = np.array([9, 0])
    assert frame.take(positions).sampling_fractions.tolist() == [0.25, 0.1]
    assert frame.observations.take(positions).sampling_fractions.tolist() == [0.25, 0.1]
    assert model_frame(frame.spec, PUPILS[::-1]).sampling_fractions[0] == 0.25


def test_population_sizes_alone_make_a_survey_of_the_rows():
    frame = frame_of(cluster=None, survey_strata=None, survey_fpc=np.full(10, 40))
    assert frame.spec.is_survey
    np.testing.assert_allclose(frame.sampling_fractions, 0.25)


def test_rows_to_score_need_no_sampling_design():
    assert len(other_rows(frame_of().spec, PUPILS[["y"]]).y) == 10


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([0.1] * 10, "less than 1 in 10 rows"),
        ([2] * 10, "less than the number of units sampled from the stratum in 6 rows"),
        ([30, 31] + [30] * 8, "differs from the first in row 1"),
        (["many"] * 10, "one number for each row"),
    ],
)
def test_impossible_population_sizes_are_refused(sizes, message):
    with pytest.raises(DataError, match=message):
        frame_of(survey_fpc=np.array(sizes))
