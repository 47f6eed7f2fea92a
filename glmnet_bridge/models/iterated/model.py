"""A network, ready to fit."""

from typing import Any

from glmnet_bridge.errors import warn
from glmnet_bridge.families.lookup import resolve_family
from glmnet_bridge.inference.robust import resolve_cov_type
from glmnet_bridge.models.arguments import naming_unknown_arguments
from glmnet_bridge.models.class_results import refuse_offsets
from glmnet_bridge.models.iterated.classes import IteratedMultinomialResults
from glmnet_bridge.models.iterated.network import Architecture
from glmnet_bridge.models.iterated.options import Options
from glmnet_bridge.models.iterated.report import NetworkReport
from glmnet_bridge.models.iterated.results import IteratedGLMResults
from glmnet_bridge.models.training import read_training


class IteratedGLM:
    """A neural network: each hidden unit is a GLM of the inputs, and the output a GLM of those.

    Parameters
    ----------
    formula, data, family, link, weights, freq_weights, offset, exposure, event, missing
        As for `fit`.
    cluster : column name, array or Series, optional
        Labels of groups whose rows may be correlated. The standard errors allow for that, and a
        group stays whole in the folds that choose the penalty and in the bootstrap.
    hidden : int or tuple of int, default 8
        The units in each hidden layer.
    activation : str, default "tanh"
        "tanh", "logistic", "relu", "softplus", or a nonlinear link, whose inverse is applied.
    skip : bool, default True
        Add a direct linear path from the inputs to the output, so that the network nests the GLM.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> xor = {"y": [0, 1, 1, 0], "a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}
    >>> network = gb.IteratedGLM("y ~ a + b", xor, hidden=4).fit(penalty=0.01)
    >>> network.predict(which="class").tolist()
    [0, 1, 1, 0]
    """

    @naming_unknown_arguments
    def __init__(
        self,
        formula: str,
        data: Any,
        family: Any = "binomial",
        *,
        hidden: Any = 8,
        activation: Any = "tanh",
        skip: bool = True,
        link: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        cluster: Any = None,
        event: Any = None,
        missing: str = "drop",
    ) -> None:
        self._architecture = Architecture.read(hidden, activation, skip)
        of_classes = isinstance(family, str) and family == "multinomial"
        if of_classes and (link is not None or event is not None):
            raise ValueError("A multinomial would ignore link= and event=. Leave them out.")
        self.family = None if of_classes else resolve_family(family, link)
        self._training = read_training(
            formula,
            data,
            self.family,
            weights=weights,
            freq_weights=freq_weights,
            offset=offset,
            exposure=exposure,
            cluster=cluster,
            event=event,
            missing=missing,
        )
        if of_classes:
            refuse_offsets(self._training.spec)
        self._architecture.check_size(self._training.spec, of_classes)

    @naming_unknown_arguments
    def fit(
        self,
        method: str | None = None,
        *,
        cov_type: str | None = None,
        penalty: float | str = "auto",
        seed: int = 0,
        restarts: int | None = None,
        tol: float | None = None,
        maxiter: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """Train the network.

        Parameters
        ----------
        method : {"irls", "lbfgs", "gd", "sgd", "adam"}, optional
            By default damped IRLS up to 800 weights, and L-BFGS beyond.
        cov_type : {"nonrobust", "HC0", "HC1"}, default "nonrobust"
            The HC types give intervals that hold even if the variance function is wrong.
        penalty : float or "auto"
            What multiplies the sum of squared weights, on scaled inputs, before it is added to the
            deviance over the GLM's dispersion. The direct path and the intercept are spared.
        seed : int
            Fixes the random starts, folds and batches.
        restarts : int, optional
            How many random starts to train from. By default 3, or 1 beyond 800 weights.
        tol : float, default 0.1
            The distance left to the optimum, in standard errors.
        maxiter : int, optional
            The most steps once the penalty is settled; for "sgd" and "adam", the epochs.
        learning_rate : float, optional
            A fixed step for "gd", or the first step for "sgd" and "adam".
        batch_size : int, optional
            The rows in each step of "sgd" or "adam".
        progress : bool, optional
            Show a progress bar. By default a terminal or notebook gets one after two seconds.

        Returns
        -------
        IteratedGLMResults or IteratedMultinomialResults
        """
        cov_type = resolve_cov_type(cov_type, "cluster" in self._training.spec.arguments)
        solving = tol, maxiter, learning_rate, batch_size, progress
        options = Options(method, penalty, seed, restarts, *solving, cov_type)
        results: NetworkReport
        if self.family is None:
            results = IteratedMultinomialResults._fit(self._training, self._architecture, options)
        else:
            results = IteratedGLMResults._fit(
                self._training, self.family, self._architecture, options
            )
        for caution in results._cautions():
            warn(*caution)
        return results
