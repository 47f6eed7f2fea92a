"""The smoothing parameters of curves, when the rows of a subject are correlated.

At a given correlation R, the rows' deviance rᵀR⁻¹r is a quadratic in the coefficients: exactly for
the Gaussian, and otherwise with the working weights held. The smoothing parameters minimise that
quadratic's REML criterion (`marginal/working_model.py`), and the fitters alternate this with their
estimate of R. For the Gaussian, both steps lower one restricted likelihood.

Reference: Wang (1998), Smoothing spline models with correlated random errors.
"""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.estimate import Estimate, Smoothing
from glmnet_bridge.fitting.marginal.smoothness import SmoothPenalties
from glmnet_bridge.fitting.marginal.strategy import smoothing_of
from glmnet_bridge.fitting.marginal.working_model import WorkingModel
from glmnet_bridge.fitting.terms import Terms
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.solvers.objective import Evaluation

#: After so many updates the smoothness is held, since it can cycle between two near optima.
MOST_UPDATES = 30
_ROUNDING = 1e-20  # of the first deviance


class Smoothness:
    """The latest choice. Without curves it has no parameters, and its penalty is zero.

    Attributes
    ----------
    penalty : array
        The diagonal that is added to the working coefficients' information at unit dispersion.
    """

    def __init__(self, terms: Terms, independent: Estimate, n_rows: int) -> None:
        self._has_curves = bool(terms.smooths)
        self._diagonals = independent.basis.to_working_rows(terms.roughness())
        self._log_lambda: Floats | None = None
        self._model: WorkingModel | None = None
        self._n_updates = 0
        self.n_parameters = len(self._diagonals)
        self.n_unpenalised = int(np.count_nonzero(~self._diagonals.any(axis=0)))
        self.penalty = np.zeros(len(independent.coefs))
        # A dispersion that has coefficients of its own is in the residuals already.
        is_scaled = independent.linear.n_predictors == 1
        self._df_resid = max(n_rows - self.n_unpenalised, 1.0) if is_scaled else None

    @property
    def is_held(self) -> bool:
        return not self.n_parameters or self._n_updates >= MOST_UPDATES

    def update(self, coefs: Floats, unpenalised: Evaluation) -> None:
        """Choose again, from the correlated rows' deviance and its derivatives at `coefs`."""
        if self.is_held:
            return
        self._n_updates += 1
        if self._model is None:
            least = _ROUNDING * unpenalised.deviance
            information = unpenalised.matrix.diagonal()
            penalties = SmoothPenalties.of(self._diagonals, information, self._df_resid, least)
        else:
            penalties = self._model.penalties
        self._model = WorkingModel.at(penalties, coefs, unpenalised, np.zeros(len(coefs)))
        start = penalties.first_logs if self._log_lambda is None else self._log_lambda
        self._log_lambda = self._model.minimum(start, thorough=self._n_updates <= 2)
        self.penalty = penalties.total(self._log_lambda)

    def smoothing(self, inverse: Covariance) -> Smoothing | None:
        """Describe the penalty's effect, given the inverse of the penalised information."""
        if not self._has_curves:
            return None
        extra_df = 0.0
        if self._model is not None and self._log_lambda is not None:
            extra_df = self._model.extra_df(self._log_lambda)
        return smoothing_of(self.penalty, inverse, np.empty((0, len(self.penalty))), extra_df)
