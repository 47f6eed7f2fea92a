"""The clustered covariances that hold with few clusters: CR2 and CR3, in one way or several.

`linearised` reduces a fit to a few columns, `cluster_spectra` decomposes each cluster's
information on them, `spectra` makes the meat, and `cluster_df` gives the degrees of freedom.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.inference.covariance.cluster_df import ClusterDf, ClusterRule
from glmnet_bridge.inference.covariance.cluster_spectra import cluster_spectra
from glmnet_bridge.inference.covariance.linearised import Linearised, inverse_root
from glmnet_bridge.inference.covariance.multiway import MultiwayCovariance
from glmnet_bridge.inference.covariance.robust import CLUSTER_POWERS, Sandwich
from glmnet_bridge.inference.covariance.spectra import Spectra
from glmnet_bridge.inference.covariance.working_rows import WorkingRows
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.linalg.threads import serial_blas


class Whitened(NamedTuple):
    """The clusters in whitened coordinates. `to_columns` takes a score back to the model's."""

    spectra: Spectra
    to_columns: Floats


def whitened_clusters(rows: Dataset, penalty: Floats, power: float) -> Whitened:
    information = rows.total(_information)
    root = inverse_root(information + penalty)
    return Whitened(cluster_spectra(rows, root, information, power), (information + penalty) @ root)


def bias_reduced(model: Linearised, cov_type: str) -> Sandwich:
    """Return the sandwich of a `cov_type` in `CLUSTER_POWERS`."""
    counted = robust.counted(model.data, model.inverse, cov_type)
    if not (len(model.bread) and np.isfinite(model.dispersion * model.bread).all()):
        return counted._replace(covariance=counted.covariance.scaled(model.dispersion))
    assert counted.n_clusters is not None
    power = CLUSTER_POWERS[cov_type]
    with serial_blas:
        if counted.n_ways > 1:
            return _multiway(model, counted, power)
        covariance, rule = _one_way(model, model.data, power, counted.n_clusters)
    return counted._replace(covariance=covariance, rule=ClusterRule((rule,)))


def _one_way(
    model: Linearised, data: Dataset, power: float, n_clusters: int, factor: float = 1.0
) -> tuple[Covariance, ClusterDf]:
    """Return the covariance under one clustering, and the rule for its degrees of freedom.

    With A the change in the coefficients per unit of whitened score, and M the meat of the adjusted
    scores, the core is `factor` times A M Aᵀ, plus the allowance for smoothing bias.
    """
    clustered = model.clustered(data, power)
    spectra, to_columns = whitened_clusters(clustered.rows, model.penalty(), power)
    influence = model.bread @ to_columns
    core = factor * influence @ spectra.meat(power, model.dispersion) @ influence.T
    core += model.smoothing_bias()
    whitener = influence if model.loadings is None else model.loadings @ influence
    rule = ClusterDf.of(whitener, spectra, power, n_clusters)
    rule = replace(rule, levels=clustered.levels, most_df=min(rule.most_df, clustered.most_df))
    return clustered.covariance((core + core.T) / 2), rule


def _multiway(model: Linearised, counted: Sandwich, power: float) -> Sandwich:
    """Combine several ways of clustering by inclusion and exclusion.

    The bits of `ways` mark a subset of them, which are crossed to make one clustering.
    """
    covariances = {}
    rules = {}
    for ways in range(1, 2**counted.n_ways):
        data = model.data.apply(_clustered_by, ways)
        count = robust.count_clusters(data)
        factor = (count - 1) / count if power == 1 else 1.0  # as in any jackknife
        covariances[ways], rules[ways] = _one_way(model, data, power, count, factor)
    signs = [1 if ways.bit_count() % 2 else -1 for ways in covariances]
    combined = model.joined(list(covariances.values()), signs)
    singles = [2**way for way in range(counted.n_ways)]
    return counted._replace(
        covariance=MultiwayCovariance(combined, tuple(covariances[way] for way in singles)),
        rule=ClusterRule(tuple(rules[way] for way in singles)),
    )


def _clustered_by(rows: WorkingRows, ways: int) -> WorkingRows:
    return replace(rows, cluster=robust.crossing(ways, rows), other_clusters=None)


def _information(rows: WorkingRows) -> Floats:
    return rows.information()
