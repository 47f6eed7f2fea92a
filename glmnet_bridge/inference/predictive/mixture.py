"""The predictive distribution of some rows' responses, and its quantiles.

Let θ hold a row's linear predictors and the log of its precision. It is uncertain, with the
covariance LLᵀ, because the parameters are estimated and the row's group may be new. So

    P(Y ≤ y) = E F(y | θ̂ + L e),

where e is standard normal, but for Student's t in the mean if L is itself an estimate. For the
Gaussian under the identity link this is a t distribution. Otherwise it is a sum over nodes.

Near one y, F depends on e almost wholly through the gradient g of its normal score Φ⁻¹(F). So the
nodes lie along g, however many linear predictors there are. The steeper the score, the closer they
must be: a few Gauss-Hermite nodes suit a well-estimated GLM, and a large count in a new group takes
a fine trapezoid rule.

Reference: Aitchison and Dunsmore (1975), Statistical Prediction Analysis.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families import Family, Link
from glmnet_bridge.families.distributions import RowDistribution
from glmnet_bridge.families.inversion import amount_quantiles, count_quantiles, normal_scores
from glmnet_bridge.families.quantiles import TailChances

#: The number of Gauss-Hermite nodes that suits a score of at most each slope.
_HERMITE_NODES = {0.02: 1, 0.25: 3, 0.5: 7}
_SPACING = 1.25  # of the trapezoid rule, over √(1 + slope²)
_MOST_HALVINGS = 5
_REACH = 3.0  # of the trapezoid rule, beyond the score that is sought
_LARGEST_SCORE = 37.0
_FAR = 100.0  # stands for an infinite linear predictor
_MARGIN = 1e-100  # within the range of a linear predictor


def feasible(family: Family, eta: Floats) -> Floats:
    """Return a table of linear predictors as the family takes them, each within its range.

    A normal error can pass the end of that range, as under the inverse link. It is reflected there.
    """
    eta = np.nan_to_num(eta, nan=np.nan, posinf=_FAR, neginf=-_FAR)
    low, high = family.eta_range
    if family.has_own_columns and family.mean_range[0] == 0 and not family.outcome_labels:
        with np.errstate(divide="ignore"):
            low, high = np.sort(family.link(np.array(family.mean_range)))
    eta[:, 1:] = np.clip(eta[:, 1:], -_FAR, _FAR)  # which are logs, or log odds
    first = eta[:, 0]
    first = first + 2 * (np.clip(first, low, high) - first)
    if family.link.name == "log":
        first = np.clip(first, -_FAR, _FAR)
    eta[:, 0] = np.clip(first, low + _MARGIN, high - _MARGIN)
    return eta if len(family.predictors) > 1 else eta[:, 0]


class _Nodes(NamedTuple):
    """Values of θ, each with the number of its row and its weight there, and each row's g."""

    family: Family
    parameters: Floats
    rows: Indices
    weights: Floats
    gradients: Floats

    @property
    def is_steep(self) -> bool:
        return bool((np.linalg.norm(self.gradients, axis=1) > max(_HERMITE_NODES)).any())

    def tails(self, y: Floats, rows: Indices) -> TailChances:
        places = np.full(len(self.gradients), -1)
        places[rows] = np.arange(len(rows))
        is_asked = places[self.rows] >= 0
        owners = places[self.rows[is_asked]]
        by_node = _distribution(self.family, self.parameters[is_asked]).tails(y[owners])
        weights = self.weights[is_asked]
        return TailChances._make(np.bincount(owners, weights * tail, len(y)) for tail in by_node)


def _distribution(family: Family, parameters: Floats) -> RowDistribution:
    eta = feasible(family, parameters[:, :-1])
    return family.distribution(eta, parameters[:, -1])


@dataclass(frozen=True, eq=False)
class UncertainRows:
    """What one fit knows of some rows.

    Attributes
    ----------
    eta : array of shape (n, K)
    roots : array of shape (n, K, K)
        The part L of the covariance of `eta`.
    dfs : array
        The degrees of freedom of each row's error in the first linear predictor.
    precision : array
        Each row's prior weight over the dispersion.
    scale_df : float
        The degrees of freedom of the dispersion.
    """

    family: Family
    eta: Floats
    roots: Floats
    dfs: Floats
    precision: Floats
    scale_df: float = math.inf

    def as_student(self) -> "StudentRows":
        """Add the variances of a Gaussian's noise and of its mean.

        Their estimates are taken to err together, as in a linear model, where that is exact.
        """
        noise = 1 / self.precision
        of_mean = self.roots[:, 0, 0] ** 2
        total = noise + of_mean
        with np.errstate(divide="ignore", invalid="ignore"):
            dfs = (total / (noise / math.sqrt(self.scale_df) + of_mean / np.sqrt(self.dfs))) ** 2
        return StudentRows(self.eta[:, 0], np.sqrt(total), np.where(total > 0, dfs, np.inf))

    def at_estimates(self) -> _Nodes:
        n_rows = len(self.eta)
        parameters = np.column_stack([self.eta, self.precision])
        gradients = np.zeros(parameters.shape)
        return _Nodes(self.family, parameters, np.arange(n_rows), np.ones(n_rows), gradients)

    def near(self, y: Floats, score: float, earlier: _Nodes | None) -> _Nodes:
        """Return nodes that give accurate tails near `y`, whose normal score is about `score`.

        If `y` comes from some `earlier` nodes, the gradient is taken again where they put it.
        """
        if earlier is None:
            gradients = self._gradients(y, score, np.zeros((len(y), self.eta.shape[1] + 1)))
        else:
            before = earlier.gradients
            sizes = np.linalg.norm(before, axis=1, keepdims=True)
            gradients = self._gradients(y, score, -score * before / np.hypot(1, sizes))
            # A score that has vanished into a tail says less than the earlier one did.
            is_lost = np.linalg.norm(gradients, axis=1, keepdims=True) < sizes / 2
            gradients = np.where(is_lost, before, gradients)
        slopes = np.linalg.norm(gradients, axis=1)
        directions = gradients / np.where(slopes > 0, slopes, 1.0)[:, None]
        rows, nodes, weights = _rules(slopes, abs(score) + _REACH)
        errors = directions[rows] * nodes[:, None]
        errors[:, 0] *= _heavier_tails(nodes, self.dfs[rows])
        return _Nodes(self.family, self._moved(rows, errors), rows, weights, gradients)

    def _moved(self, rows: Indices, errors: Floats) -> Floats:
        """Return θ for some errors e, of which the last is the dispersion's."""
        eta = self.eta[rows] + np.einsum("ijk,ik->ij", self.roots[rows], errors[:, :-1])
        # These are the mean and the standard deviation of log(χ² / ν), to first order.
        log_change = errors[:, -1] * math.sqrt(2 / self.scale_df) - 1 / self.scale_df
        return np.column_stack([eta, self.precision[rows] * np.exp(log_change)])

    def _gradients(self, y: Floats, score: float, centres: Floats) -> Floats:
        """Return the change in the normal score of `y` over one unit of each error."""
        rows = np.arange(len(y))
        y = np.nan_to_num(y, posinf=0.0)
        gradients = np.zeros(centres.shape)
        steps = np.eye(centres.shape[1]) / 2
        for axis, step in enumerate(steps[:-1] if self.scale_df == math.inf else steps):
            ends = [self._moved(rows, centres + step), self._moved(rows, centres - step)]
            scores = [normal_scores(_distribution(self.family, end).tails(y)) for end in ends]
            ahead, behind = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)
            # A whole number has a score on either side. The one nearer to the target matters.
            side = np.argmin(np.abs((ahead + behind) / 2 - score), axis=0)
            gradients[:, axis] = (ahead - behind)[side, rows]
        return np.nan_to_num(gradients)


def _rules(slopes: Floats, reach: float) -> tuple[Indices, Floats, Floats]:
    """Return the rows, nodes and weights of a rule for the standard normal in each row."""
    n_hermite = len(_HERMITE_NODES)
    halvings = np.ceil(np.log2(np.hypot(1, slopes)))
    kinds = np.searchsorted(list(_HERMITE_NODES), slopes)
    kinds += (kinds == n_hermite) * np.clip(halvings, 1, _MOST_HALVINGS).astype(np.int64)
    rules = []
    for kind in np.unique(kinds).tolist():
        if kind < n_hermite:
            nodes, weights = _hermite_rule(list(_HERMITE_NODES.values())[kind])
        else:
            nodes, weights = _trapezoid_rule(_SPACING / 2 ** (kind - n_hermite), reach)
        rows = np.flatnonzero(kinds == kind)
        count = len(rows)
        rules.append((np.repeat(rows, len(nodes)), np.tile(nodes, count), np.tile(weights, count)))
    rows, nodes, weights = map(np.concatenate, zip(*rules, strict=True))
    return rows, nodes, weights


def _hermite_rule(count: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def _trapezoid_rule(spacing: float, reach: float) -> tuple[Floats, Floats]:
    count = math.ceil(reach / spacing)
    nodes = np.linspace(-count * spacing, count * spacing, 2 * count + 1)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def _heavier_tails(nodes: Floats, dfs: Floats) -> Floats:
    """Return the ratio of Student's quantile to the normal's, at some of the normal's."""
    ratios = np.ones(len(nodes))
    matters = (dfs < 1000) & (nodes != 0)
    sizes = np.abs(nodes[matters])
    # Rounded, the pairs are few, and each costs a root to find.
    keys = sizes + 1j * np.round(1 / dfs[matters], 3)
    distinct, codes = np.unique(keys, return_inverse=True)
    ratios[matters] = student_scores(distinct.real, 1 / distinct.imag)[codes] / sizes
    return ratios


def student_scores(scores: Floats | float, dfs: Floats) -> Floats:
    """Return the quantiles of Student's t that have the same tails as some normal scores."""
    from scipy.special import ndtr, stdtrit

    finite = np.minimum(dfs, 1e12)
    quantiles = -np.sign(scores) * stdtrit(finite, ndtr(-np.abs(scores)))
    return np.where(dfs == np.inf, scores, quantiles)


@dataclass(frozen=True, eq=False)
class StudentRows:
    """A t distribution for each row."""

    centres: Floats
    spreads: Floats
    dfs: Floats

    def quantiles(self, score: float) -> Floats:
        # Rows often share their degrees of freedom but for rounding.
        distinct, codes = np.unique(self.dfs.astype(np.float32), return_inverse=True)
        firsts = np.empty(len(distinct))
        firsts[codes] = self.dfs
        return self.centres + self.spreads * student_scores(score, firsts)[codes]

    def tails(self, y: Floats, rows: Indices) -> TailChances:
        from scipy.special import stdtr

        ratios = (y - self.centres[rows]) / self.spreads[rows]
        dfs = np.minimum(self.dfs[rows], 1e12)
        return TailChances(stdtr(dfs, ratios), np.zeros(len(y)), stdtr(dfs, -ratios))


def predictive_quantiles(components: Sequence[UncertainRows], score: float) -> Floats:
    """Return each row's quantile at the level Φ(`score`), in an equal mixture of `components`.

    There are several for pooled fits, or for an estimated shape parameter.
    """
    first = components[0]
    if first.family.is_least_squares:
        students = [component.as_student() for component in components]
        start = students[0].quantiles(score)
        if len(students) == 1:
            return start
        search = _Search(score, unit=students[0].spreads)
        return search.solve(students, start)

    search, y = _Search.of(first, score)
    y = search.solve([first.at_estimates()], y)
    rules = [component.near(y, score, None) for component in components]
    if len(rules) == 1 and len(rules[0].rows) == len(y):  # whose one node is at the estimates
        return y
    y = search.solve(rules, y)
    if not any(nodes.is_steep for nodes in rules):
        return y
    # The quantile is now far from where the nodes were chosen.
    pairs = zip(components, rules, strict=True)
    return search.solve([component.near(y, score, nodes) for component, nodes in pairs], y)


class _Search(NamedTuple):
    """How quantiles are sought: among whole numbers over a `divisor`, or as `amount_quantiles`.

    A search on the log scale cannot start from zero, and starts from the `means` instead.
    """

    score: float
    link: Link = Link("identity")
    unit: Floats | float = 0.5
    divisor: Floats | None = None
    means: Floats | None = None

    @classmethod
    def of(cls, rows: UncertainRows, score: float) -> tuple[Self, Floats]:
        """Return the search, and where it starts."""
        from scipy.special import ndtr

        family = rows.family
        eta = feasible(family, rows.eta)
        distribution = family.distribution(eta, rows.precision)
        means = family.mean(eta)
        if means.ndim > 1:
            means = means @ np.arange(means.shape[1])
        if distribution.divisor is not None:
            divisor = np.broadcast_to(distribution.divisor, len(means))
            return cls(score, divisor=divisor), means
        low, high = family.mean_range
        if low == 0:
            link = Link("logit" if high == 1 else "log")
            return cls(score, link, means=means), means
        unit = distribution.quantile(float(ndtr(1.0))) - distribution.quantile(0.5)
        return cls(score, unit=unit), means + score * unit

    def solve(self, mixed: Sequence[_Nodes | StudentRows], start: Floats) -> Floats:
        def tails(y: Floats, rows: Indices) -> TailChances:
            if self.divisor is not None:
                y = y / self.divisor[rows]
            return TailChances._make(np.mean([each.tails(y, rows) for each in mixed], axis=0))

        scores = np.full(len(start), self.score)
        if self.divisor is not None:
            return count_quantiles(tails, scores, start * self.divisor) / self.divisor
        if self.means is not None:
            start = np.where(start > 0, start, self.means)
        return amount_quantiles(tails, scores, start, self.link, self.unit)
