"""What every fitted network reports, whether it predicts a mean or classes."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from glmnet_bridge import nn
from glmnet_bridge._typing import Floats
from glmnet_bridge.distributed import needs_memory
from glmnet_bridge.errors import DataError, FormulaError, check_count, warn
from glmnet_bridge.estimation.separation import drift
from glmnet_bridge.formula import NewRows
from glmnet_bridge.inference.effects import Averages, Surface, average_effects
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.models.glm.cautions import Caution, inestimable_caution
from glmnet_bridge.models.iterated.estimate import NetworkEstimate, bootstrap_networks
from glmnet_bridge.models.iterated.importance import (
    VariableRow,
    Variables,
    affordable_rows,
    shuffler,
)
from glmnet_bridge.models.iterated.losses import Loss, MeanLoss
from glmnet_bridge.models.iterated.network import Architecture, Network
from glmnet_bridge.models.iterated.options import STOCHASTIC, Options
from glmnet_bridge.models.iterated.summary import network_cautions, summarise
from glmnet_bridge.models.iterated.weights import layer_tables
from glmnet_bridge.models.marginal import MarginalEffects
from glmnet_bridge.solvers.objective import Status, history_frame
from glmnet_bridge.solvers.stochastic import epoch_frame


class NetworkReport(MarginalEffects):
    """The architecture, training and weights of a network."""

    _estimate: NetworkEstimate
    _options: Options

    @cached_property
    @abstractmethod
    def glm(self) -> MarginalEffects:
        """The GLM of the same formula and rows."""

    @property
    @abstractmethod
    def _output_names(self) -> list[object]: ...

    @property
    @abstractmethod
    def _loss(self) -> Loss: ...

    @abstractmethod
    def _fit_facts(self) -> list[tuple[str, str]]: ...

    @property
    def hidden(self) -> tuple[int, ...]:
        """The units in each hidden layer."""
        return self._architecture.hidden

    @property
    def activation(self) -> str:
        """The function that each hidden unit applies to its linear predictor."""
        return self._architecture.activation

    @property
    def skip(self) -> bool:
        """Whether a direct linear path joins the inputs to the output."""
        return self._architecture.skip

    @property
    def graph(self) -> nn.Graph:
        """The layers, and how they are joined."""
        return self._predictor.graph

    @property
    def n_params(self) -> int:
        """The number of weights and biases."""
        return len(self._predictor.params)

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood by which the fit falls short of the saturated model's."""
        return self._estimate.deviance

    @property
    def glm_deviance(self) -> float:
        """The deviance of the GLM of the same formula. On new rows, see `compare`."""
        return self._estimate.glm_deviance

    @property
    def effective_df(self) -> float:
        """How many weights the data determine, rather than the penalty. NaN beyond 3,000."""
        return self._estimate.effective_df

    @property
    def df_model(self) -> float:
        """The effective degrees of freedom, less the intercept's."""
        has_intercept = self._spec.intercept is not None or not self.skip
        return self.effective_df - has_intercept * len(self._predictor.gain)

    @property
    def df_resid(self) -> float:
        """The number of observations less the effective degrees of freedom."""
        return self.nobs - self.effective_df

    @property
    def aliased(self) -> list[str]:
        """The columns that are combinations of earlier ones, and so are not inputs."""
        return [self._spec.column_names[j] for j in self._predictor.scaling.basis.aliased]

    @property
    def converged(self) -> bool:
        """Whether the solver reached a local optimum, or the held-out deviance stopped falling."""
        return self._estimate.status is Status.CONVERGED

    @property
    def method(self) -> str:
        """The solver: "irls", "lbfgs", "gd", "sgd" or "adam"."""
        return self._estimate.method

    @property
    def n_iter(self) -> int:
        """The number of steps, or epochs, taken from the start that was kept."""
        return len(self._estimate.history) - (self.method not in STOCHASTIC)

    @property
    def history(self) -> pd.DataFrame:
        """The deviance, with the penalty of the moment added, at each step or epoch."""
        layout = epoch_frame if self.method in STOCHASTIC else history_frame
        return layout(self._estimate.history)

    @property
    def penalties(self) -> pd.Series:
        """The penalty on each term's weights into the first layer, then on the other weights.

        A term with a large one acts only through the direct path.
        """
        names = [*self._spec.terms, "(deeper weights)", "(output weights)", "(hidden biases)"]
        unused = [0] * (self._spec.intercept is not None) + [-3] * (len(self.hidden) == 1)
        used = np.delete(np.arange(len(names)), unused)
        return pd.Series(self._estimate.penalties, names, name="penalty").iloc[used].copy()

    @property
    def tuning(self) -> pd.DataFrame:
        """The held-out deviance under each rule for the penalty. It is empty if none was tried."""
        columns = ["rule", "strength", "cv_deviance", "std_error"]
        return pd.DataFrame(list(self._estimate.choice.candidates), columns=columns)

    @property
    def restart_deviances(self) -> pd.Series:
        """The deviance reached from each random start that was trained on all the rows."""
        reached = pd.Series(self._estimate.restart_deviances, copy=True).rename_axis("restart")
        if self._estimate.screened:
            return pd.Series(self.deviance, reached.nsmallest(1).index)
        return reached

    @property
    def layer_weights(self) -> dict[str, pd.DataFrame]:
        """Each layer's weights in the data's units: a row for each input, a column for each unit.

        The rows of "output" are the intercept, the direct path and the last hidden layer.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> xor = {"y": [0, 1, 1, 0], "a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}
        >>> layers = gb.fit("y ~ a + b", xor, hidden=2, penalty=0.01).layer_weights
        >>> layers["hidden_1"].shape, layers["output"].index.tolist()
        ((3, 2), ['Intercept', 'a', 'b', 'h1[1]', 'h1[2]'])
        """
        return layer_tables(self._predictor, self._spec.column_names, self._output_names)

    @property
    def importance(self) -> pd.Series:
        """The rise in mean deviance, on the training rows, when each raw variable is shuffled."""
        if not self._variables.n_rows:
            raise needs_memory("importance")
        return pd.Series(self._variables.importance, name="importance").rename_axis("variable")

    @property
    def cov_type(self) -> str:
        """Where standard errors come from: "laplace", "bootstrap", "HC0", "HC1" or "cluster"."""
        if self._estimate.replicates:
            return "bootstrap"
        return "laplace" if self._estimate.sandwich is None else self._options.cov_type

    def bootstrap(
        self,
        replicates: int = 100,
        *,
        seed: int = 0,
        progress: bool | None = None,
        data: Any = None,
    ) -> Self:
        """Return the same fit, with bootstrap errors in its effects, curves and summary.

        Each replicate is trained from its own random start on randomly reweighted rows, or
        clusters if the fit has them.

        Parameters
        ----------
        replicates : int
        seed : int
        progress : bool, optional
            Show a progress bar. By default a terminal or notebook gets one after two seconds.
        data : table, optional
            The training rows, for a network loaded from a file.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> from statsmodels.datasets import spector
        >>> network = gb.fit("GRADE ~ GPA + PSI", spector.load_pandas().data, hidden=2)
        >>> network.bootstrap(20).effects().index.tolist()
        ['GPA', 'PSI']
        """
        count = check_count("replicates", replicates, 2, most=100_000)
        seed = check_count("seed", seed, 0)
        options, estimate = replace(self._options, progress=progress), self._estimate
        rows = self._given(data)._rows()
        networks = bootstrap_networks(rows, estimate, self._loss, options, count, seed)
        changes: dict[str, Any] = {"_estimate": replace(estimate, replicates=networks)}
        return replace(self, _training=rows, **changes)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return a summary that prints as text, and renders in a notebook.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        """
        return summarise(self, alpha)

    @property
    def _predictor(self) -> Network:
        return self._estimate.network

    @property
    def _architecture(self) -> Architecture:
        return self._predictor.architecture

    @property
    def _surface(self) -> Surface:
        return Surface(self._predictor, self._link, self._estimate.alias_probe)

    @cached_property
    def _working_covariance(self) -> Floats | None:
        """The covariance of the network's `params`, by Laplace's approximation or its sandwich."""
        inverse = self._estimate.inverse_information
        if inverse is None or self._estimate.on_boundary:
            return None
        if self._estimate.sandwich is not None:
            return self._estimate.sandwich.covariance
        return getattr(self, "scale", 1.0) * inverse

    @property
    def _wald_df(self) -> float:
        """Errors that are themselves estimated, from replicates or a dispersion, call for t."""
        if self._estimate.replicates:
            return len(self._estimate.replicates) - 1
        loss = self._loss
        estimated = isinstance(loss, MeanLoss) and loss.family.estimates_scale
        return self.df_resid if estimated else math.inf

    def _with_errors(self, average: Callable[..., Averages]) -> tuple[Averages, Floats]:
        if not self._estimate.replicates:
            return super()._with_errors(average)
        # Replicates' weights are not comparable with each other, so only their effects are used.
        found, *again = (
            average(self._surface._replace(predictor=network), gradients=False)
            for network in (self._predictor, *self._estimate.replicates)
        )
        return found, np.std([each.estimates for each in again], axis=0, ddof=1)

    @cached_property
    def _variables(self) -> Variables:
        """What the summary says of each raw variable: nothing, if the rows are partitioned."""
        if not self._rows().in_memory:
            return Variables((), {}, 0)
        n_outputs = len(self._predictor.level)
        frame = affordable_rows(self._rows().frame, n_outputs + len(self._estimate.replicates))
        rise, rows, importance = shuffler(frame, self._predictor, self._loss), [], {}
        average = partial(average_effects, frame, domains=self._domains)
        for name in self._spec.variables:
            try:
                found, errors = self._with_errors(partial(average, variables=[name]))
                importance[name] = rise(name)
            except (DataError, FormulaError):  # the formula cannot be evaluated at other values
                rows += [VariableRow(k, name, name, math.nan, math.nan) for k in range(n_outputs)]
                importance[name] = math.nan
                continue
            labels = found.index.get_level_values(-1)
            rows += [
                VariableRow(at * n_outputs // len(labels), name, label, float(value), float(error))
                for at, (label, value, error) in enumerate(
                    zip(labels, found.estimates, errors, strict=True)
                )
            ]
        return Variables(tuple(rows), importance, len(frame.y))

    def _warn_if_inestimable(self, rows: NewRows) -> None:
        probe = self._estimate.alias_probe
        if probe is not None and (count := int(np.count_nonzero(drift(rows.design, probe)))):
            warn(*inestimable_caution(count, self.aliased))

    def _cautions(self) -> list[Caution]:
        return network_cautions(self)
