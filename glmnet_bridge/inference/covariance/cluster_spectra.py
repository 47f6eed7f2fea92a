"""Each cluster's score, and its share of the information.

Let the information, with any penalty, have the inverse RRᵀ. In the coefficients that R whitens,
cluster g has the score and the information

    s_g = RᵀX_gᵀu_g,        B_g = RᵀX_gᵀW_gX_gR.

The eigenvalues λ of B_g lie between 0 and 1. Those that are not zero are also the eigenvalues of
the cluster's block of the hat matrix. So a cluster of n rows and p coefficients needs a matrix of
the lesser of those sizes, and large clusters cost little (Niccodemi and others 2020).

In a large fit, only the clusters of some leverage have their B_g decomposed. Each of the others,
which are called light, is taken to have equal eigenvalues.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.inference.covariance.spectra import Batch, LightClusters, Spectra
from glmnet_bridge.inference.covariance.working_rows import ENTRIES_AT_ONCE, WorkingRows
from glmnet_bridge.linalg.observations import Dataset

_LIGHT_LEVERAGE = 0.02  # the trace of B_g
# Multiplications, of which decomposing a cluster takes about 10 k²p for k eigenvalues.
_WORK_FOR_ALL = 5e8
_MOST_WORK = 3e10
_OVERHEAD = 3e4  # of each cluster, in the same unit
_MOST_ROWS_FORMED = 1024  # of a cluster; a larger one's information comes from its coded columns
_KURTOSIS = 3  # of a normal variable, which divides the effective number of light clusters


class _Census(NamedTuple):
    """Each cluster's label, its number of linear predictors over all rows, and its leverage."""

    labels: Indices
    sizes: Array
    leverages: Array


def cluster_spectra(data: Dataset, root: Floats, information: Floats, power: float) -> Spectra:
    """Return the clusters of some `WorkingRows`, whose total `information` is whitened by `root`.

    Light clusters' scores are divided by (1 - λ) to a `power`, since they are not kept apart.
    """
    width = root.shape[1]
    census = _take_census(data, None)
    ranks = np.minimum(census.sizes, width)
    work = 10 * ranks**2 * width + _OVERHEAD
    if work.sum() <= _WORK_FOR_ALL:
        return _decomposed(data, root, census.labels)

    census = _take_census(data, root)
    is_heavy = _heaviest(census.leverages, work)
    chosen = census.labels[is_heavy]
    heavy = _decomposed(data, root, chosen) if len(chosen) else Spectra((), None, chosen)
    if is_heavy.all():
        return heavy

    # Even if a rare cluster beyond the limit on work is not light, its factor stays bounded.
    eigenvalues = np.clip(census.leverages / ranks, 0, 0.5)
    # The heavy clusters get a factor of zero, which leaves them out of this meat.
    factors = pd.Series(~is_heavy / (1 - eigenvalues) ** power, census.labels)
    meat, _ = robust.cluster_meat(data, _ScaledScores(factors), False, attrgetter("cluster"))
    of_heavy = sum((batch.weighted_sum(batch.leverages) for batch in heavy.batches), np.zeros(()))
    leverages = census.leverages[~is_heavy]
    # Kish's effective number of clusters, with their leverages as the weights.
    count = leverages.sum() ** 2 / (leverages @ leverages) if leverages.any() else len(leverages)
    light = LightClusters(
        meat=root.T @ meat.dense() @ root,
        information=root.T @ information @ root - of_heavy,
        df=max(count / _KURTOSIS, 1.0),
    )
    return heavy._replace(light=light)


def row_spectra(rows: WorkingRows, root: Floats) -> Batch:
    """Decompose each row as a cluster of its own."""
    return _of_small_clusters(rows, np.ones((rows.n_rows, 1), bool), root)


def _heaviest(leverages: Floats, work: Floats) -> Mask:
    """Mark the clusters that are not light, as many of them as the limit on work allows."""
    order = np.argsort(-leverages, kind="stable")
    is_heavy = np.zeros(len(order), bool)
    is_heavy[order] = (leverages[order] > _LIGHT_LEVERAGE) & (work[order].cumsum() <= _MOST_WORK)
    return is_heavy


def _take_census(data: Dataset, root: Floats | None) -> _Census:
    """Count the clusters' rows and, if given the root of the inverse, add up their leverages."""
    parts = data.gather(_census_of_part, root)
    if len(parts) == 1:
        return parts[0]
    labels, sizes, leverages = map(np.concatenate, zip(*parts, strict=True))
    codes, labels = pd.factorize(labels)
    return _Census(labels, np.bincount(codes, sizes), np.bincount(codes, leverages))


def _census_of_part(rows: WorkingRows, root: Floats | None) -> _Census:
    codes, labels = pd.factorize(rows.cluster)
    sizes = np.bincount(codes, rows.frequencies, len(labels)) * float(rows.scores.shape[1])
    if root is None or not rows.n_rows:
        return _Census(labels, sizes, np.zeros(len(labels)))
    return _Census(labels, sizes, np.bincount(codes, rows.leverages(root)))


@dataclass(frozen=True)
class _ScaledScores:
    """Gives the rows' scores, each times its cluster's factor."""

    factors: pd.Series

    def __call__(self, rows: WorkingRows) -> robust.Scores:
        scores = rows.unit_scores()
        of_rows = self.factors.to_numpy()[self.factors.index.get_indexer(rows.cluster)]
        return scores._replace(values=scores.values * of_rows)


def _decomposed(data: Dataset, root: Floats, chosen: Indices) -> Spectra:
    """Decompose the clusters that have some labels, whichever partitions their rows are in."""
    parts = data.gather(_batches_of_part, root, chosen)
    labelled = [pair for part in parts for pair in part]
    if len(parts) == 1:
        return _joined(labelled)
    pieces: dict[int, list[Batch]] = {}
    for labels, batch in labelled:
        for at, label in enumerate(labels.tolist()):
            pieces.setdefault(label, []).append(Batch._make(field[at : at + 1] for field in batch))
    return _joined(
        [(np.array([label]), _merged(its_pieces)) for label, its_pieces in pieces.items()]
    )


def _merged(pieces: Sequence[Batch]) -> Batch:
    """Return the one cluster that some pieces make up."""
    if len(pieces) == 1:
        return pieces[0]
    roots = np.concatenate([piece.roots() for piece in pieces], axis=1)
    return Batch.of_roots(roots, np.sum([piece.scores for piece in pieces], axis=0))


def _joined(labelled: Sequence[tuple[Indices, Batch]]) -> Spectra:
    """Stack the batches whose clusters have equally many eigenvalues."""
    by_rank: dict[int, list[tuple[Indices, Batch]]] = {}
    for labels, batch in labelled:
        by_rank.setdefault(batch.axes.shape[1], []).append((labels, batch))
    stacks = []
    for alike in by_rank.values():
        fields = zip(*(batch for _, batch in alike), strict=True)
        stacks.append(Batch._make(map(np.concatenate, fields)))
    in_order = np.concatenate([labels for alike in by_rank.values() for labels, _ in alike])
    return Spectra(tuple(stacks), None, in_order)


def _batches_of_part(
    rows: WorkingRows, root: Floats, chosen: Indices
) -> list[tuple[Indices, Batch]]:
    """Return batches of the `chosen` clusters, each with its clusters' labels."""
    codes, labels = pd.factorize(rows.cluster)
    sizes = np.bincount(codes, minlength=len(labels))
    starts = np.cumsum(sizes) - sizes
    order = np.argsort(codes.astype(np.min_scalar_type(len(labels))), kind="stable")
    is_chosen = np.isin(labels, chosen)
    is_large = sizes > _MOST_ROWS_FORMED
    batches = []
    for at in np.flatnonzero(is_chosen & is_large):
        cluster_rows = rows.take(order[starts[at] : starts[at] + sizes[at]])
        batches.append((labels[[at]], _of_large_cluster(cluster_rows, root)))
    entries_per_row = rows.scores.shape[1] * root.shape[1]
    for alike in _of_like_size(np.flatnonzero(is_chosen & ~is_large), sizes, entries_per_row):
        places = np.arange(sizes[alike].max())
        is_real = places < sizes[alike, None]
        cluster_rows = rows.take(order[(starts[alike, None] + places)[is_real]])
        batches.append((labels[alike], _of_small_clusters(cluster_rows, is_real, root)))
    return batches


def _of_like_size(clusters: Indices, sizes: Indices, entries_per_row: int) -> Iterator[Indices]:
    """Group some clusters so that padding them to one size at most doubles their rows."""
    padded_sizes = 2 ** np.ceil(np.log2(sizes[clusters]))
    for size in np.unique(padded_sizes):
        alike = clusters[padded_sizes == size]
        step = ENTRIES_AT_ONCE // int(size * entries_per_row) + 1
        yield from np.split(alike, range(step, len(alike), step))


def _of_large_cluster(rows: WorkingRows, root: Floats) -> Batch:
    """Decompose one cluster from B_g and s_g, without forming its whitened rows."""
    information = root.T @ rows.information() @ root
    return Batch.of_informations(information[None], (rows.pull_back(rows.scores) @ root)[None])


def _of_small_clusters(rows: WorkingRows, is_real: Mask, root: Floats) -> Batch:
    """Decompose consecutive clusters. `is_real` has a row for each, which is true for its rows."""

    def by_cluster(values: Floats) -> Floats:
        padded = np.zeros((*is_real.shape, *values.shape[1:]))
        padded[is_real] = values
        return padded.reshape(len(is_real), -1, values.shape[2])

    plain, weighted = map(by_cluster, rows.columns(root))
    scores = (by_cluster(rows.scores[:, :, None]).transpose(0, 2, 1) @ plain)[:, 0]
    _, height, width = plain.shape
    if height >= width:
        return Batch.of_informations(plain.transpose(0, 2, 1) @ weighted, scores)
    # With Xᵀ = QU, the information lies in the span of Q, and there it is U(WX)Q.
    span, upper = np.linalg.qr(plain.transpose(0, 2, 1))
    within = Batch.of_informations(upper @ (weighted @ span), scores)
    return within._replace(axes=within.axes @ span.transpose(0, 2, 1))
