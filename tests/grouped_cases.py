"""The rows of the tests of random and absorbed effects, and what R makes of them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

FIXTURES = Path(__file__).parent / "fixtures"
R = json.loads((FIXTURES / "mixed.json").read_text())
DATA = pd.read_csv(FIXTURES / "mixed.csv")
DATA["copies"] = 1 + np.arange(len(DATA)) % 3
DATA["grade"] = np.digitize(DATA["level"], [-1, 0, 1])
DATA["open"] = DATA["spread"] * (((DATA.index + 1) % 4 > 0) | (DATA["x"] < 1.5))

#: The arguments that give the conventional numbers of a mixed model that is not Gaussian.
LAPLACE = {"quadrature": 1, "use_t": False}


def uncorrected(options):
    """Return the options, with what makes a fit with absorb= the one with dummy variables."""
    family = options.get("family", "binomial")
    has_shape = family == "negative_binomial" or (family == "gamma" and "hurdle" in options)
    is_corrected = has_shape or family in ("binomial", "ordinal", "multinomial", "quasipoisson")
    return options | {"bias_correction": False} if is_corrected else options
