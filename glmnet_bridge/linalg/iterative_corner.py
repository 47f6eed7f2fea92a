"""The corner K = D - FᵀF of `crossed.py`, when it is too large to store.

Groupings that are crossed at random fill in any factor. But D and F are sparse, so conjugate
gradients solve with K, to within rounding. Its determinant and entries of its inverse are estimated
from "probes" z of random signs, for which E zᵀAz = tr A. The signs are the same in every run.

Scale K to a unit diagonal, as K̃ = SKS. (This S is diagonal, and is not that of `crossed.py`.) Since
tr(K̃ - I) = 0,

    log|K| = log|S⁻²| + E zᵀ(log K̃ - K̃ + I)z.

Subtracting K̃ - I removes the error that is of first order in the entries off the diagonal. The
steps of conjugate gradients give the tridiagonal matrix T of Lanczos's method, and with it
zᵀf(K̃)z = zᵀz f(T)₁₁. They also give the root u = K̃^(-½)z, for which E uuᵀ = K̃⁻¹. So

    K⁻¹ = S E[uuᵀ - zzᵀ + diag(zzᵀK̃)] S,

where the last two terms have a mean of zero, and cancel most of the first one's error when K̃ is
near I. Its estimate is a diagonal plus a matrix of low rank, and is nearly the derivative of the
estimate of log|K|. With m probes, any xᵀK⁻¹x has a relative error of at most about √(2/m). That
holds however near K is to singular, as it is when the rows determine the effects precisely, up to a
constant that can move between the groupings. The simpler E K̃⁻¹zzᵀ has no such bound.

References: Ubaru, Chen and Saad (2017), Fast estimation of tr(f(A)) via stochastic Lanczos
quadrature. Stein, Chen and Anitescu (2013), Stochastic approximation of score functions for
Gaussian processes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.linalg.conjugate import ConjugateGradients, Iteration, Observer, Target
from glmnet_bridge.linalg.covariance import column_squares
from glmnet_bridge.linalg.threads import parallel_map

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BATCH = 16  # columns that are solved for together
_SOLVE_TOL = 1e-11
# The search for the variances takes finite differences of its gradient, so it needs accurate solves
# but few probes. Standard errors are found once, and need many probes but only rough solves.
_SEARCH_PROBES = 48
_SEARCH_TOL = 1e-8
_REPORT_PROBES = 512
_REPORT_TOL = 1e-3
_MOST_RESIDUALS_KEPT = 32  # beyond which a solve is repeated to find them again


class Probed(NamedTuple):
    """log|K| and its standard error, and K⁻¹ ≈ diag(d) + (LRᵀ + RLᵀ) / 2 by its d, L and R."""

    logdet: float
    logdet_error: float
    diagonal: Floats
    left: Floats
    right: Floats


@dataclass(frozen=True, eq=False)
class IterativeInverse:
    """K⁻¹, where K = D - FᵀF for the sparse `gram` D and `border` F."""

    gram: csr_array
    border: csr_array

    def __len__(self) -> int:
        return self.gram.shape[0]

    def __matmul__(self, rhs: Floats) -> Floats:
        """Solve for a vector, or for each column of a matrix. A failure gives NaN."""
        scaled = self._scales * rhs.reshape(len(rhs), -1)
        solution = np.zeros(scaled.shape)
        nonzero = np.flatnonzero(scaled.any(axis=0))

        def solve_batch(columns: Indices) -> None:
            solution[:, columns] = self._solve(scaled.take(columns, 1), _SOLVE_TOL)

        list(parallel_map(solve_batch, np.split(nonzero, range(_BATCH, len(nonzero), _BATCH))))
        return (self._scales * solution).reshape(rhs.shape)

    @cached_property
    def has_positive_diagonal(self) -> bool:
        return bool(np.isfinite(self._diagonal).all() and (self._diagonal > 0).all())

    @cached_property
    def for_search(self) -> Probed:
        return self._probe(_SEARCH_PROBES, _SEARCH_TOL)

    def forms(self, rows: csr_array) -> Floats:
        """Estimate xᵀK⁻¹x for each row x."""
        return probed_forms(rows, self._for_report)

    def draw(self, rng: np.random.Generator) -> Floats:
        """Return a vector from N(0, K⁻¹), as S K̃^(-½) z for a standard normal z."""
        roots, _ = self._inverse_roots(rng.standard_normal((len(self), 1)), _SEARCH_TOL)
        return (self._scales * roots)[:, 0]

    @cached_property
    def _for_report(self) -> Probed:
        return self._probe(_REPORT_PROBES, _REPORT_TOL)

    @cached_property
    def _diagonal(self) -> Floats:
        return self.gram.diagonal() - column_squares(self.border)

    @cached_property
    def _scales(self) -> Floats:
        """The diagonal of S, as a column."""
        return self._diagonal[:, None] ** -0.5

    @cached_property
    def _scaled_parts(self) -> tuple[csr_array, csr_array]:
        gram = self.gram.multiply(self._scales).multiply(self._scales.T)
        return gram.tocsr(), self.border.multiply(self._scales.T).tocsr()

    def _times(self, columns: Floats) -> Floats:
        """Return K̃ times a matrix."""
        gram, border = self._scaled_parts
        return gram @ columns - border.T @ (border @ columns)

    def _solve(self, rhs: Floats, tol: float, observe: Observer | None = None) -> Floats:
        """Return K̃⁻¹ times a matrix."""
        solver = ConjugateGradients(
            lambda direction: (self._times(direction), direction), np.copy, np.ones(len(self))
        )
        solution = np.zeros(rhs.shape)
        residual = rhs.copy()
        solver.improve(solution, residual, rhs, Target(tol), observe)
        # The iteration also stops at a direction of negative curvature, which leaves a residual.
        is_solved = np.linalg.norm(residual, axis=0) <= 2 * tol * np.linalg.norm(rhs, axis=0)
        return solution if is_solved.all() else solution * np.nan

    def _inverse_roots(self, z: Floats, tol: float) -> tuple[Floats, Floats]:
        """Return K̃^(-½)z and zᵀ(log K̃ - K̃ + I)z for each column z. A failure gives NaN.

        With Lanczos's vectors as the columns of Q, K̃^(-½)z ≈ ‖z‖ Q T^(-½) e₁. Those vectors are the
        residuals of conjugate gradients, with unit lengths and alternating signs.
        """
        iterations: list[Iteration] = []
        residuals = [z]

        def record(iteration: Iteration, residual: Floats) -> None:
            iterations.append(iteration)
            if len(residuals) <= _MOST_RESIDUALS_KEPT:
                residuals.append(residual.copy())

        logdets = np.full(z.shape[1], np.nan)
        if not np.isfinite(self._solve(z, tol, record)).all():
            return z * np.nan, logdets
        steps, ratios = np.array(iterations).transpose(1, 0, 2)
        weights = np.zeros((len(iterations) + 1, z.shape[1]))  # of the residuals, z being the first
        for j, column in enumerate(z.T):
            size = np.count_nonzero(steps[:, j])
            values, vectors = _lanczos_spectrum(steps[:size, j], ratios[: size - 1, j])
            logdets[j] = column @ column * vectors[0] ** 2 @ (np.log(values) - values + 1)
            signed_lengths = np.cumprod([1, *-np.sqrt(ratios[: size - 1, j])])  # relative to ‖z‖
            weights[:size, j] = vectors @ (vectors[0] / np.sqrt(values)) / signed_lengths

        roots = np.zeros(z.shape)
        weights_left = iter(weights)

        def add(residual: Floats) -> None:
            np.add(roots, next(weights_left) * residual, out=roots)

        if len(residuals) == len(weights):
            for residual in residuals:
                add(residual)
        else:
            add(z)
            self._solve(z, tol, lambda _, residual: add(residual))
        return roots, logdets

    def _probe(self, n_probes: int, tol: float) -> Probed:
        """Estimate log|K| and K⁻¹ from `n_probes` probes, which must be whole batches."""
        size = len(self)
        left = np.empty((size, n_probes))
        right = np.empty((size, n_probes))
        logdets = np.empty(n_probes)

        def probe_batch(first: int) -> Floats:
            """Fill in some probes' columns, and return their sum for diag(zzᵀK̃)."""
            batch = slice(first, first + _BATCH)
            z = np.where(np.random.default_rng(first).random((size, _BATCH)) < 0.5, -1.0, 1.0)
            roots, logdets[batch] = self._inverse_roots(z, tol)
            # uuᵀ - zzᵀ is the symmetric part of (u - z)(u + z)ᵀ.
            left[:, batch] = self._scales * (roots - z) / n_probes
            right[:, batch] = self._scales * (roots + z)
            return (z * self._times(z)).sum(axis=1)

        diagonal = sum(parallel_map(probe_batch, range(0, n_probes, _BATCH))) / n_probes
        return Probed(
            logdet=float(np.log(self._diagonal).sum() + logdets.mean()),
            logdet_error=float(logdets.std(ddof=1)) / math.sqrt(n_probes),
            diagonal=diagonal / self._diagonal,
            left=left,
            right=right,
        )


def probed_forms(rows: csr_array, probed: Probed) -> Floats:
    """Return xᵀK⁻¹x for each row x, under one estimate of K⁻¹."""
    forms = rows.power(2) @ probed.diagonal
    for first in range(0, probed.left.shape[1], _BATCH):
        batch = slice(first, first + _BATCH)
        forms += np.einsum("ij,ij->i", rows @ probed.left[:, batch], rows @ probed.right[:, batch])
    return np.maximum(forms, 0)


def _lanczos_spectrum(steps: Floats, ratios: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues and eigenvectors of T for one column of a solve.

    With the step sizes a and the ratios b of successive errors, T has 1/aₖ + bₖ₋₁/aₖ₋₁ on its
    diagonal and √bₖ/aₖ beside it.
    """
    diagonal = 1 / steps
    diagonal[1:] += ratios / steps[:-1]
    return eigh_tridiagonal(diagonal, np.sqrt(ratios) / steps[:-1])
