"""Textbook GLM formulas in mpmath: the reference where double precision is in doubt."""

import mpmath as mp
import numpy as np

INVERSE_LINKS = {
    "logit": lambda eta: 1 / (1 + mp.exp(-eta)),
    "probit": mp.ncdf,
    "cloglog": lambda eta: 1 - mp.exp(-mp.exp(eta)),
    "loglog": lambda eta: mp.exp(-mp.exp(-eta)),
    "cauchit": lambda eta: mp.mpf(1) / 2 + mp.atan(eta) / mp.pi,
    "log": mp.exp,
    "identity": lambda eta: eta,
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: 1 / mp.sqrt(eta),
    "sqrt": lambda eta: eta**2,
}
POWERS = {"gaussian": 0, "poisson": 1, "gamma": 2, "inverse_gaussian": 3}


def variance(family, mean):
    if family.name == "binomial":
        return mean * (1 - mean)
    if family.name == "negative_binomial":
        return mean + mean**2 / family.theta
    return mean ** mp.mpf(family.var_power if family.name == "tweedie" else POWERS[family.name])


def x_log_ratio(x, other):
    return x * mp.log(x / other) if x else 0


def unit_deviance(family, y, mean):
    match family.name:
        case "gaussian":
            return (y - mean) ** 2
        case "binomial":
            return 2 * (x_log_ratio(y, mean) + x_log_ratio(1 - y, 1 - mean))
        case "poisson":
            return 2 * (x_log_ratio(y, mean) - y + mean)
        case "gamma":
            return 2 * (y / mean - 1 - mp.log(y / mean))
        case "inverse_gaussian":
            return (y - mean) ** 2 / (y * mean**2)
        case "negative_binomial":
            return 2 * (x_log_ratio(y, mean) - x_log_ratio(y + family.theta, mean + family.theta))
    a, b = 1 - mp.mpf(family.var_power), 2 - mp.mpf(family.var_power)
    return 2 * (y**b / (a * b) - y * mean**a / a + mean**b / b)


def fit(family, design, y, start, weights=None, offset=None, digits=90):
    """Polish `start` by Newton's method; return estimates, standard errors and the deviance."""
    n, p = design.shape
    inverse = INVERSE_LINKS[family.link.name]
    with mp.workdps(digits):
        x, coefs, h = mp.matrix(design.tolist()), mp.matrix(list(start)), mp.mpf(10) ** -20
        y = [mp.mpf(float(value)) for value in y]
        weights = [1] * n if weights is None else [float(value) for value in weights]
        offset = mp.matrix([0] * n if offset is None else list(offset))

        def gram(diagonal):
            return x.T * mp.matrix([[d * v for v in x[i, :]] for i, d in enumerate(diagonal)])

        for _ in range(30):
            rows = []
            for eta, y_i, w in zip(x * coefs + offset, y, weights, strict=True):
                means = [inverse(eta + k * h) for k in (-1, 0, 1)]
                below, at, above = (w * unit_deviance(family, y_i, mean) for mean in means)
                precision = w / variance(family, means[1])
                rows.append(
                    (
                        at,
                        (below - above) / (4 * h),
                        (above - 2 * at + below) / (2 * h * h),
                        precision * ((means[2] - means[0]) / (2 * h)) ** 2,
                        precision * (y_i - means[1]) ** 2,
                    )
                )
            deviance, score, observed, expected, pearson = zip(*rows, strict=True)
            step = mp.lu_solve(gram(observed), x.T * mp.matrix(score))
            coefs += step
            if all(abs(s) <= 1e-25 * abs(c) for s, c in zip(step, coefs, strict=True)):
                break
        else:
            raise AssertionError("the reference did not converge")
        scale = sum(pearson) / (n - p) if family.estimates_scale else 1
        covariance = gram(expected) ** -1
        errors = [mp.sqrt(scale * covariance[j, j]) for j in range(p)]
        return np.array(list(coefs), float), np.array(errors, float), float(sum(deviance))
