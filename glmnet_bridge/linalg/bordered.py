"""The information on fixed coefficients β beside many grouped effects u.

With X the fixed columns, Z the grouped ones, W the curvature, and diagonal penalties S and P,

    H = | XᵀWX + S   Bᵀ |,    B = ZᵀWX,    M = ZᵀWZ + P.
        | B          M  |

The effects are eliminated first. That leaves the slopes G = M⁻¹B of X on Z, and a small dense
Schur complement K = XᵀWX - BᵀG + S, so that

    log|H| = log|M| + log|K|,    H⁻¹ = | 0  0   | + L K⁻¹ Lᵀ,    L = |  I |
                                       | 0  M⁻¹ |                    | -G |.

The effects are random, or are absorbed fixed effects. `CrossedInformation` factors M, and
`ConjugateInformation` solves with it by conjugate gradients. Neither X nor Z is formed: both read
the rows through `BorderedProducts`.

Reference: Henderson (1975), Best linear unbiased estimation and prediction under a selection model.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.linalg.absorption import IterativeFactor
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.conjugate import Target
from glmnet_bridge.linalg.covariance import Covariance, LowRankCovariance, require_dense
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.linalg.information import DenseInformation, Factorisation, Information, Reduced
from glmnet_bridge.linalg.iterative_corner import IterativeInverse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The subtraction that gives K loses the digits of a column's variance inflation. Beyond this, the
# column's residual is formed row by row instead.
MOST_INFLATION = 1e6


class ExactFactor(Protocol):
    """A factor of M, as `CrossedFactor` is. Only one that is `positive` (definite) may be used.

    It gives M⁻¹ = RᵀR + T C Tᵀ, where `inverse_parts` are the sparse R and T, and `corner_inverse`
    is C. That corner is a Schur complement within M, and is not the K above.
    """

    positive: bool

    @property
    def corner_inverse(self) -> Floats | IterativeInverse: ...

    def solve(self, rhs: Floats) -> Floats: ...

    def logdet(self) -> float: ...

    def inverse_diagonal(self) -> Floats: ...

    def inverse_parts(self) -> tuple[csr_array, csr_array]: ...


class BorderedProducts(Protocol):
    """Products of X and Z under one curvature W."""

    @property
    def n_fixed(self) -> int: ...

    @property
    def weights(self) -> Floats:
        """W among the linear predictors that have effects."""

    def blocks(self) -> tuple[Floats, Floats]:
        """Return XᵀWX and ZᵀWX."""

    def effects_diagonal(self) -> Floats:
        """Return the diagonal of ZᵀWZ."""

    def times(self, params: Floats) -> Floats:
        """Return [X Z]ᵀW[X Z] times a vector, by a pass over the rows."""

    def exact_factor(self, prior: Floats) -> ExactFactor: ...

    def iterative_factor(self, prior: Floats) -> IterativeFactor: ...


class Elimination(NamedTuple):
    """XᵀWX as `gram`, the `slopes` G, and the Schur complement K without the penalty S."""

    gram: Floats
    slopes: Floats
    schur: Floats


@dataclass(eq=False)
class _Shared:
    """The work that depends on neither S nor which fixed columns are kept, once it is done."""

    effects: ExactFactor | IterativeFactor | None = None
    elimination: Elimination | None = None


@dataclass(frozen=True, eq=False)
class BorderedInformation(Information):
    """H, for the fixed `columns` of `products`. `ridge` is the diagonal of S, and `prior` of P."""

    products: BorderedProducts
    columns: Indices
    ridge: Floats
    prior: Floats
    shared: _Shared = field(default_factory=_Shared, kw_only=True)

    @property
    @abstractmethod
    def effects(self) -> ExactFactor | IterativeFactor:
        """The factor of M."""

    @abstractmethod
    def solve_effects(self, rhs: Floats) -> Floats:
        """Return M⁻¹ times a vector, or times each column of a matrix."""

    @abstractmethod
    def with_effects(self, loadings: Floats, core: Floats) -> Covariance:
        """Return ``loadings @ core @ loadings.T``, plus M⁻¹ among the effects, which come last."""

    @abstractmethod
    def _eliminate(self) -> Elimination: ...

    @cached_property
    def elimination(self) -> Elimination:
        """The effects eliminated from the `columns`. The factor of M must be positive."""
        if self.shared.elimination is None:
            self.shared.elimination = self._eliminate()
        whole = self.shared.elimination
        if len(self.columns) == self.products.n_fixed:
            return whole
        among = np.ix_(self.columns, self.columns)
        return Elimination(whole.gram[among], whole.slopes[:, self.columns], whole.schur[among])

    def __add__(self, other: Information) -> Information:
        # A level's rows may lie in several partitions, whose eliminations cannot be added.
        raise TypeError("Grouped effects need all their rows in one part.")

    def scaled(self, factor: float) -> Information:
        return DenseInformation(factor * self.dense())

    def plus_diagonal(self, values: Floats | float) -> Self:
        n_fixed = len(self.columns)
        values = np.broadcast_to(values, n_fixed + len(self.prior))
        ridge = self.ridge + values[:n_fixed]
        if not values[n_fixed:].any():
            return replace(self, ridge=ridge)
        return replace(self, ridge=ridge, prior=self.prior + values[n_fixed:], shared=_Shared())

    def among(self, chosen: Mask) -> Self:
        """Keep some of the fixed columns. All the effects must be chosen."""
        assert chosen[len(self.columns) :].all()
        kept = chosen[: len(self.columns)]
        return (
            self
            if kept.all()
            else replace(self, columns=self.columns[kept], ridge=self.ridge[kept])
        )

    def diagonal(self) -> Floats:
        of_fixed = self.products.blocks()[0].diagonal()[self.columns] + self.ridge
        return np.r_[of_fixed, self.products.effects_diagonal() + self.prior]

    def times(self, columns: Floats) -> Floats:
        if columns.ndim == 2:
            return np.array([self.times(column) for column in columns.T]).reshape(columns.T.shape).T
        n_fixed = self.products.n_fixed
        places = np.r_[self.columns, n_fixed + np.arange(len(self.prior))]
        params = np.zeros(n_fixed + len(self.prior))
        params[places] = columns
        return self.products.times(params)[places] + np.r_[self.ridge, self.prior] * columns

    def dense(self) -> Floats:
        require_dense(size := len(self.columns) + len(self.prior))
        return self.times(np.eye(size))

    def reduced(self) -> Reduced:
        n_fixed = len(self.columns)
        effects = n_fixed + np.arange(len(self.prior))
        matrix = self.elimination.schur + np.diag(self.ridge)
        return Reduced(np.arange(n_fixed), matrix, effects, self.elimination.slopes)

    def profiled(self, chosen: Mask) -> tuple[Reduced, Factorisation]:
        """Eliminate the effects, and then from K the fixed columns that are not `chosen`."""
        of_effects = self.reduced()
        of_fixed, _ = DenseInformation(of_effects.matrix).profiled(chosen[: len(self.columns)])
        lifted = of_effects.lift(of_fixed.lift(np.eye(len(of_fixed.rest))))
        others = np.flatnonzero(~chosen)
        reduced = Reduced(of_fixed.rest, of_fixed.matrix, others, -lifted[others])
        return reduced, self.among(~chosen).least_damped()

    def factorise(self, damping: float = 0.0) -> BorderedFactor:
        """Factor H. Any damping is of K alone."""
        return BorderedFactor(self, damping) if damping else self._factor

    def logdet(self) -> float:
        return self.effects.logdet() + float(np.linalg.slogdet(self.reduced().matrix)[1])

    def inflation(self, inverse: Covariance) -> float:
        variances = inverse.diagonal()[: len(self.columns)]
        return float((self.elimination.gram.diagonal() * variances).max(initial=0))

    def refined(self, elimination: Elimination, columns: Indices) -> Elimination:
        """Find some columns of K again from their residuals r = x - Zg, as (X - ZG)ᵀWr + GᵀPg."""
        slopes = elimination.slopes
        n_fixed = len(elimination.schur)
        schur = elimination.schur.copy()
        for j in columns:
            product = self.products.times(np.r_[np.arange(n_fixed) == j, -slopes[:, j]])
            of_effects = product[n_fixed:] - self.prior * slopes[:, j]
            schur[:, j] = product[:n_fixed] - slopes.T @ of_effects
        # Kᵢⱼ and Kⱼᵢ now differ by rounding. Take both from the column whose residual is the
        # smaller share of it (1 - R² on Z), and prefer any recomputed column to the others.
        unexplained = np.full(n_fixed, np.inf)
        with np.errstate(divide="ignore", invalid="ignore"):
            unexplained[columns] = (schur.diagonal() / elimination.gram.diagonal())[columns]
        ranks = np.argsort(np.argsort(np.nan_to_num(unexplained, posinf=np.inf), kind="stable"))
        return elimination._replace(schur=np.where(ranks <= ranks[:, None], schur, schur.T))

    def _refined_if_inflated(self, elimination: Elimination) -> Elimination:
        """Recompute the columns of K in which XᵀWX - BᵀG lost too many digits to cancellation."""
        squares = np.abs(elimination.gram.diagonal())
        ridge = np.zeros(len(squares))
        ridge[self.columns] = self.ridge
        factor = Cholesky(elimination.schur + np.diag(ridge))
        if factor.positive:
            is_inflated = squares * factor.inverse().diagonal() > MOST_INFLATION
        else:
            is_inflated = squares > MOST_INFLATION * np.abs(elimination.schur.diagonal())
        if not is_inflated.any():
            return elimination
        return self.refined(elimination, np.flatnonzero(is_inflated))

    @cached_property
    def _factor(self) -> BorderedFactor:
        return BorderedFactor(self, 0.0)


class BorderedFactor:
    """Block elimination of the effects, and a Cholesky factor of K."""

    def __init__(self, information: BorderedInformation, damping: float) -> None:
        # `information` caches this factor, so refer to a copy of it without that cache. A reference
        # cycle would keep the rows' arrays in memory until the garbage collector ran.
        self._effects = information.effects
        self._has_corner = self._effects.positive
        if self._has_corner:
            uncached = replace(information)
            self._solve_effects: Callable[[Floats], Floats] = uncached.solve_effects
            self._with_effects = uncached.with_effects
            _, matrix, _, self.slopes = information.reduced()
            self.corner = Cholesky(matrix, damping)

    @property
    def positive(self) -> bool:
        return self._has_corner and self._effects.positive and self.corner.positive

    def solve(self, rhs: Floats) -> Floats:
        """Solve for a vector, or for each row of a matrix."""
        n_fixed = self.slopes.shape[1]
        of_effects = rhs[..., n_fixed:]
        effects = self._solve_effects(np.ascontiguousarray(of_effects.T)).T
        if not n_fixed:
            return effects
        fixed = self.corner.solve(rhs[..., :n_fixed] - of_effects @ self.slopes)
        return np.concatenate([fixed, effects - fixed @ self.slopes.T], axis=-1)

    def logdet(self) -> float:
        return self._effects.logdet() + self.corner.logdet()

    def inverse(self) -> Covariance:
        loadings = np.vstack([-np.eye(self.slopes.shape[1]), self.slopes])
        loadings *= -1  # in place, since it may be as large as anything in the fit
        return self._with_effects(loadings, self.corner.inverse().matrix)


@dataclass(frozen=True, eq=False)
class CrossedInformation(BorderedInformation):
    """H with an exact factor of M, and so with its determinant and its inverse."""

    @property
    def effects(self) -> ExactFactor:
        if self.shared.effects is None:
            self.shared.effects = self.products.exact_factor(self.prior)
        assert not isinstance(self.shared.effects, IterativeFactor)
        return self.shared.effects

    def beside(self, products: BorderedProducts, ridge: Floats) -> CrossedInformation:
        """Return H for other fixed columns beside the same M, which need not be factored again."""
        columns = np.arange(products.n_fixed)
        shared = _Shared(self.effects)
        return CrossedInformation(products, columns, ridge, self.prior, shared=shared)

    def solve_effects(self, rhs: Floats) -> Floats:
        return self.effects.solve(rhs)

    def with_effects(self, loadings: Floats, core: Floats) -> CrossedCovariance:
        root, spread = self.effects.inverse_parts()
        levels = np.arange(len(loadings) - len(self.prior), len(loadings))
        low_rank = LowRankCovariance(loadings, core, levels, root)
        return CrossedCovariance(low_rank, spread, self.effects.corner_inverse)

    def _eliminate(self) -> Elimination:
        gram, border = self.products.blocks()
        if not len(gram):
            return Elimination(gram, border, gram)
        slopes = self.effects.solve(border)
        schur = gram - border.T @ slopes
        return self._refined_if_inflated(Elimination(gram, slopes, (schur + schur.T) / 2))


@dataclass(eq=False)
class IterativeSolves:
    """How well to solve with M, and the `latest` elimination, from which the next starts.

    Attributes
    ----------
    step_tol : float
        The relative residual of a solve for one of Newton's steps.
    slopes_tol : float
        The error of the slopes G in the metric of M, relative to that of the columns' residuals.
        The error of K is its square.
    reuse_within : float
        Keep the latest elimination until some weight has changed by this share.
    negligible : float
        A decrease in the deviance that no step need achieve.
    """

    step_tol: float
    slopes_tol: float
    reuse_within: float = 0.0
    negligible: float = 0.0
    latest: Elimination | None = None
    latest_weights: Floats | None = None

    def may_reuse(self, weights: Floats) -> bool:
        if not self.reuse_within or self.latest_weights is None:
            return False
        changes = np.abs(weights - self.latest_weights)
        return bool((changes <= self.reuse_within * np.abs(weights)).all())


@dataclass(frozen=True, eq=False)
class ConjugateInformation(BorderedInformation):
    """H for absorbed effects, where M is singular and too large to factor.

    With inexact slopes, K is the Gram of the residuals X - ZG that they leave. Solves then use a
    positive matrix that is near H, which is all that Newton's method needs.
    """

    solves: IterativeSolves

    @property
    def effects(self) -> IterativeFactor:
        if self.shared.effects is None:
            self.shared.effects = self.products.iterative_factor(self.prior)
        assert isinstance(self.shared.effects, IterativeFactor)
        return self.shared.effects

    def solve_effects(self, rhs: Floats) -> Floats:
        return self.effects.solve(rhs, self.solves.step_tol, self.solves.negligible)

    def with_effects(self, loadings: Floats, core: Floats) -> LowRankCovariance:
        levels = np.arange(len(loadings) - len(self.prior), len(loadings))
        return LowRankCovariance(loadings, core, levels, self.effects.inverse_root())

    def _eliminate(self) -> Elimination:
        solves = self.solves
        latest = solves.latest
        if latest is not None and solves.may_reuse(self.products.weights):
            return latest
        gram, border = self.products.blocks()
        if not len(gram):
            return Elimination(gram, border, gram)
        squares = gram.diagonal()
        if latest is not None:
            # The tolerance is relative to the residual sums of squares, which are not known yet.
            # Estimate them by each column's 1 - R² in the latest elimination.
            before = latest.gram.diagonal()
            squares = squares * latest.schur.diagonal() / np.where(before == 0, 1, before)
        target = Target(solves.slopes_tol, np.abs(squares))
        start = None if latest is None else latest.slopes
        slopes, residual = self.effects.approximate(border, target, start)
        schur = gram - slopes.T @ (border + residual)  # XᵀWX - 2GᵀB + GᵀMG
        solves.latest = self._refined_if_inflated(Elimination(gram, slopes, (schur + schur.T) / 2))
        solves.latest_weights = self.products.weights
        return solves.latest


class DenseFactor:
    """The factor of an M that has no structure, as when the rows depend on one another."""

    def __init__(self, matrix: Floats) -> None:
        self._cholesky = Cholesky(matrix)
        self.positive = self._cholesky.positive

    @cached_property
    def corner_inverse(self) -> Floats:
        return self._cholesky.inverse().matrix

    def solve(self, rhs: Floats) -> Floats:
        return self._cholesky.solve(rhs.T).T

    def logdet(self) -> float:
        return self._cholesky.logdet()

    def inverse_diagonal(self) -> Floats:
        return self.corner_inverse.diagonal()

    def inverse_parts(self) -> tuple[csr_array, csr_array]:
        from scipy import sparse

        size = len(self.corner_inverse)
        return sparse.csr_array((0, size)), sparse.eye_array(size, format="csr")
