"""The distribution of each of some rows' responses: its tails, its quantiles and random draws.

A family makes one from its linear predictors, by `Family.distribution`. Every method takes and
returns a value for each row, in the units of the response.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.quantiles import TailChances, whole_counts
from glmnet_bridge.families.tweedie_density import tail_chances

_BISECTIONS = 48
_LOG_REACH = 60.0  # below its upper bound, within which a Tweedie quantile is sought


class RowDistribution(ABC):
    """A distribution for each row."""

    @abstractmethod
    def tails(self, y: Floats) -> TailChances:
        """Return P(Y < y), P(Y = y) and P(Y > y)."""

    @abstractmethod
    def quantile(self, chance: Floats | float) -> Floats:
        """Return the least y at which P(Y ≤ y) reaches `chance`."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Floats:
        """Return one random response for each row."""


@dataclass(frozen=True, eq=False)
class Continuous(RowDistribution):
    """One of SciPy's continuous distributions, `frozen` at each row's parameters."""

    frozen: Any

    def tails(self, y: Floats) -> TailChances:
        return TailChances.of_amounts(self.frozen, y)

    def quantile(self, chance: Floats | float) -> Floats:
        return self.frozen.ppf(chance)

    def draw(self, rng: np.random.Generator) -> Floats:
        return np.atleast_1d(self.frozen.rvs(random_state=rng))


@dataclass(frozen=True, eq=False)
class Counted(RowDistribution):
    """A count with one of SciPy's discrete distributions, over a `divisor` such as its trials."""

    frozen: Any
    divisor: Floats | float = 1.0

    def tails(self, y: Floats) -> TailChances:
        return TailChances.of_counts(self.frozen, whole_counts(y * self.divisor))

    def quantile(self, chance: Floats | float) -> Floats:
        return np.maximum(self.frozen.ppf(chance), 0) / self.divisor

    def draw(self, rng: np.random.Generator) -> Floats:
        return np.atleast_1d(self.frozen.rvs(random_state=rng)) / self.divisor


@dataclass(frozen=True, eq=False)
class CompoundPoisson(RowDistribution):
    """The Tweedie distribution of `tweedie_density.py`. `precision` is one over its dispersion."""

    mean: Floats
    precision: Floats
    power: float

    def tails(self, y: Floats) -> TailChances:
        return tail_chances(y, self.mean, self.precision, self.power)

    def quantile(self, chance: Floats | float) -> Floats:
        """Bisect in log y, below the bound that Cantelli's inequality gives."""
        variance = self.mean**self.power / self.precision
        high = np.log(self.mean + np.sqrt(variance * chance / (1 - chance)))
        low = high - _LOG_REACH
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_below = self.tails(np.exp(middle)).below < chance
            low = np.where(is_below, middle, low)
            high = np.where(is_below, high, middle)
        return np.where(np.exp(-self._claim_rate) >= chance, 0.0, np.exp(high))

    def draw(self, rng: np.random.Generator) -> Floats:
        claim_shape = (2 - self.power) / (self.power - 1)
        claim_scale = (self.power - 1) * self.mean ** (self.power - 1) / self.precision
        return rng.gamma(rng.poisson(self._claim_rate) * claim_shape, claim_scale)

    @property
    def _claim_rate(self) -> Floats:
        return self.precision * self.mean ** (2 - self.power) / (2 - self.power)


@dataclass(frozen=True, eq=False)
class WithZeros(RowDistribution):
    """The `base`, with the chance of each positive response times a `multiplier`.

    Zero takes whatever chance is left.
    """

    base: RowDistribution
    multiplier: Floats

    def tails(self, y: Floats) -> TailChances:
        of_base = self.base.tails(y)
        above = self.multiplier * of_base.above
        at = np.where(y == 0, 1 - above, self.multiplier * of_base.at)
        return TailChances(np.where(y == 0, 0.0, np.maximum(1 - above - at, 0)), at, above)

    def quantile(self, chance: Floats | float) -> Floats:
        zeros = np.zeros(len(self.multiplier))
        is_zero = self.tails(zeros).at >= chance
        with np.errstate(divide="ignore"):
            of_base = 1 - (1 - chance) / self.multiplier
        return np.where(is_zero, 0.0, self.base.quantile(np.where(is_zero, 0.5, of_base)))

    def draw(self, rng: np.random.Generator) -> Floats:
        return self.quantile(rng.random(len(self.multiplier)))
