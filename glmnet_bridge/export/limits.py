"""How large each term may be before the model's arithmetic could overflow.

PostgreSQL aborts a query that overflows, and other engines can turn ∞ - ∞ into a number. A
test at every product would multiply the length of the SQL. So a limit on the mean is passed back
through the model to its terms, and each is tested once.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from glmnet_bridge.export import graph
from glmnet_bridge.export.graph import OpNode, Pieces

LARGEST = 1e308
_BOUNDED_FUNCTIONS = ("logistic", "softmax", "tanh", "sin", "cos", "zero_sign")


def magnitude_limits(*roots: OpNode) -> dict[OpNode, float]:
    """Return a limit for the absolute value of each node, and of each term that is `checked`."""
    limits: dict[OpNode, float] = defaultdict(lambda: LARGEST)
    term_limits: dict[OpNode, float] = {}
    for node in reversed(list(graph.walk(*roots))):
        if node.op == "checked":
            term_limits[node.data] = min(limits[node], term_limits.get(node.data, LARGEST))
        elif not node.partial:
            for arg, limit in _argument_limits(node, limits[node]):
                limits[arg] = min(limits[arg], limit)
    return {**limits, **term_limits}


def requirements(valid: OpNode, limits: Mapping[OpNode, float]) -> list[OpNode]:
    """List the conditions of a valid row, with each finite term held to its limit."""
    conditions = list(valid.args)
    for at, condition in enumerate(conditions):
        if condition.op == "finite":
            (term,) = condition.args
            exponent = math.floor(math.log10(limits.get(term, LARGEST)))
            conditions[at] = abs(term) < float(f"1e{exponent}")
    return conditions


def _argument_limits(node: OpNode, limit: float) -> Iterator[tuple[OpNode, float]]:
    """Yield limits on a node's arguments that keep it within its own."""
    args = node.args
    match node.op:
        case "add" | "sub" | "sum":
            shared = limit / len(args)
        case "softmax":  # which takes differences
            shared = LARGEST / 2
        case "neg" | "abs" | "floor" | "max" | "min" | "stack" | "where":
            shared = limit
        case "matmul":
            shared = limit / float(np.abs(node.data).sum(axis=0).max())
        case "pow":
            shared = limit ** (1 / float(args[1].data[0]))
        case "div" if args[1].op == "constant":
            shared = limit * float(np.abs(args[1].data).min())
        case "div":  # the links keep their divisors away from zero
            shared = LARGEST if args[0].op == "constant" else math.sqrt(limit)
        case "mul":
            args, shared = _factor_limits(graph.operands(node), limit)
        case "piecewise":
            shared = _extrapolation_limit(node.data, limit)
        case _:
            return
    yield from ((arg, shared) for arg in args)


def _factor_limits(factors: list[OpNode], limit: float) -> tuple[tuple[OpNode, ...], float]:
    """Share a product's limit equally among the factors whose size is not known."""
    sizes = [_known_size(factor) for factor in factors]
    unknown = tuple(factor for factor, size in zip(factors, sizes, strict=True) if size is None)
    known = math.prod(max(size, 1.0) for size in sizes if size is not None)
    return unknown, (limit / known) ** (1 / max(len(unknown), 1))


def _known_size(node: OpNode) -> float | None:
    if node.op in ("constant", "take", "bounded"):
        return float(np.abs(node.data).max())
    if node.op == "where" and all(arg.op == "constant" for arg in node.args[1:]):
        return max(float(np.abs(arg.data).max()) for arg in node.args[1:])
    return 1.0 if node.op in _BOUNDED_FUNCTIONS else None


def _extrapolation_limit(pieces: Pieces, limit: float) -> float:
    """Only the first and last polynomials reach far from their origins."""
    sizes = np.abs(pieces.coefs[[0, -1]]).max(axis=(0, 2))[::-1].tolist()
    share = limit / len(sizes)
    reaches = (
        share ** (1 / power) / size ** (1 / power)
        for power, size in enumerate(sizes)
        if power and size
    )
    return min(reaches, default=LARGEST)
