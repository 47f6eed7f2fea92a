"""Inverse links, activations, and each family's mean.

A SQL expression cannot name a value, so these are written to use their argument seldom.
"""

import math
from collections.abc import Callable, Sequence

from glmnet_bridge.export import arithmetic
from glmnet_bridge.export.arithmetic import maximum, minimum
from glmnet_bridge.export.graph import OpNode, apply, constant, softmax, stack, total, where
from glmnet_bridge.export.products import column
from glmnet_bridge.families import Family

_NORMAL_NODES = 10
_SATURATED = 300.0  # its exponential can be squared without overflow


def _exp(x: OpNode) -> OpNode:
    return apply("exp", x)


def _logistic(x: OpNode) -> OpNode:
    return apply("logistic", x)


def _one_less_exp_of_minus(x: OpNode) -> OpNode:
    """Return 1 - exp(-x) for x > 0, with all its digits however small x is."""
    return 2.0 / (1.0 + 1.0 / apply("tanh", x / 2.0))


def _log1p(x: OpNode) -> OpNode:
    return where(x < 1e-5, 1.0 / (1.0 / x + 0.5), apply("log", 1.0 + x))


def _normal_cdf(eta: OpNode) -> OpNode:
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


def _cloglog(eta: OpNode) -> OpNode:
    return _one_less_exp_of_minus(_exp(minimum(maximum(eta, -_SATURATED), _SATURATED)))


INVERSE_LINKS: dict[str, Callable[[OpNode], OpNode]] = {
    "logit": _logistic,
    "probit": _normal_cdf,
    "cloglog": _cloglog,
    "loglog": lambda eta: _exp(-_exp(-maximum(eta, -_SATURATED))),
    "cauchit": lambda eta: 0.5 + apply("atan", eta) / math.pi,
    "log": _exp,
    "identity": lambda eta: eta,
    "inverse": lambda eta: where(abs(eta) < 1e-300, math.nan, 1.0 / eta),
    "inverse_squared": lambda eta: where(eta > 0.0, 1.0 / apply("sqrt", eta), math.nan),
    "sqrt": lambda eta: apply("pow", eta, 2.0),
}
ACTIVATIONS: dict[str, Callable[[OpNode], OpNode]] = INVERSE_LINKS | {
    "logistic": _logistic,
    "tanh": lambda x: apply("tanh", x),
    "relu": lambda x: maximum(x, 0.0),
    "softplus": lambda x: maximum(x, 0.0) + apply("log", 1.0 + _exp(-abs(x))),
    "silu": lambda x: x * _logistic(x),
}


def mean_of(family: Family, eta: OpNode, part: str | None = None) -> OpNode:
    """Describe `family.mean` or a `part` of it, in the operations of `_GraphAlgebra`."""
    if part is not None:
        return family.part_expression(_GraphAlgebra(eta), part)
    if not family.has_mean_expression:
        raise ValueError(
            f"The family {family.name!r} computes its mean in Python, so it cannot be exported. "
            "To use the model elsewhere, save() it."
        )
    return family.mean_expression(_GraphAlgebra(eta))


class _GraphAlgebra:
    """The `Algebra` of `families/algebra.py`, on the nodes of a graph."""

    def __init__(self, eta: OpNode) -> None:
        self._eta = eta
        self.predictors = [column(eta, at) for at in range(eta.width)]

    def probabilities(self) -> OpNode:
        return softmax(self._eta)

    def inverse_link(self, name: str, eta: OpNode) -> OpNode:
        return INVERSE_LINKS[name](eta)

    def constant(self, value: float) -> OpNode:
        return constant(value)

    def at_least(self, x: OpNode, bound: float) -> OpNode:
        return maximum(x, bound)

    def exp(self, x: OpNode) -> OpNode:
        return arithmetic.exp(x)

    def log1p(self, x: OpNode) -> OpNode:
        return _log1p(x)

    def one_less_exp_of_minus(self, x: OpNode) -> OpNode:
        return _one_less_exp_of_minus(x)

    def side_by_side(self, columns: Sequence[OpNode]) -> OpNode:
        return stack(list(columns))
