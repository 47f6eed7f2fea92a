"""Made-up rows that stand for the training rows in an average, and that a file may hold.

No real row is among them. Each number is a mean over a bin of several rows.

A *code* is an input that cannot be averaged, such as a factor's level. A *cell* holds the rows that
have one combination of codes, and a *bin* is a part of a cell with similar numbers. A variable's
*scores* are the ranks of its values. For "input" and "key", see `inputs.py`.

A product of numbers and factors needs only the mean product of the numbers in each cell of the
factors. For any other term of a few variables, the bins' weights are calibrated, as a survey's are,
so that the term has the same averages over the stand-ins as over the rows (Deville and Särndal
1992).

A network's stand-ins have each variable's own distribution, and are arranged to have the rows' rank
correlations (Iman and Conover 1982). They lose any other dependence, but exact Shapley values
average zero over the background, and centring restores that. The dependence then matters only where
three or more variables interact.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.inference.explanation.components import Component, TermSum
from glmnet_bridge.inference.explanation.inputs import Inputs, raw_key, taken
from glmnet_bridge.inference.explanation.shapley import StandIns, Walkers, crossed, walked
from glmnet_bridge.inference.scored import dense_ranks
from glmnet_bridge.linalg.grouped import crossed_codes

LEAST_ROWS = 5  # behind any number or raw label that a file may hold
_MOST_RARE = 0.05  # of the rows, whose raw labels may be replaced
_MOST_BINS = 256  # of a term's numbers. It is also the most walkers.
_PROBES = 24  # values of the other variables, at which a term's averages are matched
_STEPS_PER_ROW = 2_000  # evaluations of a network, to explain one row
_LEAST_WALKERS = 32
# The centres come from as many rows as this many evaluations allow, but from no fewer than so many.
_CENTRING_STEPS = 65_000
_CENTRING_ROWS = 1_024
_CONSTANT = 1e-12  # a term's variation over the stand-ins, relative to its size, that is rounding
_LEAST_SINGULAR_VALUE = 1e-7  # relative to the largest, below which probes repeat one another


@dataclass(frozen=True, eq=False)
class Sample:
    """The real rows, whose `weights` add up to 1. No stand-in has fewer than `least_rows`."""

    inputs: Inputs
    weights: Floats
    least_rows: int
    _ranks: dict[str, Indices] = field(default_factory=dict)

    def ranks(self, key: str) -> Indices:
        """Number an input's distinct values from the lowest: a matrix by its first column."""
        if key not in self._ranks:
            values = _without_rare_labels(key, self)
            values = values.astype(str) if values.dtype == object else values
            self._ranks[key] = dense_ranks(values if values.ndim == 1 else values[:, 0])
        return self._ranks[key]

    def scores(self, component: Component, variable: str) -> Indices:
        """Return the ranks of a variable's raw values or, if it has none here, of its codes."""
        key = raw_key(variable)
        return self.ranks(key if key in self.inputs else component.reading.keys[variable][0])


def stand_ins_beside(component: Component, subset: Sequence[str], sample: Sample) -> StandIns:
    """Return stand-ins for the variables of a component that are not in `subset`."""
    rest = [variable for variable in component.variables if variable not in subset]
    keys = component.keys_of(rest)
    has_groups = isinstance(component, TermSum) and bool(component.layout.grouped)
    if component.is_multilinear and not has_groups and (exact := _mean_products(keys, sample)):
        return exact

    # Codes stand for themselves, and a mean for a number in which the component is linear.
    is_linear = component.is_multilinear and len(keys) == 1
    is_exact = is_linear or not _numeric_keys(sample.inputs, keys)
    stand_ins, _ = _binned(component, rest, sample, 1 if is_exact else _MOST_BINS)

    has_codes = any(sample.inputs[key].dtype.kind != "f" for key in component.keys_of(subset))
    if has_groups and not has_codes and len(stand_ins.weights) > _MOST_BINS:
        # Only the groups' mean slopes matter, and calibration gets those from a few of them.
        chosen = _evenly(stand_ins.weights, _MOST_BINS)
        few = taken(stand_ins.inputs, stand_ins.inputs, chosen)
        stand_ins = StandIns(few, np.full(_MOST_BINS, 1 / _MOST_BINS))
        is_exact = False
    return stand_ins if is_exact else _calibrated(component, subset, sample, stand_ins)


def _mean_products(keys: Sequence[str], sample: Sample) -> StandIns | None:
    """Return a stand-in for each cell, whose numbers have the product that its rows average.

    Return None if a cell has too few rows to keep its mean, or if the product is of two matrices.
    """
    numeric = [key for key in keys if sample.inputs[key].dtype.kind == "f"]
    numeric.sort(key=lambda key: -sample.inputs[key].ndim)
    if not numeric or any(sample.inputs[key].ndim > 1 for key in numeric[1:]):
        return None
    cells = _cells(sample, [key for key in keys if key not in numeric])
    if np.bincount(cells).min() < sample.least_rows:
        return None

    # The first number is given the whole of the mean product, and the others are set to 1.
    carrier, *others = numeric
    shares = np.bincount(cells, sample.weights).astype(np.float64)
    multipliers = sample.weights / shares[cells] * math.prod(sample.inputs[key] for key in others)
    inputs = taken(sample.inputs, keys, _members(cells))
    inputs[carrier] = _totals(cells, multipliers, sample.inputs[carrier])
    inputs |= {key: np.ones(len(shares)) for key in others}
    return StandIns(inputs, shares)


def with_small_cells_pooled(component: Component, sample: Sample) -> Sample:
    """Give the rows in a term's smallest cells, and in its largest, their joint mean numbers.

    Totals are unchanged, so a small cell's numbers cannot be found by subtraction either.
    """
    keys = component.keys_of(component.variables)
    numeric = [key for key in keys if sample.inputs[key].dtype.kind == "f"]
    cells = _cells(sample, [key for key in keys if key not in numeric])
    sizes = np.bincount(cells)
    is_small = sizes[cells] < sample.least_rows
    if not (component.is_multilinear and numeric and is_small.any()):
        return sample
    is_pooled = is_small | (cells == sizes.argmax())
    inputs = dict(sample.inputs)
    for key in numeric:
        inputs[key] = inputs[key].copy()
        inputs[key][is_pooled] = np.average(inputs[key][is_pooled], 0, sample.weights[is_pooled])
    return Sample(inputs, sample.weights, sample.least_rows)


def walkers_for(component: Component, sample: Sample, mean: Floats) -> Walkers:
    """Return stand-ins for all the variables of a component, given its `mean` over the rows."""
    k = len(component.variables)
    steps_per_walker = 2 * (k + 1)
    n_walkers = int(np.clip(_STEPS_PER_ROW // steps_per_walker, _LEAST_WALKERS, _MOST_BINS))
    if n_walkers > k:
        n_walkers -= n_walkers % k  # so that their orders are whole Latin squares
    rng = np.random.default_rng(0)
    scores = [sample.scores(component, variable) for variable in component.variables]

    # The few rows that are used for centring keep their ranks, but take their values from evenly
    # spaced quantiles of all the rows. So a variable that acts alone has almost no sampling error.
    n_few = max(_CENTRING_STEPS // steps_per_walker, _CENTRING_ROWS)
    n_few = n_walkers * math.ceil(n_few / n_walkers)
    lexical_ranks = np.argsort(np.lexsort(scores))
    few = rng.permutation(_quantiles(lexical_ranks, sample.weights, n_few))
    ranks = np.column_stack([_ranks(each[few]) for each in scores])
    walker_ranks = _ranks_correlated_like(ranks, n_walkers, rng)
    rows: Inputs = {}
    made_up: Inputs = {}
    for j, variable in enumerate(component.variables):
        keys = component.keys_of([variable])
        rows_at_quantiles = _quantiles(scores[j], sample.weights, n_few)
        rows |= taken(sample.inputs, keys, rows_at_quantiles[ranks[:, j]])
        bins, bin_scores = _binned(component, [variable], sample, n_walkers)
        quantiles = _quantiles(bin_scores, bins.weights, n_walkers)
        made_up |= taken(bins.inputs, keys, quantiles[walker_ranks[:, j]])

    walkers = Walkers(made_up, _balanced_turns(n_walkers, k, rng), np.zeros(0))
    # Each walker is used equally often, so that its own error cancels from a row's values.
    walks = np.arange(n_few)
    changes = walked(component, rows, walks, walkers, walks % n_walkers)
    # The mean changes must add up to the gap between the rows' mean and the walkers'.
    total_change = mean - component(made_up, n_walkers).mean(axis=0)
    return walkers._replace(centres=_centres(changes, total_change))


def _centres(changes: Floats, total: Floats) -> Floats:
    """Adjust the variables' mean changes to a known total, in proportion to their variances."""
    means = changes.mean(axis=0)
    variances = changes.var(axis=0)
    shares = variances / np.maximum(variances.sum(axis=0), np.finfo(float).tiny)
    return means + shares * (total - means.sum(axis=0))


def _binned(
    component: Component, variables: Sequence[str], sample: Sample, n_bins: int
) -> tuple[StandIns, Floats]:
    """Put the rows in cells by their codes, and split those by the numbers into about `n_bins`.

    Return the bins, and the mean score of the first variable in each.
    """
    keys = component.keys_of(variables)
    inputs = {key: _without_rare_labels(key, sample) for key in keys}
    numeric = _numeric_keys(inputs, keys)
    cells = _cells(sample, [key for key in keys if key not in numeric])

    split_by = [each for each in variables if set(component.keys_of([each])) & set(numeric)]
    # A cell gets bins in proportion to its weight, and each variable cuts it equally often.
    n_pieces = n_bins * np.bincount(cells, sample.weights)[cells]
    for variable in split_by if n_bins > 1 else ():
        scores = sample.scores(component, variable)
        cells = _split(cells, scores, n_pieces ** (1 / len(split_by)), sample.least_rows)

    weights = np.bincount(cells, sample.weights).astype(np.float64)
    members = _members(cells)
    sizes = np.bincount(cells)
    # Within one of several bins the rows count equally, or a heavy row's own value would show.
    shares = sample.weights if len(sizes) == 1 else 1 / sizes[cells]

    def means(values: Array) -> Floats:
        by_cell = _totals(cells, shares, values)
        by_cell[sizes < sample.least_rows] = sample.weights @ values
        return by_cell

    binned = {key: means(inputs[key]) if key in numeric else inputs[key][members] for key in keys}
    mean_scores = _totals(cells, sample.weights, sample.scores(component, variables[0])) / weights
    return StandIns(binned, weights), mean_scores


def _cells(sample: Sample, keys: Sequence[str]) -> Indices:
    """Number the distinct combinations of some codes."""
    cells = np.zeros(len(sample.weights), np.int64)
    for key in keys:
        cells = crossed_codes(cells, sample.ranks(key))
    return cells


def _members(cells: Indices) -> Indices:
    """Return the position of one row in each cell."""
    members = np.empty(cells.max() + 1, np.int64)
    members[cells] = np.arange(len(cells))
    return members


def _totals(cells: Indices, multipliers: Floats, values: Array) -> Floats:
    if values.ndim > 1:
        return np.column_stack([_totals(cells, multipliers, column) for column in values.T])
    return np.bincount(cells, multipliers * values).astype(np.float64)


def _numeric_keys(inputs: Inputs, keys: Sequence[str]) -> list[str]:
    """List the inputs that can be averaged. A number of two values is a code, as a flag is."""

    def is_numeric(values: Array) -> bool:
        if values.dtype.kind != "f":
            return False
        return values.ndim > 1 or bool(((values > values.min()) & (values < values.max())).any())

    return [key for key in keys if is_numeric(inputs[key])]


def _without_rare_labels(key: str, sample: Sample) -> Array:
    """Replace raw labels that could name a person by the commonest label."""
    values = sample.inputs[key]
    if values.dtype != object:
        return values
    codes, labels = pd.factorize(values)
    counts = np.bincount(codes)
    is_rare = counts[codes] < sample.least_rows
    if is_rare.mean() > _MOST_RARE:
        raise DataError(
            f"A term computes with {key.removeprefix(raw_key(''))!r} and another variable, but its "
            "labels are too rare to summarise. Compute what the term needs of them as a column of "
            "the data, and fit again."
        )
    return labels[np.where(is_rare, counts.argmax(), codes)]


def _split(cells: Indices, scores: Indices, n_pieces: Array, least_rows: int) -> Indices:
    """Cut each cell into runs of equally many rows, by their scores. `n_pieces` is given by row."""
    sizes = np.bincount(cells)
    cell_starts = np.cumsum(sizes) - sizes
    places = _ranks(cells * len(cells) + scores) - cell_starts[cells]  # within each row's cell
    counts = np.maximum(np.minimum(np.rint(n_pieces), sizes[cells] // least_rows), 1)
    pieces = places * counts.astype(np.int64) // sizes[cells]
    return crossed_codes(cells, pieces)


def _calibrated(
    component: Component, subset: Sequence[str], sample: Sample, stand_ins: StandIns
) -> StandIns:
    """Reweight the stand-ins to give the rows' own averages, at some values of `subset`.

    The change in the weights is the least in the chi-squared distance, so some may be negative.

    A product, a ratio or a spline surface is a short sum of products g(x) h(z). Matching it at a
    few x then matches the mean of every h, and so the average at every other x.
    """
    own = taken(sample.inputs, component.keys_of(subset), slice(None))
    probes = _probes(component, subset, sample)
    rest = taken(sample.inputs, stand_ins.inputs, slice(None))
    n_rows = len(sample.weights)
    targets = [
        sample.weights @ crossed(component, own, at, rest, n_rows)[0] for at in probes[:, None]
    ]

    n_stand_ins = len(stand_ins.weights)
    outputs = crossed(component, own, probes, stand_ins.inputs, n_stand_ins)
    outputs = outputs.transpose(0, 2, 1).reshape(-1, n_stand_ins)
    means = outputs @ stand_ins.weights
    # With each row of the system centred, the least changes add up to zero.
    roots = np.sqrt(stand_ins.weights)
    system = (outputs - means[:, None]) * roots
    if not np.abs(system).max() > _CONSTANT * np.abs(outputs).max():
        return stand_ins
    shortfalls = np.ravel(targets) - means
    changes = roots * np.linalg.lstsq(system, shortfalls, rcond=_LEAST_SINGULAR_VALUE)[0]
    weights = stand_ins.weights + changes
    return stand_ins._replace(weights=weights / weights.sum())


def _probes(component: Component, variables: Sequence[str], sample: Sample) -> Indices:
    """Choose rows that span the distinct values of some variables."""
    joint = np.zeros(len(sample.weights), np.int64)
    for variable in variables:
        joint = crossed_codes(joint, sample.scores(component, variable))
    distinct_rows = _members(joint)
    distinct_rows = distinct_rows[
        np.argsort(sample.scores(component, variables[0])[distinct_rows], kind="stable")
    ]
    count = _PROBES
    if isinstance(component, TermSum) and component.is_multilinear:
        count = min(count, 3 * len(component.columns))  # each column is one product
    spaced = np.linspace(0, len(distinct_rows) - 1, count)
    return distinct_rows[np.unique(np.rint(spaced).astype(np.int64))]


def _ranks_correlated_like(ranks: Indices, count: int, rng: np.random.Generator) -> Indices:
    """Return `count` rows of ranks, whose columns have nearly the correlations of `ranks`."""
    variances, axes = np.linalg.eigh(np.corrcoef(ranks.T))
    root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
    noise = rng.uniform(size=(count, len(root)))
    left, _, right = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)
    uncorrelated = left @ right  # the orthonormal columns that are nearest to the centred noise
    return np.column_stack([_ranks(column) for column in (uncorrelated @ root).T])


def _balanced_turns(count: int, k: int, rng: np.random.Generator) -> Indices:
    """Return orders in Latin squares, within which each variable takes each turn once."""
    shifts = np.arange(k)[:, None]
    squares = [(rng.permutation(k) + shifts) % k for _ in range(math.ceil(count / k))]
    return np.concatenate(squares)[:count]


def _quantiles(scores: Array, weights: Floats, count: int) -> Indices:
    """Return the positions of `count` evenly spaced quantiles of some scores."""
    order = np.argsort(scores, kind="stable")
    return order[_evenly(weights[order], count)]


def _evenly(weights: Floats, count: int) -> Indices:
    """Return a systematic sample: `count` positions, evenly spaced by weight."""
    running = np.cumsum(weights)
    return np.searchsorted(running, running[-1] * (np.arange(count) + 0.5) / count)


def _ranks(values: Array) -> Indices:
    """Number values from the lowest, with ties in the order in which they come."""
    ranks = np.empty(len(values), np.int64)
    ranks[np.argsort(values, kind="stable")] = np.arange(len(values))
    return ranks
