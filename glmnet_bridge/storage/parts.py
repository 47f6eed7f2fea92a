"""The schema of the parts that models share. Each kind of results adds those that are its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from glmnet_bridge._typing import Plain
from glmnet_bridge.fitting.training import RowCounts
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.domains import Domain
from glmnet_bridge.formula.state import from_state, to_state
from glmnet_bridge.formula.withholding import without_spare_labels
from glmnet_bridge.inference.covariance.cluster_df import ClusterDf, ClusterRule, LevelVariances
from glmnet_bridge.inference.covariance.dispersion_df import DispersionRule
from glmnet_bridge.inference.covariance.multiway import MultiwayCovariance
from glmnet_bridge.inference.covariance.robust import Sandwich
from glmnet_bridge.inference.goodness import Goodness
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import Covariance, DenseCovariance, LowRankCovariance
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.linalg.iterative_corner import IterativeInverse
from glmnet_bridge.linalg.level_covariance import LevelCovariance, without_clusters
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Iteration, Status
from glmnet_bridge.solvers.stochastic import Epoch
from glmnet_bridge.storage.schema import (
    ARRAY,
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    VALUE,
    ArrayOr,
    Converted,
    Keyed,
    Leaf,
    Many,
    Maybe,
    OneOf,
    Record,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_SPARSE_ROWS = 2**27


def _sparse_parts(matrix: csr_array) -> dict[str, Plain]:
    entries = matrix.tocoo()
    return {
        "shape": matrix.shape,
        "rows": entries.row,
        "columns": entries.col,
        "values": entries.data,
    }


def _sparse(parts: dict[str, Plain]) -> csr_array:
    from scipy import sparse

    if max(parts["shape"]) > _MOST_SPARSE_ROWS:  # or a few bytes could ask for any memory
        raise ValueError("a sparse matrix is too large")
    return sparse.csr_array((parts["values"], (parts["rows"], parts["columns"])), parts["shape"])


def _progress(row: tuple[float, ...]) -> Iteration | Epoch:
    return (Iteration if len(row) == len(Iteration._fields) else Epoch)._make(row)


def _as_read(value: object) -> object:
    """Return a value unchanged: what an older file holds stays whole until it is saved again."""
    return value


def _formula_state(spec: DesignSpec) -> dict[str, Plain]:
    return to_state(without_spare_labels(spec))


def _without_scores(sandwich: Sandwich) -> Sandwich:
    """Return a sandwich without the row for each cluster that it keeps under a wide factor."""
    if sandwich.n_clusters is None:
        return sandwich
    return sandwich._replace(covariance=_without_clusters(sandwich.covariance))


def _without_clusters(covariance: Covariance) -> Covariance:
    if isinstance(covariance, MultiwayCovariance):
        ways = tuple(map(_without_clusters, covariance.ways))
        return MultiwayCovariance(_without_clusters(covariance.combined), ways)
    if not isinstance(covariance, LowRankCovariance):
        return covariance
    if covariance.root.nnz == 0 or np.isnan(covariance.root.data).all():  # it is undefined
        return covariance
    return without_clusters(covariance)


FORMULA = Converted(Leaf("formula", dict), _formula_state, from_state, takes_functions=True)
COUNTS = Record(RowCounts, nobs=NUMBER, n_rows=INTEGER, n_missing=INTEGER, n_zero_weight=INTEGER)
BASIS = Record(
    Basis,
    n_columns=INTEGER,
    kept=ARRAY,
    intercept=Maybe(INTEGER),
    shift=ARRAY,
    replaced=ARRAY,
    recipes=ARRAY.at("combinations"),
)
_SPARSE = Converted(
    Record(dict, shape=Many(INTEGER), rows=ARRAY, columns=ARRAY, values=ARRAY),
    _sparse_parts,
    _sparse,
)
_LOW_RANK = Record(LowRankCovariance, loadings=ARRAY, core=ARRAY, levels=ARRAY, root=_SPARSE)
_CORNER = ArrayOr(Record(IterativeInverse, gram=_SPARSE, border=_SPARSE))
COVARIANCE = OneOf(
    {
        "dense": Record(DenseCovariance, matrix=ARRAY),
        "low rank": _LOW_RANK,
        "levels": Record(LevelCovariance, low_rank=_LOW_RANK, upper=_SPARSE),
        "crossed": Record(
            CrossedCovariance,
            low_rank=_LOW_RANK,
            spread=_SPARSE,
            inner=_CORNER,
            factor=NUMBER,
        ),
    }
)
_MULTIWAY = Record(MultiwayCovariance, combined=COVARIANCE, ways=Many(COVARIANCE))
# The clusters' own spectra are left out.
_CLUSTER_DF = Record(
    ClusterDf,
    whitener=ARRAY,
    concentration=ARRAY,
    most_df=NUMBER,
    levels=Maybe(Record(LevelVariances, variances=ARRAY, dfs=ARRAY)),
)
_SANDWICH = Record(
    Sandwich,
    covariance=OneOf({**COVARIANCE.forms, "multiway": _MULTIWAY}),
    n_clusters=Maybe(INTEGER),
    n_full_leverage=INTEGER,
    n_strata=Maybe(INTEGER),
    n_ways=INTEGER,
    rule=Maybe(Record(ClusterRule, ways=Many(_CLUSTER_DF))),
)
SANDWICH = Converted(_SANDWICH, _without_scores, _as_read)
DISPERSION_RULE = Record(DispersionRule, variance=ARRAY, noise=ARRAY, shortfall=ARRAY)
GOODNESS = Record(Goodness, null_deviance=NUMBER, llf=NUMBER, llnull=NUMBER, kl=NUMBER)
_DOMAIN = Record(
    Domain,
    low=NUMBER,
    high=NUMBER,
    spread=NUMBER,
    values=Many(NUMBER),
    steep=FLAG,
    stepped=FLAG,
    bands=Many(Many(VALUE)),
    n_withheld=INTEGER,
    consecutive=FLAG,
    mean=Maybe(NUMBER),
    two_valued=FLAG,
)
DOMAINS = Maybe(Keyed(Converted(_DOMAIN, Domain.without_values, _as_read)))
STATUS = Converted(TEXT, lambda status: status.name, Status.__getitem__)
HISTORY = Many(Converted(Many(NUMBER), tuple, _progress))
CONTROL = Record(
    Control,
    method=TEXT,
    tol=NUMBER,
    maxiter=Maybe(INTEGER),
    learning_rate=Maybe(NUMBER),
    progress=VALUE,
    batch_size=Maybe(INTEGER),
    seed=Maybe(INTEGER),
)
