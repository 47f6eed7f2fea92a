"""The rows' curvatures, which are defined in `likelihoods/curvature.py`."""

from glmnet_bridge.likelihoods.curvature import (
    DenseCurvature,
    EntryCurvature,
    RowCurvature,
    as_matrices,
    block_matrix,
    pairs_of,
)

__all__ = [
    "DenseCurvature",
    "EntryCurvature",
    "RowCurvature",
    "as_matrices",
    "block_matrix",
    "pairs_of",
]
