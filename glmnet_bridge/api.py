"""One call for every model of a formula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from glmnet_bridge._typing import Label, RowValues, TableLike
from glmnet_bridge.errors import listed
from glmnet_bridge.families import Family, Link
from glmnet_bridge.families.lookup import FAMILIES, FamilyLike, LinkLike
from glmnet_bridge.models.arguments import naming_unknown_arguments, parameters, why_not_taken
from glmnet_bridge.models.glm import GLM, Multinomial
from glmnet_bridge.models.glm.model import StartParams
from glmnet_bridge.results.results import Results

if TYPE_CHECKING:
    from glmnet_bridge.predictors.network import Hidden


@naming_unknown_arguments
def fit(
    formula: str,
    data: TableLike,
    *,
    family: FamilyLike | None = None,
    link: LinkLike = None,
    method: str | None = None,
    weights: RowValues = None,
    freq_weights: RowValues = None,
    offset: RowValues = None,
    exposure: RowValues = None,
    event: Label = None,
    ties: str | None = None,
    reference: Label = None,
    missing: str = "drop",
    absorb: str | Sequence[str] | None = None,
    zero: str | None = None,
    hurdle: str | None = None,
    dispersion: str | None = None,
    correlation: str | None = None,
    cov_type: str | None = None,
    cluster: RowValues = None,
    use_t: bool | None = None,
    survey_weights: RowValues = None,
    survey_strata: RowValues = None,
    survey_fpc: RowValues = None,
    subset: RowValues = None,
    firth: bool | None = None,
    reml: bool | None = None,
    quadrature: int | None = None,
    bias_correction: bool | None = None,
    hidden: Hidden | None = None,
    activation: str | Link | None = None,
    skip: bool | None = None,
    monotone: Mapping[str, str] | None = None,
    penalty: float | str | None = None,
    seed: int | None = None,
    restarts: int | None = None,
    batch_size: int | None = None,
    tol: float | None = None,
    maxiter: int | None = None,
    learning_rate: float | None = None,
    start_params: StartParams = None,
    progress: bool | None = None,
) -> Results:
    """Fit a model of a formula: by default, logistic regression by IRLS.

    An argument that the chosen model would ignore is an error.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + C(g)"``, with ``s(x)`` for a smooth and ``(1 | g)`` for a random effect.
        A grouped binomial response is ``successes + failures``. A time to an event is
        ``Surv(time, event)`` or ``Surv(start, stop, event)``.
    data : table
        A pandas, Polars or PyArrow table, or a dict of columns.
    family : str or family, optional
        A name such as "gaussian", "poisson", "negative_binomial", "gamma", "beta", "ordinal" or
        "multinomial"; or an object from `glmnet_bridge.families`, each of which has its `name`, or
        from ``statsmodels.api.families``. The default is "binomial", or for ``Surv`` "cox".
    link : str, optional
        "logit", "probit", "cloglog", "loglog", "cauchit", "log", "identity", "inverse",
        "inverse_squared" or "sqrt". The default is the family's, as in R.
    method : {"irls", "newton", "gd", "lbfgs", "sgd"}, default "irls"
        For ordinal and two-part models, and those with dispersion coefficients, the default is
        "newton". "sgd" is mini-batch gradient descent. Networks also take "adam", and not
        "newton". Their default depends on their size.
    weights : column name, array or Series, optional
        Prior weights, as in R: a row's variance is divided by its weight. Sampling or propensity
        weights, for which that is false, get robust standard errors by default. An array is read by
        position, and a Series by index.
    freq_weights : column name, array or Series, optional
        Each row stands for this many rows. With matched sets, it counts copies of a whole set.
    offset, exposure : column name, array or Series, optional
        Added to the linear predictor, `exposure` as its log.
    event : optional
        Which of two response values is modelled. The default is the later.
    ties : {"efron", "breslow"}, default "efron"
        How a Cox model allows for events at the same time.
    reference : optional
        The multinomial's class against which the others are modelled. The default is the first.
    missing : {"drop", "raise", "level"}, default "drop"
        "level" keeps the rows that lack a predictor. A factor's missing values become the level
        "(missing)". A numeric predictor `x` gets its median there, and the model gains the
        indicator `x_missing`.
    absorb : str or list of str, optional
        Groupings whose fixed effects are fitted but not tabulated, such as ``["firm", "year"]`` or
        ``"firm:year"``.
        In a multinomial, a predictor that separates the classes then prevents convergence.
    zero : str, optional
        Terms such as ``"~ x"`` for the log odds of a structural zero, beside a Poisson or negative
        binomial count. Their coefficients are named as in ``zero:x``.
    hurdle : str, optional
        Terms for the log odds of a positive response, which is then a Poisson or negative binomial
        count without its zeros, or a positive amount, such as a gamma. Their coefficients are named
        as in ``hurdle:x``.
    dispersion : str, optional
        Terms for the log of the family's dispersion parameter: the Gaussian's standard deviation,
        the gamma's shape, the negative binomial's theta, the beta's precision, and so on. Their
        coefficients are named as in ``dispersion:x``.
    correlation : str, optional
        For repeated measures: ``"exchangeable(id)"``, ``"ar1(visit | id)"`` or
        ``"unstructured(visit | id)"``. Lags count the distinct values of the visit. A Gaussian
        model is fitted by REML, with Satterthwaite's degrees of freedom, and if unstructured has a
        variance for each visit. Any other is fitted by GEE, with CR2 standard errors clustered by
        subject; ``cov_type="HC0"`` gives those of R's geepack.
    cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "CR2", "CR3"}, optional
        The HC types are sandwich covariances, which hold even if the variance function is wrong.
        With `cluster`, "CR3" is the jackknife, and "HC0" and "HC1" give R's ``vcovCL``. The
        default is "nonrobust", except for clusters, sampling weights and counts that are not whole.
        It is also robust where the residuals show that `weights` are not precisions, and for a
        Poisson response too overdispersed to be a count, outside small tables and mixed models.
    cluster : column name, array or Series, optional
        Labels of groups whose rows may be correlated. It selects CR2 standard errors, with
        Satterthwaite's degrees of freedom, as R's clubSandwich. A list of columns' names, such as
        ``["firm", "year"]``, clusters in all those ways at once, by the jackknife.
    use_t : bool, optional
        With robust standard errors: take p-values and intervals from t, which is the default for
        CR2, CR3 and surveys. A conventional sandwich of G clusters then has G - 1 degrees of
        freedom. Otherwise an estimated dispersion gives t on the residual degrees of freedom. In a
        survey, True gives every subgroup the whole design's degrees of freedom, as ``svyglm`` does.
        With dispersion coefficients, False gives z tests, as glmmTMB's are.
        With random effects: False gives z tests, and standard errors that are not corrected for
        few groups.
    survey_weights, survey_strata : column name, array or Series, optional
        A survey's sampling weights and strata, with `cluster` as its sampling unit within stratum.
        Either selects design-based standard errors and degrees of freedom, as R's ``svyglm``.
    survey_fpc : column name, array or Series, optional
        How many sampling units the population has in each row's stratum. It gives the finite
        population correction, and without `survey_weights` the weights too.
    subset : column name, array or Series, optional
        True for the rows to use. A survey keeps its whole design, which the standard errors of
        a subgroup need. It is never applied to rows that are passed later as ``data=``.
    firth : bool, default False
        Reduce bias by Firth's method, whose estimates are finite under separation.
    reml : bool, optional
        With random effects or `correlation`: estimate a Gaussian model's variances by REML, which
        is the default, or if false by maximum likelihood.
    quadrature : int, optional
        With random effects: the nodes of adaptive Gauss-Hermite quadrature for each effect. By
        default there are as many as the estimates need. 1 is Laplace's approximation.
    bias_correction : bool, optional
        With `absorb`: correct the bias that many effects give a binary, ordinal or multinomial
        model's coefficients, and a theta, shape or dispersion. That is the default. False gives the
        fit with dummy variables. Smoothness and the variances of random effects are not corrected.
        Predictions and residuals use the corrected coefficients. Average effects use the
        uncorrected fit, whose bias cancels there against the noise in the groups' effects.
    hidden : int, tuple of int or "auto", optional
        The units in each hidden layer of a network. None, 0 or () is the GLM. "auto" is an ensemble
        of networks with nothing to tune, and predicts best.
    activation, skip
        The shape of a network: see `IteratedGLM`.
    monotone : dict, optional
        For a network: variables in which the mean must be "increasing" or "decreasing", for every
        value of all the variables. Without `hidden`, write ``s(x, shape="increasing")``.
    penalty, restarts
        How a network is trained: see `IteratedGLM.fit`.
    seed : int, default 0
        Fixes the batches of "sgd", and a network's random starts and folds.
    batch_size : int, optional
        The rows in each step of "sgd" or "adam". For a GLM the default is a twentieth of them.
    tol : float, default 1e-8
        The distance left to the optimum, in standard errors. For "sgd" and networks it is 0.1.
    maxiter : int, optional
        By default 100 for IRLS and Newton, 2,000 for L-BFGS and 20,000 for gradient descent. For
        "sgd" it is the number of epochs, by default 200 for a GLM.
    learning_rate : float, optional
        A fixed step for gradient descent, on the mean loss with standardised columns. For "sgd"
        it is the first step, from which the later ones fall to zero.
    start_params : array or Series, optional
        Coefficients to start from, by name or in the order of the results' `params`.
    progress : bool, optional
        Show a progress bar. By default a terminal or notebook gets one after two seconds.

    Returns
    -------
    Results

    Notes
    -----
    HC0 leaves each row's squared score as it is. HC1 multiplies it by n / (n - k), for n rows and k
    coefficients. HC2 divides it by 1 - h, for a leverage h, and HC3 by the square of that. So a row
    of leverage 1 makes those two NaN. A row with a frequency weight counts as that many rows.

    With clusters, linear models give clubSandwich's numbers, and joint tests are its approximate
    Hotelling's T² (HTZ). With weights, a link, random effects or absorbed effects that cross the
    clusters, standard errors can differ from its own by a few percent. Degrees of freedom in the
    hundreds are approximate. Absorbed effects cost none within clusters, and one each if they span
    clusters. Random effects must lie within clusters, and the standard errors then hold even if
    those effects are misspecified. With few clusters, a smooth's p-value combines several tests by
    Simes's rule, so it is larger than its statistic suggests.

    Whatever the solver, a GLM's standard errors come from the expected information at the estimate.
    Those of ordinal, two-part and survival models come from the observed information. A negative
    binomial's standard errors treat its θ as known.

    IRLS and Newton's method halve a step until every mean is valid and the deviance falls. Where
    IRLS converges slowly, it finishes with Newton's steps. On many rows both start from a fit to a
    sample, so they report fewer iterations than the textbook's algorithm would. SGD runs all its
    epochs, and its convergence is then checked on all the rows. Its default learning rate is one
    that the curvature shows to be stable.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> from statsmodels.datasets import spector
    >>> fit = gb.fit("GRADE ~ GPA + PSI", spector.load_pandas().data)
    >>> fit.params.round(3).to_dict()
    {'Intercept': -11.602, 'GPA': 3.063, 'PSI': 2.338}
    """
    given = {name: value for name, value in locals().items() if value is not None}
    model_class = _choose_model(given)
    of_model = {name: value for name, value in given.items() if name in parameters(model_class)}
    of_fit = {name: value for name, value in given.items() if name in parameters(model_class.fit)}
    _refuse_unused(given.keys() - of_model.keys() - of_fit.keys(), model_class)
    return model_class(**of_model | {"formula": formula, "data": data}).fit(**of_fit)


def _choose_model(given: dict[str, Any]) -> Any:
    """Return the class that the `given` arguments call for, and put them as it takes them."""
    if "hidden" in given:  # the networks' code is slow to import, and a GLM needs none of it
        from glmnet_bridge.models.network import IteratedGLM
        from glmnet_bridge.predictors.network import hidden_sizes, is_auto

        hidden = given.pop("hidden")
        if layers := hidden if is_auto(hidden) else hidden_sizes(hidden):
            given["hidden"] = layers
            return IteratedGLM
    family = given.get("family")
    if isinstance(family, str):
        family = FAMILIES[family](None) if family in FAMILIES else None
    if not (isinstance(family, Family) and family.has_reference_class):
        return GLM
    del given["family"]
    if family.chosen_reference is not None:
        if "reference" in given:
            raise ValueError("Give reference= in one place: to fit(), or to the family.")
        given["reference"] = family.chosen_reference
    return Multinomial


def _refuse_unused(unused: set[str], model_class: type) -> None:
    if not unused:
        return
    subjects = {GLM: "A fit without hidden=", Multinomial: "A multinomial fit"}
    subject = subjects.get(model_class, "A fit with hidden=")
    if model_class is GLM and "reference" in unused:
        subject = "A fit that is not multinomial"
        unused = {"reference"}
    reasons = filter(None, (why_not_taken(name, model_class.__name__) for name in sorted(unused)))
    way_out = next(reasons, "Leave that out.")
    if model_class is Multinomial and unused <= {"offset", "exposure"}:
        way_out = "Added to every class, it would cancel. Leave it out, or make it a predictor."
    raise ValueError(f"{subject} would ignore {listed(sorted(unused))}. {way_out}")
