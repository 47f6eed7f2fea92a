"""A fitted network of classes."""

from dataclasses import dataclass
from functools import cached_property

from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.inference.summary import format_total
from glmnet_bridge.models.class_results import ClassResults
from glmnet_bridge.models.iterated.estimate import NetworkEstimate, estimate_network
from glmnet_bridge.models.iterated.losses import ClassLoss
from glmnet_bridge.models.iterated.network import Architecture
from glmnet_bridge.models.iterated.options import Options
from glmnet_bridge.models.iterated.report import NetworkReport
from glmnet_bridge.models.multinomial.results import MultinomialOptions, MultinomialResults
from glmnet_bridge.models.training import Training
from glmnet_bridge.solvers.control import Control


@dataclass(frozen=True, eq=False, repr=False)
class IteratedMultinomialResults(NetworkReport, ClassResults):
    """A fitted network with a softmax output, as `IteratedGLM.fit` and `fit` return it.

    Its linear predictors are log odds against the first class. The penalty treats all classes
    alike, so that choice changes no prediction.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> rings = {"ring": list("cbabc") * 9 + ["a", "c"], "x": [-2, -1, 0, 1, 2] * 9 + [2, 0]}
    >>> network = gb.fit("ring ~ x", rings, family="multinomial", hidden=4, penalty=0.1)
    >>> network.predict({"x": [-2, -1, 0, 1, 2]}, which="class").tolist()
    ['c', 'b', 'a', 'b', 'c']
    """

    _estimate: NetworkEstimate
    _options: Options

    @classmethod
    def _fit(
        cls, training: Training, architecture: Architecture, options: Options
    ) -> "IteratedMultinomialResults":
        estimate, _ = estimate_network(training, None, architecture, options)
        return cls(training.spec, training.counts, training, estimate, options)

    def _refit(self, frame: ModelFrame) -> "IteratedMultinomialResults":
        options = self._options.for_refit()
        return self._fit(Training.of(frame), self._architecture, options)

    @cached_property
    def glm(self) -> MultinomialResults:
        """The multinomial GLM of the same formula and rows."""
        options = MultinomialOptions(Control(progress=False), cov_type=self._options.cov_type)
        return MultinomialResults._fit(self._rows(), options)

    @property
    def _loss(self) -> ClassLoss:
        return ClassLoss(len(self.classes))

    @property
    def _output_names(self) -> list[object]:
        return self.classes[1:]

    def _check_new_rows(self, rows: NewRows) -> None:
        self._warn_if_inestimable(rows)

    def _fit_facts(self) -> list[tuple[str, str]]:
        return [("Log-Likelihood", format_total(self.llf))]
