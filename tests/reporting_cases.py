"""The tables that R's answers in fixtures/reporting.json are for."""

import json
from pathlib import Path

import pandas as pd

FIXTURES = Path(__file__).parent / "fixtures"
R = json.loads((FIXTURES / "reporting.json").read_text())
DATA = pd.read_csv(FIXTURES / "reporting.csv")
IMPUTED = [rows for _, rows in pd.read_csv(FIXTURES / "imputed.csv").groupby(".imp")]
