"""A GLM, ready to fit."""

from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import check_flag, listed, warn
from glmnet_bridge.estimation.firth import check_firth
from glmnet_bridge.families.lookup import resolve_family
from glmnet_bridge.models.glm.results import GLMOptions, GLMResults
from glmnet_bridge.models.training import read_training
from glmnet_bridge.solvers.control import Control


class GLM:
    """A generalised linear model of a formula and a table.

    Parameters
    ----------
    formula, data, family, link, weights, freq_weights, offset, exposure, event, missing
        As for `fit`.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> model = gb.GLM("y ~ x", {"y": [0, 1, 0, 1, 1], "x": [1, 2, 3, 4, 5]}, link="probit")
    >>> model.fit(method="newton").params.round(3).tolist()
    [-1.696, 0.695]
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        family: Any = "binomial",
        *,
        link: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        event: Any = None,
        missing: str = "drop",
    ) -> None:
        self.family = resolve_family(family, link)
        self._training = read_training(
            formula,
            data,
            self.family,
            weights=weights,
            freq_weights=freq_weights,
            offset=offset,
            exposure=exposure,
            event=event,
            missing=missing,
        )

    def fit(
        self,
        method: str = "irls",
        *,
        firth: bool = False,
        tol: float = Control.tol,
        maxiter: int | None = None,
        learning_rate: float | None = None,
        start_params: Any = None,
        progress: bool | None = None,
    ) -> GLMResults:
        """Fit the model.

        Parameters
        ----------
        method, firth, tol, maxiter, learning_rate, start_params, progress
            As for `glmnet_bridge.fit`.
        """
        control = Control(method, tol, maxiter, learning_rate, progress)
        if check_flag("firth", firth):
            check_firth(self.family, control)
        start = _start_values(start_params, self._training.spec.column_names)
        results = GLMResults._fit(self._training, GLMOptions(self.family, control, firth), start)
        for caution in results._cautions():
            warn(*caution)
        return results


def _start_values(given: Any, names: tuple[str, ...]) -> Floats | None:
    if given is None:
        return None
    if isinstance(given, pd.Series | dict):
        given = pd.Series(given).reindex(names) if len(given) == len(names) else ()
    values = np.asarray(given, dtype=np.float64)
    if values.shape != (len(names),) or not np.isfinite(values).all():
        raise ValueError(f"start_params needs one finite number for each of {listed(names)}.")
    return values
