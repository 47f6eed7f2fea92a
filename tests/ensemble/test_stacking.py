"""The weights of a blend are never worse than the best candidate alone."""

import numpy as np
import pytest
from scipy import optimize

from glmnet_bridge.families import Gaussian
from glmnet_bridge.fitting.ensemble.stacking import Judge
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations

Y = np.arange(5.0)
JUDGE = Judge([Observations(Design.from_array(np.ones((5, 1))), Y)], Gaussian())
CANDIDATES = [[Y + 1], [Y - 3]]


def test_errors_that_cancel_are_blended():
    np.testing.assert_allclose(JUDGE.best_weights(CANDIDATES), [0.75, 0.25], atol=0.01)


@pytest.mark.parametrize("end", [[np.nan, np.nan], [0.0, 0.4]])
def test_a_failed_search_leaves_the_best_candidate(monkeypatch, end):
    failure = optimize.OptimizeResult(x=np.array(end), fun=-1.0, success=False)
    monkeypatch.setattr(optimize, "minimize", lambda *args, **kwargs: failure)
    np.testing.assert_array_equal(JUDGE.best_weights(CANDIDATES), [1, 0])
