"""The formula's own transforms, from the states that they learnt."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from glmnet_bridge._typing import Floats, Operand
from glmnet_bridge.export import arithmetic, graph, symbols
from glmnet_bridge.export.graph import Node, Pieces
from glmnet_bridge.export.products import outer, times
from glmnet_bridge.export.symbols import Number, Symbol, number_of
from glmnet_bridge.formula.coarsening import OTHER
from glmnet_bridge.formula.evaluation import probing
from glmnet_bridge.formula.transforms import TRANSFORMS, State, Tensor


def _standardised(state: State, x: Node) -> Node:
    return (x - state["shift"]) / state["scale"]


def _polynomial(state: State, x: Node) -> Node:
    """Write each orthogonal one as a product over its roots: in SQL a recurrence would explode."""
    from scipy.linalg import eigvalsh_tridiagonal

    if "degree" in state:
        return graph.stack([graph.apply("pow", x, k + 1.0) for k in range(state["degree"])])
    middles, sizes = state["middles"], state["sizes"]
    centred, columns = x - middles[0], []
    for degree in range(1, len(sizes)):
        roots = eigvalsh_tridiagonal(middles[:degree] - middles[0], sizes[1:degree])
        factors = ((centred - root) / size for root, size in zip(roots, sizes[1:], strict=False))
        columns.append(graph.product(factors) / sizes[0])
    return graph.stack(columns)


def _spline(name: str, state: State, x: Node) -> Node:
    """Read a basis's polynomials off its own values, between each pair of knots."""
    knots, degree = np.unique(state["knots"]), state.get("degree", 3)
    span = knots[-1] - knots[0]
    stretches = [(low, high, degree) for low, high in pairwise(knots)]
    if name in ("ns", "cr"):  # which go on as straight lines
        stretches = [(knots[0] - span, knots[0], 1), *stretches, (knots[-1], knots[-1] + span, 1)]
    basis = partial(TRANSFORMS[name].apply, state)
    with probing():
        coefs = np.array([_interpolant(basis, *each, degree) for each in stretches])
    origins = np.array([low for low, *_ in stretches])
    x = arithmetic.wrapped(x, knots[0], span) if name == "cc" else x
    return graph.piecewise(x, Pieces(origins[1:], origins, coefs))


def _interpolant(
    basis: Callable[[Floats], Floats], low: float, high: float, degree: int, padded: int
) -> Floats:
    width, powers = high - low, np.arange(degree, -1, -1)[:, None]
    points = low + width * (np.polynomial.chebyshev.chebpts1(degree + 1) + 1) / 2
    values = np.reshape(basis(points), (len(points), -1))
    coefs = np.linalg.lstsq(np.vander((points - low) / width), values, rcond=None)[0]
    return np.pad(coefs / width**powers, [(padded - degree, 0), (0, 0)])


def tensor(state: State, *bases: Node) -> Node:
    products = reduce(outer, bases)
    return times(products, Tensor().apply(state, np.eye(products.width)))


def _band(state: State, x: Operand) -> Symbol:
    number: Number = number_of(x)
    edges = state["edges"].astype(np.float32 if number.narrow else np.float64).astype(np.float64)
    labels, code = state["labels"], graph.interval(number.value, edges, state["right"])
    if not number.value.partial:
        return symbols.coded(code, labels, labels)
    code = graph.where(graph.present(number.value), code, len(labels))
    return symbols.coded(code, [*labels, None], labels)


def _lump(state: State, x: Symbol) -> Symbol:
    kept = state["levels"]
    return symbols.coded(x.among(kept), [*kept, OTHER]) if state["pooled"] else x


#: Those that give numbers, from an argument that must be finite.
OF_NUMBERS: dict[str, Callable[[State, Node], Node]] = {
    **dict.fromkeys(["center", "standardize", "scale"], _standardised),
    **{name: partial(_spline, name) for name in ("bs", "cr", "cc", "ns")},
    "poly": _polynomial,
}
TO_LABELS: dict[str, Callable[[State, Symbol], Symbol]] = {"band": _band, "lump": _lump}
