"""A network, ready to fit."""

from collections.abc import Mapping

from glmnet_bridge._typing import Label, RowValues, TableLike
from glmnet_bridge.errors import listed
from glmnet_bridge.families import Link
from glmnet_bridge.families.lookup import FamilyLike, LinkLike
from glmnet_bridge.fitting.ensemble.member import ARCHITECTURE
from glmnet_bridge.fitting.network.monotone import NOT_MONOTONE
from glmnet_bridge.fitting.network.options import Options
from glmnet_bridge.formula.monotone import Monotone, read_monotone
from glmnet_bridge.inference.covariance.robust import resolve_cov_type
from glmnet_bridge.models.arguments import naming_unknown_arguments
from glmnet_bridge.models.building import Fitter, ModelArguments, build_model
from glmnet_bridge.models.default_covariance import doubt_of_variance
from glmnet_bridge.models.glm.mixed_options import with_mixed_options
from glmnet_bridge.models.glm.options import covariance_features
from glmnet_bridge.predictors.network import Architecture, Hidden, is_auto
from glmnet_bridge.results.parts.network.part import fit_network, glm_options
from glmnet_bridge.results.results import Results
from glmnet_bridge.supported.combinations import check_combination
from glmnet_bridge.supported.features import Feature, present


class IteratedGLM:
    """A neural network: each hidden unit is a GLM of the inputs, and the output a GLM of those.

    Parameters
    ----------
    formula, data, family, link, weights, freq_weights, offset, exposure, event, missing
        As for `fit`.
    survey_weights, survey_strata, survey_fpc, subset
        As for `fit`.
    zero, hurdle : str, optional
        As for `fit`. Hidden units serve the main formula, and these terms enter directly.
    dispersion : str, optional
        As for `fit`. If it has terms, every second hidden unit serves them, and so predicts the
        spread.
    cluster : column name, array or Series, optional
        Labels of groups whose rows may be correlated. The standard errors allow for that, and a
        group stays whole in the folds that choose the penalty and in the bootstrap.
    hidden : int, tuple of int or "auto", default 8
        The units in each hidden layer. "auto" chooses the encodings, training and ensemble too, so
        of the arguments below and those of `fit` it takes only `seed` and `progress`.
    activation : str, default "tanh"
        "tanh", "logistic", "relu", "softplus", "silu", or a nonlinear link, whose inverse is
        applied.
    skip : bool, default True
        Add a direct linear path from the inputs to the output, so that the network nests the GLM.
    monotone : dict, optional
        Variables in which the mean must be "increasing" or "decreasing", as in
        ``{"debt": "increasing"}``. That then holds for every value of all the variables.

    Notes
    -----
    Avoid the activations "inverse" and "inverse_squared", which have a pole. Except under "auto",
    the design is held as a dense matrix, at 8 bytes for each row and column.

    "auto" needs at least 30 observations, in memory, and takes one column as `cluster`. It leaves
    out its small network for very large tables. Its curves are flat beyond the training range, and
    get more knots where an effect changes rapidly. A link that bounds the linear predictor is
    replaced by the log or the logit in training, and then takes no offset. Its standard errors are
    conservative for a factor of many rare levels, and for a survey with few units in each stratum.
    It has no single set of weights, so its ``effective_df`` is rough.

    A `monotone` variable may enter through a monotone term, such as ``log(x)``, ``I(x > 0)`` or
    ``band(x)``. A factor's missing values are not constrained. The direction is that of the mean,
    even under a decreasing link, and holds in every group. For an ordinal response it is that of
    the probability of exceeding each class, and for matched sets that of the odds. For a Cox model
    it is that of the hazard, but for a Weibull or log-normal model that of the time. One layer
    cannot fit every monotone surface, such as the larger of two variables, while two can come
    close. Intervals ignore the constraints. ``distil()`` keeps each as a smooth's ``shape=``, and
    leaves those variables out of interactions. The results' ``glm`` is not constrained.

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
        data: TableLike,
        family: FamilyLike | None = None,
        *,
        hidden: Hidden = 8,
        activation: str | Link = "tanh",
        skip: bool = True,
        monotone: Mapping[str, str] | None = None,
        link: LinkLike = None,
        weights: RowValues = None,
        freq_weights: RowValues = None,
        offset: RowValues = None,
        exposure: RowValues = None,
        cluster: RowValues = None,
        event: Label = None,
        ties: str | None = None,
        missing: str = "drop",
        zero: str | None = None,
        hurdle: str | None = None,
        dispersion: str | None = None,
        survey_weights: RowValues = None,
        survey_strata: RowValues = None,
        survey_fpc: RowValues = None,
        subset: RowValues = None,
    ) -> None:
        arguments = ModelArguments.among(locals())
        self._architecture = (
            None if is_auto(hidden) else Architecture.read(hidden, activation, skip)
        )
        if self._architecture is None:
            _refuse_with_auto(activation=activation != "tanh", skip=skip is not True)
        self._monotone = read_monotone(monotone)
        if self._monotone and self._architecture is not None:
            _refuse_falling_activation(self._architecture.activation)
        resolved = arguments.family(family, link)
        self._fitter = present(
            {
                Feature.NETWORK: True,
                Feature.ENSEMBLE: self._architecture is None,
                Feature.NO_DIRECT_PATH: not skip,
                Feature.MONOTONE: bool(self._monotone),
            }
        )
        self._model = build_model(arguments, resolved, Fitter(self._fitter))
        self.family = self._model.family
        spec = self._model.spec
        Monotone.of(spec, self.family, self._monotone)  # which refuses what it cannot guarantee
        n_inputs = spec.layout.n_fixed - (spec.intercept is not None)
        (self._architecture or ARCHITECTURE).check_size(n_inputs, len(self.family.free_predictors))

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
    ) -> Results:
        """Train the network.

        Parameters
        ----------
        method : {"irls", "lbfgs", "gd", "sgd", "adam"}, optional
            By default damped IRLS up to 800 weights. Beyond, L-BFGS or from 50,000 rows Adam.
        cov_type : {"nonrobust", "HC0", "HC1", "CR2", "CR3"}, optional
            The HC types give intervals that hold even if the variance function is wrong. With
            `cluster`, the default is "CR3", with t on one less than the number of clusters.
        penalty : float or "auto"
            What multiplies the sum of squared weights, on scaled inputs, before it is added to the
            deviance over the GLM's dispersion. The direct path and the intercept are not penalised.
        seed : int
            Fixes the random starts, folds and batches.
        restarts : int, optional
            How many random starts to train from. By default 3, or 1 beyond 800 weights.
            A network that is grown from a pilot takes the pilot's.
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
        Results

        Notes
        -----
        IRLS, which is damped Gauss-Newton, and Laplace's approximation both take up to 3,000
        weights. A deep or very wide network starts from a small fitted one of one layer, its pilot,
        so that adding units does not make the fit much worse. Later layers stay close to the
        identity unless held-out rows show that depth helps. To train from a random start instead,
        give `penalty` or a method other than IRLS.

        Under the canonical link, a converged network's fitted total equals the observed total. With
        IRLS and the direct path, that also holds within each level of a factor. Aliased columns are
        left out. If the GLM is separated, the direct path gets a light penalty.
        """
        if self._architecture is None:
            given = {"method": method, "cov_type": cov_type, "restarts": restarts, "tol": tol}
            given |= {"maxiter": maxiter, "learning_rate": learning_rate, "batch_size": batch_size}
            chosen = {name: value is not None for name, value in given.items()}
            _refuse_with_auto(**chosen, penalty=not is_auto(penalty))
        spec = self._model.spec
        is_default = cov_type is None and self._architecture is not None
        cov_type = resolve_cov_type(cov_type, spec)
        if is_default and cov_type == "nonrobust" and doubt_of_variance(self._model):
            cov_type = "HC1"
        if is_default and cov_type == "CR2":  # which would need each contrast's own df
            cov_type = "CR3"
        features = self._model.features | covariance_features(cov_type, spec)
        if Feature.ROBUST in features:
            features[Feature.ROBUST_NETWORK] = features[Feature.ROBUST]
        check_combination(self._fitter | features, self.family)
        solving = tol, maxiter, learning_rate, batch_size, progress
        options = Options(method, penalty, seed, restarts, *solving, cov_type, self._monotone)
        if spec.layout.random:
            with_mixed_options(glm_options(spec, self.family, options), self._model, None, None)
        fitted = fit_network(self._model, self._architecture, options)
        return Results._of(self._model.training, fitted)._emit_warnings()


def _refuse_with_auto(**given: bool) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise ValueError(
            f"hidden='auto' makes its own choices, so would ignore {listed(names)}. Leave that "
            "out, or give the hidden units, as in hidden=8."
        )


def _refuse_falling_activation(activation: str) -> None:
    if activation in NOT_MONOTONE:
        raise ValueError(
            f"monotone= needs an activation that never decreases, and {activation!r} does. Pass "
            "'tanh', 'logistic', 'relu' or 'softplus'."
        )
