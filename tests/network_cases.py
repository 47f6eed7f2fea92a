"""Data with a known, bent mean, and a network recomputed from its published weights."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

ACTIVATIONS = {
    "tanh": np.tanh,
    "logistic": expit,
    "relu": lambda a: np.maximum(a, 0),
    "softplus": lambda a: np.logaddexp(0, a),
    "probit": ndtr,
    "cloglog": lambda a: -np.expm1(-np.exp(a)),
    "cauchit": lambda a: 0.5 + np.arctan(a) / np.pi,
    "log": np.exp,
    "sqrt": np.square,
    "inverse": np.reciprocal,
    "inverse_squared": lambda a: a**-0.5,
}
FORMULA = "y ~ age + dose + noise + site"


def bent(n=600, seed=0):
    """Return rows whose `eta` is U-shaped in age, with a binary `y`."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "age": rng.uniform(20, 80, n),
            "dose": rng.normal(0.01, 0.002, n),
            "noise": rng.normal(size=n),
            "site": rng.choice(list("abc"), n),
        }
    )
    data["eta"] = ((data.age - 50) / 18) ** 2 - 1 + 200 * (data.dose - 0.01)
    data["eta"] += 0.5 * (data.site == "b")
    return data.assign(y=rng.binomial(1, expit(data.eta)))


def by_hand(fit, design):
    """Return the linear predictors that `layer_weights` give for a patsy design."""
    values = design.assign(Intercept=1.0)
    *hidden, output = (table.fillna(0) for table in fit.layer_weights.values())
    for table in hidden:
        values = values.join(ACTIVATIONS[fit.activation](values[table.index] @ table))
    return values[output.index] @ output
