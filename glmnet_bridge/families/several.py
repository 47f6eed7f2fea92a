"""Built-in families of several linear predictors."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Literal

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.likelihoods.base import Curvature, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature, as_matrices


class SeveralPredictors(Family):
    """A family that works out its own weighted terms, and gives `terms` from those."""

    def terms(self, y: Array, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each row's deviance, score and expected information, for a weight of 1."""
        deviance, score, curvature = self.row_terms(np.asarray(y), np.asarray(eta, float), None)
        if score.ndim == 1:
            return deviance, score, as_matrices(curvature).entry(0, 0)
        entry = as_matrices(curvature).entry
        every = range(score.shape[1])
        return deviance, score, np.array([[entry(j, k) for j in every] for k in every]).T

    @abstractmethod
    def row_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[Floats | RowCurvature]: ...


class PartedFamily(SeveralPredictors):
    """One whose linear predictors each have their own columns. The regression's is the first."""

    has_own_columns = True
    information_kind = Curvature.OBSERVED

    def coefficient_names(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        return columns

    def natural_units(
        self, curvatures: Callable[[], Floats], weight: float, null_deviance: float
    ) -> tuple[Floats, float]:
        return np.eye(len(self.predictors)), weight

    @property
    def separation_kind(self) -> Literal["by drifting"]:
        return "by drifting"
