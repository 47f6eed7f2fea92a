"""The beta-binomial distribution: successes in trials whose chance varies from row to row.

A row's chance is beta, with mean μ, precision φ, and shapes a = μφ and b = (1 - μ)φ. With
R(x, k) = log Γ(x + k) - log Γ(x) - k log x, the log-probability of k successes in n trials is

    log C(n, k) + k log μ + (n - k) log(1 - μ) + R(a, k) + R(b, n - k) - R(φ, n).

Each R vanishes as φ grows, so the binomial is reached without cancellation.

Reference: Crowder (1978), Beta-binomial anova for proportions.
"""

from functools import cached_property

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families.dispersed import Dispersed
from glmnet_bridge.families.distributions import Counted, RowDistribution
from glmnet_bridge.families.laws import Derivatives, Entries, Law
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.logs import log_rising_excess, rising_excess_slopes

_MOST_TERMS = 200  # of a divergence's sum; with more trials, neighbouring counts are pooled
_REACH = 12  # standard deviations, over which that sum runs


class BetaBinomialLaw(Law):
    """A row's size is its number of trials, and its response is the share that succeed."""

    name = "beta_binomial"
    reads_sizes = True
    mean_range = (0.0, 1.0)
    support_text = "a response from 0 to 1"
    dispersion_name = "precision"
    variance_text = "the binomial's times (precision + trials) / (precision + 1)"
    simpler_name = "binomial"
    simpler_limit = (
        np.inf,
        "the successes show no overdispersion, so the precision is infinite and they are "
        "binomial. Pass family='binomial'.",
    )

    @classmethod
    def measure(cls) -> str:
        return "successes"

    @cached_property
    def _trials(self) -> Floats:
        return np.broadcast_to(np.rint(self.sizes), len(self.eta))

    def _log_chance(self, successes: Floats, mean: Floats, complement: Floats) -> Floats:
        from scipy.special import gammaln, xlogy

        trials = self._trials
        failures = trials - successes
        ways = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
        binomial = ways + xlogy(successes, mean) + xlogy(failures, complement)
        mixing = log_rising_excess(mean * self.dispersion, successes)
        mixing += log_rising_excess(complement * self.dispersion, failures)
        return binomial + mixing - log_rising_excess(self.dispersion, trials)

    def observed(self, y: Floats, with_curvature: bool) -> Derivatives:
        successes = np.rint(y * self._trials)
        failures = self._trials - successes
        value = self._log_chance(successes, self.mean, self.complement)
        value[~((self.mean > 0) & (self.complement > 0))] = np.nan

        # The derivatives of each R in the log of its first argument.
        of_a, second_of_a = rising_excess_slopes(self.mean * self.dispersion, successes)
        of_b, second_of_b = rising_excess_slopes(self.complement * self.dispersion, failures)
        of_total, second_of_total = rising_excess_slopes(self.dispersion, self._trials)
        slope = self.link.inverse_derivative(self.eta)
        rate = slope / self.mean  # of log a, in η
        complement_rate = slope / self.complement  # of -log b
        of_log_a = successes + of_a
        of_log_b = failures + of_b
        score = [rate * of_log_a - complement_rate * of_log_b, of_a + of_b - of_total]
        if not with_curvature:
            return Derivatives(value, score, {})
        of_mean = rate**2 * (of_log_a - second_of_a) + complement_rate**2 * (of_log_b - second_of_b)
        curvature = {
            (0, 0): of_mean - score[0] * self.link.log_slope_derivative(self.eta),
            (0, 1): complement_rate * second_of_b - rate * second_of_a,
            (1, 1): second_of_total - second_of_a - second_of_b,
        }
        return Derivatives(value, score, curvature)

    def expected(self) -> Entries:
        """Return an approximation from the variance, which is exact in the binomial limit."""
        trials = self._trials
        precision = self.dispersion
        log_variance_slope = precision / ((precision + 1) * (precision + trials))  # over 1 - n
        return {
            (0, 0): self.link.inverse_derivative(self.eta) ** 2 / self.variance,
            (0, 1): np.zeros(len(trials)),
            (1, 1): trials * (trials - 1) * log_variance_slope**2 / 2,
        }

    @property
    def _inflation(self) -> Floats:
        return 1 + (self._trials - 1) / (self.dispersion + 1)

    @property
    def variance(self) -> Floats:
        return self.mean * self.complement * self._inflation / self._trials

    def distribution(self) -> RowDistribution:
        from scipy import stats

        # SciPy's probabilities lose their digits at a greater precision.
        precision = np.minimum(self.dispersion, 1e7)
        shapes = self.mean * precision, self.complement * precision
        return Counted(stats.betabinom(self._trials.astype(np.int64), *shapes), self._trials)

    def kl(self, y: Floats) -> Floats:
        """Sum over the counts that are likely at the mean y. They are closest at the two ends."""
        trials = self._trials
        spread = np.sqrt(trials * y * (1 - y) * self._inflation)
        reach = np.where(spread > 0, _REACH * (spread + self._inflation), 0)
        low = np.maximum(np.floor(trials * y - reach), 0)
        width = np.minimum(np.ceil(trials * y + reach), trials) - low
        n_terms = int(min(width.max(initial=0) + 1, _MOST_TERMS))

        def start_of(term: int) -> Floats:
            pooled = np.rint((width + 1) * np.sin(np.pi / 2 * term / n_terms) ** 2)
            return low + np.where(width < n_terms, np.minimum(term, width + 1), pooled)

        total, divergence = np.zeros((2, len(y)))
        for term in range(n_terms):
            start = start_of(term)
            n_counts = start_of(term + 1) - start
            count = np.clip(start + (n_counts - 1) / 2, 0, trials)
            own = self._log_chance(count, y, 1 - y)
            is_possible = (n_counts > 0) & (own > -np.inf)
            chance = np.where(is_possible, n_counts * np.exp(own), 0.0)
            fitted = self._log_chance(count, self.mean, self.complement)
            total += chance
            divergence += np.where(is_possible, chance * (own - fitted), 0.0)
        return divergence / total

    def log_dispersion_for(self, variance: float) -> float:
        return 2.0  # a moderate overdispersion, since the variance also depends on the trials


class BetaBinomial(Dispersed):
    """Successes in trials that vary more than the binomial's. The default link is the logit.

    The response is ``successes + failures``, or a proportion with its trials as ``weights=``. Two
    trials of a row have the correlation 1 / (1 + precision), and ``dispersion=`` models the log
    precision.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> litters = {"dead": [0, 1, 7, 0, 5, 2], "alive": [9, 8, 2, 11, 3, 8]}
    >>> gb.fit("dead + alive ~ 1", litters, family="beta_binomial").params.round(2).to_dict()
    {'Intercept': -0.99, 'dispersion:Intercept': 0.54}
    """

    name = "beta_binomial"
    default_link = "logit"
    response_kind = "binomial"

    def __init__(self, link: str | Link | None = None) -> None:
        super().__init__(link)

    def objection_to(self, y: Array, sizes: Floats | None) -> str | None:
        if sizes is None or (len(y) and sizes.max() <= 1):
            return (
                "needs several trials in a row, since one cannot vary more than the binomial "
                "allows. Write the response as successes + failures, or pass family='binomial'"
            )
        counts = np.array([sizes, y * sizes])
        if not np.allclose(counts, np.rint(counts), rtol=1e-9, atol=0.01):
            return (
                "needs whole numbers of successes and of trials. For other proportions, pass "
                "family='beta' or family='quasibinomial'"
            )
        return None
