"""A multinomial GLM, ready to fit."""

from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError, listed, suggestion, warn
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.robust import LEVERAGE_POWERS, resolve_cov_type
from glmnet_bridge.models.arguments import naming_unknown_arguments
from glmnet_bridge.models.class_results import refuse_offsets
from glmnet_bridge.models.multinomial.results import MultinomialOptions, MultinomialResults
from glmnet_bridge.models.positional import warn_if_order_matters
from glmnet_bridge.models.sizes import check_class_coefficients
from glmnet_bridge.models.training import read_training
from glmnet_bridge.solvers.control import Control


class Multinomial:
    """Multinomial logistic (softmax) regression of a formula and a table.

    Parameters
    ----------
    formula, data, weights, freq_weights, cluster, missing
        As for `fit`. The response holds the classes: text, a Categorical or whole numbers.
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
        data: Any,
        *,
        reference: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        cluster: Any = None,
        missing: str = "drop",
    ) -> None:
        self._training = read_training(
            formula,
            data,
            None,
            weights=weights,
            freq_weights=freq_weights,
            cluster=cluster,
            missing=missing,
        )
        spec = self._training.spec
        refuse_offsets(spec)
        check_class_coefficients(spec)
        self._reference = _reference_code(reference, spec)

    @naming_unknown_arguments
    def fit(
        self,
        method: str = "irls",
        *,
        cov_type: str | None = None,
        tol: float = Control.tol,
        maxiter: int | None = None,
        learning_rate: float | None = None,
        start_params: Any = None,
        progress: bool | None = None,
    ) -> MultinomialResults:
        """Fit the model.

        Parameters
        ----------
        method, tol, maxiter, learning_rate, progress
            As for `glmnet_bridge.fit`.
        cov_type : {"nonrobust", "HC0", "HC1"}, default "nonrobust"
        start_params : array or DataFrame, optional
            Coefficients to start from, laid out as the results' `params`.
        """
        control = Control(method, tol, maxiter, learning_rate, progress)
        cov_type = resolve_cov_type(cov_type, "cluster" in self._training.spec.arguments)
        if cov_type in LEVERAGE_POWERS:
            raise ValueError(
                f"cov_type={cov_type!r} needs one leverage for each row, which a multinomial does "
                "not have. Pass 'HC0' or 'HC1'."
            )
        start = _start_values(start_params, self._training.spec, self._reference)
        options = MultinomialOptions(control, self._reference, cov_type)
        results = MultinomialResults._fit(self._training, options, start)
        if not results.converged:  # otherwise the start has left no trace
            warn_if_order_matters("start_params", start_params, self._training.spec)
        for caution in results._cautions():
            warn(*caution)
        return results


def _reference_code(reference: Any, spec: DesignSpec) -> int:
    classes = spec.classes or ()
    if reference is None:
        return 0
    if not (pd.api.types.is_scalar(reference) and reference in classes):
        raise DataError(
            f"reference={reference!r} is not a value of {spec.response_name!r}, which has "
            f"{listed(classes)}.{suggestion(reference, classes)}"
        )
    return classes.index(reference)


def _start_values(given: Any, spec: DesignSpec, reference: int) -> Floats | None:
    if given is None:
        return None
    names = spec.column_names
    others = [each for code, each in enumerate(spec.classes or ()) if code != reference]
    shape = len(names), len(others)
    if isinstance(given, pd.DataFrame) and given.shape == shape:
        given = given.reindex(index=names, columns=others)
    values = np.asarray(given, dtype=np.float64)
    if values.shape != shape or not np.isfinite(values).all():
        raise ValueError(
            f"start_params needs finite numbers, in a row for each of {listed(names)} and a "
            f"column for each of {listed(others)}."
        )
    return np.ascontiguousarray(values.T)
