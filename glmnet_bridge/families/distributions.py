"""The distribution of each of some rows' responses: its tails, its quantiles and random draws.

A family makes one from its linear predictors, by `Family.distribution`. Every method takes and
returns a value for each row, in the units of the response.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families.inversion import amount_quantiles
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.quantiles import TailChances, whole_counts
from glmnet_bridge.families.tweedie_density import tail_chances


class RowDistribution(ABC):
    """A distribution for each row."""

    @property
    def divisor(self) -> Floats | float | None:
        """What makes a response a whole number when it multiplies it, or None for amounts."""
        return None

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
    """A count with one of SciPy's discrete distributions, over a `size` such as its trials."""

    frozen: Any
    size: Floats | float = 1.0

    @property
    def divisor(self) -> Floats | float:
        return self.size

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
        from scipy.special import ndtri

        def tails(y: Floats, rows: Indices) -> TailChances:
            return tail_chances(y, self.mean[rows], self.precision[rows], self.power)

        scores = np.broadcast_to(ndtri(chance), len(self.mean))
        return amount_quantiles(tails, scores, self.mean, Link("log"))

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

    @property
    def divisor(self) -> Floats | float | None:
        return self.base.divisor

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


@dataclass(frozen=True, eq=False)
class Categorical(RowDistribution):
    """The code of a class, given each row's `probabilities` of them all."""

    probabilities: Floats

    @property
    def divisor(self) -> float:
        return 1.0

    def tails(self, y: Floats) -> TailChances:
        codes = np.arange(self.probabilities.shape[1])
        sides = (codes < y[:, None], codes == y[:, None], codes > y[:, None])
        return TailChances._make(np.sum(self.probabilities * side, axis=1) for side in sides)

    def quantile(self, chance: Floats | float) -> Floats:
        cumulative = np.cumsum(self.probabilities[:, :-1], axis=1)
        return np.sum(cumulative < np.reshape(chance, (-1, 1)), axis=1, dtype=np.float64)

    def draw(self, rng: np.random.Generator) -> Floats:
        return self.quantile(rng.random(len(self.probabilities)))
