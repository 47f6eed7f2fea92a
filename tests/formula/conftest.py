import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb
from glmnet_bridge.formula import build_frame


@pytest.fixture
def df():
    rng = np.random.default_rng(5)
    n = 120
    return pd.DataFrame(
        {
            "y": rng.integers(0, 2, n),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 5, n),
            "k": rng.integers(1, 4, n),
            "g": np.resize(["b", "a", "c"], n),
        },
        index=np.arange(n) * 10,
    )


@pytest.fixture
def build():
    def build(formula, data, response="binomial", namespace=None, **options):
        return build_frame(formula, data, response=response, namespace=namespace or {}, **options)

    return build


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(results, **options):
        results.save(tmp_path / "model.gb")
        return gb.load(tmp_path / "model.gb", **options)

    return reloaded
