"""The criterion L of a mixed model, where the core can evaluate it in one call.

L is minus twice the log marginal likelihood (`gradient.py`), and ψ holds the parameters that the
outer search moves (`modes.py`).

The general evaluation in `laplace.py` takes a few hundred steps of Python, which outweigh the
arithmetic of a small model. Two kinds of model also have a compiled evaluation, with the same
value, gradient and average information: linear ones (`cross_products.py`) and small ones of a
single linear predictor (`small_mixed.py`). The search uses that for as long as it is accurate.
`tests/grouped/test_compiled_criteria.py` holds each to the general evaluation.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.marginal.modes import MixedProblem
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.solvers.objective import Evaluation


class CompiledModes(NamedTuple):
    """What is found at some ψ. If there are no modes, L is infinite and the rest means nothing.

    Attributes
    ----------
    evaluation : Evaluation
        L and its derivatives.
    params : array
        All the fixed coefficients β, and then the effects u.
    inverse : array
        H⁻¹ among the inner fixed coefficients.
    is_accurate : bool
        Whether the subtractions that eliminate the effects have kept enough digits.
    """

    evaluation: Evaluation
    params: Floats
    dispersion: float
    inverse: Floats
    is_accurate: bool

    @classmethod
    def failed(cls, outer: Floats) -> "CompiledModes":
        return cls(Evaluation(np.inf, 0 * outer), np.empty(0), np.nan, np.empty((0, 0)), False)


class CompiledCriterion(ABC):
    """L as an objective in ψ. It remembers its last answer."""

    def __init__(self, problem: MixedProblem) -> None:
        self.problem = problem
        self._entries = np.column_stack(problem.random.entries)
        self._latest: tuple[bytes, CompiledModes] | None = None

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        return self.modes(params, curvature).evaluation

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def modes(self, params: Floats, curvature: Curvature = Curvature.NONE) -> CompiledModes:
        """Evaluate at ψ, unless the last answer was for the same ψ and no information is wanted."""
        if self._latest is None or curvature or self._latest[0] != params.tobytes():
            entries = self._entries if curvature else self._entries[:0]
            self._latest = params.tobytes(), self._solve(params, entries)
        return self._latest[1]

    @abstractmethod
    def _solve(self, params: Floats, entries: Indices) -> CompiledModes:
        """Evaluate at ψ, with the average information if given the `entries` of Λ that θ fills."""
