"""The progress bar."""

import pytest

from glmnet_bridge.solvers.progress import Progress


@pytest.mark.parametrize(("steps", "has_rate"), [(1, False), (3, True)])
def test_the_rate_leaves_out_the_step_that_ended_before_the_bar_began(capsys, steps, has_rate):
    with Progress(True, "step", total=3) as progress:
        for _ in range(steps):
            progress.advance("deviance 7")
    last = capsys.readouterr().err.split("\r")[-1]
    assert f"{steps}/3" in last
    assert "deviance 7" in last
    assert ("? step/s" not in last) == has_rate
