"""Inverse links, activations, and each family's mean.

A SQL expression cannot name a value, so these are written to use their argument seldom.
"""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise

from glmnet_bridge.export import arithmetic
from glmnet_bridge.export.arithmetic import maximum, minimum
from glmnet_bridge.export.graph import Node, apply, constant, softmax, stack, total, where
from glmnet_bridge.export.products import column
from glmnet_bridge.families import Family, Multinomial, Ordinal
from glmnet_bridge.families.zeros import Hurdle, RateHurdle, TwoPart

_NORMAL_NODES = 10
_SATURATED = 300.0  # its exponential can be squared without overflow
# These are added to divisors, which may have underflowed.
_LEAST_MEAN = 1e-100
_LEAST_THETA = 1e-40


def _exp(x: Node) -> Node:
    return apply("exp", x)


def _logistic(x: Node) -> Node:
    return apply("logistic", x)


def _one_less_exp_of_minus(x: Node) -> Node:
    """Return 1 - exp(-x) for x > 0, with all its digits however small x is."""
    return 2.0 / (1.0 + 1.0 / apply("tanh", x / 2.0))


def _log1p(x: Node) -> Node:
    return where(x < 1e-5, 1.0 / (1.0 / x + 0.5), apply("log", 1.0 + x))


def _normal_cdf(eta: Node) -> Node:
    """Return Φ(η), which no database has, by the midpoint rule on an integral for erfc.

    With x = |η| / √2, a step h and tₖ = (k + ½)h, the smaller tail is

        (h / π) x exp(-x²) Σₖ exp(-tₖ²) / (tₖ² + x²) + 1 / (1 + exp(2πx / h)).

    The last term is the residue of the integrand's pole, and is needed only for x < π / h. The
    relative error is about exp(-π times the number of nodes).
    """
    x = minimum(abs(eta), 30.0) / math.sqrt(2)
    step = math.sqrt(math.pi / _NORMAL_NODES)
    square = apply("pow", x, 2.0)
    squared_nodes = [((k + 0.5) * step) ** 2 for k in range(_NORMAL_NODES)]
    integral = total(
        (math.exp(-squared_node) / (squared_node + square) for squared_node in squared_nodes),
        eta.width,
    )
    residue = where(x < math.pi / step, _logistic(x * (-2 * math.pi / step)), 0.0)
    tail = step / math.pi * x * _exp(-square) * integral + residue
    return abs(where(eta > 0.0, 1.0, 0.0) - tail)


def _cloglog(eta: Node) -> Node:
    return _one_less_exp_of_minus(_exp(minimum(maximum(eta, -_SATURATED), _SATURATED)))


INVERSE_LINKS: dict[str, Callable[[Node], Node]] = {
    "logit": _logistic,
    "probit": _normal_cdf,
    "cloglog": _cloglog,
    "cauchit": lambda eta: 0.5 + apply("atan", eta) / math.pi,
    "log": _exp,
    "identity": lambda eta: eta,
    "inverse": lambda eta: where(abs(eta) < 1e-300, math.nan, 1.0 / eta),
    "inverse_squared": lambda eta: where(eta > 0.0, 1.0 / apply("sqrt", eta), math.nan),
    "sqrt": lambda eta: apply("pow", eta, 2.0),
}
ACTIVATIONS: dict[str, Callable[[Node], Node]] = INVERSE_LINKS | {
    "logistic": _logistic,
    "tanh": lambda x: apply("tanh", x),
    "relu": lambda x: maximum(x, 0.0),
    "softplus": lambda x: maximum(x, 0.0) + apply("log", 1.0 + _exp(-abs(x))),
    "silu": lambda x: x * _logistic(x),
}


def mean_of(family: Family, eta: Node) -> Node:
    """Describe `family.mean`. A subclass that has its own is not taken for its parent."""
    definition = type(family).mean
    if definition is Family.mean:
        return INVERSE_LINKS[family.link.name](column(eta, 0))
    if definition is Multinomial.mean:
        return softmax(eta)
    if definition is Ordinal.mean:
        return _ordinal(family, eta)
    if isinstance(family, TwoPart) and definition in (TwoPart.mean, Hurdle.mean):
        return _two_part(family, eta)
    raise ValueError(
        f"The family {family.name!r} computes its mean in Python, so it cannot be exported. "
        "To use the model elsewhere, save() it."
    )


def _ordinal(family: Family, eta: Node) -> Node:
    """Describe each class's probability, as a difference of cumulative probabilities."""
    gaps = (arithmetic.exp(column(eta, at)) for at in range(1, eta.width))
    thresholds = accumulate(gaps, initial=constant(0.0))
    cumulative = [
        INVERSE_LINKS[family.link.name](threshold - column(eta, 0)) for threshold in thresholds
    ]
    return stack(
        [high - low for low, high in pairwise([constant(0.0), *cumulative, constant(1.0)])]
    )


def _two_part(family: TwoPart, eta: Node) -> Node:
    mean = INVERSE_LINKS[family.link.name](column(eta, 0))
    zero_eta = column(eta, 1)
    if not isinstance(family, Hurdle):
        return _logistic(-zero_eta) * mean
    if family.base == "gamma":
        return _logistic(zero_eta) * mean
    # ONNX Runtime gives NaN for this sum when the linear predictor is far below zero.
    mean = _exp(maximum(column(eta, 0), -_SATURATED)) + _LEAST_MEAN
    chance_positive = _logistic(zero_eta)
    if isinstance(family, RateHurdle):
        chance_positive = _chance_of_any(family, _exp(zero_eta) + _LEAST_MEAN, eta)
    return chance_positive * (mean / _chance_of_any(family, mean, eta))


def _chance_of_any(family: TwoPart, mean: Node, eta: Node) -> Node:
    """Describe the probability that a count with this mean is positive."""
    minus_log_zero = mean
    if family.base == "negative_binomial":
        theta = _exp(column(eta, 2)) if family.theta is None else constant(family.theta)
        theta = theta + _LEAST_THETA
        minus_log_zero = theta * _log1p(mean / theta)
    return _one_less_exp_of_minus(minus_log_zero)
