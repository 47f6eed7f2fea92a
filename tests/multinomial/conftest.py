import json
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(scope="module")
def r():
    return json.loads((Path(__file__).parents[1] / "fixtures" / "multinomial.json").read_text())


@pytest.fixture
def trips(r):
    return pd.DataFrame(r["data"])
