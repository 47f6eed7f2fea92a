"""One model fitted to several imputations of a table, and pooled."""

from glmnet_bridge.models.pooled.results import PooledResults, pool

__all__ = ["PooledResults", "pool"]
