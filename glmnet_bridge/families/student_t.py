"""Student's t distribution, for measurements with outliers.

With centre μ, scale σ, ν degrees of freedom and z = (y - μ) / σ,

    log f(y) = R(ν/2, ½) - ½ log(2πσ²) - (ν + 1) log(1 + z²/ν) / 2,

where R(x, k) = log Γ(x + k) - log Γ(x) - k log x vanishes as ν grows. A row pulls on its centre as
a Gaussian row would with the weight (ν + 1) / (ν + z²), which is small for an outlier.

Reference: Lange, Little and Taylor (1989), Robust statistical modeling using the t distribution.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.dispersed import Dispersed
from glmnet_bridge.families.distributions import Continuous, RowDistribution
from glmnet_bridge.families.laws import Derivatives, Entries, Law, one_if_constant
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.logs import log_rising_excess, rising_excess_slopes, trigamma
from glmnet_bridge.families.wording import Explained

_NEARLY_NORMAL = 300.0  # degrees of freedom, from which a series gives their information
_STEP = 0.1  # of the trapezoid rule in asinh z
_GAUSSIAN = (
    "the tails are no heavier than the Gaussian's, so the degrees of freedom are infinite. Pass "
    "family='gaussian'."
)


class StudentLaw(Law):
    """Its third parameter is the degrees of freedom. A row's size divides its squared scale."""

    name = "student_t"
    reads_sizes = True
    mean_range = (-np.inf, np.inf)
    support_text = "a finite response"
    dispersion_name = "scale"
    variance_text = "scale^2 df / (df - 2)"
    third_name = "df"
    first_log_third = math.log(5.0)

    @cached_property
    def _df(self) -> Floats:
        if isinstance(self.third, np.ndarray):
            return np.exp(one_if_constant(self.third))
        return np.asarray(self.third, np.float64)

    @cached_property
    def _scale(self) -> Floats:
        return self.dispersion / np.sqrt(self.sizes)

    def _log_standard_density(self, squares: Floats | float) -> Floats:
        df = self._df
        constant = log_rising_excess(df / 2, 0.5) - math.log(2 * math.pi) / 2
        return constant - (df + 1) / 2 * np.log1p(squares / df)

    def observed(self, y: Floats, with_curvature: bool) -> Derivatives:
        df = self._df
        z = (y - self.mean) / self._scale
        z_slope = self.link.inverse_derivative(self.eta) / self._scale  # of -z, in η
        weight = (df + 1) / (df + z**2)
        share = z**2 / (df + z**2)
        value = self._log_standard_density(z**2) - np.log(self._scale)
        of_constant, second_of_constant = rising_excess_slopes(df / 2, 0.5)
        of_kernel = ((df + 1) * share - df * np.log1p(z**2 / df)) / 2
        score = [z_slope * weight * z, weight * z**2 - 1, of_constant + of_kernel]
        if not with_curvature:
            return Derivatives(value, score[: self.n_parameters], {})

        weight_slope = (1 - share) * (z**2 - 1) / (df + z**2)  # in log ν
        of_link = score[0] * self.link.log_slope_derivative(self.eta)
        second_of_kernel = of_kernel + share * ((df + 1) * share / 2 - 1)
        curvature = {
            (0, 0): z_slope**2 * weight * (1 - 2 * share) - of_link,
            (0, 1): 2 * score[0] * (1 - share),
            (1, 1): 2 * weight * z**2 * (1 - share),
            (0, 2): -z_slope * z * weight_slope,
            (1, 2): -(z**2) * weight_slope,
            (2, 2): -second_of_constant - second_of_kernel,
        }
        return Derivatives(value, score[: self.n_parameters], self._of_estimated(curvature))

    def expected(self) -> Entries:
        df = self._df
        zeros = np.zeros(len(self.eta))
        z_slope = self.link.inverse_derivative(self.eta) / self._scale
        of_df = df**2 * (trigamma(df / 2) - trigamma((df + 1) / 2)) / 4
        of_df -= df * (df + 5) / (2 * (df + 1) * (df + 3))
        entries = {
            (0, 0): z_slope**2 * (df + 1) / (df + 3),
            (0, 1): zeros,
            (1, 1): zeros + 2 * df / (df + 3),
            (0, 2): zeros,
            (1, 2): zeros - 2 * df / ((df + 1) * (df + 3)),
            (2, 2): zeros + np.where(df < _NEARLY_NORMAL, of_df, (3.5 - 13 / df) / df**2),
        }
        return self._of_estimated(entries)

    def mean_equation(self, y: Floats) -> tuple[Floats, Floats]:
        """Keep the likelihood's score, which resists outliers. Any symmetric error suits it."""
        return self.observed(y, False).score[0], self.expected()[0, 0]

    def _of_estimated(self, entries: Entries) -> Entries:
        return {pair: entry for pair, entry in entries.items() if pair[1] < self.n_parameters}

    @property
    def variance(self) -> Floats:
        with np.errstate(divide="ignore"):
            inflation = 1 / np.maximum(1 - 2 / self._df, 0)
        return np.broadcast_to(self._scale**2 * inflation, len(self.eta))

    @property
    def _spread(self) -> Floats:
        return self._scale

    def distribution(self) -> RowDistribution:
        from scipy import stats

        return Continuous(stats.t(self._df, self.mean, self._scale))

    def kl(self, y: Floats) -> Floats:
        """Integrate by the trapezoid rule in asinh z, with z and -z together."""
        df = self._df
        shift = (y - self.mean) / self._scale
        reach = min(3 + 10 / float(np.min(df)), 30.0)
        divergence = np.zeros(len(y))
        for node in np.arange(_STEP / 2, reach, _STEP).tolist():
            z = math.sinh(node)
            chance = _STEP * math.cosh(node) * np.exp(self._log_standard_density(z**2))
            for cross in (2 * z * shift, -2 * z * shift):
                divergence += chance * np.log1p((shift**2 + cross) / (df + z**2))
        return (df + 1) / 2 * divergence

    def log_dispersion_for(self, variance: float) -> float:
        return math.log(variance / 2) / 2

    @classmethod
    def explain_limits(cls, limits: Mapping[str, float]) -> Explained:
        return Explained([_GAUSSIAN], ["log_df"]) if limits.get("log_df") == np.inf else Explained()


class StudentT(Dispersed):
    """Measurements with heavy tails, whose outliers pull little. The default link is the identity.

    ``dispersion=`` models the log of the scale.

    With the scale σ and ν degrees of freedom, the variance is σ²ν / (ν - 2).

    Parameters
    ----------
    link : str, optional
    df : float, optional
        The degrees of freedom. Unless they are given, they are estimated, as ``log_df``.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> rows = {"y": [1.1, 1.9, 3.2, 3.9, 25.0, 6.1, 6.8], "x": [1, 2, 3, 4, 5, 6, 7]}
    >>> round(float(gb.fit("y ~ x", rows, family=gb.families.StudentT(df=3)).params["x"]), 2)
    0.97
    """

    name = "student_t"

    def __init__(self, link: str | Link | None = None, *, df: float | None = None) -> None:
        if isinstance(link, Real):
            raise ValueError(f"The first argument is the link. Write StudentT(df={link}).")
        if df is not None and not (isinstance(df, Real) and 0 < df < np.inf):
            raise ValueError(f"df must be a positive number, or None to estimate it; got {df!r}.")
        self.df = None if df is None else float(df)
        super().__init__(link, self.df)

    def constructor_arguments(self) -> dict[str, Any]:
        return {"df": self.df}

    def coefficient_notes(self, params: Floats) -> list[str]:
        notes = super().coefficient_notes(params)
        if self.df is None and np.isfinite(params[-1]):
            notes.append(f"The degrees of freedom are df = exp(log_df) = {np.exp(params[-1]):.4g}.")
        return notes
