"""What every fitted network reports, under any family."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from glmnet_bridge import nn
from glmnet_bridge._typing import TableLike
from glmnet_bridge.distributed import needs_memory
from glmnet_bridge.errors import check_count, public_call
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.ensemble.fit import EnsembleEstimate, estimate_ensemble
from glmnet_bridge.fitting.glm import QUIETLY
from glmnet_bridge.fitting.network.options import STOCHASTIC, Options
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.unseen import Unseen
from glmnet_bridge.inference.importance import Variables, describe_variables, without_pooled_labels
from glmnet_bridge.inference.marginal import Margins, chord_notes
from glmnet_bridge.inference.summary import Summary, Table
from glmnet_bridge.inference.surface import Surface, Uncertainty
from glmnet_bridge.inference.surface_interactions import Decomposition
from glmnet_bridge.inference.wald import critical_value
from glmnet_bridge.models.glm import GLMResults, MultinomialResults
from glmnet_bridge.models.glm.options import default_method
from glmnet_bridge.models.iterated import ensemble_summary, summary
from glmnet_bridge.models.iterated.distillation import Distiller
from glmnet_bridge.models.iterated.estimate import (
    NetworkEstimate,
    bootstrap_networks,
    estimate_network,
)
from glmnet_bridge.models.iterated.schema import ESTIMATE, OPTIONS, VARIABLES
from glmnet_bridge.models.iterated.share import measure_share
from glmnet_bridge.models.iterated.weights import layer_tables
from glmnet_bridge.predictors.blend import KINDS
from glmnet_bridge.predictors.network import Architecture, EncodedNetwork, Network
from glmnet_bridge.results.assessed import AssessedResults
from glmnet_bridge.results.base import Statistics
from glmnet_bridge.results.cautions import Caution, weight_cautions
from glmnet_bridge.results.model import ModelResults, Unavailable
from glmnet_bridge.results.summary import Facts
from glmnet_bridge.solvers.objective import Status, history_frame
from glmnet_bridge.solvers.stochastic import epoch_frame
from glmnet_bridge.storage.families import FAMILY
from glmnet_bridge.storage.schema import Schema

Linear = TypeVar("Linear", GLMResults, MultinomialResults)
_OF_ONE_NETWORK = ("penalties", "restart_deviances", "layer_weights")


@dataclass(frozen=True, eq=False, repr=False)
class NetworkResults(AssessedResults):
    """The architecture, training and weights of a network."""

    _estimate: NetworkEstimate | EnsembleEstimate
    _options: Options
    _given_family: Family  # before any shape was estimated

    _schema: ClassVar[Schema] = ModelResults._schema | {
        "estimate": ESTIMATE,
        "options": OPTIONS,
        "given_family": FAMILY,
    }
    _statistics_schema: ClassVar[Schema] = ModelResults._statistics_schema | {
        "variables": VARIABLES
    }

    @classmethod
    def _fit(
        cls, training: Training, given: Family, architecture: Architecture | None, options: Options
    ) -> Self:
        """Without an architecture, fit the ensemble of hidden="auto"."""
        estimate: NetworkEstimate | EnsembleEstimate
        if architecture is not None:
            estimate, family = estimate_network(training, given, architecture, options)
        else:
            rows, spec = training.frame.observations, training.spec
            estimate, family = estimate_ensemble(rows, spec, given, options.seed, options.progress)
        return cls(training.spec, training.counts, training, family, estimate, options, given)

    def _refit(self, frame: ModelFrame) -> Self:
        architecture = None if self._ensemble else self._network.architecture
        options = self._options.for_refit()
        return self._fit(Training.of(frame), self._given_family, architecture, options)

    @property
    def hidden(self) -> tuple[int, ...]:
        """The units in each hidden layer. Under "auto", those of each encoded network."""
        return self._network.architecture.hidden

    @property
    def activation(self) -> str:
        """The function that each hidden unit applies to its linear predictor."""
        return self._network.architecture.activation

    @property
    def skip(self) -> bool:
        """Whether a direct linear path joins the inputs to the output."""
        return self._network.architecture.skip

    @property
    def graph(self) -> nn.Graph:
        """The layers, and how they are joined."""
        return self._network.graph

    @property
    def n_params(self) -> int:
        """The number of weights and biases."""
        return self._ensemble.predictor.n_params if self._ensemble else len(self._network.params)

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
        return self.effective_df - has_intercept * len(self._network.gain)

    @property
    def df_resid(self) -> float:
        """The number of observations less the effective degrees of freedom."""
        return self.nobs - self.effective_df

    @property
    def aliased(self) -> list[str]:
        """The columns that are combinations of earlier ones, and so are not inputs."""
        return [self._spec.column_names[j] for j in self._estimate.aliased]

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
        return pd.Series(self._single().penalties, names, name="penalty").iloc[used].copy()

    @property
    def tuning(self) -> pd.DataFrame:
        """The held-out deviance under each rule for the penalty. It is empty if none was tried.

        Under "auto" the rows are the kinds of model, and a strength is a sparsity.
        """
        columns = ["rule", "strength", "cv_deviance", "std_error"]
        return pd.DataFrame(list(self._estimate.candidates), columns=columns)

    @property
    def blend(self) -> pd.Series:
        """Under hidden="auto", the weight of each kind of model in the linear predictor."""
        if self._ensemble is None:
            raise Unavailable("Only a fit with hidden='auto' is a blend.")
        return pd.Series(self._ensemble.predictor.weights, KINDS, name="weight", copy=True)

    @property
    def restart_deviances(self) -> pd.Series:
        """The deviance reached from each random start that was trained on all the rows."""
        reached = pd.Series(self._single().restart_deviances, copy=True).rename_axis("restart")
        if self._single().screened:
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
        family, one = self.family, [self._spec.response_name]
        outputs = (
            [family.predictors[k] for k in family.free_predictors]
            if len(family.predictors) > 1
            else one
        )
        return layer_tables(self._single().network, self._spec.column_names, outputs)

    @property
    def importance(self) -> pd.Series:
        """The rise in mean deviance, on the training rows, when each raw variable is shuffled."""
        if not self._variables.n_rows:
            raise needs_memory("importance")
        return pd.Series(self._variables.importance, name="importance").rename_axis("variable")

    @property
    def cov_type(self) -> str:
        """Where standard errors come from: "laplace", "bootstrap", "HC0", "HC1" or "cluster".

        Under hidden="auto" it is "jackknife".
        """
        if self._ensemble:
            return "jackknife"
        if self._single().replicates:
            return "bootstrap"
        return "laplace" if self._single().sandwich is None else self._options.cov_type

    def bootstrap(
        self,
        replicates: int = 100,
        *,
        seed: int = 0,
        progress: bool | None = None,
        data: TableLike | None = None,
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
        options, estimate = replace(self._options, progress=progress), self._single()
        if "survey_strata" in self._spec.arguments or (
            estimate.sandwich and estimate.sandwich.n_ways > 1
        ):
            raise ValueError(
                "bootstrap() would ignore survey_strata= and all but the first of cluster=. The "
                "fit's own errors allow for those."
            )
        rows = self._given(data)._rows()
        networks = bootstrap_networks(rows, estimate, self.family, options, count, seed)
        return replace(self, _training=rows, _estimate=replace(estimate, replicates=networks))

    def interactions(self, top: int | None = 10, *, data: TableLike | None = None) -> pd.DataFrame:
        """Return the pairs of raw variables whose effects depend most on each other.

        Parameters
        ----------
        top : int or None
            How many pairs to return. None gives them all, among the 30 variables that matter most.
        data : table, optional
            Other rows to measure on, which need no response. A network loaded from a file or
            fitted on Dask needs some.

        Returns
        -------
        DataFrame
            Indexed by pair, strongest first. `strength` is the share of the linear predictor's
            variance that the pair's interaction holds. It describes the network, and is no test.

        Examples
        --------
        >>> import numpy as np
        >>> import glmnet_bridge as gb
        >>> a, b, c, noise = np.random.default_rng(0).normal(size=(4, 500))
        >>> table = {"y": a * c + b + noise / 2, "a": a, "b": b, "c": c}
        >>> gb.fit("y ~ a + b + c", table, family="gaussian", hidden=6).interactions(1).index[0]
        ('a', 'c')
        """
        top = None if top is None else check_count("top", top)
        return Decomposition(self._margins(data).frame, self._surface).pairs().to_frame().iloc[:top]

    def _distil(self, glm: Linear, max_interactions: int, progress: bool | None) -> Linear:
        most, frame = check_count("max_interactions", max_interactions, 0), self._rows().frame
        distiller = Distiller.of(frame, glm._refit, self._estimate.aliased)
        found = distiller.distil(Decomposition(frame, self._surface), most)
        kept = measure_share(glm, self, found, self._options.seed, progress)
        return replace(found, _distilled=kept)._announced()

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return a summary that prints as text, and renders in a notebook.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        exponentiate : False
            A network has no coefficients that are ratios.
        """
        if exponentiate:
            raise ValueError("A network's weights are not ratios. Use effects(scale='ratio').")
        estimate, variables = self._estimate, self._variables
        critical, outcomes = critical_value(alpha, self._uncertainty.df), self.family.outcome_labels
        deviances = {
            "Null model": self.null_deviance,
            "Plain GLM" if self._ensemble else "GLM": self.glm_deviance,
            "This fit" if self._ensemble else "Network": self.deviance,
        }
        own: tuple[Facts, list[Table], list[str]]
        if isinstance(estimate, EnsembleEstimate):
            own = ensemble_summary.parts(estimate, variables.n_rows, self._counts.n_rows)
        else:
            own = summary.facts(estimate), [], self._notes_on_training(estimate)
        tables = [
            *own[1],
            summary.deviance_table(deviances, self._goodness.kl, self.family),
            *summary.effect_tables(
                variables, self._spec, outcomes or [self.event], alpha, critical
            ),
        ]
        labels = {row.label for row in variables.rows}
        notes = own[2] + chord_notes(self._domains or {}, labels)
        facts: Facts = {
            "Converged": self.converged,
            "No. Epochs" if self.method in STOCHASTIC else "No. Iterations": self.n_iter,
            "Effective Df": summary.tenths(self.effective_df),
            "Df Residuals": summary.tenths(self.df_resid),
            "Covariance Type": self.cov_type,
        }
        return self._summarise(summary.LAYOUT, {**facts, **own[0]}, tables, notes)

    def _notes_on_training(self, estimate: NetworkEstimate) -> list[str]:
        return [
            summary.penalty_note(estimate, self._options),
            *summary.restart_notes(estimate, self.null_deviance, self.family),
            summary.variables_note(estimate, self._variables.n_rows, self._counts.n_rows),
            *(estimate.sandwich.notes() if estimate.sandwich else []),
        ]

    def __dir__(self) -> list[str]:
        lacking = _OF_ONE_NETWORK if self._ensemble else ["blend"]
        return [name for name in super().__dir__() if name not in lacking]

    @property
    def _ensemble(self) -> EnsembleEstimate | None:
        return self._estimate if isinstance(self._estimate, EnsembleEstimate) else None

    def _single(self) -> NetworkEstimate:
        if isinstance(self._estimate, EnsembleEstimate):
            raise Unavailable(
                f"{public_call()} is about a single network, and hidden='auto' fits a blend of "
                "several. See .blend and .tuning, or give the hidden units, as in hidden=8."
            )
        return self._estimate

    @property
    def _network(self) -> Network | EncodedNetwork:
        """The network, or the first of an ensemble's encoded ones."""
        return self._ensemble.predictor.encoded[0] if self._ensemble else self._single().network

    @property
    def _choice(self) -> str | None:
        if self._options.penalty != "auto":
            return None
        if self._ensemble:
            return "the shrunk GLM" if self._ensemble.predictor.is_glm else "a blend with networks"
        simpler = "the GLM" if self.skip else "the null model"
        return "a network" if self._single().choice.rules else simpler

    @property
    def _glm_options(self) -> GLMOptions:
        control = replace(QUIETLY, method=default_method(self.family))
        return GLMOptions(self._given_family, control, cov_type=self._options.cov_type)

    @property
    def _surface(self) -> Surface:
        estimate = self._estimate
        return Surface(
            estimate.predictor, self.family, estimate.alias_probe, None, bool(self._ensemble)
        )

    def _margins(self, data: TableLike | None, unseen: Unseen = "raise") -> Margins:
        margins, estimate = super()._margins(data, unseen), self._estimate
        if isinstance(estimate, EnsembleEstimate) or estimate.sandwich is None:
            return margins
        return margins._replace(cluster_df=estimate.sandwich.df)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        """Errors that are themselves estimated, from replicates or a dispersion, call for t."""
        estimate = self._estimate
        if isinstance(estimate, EnsembleEstimate):
            # Each fold's blend leaves out one group of rows, so they are a grouped jackknife.
            count = len(replicates := estimate.predictor.by_fold())
            return Uncertainty(None, count - 1, replicates, (count - 1) ** 2 / count)
        if estimate.replicates:
            return Uncertainty(None, len(estimate.replicates) - 1, estimate.replicates)
        df = self.df_resid if self.family.estimates_scale else math.inf
        if estimate.inverse_information is None or estimate.on_boundary:
            return Uncertainty(None, df)
        if estimate.sandwich is not None:
            return Uncertainty(
                estimate.sandwich.covariance, estimate.sandwich.df if self._spec.is_survey else df
            )
        return Uncertainty(estimate.inverse_information.scaled(self.scale), df)

    @cached_property
    def _variables(self) -> Variables:
        """What the summary says of each raw variable: nothing, if the rows are partitioned."""
        if not self._rows().in_memory:
            return Variables((), {}, 0)
        return describe_variables(self._margins(None))

    def _statistics(self) -> Statistics:
        variables = without_pooled_labels(self._variables, self._spec)
        return {**super()._statistics(), "variables": variables}

    @property
    def _lost(self) -> tuple[list[str], list[str]]:
        return self.aliased, []

    def _cautions(self) -> list[Caution]:
        found = summary.network_cautions(self._estimate, self.aliased, self.family, self.n_iter)
        trusts_weights = self.cov_type == "laplace" and not self.family.estimates_scale
        return found + (weight_cautions(self._sampling_weight) if trusts_weights else [])
