"""Accelerated failure time models, in which the log of the time to an event is η + σ ε.

The linear predictors are η and log σ. With z = (log t - η) / σ, and f and S the density and the
survivor function of ε, a row's log-likelihood is

    log f(z) - log σ - log t    if it has the event at t,
    log S(z)                    if it is censored at t,

less log S at its start if it entered late. So each is a sum of terms ψ(z), and since the slopes of
z in (η, log σ) are -(1 / σ, z), the derivatives need only ψ′ and ψ″.

To add such a family, subclass `AcceleratedFailureTime`, as `weibull.py` does, and list the class
in `lookup.py`.

Reference: Kalbfleisch and Prentice (2002), The Statistical Analysis of Failure Time Data.
"""

import copy
from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.families.distributions import Continuous, RowDistribution
from glmnet_bridge.families.laws import DISPERSION, Derivatives, weighted_terms
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.quantiles import TailChances
from glmnet_bridge.families.several import PartedFamily
from glmnet_bridge.families.wording import Section
from glmnet_bridge.likelihoods.base import Curvature, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature
from glmnet_bridge.linalg.follow_up import FollowUp
from glmnet_bridge.linalg.observations import Response


class Term(NamedTuple):
    """Some ψ(z), with -ψ′ and -ψ″. For ψ = log S, the first of those is the hazard of ε."""

    value: Floats
    fall: Floats
    curvature: Floats


class AcceleratedFailureTime(PartedFamily):
    """A distribution of times whose log has the location η and the scale σ."""

    predictors = ("mean", DISPERSION)
    default_link = "log"
    response_kind = "survival"
    mean_range = (0.0, np.inf)
    dispersion_predictor = 1
    #: That of the rows in hand, in a copy from `given_response`.
    _follow_up: FollowUp | None = None

    def __init__(self, link: str | Link | None = None) -> None:
        super().__init__(link)
        if self.link.name != "log":
            raise ValueError(f"The {self.name} family models the log of time. Leave link= out.")

    @abstractmethod
    def _log_density(self, z: Floats) -> Term: ...

    @abstractmethod
    def _log_survivor(self, z: Floats) -> Term: ...

    @abstractmethod
    def _partial_mean(self, z: Floats, scale: Floats) -> Floats:
        """Return the expectation of exp(σ ε), counting only the values of ε below z."""

    @abstractmethod
    def _frozen(self, location: Floats, scale: Floats) -> Any:
        """Return SciPy's distribution of the times."""

    def with_link(self, link: str | Link) -> Self:
        return type(self)(link)

    def scores_like(self, other: Family) -> bool:
        return isinstance(other, AcceleratedFailureTime)

    @property
    def likelihood_measure(self) -> str:
        return "censored times"

    # The rows

    def for_response(self, name: str, classes: tuple[Hashable, ...] | None) -> Self:
        if classes is not None and len(classes) > 2:
            raise DataError(
                f"The {self.name} family models one kind of event, but {name} has the causes "
                f"{listed(classes[1:])}. Pass family='cox', which gives each its own hazard."
            )
        return self

    def given_response(self, response: Response) -> Self:
        followed = copy.copy(self)
        vars(followed)["_follow_up"] = response.follow_up
        return followed

    @property
    def _rows(self) -> FollowUp:
        if self._follow_up is None:
            raise TypeError(f"The {self.name} family scores rows by their times, and has none.")
        return self._follow_up

    def objection_to(self, y: Array, sizes: Floats | None) -> str | None:
        stop = self._rows.stop
        if count := np.count_nonzero(stop <= 0):
            return (
                f"needs times above zero, but {count:,} are zero. Give those rows half the unit in "
                "which time was recorded, or pass family='cox'"
            )
        if len(stop) > 1 and not np.ptp(stop):
            return "needs times that vary, since a constant has no scale"
        return None

    def limit_sides(self, y: Array) -> Floats:
        return 1.0 * (y == 0)

    def response_sums(self, y: Array, weights: Floats | None) -> Floats:
        """Return the events, and the time at risk."""
        weights = np.ones(len(y)) if weights is None else weights
        return np.array([weights @ y, weights @ self._rows.durations])

    def starting_eta(self, totals: Totals) -> Floats:
        """Start from a constant hazard."""
        events, time_at_risk = totals.sums
        return np.array([np.log(time_at_risk / (events or 0.5)), 0.0])

    def eta_scales(self, eta: Floats) -> Floats:
        return np.column_stack([np.exp(eta[:, 1]), np.ones(len(eta))])

    def natural_units(
        self, curvatures: Callable[[], Floats], weight: float, null_deviance: float
    ) -> tuple[Floats, float]:
        """Give a unit of each output the information that log σ has, which is about the events'."""
        of_location, of_scale = curvatures()
        return np.diag([np.sqrt(of_scale / of_location), 1.0]), float(of_scale)

    @property
    def has_residual_variance(self) -> bool:
        return True

    @property
    def has_incidental_bias(self) -> bool:
        return True

    # The likelihood

    def row_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[RowCurvature]:
        with np.errstate(all="ignore"):  # a line search may try any linear predictor
            return weighted_terms(self._derivatives(y > 0, eta, kind), weights, range(2))

    def _derivatives(self, is_event: Array, eta: Floats, kind: int) -> Derivatives:
        rows = self._rows
        location, log_scale = eta.T
        scale = np.exp(log_scale)
        log_stop = np.log(rows.stop)
        z = (log_stop - location) / scale
        term = np.empty((3, len(z)))
        term[:, is_event] = self._log_density(z[is_event])
        term[:, ~is_event] = self._log_survivor(z[~is_event])
        moments = _moments(Term(*term), z)
        if rows.start is not None and len(late := np.flatnonzero(rows.start > 0)):
            z = (np.log(rows.start[late]) - location[late]) / scale[late]
            moments[:, late] -= _moments(self._log_survivor(z), z)

        value, fall, fall_z, bend, bend_z, bend_zz = moments
        value = value - is_event * (log_scale + log_stop)
        score = [fall / scale, fall_z - is_event]
        if kind == Curvature.NONE:
            return Derivatives(value, score, {})
        if kind == Curvature.OBSERVED:
            crossed = bend_z + fall
            of_scale = bend_zz + fall_z
        else:
            # Without the terms in the score, whose expectation is zero, the curvature is positive.
            # Late entry can spoil that, unless the scale's entry is raised.
            bend = np.maximum(bend, 0)
            crossed = np.where(bend > 0, bend_z, 0)
            of_scale = np.fmax(bend_zz + is_event, crossed**2 / bend)
        curvature = {(0, 0): bend / scale**2, (0, 1): crossed / scale, (1, 1): of_scale}
        return Derivatives(value, score, curvature)

    # The distribution of a time

    def mean(self, eta: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(eta[:, 0]) * self._partial_mean(np.array(np.inf), np.exp(eta[:, 1]))

    def cumulative_hazard(self, times: Floats | float, eta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return -self._log_survivor(_standardised(times, eta)).value

    def hazard_over(self, follow_up: FollowUp, eta: Floats) -> Floats:
        """Return the cumulative hazard of each row while it was followed."""
        before = 0 if follow_up.start is None else self.cumulative_hazard(follow_up.start, eta)
        return self.cumulative_hazard(follow_up.stop, eta) - before

    def restricted_mean(self, time: float, eta: Floats) -> Floats:
        """Return the mean of the time to the event, where none counts for more than `time`."""
        with np.errstate(all="ignore"):
            early = self._partial_mean(_standardised(time, eta), np.exp(eta[:, 1]))
            of_early = np.where(early > 0, np.exp(eta[:, 0]) * early, 0)
        return of_early + time * np.exp(-self.cumulative_hazard(time, eta))

    def distribution(self, eta: Floats, precision: Floats) -> RowDistribution:
        return Continuous(self._frozen(eta[:, 0], np.exp(eta[:, 1])))

    def quantile_residuals(
        self, y: Floats, eta: Floats, precision: Floats, rng: np.random.Generator
    ) -> Floats:
        """Spread a censored row over the times that are still to come."""
        hazards = self.hazard_over(self._rows, eta)
        later = np.exp(-hazards)
        return TailChances(-np.expm1(-hazards), (1 - y) * later, y * later).residuals(rng)

    # Wording

    @property
    def ratio_name(self) -> str:
        return "Time ratio"

    @property
    def dispersion_name(self) -> str:
        return "scale"

    def coefficient_sections(self, response: str, owners: Indices, odds: str) -> list[Section]:
        return [
            Section("Log of the time to the event", np.flatnonzero(owners == 0)),
            Section("Log of the scale", np.flatnonzero(owners == 1), has_ratios=False),
        ]

    def coefficient_notes(self, params: Floats) -> list[str]:
        return ["A positive coefficient means a longer time to the event, and so a lower risk."]


def _standardised(times: Floats | float, eta: Floats) -> Floats:
    return (np.log(times) - eta[:, 0]) / np.exp(eta[:, 1])


def _moments(term: Term, z: Floats) -> Floats:
    """Return ψ, -ψ′ and -ψ″, with the powers of z by which the derivatives need them."""
    value, fall, curvature = term
    return np.array([value, fall, fall * z, curvature, curvature * z, curvature * z**2])
