"""A GLM, ready to fit."""

from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import check_flag, listed, warn
from glmnet_bridge.estimation.firth import check_firth
from glmnet_bridge.families.lookup import resolve_family
from glmnet_bridge.inference.robust import resolve_cov_type
from glmnet_bridge.models.arguments import naming_unknown_arguments
from glmnet_bridge.models.glm.options import GLMOptions
from glmnet_bridge.models.glm.results import GLMResults
from glmnet_bridge.models.positional import warn_if_order_matters
from glmnet_bridge.models.training import read_training
from glmnet_bridge.solvers.control import Control


class GLM:
    """A generalised linear model of a formula and a table.

    Parameters
    ----------
    formula, data, family, link, weights, freq_weights, offset, exposure, cluster, event, missing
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
        data: Any,
        family: Any = "binomial",
        *,
        link: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        cluster: Any = None,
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
            cluster=cluster,
            event=event,
            missing=missing,
        )

    @naming_unknown_arguments
    def fit(
        self,
        method: str = "irls",
        *,
        cov_type: str | None = None,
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
        method, cov_type, firth, tol, maxiter, learning_rate, start_params, progress
            As for `glmnet_bridge.fit`.
        """
        control = Control(method, tol, maxiter, learning_rate, progress)
        cov_type = resolve_cov_type(cov_type, "cluster" in self._training.spec.arguments)
        if check_flag("firth", firth):
            check_firth(self.family, control)
            if cov_type != "nonrobust":
                raise ValueError(
                    "Robust errors come from residuals, which all but vanish in the rows that "
                    "firth=True is for, so would be far too small. Leave out one or the other."
                )
        names = self._training.spec.column_names
        start = None if start_params is None else read_params(start_params, names)
        options = GLMOptions(self.family, control, bool(firth), cov_type)
        results = GLMResults._fit(self._training, options, start)
        if not results.converged:  # otherwise the start has left no trace
            warn_if_order_matters("start_params", start_params, self._training.spec)
        for caution in results._cautions():
            warn(*caution)
        return results


def read_params(given: Any, names: tuple[str, ...], argument: str = "start_params") -> Floats:
    """Return a user's coefficients, given in order or by name."""
    if isinstance(given, pd.Series | dict):
        given = pd.Series(given).reindex(names) if len(given) == len(names) else ()
    values = np.asarray(given, dtype=np.float64)
    if values.shape != (len(names),) or not np.isfinite(values).all():
        raise ValueError(f"{argument} needs one finite number for each of {listed(names)}.")
    return values
