"""The degrees of freedom of tests under a bias-reduced clustered covariance.

The notation is that of `spectra`. A contrast a of the whitened coefficients has the estimated
variance Σ (v_gᵀs_g)², where v_g = (I - B_g)^(-power) a. If the model is right, its terms have the
covariances

    Ω_gg = v_gᵀB_g(I - B_g)v_g,        Ω_gh = -y_gᵀy_h,        y_g = B_g v_g.

Matching two moments of a chi-squared gives Satterthwaite's (tr Ω)² / Σ Ω_gh² degrees of freedom
(Bell and McCaffrey 2002). For q contrasts, each Ω_gh is a q by q matrix. With the contrasts scaled
so that their estimated covariance has the mean I, its total variance is that of a Wishart on

    η = q (q + 1) / Σ [tr(Ω_gh²) + (tr Ω_gh)²]

degrees of freedom. Then (η - q + 1) / (η q) times the Wald statistic is F(q, η - q + 1). That is
the test called HTZ (Pustejovsky and Tipton 2018).

The parts of a variance that are not estimated from the clusters add to its mean only. They are
those of a penalty, and those of the axes that one cluster alone informs.

All this takes the scores to be normal. A dispersion's scores are like squared residuals, so that
their own squares vary far more. If the dispersion's coefficients supply the share d of a contrast's
variance, its degrees of freedom are divided by 1 + d². Halving them at d = 1 is set by simulation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.inference.covariance.reference import Reference
from glmnet_bridge.inference.covariance.spectra import Batch, Spectra
from glmnet_bridge.linalg.threads import row_chunks

_ENTRIES_AT_ONCE = 2**21
#: If one cluster alone informs this share of a contrast's variance, there is no test of it.
_LONE_SHARE = 0.2
_MOST_WORK = 2e10  # multiplications, for the terms between clusters of a joint test


class LevelVariances(NamedTuple):
    """The variance that each coefficient has alone, as a wide factor's level, and its df."""

    variances: Floats
    dfs: Floats


class _Moments(NamedTuple):
    """For each contrast: tr Ω, Σ Ω_gh², and the most that one cluster alone informs."""

    mean: Floats
    spread: Floats
    lone: Floats


@dataclass(frozen=True, eq=False)
class ClusterDf:
    """Gives contrasts of the working coefficients their degrees of freedom.

    Attributes
    ----------
    whitener : array
        Turns a contrast of the working coefficients into a.
    concentration : array
        Q = Σ B_g² (I - B_g)⁻¹. Then aᵀa / aᵀQa is a cautious value of the degrees of freedom, which
        is exact for equal clusters, and says nothing of any one of them.
    most_df : float
        One less than the number of clusters.
    levels : LevelVariances or None
        What a wide factor's levels add to the variance.
    spectra : Spectra or None
        A loaded fit has none, and so takes the cautious values.
    enough : float
        A cautious value this large is used as it is.
    """

    whitener: Floats
    concentration: Floats
    most_df: float
    levels: LevelVariances | None = None
    spectra: Spectra | None = None
    power: float = 0.5
    enough: float = math.inf

    @classmethod
    def of(cls, whitener: Floats, spectra: Spectra, power: float, n_clusters: int) -> Self:
        concentration = np.zeros((whitener.shape[1],) * 2)
        for batch in spectra.batches:
            leverages = batch.leverages
            # The floor keeps Q finite on an axis that one cluster alone informs, where λ = 1.
            concentration += batch.weighted_sum(
                leverages**2 / np.maximum(1 - leverages, _LONE_SHARE)
            )
        if spectra.light is not None:
            concentration += spectra.light.information / spectra.light.df
        return cls(whitener, concentration, n_clusters - 1, spectra=spectra, power=power)

    def with_lone_axes(self, axes: Floats) -> Self:
        """Treat some orthonormal rows, in terms of a, as axes that one cluster alone informs."""
        assert self.spectra is not None
        lone = Batch(axes[None], np.ones((1, len(axes))), np.zeros((1, axes.shape[1])))
        return replace(
            self,
            concentration=self.concentration + axes.T @ axes / _LONE_SHARE,
            spectra=self.spectra._replace(batches=(*self.spectra.batches, lone)),
        )

    @property
    def may_have_lone_axes(self) -> bool:
        if self.levels is not None and (self.levels.variances[self.levels.dfs == 0] > 0).any():
            return True
        return self.spectra is None or any(batch.is_lone.any() for batch in self.spectra.batches)

    def each(self, contrasts: Floats) -> Floats:
        if self.levels is None:
            return self._dfs(contrasts @ self.whitener, None)
        return self._dfs(contrasts @ self.whitener, _of_levels(contrasts**2, self.levels))

    def of_products(self, times: Callable[[Floats], Floats]) -> Floats:
        """Return `each` of some contrasts, given only a function for their product with a matrix.

        For a wide factor they would fill a vast array. Each may have one of its levels, times 1.
        """
        whitened = times(self.whitener)
        if self.levels is None:
            return self._dfs(whitened, None)
        variances, dfs = times(np.column_stack(self.levels)).T
        is_lone = dfs == 0
        spreads = variances**2 / np.where(is_lone, np.inf, dfs)
        return self._dfs(whitened, _Moments(variances, spreads, variances * is_lone))

    def joint(self, contrasts: Floats) -> Reference:
        """Return the HTZ test's η - q + 1 degrees of freedom, and its factor (η - q + 1) / η."""
        count = len(contrasts)
        if count == 1:
            return Reference(float(self.each(contrasts)[0]))
        whitened, of_levels = self._standardised(contrasts)
        if not np.isfinite(whitened).all():
            return Reference(math.nan)
        if self.spectra is None:
            largest = np.linalg.eigvalsh(whitened @ self.concentration @ whitened.T)[-1]
            spread = count * (count + 1) * largest
        elif self._most_lone(whitened) > _LONE_SHARE:
            return Reference(0.0)
        else:
            spread = self._joint_spread(whitened)
        if self.levels is not None:
            spread += 2 * of_levels**2 @ _reciprocals(self.levels.dfs)
        wishart_df = min(count * (count + 1) / spread, self.most_df) if spread else self.most_df
        df = max(wishart_df - count + 1, 0.0)
        return Reference(df, df / wishart_df)

    def _dfs(self, whitened: Floats, of_levels: _Moments | None) -> Floats:
        lengths = np.einsum("ij,ij->i", whitened, whitened)
        shares = np.einsum("ij,ij->i", whitened @ self.concentration, whitened)
        moments = np.array(_Moments(lengths, lengths * shares, np.zeros(len(whitened))))
        if self.spectra is not None:
            doubtful = np.flatnonzero(shares > lengths / self.enough)
            n_clusters = sum(len(batch.scores) for batch in self.spectra.batches)
            at_once = _ENTRIES_AT_ONCE // max(n_clusters * whitened.shape[1], 1) + 1
            for at in row_chunks(len(doubtful), at_most=at_once) if len(doubtful) else ():
                moments[:, doubtful[at]] = self._moments(whitened[doubtful[at]])
        mean, spread, lone = moments
        if of_levels is not None:
            mean = mean + of_levels.mean
            spread = spread + of_levels.spread
            lone = np.maximum(lone, of_levels.lone)
        with np.errstate(divide="ignore", invalid="ignore"):
            dfs = np.minimum(mean**2 / spread, self.most_df)
        return np.where(lone > _LONE_SHARE * mean, 0.0, dfs)

    def _moments(self, whitened: Floats) -> _Moments:
        """Return tr Ω and Σ Ω_gh² for each row a, from its components on the clusters' axes."""
        assert self.spectra is not None
        mean = np.einsum("ij,ij->i", whitened, whitened)
        spread = np.zeros(len(whitened))
        lone = np.zeros(len(whitened))
        pulls = []
        for batch in self.spectra.batches:
            components = whitened @ batch.axes.transpose(0, 2, 1)
            weights = self._weights(batch)
            by_axis = [weights.own, weights.excess, batch.is_lone]
            # Three weighted sums over the axes, each by cluster and contrast. The first is Ω_gg.
            diagonal, excess, alone = (components**2 @ np.stack(by_axis, axis=2)).transpose(2, 0, 1)
            mean += excess.sum(axis=0)
            spread += (diagonal**2).sum(axis=0)
            lone = np.maximum(lone, alone.max(axis=0))
            pulls.append((components * weights.pull[:, None]) @ batch.axes)
        if pulls:
            spread += _between_clusters(np.concatenate(pulls).transpose(1, 0, 2))
        if light := self.spectra.light:
            spread += np.einsum("ij,ij->i", whitened @ light.information, whitened) ** 2 / light.df
        return _Moments(mean, spread, lone)

    def _weights(self, batch: Batch) -> "_Weights":
        leverages = batch.leverages
        inflations = batch.inflations(self.power)
        diagonal = leverages * (1 - leverages) * inflations**2
        return _Weights(diagonal, (diagonal - leverages) * ~batch.is_lone, leverages * inflations)

    def _standardised(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Mix the contrasts so that their estimated covariance has the mean I.

        Return the whitened contrasts, and what each level alone adds to the trace of that mean.
        """
        width = self.whitener.shape[1]
        roots = [contrasts @ self.whitener]
        if self.levels is not None:
            roots.append(contrasts * np.sqrt(self.levels.variances))
        # An orthonormal set first, since contrasts of raw powers are nearly parallel.
        whitened, of_levels = np.hsplit(np.linalg.qr(np.hstack(roots).T)[0].T, [width])
        if self.spectra is not None and self.power != 0.5:
            batches = self.spectra.batches
            excess = sum(batch.weighted_sum(self._weights(batch).excess) for batch in batches)
            mean = (
                np.eye(len(whitened)) + whitened @ (excess + np.zeros((width, width))) @ whitened.T
            )
            mixer = np.linalg.inv(np.linalg.cholesky(mean))
            whitened = mixer @ whitened
            of_levels = mixer @ of_levels
        if len(whitened) > width:  # a rotation leaves the traces as they are
            whitened = np.linalg.qr(whitened).R
        return whitened, (of_levels**2).sum(axis=0)

    def _most_lone(self, whitened: Floats) -> float:
        """Return the most that one cluster alone informs any mixture of some contrasts."""
        assert self.spectra is not None
        lone_axes = np.concatenate(
            [whitened[:0], *(batch.axes[batch.is_lone] for batch in self.spectra.batches)]
        )
        return float(((lone_axes @ whitened.T) ** 2).sum(axis=1).max(initial=0))

    def _joint_spread(self, whitened: Floats) -> float:
        """Return Σ [tr(Ω_gh²) + (tr Ω_gh)²]."""
        assert self.spectra is not None
        spread = 0.0
        pulls = []
        for batch in self.spectra.batches:
            components = whitened @ batch.axes.transpose(0, 2, 1)
            weights = self._weights(batch)
            roots = components * np.sqrt(weights.own)[:, None]
            spread += _traces(_smaller_gram(roots))
            pulls.append((components * weights.pull[:, None]) @ batch.axes)
        if pulls:
            spread += _jointly_between_clusters(np.concatenate(pulls))
        if light := self.spectra.light:
            spread += _traces((whitened @ light.information @ whitened.T)[None]) / light.df
        return spread


class ClusterRule(NamedTuple):
    """The fewest degrees of freedom that any of the `ways` of clustering gives. Most have one.

    `of_dispersion` marks any working coefficients that belong to a dispersion.
    """

    ways: tuple[ClusterDf, ...]
    of_dispersion: Mask | None = None

    @property
    def is_cautious(self) -> bool:
        """Whether the clusters are gone, as in a loaded fit."""
        return self.ways[0].spectra is None

    @property
    def may_have_lone_axes(self) -> bool:
        return any(way.may_have_lone_axes for way in self.ways)

    def each(self, contrasts: Floats) -> Floats:
        dfs = np.min([way.each(contrasts) for way in self.ways], axis=0)
        return _lessened(dfs, self._dispersion_shares(lambda matrix: contrasts @ matrix))

    def of_products(self, times: Callable[[Floats], Floats]) -> Floats:
        dfs = np.min([way.of_products(times) for way in self.ways], axis=0)
        return _lessened(dfs, self._dispersion_shares(times))

    def joint(self, contrasts: Floats) -> Reference:
        reference = min(way.joint(contrasts) for way in self.ways)
        share = float(np.mean(self._dispersion_shares(lambda matrix: contrasts @ matrix)))
        return reference._replace(df=float(_lessened(reference.df, share)))

    def content_with(self, enough: float) -> "ClusterRule":
        """Return the rule that takes any cautious value as it is, if that is large `enough`."""
        return self._replace(ways=tuple(replace(way, enough=enough) for way in self.ways))

    def _dispersion_shares(self, times: Callable[[Floats], Floats]) -> Floats | float:
        """Return d for some contrasts, given a function for their product with a matrix."""
        if self.of_dispersion is None:
            return 0.0
        whitener = self.ways[0].whitener
        of_dispersion = (times(whitener * self.of_dispersion[:, None]) ** 2).sum(axis=1)
        of_others = (times(whitener * ~self.of_dispersion[:, None]) ** 2).sum(axis=1)
        return of_dispersion / np.where(of_dispersion > 0, of_dispersion + of_others, 1)


def _lessened(dfs: Floats | float, shares: Floats | float) -> Floats:
    """Divide degrees of freedom by 1 + d², but take none below 1 by doing so."""
    return np.maximum(dfs / (1 + shares**2), np.minimum(dfs, 1))


class _Weights(NamedTuple):
    """The eigenvalues that give Ω_gg, its excess over aᵀB_g a, and y_g."""

    own: Floats
    excess: Floats
    pull: Floats


def _of_levels(squares: Floats, levels: LevelVariances) -> _Moments:
    """Return what the levels add to contrasts whose entries have some `squares`."""
    variances = squares * levels.variances
    spreads = variances**2 @ _reciprocals(levels.dfs)
    return _Moments(variances.sum(axis=1), spreads, (variances * (levels.dfs == 0)).max(axis=1))


def _reciprocals(dfs: Floats) -> Floats:
    return 1 / np.where(dfs > 0, dfs, np.inf)


def _smaller_gram(matrices: Floats) -> Floats:
    """Return AAᵀ or AᵀA for each matrix A. They have the same eigenvalues, apart from zeros."""
    turned = matrices.transpose(0, 2, 1)
    return matrices @ turned if matrices.shape[1] <= matrices.shape[2] else turned @ matrices


def _traces(matrices: Floats) -> float:
    """Return Σ [tr(A²) + (tr A)²] over some square matrices A."""
    traces = np.trace(matrices, axis1=1, axis2=2)
    return float(np.einsum("gst,gts->", matrices, matrices) + traces @ traces)


def _between_clusters(pulls: Floats) -> Floats:
    """Return Σ (y_gᵀy_h)² over g ≠ h for each contrast, which has a row y_g for each cluster."""
    pulls = np.ascontiguousarray(pulls)
    grams = _smaller_gram(pulls)
    lengths = np.einsum("cgj,cgj->cg", pulls, pulls)
    return np.maximum(np.einsum("cij,cij->c", grams, grams) - (lengths**2).sum(axis=1), 0)


def _jointly_between_clusters(pulls: Floats) -> float:
    """Return Σ [tr(Ω_gh²) + (tr Ω_gh)²] over g ≠ h, where -Ω_gh = Y_g Y_hᵀ."""
    n_clusters, count, width = pulls.shape
    if n_clusters * min(n_clusters, width) * count**2 * width > _MOST_WORK:
        return 0.0  # they are of the order of a leverage, which among so many clusters is slight
    if n_clusters <= width:
        pairs = (pulls[g + 1 :] @ pulls[g].T for g in range(n_clusters))
        return 2 * sum(map(_traces, pairs))
    flat = pulls.reshape(n_clusters, -1)
    products = (flat.T @ flat).reshape(count, width, count, width)
    # Over all g and h, the first term is Σ tr(Ω_gh²) and the second Σ (tr Ω_gh)². Then drop g = h.
    everything = np.einsum("sitj,tisj->", products, products) + np.sum(products**2)
    return max(float(everything) - _traces(_smaller_gram(pulls)), 0.0)
