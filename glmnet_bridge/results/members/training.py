"""How a fit was reached: its solver and, for a network, its architecture, weights and tuning."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Self, cast

import pandas as pd

from glmnet_bridge._typing import TableLike
from glmnet_bridge.distributed import needs_memory
from glmnet_bridge.errors import check_count
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.linear import LinearPart

if TYPE_CHECKING:  # the networks' code is slow to import, and a GLM needs none of it
    from glmnet_bridge import nn
    from glmnet_bridge.results.parts.network.part import NetworkPart


class TrainingMembers(FittedModel):
    """What the solver did, and what a network is made of."""

    @property
    def method(self) -> str:
        """The solver: "irls", "newton", "gd", "lbfgs" or "sgd", or for a network "adam"."""
        return self._solved("method").method

    @property
    def n_iter(self) -> int:
        """The number of steps, or epochs, that the solver took from the start that was kept."""
        return self._solved("n_iter").n_iter

    @property
    def history(self) -> pd.DataFrame:
        """The deviance, gradient norm and step size at each iteration. Row 0 is the start.

        With smooths, the steps are those of the search for their smoothness, and `reml`, the
        criterion that it minimises, stands in place of the deviance. With random effects, the
        deviance is minus twice the marginal log-likelihood. A network's includes its penalty.
        Under "sgd" or "adam" the rows are epochs. A GLM's gradient is that of half the deviance, on
        centred columns.
        """
        return self._solved("history").history(self)

    @property
    def params_history(self) -> pd.DataFrame:
        """The coefficients at each row of `history`: a row for each iteration, from the start.

        They are found by running the solver again, so a loaded model needs its training rows.

        Notes
        -----
        A fit with smooths, random or absorbed effects, or ``correlation=`` has none, since its
        coefficients are found in the inner loop of another optimisation.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [0, 1, 0, 1, 1], "x": [1, 2, 3, 4, 5]})
        >>> fit.params_history["x"].round(3).tolist()[:3]
        [0.0, 0.833, 1.048]
        """
        self._require("params_history")
        return cast(LinearPart, self._main).params_history(self).copy()

    @property
    def cov_type(self) -> str:
        """Where the standard errors come from.

        It is "nonrobust", an HC type, "CR2", "CR3", "survey", or for a conventional clustered
        sandwich "cluster" or "cluster-HC0". A network has "laplace" in place of the first,
        or "bootstrap", or under hidden="auto" "jackknife".
        """
        return self._solved("cov_type").cov_type

    @property
    def hidden(self) -> tuple[int, ...]:
        """The units in each hidden layer. Under "auto", those of each encoded network."""
        return self._network("hidden").network.architecture.hidden

    @property
    def activation(self) -> str:
        """The function that each hidden unit applies to its linear predictor."""
        return self._network("activation").network.architecture.activation

    @property
    def skip(self) -> bool:
        """Whether a direct linear path joins the inputs to the output."""
        return self._network("skip").network.architecture.skip

    @property
    def graph(self) -> nn.Graph:
        """A network's layers, and how they are joined."""
        return self._network("graph").network.graph

    @property
    def n_params(self) -> int:
        """The number of a network's weights and biases."""
        return self._network("n_params").n_params

    @property
    def effective_df(self) -> float:
        """A network's `edf`: how many weights the data determine, rather than the penalty."""
        return self._network("effective_df").edf(self)

    @property
    def glm_deviance(self) -> float:
        """The deviance of the GLM of the same formula. On new rows, see `compare`."""
        return self._network("glm_deviance").estimate.glm_deviance

    @property
    def penalties(self) -> pd.Series:
        """The penalty on each term's weights into the first layer, then on the other weights.

        A term with a large one acts only through the direct path.
        """
        return self._network("penalties").penalties(self)

    @property
    def tuning(self) -> pd.DataFrame:
        """The held-out deviance under each rule for the penalty. It is empty if none was tried.

        Under "auto" the rows are the kinds of model, and `strength` is the sparsity penalty.
        """
        candidates = self._network("tuning").estimate.candidates
        columns = ["rule", "strength", "cv_deviance", "std_error"]
        return pd.DataFrame(list(candidates), columns=columns)

    @property
    def blend(self) -> pd.Series:
        """Under hidden="auto", the weight of each kind of model in the linear predictor."""
        return self._network("blend").blend()

    @property
    def restart_deviances(self) -> pd.Series:
        """The deviance reached from each random start that was trained on all the rows."""
        return self._network("restart_deviances").restart_deviances()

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
        return self._network("layer_weights").layer_weights(self)

    @property
    def importance(self) -> pd.Series:
        """The rise in mean deviance, on the training rows, when each raw variable is shuffled."""
        variables = self._network("importance").variables(self)
        if not variables.n_rows:
            raise needs_memory("importance")
        return pd.Series(variables.importance, name="importance").rename_axis("variable")

    def bootstrap(
        self,
        replicates: int = 100,
        *,
        seed: int = 0,
        progress: bool | None = None,
        data: TableLike | None = None,
    ) -> Self:
        """Return the same fit, with bootstrap standard errors in its effects, curves and summary.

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

        Notes
        -----
        The bootstrap allows one clustering variable, and no strata.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> from statsmodels.datasets import spector
        >>> network = gb.fit("GRADE ~ GPA + PSI", spector.load_pandas().data, hidden=2)
        >>> network.bootstrap(20).effects().index.tolist()
        ['GPA', 'PSI']
        """
        network = self._network("bootstrap()")
        count = check_count("replicates", replicates, 2, most=100_000)
        seed = check_count("seed", seed, 0)
        fit = self._given(data)
        return replace(fit, _main=network.bootstrapped(fit, count, seed, progress))

    def _solved(self, request: str) -> LinearPart | NetworkPart:
        """Return the main part, and refuse a point on a path, which keeps no history."""
        self._require(request)
        return cast("LinearPart | NetworkPart", self._main)

    def _network(self, request: str) -> NetworkPart:
        """Return the main part, and refuse a request that needs a network of a fit without one."""
        self._require(request)
        return cast("NetworkPart", self._main)
