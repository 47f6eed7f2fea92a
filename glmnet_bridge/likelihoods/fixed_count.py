"""Independent binary outcomes, given how many are events: the conditional Bernoulli distribution.

A set has m rows with log odds ηᵢ, and k events. The chance of the outcomes y is

    P(y | k) = Π hᵢ^yᵢ (1 - hᵢ)^(1 - yᵢ) / P(k),    hᵢ = 1 / (1 + exp(-ηᵢ - c)),

where P(k) is the chance of k events among independent rows. It is the same for every constant c,
so c is chosen to make k a likely count. The recursions then hold only probabilities, and nothing
overflows however large the set is. They are those of Gail, Lubin and Rubinstein (1981):

    forward   Fᵢ(j) = P(the rows before i have j events)
    backward  Bᵢ(j) = P(the rows from i on have k - j events) / P(k)

    πᵢ = E[yᵢ | k] = hᵢ Σⱼ Fᵢ(j) Bᵢ₊₁(j + 1).

Covariances come from carrying E[Σ yₗvₗ over the rows l before i] along the forward recursion. Each
costs m k operations for a column v.

Arrays here have the rows of a set along the first axis, and sets along the second. A short set is
padded with log odds of minus infinity.
"""

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask

_BISECTIONS = 12


class FixedCounts:
    """Sets of rows with log odds `eta`, in which the rows marked `is_event` were the events.

    Attributes
    ----------
    chances : array
        π, each row's chance of being an event.
    deviances : array
        Each set's -2 log P(y | k).
    """

    def __init__(self, eta: Floats, is_event: Mask) -> None:
        self._counts = is_event.sum(axis=0)
        eta = _centred(eta, self._counts)
        self._hit = _expit(eta)
        self._miss = _expit(-eta)
        no_columns = np.empty((*eta.shape, 0))
        moments, count_chance = _recursions(self._hit, self._miss, self._counts, no_columns)
        self.chances = moments[:, :, 0]
        log_joint = -np.logaddexp(0, np.where(is_event, -eta, eta)).sum(axis=0)
        self.deviances = np.maximum(2 * (np.log(count_chance) - log_joint), 0)

    def gram(self, columns: Floats) -> Floats:
        """Return the sum over sets of Vᵀ Cov(y) V, for V of shape (rows, sets, columns)."""
        centred = self._less_mean_of_events(columns)
        flat = centred.reshape(self.chances.size, columns.shape[2])
        below_diagonal = flat.T @ self._with_earlier(centred).reshape(flat.shape)
        return (flat.T * self.chances.ravel()) @ flat + below_diagonal + below_diagonal.T

    def times(self, columns: Floats) -> Floats:
        """Return Cov(y) V for each set."""
        centred = self._less_mean_of_events(columns)
        with_later = self._with_earlier(centred, order=slice(None, None, -1))
        return self.chances[:, :, None] * centred + self._with_earlier(centred) + with_later

    def _less_mean_of_events(self, columns: Floats) -> Floats:
        """Shift each set's columns so that E[Σ yᵢvᵢ] = 0, which leaves covariances as they are."""
        return columns - np.einsum("is,isp->sp", self.chances, columns) / self._counts[:, None]

    def _with_earlier(self, columns: Floats, order: slice = slice(None)) -> Floats:
        """Return E[yᵢ Σ yₗvₗ], over the rows l that come before each row i in some `order`."""
        moments, _ = _recursions(self._hit[order], self._miss[order], self._counts, columns[order])
        return moments[order, :, 1:]


def _recursions(
    hit: Floats, miss: Floats, counts: Indices, columns: Floats
) -> tuple[Floats, Floats]:
    """Return πᵢ and E[yᵢ Σ yₗvₗ] over l < i, side by side along the last axis; and P(k)."""
    n_rows, n_sets, n_columns = columns.shape
    backward = np.zeros((n_rows + 1, counts.max() + 2, n_sets))
    backward[n_rows, counts, np.arange(n_sets)] = 1
    for i in reversed(range(n_rows)):
        backward[i, :-1] = miss[i] * backward[i + 1, :-1] + hit[i] * backward[i + 1, 1:]
    count_chance = backward[0, 0].copy()
    backward /= count_chance

    # F, and beside it F times the expected sum of the columns over the events so far.
    forward = np.zeros((counts.max(), n_sets, 1 + n_columns))
    forward[0, :, 0] = 1
    moments = np.empty((n_rows, n_sets, 1 + n_columns))
    for i in range(n_rows):
        moments[i] = np.einsum("ks,ksp->sp", backward[i + 1, 1:-1], forward)
        after_event = hit[i, :, None] * forward[:-1]
        if n_columns:
            after_event[:, :, 1:] += after_event[:, :, :1] * columns[i]
        forward *= miss[i, :, None]
        forward[1:] += after_event
    moments *= hit[:, :, None]
    return moments, count_chance


def _expit(eta: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-eta))


def _centred(eta: Floats, counts: Indices) -> Floats:
    """Add c to each set's log odds, by bisection, until it expects nearly its count of events."""
    descending = -np.sort(-eta, axis=0)
    sets = np.arange(len(counts))
    eta = eta - (descending[counts - 1, sets] + descending[counts, sets]) / 2
    step = np.log(len(eta)) + 1
    for _ in range(_BISECTIONS):
        step /= 2
        eta += step * np.sign(counts - _expit(eta).sum(axis=0))
    return eta
