"""What is settled once a fit has shown which coefficients the data cannot identify."""

from typing import TypeVar

from glmnet_bridge.formula.references import with_references_last
from glmnet_bridge.models.glm.classes import MultinomialResults
from glmnet_bridge.models.glm.results import GLMResults

Fitted = TypeVar("Fitted", GLMResults, MultinomialResults)


def with_named_references(results: Fitted) -> Fitted:
    """Fit again if a level was left out as aliased where the named reference could be instead."""
    spec = with_references_last(results._spec, results._estimate.aliased_columns.tolist())
    if spec is None:
        return results
    refit = type(results)._fit(results._rows().reordered(spec), results._options)
    return results if set(refit.aliased) == set(results.aliased) else refit
