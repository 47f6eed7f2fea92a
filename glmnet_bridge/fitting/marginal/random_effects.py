"""Random effects b = TΛu, where u is standard normal and Λ is lower triangular.

A level's effects then have the covariance φTΛΛᵀTᵀ, with φ the dispersion. The entries θ of Λ are
the parameters of the search. They have no bounds, and Λ may be singular, so a variance can reach
zero or a correlation ±1. T makes the slopes orthonormal over the rows, so that θ has a natural
size.

In a multinomial model each slope is repeated for each class, and the repeats are correlated. Terms
in different formulas, such as the mean's and ``zero=``, are independent.

Reference: Bates, Mächler, Bolker and Walker (2015), Fitting linear mixed-effects models using lme4.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.effects import AbsorbedLevels
from glmnet_bridge.fitting.effects import Effects, GroupingEffects, level_codes
from glmnet_bridge.formula.terms.layout import RandomTerm
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.direct_sum import direct_sum
from glmnet_bridge.predictors.joint_design import GroupedBlock


class Component(NamedTuple):
    """Slopes of one `term` that are correlated with each other alone: a block of Λ and of T.

    `first_slope` is the place of their first among the term's, and `slots` are theirs in a row of
    Z.
    """

    term: int
    first_slope: int
    slots: Indices
    whitener: Floats

    @property
    def span(self) -> slice:
        return slice(self.slots[0], self.slots[-1] + 1)


class RandomEffects:
    """The random terms on some rows.

    Attributes
    ----------
    effects : Effects
        Their columns, in whitened slopes, and their prior.
    entries : pair of arrays of int
        The row and the column of Λ that each of the parameters θ fills.
    """

    def __init__(self, terms: Sequence[RandomTerm], design: Design, family: Family) -> None:
        self.terms = terms
        self._family = family
        self.components: list[Component] = []
        groupings = []
        for members in _by_grouping(terms):
            groupings.append(self._add_grouping(members, design))
        self.effects = Effects(groupings)
        self.components.sort(key=lambda component: (component.term, component.first_slope))
        pairs = [(j, k) for c in self.components for j in c.slots for k in c.slots if k <= j]
        self.entries = tuple(np.array(pairs).T)
        self.n_slots = sum(len(component.slots) for component in self.components)

    @property
    def is_diagonal(self) -> Indices:
        return np.equal(*self.entries)

    def factor(self, theta: Floats) -> Floats:
        """Return Λ over a row's slots."""
        factor = np.zeros((self.n_slots, self.n_slots))
        factor[self.entries] = theta
        return factor

    def factor_curvature(self, factor: Floats, gradient: Floats, weight: float) -> Floats:
        """Return the term of half the Hessian in θ that arises because Σ = ΛΛᵀ is not linear in θ.

        For the entries (a, k) and (b, k) of one column of Λ it is (dL/dΣ)[a, b], here made positive
        definite, where the `gradient` is dL/dΛ = 2 (dL/dΣ) Λ. At Λ = 0 the average information
        vanishes, and this is the only curvature. `weight` is the rows' mean working weight.
        """

        def floor(squared_size: float) -> float:  # in the units of Λ, which are a row's noise
            return 1e-9 * weight / (1 + weight * squared_size)

        positive = np.zeros(factor.shape)
        for component in self.components:
            among = component.span
            block = factor[among, among]
            if len(block) == 1:  # the same, without the cost of two decompositions
                sd = block.item()
                curvature = gradient[among, among].item() / (2 * sd) if sd else 0.0
                positive[among, among] = abs(curvature) + floor(sd * sd)
                continue
            slope = gradient[among, among] @ _pseudo_inverse(block) / 2
            curvatures, axes = np.linalg.eigh((slope + slope.T) / 2)
            positive[among, among] = axes * (np.abs(curvatures) + floor(np.sum(block**2))) @ axes.T
        rows, columns = self.entries
        return positive[rows[:, None], rows] * (columns[:, None] == columns)

    def covariances(self, theta: Floats) -> list[Floats]:
        """Return each component's TΛΛᵀTᵀ: its covariance at a dispersion of 1."""
        factor = self.factor(theta)
        roots = [c.whitener @ factor[c.span, c.span] for c in self.components]
        return [root @ root.T for root in roots]

    def covariances_by_term(self, theta: Floats, dispersion: float) -> tuple[Floats, ...]:
        blocks: list[list[Floats]] = [[] for _ in self.terms]
        for component, covariance in zip(self.components, self.covariances(theta), strict=True):
            blocks[component.term].append(dispersion * covariance)
        return tuple(direct_sum(of_term) for of_term in blocks)

    def _add_grouping(self, members: list[int], design: Design) -> GroupingEffects:
        """Add the components of one grouping's terms, and return all their columns."""
        copies = n_predictors_with_random_effects(self._family)
        first_slot = sum(len(component.slots) for component in self.components)
        slopes: list[Floats] = []
        whiteners: list[Floats] = []
        columns = []
        predictors: list[int] = []
        for at in members:
            term = self.terms[at]
            values = slopes_of(term, design)
            width = values.shape[1]
            predictors += predictors_entered(term, self._family) * width
            columns.append(np.reshape(term.positions, (width, -1)).T)
            for run in [range(width)] if term.call.correlated else np.arange(width)[:, None]:
                whitener = whitener_of(term, values[:, run])
                slots = first_slot + len(slopes) + np.arange(len(run) * copies)
                whiteners.append(whitener if copies == 1 else _for_each_class(whitener, copies))
                self.components.append(Component(at, run[0], slots, whiteners[-1]))
                slopes += list(np.repeat((values[:, run] @ whitener).T, copies, axis=0))
        term = self.terms[members[0]]
        n_slopes = len(slopes) // copies
        block = GroupedBlock(
            codes=level_codes(design, term.start),
            n_levels=term.n_levels,
            slopes=tuple(None if (slope == 1).all() else slope for slope in slopes),
            predictors=tuple(predictors),
        )
        return GroupingEffects(
            name=term.call.grouping,
            is_random=True,
            block=block,
            prior=np.ones(block.size),
            whitener=direct_sum(whiteners),
            columns=np.repeat(np.hstack(columns), copies, axis=1),
            sets=np.tile(np.arange(copies), n_slopes),
        )


def predictors_entered(term: RandomTerm, family: Family) -> list[int]:
    """List the linear predictors in which a term has effects: its formula's, or every class's."""
    if family.held_predictor is None:
        return [term.call.predictor]
    return list(family.free_predictors)


def n_predictors_with_random_effects(family: Family) -> int:
    """Count the linear predictors that each random term enters."""
    return 1 if family.held_predictor is None else len(family.free_predictors)


def slopes_of(term: RandomTerm, design: Design) -> Floats:
    """Return what multiplies each of a term's effects in each row: 1, for an intercept."""
    blocks = {int(block.positions[0]): block for block in design.coded if len(block.positions)}
    multipliers = [blocks[place].multiplier for place in term.positions[:: term.n_levels]]
    ones = np.ones(design.n_rows)
    columns = [ones if values is None else design.used(values) for values in multipliers]
    return np.column_stack(columns).astype(np.float64, copy=False)


def whitener_of(term: RandomTerm, slopes: Floats) -> Floats:
    """Return the triangular matrix that makes some slopes orthonormal."""
    if slopes.shape[1] == 1 and (slopes == 1).all():
        return np.ones((1, 1))
    upper = np.linalg.qr(slopes, "r") / np.sqrt(len(slopes))
    sizes = np.sqrt(np.mean(slopes**2, axis=0))
    if len(upper) < len(sizes) or (np.abs(upper.diagonal()) <= 1e-10 * sizes).any():
        raise DataError(
            f"The slopes of {term.call.name} are collinear, or one is always zero, so their "
            "variances cannot be told apart. Remove one."
        )
    return np.ascontiguousarray(dtrtri(upper * np.sign(upper.diagonal())[:, None])[0])


def refuse_spanned(terms: Sequence[RandomTerm], design: Design, absorbed: AbsorbedLevels) -> None:
    """Refuse a random slope whose every effect is a sum of absorbed ones.

    One irregular set of effects shows it: if the absorbed effects hold that, they hold them all.
    """
    names = " and ".join(repr(grouping.name) for grouping in absorbed.indicators.groupings)
    for term in terms:
        if term.call.predictor:  # absorbed effects enter only the first
            continue
        effects = np.sin(np.arange(term.n_levels) ** 2 + 1.0)[level_codes(design, term.start)]
        slopes = slopes_of(term, design)
        for name, slope in zip(term.slopes.column_names, slopes.T, strict=True):
            if not absorbed.spans(slope * effects):
                continue
            what = "intercepts" if name == "Intercept" else f"slopes in {name!r}"
            way_out = "Remove the term, or that grouping from absorb="
            if slopes.shape[1] > 1 and name == "Intercept":
                way_out = f"For random slopes alone, write (0 + ... | {term.call.grouping})"
            raise DataError(
                f"The absorbed effects of {names} already hold the {what} of {term.call.name}, "
                f"which leaves nothing for their variance to describe. {way_out}."
            )


def _pseudo_inverse(lower: Floats) -> Floats:
    """Invert a triangular factor, directly unless it is nearly singular."""
    if np.abs(lower.diagonal()).min() > 0.01 * np.abs(lower).max():
        return dtrtri(lower, lower=True)[0]
    return np.linalg.pinv(lower, rcond=1e-10).astype(np.float64)


def _for_each_class(whitener: Floats, n_classes: int) -> Floats:
    return np.kron(whitener, np.eye(n_classes)).astype(np.float64)


def _by_grouping(terms: Sequence[RandomTerm]) -> list[list[int]]:
    """Gather the terms of each grouping, with the grouping of most effects first."""
    members: dict[str, list[int]] = {}
    for at, term in enumerate(terms):
        members.setdefault(term.call.grouping, []).append(at)
    return sorted(members.values(), key=lambda ats: -sum(len(terms[at].positions) for at in ats))
