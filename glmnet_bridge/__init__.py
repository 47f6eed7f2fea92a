"""Generalised linear models and neural networks from one formula, on one compiled core."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from glmnet_bridge import families
from glmnet_bridge._version import __version__ as __version__
from glmnet_bridge.api import fit
from glmnet_bridge.errors import (
    AliasingWarning,
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    SeparationWarning,
)
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.linalg.threads import get_num_threads, set_num_threads
from glmnet_bridge.models.glm import GLM, Multinomial
from glmnet_bridge.models.pooled import PooledResults, pool
from glmnet_bridge.models.several import anova, side_by_side
from glmnet_bridge.results.results import Results
from glmnet_bridge.results.scorecard import Scorecard

if TYPE_CHECKING:
    from glmnet_bridge import classic, nn, plots
    from glmnet_bridge import sklearn as sklearn  # not in __all__, since it needs its extra
    from glmnet_bridge.comparison.compare import compare
    from glmnet_bridge.comparison.results import Comparison
    from glmnet_bridge.loading import load
    from glmnet_bridge.models.images import ImageResults, character_images, fit_images
    from glmnet_bridge.models.kaplan_meier import KaplanMeier, kaplan_meier
    from glmnet_bridge.models.network import IteratedGLM
    from glmnet_bridge.models.path import PathResults, fit_path
    from glmnet_bridge.models.product import Product, product
    from glmnet_bridge.reporting.regression_table import RegressionTable
    from glmnet_bridge.reporting.table import table

__all__ = [
    "GLM",
    "AliasingWarning",
    "Comparison",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "FormulaError",
    "ImageResults",
    "IteratedGLM",
    "KaplanMeier",
    "Multinomial",
    "PathResults",
    "PooledResults",
    "Product",
    "RegressionTable",
    "Results",
    "Scorecard",
    "SeparationWarning",
    "Summary",
    "anova",
    "character_images",
    "classic",
    "compare",
    "families",
    "fit",
    "fit_images",
    "fit_path",
    "get_num_threads",
    "kaplan_meier",
    "load",
    "nn",
    "plots",
    "pool",
    "product",
    "set_num_threads",
    "side_by_side",
    "table",
]

# What a GLM does not need is imported on first use, which keeps `import glmnet_bridge` quick.
_DEFERRED = {
    "comparison": ("Comparison", "compare"),
    "models.images": ("ImageResults", "character_images", "fit_images"),
    "models.kaplan_meier": ("KaplanMeier", "kaplan_meier"),
    "models.network": ("IteratedGLM",),
    "models.path": ("PathResults", "fit_path"),
    "models.product": ("Product", "product"),
    "loading": ("load",),
    "reporting.regression_table": ("RegressionTable",),
    "reporting.table": ("table",),
}


def __getattr__(name: str) -> Any:
    if name in ("classic", "nn", "plots", "sklearn"):
        return import_module(f"{__name__}.{name}")
    for module, names in _DEFERRED.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
