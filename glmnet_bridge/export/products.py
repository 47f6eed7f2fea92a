"""Products with weights, which are folded into the tables and polynomials that they multiply.

So a factor or a spline is one look-up in a row, however many columns it has in the design.
"""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.export import graph
from glmnet_bridge.export.graph import OpNode


def times(x: OpNode, weights: Floats) -> OpNode:
    """Multiply by a matrix that has a row for each of a node's values."""
    width = weights.shape[1]
    if not weights.any():
        return graph.constant(np.zeros(width))
    if (folded := _folded(x, weights)) is not None:
        return folded
    if x.width == 1:
        return x if width == 1 and weights[0, 0] == 1 else weights[0] * x
    return graph.derived("matmul", [x], width, weights)


def column(x: OpNode, at: int) -> OpNode:
    return x if x.width == 1 else times(x, np.eye(x.width, 1, -at))


def outer(slow: OpNode, fast: OpNode) -> OpNode:
    """Return the product of each value of one node with each of another's."""
    return graph.stack([column(slow, at) * fast for at in range(slow.width)])


def _folded(x: OpNode, weights: Floats) -> OpNode | None:
    """Return `x` times the weights with no new product, or None if it cannot absorb them."""
    match x.op:
        case "constant":
            return graph.constant(x.data @ weights)
        case "take":
            return graph.take(x.args[0], x.data @ weights)
        case "piecewise":
            return graph.piecewise(x.args[0], x.data._replace(coefs=x.data.coefs @ weights))
        case "matmul":
            return times(x.args[0], x.data @ weights)
        case "sum":
            return graph.total((times(part, weights) for part in x.args), weights.shape[1])
        case "mul" if x.args[0].width == 1 < x.width:
            return x.args[0] * times(x.args[1], weights)
        case "stack":
            return _of_stack(x.args, weights)
    return None


def _of_stack(parts: tuple[OpNode, ...], weights: Floats) -> OpNode:
    """Fold what can be folded, and leave the other parts side by side for one product."""
    terms = []
    plain = []
    rows = []
    starts = np.cumsum([part.width for part in parts])[:-1]
    for part, part_weights in zip(parts, np.split(weights, starts), strict=True):
        if not part_weights.any():
            continue
        if (folded := _folded(part, part_weights)) is not None:
            terms.append(folded)
        else:
            plain.append(part)
            rows.append(part_weights)
    width = weights.shape[1]
    if len(plain) == 1:
        terms.insert(0, times(plain[0], rows[0]))
    elif plain:
        terms.insert(0, graph.derived("matmul", [graph.stack(plain)], width, np.vstack(rows)))
    return graph.total(terms, width)
