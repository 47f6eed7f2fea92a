"""The simulated rows that R's answers in fixtures/glm.json belong to."""

import json
from pathlib import Path

import pandas as pd

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = pd.read_csv(FIXTURES / "glm.csv")
ANSWERS = json.loads((FIXTURES / "glm.json").read_text())


def case_name(case):
    return "-".join([case["formula"].replace(" ", ""), *case["options"].values()])
