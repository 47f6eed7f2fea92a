"""The bias-reduced meat of a clustered sandwich, from each cluster's eigenvalues.

The notation is that of `cluster_spectra`. Fitting pulls a cluster's residuals towards zero: if the
model is right, s_g has the covariance B_g (I - B_g), and not B_g. So the meat is

    Σ t_g t_gᵀ,        t_g = (I - B_g)^(-power) s_g.

A power of ½ makes that unbiased, and is called CR2 (Bell and McCaffrey 2002). A power of 1 makes
t_g the change in the coefficients when the cluster is left out, by one step of Newton's method.
That is the cluster jackknife, CR3.

Along an axis of λ = 1, one cluster alone informs the coefficients, as it does for its own dummy
variable. Its score there is zero whatever the data, so the model's variance is used instead.
"""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask

_FULL_LEVERAGE = 1 - 1e-7


class Batch(NamedTuple):
    """Clusters of k eigenvalues each, among p whitened coefficients.

    Attributes
    ----------
    axes : array of shape (clusters, k, p)
        The eigenvectors of each B_g.
    leverages : array of shape (clusters, k)
        Their eigenvalues λ.
    scores : array of shape (clusters, p)
        Each s_g.
    """

    axes: Floats
    leverages: Floats
    scores: Floats

    @classmethod
    def of_informations(cls, informations: Floats, scores: Floats) -> "Batch":
        leverages, axes = np.linalg.eigh(informations)
        return cls(axes.transpose(0, 2, 1), np.clip(leverages, 0, 1), scores)

    @classmethod
    def of_roots(cls, roots: Floats, scores: Floats) -> "Batch":
        """Take each B_g as FᵀF, where F is its matrix among `roots`."""
        _, sizes, axes = np.linalg.svd(roots, full_matrices=False)
        return cls(axes, np.minimum(sizes**2, 1), scores)

    @property
    def is_lone(self) -> Mask:
        """Mark the axes that no other cluster informs."""
        return self.leverages > _FULL_LEVERAGE

    def roots(self) -> Floats:
        return self.axes * np.sqrt(self.leverages)[:, :, None]

    def inflations(self, power: float) -> Floats:
        """Return the eigenvalues of (I - B_g)^(-power), with zero in place of infinity."""
        return ~self.is_lone / np.where(self.is_lone, 1, 1 - self.leverages) ** power

    def times(self, eigenvalues: Floats, vectors: Floats) -> Floats:
        """Multiply each cluster's vector by the matrix that has its axes and some eigenvalues."""
        components = (self.axes @ vectors[..., None])[:, :, 0]
        return ((eigenvalues * components)[:, None] @ self.axes)[:, 0]

    def weighted_sum(self, eigenvalues: Floats | Mask) -> Floats:
        """Add up the matrices that have the clusters' axes and some eigenvalues."""
        axes = self.axes.reshape(-1, self.axes.shape[2])
        return (axes.T * eigenvalues.ravel()) @ axes

    def adjusted_scores(self, power: float) -> Floats:
        """Return each t_g."""
        return self.scores + self.times(self.inflations(power) - 1, self.scores)

    def meat(self, power: float, dispersion: float) -> Floats:
        adjusted = self.adjusted_scores(power)
        meat = adjusted.T @ adjusted
        return meat + dispersion * self.weighted_sum(self.is_lone) if self.is_lone.any() else meat


class LightClusters(NamedTuple):
    """The clusters of slight leverage, together. `df` is a cautious effective number of them."""

    meat: Floats
    information: Floats
    df: float


class Spectra(NamedTuple):
    """All the clusters of a fit. `labels` has the codes of those in the batches, in order."""

    batches: tuple[Batch, ...]
    light: LightClusters | None
    labels: Indices

    def meat(self, power: float, dispersion: float) -> Floats:
        meats = [batch.meat(power, dispersion) for batch in self.batches]
        return np.sum(meats if self.light is None else [*meats, self.light.meat], axis=0)
