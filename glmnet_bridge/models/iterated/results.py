"""A fitted network: of one mean, or of classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from glmnet_bridge._typing import Floats, Label, RowValues, TableLike
from glmnet_bridge.families import Ordinal
from glmnet_bridge.formula.unseen import Unseen
from glmnet_bridge.inference.laplace import disagreement, linear_variances
from glmnet_bridge.inference.prediction import Prediction
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.models.glm import GLMResults, MultinomialResults
from glmnet_bridge.models.iterated.report import NetworkResults


@dataclass(frozen=True, eq=False, repr=False)
class IteratedGLMResults(NetworkResults):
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

    _kind = "network"

    @cached_property
    def glm(self) -> GLMResults:
        """The GLM of the same formula and rows."""
        return GLMResults._fit(self._rows(), self._glm_options)

    def distil(
        self,
        max_interactions: int = 5,
        *,
        progress: bool | None = None,
        data: TableLike | None = None,
    ) -> GLMResults:
        """Return an additive model of what the network found, fitted to the same rows.

        Its `formula` has lines where lines do, smooths where the response bends, the pairs that
        interact, and no variable that does nothing. Its `share` is the part of the network's gain
        over the GLM that it keeps on held-out rows, for which all three are fitted again.

        Parameters
        ----------
        max_interactions : int
        progress : bool, optional
            Show a progress bar. By default a terminal or notebook gets one after two seconds.
        data : table, optional
            The training rows, for a network loaded from a file.

        Examples
        --------
        >>> import numpy as np
        >>> import glmnet_bridge as gb
        >>> a, b, c, noise = np.random.default_rng(0).normal(size=(4, 400))
        >>> table = {"y": np.sin(2 * a) + b + noise / 2, "a": a, "b": b, "c": c}
        >>> gb.fit("y ~ a + b + c", table, family="gaussian", hidden=4).distil().formula
        'y ~ s(a) + b'
        """
        network = self._given(data)
        return network._distil(network.glm, max_interactions, progress)

    def get_prediction(
        self,
        new: TableLike | None = None,
        which: str = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: Unseen = "raise",
    ) -> Prediction:
        """Return predictions with standard errors and intervals, under the fit's `cov_type`.

        The errors include how far networks from other random starts disagree about each row.

        Parameters
        ----------
        new, offset, exposure, unseen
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
        rows = self._rows_to_predict(new, offset, exposure, unseen)
        return self._prediction(rows, which, self._linear_variances)

    def _linear_variances(self, design: Design) -> Floats:
        if replicates := self._uncertainty.replicates:
            etas = (each.linear_predictor(design, None) for each in replicates)
            return self._uncertainty.among_replicates(etas)
        estimate, network = self._single(), self._single().network
        if (covariance := self._uncertainty.covariance) is None:
            return np.full(design.n_rows, np.nan)
        restarts = [replace(network, params=params) for params in estimate.restart_params]
        return linear_variances(network, design, covariance) + disagreement(restarts, design)


@dataclass(frozen=True, eq=False, repr=False)
class IteratedMultinomialResults(NetworkResults):
    """A fitted network of classes, as `IteratedGLM.fit` and `fit` return it.

    A multinomial's linear predictors are log odds against the first class. The penalty treats all
    classes alike, so that choice changes no prediction. An ordinal network's one linear predictor
    is measured from the first threshold.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> rings = {"ring": list("cbabc") * 9 + ["a", "c"], "x": [-2, -1, 0, 1, 2] * 9 + [2, 0]}
    >>> network = gb.fit("ring ~ x", rings, family="multinomial", hidden=4, penalty=0.1)
    >>> network.predict({"x": [-2, -1, 0, 1, 2]}, which="class").tolist()
    ['c', 'b', 'a', 'b', 'c']
    """

    _kind = "multinomial network"

    @property
    def classes(self) -> list[Label]:
        """The values of the response, in the order of `predict`'s columns."""
        return list(self.family.outcome_labels or ())

    @cached_property
    def glm(self) -> MultinomialResults | GLMResults:
        """The multinomial or ordinal GLM of the same formula and rows."""
        kind = GLMResults if isinstance(self.family, Ordinal) else MultinomialResults
        return kind._fit(self._rows(), self._glm_options)

    def distil(
        self,
        max_interactions: int = 5,
        *,
        progress: bool | None = None,
        data: TableLike | None = None,
    ) -> MultinomialResults | GLMResults:
        """Return an additive model of what the network found, as `IteratedGLMResults.distil` does.

        Examples
        --------
        >>> import numpy as np
        >>> import glmnet_bridge as gb
        >>> x, z, noise = np.random.default_rng(0).normal(size=(3, 300))
        >>> rings = {"ring": np.digitize(x**2 + noise / 2, [0.3, 1.5]), "x": x, "z": z}
        >>> gb.fit("ring ~ x + z", rings, family="multinomial", hidden=3).distil().formula
        'ring ~ s(x)'
        """
        network = self._given(data)
        return network._distil(cast(Any, network.glm), max_interactions, progress)
