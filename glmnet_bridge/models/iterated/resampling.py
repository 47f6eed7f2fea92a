"""Folds and bootstrap weights, for rows held here or in partitions. A cluster is never split."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.estimation.observations import Dataset
from glmnet_bridge.models.folds import deal, share_copies
from glmnet_bridge.models.iterated.inputs import ScaledRows


def cluster_sizes(data: Dataset) -> Floats | None:
    """Count the observations in each cluster, if there are at least two clusters."""
    parts = data.gather(_cluster_sizes)
    sizes = np.zeros(max(map(len, parts)))
    for part in parts:
        sizes[: len(part)] += part
    return sizes if len(sizes) > 1 else None


def _cluster_sizes(part: ScaledRows) -> Floats:
    if part.cluster is None:
        return np.empty(0)
    return np.bincount(part.cluster, part.frequencies_or_ones()).astype(np.float64)


class Folds(NamedTuple):
    """A division into `n_folds`: of whole clusters, or else of rows, stratified by response."""

    n_folds: int
    seed: int
    of_clusters: Indices | None = None

    @classmethod
    def over(cls, data: Dataset, n_folds: int, seed: int) -> "Folds":
        if (sizes := cluster_sizes(data)) is None:
            return cls(n_folds, seed)
        n_folds = min(n_folds, len(sizes))
        return cls(n_folds, seed, deal(sizes, n_folds, np.random.default_rng(seed)))


def fold_of(part: ScaledRows, folds: Folds, fold: int, held_out: bool) -> ScaledRows:
    """Return the observations in a fold, or those outside it."""
    rng = np.random.default_rng(folds.seed)
    if folds.of_clusters is not None:
        numbers = folds.of_clusters[part.cluster]
    elif part.frequencies is None:
        numbers = deal(part.y, folds.n_folds, rng)
    else:
        inside = share_copies(part.frequencies, folds.n_folds, rng)[:, fold]
        return _with_counts(part, inside if held_out else part.frequencies - inside)
    return part.take(np.flatnonzero((numbers == fold) == held_out))


def _with_counts(part: ScaledRows, counts: Floats) -> ScaledRows:
    """Let each row stand for `counts` observations, in place of its frequency."""
    kept = np.flatnonzero(counts)
    weights = (part.prior_weights() * counts)[kept]
    return replace(part.take(kept), weights=weights, frequencies=counts[kept])


def resampled(part: ScaledRows, seed: tuple[int, ...]) -> ScaledRows:
    """Weight each observation or cluster by an exponential draw: Rubin's Bayesian bootstrap.

    No row is ever left out, so a rare level cannot vanish from a replicate.
    """
    rng, counts = np.random.default_rng(seed), part.frequencies_or_ones()
    if part.cluster is None:
        draws = rng.gamma(counts) / counts
    else:  # the k-th draw is the same in every partition, however many are made
        draws = rng.exponential(size=part.cluster.max(initial=0) + 1)[part.cluster]
    return replace(part, weights=part.weights_or_ones() * draws)
