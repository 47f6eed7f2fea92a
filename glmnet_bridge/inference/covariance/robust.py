"""Sandwich covariances, for any model whose score is a sum of multiples of a design's rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError, check_choice
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.covariance.cluster_df import ClusterRule
from glmnet_bridge.likelihoods.curvature import block_matrix
from glmnet_bridge.linalg.covariance import (
    Covariance,
    DenseCovariance,
    LowRankCovariance,
    require_dense,
    sparse_diagonal,
)
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.grouped import GroupSums
from glmnet_bridge.linalg.information import DenseInformation, Information
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.parts import Parts
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.supported.features import Feature, argument_features

if TYPE_CHECKING:
    from scipy.sparse import csr_array

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "CR2", "CR3", "cluster")
#: The power of (1 - leverage) that divides a cluster's score. See `spectra`.
CLUSTER_POWERS = {"CR2": 0.5, "CR3": 1.0}
#: The power of (1 - leverage) that divides a row's score. See `leverage`.
LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}
FULL_LEVERAGE = 1 - 1e-9
_FEW_CLUSTERS = 30
_TOO_FEW_CLUSTERS = 10


class Scores(NamedTuple):
    """Row i's score for the k-th set of coefficients is ``values[k, i]`` times row i of `design`.

    If the design has `owners`, each column has a score only in its own linear predictor's set.
    The values include every weight, and any correction of HC2 or HC3, which is undefined for
    `n_full_leverage` of the rows.
    """

    design: Design
    values: Floats
    n_full_leverage: int = 0


Scorer = Callable[[Any], Scores]
#: Gives each row the code of its group, or a column of them for each of several groupings.
Grouping = Callable[[Observations], Indices]


class Sandwich(NamedTuple):
    """A robust covariance, with how many clusters it rests on and how many rows spoilt it.

    Of several ways of clustering, `n_clusters` is the fewest. Only a survey has `n_strata`. CR2
    and CR3 have a `rule` for the degrees of freedom.
    """

    covariance: Covariance
    n_clusters: int | None = None
    n_full_leverage: int = 0
    n_strata: int | None = None
    n_ways: int = 1
    rule: ClusterRule | None = None

    @property
    def df(self) -> float:
        """The degrees of freedom of the clusters or the design: infinite if there are none."""
        return math.inf if self.n_clusters is None else self.n_clusters - (self.n_strata or 1)

    @property
    def is_sum_of_squares(self) -> bool:
        """Whether the meat is one of uncentred scores, which bounds a score test's statistic."""
        return self.n_strata is None and self.n_ways == 1

    @property
    def centred_df(self) -> float:
        """A survey's degrees of freedom. A score test of uncentred scores needs none."""
        return math.inf if self.n_strata is None else self.df

    def without_cluster_factor(self) -> Sandwich:
        """Return a conventional sandwich of G clusters, less its factor G / (G - 1)."""
        return self._replace(covariance=self.covariance.scaled(self.df / (self.df + 1)))

    def cautions(self, cov_type: str) -> list[str]:
        if self.n_full_leverage:
            return [
                f"A leverage of 1 in {self.n_full_leverage:,} of the rows leaves HC2 and HC3 "
                "undefined, so standard errors are NaN. Merge levels that have only one row."
            ]
        is_conventional = self.n_strata is None and cov_type not in CLUSTER_POWERS
        if is_conventional and (self.n_clusters or math.inf) < _TOO_FEW_CLUSTERS:
            return [
                f"With only {self.n_clusters} clusters, conventional standard errors can be far "
                "too small. Leave cov_type= out for ones that allow for that."
            ]
        return []

    def notes(self, cov_type: str) -> list[str]:
        count = self.n_clusters or math.inf
        if self.n_strata is not None:
            strata = f" in {self.n_strata:,} strata" * (self.n_strata > 1)
            return [
                f"Standard errors are design-based, from {count:,} sampling units{strata}. A "
                "survey's weighted fit has no likelihood, so no AIC."
            ]
        notes = []
        if self.n_ways > 1:
            notes.append(
                f"Rows are clustered in {self.n_ways} ways. No. Clusters is the smallest of their "
                "counts."
            )
        if cov_type not in CLUSTER_POWERS and _TOO_FEW_CLUSTERS <= count < _FEW_CLUSTERS:
            notes.append(
                f"With only {count} clusters, these conventional tests reject too often. Leave "
                "cov_type= out for tests that allow for that."
            )
        return notes


def is_clustered(cov_type: str) -> bool:
    return cov_type.startswith("cluster") or cov_type in (*CLUSTER_POWERS, "survey")


def uncorrected(cov_type: str) -> str:
    """Return the kind of sandwich that takes no account of how many coefficients there are."""
    if cov_type == "survey":
        return cov_type
    return "cluster-HC0" if is_clustered(cov_type) else "HC0"


def resolve_cov_type(cov_type: str | None, spec: DesignSpec) -> str:
    """Return a name in `COV_TYPES`, "cluster-HC0" or "survey". "cluster" has HC1's correction."""
    has_subjects = Feature.CORRELATION in argument_features(spec.arguments)
    if has_subjects and "cluster" not in spec.arguments and cov_type in (None, "nonrobust"):
        return "nonrobust"
    clustered = has_subjects or "cluster" in spec.arguments
    if spec.is_survey:
        if cov_type is not None:
            raise ValueError(
                "A survey's standard errors follow from its design. Leave cov_type= out."
            )
        return "survey"
    if cov_type is None:
        if not clustered:
            return "nonrobust"
        return "CR3" if Feature.SEVERAL_CLUSTERINGS in argument_features(spec.arguments) else "CR2"
    check_choice("cov_type", cov_type, COV_TYPES)
    if is_clustered(cov_type) and not clustered:
        raise ValueError(f"cov_type={cov_type!r} needs the clusters: pass cluster=.")
    if is_clustered(cov_type) or not clustered:
        return cov_type
    if cov_type not in ("HC0", "HC1"):
        grouping = "cluster=" if "cluster" in spec.arguments else "the subjects of correlation="
        raise ValueError(
            f"cov_type={cov_type!r} would ignore {grouping}. Leave cov_type out, or pass 'CR2', "
            "'CR3', 'HC0' or 'HC1' to choose the clusters' small-sample correction."
        )
    return "cluster-HC0" if cov_type == "HC0" else "cluster"


def sandwich(
    data: Dataset, scorer: Scorer, bread: Covariance, cov_type: str, nobs: float, rank: float
) -> Sandwich:
    """Return ``bread @ meat @ bread``, with the corrections of R's vcovHC and vcovCL.

    `bread` is the inverse information at unit dispersion, with a column for each column of the
    scores' design in each set. `cov_type` comes from `resolve_cov_type`.
    """
    n_full = 0
    per_residual = 1 / (nobs - rank) if nobs > rank else math.nan
    meat: Information | csr_array
    first = None
    outline = Sandwich(bread)
    if is_clustered(cov_type):
        outline = counted(data, bread, cov_type)
    if np.isnan(bread.diagonal()).any():
        return outline
    if outline.n_clusters is not None:
        factor = (nobs - 1) * per_residual if cov_type == "cluster" else 1.0
        if outline.is_sum_of_squares:
            meat = cluster_meat(data, scorer, isinstance(bread, LowRankCovariance))[0]
            factor *= outline.n_clusters / outline.df
        else:  # a difference of meats has no root
            require_dense(len(bread.diagonal()), "Pass the largest factor as absorb=.")
            meats = (
                _by_design(data, scorer)
                if outline.n_strata
                else _by_ways(data, scorer, outline.n_ways)
            )
            meat = reduce(operator.add, meats)
            bread = DenseCovariance(bread.dense())
    else:
        loading = bread.loadings[:, :1] if isinstance(bread, LowRankCovariance) else None
        meat, first, n_full = data.total(_row_meat, scorer, loading)
        factor = nobs * per_residual if cov_type == "HC1" else 1
    if n_full or nobs <= rank:  # residuals that are bound to be zero say nothing of the variance
        factor = math.nan
    covariance = around(bread, meat, first).scaled(factor)
    return outline._replace(covariance=covariance, n_full_leverage=n_full)


def counted(data: Dataset, bread: Covariance, cov_type: str) -> Sandwich:
    """Return the bread, with the counts of the clusters and of any strata."""
    counts = _count_groups(data, clusterings)
    if cov_type == "survey":
        return Sandwich(bread, counts[0], n_strata=_count_groups(data, _strata)[0])
    if min(counts) < 2:
        raise DataError(
            "cluster= has only one value, and robust standard errors need at least two."
        )
    return Sandwich(bread, min(counts), n_ways=len(counts))


def _by_ways(data: Dataset, scorer: Scorer, n_ways: int) -> Iterator[Information]:
    """Yield each way's meat, less those of their overlaps (Cameron, Gelbach and Miller 2011)."""
    for ways in range(1, 2**n_ways):
        meat, count = cluster_meat(data, scorer, False, partial(crossing, ways))
        yield meat.scaled(-((-1) ** ways.bit_count()) * count / (count - 1))


def _by_design(data: Dataset, scorer: Scorer) -> Iterator[Information]:
    """Yield two parts of the spread of the units' scores about their strata's means."""
    yield cluster_meat(data, partial(_for_design, scorer, 1), False)[0]
    yield cluster_meat(data, partial(_for_design, scorer, 0), False, _strata)[0].scaled(-1)


def _for_design(scorer: Scorer, power: int, part: Observations) -> Scores:
    """Scale the scores so that their squares gain n to a `power`, times (1 - f) / (n - 1).

    A stratum has n units, and f is the fraction of its population that they are.
    """
    assert part.strata is not None
    scores = scorer(part)
    sizes = part.strata[:, 1]
    unsampled = 1.0 if part.sampling_fractions is None else 1 - part.sampling_fractions
    factors = unsampled * sizes**power / np.maximum(sizes - 1, 1)  # a lone unit has f = 1
    return scores._replace(values=scores.values * np.sqrt(factors))


def around(bread: Covariance, meat: Information | csr_array, first: Floats | None) -> Covariance:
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
    products = (batch.T @ (batch @ bread.loadings) for batch in batches)
    return bread.around(sum(products, np.zeros(bread.loadings.shape)), meat[:, bread.levels])


def _row_meat(
    part: Observations, scorer: Scorer, loading: Floats | None
) -> tuple[Information, Floats | None, int]:
    design, values, n_full = scorer(part)
    weights = 1 / part.frequencies_or_ones()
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


def cluster_meat(
    data: Dataset, scorer: Scorer, as_root: bool, grouping: Grouping | None = None
) -> tuple[Any, int]:
    """Only the clusters that span parts have their sums brought together, unless `as_root`."""
    grouping = grouping or partial(crossing, 1)
    labels_by_part = [by_way[0] for by_way in data.gather(_labels, grouping)]
    labels = labels_by_part[0]
    n_parts = np.ones(len(labels_by_part[0]), np.int64)
    if len(labels_by_part) > 1:
        labels, n_parts = np.unique(np.concatenate(labels_by_part), return_counts=True)
    sums_by_part = data.gather(
        _cluster_sums, scorer, grouping, labels if as_root else labels[n_parts > 1]
    )
    grams, shared, their_labels = zip(*sums_by_part, strict=True)
    meats = [gram for gram in grams if gram is not None]
    if as_root or n_parts.max() > 1:
        merged = GroupSums.merged(shared, np.concatenate(their_labels))
        if as_root:
            return merged.matrix(), len(labels)
        meats.append(merged.gram())
    return DenseInformation(sum(meats[1:], meats[0])), len(labels)


def count_clusters(data: Dataset) -> int:
    return min(_count_groups(data, clusterings))


def _count_groups(data: Dataset, grouping: Grouping) -> list[int]:
    by_way = zip(*data.gather(_labels, grouping), strict=True)
    return [len(pd.unique(np.concatenate(labels))) for labels in by_way]


def _labels(part: Observations, grouping: Grouping) -> list[Indices]:
    return [pd.unique(codes) for codes in np.atleast_2d(grouping(part).T)]


def clusterings(part: Observations) -> Indices:
    """Return a column of codes for each way of clustering."""
    return np.array(part.clusterings).T


def crossing(ways: int, part: Observations) -> Indices:
    """Return the codes of the ways of clustering whose bits are set, crossed."""
    codes = (
        part.cluster
        if ways == 1 or part.other_clusters is None
        else part.other_clusters[:, ways - 2]
    )
    assert codes is not None
    return codes


def _strata(part: Observations) -> Indices:
    assert part.strata is not None
    return part.strata[:, 0]


def _cluster_sums(
    part: Observations, scorer: Scorer, grouping: Grouping, spanning: Indices
) -> tuple[Floats | None, GroupSums, Indices]:
    design, values, _ = scorer(part)
    codes, labels = pd.factorize(grouping(part))
    sums = GroupSums.of(design, values, codes, len(labels))
    shared = np.isin(labels, spanning)
    unshared = sums.take(np.flatnonzero(~shared)) if shared.any() else sums
    return (
        None if shared.all() else unshared.gram(),
        sums.take(np.flatnonzero(shared)),
        labels[shared],
    )
