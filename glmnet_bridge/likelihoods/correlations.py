"""The correlation R among the rows of one subject: exchangeable, autoregressive or unstructured.

Each structure can multiply by R⁻¹ in time proportional to the rows, and can be estimated from the
products of standardised residuals r. Those estimates minimise Σ (rⱼrₖ - Rⱼₖ)² over the pairs of
rows within subjects (Prentice 1988, Biometrics 44).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.linalg.observations import Response, run_starts

_SINGULAR = 1e-6  # an eigenvalue of a correlation matrix
_FARTHEST_PAIR = 100  # rows apart, so that a long series does not cost the square of its length
_TRIAL_CORRELATIONS = np.tanh(np.linspace(-7, 7, 281))


class Pattern(NamedTuple):
    """Some `visits`, and the `rows` of each subject who has just those."""

    visits: Indices
    rows: Indices


@dataclass(frozen=True, eq=False)
class Subjects:
    """Where each subject's rows start and how many they are, and any number of each row's visit.

    A subject's rows are consecutive, and in the order of their visits.
    """

    starts: Indices
    sizes: Indices
    visits: Indices

    @classmethod
    def of(cls, response: Response) -> Self:
        assert response.sets is not None
        starts = run_starts(response.sets)
        sizes = np.diff(starts, append=len(response.sets))
        visits = response.visits
        if visits is None:
            visits = np.arange(len(response.sets)) - np.repeat(starts, sizes)
        return cls(starts, sizes, visits)

    def sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts)

    @cached_property
    def lags(self) -> Indices:
        """The visits since the subject's previous row, or zero for a subject's first."""
        lags = np.diff(self.visits, prepend=0)
        lags[self.starts] = 0
        return lags

    @cached_property
    def patterns(self) -> list[Pattern]:
        """The subjects, grouped by which visits they have. There must be fewer than 64 visits."""
        keys = np.add.reduceat(1 << self.visits, self.starts)
        order = np.argsort(keys, kind="stable")
        patterns = []
        for alike in np.split(order, run_starts(keys[order])[1:]):
            rows = self.starts[alike, None] + np.arange(self.sizes[alike[0]])
            patterns.append(Pattern(self.visits[rows[0]], rows))
        return patterns

    def pair_sums(self, values: Floats, n_visits: int) -> Floats:
        """Return, for each pair of visits, the sum over subjects of the product of their values."""
        table = np.zeros((len(self.starts), n_visits))
        table[np.repeat(np.arange(len(self.starts)), self.sizes), self.visits] = values
        return table.T @ table


@dataclass(frozen=True, eq=False)
class Correlation(ABC):
    """A structure at some `value` of its parameters: a single number, or a matrix by visit."""

    value: Floats

    #: As it is written in ``correlation=``.
    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def from_residuals(cls, subjects: Subjects, residuals: Floats, n_visits: int) -> Self:
        """Estimate R from residuals whose mean square is 1. The result need not be valid."""

    @abstractmethod
    def is_valid(self, subjects: Subjects) -> bool:
        """Say whether R is safely positive definite."""

    @abstractmethod
    def solve(self, subjects: Subjects, columns: Floats) -> Floats:
        """Return R⁻¹ times a matrix that has a row for each of the subjects' rows."""

    @abstractmethod
    def correlate(self, subjects: Subjects, errors: Floats) -> Floats:
        """Turn independent errors of variance 1 into correlated ones of variance 1."""

    @property
    def n_parameters(self) -> int:
        """Count the parameters of a covariance of this structure, with its variances."""
        return 2


class Exchangeable(Correlation):
    """Every pair of a subject's rows has the correlation ρ.

    For m rows, R has the eigenvalue 1 + (m - 1)ρ along their mean, and 1 - ρ across it.
    """

    name = "exchangeable"

    @classmethod
    def from_residuals(cls, subjects: Subjects, residuals: Floats, n_visits: int) -> Self:
        """Estimate ρ as the mean of rⱼrₖ over pairs j ≠ k, whose sum is (Σr)² - Σr² by subject."""
        totals = subjects.sums(residuals)
        n_pairs = int(subjects.sizes @ (subjects.sizes - 1))
        return cls(np.array((totals @ totals - residuals @ residuals) / max(n_pairs, 1)))

    def is_valid(self, subjects: Subjects) -> bool:
        rho = float(self.value)
        return bool(min(1 - rho, 1 + (subjects.sizes.max() - 1) * rho) > _SINGULAR)

    def solve(self, subjects: Subjects, columns: Floats) -> Floats:
        rho = self.value
        shares = rho / (1 + (subjects.sizes - 1) * rho)
        shared = np.repeat(shares[:, None] * subjects.sums(columns), subjects.sizes, axis=0)
        return (columns - shared) / (1 - rho)

    def correlate(self, subjects: Subjects, errors: Floats) -> Floats:
        rho = self.value
        means = np.repeat(subjects.sums(errors) / subjects.sizes, subjects.sizes)
        sizes = np.repeat(subjects.sizes, subjects.sizes)
        return np.sqrt(1 - rho) * (errors - means) + np.sqrt(1 + (sizes - 1) * rho) * means


class Autoregressive(Correlation):
    """Rows that are g visits apart have the correlation ρᵍ.

    Given the row before it, a row is then independent of all the earlier ones. So R⁻¹ = LᵀD⁻¹L,
    where L takes ρᵍ times the previous row from each, and D holds the variances left, 1 - ρ²ᵍ.
    """

    name = "ar1"

    @classmethod
    def from_residuals(cls, subjects: Subjects, residuals: Floats, n_visits: int) -> Self:
        """Estimate ρ by least squares: on a grid, and then at the root of the derivative.

        With n pairs at lag g, whose products add up to s, the criterion is Σ (nρ²ᵍ - 2sρᵍ).
        """
        from scipy.optimize import brentq

        lags, counts, sums = _products_by_lag(subjects, residuals, n_visits)
        if not len(lags):
            return cls(np.zeros(()))

        def slope(rho: float) -> float:
            return float((lags * rho ** (lags - 1)) @ (counts * rho**lags - sums))

        powers = _TRIAL_CORRELATIONS[:, None] ** lags
        best = int(np.argmin(powers**2 @ counts - 2 * powers @ sums))
        if best in (0, len(powers) - 1):
            return cls(np.sign(_TRIAL_CORRELATIONS[best]))
        low, middle, high = _TRIAL_CORRELATIONS[best - 1 : best + 2]
        has_root = slope(low) * slope(high) < 0
        return cls(np.array(brentq(slope, low, high, xtol=1e-15) if has_root else middle))

    def is_valid(self, subjects: Subjects) -> bool:
        return 1 - abs(float(self.value)) > _SINGULAR

    def solve(self, subjects: Subjects, columns: Floats) -> Floats:
        by_lag = self.value ** np.arange(subjects.lags.max() + 1)
        by_lag[0] = 0  # a subject's first row has no predecessor
        carried = by_lag[subjects.lags[1:], None]
        innovations = columns.copy()
        innovations[1:] -= carried * columns[:-1]  # L
        innovations[1:] /= 1 - carried**2  # D⁻¹
        innovations[:-1] -= carried * innovations[1:]  # Lᵀ
        return innovations

    def correlate(self, subjects: Subjects, errors: Floats) -> Floats:
        carried = np.where(subjects.lags > 0, self.value**subjects.lags, 0.0)
        series = np.sqrt(1 - carried**2) * errors
        for step in range(1, subjects.sizes.max()):
            rows = subjects.starts[subjects.sizes > step] + step
            series[rows] += carried[rows] * series[rows - 1]
        return series


class Unstructured(Correlation):
    """Each pair of visits has its own entry. If their variances differ, so does the diagonal."""

    name = "unstructured"

    @classmethod
    def from_residuals(cls, subjects: Subjects, residuals: Floats, n_visits: int) -> Self:
        counts = subjects.pair_sums(np.ones(len(residuals)), n_visits)
        matrix = subjects.pair_sums(residuals, n_visits) / np.maximum(counts, 1)
        np.fill_diagonal(matrix, 1)
        return cls(matrix)

    @property
    def correlations(self) -> Floats:
        sds = np.sqrt(self.value.diagonal())
        return self.value / sds / sds[:, None]

    def is_valid(self, subjects: Subjects) -> bool:
        return bool(np.linalg.eigvalsh(self.correlations)[0] > _SINGULAR)

    def solve(self, subjects: Subjects, columns: Floats) -> Floats:
        solved = np.empty_like(columns)
        for visits, rows in subjects.patterns:
            solved[rows] = np.linalg.inv(self.value[np.ix_(visits, visits)]) @ columns[rows]
        return solved

    def correlate(self, subjects: Subjects, errors: Floats) -> Floats:
        correlated = np.empty_like(errors)
        for visits, rows in subjects.patterns:
            root = np.linalg.cholesky(self.correlations[np.ix_(visits, visits)])
            correlated[rows] = errors[rows] @ root.T
        return correlated

    @property
    def n_parameters(self) -> int:
        return len(self.value) * (len(self.value) + 1) // 2


STRUCTURES: dict[str, type[Correlation]] = {
    kind.name: kind for kind in (Exchangeable, Autoregressive, Unstructured)
}


def _products_by_lag(
    subjects: Subjects, residuals: Floats, n_visits: int
) -> tuple[Indices, Floats, Floats]:
    """Return the lags within subjects, their numbers of pairs, and their sums of products."""
    counts = np.zeros(n_visits)
    sums = np.zeros(n_visits)
    later = np.flatnonzero(subjects.lags)
    for distance in range(1, _FARTHEST_PAIR + 1):
        if not len(later):
            break
        earlier = later - distance
        lags = subjects.visits[later] - subjects.visits[earlier]
        counts += np.bincount(lags, minlength=n_visits)
        sums += np.bincount(lags, residuals[later] * residuals[earlier], n_visits)
        later = later[subjects.lags[earlier] > 0]
    seen = np.flatnonzero(counts)
    return seen, counts[seen], sums[seen]
