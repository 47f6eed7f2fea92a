"""A fitted network."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import check_choice
from glmnet_bridge.estimation.separation import drift
from glmnet_bridge.families import Family, Gaussian
from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.inference.prediction import Prediction
from glmnet_bridge.inference.summary import format_total
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.models.glm.results import GLMOptions, GLMResults
from glmnet_bridge.models.iterated.covariance import disagreement, linear_variances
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
        options = self._options.for_refit()
        return self._fit(Training.of(frame), self._given_family, self._architecture, options)

    @cached_property
    def glm(self) -> GLMResults:
        """The GLM of the same formula and rows."""
        control, cov_type = Control(progress=False), self._options.cov_type
        options = GLMOptions(self._given_family, control, cov_type=cov_type)
        return GLMResults._fit(self._rows(), options)

    def get_prediction(
        self, new: Any = None, which: str = "mean", *, offset: Any = None, exposure: Any = None
    ) -> Prediction:
        """Return predictions with standard errors and intervals, under the fit's `cov_type`.

        The errors include how far networks from other random starts disagree about each row.

        Parameters
        ----------
        new, offset, exposure
            As for `predict`.
        which : {"mean", "linear"}

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> from statsmodels.datasets import spector
        >>> network = gb.fit("GRADE ~ GPA", spector.load_pandas().data, hidden=2, penalty=1)
        >>> network.get_prediction({"GPA": [3.0]}).summary_frame().columns.tolist()
        ['mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper']
        """
        check_choice("which", which, ("mean", "linear"))
        if new is None:
            errors = self._linear_errors(self._rows().frame.design)
            eta = self.predict(None, "linear", offset=offset, exposure=exposure)
        else:
            rows = self._spec.new_rows(new, offset=offset, exposure=exposure)
            eta = rows.in_place(self._predict_linear(rows))
            errors = rows.in_place(self._linear_errors(rows.design)).to_numpy()
        family = self.family if which == "mean" else Gaussian()
        return Prediction(eta.index, eta.to_numpy(), errors, family, self._wald_df)

    def _linear_errors(self, design: Design) -> Floats:
        estimate, network = self._estimate, self._predictor
        if estimate.replicates:
            variances = disagreement(estimate.replicates, design)
        elif self._working_covariance is None:
            variances = np.full(design.n_rows, np.nan)
        else:
            variances = linear_variances(network, design, self._working_covariance)
            restarts = [replace(network, params=params) for params in estimate.restart_params]
            variances += disagreement(restarts, design)
        if estimate.alias_probe is not None:
            variances[drift(design, estimate.alias_probe) != 0] = np.nan
        return np.sqrt(variances)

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
