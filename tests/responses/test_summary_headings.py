"""The headings under which a summary prints a family's further parameters."""

import numpy as np

import glmnet_bridge as gb


def test_students_degrees_of_freedom_are_not_among_the_scales_coefficients():
    y = np.random.default_rng(0).standard_t(3, 100)
    text = gb.fit("y ~ 1", {"y": y}, family="student_t").summary().as_text()
    order = ["Log of the scale", "Log of the df", "log_df"]
    assert sorted(order, key=text.index) == order
