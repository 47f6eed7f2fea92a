"""Cox's (1972) partial likelihood: at each event, which of the rows at risk was it?

Row i has the weight wᵢ and the risk rᵢ = wᵢ exp(ηᵢ). At an event time, let S be the sum of r over
the risk set, T its sum over the tied events, and m their total weight. At a step of that time (see
`linalg/ties.py`) the fraction f of the tied rows has left, and so row i is the next with the chance

    πᵢ = rᵢ / (S - fT),    times 1 - f if it is one of them.

Each step stands for a part c of m. With δᵢ = 1 for an event, and with sums over all the steps,

    log L = Σ wᵢδᵢηᵢ - Σ c log(S - fT),    u = wδ - e,    e = Σ cπ,    W = diag(e) - Σ cππᵀ.

So eᵢ is the row's expected number of events, and uᵢ its weighted martingale residual. With x̄ = Xᵀπ,

    XᵀWX = Xᵀ diag(e) X - Σ c x̄x̄ᵀ.

The first term is an ordinary weighted Gram matrix. The second needs only Sₓ and Tₓ, the sums of rx
that match S and T, since x̄ = (Sₓ - fTₓ) / (S - fT). To avoid overflow, each time's sums are divided
by exp(shift), as in `linalg/risk_sets.py`.

With competing causes, each has a linear predictor and such a likelihood, in which the other causes
censor. The likelihoods multiply (Prentice and others 1978), so W has no terms between causes.

Reference: Therneau and Grambsch (2000), Modeling Survival Data, chapter 3.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, Likelihood, RowTerms
from glmnet_bridge.likelihoods.curvature import EntryCurvature, RowCurvature, as_matrices
from glmnet_bridge.linalg.bins import Bins, Table, binned, binned_design, columns_of, from_bins
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.grouped import GroupSums
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Response

Ties: TypeAlias = Literal["efron", "breslow"]
_BATCH_ENTRIES = 2**22  # of the dense columns that are formed at one time


class PartialLikelihood(Likelihood):
    """The rows' `follow_up`, with a linear predictor for each cause."""

    is_relative = True

    def __init__(self, ties: Ties) -> None:
        self.ties = ties

    def by_cause(self, eta: Floats, response: Response) -> list[CoxTerms]:
        """Evaluate each cause's likelihood, at finite linear predictors."""
        columns = np.atleast_2d(np.asarray(eta, np.float64).T)
        return [CoxTerms(own, response, cause, self.ties) for cause, own in enumerate(columns, 1)]

    def evaluate(
        self, eta: Floats, response: Response, kind: Curvature = Curvature.EXPECTED
    ) -> RowTerms[JointCurvature]:
        is_feasible = np.isfinite(eta).all()
        causes = self.by_cause(eta if is_feasible else np.zeros(eta.shape), response)
        deviance = sum((terms.deviances for terms in causes[1:]), causes[0].deviances)
        if not is_feasible:
            deviance = np.full(len(eta), np.inf)
        if eta.ndim == 1:
            return RowTerms(deviance, causes[0].score, causes[0])
        score = np.column_stack([terms.score for terms in causes])
        return RowTerms(deviance, score, _OfCauses(causes))

    def chunks(self, response: Response, wanted: list[slice]) -> list[slice]:
        """Leave the rows whole, since risk sets overlap."""
        return [slice(0, len(response.y))]

    def baseline_groups(self, response: Response) -> Indices:
        assert response.follow_up is not None
        return response.follow_up.risk_sets().linked_rows

    def saturated(self, response: Response) -> float:
        assert response.follow_up is not None
        n_causes = response.follow_up.event.max(initial=1)
        causes = self.by_cause(np.zeros((len(response.y), n_causes)), response)
        return sum(terms.saturated for terms in causes)

    def trace_gradient(
        self, eta: Floats, response: Response, design: Design, covariance: Floats
    ) -> Floats:
        gradients = []
        for at, terms in enumerate(self.by_cause(eta, response)):
            own = slice(at * design.n_columns, (at + 1) * design.n_columns)
            gradients.append(terms.trace_gradient(design, covariance[own, own]))
        return np.column_stack(gradients).reshape(eta.shape)


class _Sums(NamedTuple):
    """Values for each event time that go with its whole risk set, and with its tied events."""

    at_risk: Floats
    tied: Floats


class CoxTerms(JointCurvature):
    """The partial likelihood of one cause at some η, and its curvature W.

    Attributes
    ----------
    sums : RiskSums
        The matrix of `linalg/risk_sets.py`, whose products give sums over the risk sets.
    hazards : array
        The cumulative hazard's jump at each event time, for a row whose η is that time's shift.
    observed, expected, score : array
        wδ, e and u.
    """

    def __init__(self, eta: Floats, response: Response, cause: int, ties: Ties) -> None:
        assert response.follow_up is not None
        self._eta = eta
        self._weights = response.weights
        self._sets = sets = response.follow_up.risk_sets(cause)
        self.sums = sets.weighted(eta, response.weights)
        self._steps = steps = sets.steps(ties == "efron", _copies(response))
        self._n_times = len(sets.times)

        self.observed = sets.is_event if self._weights is None else self._weights * sets.is_event
        self._event_totals = sets.of_tied(
            None if self._weights is None else self._weights[sets.events]
        )
        denominators = self.sums.at_risk()
        if not steps.are_single:
            tied_risks = binned([self.sums.events], self._n_times)
            denominators = steps.repeat(denominators) - steps.fractions * steps.repeat(tied_risks)
        denominators[denominators <= 0] = 1  # only weightless rows are at risk there
        self._inverses = 1 / denominators

        self.hazards, self._tied_hazards = self._over_steps(self._inverses)
        self.expected = self._to_rows(_Sums(self.hazards, self._tied_hazards))
        self.score = self.observed - self.expected

    @cached_property
    def deviances(self) -> Floats:
        """Each row's share of the deviance, which is twice `saturated` less twice log L.

        It includes -2u, which adds up to zero, so that a row is charged for its part in the others'
        risk sets. The rows' shares are then nearly independent.
        """
        if not self._n_times:
            return np.zeros(len(self._eta))
        times = self._sets.final_times
        log_ratios = self._saturated_log_denominators + self._steps.means(np.log(self._inverses))
        log_chances = self._eta - self.sums.shifts.take(times)
        log_chances += log_ratios.take(times)
        return -2 * (self.observed * log_chances + self.score)

    @property
    def saturated(self) -> float:
        """The log-likelihood at a deviance of zero."""
        return -float(self._event_totals @ self._saturated_log_denominators)

    @property
    def _saturated_log_denominators(self) -> Floats:
        """The mean of log(S - fT) at each time, if only its events had any risk, and all alike."""
        totals = np.where(self._event_totals > 0, self._event_totals, 1.0)
        return np.log(totals) + self._steps.mean_log_remaining

    # The curvature

    def times(self, values: Floats) -> Floats:
        """Return W times a vector, or times each column of a matrix."""
        return (self.expected * values.T).T - self.summed_means(values)

    def gram(self, design: Design) -> DenseInformation:
        """Return XᵀWX = Xᵀ diag(e) X - Σ c x̄x̄ᵀ, with the second term a few columns at a time."""
        by_bin = self._binned(design)
        of_means = np.empty((design.n_columns, design.n_columns))
        for at in _batches(design.n_columns, self._n_bins):
            sums = self._from_bins(columns_of(by_bin, at))
            of_means[:, at] = by_bin.T @ self._to_bins(self._weighted_means(sums))
        return DenseInformation(design.sandwich(self.expected) - (of_means + of_means.T) / 2)

    def by_row(self) -> RowCurvature:
        """Return the diagonal of W, which is e - Σ cπ² and needs the sums of the squared risks."""
        without_f, with_f, with_f_squared = self._squared_inverses
        squared_weights = None if self._weights is None else self._weights**2
        squares = self._sets.weighted(2 * self._eta, squared_weights)
        change_of_shift = np.exp(squares.shifts - 2 * self.sums.shifts)
        squared_chances = squares.over_follow_up(without_f * change_of_shift)
        # At its own event, a row's π² has the factor (1 - f)² = 1 - 2f + f².
        times, risks = self.sums.events
        squared_chances += from_bins([Bins(times, risks**2)], with_f_squared - 2 * with_f)
        return as_matrices(np.maximum(self.expected - squared_chances, 0))

    def trace_gradient(self, design: Design, covariance: Floats) -> Floats:
        """Return ∂tr(V XᵀWX)/∂η, for a fixed `covariance` V.

        A step's share of the trace is c Σ πᵢdᵢ, with dᵢ = (xᵢ - x̄)ᵀV(xᵢ - x̄). That is least at x̄,
        so only π's own change counts. With qᵢ = xᵢᵀVxᵢ, the gradient is then

            Σ cπᵢ (dᵢ - Σ πⱼdⱼ) = (Wq)ᵢ - 2 xᵢᵀ Σ cπᵢVx̄ + 2 Σ cπᵢ x̄ᵀVx̄.
        """
        by_bin = self._binned(design)
        rows = GroupSums.of_rows(design).matrix().tocsc()
        with_rows = np.zeros(design.n_rows)  # xᵢᵀ Σ cπᵢVx̄
        forms = np.zeros((3, self._n_times))  # SₓᵀVSₓ, SₓᵀVTₓ and TₓᵀVTₓ
        for at in _batches(design.n_columns, max(self._n_bins, design.n_rows)):
            sums = self._from_bins(columns_of(by_bin, at))
            v_sums = self._from_bins(by_bin @ covariance[:, at])  # VSₓ and VTₓ
            v_means = self._to_rows(self._weighted_means(v_sums))  # Σ cπᵢVx̄
            with_rows += rows[:, at].multiply(v_means).sum(axis=1)
            forms[0] += np.einsum("kj,kj->k", sums.at_risk, v_sums.at_risk)
            forms[1] += np.einsum("kj,kj->k", sums.at_risk, v_sums.tied)
            forms[2] += np.einsum("kj,kj->k", sums.tied, v_sums.tied)
        whole, mixed, tied = map(self._steps.repeat, forms)
        fractions = self._steps.fractions
        # x̄ᵀVx̄ at each step, and then Σ cπᵢ x̄ᵀVx̄ for each row.
        mean_forms = (whole - 2 * fractions * mixed + fractions**2 * tied) * self._inverses**2
        with_means = self._to_rows(self._over_steps(mean_forms * self._inverses))
        return self.times(design.quadratic_forms(covariance)) + 2 * (with_means - with_rows)

    # Means over the risk sets, of a design's columns or of an array's

    def risk_means(self, values: Design | Floats) -> Floats:
        """Return x̄ at each event time, averaged over its steps."""
        sums = self._sums_of(values)
        totals = np.where(self._event_totals > 0, self._event_totals, 1.0)
        return ((self.hazards * sums.at_risk.T + self._tied_hazards * sums.tied.T) / totals).T

    def summed_means(self, values: Design | Floats) -> Floats:
        """Return Σ cπᵢx̄ for each row: e times the mean of x̄ over its follow-up."""
        return self._to_rows(self._weighted_means(self._sums_of(values)))

    def score_residuals(self, values: Design | Floats) -> Floats:
        """Return each row's weighted influence on the score (Lin and Wei 1989).

        That is wδ(x - x̄) at its own time, less Σ cπ(x - x̄) over its follow-up.
        """
        columns = values.to_dense() if isinstance(values, Design) else values
        residuals = self.score[:, None] * columns + self.summed_means(columns)
        events = self._sets.events
        own_means = self.risk_means(columns)[self._sets.event_times]
        residuals[events] -= self.observed[events, None] * own_means
        return residuals

    # Sums pass from the rows to bins and then to the times, or the other way. The bins are the
    # nodes of the risk sets and then, if ties need them, one for each time's events.

    @property
    def _n_bins(self) -> int:
        return self.sums.n_nodes + (0 if self._steps.are_single else self._n_times)

    @cached_property
    def _layers(self) -> list[Bins]:
        if self._steps.are_single:
            return self.sums.pieces
        times, risks = self.sums.events
        return [*self.sums.pieces, Bins(self.sums.n_nodes + times, risks)]

    def _binned(self, design: Design) -> Table:
        return binned_design(self._layers, self._n_bins, design)

    def _sums_of(self, values: Design | Floats) -> _Sums:
        """Return Sₓ and Tₓ."""
        if isinstance(values, Design):
            return self._from_bins(columns_of(self._binned(values), slice(None)))
        return self._from_bins(binned(self._layers, self._n_bins, values))

    def _from_bins(self, by_bin: Floats) -> _Sums:
        by_node, tied = np.split(by_bin, [self.sums.n_nodes])
        at_risk = self.sums.from_nodes(by_node)
        return _Sums(at_risk, np.zeros(at_risk.shape) if self._steps.are_single else tied)

    def _to_bins(self, by_time: _Sums) -> Floats:
        by_node = self.sums.to_nodes(by_time.at_risk)
        return by_node if self._steps.are_single else np.concatenate([by_node, by_time.tied])

    def _to_rows(self, by_time: _Sums) -> Floats:
        return from_bins(self._layers, self._to_bins(by_time))

    def _over_steps(self, by_step: Floats) -> _Sums:
        """Return Σ cv and -Σ cfv for each time. `_to_rows` takes them to Σ cπ (S - fT) v."""
        at_risk = self._event_totals * self._steps.means(by_step)
        tied = -self._event_totals * self._steps.means(self._steps.fractions * by_step)
        return _Sums(at_risk, tied)

    @cached_property
    def _squared_inverses(self) -> tuple[Floats, Floats, Floats]:
        """Σ c / (S - fT)² for each time, and the same with the factors f and f²."""
        squares = self._inverses**2
        of_squares = self._over_steps(squares)
        of_f_times_squares = self._over_steps(self._steps.fractions * squares)
        return of_squares.at_risk, -of_squares.tied, -of_f_times_squares.tied

    def _weighted_means(self, sums: _Sums) -> _Sums:
        """Do as `_over_steps` does with v = x̄ / (S - fT), without forming x̄ for each step."""
        without_f, with_f, with_f_squared = self._squared_inverses
        at_risk = sums.at_risk.T
        if self._steps.are_single:
            return _Sums((without_f * at_risk).T, sums.tied)
        tied = sums.tied.T
        return _Sums(
            at_risk=(without_f * at_risk - with_f * tied).T,
            tied=(with_f_squared * tied - with_f * at_risk).T,
        )


def _copies(response: Response) -> Floats | None:
    """Return how many observations each row is, unless all are one. A weightless row is none."""
    if response.weights is None or response.weights.all():
        return response.frequencies
    frequencies = 1.0 if response.frequencies is None else response.frequencies
    return np.where(response.weights > 0, frequencies, 0.0)


def _batches(n_columns: int, n_rows: int) -> Iterator[slice]:
    width = max(_BATCH_ENTRIES // max(n_rows, 1), 8)
    return (slice(start, start + width) for start in range(0, n_columns, width))


@dataclass(frozen=True, eq=False)
class _OfCauses(JointCurvature):
    """The curvature of competing causes, which has a block for each."""

    causes: Sequence[CoxTerms]

    def gram(self, design: Design) -> DenseInformation:
        return DenseInformation(block_diag(*(terms.gram(design).dense() for terms in self.causes)))

    def times(self, values: Floats) -> Floats:
        pairs = zip(self.causes, values.T, strict=True)
        return np.column_stack([terms.times(own) for terms, own in pairs])

    def by_row(self) -> RowCurvature:
        diagonals = [terms.by_row().entry(0, 0) for terms in self.causes]
        return EntryCurvature(lambda j, k: diagonals[j] * (j == k), len(diagonals))
