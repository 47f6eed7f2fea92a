"""A fitted network."""

from dataclasses import dataclass, replace
from functools import cached_property

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.inference.summary import format_total
from glmnet_bridge.models.glm.results import GLMOptions, GLMResults
from glmnet_bridge.models.iterated.estimate import NetworkEstimate, estimate_network
from glmnet_bridge.models.iterated.losses import MeanLoss
from glmnet_bridge.models.iterated.network import Architecture
from glmnet_bridge.models.iterated.options import Options
from glmnet_bridge.models.iterated.report import NetworkReport
from glmnet_bridge.models.mean_results import MeanResults
from glmnet_bridge.models.training import Training
from glmnet_bridge.solvers.control import Control


@dataclass(frozen=True, eq=False, repr=False)
class IteratedGLMResults(NetworkReport, MeanResults):
    """A fitted network of one mean, as `IteratedGLM.fit` and `fit` return it.

    Attributes
    ----------
    family : families.Family
        With its link and, for the negative binomial, its estimated `theta`.

    Examples
    --------
    >>> import numpy as np
    >>> import glmnet_bridge as gb
    >>> x = np.linspace(-3, 3, 200)
    >>> wave = {"x": x, "y": np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 200)}
    >>> network = gb.fit("y ~ x", wave, family="gaussian", hidden=4)
    >>> network.deviance < 0.1 * network.glm_deviance
    True
    """

    _estimate: NetworkEstimate
    _options: Options
    _given_family: Family  # before any shape was estimated

    @classmethod
    def _fit(
        cls, training: Training, given: Family, architecture: Architecture, options: Options
    ) -> "IteratedGLMResults":
        estimate, loss = estimate_network(training, given, architecture, options)
        assert isinstance(loss, MeanLoss)
        return cls(training.spec, training.counts, training, loss.family, estimate, options, given)

    def _refit(self, frame: ModelFrame) -> "IteratedGLMResults":
        options = replace(self._options, progress=False)
        return self._fit(Training.of(frame), self._given_family, self._architecture, options)

    @cached_property
    def glm(self) -> GLMResults:
        """The GLM of the same formula and rows."""
        options = GLMOptions(self._given_family, Control(progress=False))
        return GLMResults._fit(self._rows(), options)

    @property
    def _output_names(self) -> list[object]:
        return [self._spec.response_name]

    @property
    def _loss(self) -> MeanLoss:
        return MeanLoss(self.family)

    def _predict_linear(self, rows: NewRows) -> Floats:
        self._warn_if_inestimable(rows)
        return super()._predict_linear(rows)

    def _fit_facts(self) -> list[tuple[str, str]]:
        return [("Scale", format_total(self.scale)), ("Log-Likelihood", format_total(self.llf))]
