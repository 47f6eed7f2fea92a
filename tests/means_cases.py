"""The table that R's answers in fixtures/means.json are for."""

import json
from pathlib import Path

import pandas as pd

FIXTURES = Path(__file__).parent / "fixtures"
R = json.loads((FIXTURES / "means.json").read_text())
DATA = pd.read_csv(FIXTURES / "means.csv")
