"""How far each observation moves a GLM fit, and how much its terms overlap.

With hᵢ the leverage, rᵢ and dᵢ the Pearson and deviance residuals, φ the dispersion, p the degrees
of freedom, and sᵢ² the mean deviance without observation i,

    Cook's distance = rᵢ² hᵢ / (φ p (1 - hᵢ)²),    DFFITS = dᵢ √hᵢ / (sᵢ (1 - hᵢ)).

References: Williams (1987), Generalized linear model diagnostics using the deviance and single case
deletions; Fox and Monette (1992), Generalized collinearity diagnostics.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import qr, solve_triangular

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula import Term
from glmnet_bridge.inference import goodness
from glmnet_bridge.inference.covariance.leverage import glm_leverages, score_and_weight
from glmnet_bridge.inference.covariance.robust import FULL_LEVERAGE
from glmnet_bridge.inference.tests.hypotheses import upper_tail
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import row_chunks

_MOST_ENTRIES = 2**28


@dataclass(frozen=True, eq=False, repr=False)
class Influence:
    """The effect of leaving out each observation, to one step, as R's influence.measures gives it.

    A row with a frequency loses one of its copies. Separated rows are NaN. The measures use the
    model's own covariance, whatever its `cov_type`.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [1, 3, 2, 9], "x": [0, 1, 2, 3]}, family="gaussian")
    >>> fit.get_influence().summary_frame()[["hat_diag", "cooks_d"]].round(2).T
                 0     1     2     3
    hat_diag  0.70  0.30  0.30  0.70
    cooks_d   0.31  0.01  0.42  2.05
    """

    _rows: Observations
    _index: pd.Index
    _names: tuple[str, ...]
    _family: Family
    _estimate: Estimate
    _scale: float
    _df_resid: float

    @property
    def hat_matrix_diag(self) -> Floats:
        """The leverages."""
        return self._leverages.copy()

    @property
    def cooks_distance(self) -> tuple[Floats, Floats]:
        """Cook's distances and, as in statsmodels, their places in the F distribution's tail."""
        distances = self._cooks_distances
        return distances, upper_tail(distances, self._estimate.edf, self._df_resid)

    @property
    def resid_studentized(self) -> Floats:
        """Pearson residuals scaled to unit variance."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._residuals("pearson") / np.sqrt(self._scale * self._one_less_leverage)

    @property
    def dfbetas(self) -> Floats:
        """How far each observation moves each coefficient, in standard errors."""
        rows = self._rows
        estimate = self._estimate
        if rows.n_rows * len(self._names) > _MOST_ENTRIES:
            raise DataError(
                f"A value for each of {rows.n_rows:,} rows and {len(self._names):,} coefficients "
                f"is too many: the limit is {_MOST_ENTRIES:,}. Use summary_frame(dfbetas=False)."
            )
        inverse = estimate.inverse_information
        design = rows.design.rebased(estimate.basis)
        sensitivities = estimate.basis.to_original(inverse.dense()).T / estimate.errors(inverse)
        sensitivities = sensitivities[
            :, : len(self._names)
        ]  # a smooth's coefficients mean nothing one by one
        weights = score_and_weight(rows, self._family, estimate)[1] / rows.frequencies_or_ones()
        slopes = np.sign(self._family.link.inverse_derivative(self._eta))
        sizes = slopes * np.sqrt(weights) * self._deletion_residuals
        out = np.empty((rows.n_rows, len(self._names)))
        for at in row_chunks(rows.n_rows):
            out[at] = design.to_dense(at) @ sensitivities * sizes[at, None]
        return out

    def summary_frame(self, dfbetas: bool = True) -> pd.DataFrame:
        """Return a row for each row used.

        The columns are a ``dfb_`` for each coefficient (unless `dfbetas` is false), `cooks_d`,
        `standard_resid`, `hat_diag`, `student_resid` and `dffits`.
        """
        deviance = self._residuals("deviance")
        pearson = self._residuals("pearson")
        student = np.sign(deviance) * np.sqrt(
            deviance**2 + pearson**2 * (1 / self._one_less_leverage - 1)
        )
        columns = {
            "cooks_d": self._cooks_distances,
            "standard_resid": self.resid_studentized,
            "hat_diag": self.hat_matrix_diag,
            "student_resid": student / self._sigmas if self._family.estimates_scale else student,
            "dffits": self._deletion_residuals * np.sqrt(self._leverages),
        }
        if dfbetas:
            names = [f"dfb_{name}" for name in self._names]
            columns = dict(zip(names, self.dfbetas.T, strict=True)) | columns
        return pd.DataFrame(columns, self._index.view())

    def __repr__(self) -> str:
        return f"<Influence of {len(self._index):,} rows; see summary_frame()>"

    @cached_property
    def _eta(self) -> Floats:
        return self._estimate.linear_predictor(self._rows.design, self._rows.offset)

    @cached_property
    def _leverages(self) -> Floats:
        _, weight = score_and_weight(self._rows, self._family, self._estimate)
        leverages = glm_leverages(self._rows, self._estimate, weight)
        return np.where(np.isinf(self._eta), np.nan, np.clip(leverages, 0, 1))

    @property
    def _cooks_distances(self) -> Floats:
        return (
            self.resid_studentized**2
            * self._leverages
            / self._one_less_leverage
            / self._estimate.edf
        )

    @property
    def _one_less_leverage(self) -> Floats:
        return np.where(self._leverages > FULL_LEVERAGE, np.nan, 1 - self._leverages)

    @cached_property
    def _sigmas(self) -> Floats:
        """The root mean deviance without each observation."""
        left = self._estimate.deviance - self._residuals("deviance") ** 2 / self._one_less_leverage
        return np.sqrt(
            np.where((left > 0) & (self._df_resid > 1), left, np.nan) / (self._df_resid - 1)
        )

    @property
    def _deletion_residuals(self) -> Floats:
        return self._residuals("deviance") / (self._one_less_leverage * self._sigmas)

    def _residuals(self, kind: str) -> Floats:
        return goodness.residuals(self._rows, self._family, self._eta, kind)


def inflation_factors(estimate: Estimate, terms: Mapping[str, Term]) -> pd.DataFrame:
    """Return Fox and Monette's generalised VIF of each term, for a fit of full rank.

    It is the determinant of the term's covariance, times that of its information.
    """
    skip = int(estimate.basis.intercept is not None)
    inverse = estimate.inverse_information.dense()
    to_params = estimate.basis.to_original(np.eye(len(estimate.coefs)))[skip:, skip:]
    root = np.linalg.cholesky(inverse[skip:, skip:])
    of_covariance = (to_params @ root).T
    of_information = np.linalg.solve(root, solve_triangular(to_params, np.eye(len(root))))

    def factor(positions: range) -> float:
        at = np.array(positions, np.int64) - skip
        # The determinant of AᵀA is the squared product of the diagonal of A's QR factor.
        covariance_pivots = qr(of_covariance[:, at], mode="r")[0].diagonal()
        information_pivots = qr(of_information[:, at], mode="r")[0].diagonal()
        return float(np.prod((covariance_pivots * information_pivots) ** 2))

    rows = {
        name: (factor(term.positions), len(term.positions))
        for name, term in terms.items()
        if term.factors and term.positions
    }
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), ["gvif", "df"])
    return table.assign(se_factor=table["gvif"] ** (0.5 / table["df"]))
