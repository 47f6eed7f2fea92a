"""The entry point for elastic-net paths."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Number

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Label, RowValues, TableLike
from glmnet_bridge.errors import DataError, FormulaError, check_count, check_flag
from glmnet_bridge.families import Family
from glmnet_bridge.families.lookup import FamilyLike, LinkLike
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.path.options import (
    ByCoefficient,
    ByName,
    PathOptions,
    fraction,
    number,
    read_lambdas,
)
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.models.arguments import naming_unknown_arguments
from glmnet_bridge.models.building import Fitter, ModelArguments, build_model
from glmnet_bridge.models.path.results import PathResults
from glmnet_bridge.supported.features import Feature

MAX_COLUMNS = 200_000
_MOST_LAMBDAS = 10_000
_WIDEST_GROUP = 3000  # making a term orthonormal takes time in the cube of its width
_FITTER = Fitter({Feature.ELASTIC_NET: "fit_path"}, MAX_COLUMNS, max_coefficients=10_000_000)


@naming_unknown_arguments
def fit_path(
    formula: str,
    data: TableLike,
    *,
    family: FamilyLike | None = None,
    link: LinkLike = None,
    l1_ratio: float = 1.0,
    by_term: bool = False,
    lambdas: ArrayLike | None = None,
    n_lambdas: int | None = None,
    lambda_min_ratio: float | None = None,
    penalty_factor: ByCoefficient = None,
    lower_limits: ByCoefficient = None,
    upper_limits: ByCoefficient = None,
    standardize: bool = True,
    folds: int | RowValues = None,
    groups: RowValues = None,
    seed: int | None = None,
    weights: RowValues = None,
    freq_weights: RowValues = None,
    offset: RowValues = None,
    exposure: RowValues = None,
    event: Label = None,
    ties: str | None = None,
    missing: str = "drop",
    zero: str | None = None,
    hurdle: str | None = None,
    dispersion: str | None = None,
    subset: RowValues = None,
    tol: float = 1e-10,
    maxiter: int = 100,
    progress: bool | None = None,
) -> PathResults:
    """Fit the lasso, ridge or elastic net along a path of penalties, as R's glmnet does.

    At each lambda this minimises half the mean deviance plus
    ``lambda * sum(l1_ratio * abs(b) + (1 - l1_ratio) * b**2 / 2)``, where ``b`` holds the
    coefficients of the standardised columns. The intercept is not penalised.

    With `by_term`, a term of k degrees of freedom has the penalty of Simon and Tibshirani (2012),
    ``lambda * (l1_ratio * sqrt(k) * s + (1 - l1_ratio) * s**2 / 2)``, where ``s`` is the standard
    deviation of its contribution to the linear predictor. An interaction is penalised for what it
    adds to its main effects, which have coefficients too once it enters. A multinomial's term
    enters for all the classes together.

    Under some links, such as the cauchit, the deviance is not convex, and the path follows a local
    optimum.

    In cross-validation, a level that a fold's training rows lack gets a coefficient of zero, or
    with `by_term` an average effect. With `freq_weights`, the copies of a row can fall in different
    folds, unless groups or labels keep them together. `compare` keeps those together too, but a
    saved model remembers them only if they were given as a column's name.

    Parameters
    ----------
    formula, data, family, link, weights, freq_weights, offset, exposure, event, missing, subset
        As for `fit`.
    zero, hurdle, dispersion : str, optional
        As for `fit`. Their terms are penalised too.
    ties : str, optional
        As for `fit`.
    l1_ratio : float, default 1
        1 is the lasso and 0 is ridge regression. glmnet calls it alpha.
    by_term : bool, default False
        If True, fit the group lasso, in which a factor, a spline or an interaction enters or leaves
        whole. The fit then does not depend on a term's reference level, contrast or basis.
    lambdas : number or list of numbers, optional
        They are fitted, and reported, from the largest down. By default they fall geometrically
        from where the first coefficient enters, and end early if the fit levels off.
    n_lambdas : int, default 100
        The most lambdas in the default sequence.
    lambda_min_ratio : float, optional
        The ratio of its last lambda to its first: 0.0001, or 0.01 with more columns than rows.
    penalty_factor : dict or list, optional
        Multiplies the penalty of terms or coefficients by name, or of each coefficient but the
        intercept in the order of `params`. 0 leaves one unpenalised, and infinity leaves it out.
        The factors are rescaled to a mean of 1.
    lower_limits, upper_limits : number, dict or list, optional
        Bounds on coefficients, on their original scale. They must allow zero. Like
        ``standardize=False``, they depend on the coding, so are refused with `by_term`.
    standardize : bool, default True
        If False, penalise the coefficients in the columns' own units.
    folds : int, column name, array or Series, optional
        Cross-validate in this many folds, or in the folds that these labels give the rows.
    groups : column name, array or Series, optional
        With a number of folds, keep the rows of each group in one fold.
    seed : int, default 0
        Fixes the assignment of rows or groups to folds.
    tol : float, default 1e-10
        Stop at each lambda when a Newton step would lower the objective by less than this share.
    maxiter : int, default 100
        The most Newton steps at each lambda.
    progress : bool, optional
        Show a progress bar. By default a terminal or notebook gets one after two seconds.

    Returns
    -------
    PathResults

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> from statsmodels.datasets import spector
    >>> path = gb.fit_path("GRADE ~ GPA + TUCE + PSI", spector.load_pandas().data)
    >>> path.at(0.15).params.round(2).to_dict()
    {'Intercept': -3.42, 'GPA': 0.82, 'TUCE': 0.0, 'PSI': 0.42}
    """
    arguments = ModelArguments.among(locals())
    resolved = arguments.family(family, link)
    if not 0 <= number("l1_ratio", l1_ratio) <= 1:
        raise ValueError(f"l1_ratio must be from 0 (ridge) to 1 (lasso); got {l1_ratio!r}.")
    sequence = _sequence(lambdas, n_lambdas, lambda_min_ratio)
    labelled = not (folds is None or isinstance(folds, Number))
    if (folds is None or labelled) and (groups is not None or seed is not None):
        unused = "groups" if groups is not None else "seed"
        raise ValueError(f"{unused}= would be ignored: it needs a number of folds, as in folds=10.")
    if labelled:
        model = _build(arguments, resolved, "folds", folds)
    else:
        model = _build(arguments, resolved, "groups", groups)
    training = model.training
    _check_has_path(training)
    spec = training.spec
    options = PathOptions(
        model.family,
        float(l1_ratio),
        *sequence,
        ByName.read("penalty_factor", penalty_factor, 1.0, spec).require(
            0, np.inf, "penalty_factor cannot be negative"
        ),
        ByName.read("lower_limits", lower_limits, -np.inf, spec).require(
            -np.inf, 0, "A path starts from zero, so lower_limits cannot be above it"
        ),
        ByName.read("upper_limits", upper_limits, np.inf, spec).require(
            0, np.inf, "A path starts from zero, so upper_limits cannot be below it"
        ),
        check_flag("standardize", standardize),
        None if folds is None or labelled else check_count("folds", folds, least=2),
        0 if seed is None else check_count("seed", seed, least=0),
        fraction("tol", tol),
        check_count("maxiter", maxiter),
        check_flag("by_term", by_term),
    )
    if by_term:
        _check_suits_groups(spec, options)
    if labelled:
        options = replace(options, n_folds=_count_labels(training))
    _check_something_is_penalised(training, options)
    return PathResults._fit(model, options, progress)._emit_warnings()


def _sequence(
    lambdas: ArrayLike | None, n_lambdas: int | None, ratio: float | None
) -> tuple[tuple[float, ...] | None, int, float | None]:
    if lambdas is not None and not (n_lambdas is None and ratio is None):
        raise ValueError("With lambdas given, n_lambdas and lambda_min_ratio would be ignored.")
    given = None if lambdas is None else read_lambdas(lambdas)
    count = (
        len(given) if given else 100 if n_lambdas is None else check_count("n_lambdas", n_lambdas)
    )
    if count > _MOST_LAMBDAS:
        raise ValueError(f"A path can have at most {_MOST_LAMBDAS:,} lambdas; got {count:,}.")
    return given, count, None if ratio is None else fraction("lambda_min_ratio", ratio)


def _build(arguments: ModelArguments, family: Family, argument: str, labels: RowValues) -> Model:
    """Build the model. The `labels` travel as clusters, and so follow their rows into refits."""
    if labels is not None:
        arguments = replace(arguments, rows=arguments.rows | {"cluster": labels})
    try:
        with _collector_paused():
            model = build_model(arguments, family, _FITTER)
    except DataError as error:
        if labels is None or not str(error).startswith("cluster"):
            raise
        raise DataError(str(error).replace("cluster", argument, 1)) from None
    frame = model.training.frame
    if frame.other_clusters is not None:
        raise DataError(f"{argument}= takes one column, or one label for each row.")
    if labels is None or isinstance(labels, str):
        return model
    # Only cross-validation uses them, so other rows must not be asked for labels of their own.
    kept = {name: column for name, column in model.spec.arguments.items() if name != "cluster"}
    frame = replace(frame, spec=replace(model.spec, arguments=kept))
    return replace(model, training=Training.of(frame))


def _check_has_path(training: Training) -> None:
    if not training.spec.slopes.any():
        raise FormulaError(
            f"{training.spec.formula!r} has no term to penalise. Add one, or use gb.fit."
        )
    frame = training.frame
    if frame.offset is None and training.spec.intercept is not None and np.ptp(frame.y) == 0:
        name = training.spec.response_name
        raise DataError(f"{name!r} is the same in every row used, so there is nothing to fit.")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Thousands of terms make many small objects, and scanning them would double the time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


def _check_suits_groups(spec: DesignSpec, options: PathOptions) -> None:
    """Refuse arguments that speak of single coefficients, since those depend on a term's coding."""
    limits = np.r_[options.lower_limits.values(spec), options.upper_limits.values(spec)]
    if np.isfinite(limits).any():
        raise ValueError(
            "by_term=True moves a term's coefficients together, so cannot hold each within limits. "
            "Leave out lower_limits and upper_limits, or else by_term."
        )
    if not options.standardize:
        raise ValueError(
            "by_term=True penalises a term's effect on the linear predictor, whatever its units, "
            "so would ignore standardize=False. To weight the terms, pass penalty_factor."
        )
    factors = options.penalty_factor.values(spec)
    for name, term in spec.terms.items():
        if len(term.positions) > 1 and len(set(factors[term.positions])) > 1:
            raise ValueError(
                f"With by_term=True all the coefficients of {name!r} share one penalty_factor. "
                f"Give it by term, as in {{{name!r}: 2}}."
            )
        if len(term.positions) > _WIDEST_GROUP:
            raise DataError(
                f"{name!r} has {len(term.positions):,} coefficients, and by_term=True allows a "
                f"term {_WIDEST_GROUP:,}. Merge rare levels, or leave out by_term."
            )


def _count_labels(training: Training) -> int:
    assert training.frame.cluster is not None
    if (count := int(training.frame.cluster.max()) + 1) < 2:
        raise DataError("folds= gives every row the same label. It needs at least two.")
    return count


def _check_something_is_penalised(training: Training, options: PathOptions) -> None:
    spec = training.spec
    factors = options.penalty_factor.values(spec)[spec.slopes]
    if not np.any((factors > 0) & np.isfinite(factors)):
        raise ValueError("penalty_factor leaves no term penalised. For that model, use gb.fit.")
