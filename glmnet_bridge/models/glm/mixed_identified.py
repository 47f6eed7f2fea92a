"""Random terms whose variances the data cannot determine.

The random effects give the rows' linear predictors the covariance V = Σ G[a, b] V[a, b], summed
over the terms and the pairs (a, b) of a term's slopes z. Entry (i, j) of V[a, b] is z[i, a] z[j, b]
if rows i and j are in one group, and otherwise 0. The parameters G are identified if the matrices
V[a, b] are linearly independent. Their inner products need only sums within the cells that two
groupings have in common:

    <V[a, b], V[c, d]> = Σ over cells of S[a, c] S[b, d],   S[a, c] = Σ z[i, a] z[i, c].

A residual variance adds a diagonal matrix to the set. A single binary or categorical outcome cannot
show overdispersion, since its mean fixes its distribution. So its diagonal entry is left out.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, lstsq

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.families import Family
from glmnet_bridge.families.laws import DISPERSION
from glmnet_bridge.fitting.effects import level_codes
from glmnet_bridge.fitting.marginal.random_effects import (
    n_predictors_with_random_effects,
    slopes_of,
    whitener_of,
)
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.terms.layout import RandomTerm
from glmnet_bridge.linalg.covariance import MOST_DENSE_COLUMNS
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.grouped import crossed_codes
from glmnet_bridge.linalg.threads import row_chunks

_DEPENDENT = 1e-11  # an eigenvalue of the inner products, when each matrix has a norm of 1
_SPANNED = 1e-8  # the squared norm that such a matrix may have outside a span
_REFINEMENTS = 3  # of a regression by its normal equations, which restore the digits that they lose


class _Structure(NamedTuple):
    """A random term on the rows that inform it.

    `slopes` are the `raw_slopes`, whitened. `parameters` is the duplication matrix that maps the
    free variances and covariances to vec(G): it has a row for each pair (a, b) of slopes.
    """

    term: RandomTerm
    codes: Indices
    raw_slopes: Floats
    slopes: Floats
    parameters: Floats


def check_identified(frame: ModelFrame, family: Family) -> None:
    """Refuse, by its name, a random term that has a variance or covariance without an estimate."""
    rows = frame.observations
    for name, predictor in frame.spec.predictors.items():
        terms = [term for term in predictor.grouped if not term.call.absorbed]
        if not terms:
            continue
        if name == family.zero_part_argument:  # a binary regression, in every row
            used = np.ones(rows.n_rows, bool)
            classes = (rows.y == 0).astype(np.float64)
            is_single_outcome = used
            residual = None
        elif name == DISPERSION:  # whose effects no residual variance can mimic
            used = ~np.isnan(family.limit_sides(rows.y))
            classes = rows.y
            is_single_outcome = np.zeros(used.sum(), bool)
            residual = None
        else:
            used = ~np.isnan(family.limit_sides(rows.y))  # not a hurdle model's zeros
            classes = rows.y
            is_single_outcome = np.zeros(used.sum(), bool)
            if family.outcome_labels or family.response_kind == "binomial":
                is_single_outcome = classes == np.rint(classes)
            residual = 1 / rows.prior_weights()[used] if family.has_residual_variance else None
        if not used.any():
            continue
        structures = [_structure(term, frame.design, family, used) for term in terms]
        for structure in structures:
            if is_single_outcome.all():
                _require_classes_to_vary(structure, classes)
            _refuse_if_spanned_by_fixed(structure.term, frame)
        _require_independent(structures, is_single_outcome, residual)


def includes_random_terms(big: ModelFrame, small: ModelFrame, family: Family) -> bool:
    """Say whether one model's matrices V span another's on the same rows, however written."""
    used = np.ones(big.design.n_rows, bool)
    of_big, of_small = (
        [_structure(term, frame.design, family, used) for term in frame.spec.layout.random]
        for frame in (big, small)
    )
    if not (of_big and of_small):
        return not of_small
    gram = _inner_products([*of_big, *of_small], ~used, None)
    n_big = sum(structure.parameters.shape[1] for structure in of_big)
    between = gram[:n_big, n_big:]
    explained = (between * lstsq(gram[:n_big, :n_big], between)[0]).sum(axis=0)
    return bool((gram.diagonal()[n_big:] - explained < _SPANNED).all())


def _structure(term: RandomTerm, design: Design, family: Family, used: Mask) -> _Structure:
    slopes = slopes_of(term, design)
    width = slopes.shape[1]
    pairs = np.eye(width**2).reshape(width**2, width, width)
    if not term.call.correlated:
        whitener = block_diag(*(whitener_of(term, slopes[:, [a]]) for a in range(width)))
        parameters = pairs[:, range(width), range(width)]
    elif (
        n_predictors_with_random_effects(family) > 1
    ):  # between two classes, G[a, b] and G[b, a] differ
        whitener = whitener_of(term, slopes)
        parameters = np.eye(width**2)
    else:
        whitener = whitener_of(term, slopes)
        first, second = np.nonzero(np.arange(width)[:, None] >= np.arange(width))
        parameters = pairs[:, first, second] + pairs[:, second, first]
    codes = level_codes(design, term.start)
    return _Structure(term, codes[used], slopes[used], slopes[used] @ whitener, parameters)


def _require_classes_to_vary(structure: _Structure, classes: Floats) -> None:
    """If no group has two classes, the likelihood is flat in the variance or rises without end."""
    term = structure.term
    codes = structure.codes
    if not _is_constant_within(codes, classes.astype(np.int64)) or not np.ptp(classes):
        return
    if np.bincount(codes).max() == 1:
        raise DataError(
            f"{term.call.name} has a level for each row, and one outcome cannot show how its own "
            "probabilities vary, so there is no variance to estimate. Remove the term."
        )
    has_random_intercept = () in term.call.terms
    if has_random_intercept:
        raise DataError(
            f"The response never varies within a group of {term.call.name}, so the term's "
            "variance has no finite estimate. Fit one row for each group without the term, or "
            f"replace it with cluster={term.call.grouping!r}."
        )


def _refuse_if_spanned_by_fixed(term: RandomTerm, frame: ModelFrame) -> None:
    """Refuse a slope whose value in every group the fixed terms already fit."""
    design = frame.design
    parametric = frame.spec.layout.parametric_terms.items()
    fixed = {name: each for name, each in parametric if each.predictor == term.call.predictor}
    columns = np.array([at for each in fixed.values() for at in each.positions], np.int64)
    if len(columns) < term.n_levels or len(columns) > MOST_DENSE_COLUMNS:
        return
    # A generic vector of group effects lies in the span of the fixed columns only if every such
    # vector does. So one regression tests all the groups. Sines are generic and need no seed.
    arbitrary = np.sin(1.0 + level_codes(design, term.start) ** 2)
    effects = slopes_of(term, design) * arbitrary[:, None]
    effects /= np.linalg.norm(effects, axis=0)
    coefs, residuals = _regress(design.select(columns), effects)
    for slope in np.flatnonzero(np.linalg.norm(residuals, axis=0) < 1e-8):
        needed = columns[np.abs(coefs[:, slope]) > 1e-8]
        names = [
            name
            for name, each in fixed.items()
            if each.factors and np.isin(each.positions, needed).any()
        ]
        raise DataError(
            f"There is already a fixed effect for each group of {term.call.name}, from "
            f"{listed(names or list(fixed))}, so the variance of its "
            f"{term.slopes.column_names[slope]!r} cannot be identified. Remove one of the terms."
        )


def _regress(design: Design, responses: Floats) -> tuple[Floats, Floats]:
    """Return some responses' coefficients, for columns of norm 1, and their residuals."""
    gram = design.sandwich(np.ones(design.n_rows))
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))[:, None]
    inverse = np.linalg.pinv(gram / norms / norms.T, rcond=1e-13, hermitian=True)
    coefs = np.zeros((len(gram), responses.shape[1]))
    residuals = responses
    for _ in range(_REFINEMENTS):
        sums = np.column_stack([design.transpose_matvec(each.copy()) for each in residuals.T])
        coefs += inverse @ (sums / norms)
        residuals = responses - design.matvec((coefs / norms).T)
    return coefs, residuals


def _require_independent(
    structures: Sequence[_Structure], is_single_outcome: Mask, residual: Floats | None
) -> None:
    """Refuse the fewest terms whose matrices are dependent: one, one and the residual, or more."""
    gram = _inner_products(structures, is_single_outcome, residual)
    if np.linalg.eigvalsh(gram)[0] >= _DEPENDENT:
        return
    counts = [each.parameters.shape[1] for each in structures]
    owners = np.repeat(np.arange(len(structures) + 1), [*counts, int(residual is not None)])
    is_residual = owners == len(structures)

    def dependent_owners(among: Mask) -> Indices:
        sizes, axes = np.linalg.eigh(gram[np.ix_(among, among)])
        is_involved = (np.abs(axes[:, sizes < _DEPENDENT]) > 1e-4).any(axis=1)
        return np.unique(owners[among][is_involved])

    for at, structure in enumerate(structures):
        if len(dependent_owners(owners == at)):
            raise DataError(_why_unidentified(structure))
        if len(dependent_owners((owners == at) | is_residual)):
            raise DataError(
                f"The variances of {structure.term.call.name} cannot be told from the residual's, "
                "since its groups have too few rows. Use a grouping whose levels have "
                "several rows, or fewer slopes."
            )
    if len(involved := dependent_owners(np.ones(len(owners), bool))):
        names = [*(each.term.call.name for each in structures), "the residual"]
        raise DataError(
            f"{' and '.join(names[at] for at in involved)} describe the same variation between "
            "groups, so their variances cannot be told apart. Remove a term, or the slope or "
            "intercept that they share."
        )


def _inner_products(
    structures: Sequence[_Structure], is_single_outcome: Mask, residual: Floats | None
) -> Floats:
    """Return the inner products of the parameters' matrices V[a, b], and last any residual's.

    Each matrix is scaled by its norm before any diagonal entries are left out. So one that had
    nothing but those entries shows as zero.
    """
    edges = np.cumsum([0, *(each.parameters.shape[1] for each in structures)])
    gram = np.zeros((edges[-1] + (residual is not None),) * 2)
    for j, k in combinations_with_replacement(range(len(structures)), 2):
        block = _products_between(structures[j], structures[k])
        gram[edges[j] : edges[j + 1], edges[k] : edges[k + 1]] = block
        gram[edges[k] : edges[k + 1], edges[j] : edges[j + 1]] = block.T
    if residual is not None:
        gram[-1, -1] = residual @ residual
    norms = np.sqrt(np.maximum(gram.diagonal(), _DEPENDENT * len(is_single_outcome)))
    if residual is not None:
        norms[-1] = np.linalg.norm(residual)
    for at in row_chunks(len(is_single_outcome), at_most=2**15):
        diagonals = np.hstack([_diagonals(each, at) for each in structures])
        if residual is not None:
            gram[-1, :-1] += residual[at] @ diagonals
            gram[:-1, -1] = gram[-1, :-1]
        else:
            gram -= diagonals[is_single_outcome[at]].T @ diagonals[is_single_outcome[at]]
    return gram / np.outer(norms, norms)


def _products_between(one: _Structure, other: _Structure) -> Floats:
    """Return tr(AB) for the matrix A of each parameter of one term, and B of each of another.

    Only pairs of rows that share a group in both terms contribute, so the trace is a sum over the
    cells of the two groupings.
    """
    cells = one.codes
    if not np.array_equal(one.codes, other.codes):
        cells = crossed_codes(one.codes, other.codes)
    sums = np.array([[np.bincount(cells, a * c) for c in other.slopes.T] for a in one.slopes.T])
    by_cell = sums.reshape(-1, sums.shape[2])
    by_pair = (by_cell @ by_cell.T).reshape(sums.shape[:2] * 2).transpose(0, 2, 1, 3)
    return one.parameters.T @ by_pair.reshape(len(one.parameters), -1) @ other.parameters


def _diagonals(structure: _Structure, at: slice) -> Floats:
    """Return some rows' entries on the diagonal of each parameter's matrix."""
    slopes = structure.slopes[at]
    return (slopes[:, :, None] * slopes[:, None]).reshape(len(slopes), -1) @ structure.parameters


def _why_unidentified(structure: _Structure) -> str:
    term = structure.term
    codes = structure.codes
    example = np.zeros(term.n_levels, np.int64)  # a row of each group
    example[codes] = np.arange(len(codes))
    is_constant = (structure.raw_slopes == structure.raw_slopes[example[codes]]).all(axis=0)
    pairs = zip(term.slopes.column_names, is_constant, strict=True)
    constant = [name for name, flag in pairs if flag and name.split(":")[-1] != "Intercept"]
    cause = "its slopes do not vary enough within groups"
    if constant:
        cause = f"{listed(constant)} does not vary within groups"
    way_out = f"Remove the slope, as in (1 | {term.call.grouping})"
    if term.call.correlated and len(is_constant) > 1:
        way_out += ", or write || in place of | to leave out the correlations"
    return f"The variances of {term.call.name} cannot all be identified, since {cause}. {way_out}."


def _is_constant_within(groups: Indices, values: Indices) -> bool:
    of_group = np.zeros(groups.max() + 1, np.int64)
    of_group[groups] = values
    return bool((of_group[groups] == values).all())
