"""Wald tests of linear constraints on coefficients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import eigh, qr, solve_triangular

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.inference.covariance.multiway import candidates
from glmnet_bridge.inference.covariance.reference import Reference
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.summary import Summary, format_count, format_number, format_pvalue
from glmnet_bridge.inference.tests.wald import (
    WALD_COLUMNS,
    critical_values,
    two_sided_pvalues,
    wald_frame,
    wald_table,
    with_df,
)
from glmnet_bridge.linalg.covariance import Covariance

_SINGULAR = 1e-12


class Combinations(NamedTuple):
    """The functions ``rows @ coefs + shift``, in whichever coordinates keep the most digits."""

    rows: Floats
    coefs: Floats
    covariance: Covariance
    shift: Floats | float = 0.0

    def estimates(self) -> Floats:
        return self.rows @ self.coefs + self.shift

    def errors(self) -> Floats:
        return np.sqrt(self.covariance.variances(self.rows))

    def adjusted_for(self, others: "Combinations", covariance: Covariance) -> "Combinations":
        """Take away these functions' regression on some others, under a given covariance."""
        scale = np.sqrt(np.abs(covariance.diagonal()))
        scale[~(scale > 0)] = 1
        # Raw powers give nearly parallel rows; an orthonormal set spans the same functions.
        axes, upper = qr((others.rows * scale).T, mode="economic")
        axes /= scale[:, None]
        pulled = covariance.times(axes)
        if not np.isfinite(pulled).all():
            return self  # there are no standard errors, as the test will report
        slopes = np.linalg.lstsq(axes.T @ pulled, (self.rows @ pulled).T, rcond=None)[0].T
        shifts = solve_triangular(upper, np.broadcast_to(others.shift, len(upper)), trans="T")
        return self._replace(rows=self.rows - slopes @ axes.T, shift=self.shift - slopes @ shifts)


def upper_tail(statistic: Array | float, df: Array | float, df_denom: float = math.inf) -> Array:
    """Return the p-value of chi-squared or, given `df_denom`, of F."""
    from scipy.special import chdtrc, fdtrc

    if df_denom == math.inf:
        return chdtrc(df, statistic)
    if df_denom > 1e10:  # F is at its limit, and the incomplete beta function may lose digits
        return chdtrc(df, df * statistic)
    return fdtrc(df, df_denom, statistic)


@dataclass(frozen=True, repr=False)
class JointTest:
    """A chi-squared test on `df` degrees of freedom or, if `df_denom` is finite, an F test.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ g", {"y": [2, 3, 6, 7, 4, 5], "g": list("aabbcc")}, family="poisson")
    >>> fit.wald_test("g[T.b] = 0, g[T.c] = 0")
    <Wald test: chi2 = 3.3597 on 2 df, p = 0.186>
    """

    name: str
    statistic: float
    df: float
    df_denom: float = math.inf

    @property
    def pvalue(self) -> float:
        """The chance of so large a statistic under the hypothesis."""
        return float(upper_tail(self.statistic, self.df, self.df_denom))

    @property
    def distribution(self) -> str:
        """The statistic's distribution under the hypothesis: "chi2" or "F"."""
        return "chi2" if self.df_denom == math.inf else "F"

    def __repr__(self) -> str:
        df = " and ".join(format_count(df) for df in (self.df, self.df_denom) if df < math.inf)
        return (
            f"<{self.name}: {self.distribution} = {format_number(self.statistic)} on {df} df, "
            f"p = {format_pvalue(self.pvalue)}>"
        )


def referred(name: str, wald: float, count: float, reference: Reference) -> JointTest:
    """Return the test of a Wald statistic of `count` contrasts."""
    if reference.df == math.inf:
        return JointTest(name, wald, count)
    if reference.df <= 0:  # too few clusters inform the contrasts
        return JointTest(name, math.nan, count, reference.df)
    return JointTest(name, wald * reference.scale / count, count, reference.df)


@dataclass(frozen=True, eq=False, repr=False)
class Contrasts:
    """Linear functions of the coefficients, each tested against a value, as `t_test` gives them.

    Attributes
    ----------
    labels : tuple of str
    effect, sd, value : array
        Each function's estimate, its standard error, and its value under the hypothesis.
    df_denom : float
        The degrees of freedom of t. Infinity is the normal distribution. Where each function
        has its own, as under clustering or random effects, this is an array.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ g", {"y": [2, 3, 6, 7, 4, 5], "g": list("aabbcc")}, family="poisson")
    >>> fit.t_test("g[T.b] = g[T.c]").tidy().iloc[0, :4].round(3).to_dict()
    {'estimate': 0.368, 'std_error': 0.434, 'statistic': 0.848, 'pvalue': 0.396}
    """

    labels: tuple[str, ...]
    effect: Floats
    sd: Floats
    value: Floats
    df_denom: Floats | float
    _scale: CoefficientScale | None = None

    @property
    def tvalue(self) -> Floats:
        """How many standard errors each estimate lies from its value under the hypothesis."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return (self.effect - self.value) / self.sd

    statistic = tvalue

    @property
    def pvalue(self) -> Floats:
        """Two-sided p-values. As in statsmodels, a single one has no dimensions."""
        return two_sided_pvalues(self.tvalue, self.df_denom).squeeze()

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Return the lower and upper limit of each function."""
        margins = self.sd * critical_values(alpha, self.df_denom)
        return self.effect[:, None] + np.outer(margins, [-1, 1])

    def tidy(self, exponentiate: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return a frame with the columns of a fit's `tidy`."""
        index = pd.Index(self.labels)
        table = wald_frame(
            index, self.effect, self.sd, alpha, self.df_denom, exponentiate, self._scale
        )
        return with_df(table.assign(statistic=self.tvalue, pvalue=self.pvalue), self.df_denom)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a frame with statsmodels' columns."""
        letter = self._letter
        names = ["coef", "std err", letter, f"P>|{letter}|", "Conf. Int. Low", "Conf. Int. Upp."]
        return self.tidy(alpha=alpha)[WALD_COLUMNS].set_axis(names, axis=1)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return a table that prints as text, and renders in a notebook."""
        table = wald_table(self.tidy(alpha=alpha), alpha, self._letter)
        note = "A function of aliased or separated coefficients has no estimate."
        notes = [note] if np.isnan(self.effect).any() else []
        return Summary("Test for Constraints", body=[table], notes=notes)

    @property
    def _letter(self) -> str:
        return "z" if np.isinf(self.df_denom).all() else "t"

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def describe(row: Floats, value: float, names: Sequence[str]) -> str:
    """Write a constraint out, as in "a - 2 * b = 0"."""
    text = "".join(
        f" {'-' if row[j] < 0 else '+'} {f'{abs(row[j]):g} * ' * bool(abs(row[j]) != 1)}{names[j]}"
        for j in np.flatnonzero(row).tolist()
    )
    return f"{text[3:] if text[1] == '+' else '-' + text[3:]} = {value:g}"


def independent_constraints(rows: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Drop the constraints that follow from the rest, and refuse any that contradict them."""
    sizes = np.abs(rows).max(axis=0)
    scaled = rows[:, sizes > 0] / sizes[sizes > 0]
    lengths = np.linalg.norm(scaled, axis=1)
    upper, order = qr(scaled.T / lengths, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(upper.diagonal()) > _SINGULAR)
    mixtures = solve_triangular(upper[:rank, :rank], upper[:rank, rank:]).T
    kept, rest = np.split((values / lengths)[order], [rank])
    if (np.abs(mixtures @ kept - rest) > 1e-9 * np.abs(kept).max()).any():
        raise FormulaError("The constraints contradict one another. Remove one of them.")
    chosen = np.sort(order[:rank])
    return rows[chosen], values[chosen]


def wald_statistic(functions: Combinations, values: Floats) -> float:
    """Return the chi-squared statistic of independent constraints.

    Under several clusterings it is the least of those that are defined. A clustering that has too
    few clusters for the constraints leaves no test.
    """
    combined, *ways = (
        _wald_statistic(functions._replace(covariance=covariance), values)
        for covariance in candidates(functions.covariance)
    )
    if any(map(math.isnan, ways or [combined])):
        raise DataError(
            "These constraints have a singular covariance, as when there are no more clusters "
            "than constraints, or few in one of several clusterings. Test fewer at once."
        )
    return float(np.nanmin([combined, *ways]))


def _wald_statistic(functions: Combinations, values: Floats) -> float:
    """Return the Wald statistic, or NaN unless the constraints' covariance is positive definite."""
    used = functions.rows.any(axis=0)
    covariance = functions.covariance.block(np.flatnonzero(used))
    if not np.isfinite(covariance).all():
        raise DataError("This fit has no standard errors to test with. Its summary says why.")
    scale = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
    # Constraints on raw powers are nearly parallel; an orthonormal set says the same.
    axes, upper = qr((functions.rows[:, used] * scale).T, mode="economic")
    axes /= scale[:, None]
    gaps = functions.coefs[used] @ axes - solve_triangular(
        upper, values - functions.shift, trans="T"
    )
    variances, turn = eigh(axes.T @ covariance @ axes)
    if variances[0] <= _SINGULAR * variances[-1]:
        return math.nan
    return float(((gaps @ turn) ** 2 / variances).sum())


def rao_scott(
    name: str, squares: float, covariance: Floats, df: float, is_wishart: bool = False
) -> JointTest:
    """Test a sum of squares of estimates whose `covariance` rests on `df` degrees of freedom.

    It matches two moments (Thomas and Rao 1987). A Wald test would invert the covariance, which
    from few clusters is near singular, and from several clusterings may be indefinite.

    Noise spreads the eigenvalues, which understates the test's degrees of freedom. If the
    covariance `is_wishart`, the sum of their squares is corrected for that (Bai and Saranadasa
    1996).
    """
    effects = np.maximum(eigh(covariance, eigvals_only=True), 0)
    if not (total := float(effects.sum())) > 0:
        return JointTest(name, math.nan, len(effects))
    count = total**2 / float(effects @ effects)
    if is_wishart and df > 1:
        concentration = df**2 / ((df - 1) * (df + 2)) * (1 / count - 1 / df)
        count = 1 / max(concentration, 1 / len(effects))
    return JointTest(name, squares / total * (count if df == math.inf else 1), count, count * df)
