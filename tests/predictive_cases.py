"""A table with a response of every kind, in groups."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit


@cache
def responses(n_rows=300, n_groups=15, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n_rows))
    groups = np.arange(n_rows) % n_groups
    eta = 0.5 * x + rng.normal(0, 0.8, n_groups)[groups]
    is_positive = rng.random(n_rows) < expit(0.8 + rng.normal(0, 1.2, n_groups)[groups])
    rows = pd.DataFrame({"x": x, "z": z, "g": groups, "h": rng.integers(0, 12, n_rows)})
    rows["w"] = rng.integers(1, 5, n_rows)
    rows["y"] = eta + rng.normal(size=n_rows)
    rows["count"] = rng.poisson(np.exp(1 + eta))
    rows["large"] = rng.poisson(np.exp(7 + eta))
    rows["amount"] = rng.gamma(3, np.exp(eta) / 3)
    rows["cost"] = rng.gamma(rng.poisson(np.exp(eta)), 1.0)
    rows["share"] = rng.beta(8 * expit(eta), 8 * expit(-eta))
    rows["answer"] = np.where(rng.random(n_rows) < expit(eta), "yes", "no")
    rows["s"] = rng.binomial(20, expit(eta))
    rows["f"] = 20 - rows.s
    rows["visits"] = rows["count"] * is_positive
    rows["spend"] = rows.amount * is_positive
    cuts = [-np.inf, -3, -1, 1, 3, np.inf]
    rows["grade"] = pd.cut(eta + rng.logistic(size=n_rows), cuts, labels=list("edcba"))
    return rows
