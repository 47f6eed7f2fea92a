"""Sandwich covariances, for any model whose score is a sum of multiples of a design's rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError, check_choice
from glmnet_bridge.families.curvature import block_matrix
from glmnet_bridge.linalg.covariance import (
    Covariance,
    DenseCovariance,
    LowRankCovariance,
    sparse_diagonal,
)
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.grouped import GroupSums
from glmnet_bridge.linalg.information import DenseInformation, Information
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.parts import Parts
from glmnet_bridge.linalg.threads import row_chunks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster")
#: The power of (1 - leverage) that divides a squared score.
LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}
FULL_LEVERAGE = 1 - 1e-9
_FEW_CLUSTERS, _TOO_FEW_CLUSTERS = 30, 10


class Scores(NamedTuple):
    """Row i's score for the k-th set of coefficients is ``values[k, i]`` times row i of `design`.

    If the design has `owners`, each column has a score only in its own linear predictor's set.
    The values include every weight. HC2 and HC3 need the `leverages` of single observations.
    """

    design: Design
    values: Floats
    leverages: Floats | None = None


Scorer = Callable[[Observations], Scores]


class Sandwich(NamedTuple):
    """A robust covariance, with how many clusters it rests on and how many rows spoilt it."""

    covariance: Covariance
    n_clusters: int | None = None
    n_full_leverage: int = 0

    def cautions(self) -> list[str]:
        if self.n_full_leverage:
            return [
                f"A leverage of 1 in {self.n_full_leverage:,} of the rows leaves HC2 and HC3 "
                "undefined, so standard errors are NaN. Merge levels that have only one row."
            ]
        if self.n_clusters is not None and self.n_clusters < _TOO_FEW_CLUSTERS:
            return [
                f"With only {self.n_clusters} clusters, standard errors can be far too small. "
                "Check cluster=, or make so few groups a term of the formula instead."
            ]
        return []

    def notes(self) -> list[str]:
        if self.n_clusters is None or not _TOO_FEW_CLUSTERS <= self.n_clusters < _FEW_CLUSTERS:
            return []
        return [f"With only {self.n_clusters} clusters, standard errors tend to be too small."]


def resolve_cov_type(cov_type: str | None, clustered: bool) -> str:
    """Return a name in `COV_TYPES`, or "cluster-HC0". "cluster" has HC1's correction."""
    if cov_type is None:
        return "cluster" if clustered else "nonrobust"
    check_choice("cov_type", cov_type, COV_TYPES)
    if not clustered:
        if cov_type == "cluster":
            raise ValueError("cov_type='cluster' needs the clusters: pass cluster=.")
        return cov_type
    if cov_type not in ("cluster", "HC0", "HC1"):
        raise ValueError(
            f"cov_type={cov_type!r} would ignore cluster=. Leave cov_type out, or pass 'HC0' or "
            "'HC1' to choose the clusters' small-sample correction."
        )
    return "cluster-HC0" if cov_type == "HC0" else "cluster"


def sandwich(
    data: Dataset, scorer: Scorer, bread: Covariance, cov_type: str, nobs: float, rank: float
) -> Sandwich:
    """Return ``bread @ meat @ bread``, with the corrections of R's vcovHC and vcovCL.

    `bread` is the inverse information at unit dispersion, with a column for each column of the
    scores' design in each set. `cov_type` comes from `resolve_cov_type`.
    """
    n_clusters, n_full = None, 0
    per_residual = 1 / (nobs - rank) if nobs > rank else math.nan
    meat: Information | csr_array
    first = None
    clustered = cov_type.startswith("cluster")
    if np.isnan(bread.diagonal()).any():
        return Sandwich(bread, count_clusters(data) if clustered else None)
    if clustered:
        meat, n_clusters = _cluster_meat(data, scorer, isinstance(bread, LowRankCovariance))
        factor = n_clusters / (n_clusters - 1)
        factor *= (nobs - 1) * per_residual if cov_type == "cluster" else 1
    else:
        loading = bread.loadings[:, :1] if isinstance(bread, LowRankCovariance) else None
        meat, first, n_full = data.total(
            _row_meat, scorer, LEVERAGE_POWERS.get(cov_type, 0), loading
        )
        factor = nobs * per_residual if cov_type == "HC1" else 1
    if n_full or nobs <= rank:  # residuals that are bound to be zero say nothing of the variance
        factor = math.nan
    return Sandwich(_around(bread, meat, first).scaled(factor), n_clusters, n_full)


def _around(bread: Covariance, meat: Information | csr_array, first: Floats | None) -> Covariance:
    """Put the bread on both sides of a meat, which may be given by its sparse root.

    `first` is the meat times the first loading, as summed over the rows. That loading is the
    intercept less all the levels, so the matrix would give it only by cancellation.
    """
    if not isinstance(bread, LowRankCovariance):
        product = bread.times(bread.times(meat.dense()).T)
        return DenseCovariance((product + product.T) / 2)
    if isinstance(meat, Information):
        assert first is not None
        pulled = np.hstack([first, meat.times(bread.loadings[:, 1:])])
        return bread.around(pulled, sparse_diagonal(np.sqrt(meat.diagonal()[bread.levels])))
    batches = [meat[at] for at in row_chunks(meat.shape[0], at_most=2**22 // len(bread.core) + 1)]
    products = (each.T @ (each @ bread.loadings) for each in batches)
    return bread.around(sum(products, np.zeros(bread.loadings.shape)), meat[:, bread.levels])


def _row_meat(
    part: Observations, scorer: Scorer, power: int, loading: Floats | None
) -> tuple[Information, Floats | None, int]:
    design, values, leverages = scorer(part)
    weights, n_full = 1 / part.frequencies_or_ones(), 0
    if power:
        assert leverages is not None
        n_full = int(np.count_nonzero(leverages > FULL_LEVERAGE))
        weights /= (1 - np.minimum(leverages, FULL_LEVERAGE)) ** power
    if design.owners is not None:
        products = Parts(design, len(values)).outer_products(values * np.sqrt(weights))
        return DenseInformation(products), None, n_full
    if len(values) == 1:
        weights *= values[0] ** 2
        if loading is None or not loading.size:
            return design.gram(weights), loading, n_full
        first, meat = design.normal_equations(weights * design.matvec(loading[:, 0]), weights)
        return meat, first[:, None], n_full
    sets = range(len(values))
    blocks = block_matrix(sets, lambda j, k: design.sandwich(weights * values[j] * values[k]))
    return DenseInformation(blocks), None, n_full


def _cluster_meat(
    data: Dataset, scorer: Scorer, as_root: bool
) -> tuple[Information | csr_array, int]:
    """Only the clusters that span parts have their sums brought together, unless `as_root`."""
    labels, n_parts = np.unique(np.concatenate(data.gather(_labels)), return_counts=True)
    if len(labels) < 2:
        raise DataError("cluster= has only one value, and robust errors need at least two.")
    found = data.gather(_cluster_sums, scorer, labels if as_root else labels[n_parts > 1])
    grams, shared, their_labels = zip(*found, strict=True)
    meats = [gram for gram in grams if gram is not None]
    if as_root or n_parts.max() > 1:
        merged = GroupSums.merged(shared, np.concatenate(their_labels))
        if as_root:
            return merged.matrix(), len(labels)
        meats.append(merged.gram())
    return DenseInformation(sum(meats[1:], meats[0])), len(labels)


def count_clusters(data: Dataset) -> int:
    return len(np.unique(np.concatenate(data.gather(_labels))))


def _labels(part: Observations) -> Indices:
    return pd.unique(part.cluster)


def _cluster_sums(
    part: Observations, scorer: Scorer, spanning: Indices
) -> tuple[Floats | None, GroupSums, Indices]:
    design, values, _ = scorer(part)
    codes, labels = pd.factorize(part.cluster)
    sums = GroupSums.of(design, values, codes, len(labels))
    shared = np.isin(labels, spanning)
    own = sums.take(np.flatnonzero(~shared)) if shared.any() else sums
    return None if shared.all() else own.gram(), sums.take(np.flatnonzero(shared)), labels[shared]
