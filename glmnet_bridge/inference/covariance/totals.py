"""The variance of a total over rows that may be clustered, in one way or in several.

Comparisons, validation and one-way tables all estimate a rate, Σy / Σv, where v is a row's volume.
Let r_g be the sum over cluster g of the residuals y - v Σy / Σv, and h_g its share of the volume.
This is a regression on one column, in which h_g is the cluster's leverage. So the bias-reduced
sandwich variance of the total and its degrees of freedom (Bell and McCaffrey 2002) are

    V = Σ r_g² / (1 - h_g),
    1 / df = Σ h_g² + (Σ b_g)² - Σ b_g²,    with b_g = h_g² / (1 - h_g).

For G clusters of one size, they are the usual G / (G - 1) Σ r_g² and G - 1.

With d ways of clustering, each way's variance includes that of the cells in which they all cross.
That is counted once in Σ V_way - (d - 1) V_cells (Cameron, Gelbach and Miller 2011, for two ways).
The result is never less than one way's own (MacKinnon, Nielsen and Webb 2024).
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataWarning, warn
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.inference.scored import dense_ranks
from glmnet_bridge.linalg.grouped import crossed_codes


class Variances(NamedTuple):
    """The variance of each of some totals, which is NaN for one of a single unit, and its df."""

    values: Floats
    dfs: Floats


def variances_of_totals(
    residuals: Floats,
    volumes: Floats,
    copies: Floats,
    clusterings: Sequence[Indices],
    levels: Indices | None = None,
) -> Variances:
    """Return the variance of the total in each of the `levels`, or of the one total of all rows.

    A row's residual and volume are sums over its `copies`. Without `clusterings`, each copy is an
    independent unit.
    """
    if levels is None:
        levels = np.zeros(len(residuals), np.int64)
    if not clusterings:
        return _of_units(residuals / copies, volumes / copies, copies, levels)
    by_partition = [
        _of_clusters(residuals, volumes, clusters, levels) for clusters in partitions(clusterings)
    ]
    variances, dfs = np.swapaxes(by_partition, 0, 1)
    return Variances(combined_variance(variances), dfs.min(axis=0))


def partitions(clusterings: Sequence[Indices]) -> list[Indices]:
    """Return each way of clustering and then, if there are several, the cells of their crossing."""
    if len(clusterings) < 2:
        return list(clusterings)
    return [*clusterings, reduce(crossed_codes, clusterings)]


def counting_cells_once(by_partition: Floats) -> Floats:
    """Add up, along the first axis, something that was measured under each of the `partitions`."""
    if len(by_partition) == 1:
        return by_partition[0]
    by_way = by_partition[:-1]
    return by_way.sum(axis=0) - (len(by_way) - 1) * by_partition[-1]


def combined_variance(by_partition: Floats) -> Floats:
    """Return the variance under all the clusterings, given that under each of the `partitions`."""
    if len(by_partition) == 1:
        return by_partition[0]
    return np.maximum(counting_cells_once(by_partition), by_partition[:-1].max(axis=0))


def is_one_cluster(clusterings: Sequence[Indices]) -> bool:
    return any(np.ptp(clusters) == 0 for clusters in clusterings)


def warn_of_one_cluster(frame: ModelFrame, quantities: str) -> None:
    """Say why some quantities are missing, if the rows give no variance between clusters."""
    if is_one_cluster(frame.observations.clusterings):
        warn(
            f"The fit had cluster=, but these rows lack that column or lie in one cluster, so the "
            f"{quantities} are NaN. Pass cluster= to the fit by name, and give these rows that "
            "column.",
            DataWarning,
        )


def _of_clusters(
    residuals: Floats, volumes: Floats, clusters: Indices, levels: Indices
) -> Variances:
    # A cluster counts separately in each level that it has rows in.
    units = dense_ranks(crossed_codes(levels, clusters))
    level_of_unit = np.empty(units.max() + 1, np.int64)
    level_of_unit[units] = levels
    return _of_units(
        residuals=np.bincount(units, residuals).astype(np.float64),
        volumes=np.bincount(units, volumes).astype(np.float64),
        copies=np.ones(len(level_of_unit)),
        levels=level_of_unit,
    )


def _of_units(residuals: Floats, volumes: Floats, copies: Floats, levels: Indices) -> Variances:
    """Return V and df, given the residual and volume of one copy of each independent unit."""

    def by_level(values: Floats) -> Floats:
        return np.bincount(levels, copies * values).astype(np.float64)

    total_volumes = by_level(volumes)[levels]
    equal_shares = 1 / by_level(np.ones(len(levels)))[levels]
    shares = np.divide(volumes, total_volumes, out=equal_shares, where=total_volumes > 0)
    inflation = 1 / np.where(shares < 1, 1 - shares, np.nan)
    b = inflation * shares**2
    dfs = 1 / (by_level(shares**2) + by_level(b) ** 2 - by_level(b**2))
    return Variances(by_level(inflation * residuals**2), np.nan_to_num(dfs))
