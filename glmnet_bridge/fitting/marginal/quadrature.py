"""Adaptive Gauss-Hermite quadrature, as a correction to Laplace's approximation.

It integrates the effects u of a `Nesting`, with all other parameters at their modes. A "leaf" is a
group of the innermost grouping, such as a class within a school. Its "path" is its own effects,
followed by those of each group that contains it.

Let A be the information on u, with the innermost effects first, and A⁻¹ = SSᵀ with S upper
triangular. The nodes are u = û + Sz, where z is on a grid of nodes for standard normals, with
weights w. Minus twice the log-likelihood then exceeds Laplace's approximation by the "excess"

    δ = -2 log Σ w exp(zᵀz/2) exp(-[Dₚ(û + Sz) - Dₚ(û)] / 2).

A leaf's effects depend only on the entries of z on its own path. So the sum is taken one grouping
at a time, and with n nodes and d effects on a path each row is evaluated nᵈ times.

A node's share of the sum is its posterior probability, and derivatives of δ are posterior means E.
The nodes themselves move with A. With g the penalised score at a node, and T the symmetric matrix
whose lower triangle is that of E[z gᵀS],

    dδ = tr(dA STSᵀ).

That has the form of d log|A| = tr(dA A⁻¹), so `gradient.py` adds STSᵀ to the inverse.

``(x | patient)`` has two effects on a path, and so does ``(1 | family/person)``. Laplace's
approximation remains for longer paths than `nesting.py` allows, for small crossed groups, for links
that bound the linear predictor and for families with a dispersion.

References: Liu and Pierce (1994), A note on Gauss-Hermite quadrature. Pinheiro and Chao (2006),
Efficient Laplacian and adaptive Gaussian quadrature algorithms for multilevel generalized linear
mixed models.
"""

from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.marginal.modes import Modes
from glmnet_bridge.fitting.marginal.nesting import Nesting
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.thresholds import Intervals
from glmnet_bridge.linalg.observations import Response, run_starts
from glmnet_bridge.linalg.threads import parallel_map

_CHUNK_ENTRIES = 2**15  # of η at all the nodes, which then stay in cache


class Quadrature:
    """The rule of `n_nodes` for each effect: its `grid` of z, with the innermost moving fastest."""

    def __init__(self, nesting: Nesting, n_nodes: int) -> None:
        self.nesting = nesting
        self.n_nodes = n_nodes
        self.rule = _normal_rule(n_nodes)
        nodes, log_factors = self.rule
        self.grid = nodes[_all_choices(n_nodes, nesting.dimension)]
        self._log_weights = [
            log_factors[_all_choices(n_nodes, n)].sum(axis=0) for n in nesting.widths
        ]

    def total(self, log_integrand: Floats, leaves: slice) -> tuple[float, Floats]:
        """Return δ for some leaves, and the posterior probabilities, by node and leaf.

        `log_integrand` is -ΔDₚ/2, by node and leaf. Each turn of the loop sums out one grouping,
        from the innermost.
        """
        groups = np.arange(log_integrand.shape[1])
        conditional: list[Floats] = []
        for owners, log_weights in zip(self.nesting.owners, self._log_weights, strict=True):
            owners = owners[leaves] - owners[leaves.start]
            if conditional:
                log_integrand = np.add.reduceat(log_integrand, groups[run_starts(owners)], axis=1)
            groups = owners
            log_integrand = (
                log_integrand.reshape(-1, len(log_weights), log_integrand.shape[1])
                + log_weights[:, None]
            )
            largest = log_integrand.max(axis=1, keepdims=True)
            largest[np.isneginf(largest)] = 0  # at an outer node where the rows are impossible
            masses = np.exp(log_integrand - largest)
            sums = np.maximum(masses.sum(axis=1, keepdims=True), np.finfo(np.float64).tiny)
            conditional.append((masses / sums).take(groups, axis=2))
            log_integrand = (largest + np.log(sums))[:, 0]
        posterior = conditional.pop()[0]
        for inner in reversed(conditional):
            posterior = (posterior[:, None] * inner).reshape(-1, len(groups))
        return -2 * float(log_integrand.sum()), posterior


class Integral(NamedTuple):
    """The term Dₚ + δ of the criterion, and the parts of its gradient.

    Attributes
    ----------
    deviance : float
        Dₚ + δ, where δ is zero for Laplace's approximation.
    score : array
        Each row's score, averaged over the nodes.
    mode_gradient : array
        The derivative of `deviance` in each of the modes.
    loading_gradient : array or float
        What the nodes' distances from the modes add to its derivative in Λ, over a row's slots.
    row_products : array or None
        STSᵀ times each row of ZΛ, in that row's own slots.
    """

    deviance: float
    score: Floats
    mode_gradient: Floats
    loading_gradient: Floats | float = 0.0
    row_products: Floats | None = None

    @classmethod
    def at(cls, modes: Modes) -> "Integral":
        """Return Laplace's, whose one node is the mode."""
        return cls(modes.deviance, modes.terms.score, -2 * modes.score)


class _Means(NamedTuple):
    """For some leaves: δ, each row's E[s], and each leaf's E[z], E[zzᵀ] and E[Zᵀs zᵀ]."""

    excess: float
    score: Floats
    mean_z: Floats
    mean_zz: Floats
    mean_score_z: Floats


class Nodes:
    """A rule's nodes about some modes."""

    def __init__(self, quadrature: Quadrature, modes: Modes) -> None:
        self._quadrature = quadrature
        self._nesting = nesting = quadrature.nesting
        self._modes = modes
        predictor = modes.predictor
        assert predictor.loadings is not None
        self._slots = nesting.slots_among(modes.problem.inner_effects)
        self._loadings = predictor.loadings[np.ix_(self._slots, self._slots)]
        first_rows = nesting.order[nesting.leaf_starts[:-1]]
        slots = predictor.design.groups.pattern.slots
        self._places = predictor.n_fixed + slots[np.ix_(first_rows, self._slots)]
        self._centres = modes.params[self._places]
        self._roots = self._inverse_roots()
        row_entries = len(quadrature.grid.T) * modes.eta[:1].size
        self._chunks = nesting.chunks(max(_CHUNK_ENTRIES // row_entries, 1))

    @property
    def covers_all_modes(self) -> bool:
        n_effects = sum(grouping.block.size for grouping in self._nesting.groupings)
        return n_effects == len(self._modes.params)

    def excess(self, family: Family, deviances: Floats) -> float:
        """Return δ on these nodes for another family, given its rows' `deviances` at the modes."""
        return sum(parallel_map(lambda at: self._sum(at, family, deviances)[0], self._chunks))

    def integral(self) -> Integral:
        modes = self._modes
        nesting = self._nesting
        roots = self._roots
        excesses, *by_chunk = zip(*parallel_map(self._means, self._chunks), strict=True)
        sorted_score, mean_z, mean_zz, mean_score_z = map(np.concatenate, by_chunk)
        score = np.empty_like(sorted_score)
        score[nesting.order] = sorted_score
        if isinstance(modes.curvature, Intervals):
            score = modes.curvature.pulled_back(*score.T)

        mean_steps = np.einsum("ljk,lk->lj", roots, mean_z)
        mode_score = modes.score + modes.predictor.transpose_times(score - modes.terms.score)
        mode_score -= self._placed(mean_steps)
        loading_gradient = np.zeros_like(modes.predictor.loadings)
        of_path = np.einsum("ljm,lkm->jk", mean_score_z, roots)
        loading_gradient[np.ix_(self._slots, self._slots)] = -2 * of_path

        # E[g zᵀ], where g = ΛᵀZᵀs - u and each leaf has its share of an outer group's prior.
        of_prior = self._centres[:, :, None] * mean_z[:, None] + roots @ mean_zz
        of_score = self._loadings.T @ mean_score_z - nesting.shares[:, :, None] * of_prior
        moments = roots.transpose(0, 2, 1) @ of_score
        for j in range(nesting.dimension):
            moments[:, j, j:] = nesting.pooled(moments[:, j, j:], j)
            moments[:, j:, j] = moments[:, j, j:]
        row_products = self._times_rows(roots @ moments @ roots.transpose(0, 2, 1))
        deviance = modes.deviance + sum(excesses)
        return Integral(deviance, score, -2 * mode_score, loading_gradient, row_products)

    def solve(self, rhs: Floats) -> Floats:
        """Return A⁻¹bᵤ for a vector b over all the modes, with zeros outside the effects u."""
        nesting = self._nesting
        whitened = np.einsum("ljk,lj->lk", self._roots, rhs[self._places] * nesting.shares)
        for j in range(nesting.dimension):
            whitened[:, j] = nesting.pooled(whitened[:, j], j)
        return self._placed(np.einsum("ljk,lk->lj", self._roots, whitened))

    def _inverse_roots(self) -> Floats:
        """Return S on each leaf's path, by Cholesky's method on the leaves' shares of A."""
        nesting = self._nesting
        size = nesting.dimension
        entry = self._modes.curvature.by_row().entry
        gram = np.empty((len(self._centres), size, size))
        for j, k in combinations_with_replacement(range(size), 2):
            weights = entry(*sorted([nesting.predictors[j], nesting.predictors[k]]))[nesting.order]
            products = self._times_slope(self._times_slope(weights, j), k)
            gram[:, j, k] = gram[:, k, j] = nesting.leaf_sums(products)
        remainder = self._loadings.T @ gram @ self._loadings
        remainder += nesting.shares[:, :, None] * np.eye(size)
        roots = np.zeros_like(remainder) + np.eye(size)
        for j in range(size):
            column = nesting.pooled(remainder[:, j:, j], j)
            column = column / np.sqrt(column[:, :1])
            below = column[:, 1:]
            shared = nesting.shares[:, j, None] * below
            remainder[:, j + 1 :, j + 1 :] -= shared[:, :, None] * below[:, None]
            roots[:, :, j] /= column[:, :1]
            roots[:, :, j + 1 :] -= roots[:, :, j, None] * below[:, None]
        return roots

    def _sum(
        self, leaves: slice, family: Family, deviances: Floats
    ) -> tuple[float, Floats, Floats]:
        """Return δ for some leaves, the posterior by node and leaf, and scores by node and row."""
        nesting = self._nesting
        at, starts, of_rows = self._rows_of(leaves)
        rows = nesting.order[at]
        steps = self._roots[leaves].transpose(1, 0, 2) @ self._quadrature.grid
        steps = np.ascontiguousarray(steps.transpose(0, 2, 1))  # by effect, node and leaf
        n_nodes = steps.shape[1]
        at_modes = np.atleast_2d(self._modes.eta[rows].T)
        eta = np.repeat(at_modes[:, None], n_nodes, axis=1)
        for slot, moves in enumerate(np.tensordot(self._loadings, steps, 1)):
            eta[nesting.predictors[slot]] += self._times_slope(moves.take(of_rows, 1), slot, at)

        response = self._modes.problem.rows.response.take(np.tile(rows, n_nodes))
        with np.errstate(over="ignore", invalid="ignore"):  # a far node may be impossible
            at_nodes, scores = self._row_terms(family, eta.reshape(len(eta), -1), response)
            deviance_changes = at_nodes.reshape(n_nodes, -1) - deviances[rows]
        deviance_changes = np.add.reduceat(deviance_changes, starts, axis=1)
        of_prior = steps * (2 * self._centres[leaves].T[:, None] + steps)
        deviance_changes += (of_prior * nesting.shares[leaves].T[:, None]).sum(axis=0)
        excess, posterior = self._quadrature.total(np.fmax(-deviance_changes / 2, -np.inf), leaves)
        return excess, posterior, scores.reshape(-1, *eta.shape[1:])

    def _row_terms(self, family: Family, eta: Floats, response: Response) -> tuple[Floats, Floats]:
        """Return the deviances and the scores, given a row of `eta` for each linear predictor.

        An ordinal model has just the first, and scores in a and w (`likelihoods/thresholds.py`).
        """
        modes = self._modes
        if isinstance(modes.curvature, Intervals):
            intervals = modes.curvature.of_other_rows(eta[0], response)
            return intervals.deviance, intervals.scores
        table = eta[0] if modes.eta.ndim == 1 else eta.T
        terms = family.joint_likelihood.evaluate(table, response, Curvature.NONE)
        return terms.deviance, terms.score.T

    def _means(self, leaves: slice) -> _Means:
        """Average over the nodes. One of zero probability may have a score that is not finite."""
        modes = self._modes
        grid = self._quadrature.grid
        at, starts, of_rows = self._rows_of(leaves)
        excess, posterior, scores = self._sum(leaves, modes.family, modes.terms.deviance)
        row_posterior = posterior.take(of_rows, 1)
        weighted = np.where(row_posterior > 0, scores, 0.0) * row_posterior
        mean_score_z = [
            np.add.reduceat(self._times_slope(grid @ weighted[k], slot, at), starts, axis=1).T
            for slot, k in enumerate(self._nesting.predictors)
        ]
        score = weighted.sum(axis=1)
        return _Means(
            excess,
            score[0] if len(score) == 1 else score.T,
            mean_z=(grid @ posterior).T,
            mean_zz=((grid[:, None] * grid) @ posterior).T,
            mean_score_z=np.stack(mean_score_z, axis=1),
        )

    def _rows_of(self, leaves: slice) -> tuple[slice, Indices, Indices]:
        """Return some leaves' sorted rows, where each leaf starts in them, and each row's leaf."""
        starts = self._nesting.leaf_starts
        at = slice(starts[leaves.start], starts[leaves.stop])
        return at, starts[leaves] - at.start, self._nesting.leaves[at] - leaves.start

    def _times_slope(self, values: Floats, slot: int, at: slice = slice(None)) -> Floats:
        slope = self._nesting.slopes[slot]
        return values if slope is None else values * slope[at]

    def _times_rows(self, matrices: Floats) -> Floats:
        """Multiply each stacked row of ZΛ by its leaf's matrix over the path."""
        nesting = self._nesting
        values = self._modes.predictor.loaded_values
        leaves = np.empty_like(nesting.leaves)
        leaves[nesting.order] = nesting.leaves
        leaves = np.tile(leaves, len(values) // len(leaves))
        products = np.zeros_like(values)
        products[:, self._slots] = np.einsum("ijk,ik->ij", matrices[leaves], values[:, self._slots])
        return products

    def _placed(self, by_leaf: Floats) -> Floats:
        """Turn a value for each effect on each path into a vector over the modes."""
        vector = np.zeros(len(self._modes.params))
        vector[self._places] = by_leaf
        return vector


@cache
def _normal_rule(n_nodes: int) -> Floats:
    """Return a row of nodes z for one standard normal effect, and a row of log w + z²/2."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
    return np.array([nodes, np.log(weights / weights.sum()) + nodes**2 / 2])


def _all_choices(n_nodes: int, dimension: int) -> Indices:
    """Return a column for each way to choose a node in every dimension, the first the fastest."""
    return np.indices((n_nodes,) * dimension).reshape(dimension, -1)[::-1]
