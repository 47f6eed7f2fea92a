"""The cross-products from which a Gaussian likelihood of repeated measures follows.

Let Z hold the columns X and then the response, and let subject i have the covariance Σᵢ(θ). The
likelihood depends on the rows only through

    G(θ) = Σ ZᵢᵀΣᵢ⁻¹Zᵢ    and    L(θ) = Σ log|Σᵢ|.

Each class here reduces the rows once, and then gives G and L with their derivatives in θ.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.likelihoods.correlations import (
    Autoregressive,
    Correlation,
    Exchangeable,
    Subjects,
    Unstructured,
)
from glmnet_bridge.linalg.observations import run_starts


class Weighted(NamedTuple):
    """G and L at some θ, and their derivatives, whose first axis is that of θ.

    Attributes
    ----------
    hessian : callable
        Takes a matrix M, and returns the second derivatives of L + tr(MG) with M held fixed.
    expected_hessian : callable
        Returns their expectation if the coefficients were known, which is positive definite.
    """

    gram: Floats
    logdet: float
    gram_gradient: Floats
    logdet_gradient: Floats
    hessian: Callable[[Floats], Floats]
    expected_hessian: Callable[[], Floats]


class Products(ABC):
    """The reduced rows, and a θ to `start` from if the response is a residual of variance 1."""

    start: Floats

    @abstractmethod
    def at(self, theta: Floats) -> Weighted | None:
        """Return G and L, or None if θ gives no covariance."""

    @abstractmethod
    def covariance(self, theta: Floats) -> tuple[float, Correlation]:
        """Return a variance, and the structure that it multiplies."""

    @abstractmethod
    def log_variance_errors(self, theta: Floats, errors: Floats) -> Floats:
        """Return the standard error of the log of each variance, from those of θ."""


def reduce_rows(structure: str, subjects: Subjects, columns: Floats, n_visits: int) -> Products:
    if structure == Unstructured.name:
        return PatternProducts.of(subjects, columns, n_visits)
    if structure == Exchangeable.name:
        return ContrastProducts.exchangeable(subjects, columns)
    return ContrastProducts.autoregressive(subjects, columns)


class Contrasts(NamedTuple):
    """The cross-products of `count` combinations of rows, each of variance σ²(1 + `factor` ρᵍ).

    g is the `lag`.
    """

    products: Floats
    count: int  # type: ignore[assignment]
    factor: float
    lag: int = 1


@dataclass(frozen=True, eq=False)
class ContrastProducts(Products):
    """A structure of one correlation, with θ = (log σ², artanh ρ).

    The fields stack those of some `Contrasts`. With Sₖ their products, nₖ their counts and vₖ their
    variances, G = Σ Sₖ / vₖ and L = Σ nₖ log vₖ.
    """

    kind: type[Correlation]
    start: Floats
    products: Floats
    counts: Floats
    factors: Floats
    lags: Indices

    @classmethod
    def exchangeable(cls, subjects: Subjects, columns: Floats) -> Self:
        """Split the rows into deviations from their subject's mean, and the means by their size."""
        sizes = subjects.sizes
        means = subjects.sums(columns) / sizes[:, None]
        within = columns - np.repeat(means, sizes, axis=0)
        contrasts = [Contrasts(within.T @ within, len(columns) - len(sizes), factor=-1)]
        for size, alike in _grouped(sizes):
            own = means[alike]
            contrasts.append(Contrasts(size * own.T @ own, len(alike), factor=size - 1))
        rho = Exchangeable.from_residuals(subjects, columns[:, -1], 0).value
        return cls._stacked(Exchangeable, float(np.clip(rho, 0, 0.9)), contrasts)

    @classmethod
    def autoregressive(cls, subjects: Subjects, columns: Floats) -> Self:
        """Use the Markov property: the density is that of successive pairs, over the rows shared.

        The sum and the difference of a pair are independent, with variances 2σ²(1 ± ρᵍ).
        """
        later = np.flatnonzero(subjects.lags)
        firsts = columns[subjects.starts]
        shared = firsts.T @ firsts
        contrasts = []
        for lag, alike in _grouped(subjects.lags[later]):
            current = columns[later[alike]]
            previous = columns[later[alike] - 1]
            shared -= previous.T @ previous
            for sign in (1, -1):
                combined = current + sign * previous
                contrasts.append(Contrasts(combined.T @ combined / 2, len(alike), sign, lag))
        contrasts.append(Contrasts(shared, len(firsts) - len(later), factor=0))
        successive = np.mean(columns[later, -1] * columns[later - 1, -1])
        rho = np.clip(successive, 0.1, 0.9) ** (1 / np.median(subjects.lags[later]))
        return cls._stacked(Autoregressive, rho, contrasts)

    @classmethod
    def _stacked(cls, kind: type[Correlation], rho: float, contrasts: list[Contrasts]) -> Self:
        start = np.array([0.0, np.arctanh(rho)])
        return cls(kind, start, *map(np.array, zip(*contrasts, strict=True)))

    def covariance(self, theta: Floats) -> tuple[float, Correlation]:
        return float(np.exp(theta[0])), self.kind(np.array(np.tanh(theta[1])))

    def log_variance_errors(self, theta: Floats, errors: Floats) -> Floats:
        return errors[:1]

    def at(self, theta: Floats) -> Weighted | None:
        rho = np.tanh(theta[1])
        lags = self.lags
        ratios = 1 + self.factors * rho**lags
        if ratios.min() <= 0 or abs(theta[0]) > 100:
            return None
        variances = np.exp(theta[0]) * ratios

        # The derivatives of log v: in ρ, and then in θ.
        slopes = self.factors * lags * rho ** (lags - 1) / ratios
        bends = self.factors * lags * (lags - 1) * rho ** np.maximum(lags - 2, 0) / ratios
        bends -= slopes**2
        rho_slope = 1 - rho**2
        gradients: Floats = np.array([np.ones(len(lags)), slopes * rho_slope])
        second_in_rho = (bends * rho_slope - 2 * rho * slopes) * rho_slope

        def hessian(matrix: Floats) -> Floats:
            squares = np.tensordot(self.products, matrix) / variances
            result = (gradients * squares) @ gradients.T
            result[1, 1] += (self.counts - squares) @ second_in_rho
            return result

        return Weighted(
            gram=np.tensordot(1 / variances, self.products, 1),
            logdet=float(self.counts @ np.log(variances)),
            gram_gradient=-np.tensordot(gradients / variances, self.products, 1),
            logdet_gradient=gradients @ self.counts,
            hessian=hessian,
            expected_hessian=lambda: (gradients * self.counts) @ gradients.T,
        )


@dataclass(frozen=True, eq=False)
class PatternProducts(Products):
    """An unstructured covariance, with θ the entries of its lower triangle.

    Subjects of one pattern of visits share Σᵢ, so only their cross-products matter. Where they are
    many, the rows of their triangular factor stand in for them, and have the same products.

    Attributes
    ----------
    stand_ins : array of shape (stand-ins, visits, columns)
        Sorted by pattern, and zero at the visits that the pattern lacks.
    heights, counts : array
        Each pattern's numbers of stand-ins and of subjects.
    is_seen : array of shape (patterns, visits, visits)
        Whether the pattern has both visits.
    """

    start: Floats
    stand_ins: Floats
    heights: Indices
    counts: Indices
    is_seen: Floats

    @classmethod
    def of(cls, subjects: Subjects, columns: Floats, n_visits: int) -> Self:
        width = columns.shape[1]
        blocks = []
        has_visit = np.zeros((len(subjects.patterns), n_visits))
        for at, (visits, rows) in enumerate(subjects.patterns):
            side_by_side: Floats = columns[rows].reshape(len(rows), -1)
            if len(rows) > 2 * side_by_side.shape[1]:
                side_by_side = np.asarray(np.linalg.qr(side_by_side, mode="r"))
            block = np.zeros((len(side_by_side), n_visits, width))
            block[:, visits] = side_by_side.reshape(len(block), len(visits), width)
            blocks.append(block)
            has_visit[at, visits] = 1
        return cls(
            start=_pairwise_covariance(subjects, columns[:, -1], n_visits)[
                np.tril_indices(n_visits)
            ],
            stand_ins=np.concatenate(blocks),
            heights=np.array([len(block) for block in blocks]),
            counts=np.array([len(pattern.rows) for pattern in subjects.patterns]),
            is_seen=has_visit[:, :, None] * has_visit[:, None],
        )

    def covariance(self, theta: Floats) -> tuple[float, Correlation]:
        matrix = self._matrix(theta)
        variance = float(matrix.diagonal().mean())
        return variance, Unstructured(matrix / variance)

    def log_variance_errors(self, theta: Floats, errors: Floats) -> Floats:
        return self._matrix(errors).diagonal() / self._matrix(theta).diagonal()

    def at(self, theta: Floats) -> Weighted | None:
        matrix = self._matrix(theta)
        n_visits = len(matrix)
        # A visit that a pattern lacks is given a variance of 1, which adds nothing to L.
        padded = np.where(self.is_seen, matrix, np.eye(n_visits))
        try:
            np.linalg.cholesky(matrix)
            factors = np.linalg.cholesky(padded)
            precisions = np.linalg.inv(padded) * self.is_seen
        except np.linalg.LinAlgError:
            return None
        logdets = 2 * np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        counted = self.counts[:, None, None] * precisions

        # With U = Σ⁻¹Z, the derivative of G in the entry (j, k) of Σ is -Σ UⱼUₖᵀ.
        solved = np.repeat(precisions, self.heights, axis=0) @ self.stand_ins
        width = solved.shape[2]
        flat = solved.reshape(len(solved), -1)
        by_entry = (flat.T @ flat).reshape(n_visits, width, n_visits, width).transpose(0, 2, 1, 3)

        def hessian(weights: Floats) -> Floats:
            squares = solved @ weights @ solved.transpose(0, 2, 1)
            by_pattern = np.add.reduceat(squares, np.cumsum(self.heights) - self.heights)
            return _paired_traces(precisions, 2 * by_pattern - counted)

        return Weighted(
            gram=self.stand_ins.reshape(-1, width).T @ solved.reshape(-1, width),
            logdet=float(self.counts @ logdets),
            gram_gradient=-_by_parameter(by_entry),
            logdet_gradient=_by_parameter(counted.sum(axis=0)),
            hessian=hessian,
            expected_hessian=lambda: _paired_traces(precisions, counted),
        )

    def _matrix(self, theta: Floats) -> Floats:
        matrix = np.empty(self.is_seen.shape[1:])
        down, across = np.tril_indices(len(matrix))
        matrix[down, across] = matrix[across, down] = theta
        return matrix


def _by_parameter(by_entry: Floats) -> Floats:
    """Turn derivatives in each entry of Σ, on the first two axes, into ones in its triangle."""
    down, across = np.tril_indices(len(by_entry))
    sums = by_entry[down, across] + by_entry[across, down]
    sums[down == across] /= 2
    return sums


def _paired_traces(first: Floats, second: Floats) -> Floats:
    """Return Σ tr(EₖAEₗB) over two stacks of matrices A and B, where Eₖ is ∂Σ/∂θₖ."""
    by_entries = np.tensordot(first, second, (0, 0)).transpose(3, 0, 1, 2)
    return _by_parameter(np.moveaxis(_by_parameter(by_entries), 0, 2))


def _pairwise_covariance(subjects: Subjects, residuals: Floats, n_visits: int) -> Floats:
    """Return each pair of visits' mean product, with the correlations shrunk to be valid."""
    counts = subjects.pair_sums(np.ones(len(residuals)), n_visits)
    variances = subjects.pair_sums(residuals, n_visits).diagonal() / counts.diagonal()
    sds = np.sqrt(np.maximum(variances, 1e-12))
    correlations = Unstructured.from_residuals(
        subjects, residuals / sds[subjects.visits], n_visits
    ).value
    ridge = max(0.05 - np.linalg.eigvalsh(correlations)[0], 0)
    return (correlations + ridge * np.eye(n_visits)) / (1 + ridge) * sds * sds[:, None]


def _grouped(values: Indices) -> list[tuple[int, Indices]]:
    """Return each distinct value, with its positions."""
    order = np.argsort(values, kind="stable")
    groups = np.split(order, run_starts(values[order])[1:])
    return [(int(values[group[0]]), group) for group in groups]
