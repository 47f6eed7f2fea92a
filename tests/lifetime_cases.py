"""The rows of fixtures/lifetimes.R, and what R's survival and cmprsk made of them."""

import json
from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parent / "fixtures"
R = json.loads((FOLDER / "lifetimes.json").read_text())
ROWS = pd.read_csv(FOLDER / "lifetimes.csv")
ROWS["fate"] = pd.Categorical(ROWS.fate, ["none", "relapse", "death"])
ROWS["copies"] = 1 + ROWS.index % 3
REPEATED = ROWS.loc[ROWS.index.repeat(ROWS.copies)].reset_index(drop=True)
TIMES = [3, 10.5, 20]
NEW = pd.DataFrame({"x": [-1, 0.5], "arm": ["a", "b"], "sex": ["f", "m"]})
