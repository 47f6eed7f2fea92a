"""A GLM or a multinomial, ready to fit."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmnet_bridge import families
from glmnet_bridge._typing import Floats, Label, RowValues, TableLike
from glmnet_bridge.errors import listed
from glmnet_bridge.families.lookup import FamilyLike, LinkLike
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.options import GLMOptions, default_method
from glmnet_bridge.formula.positional import refuse_ambiguous_order
from glmnet_bridge.models.arguments import naming_unknown_arguments
from glmnet_bridge.models.building import Fitter, ModelArguments, build_model
from glmnet_bridge.models.default_covariance import with_default_covariance
from glmnet_bridge.models.glm.identification import (
    with_extreme_directions,
    with_named_references,
)
from glmnet_bridge.models.glm.mixed_options import with_mixed_options
from glmnet_bridge.models.glm.options import read_options
from glmnet_bridge.results.parts.linear import fit_coefficients
from glmnet_bridge.results.results import Results
from glmnet_bridge.solvers.control import Control, tolerance
from glmnet_bridge.supported.combinations import check_combination
from glmnet_bridge.supported.features import Feature, present

_MOST_LEVELS = 1_000_000
StartParams: TypeAlias = ArrayLike | Mapping[str, float] | pd.Series | pd.DataFrame | None


class GLM:
    """A generalised linear model of a formula and a table: perhaps additive, or mixed.

    Parameters
    ----------
    formula, data, family, link, weights, freq_weights, offset, exposure, cluster, event, missing
        As for `fit`.
    absorb, correlation, zero, hurdle, dispersion, survey_weights, survey_strata, survey_fpc, subset
        As for `fit`.
    ties
        As for `fit`.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> model = gb.GLM("y ~ x", {"y": [0, 1, 0, 1, 1], "x": [1, 2, 3, 4, 5]}, link="probit")
    >>> model.fit(method="newton").params.round(3).tolist()
    [-1.696, 0.695]
    """

    @naming_unknown_arguments
    def __init__(
        self,
        formula: str,
        data: TableLike,
        family: FamilyLike | None = None,
        *,
        link: LinkLike = None,
        weights: RowValues = None,
        freq_weights: RowValues = None,
        offset: RowValues = None,
        exposure: RowValues = None,
        cluster: RowValues = None,
        event: Label = None,
        ties: str | None = None,
        missing: str = "drop",
        absorb: str | Sequence[str] | None = None,
        zero: str | None = None,
        hurdle: str | None = None,
        correlation: str | None = None,
        dispersion: str | None = None,
        survey_weights: RowValues = None,
        survey_strata: RowValues = None,
        survey_fpc: RowValues = None,
        subset: RowValues = None,
    ) -> None:
        arguments = ModelArguments.among(locals())
        resolved = arguments.family(family, link)
        if resolved.has_reference_class:
            raise ValueError("This model has one mean. For classes, use gb.Multinomial or gb.fit.")
        fitter = Fitter({}, max_levels=_MOST_LEVELS if len(resolved.predictors) == 1 else 0)
        self._model = build_model(arguments, resolved, fitter)
        self.family = self._model.family

    @naming_unknown_arguments
    def fit(
        self,
        method: str | None = None,
        *,
        cov_type: str | None = None,
        firth: bool = False,
        tol: float | None = None,
        maxiter: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        seed: int | None = None,
        start_params: StartParams = None,
        progress: bool | None = None,
        reml: bool | None = None,
        quadrature: int | None = None,
        use_t: bool | None = None,
        bias_correction: bool | None = None,
    ) -> Results:
        """Fit the model.

        Parameters
        ----------
        method, cov_type, firth, tol, maxiter, learning_rate, start_params, progress, use_t
            As for `glmnet_bridge.fit`.
        batch_size, seed
            For "sgd", as there.
        reml, quadrature
            For random effects, as there.
        bias_correction
            For absorbed effects, as there.
        """
        method = default_method(self.family) if method is None else method
        tol = tolerance(method, tol)
        control = Control(method, tol, maxiter, learning_rate, progress, batch_size, seed)
        options = read_options(self._model, control, firth, cov_type, use_t, bias_correction)
        _check_start(self._model, start_params)
        names = self.family.coefficient_names(self._model.spec.column_names)
        start = None if start_params is None else read_params(start_params, names)
        options = with_mixed_options(options, self._model, reml, quadrature)
        return _results(self._model, options, start, start_params, cov_type is None)


class Multinomial:
    """Multinomial logistic (softmax) regression of a formula and a table.

    Parameters
    ----------
    formula, data, weights, freq_weights, cluster, missing, absorb
        As for `fit`. The response holds the classes: text, a Categorical or whole numbers.
    survey_weights, survey_strata, survey_fpc, subset
        As for `fit`.
    reference : optional
        The class against which the others' log odds are modelled. The default is the first.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> from statsmodels.datasets import anes96
    >>> fit = gb.Multinomial("PID ~ selfLR + age", anes96.load_pandas().data, reference=3).fit()
    >>> fit.params.shape
    (3, 6)
    """

    @naming_unknown_arguments
    def __init__(
        self,
        formula: str,
        data: TableLike,
        *,
        reference: Label = None,
        weights: RowValues = None,
        freq_weights: RowValues = None,
        cluster: RowValues = None,
        missing: str = "drop",
        absorb: str | Sequence[str] | None = None,
        survey_weights: RowValues = None,
        survey_strata: RowValues = None,
        survey_fpc: RowValues = None,
        subset: RowValues = None,
    ) -> None:
        arguments = ModelArguments.among(locals())
        self._model = build_model(arguments, families.Multinomial(reference=reference), Fitter({}))
        self.family = self._model.family

    @naming_unknown_arguments
    def fit(
        self,
        method: str = "irls",
        *,
        cov_type: str | None = None,
        tol: float | None = None,
        maxiter: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        seed: int | None = None,
        start_params: StartParams = None,
        progress: bool | None = None,
        quadrature: int | None = None,
        use_t: bool | None = None,
        bias_correction: bool | None = None,
    ) -> Results:
        """Fit the model.

        Parameters
        ----------
        method, tol, maxiter, learning_rate, progress, quadrature, use_t, bias_correction
            As for `glmnet_bridge.fit`.
        batch_size, seed
            For "sgd", as there.
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "CR2", "CR3"}, optional
        start_params : array or DataFrame, optional
            Coefficients to start from, laid out as the results' `params`.
        """
        tol = tolerance(method, tol)
        control = Control(method, tol, maxiter, learning_rate, progress, batch_size, seed)
        options = read_options(self._model, control, False, cov_type, use_t, bias_correction)
        _check_start(self._model, start_params)
        start = None if start_params is None else _read_by_class(start_params, self._model)
        options = with_mixed_options(options, self._model, None, quadrature)
        return _results(self._model, options, start, start_params, cov_type is None)


def _check_start(model: Model, start_params: StartParams) -> None:
    if start_params is not None:
        features = model.features | present({Feature.START: True})
        check_combination(features, model.family)


def _results(
    model: Model,
    options: GLMOptions,
    start: Floats | None,
    start_params: StartParams,
    chooses_covariance: bool,
) -> Results:
    """Fit from `start`, which is what `start_params` was read as, and give any warnings."""
    results = Results._of(model.training, fit_coefficients(model, options, start))
    if not results.converged:  # otherwise the start has left no trace
        refuse_ambiguous_order("start_params", start_params, results._spec)
    results = with_named_references(results)
    if chooses_covariance:
        results = with_default_covariance(results, model)
    return with_extreme_directions(results)._emit_warnings()


def _read_by_class(given: StartParams, model: Model) -> Floats:
    names = model.spec.column_names
    family = model.family
    others = [family.predictors[code] for code in family.free_predictors]
    shape = len(names), len(others)
    if isinstance(given, pd.DataFrame) and given.shape == shape:
        given = given.reindex(index=names, columns=others)
    values = np.asarray(given, dtype=np.float64)
    if values.shape != shape or not np.isfinite(values).all():
        raise ValueError(
            f"start_params needs finite numbers, in a row for each of {listed(names)} and a "
            f"column for each of {listed(others)}."
        )
    return values.T.ravel()


def read_params(
    given: StartParams, names: tuple[str, ...], argument: str = "start_params"
) -> Floats:
    """Return a user's coefficients, given in order or by name."""
    if isinstance(given, pd.Series | dict):
        given = pd.Series(given).reindex(names) if len(given) == len(names) else ()
    values = np.asarray(given, dtype=np.float64)
    if values.shape != (len(names),) or not np.isfinite(values).all():
        raise ValueError(f"{argument} needs one finite number for each of {listed(names)}.")
    return values
