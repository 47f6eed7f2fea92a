"""How well a fit predicts, and its rating table."""

from dataclasses import dataclass

from glmnet_bridge.results.model import ModelResults


@dataclass(frozen=True, eq=False, repr=False)
class AssessedResults(ModelResults):
    """Validation and relativities, for any family and predictor."""
