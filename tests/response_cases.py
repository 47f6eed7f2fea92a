"""The rows of the tests of ordinal and two-part models, and what R makes of them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

FIXTURES = Path(__file__).parent / "fixtures"
R = json.loads((FIXTURES / "responses.json").read_text())
DATA = pd.read_csv(FIXTURES / "responses.csv")


def assert_agrees(fit, case, rtol=1e-6):
    assert fit.converged
    assert_allclose((fit.params - case["params"]) / case["bse"], 0, atol=rtol)
    assert_allclose(fit.bse, case["bse"], rtol=rtol)
    assert fit.llf == pytest.approx(case["llf"], abs=1e-7)


def slopes(function, point, step=1e-5):
    """Return central differences in each entry of the last axis, along a new last axis."""
    steps = step * np.eye(point.shape[-1])
    return np.stack([function(point + h) - function(point - h) for h in steps], -1) / (2 * step)
