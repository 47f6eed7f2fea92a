"""Tests of a multinomial's terms, each in all classes at once."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from glmnet_bridge._typing import Indices
from glmnet_bridge.errors import ConvergenceWarning, DataError, check_choice, listed, warn
from glmnet_bridge.estimation.observations import Observations
from glmnet_bridge.estimation.softmax.fit import estimate_softmax
from glmnet_bridge.estimation.softmax.objective import class_weights
from glmnet_bridge.inference.anova import deviance_tests, type_two
from glmnet_bridge.inference.hypotheses import wald_statistic
from glmnet_bridge.inference.submodels import Submodel
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Status

if TYPE_CHECKING:
    from glmnet_bridge.models.multinomial.results import MultinomialResults


def term_tests(fit: "MultinomialResults", test: str, data: Any) -> pd.DataFrame:
    """Return type II tests, by likelihood ratio or by Wald's statistic."""
    check_choice("test", test, ("lr", "wald"))
    if not fit.converged:
        raise DataError(
            "Tests of terms need a fit that has converged. Its summary says what to do."
        )
    if test == "wald":
        if data is not None:
            raise ValueError("Wald tests would ignore data=. Leave it out.")
        if fit.aliased:
            raise DataError(f"Wald tests of terms need {listed(fit.aliased)}, aliased, removed.")
        table = type_two(fit._spec.terms, partial(_implied, fit))
    else:
        if fit.cov_type != "nonrobust":
            raise ValueError(
                "Likelihood-ratio tests would ignore this fit's robust errors. Pass test='wald'."
            )
        table = type_two(fit._spec.terms, partial(_refitted, fit._given(data)))
        if failed := table.index[table["statistic"].isna()].tolist():
            message = f"A refit for {listed(failed)} did not converge, so that result is NaN."
            warn(message, ConvergenceWarning)
    gains = table["statistic"].to_numpy(np.float64)
    return table.assign(**deviance_tests(table["df"], gains, 1.0, math.inf))


def _select(part: Observations, columns: Indices) -> Observations:
    return replace(part, design=part.design.select(columns))


def _refitted(fit: "MultinomialResults", columns: Indices) -> Submodel:
    data, found = fit._rows().data, fit._estimate
    if not len(columns):
        total = data.total(class_weights, found.classes.n_classes).sum()
        return Submodel(2 * total * math.log(found.classes.n_classes), 0)
    if len(columns) < found.basis.n_columns:
        intercept = fit._spec.intercept if columns[0] == fit._spec.intercept else None
        rows, control = data.apply(_select, columns), Control(progress=False)
        found = estimate_softmax(rows, len(columns), intercept, found.classes, control)
    return Submodel(found.deviance if found.status is Status.CONVERGED else math.nan, found.rank)


def _implied(fit: "MultinomialResults", columns: Indices) -> Submodel:
    """Stand in for a refit: the rise in deviance that the covariance implies."""
    units = np.delete(np.eye(len(fit._spec.column_names)), columns, axis=0)
    dropped = block_diag(*[units] * len(fit._others))
    rise = math.nan if dropped[:, fit._estimate.separated].any() else 0.0
    if len(dropped) and rise == 0:
        rise = wald_statistic(fit._combinations(dropped), np.zeros(len(dropped)))
    return Submodel(rise, len(columns) * len(fit._others))
