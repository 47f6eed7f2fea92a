"""The formula's own transforms, from the states that they learnt."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from glmnet_bridge._typing import Floats, Operand
from glmnet_bridge.export import arithmetic, graph, symbols
from glmnet_bridge.export.graph import OpNode, Pieces
from glmnet_bridge.export.products import outer, times
from glmnet_bridge.export.symbols import Number, Symbol, UntraceableError, number_of
from glmnet_bridge.formula.evaluate.coarsening import OTHER
from glmnet_bridge.formula.evaluate.evaluation import probing
from glmnet_bridge.formula.evaluate.transforms import TRANSFORMS, State, Tensor

_POLYNOMIAL_TOLERANCE = 1e-9


def _standardised(state: State, x: OpNode) -> OpNode:
    return (x - state["shift"]) / state["scale"]


def _polynomial(state: State, x: OpNode) -> OpNode:
    """Describe each orthogonal polynomial as a product over its roots.

    SQL cannot name a value, so the text of the recurrence would grow exponentially.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    if "degree" in state:
        return graph.stack([graph.apply("pow", x, k + 1.0) for k in range(state["degree"])])
    middles = state["middles"]
    sizes = state["sizes"]
    centred = x - middles[0]
    columns = []
    for degree in range(1, len(sizes)):
        roots = eigvalsh_tridiagonal(middles[:degree] - middles[0], sizes[1:degree])
        _check_roots(state, roots)
        factors = ((centred - root) / size for root, size in zip(roots, sizes[1:], strict=False))
        columns.append(graph.product(factors) / sizes[0])
    return graph.stack(columns)


def _check_roots(state: State, roots: Floats) -> None:
    """Refuse a polynomial that the rounding of its roots would change where the data lie.

    The data lie about the nodes of their Gaussian quadrature. There, moving root j by δ changes the
    polynomial by δ times the product of its other factors.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    middles = state["middles"]
    sizes = state["sizes"]
    nodes = eigvalsh_tridiagonal(middles - middles[0], sizes[1:])
    distances = np.abs(nodes[:, None] - roots) / sizes[1 : len(roots) + 1]
    rounding = np.finfo(float).eps * np.abs(nodes).max() / sizes[1 : len(roots) + 1]
    values = distances.prod(axis=1)
    changes = (distances + rounding).prod(axis=1) - values
    # The polynomial, less its factor 1 / sizes[0], has a root mean square of 1 over the data.
    if (changes > _POLYNOMIAL_TOLERANCE * np.maximum(values, 1)).any():
        raise UntraceableError(
            "a few of its values lie so far from the rest that its polynomial cannot be written "
            "accurately; take their logarithm, or lower the degree"
        )


def _spline(name: str, state: State, x: OpNode) -> OpNode:
    """Read a basis's polynomials off its own values, between each pair of knots."""
    knots = np.unique(state["knots"])
    degree = state.get("degree", 3)
    span = knots[-1] - knots[0]
    stretches = [(low, high, degree) for low, high in pairwise(knots)]
    if name in ("ns", "cr"):  # which go on as straight lines, outwards from the end knots
        below = 2 * knots[0] - knots[1]
        above = 2 * knots[-1] - knots[-2]
        stretches = [(knots[0], below, 1), *stretches, (knots[-1], above, 1)]
    basis = partial(TRANSFORMS[name].apply, state)
    with probing():
        coefs = np.array(
            [
                _interpolant(basis, origin, end, piece_degree, padded=degree)
                for origin, end, piece_degree in stretches
            ]
        )
    origins = np.array([origin for origin, *_ in stretches])
    x = arithmetic.wrapped(x, knots[0], span) if name == "cc" else x
    return graph.piecewise(x, Pieces(origins[1:], origins, coefs))


def _interpolant(
    basis: Callable[[Floats], Floats], origin: float, end: float, degree: int, padded: int
) -> Floats:
    """Return a basis's coefficients in powers of x - `origin`, from Chebyshev points to `end`."""
    width = end - origin
    powers = np.arange(degree, -1, -1)[:, None]
    points = origin + width * (np.polynomial.chebyshev.chebpts1(degree + 1) + 1) / 2
    values = np.reshape(basis(points), (len(points), -1))
    coefs = np.linalg.lstsq(np.vander((points - origin) / width), values, rcond=None)[0]
    return np.pad(coefs / width**powers, [(padded - degree, 0), (0, 0)])


def tensor(state: State, *bases: OpNode) -> OpNode:
    products = reduce(outer, bases)
    return times(products, Tensor().apply(state, np.eye(products.width)))


def _band(state: State, x: Operand) -> Symbol:
    number: Number = number_of(x)
    labels = state["labels"]
    code = number.in_precision(
        lambda value, edges: graph.interval(value, np.array(edges), state["right"]),
        state["edges"].tolist(),
    )
    if not number.value.may_be_nan:
        return symbols.coded(code, labels, labels)
    code = graph.where(graph.present(number.value), code, len(labels))
    return symbols.coded(code, [*labels, None], labels)


def _lump(state: State, x: Symbol) -> Symbol:
    kept = state["levels"]
    if not state["pooled"]:
        return symbols.Labels(x.among)
    if isinstance(x, Number) and x.value.may_be_nan:  # which is no label, and so not a rare one
        kept = [*kept, None]
    return symbols.coded(x.among(kept), [*kept, OTHER])


#: Those that pass infinity and NaN on, as arithmetic does.
OF_ANY_NUMBER = ("center", "standardize", "scale")
#: Those that give numbers. The argument of any other must be finite.
OF_NUMBERS: dict[str, Callable[[State, OpNode], OpNode]] = {
    **dict.fromkeys(OF_ANY_NUMBER, _standardised),
    **{name: partial(_spline, name) for name in ("bs", "cr", "cc", "ns")},
    "poly": _polynomial,
}
TO_LABELS: dict[str, Callable[[State, Symbol], Symbol]] = {"band": _band, "lump": _lump}
