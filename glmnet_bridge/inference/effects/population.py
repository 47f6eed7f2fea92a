"""The population that a mixed model's groups were drawn from.

A random term t gives a row the effects zₜᵀbₜ, where zₜ holds the row's slopes and bₜ ~ N(0, Σₜ).
The terms are independent, so over the population the row's linear predictors have the covariance

    Ω = Σₜ zₜᵀ Σₜ zₜ.

The population-averaged mean is the average of the mean over that distribution. It rests on the
fixed coefficients β and on each Σₜ, whose errors are correlated. The fit writes those of Σₜ as
multiples of some independent errors e of one unit, which also move β by Jᵀe. So an estimate with
the gradients g in β and h in e has the variance

    gᵀ Cov(β) g + 2 hᵀJg + hᵀh.

Reference: Zeger, Liang and Albert (1988), Models for longitudinal data: a generalized estimating
equation approach.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.effects import level_codes
from glmnet_bridge.fitting.marginal.random_effects import predictors_entered, slopes_of
from glmnet_bridge.formula.terms.layout import RandomTerm
from glmnet_bridge.inference.covariance.skew import VarianceSkew
from glmnet_bridge.inference.effects.normal_averages import Averaged, NormalEffects, RowFunction
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import row_chunks

#: The argument random=: integrate the effects out, use each row's own, or set them to zero.
Random: TypeAlias = bool | Literal["average"]

_ROWS_AT_ONCE = 2**15
_POLYNOMIAL_LINKS = ("identity", "sqrt")
LINKS_WITH_POLE = ("inverse", "inverse_squared")
_FEW_NODES = 5  # exact for a polynomial, and the farthest is at 2.9 standard deviations
_SDS_FROM_POLE = 3.5


class TermDistribution(NamedTuple):
    """A random term's Σ, and its change with each independent error, along the first axis."""

    term: RandomTerm
    covariance: Floats
    changes: Floats


@dataclass(frozen=True, eq=False)
class Population:
    """The distributions of all the random terms.

    `coef_changes` is J, over the working columns. `centres` has each term's Σ as REML has it.
    """

    family: Family
    distributions: Sequence[TermDistribution]
    coef_changes: Floats
    centres: Sequence[Floats]

    @property
    def is_linear(self) -> bool:
        """Whether the average over the groups is just the mean of a group with no effects."""
        return self.family.has_variance_function and self.family.link.name == "identity"

    @property
    def is_exponential(self) -> bool:
        """Whether the average grows without bound, as the exponential of the variances."""
        return self.family.link.name == "log" and self.family.mean_range[1] == np.inf

    def skew(self, h: Floats) -> VarianceSkew:
        """Describe the variances' share of some logs, whose gradients in e are the rows of `h`."""
        changes = np.hstack(
            [each.changes.reshape(len(self.coef_changes), -1) for each in self.distributions]
        )
        sizes = np.abs(changes).max(axis=0, initial=np.finfo(float).tiny)

        def share_of(covariances: Sequence[Floats]) -> Floats:
            """Return the change in each log as the Σ go from zero to `covariances`."""
            entries = np.concatenate([covariance.ravel() for covariance in covariances])
            scaled = np.divide(entries, sizes, out=np.zeros(len(sizes)), where=changes.any(axis=0))
            return h @ np.linalg.lstsq((changes / sizes).T, scaled, rcond=None)[0]

        return VarianceSkew(
            fitted=share_of([each.covariance for each in self.distributions]),
            restricted=share_of(self.centres),
            errors=np.linalg.norm(h, axis=-1),
            n_groups=min(each.term.n_levels for each in self.distributions),
        )

    def means(self, design: Design, eta: Floats, with_slopes: bool = False) -> Averaged:
        """Return the population-averaged means of rows whose `eta` has no random effects."""
        family = self.family

        def slopes(eta: Floats) -> Floats:
            return family.mean_gradients(eta, np.ones(len(eta)), lambda by_row: by_row)

        return self.average(family.mean, slopes if with_slopes else None, design, eta)

    def average(
        self, function: RowFunction, derivative: RowFunction | None, design: Design, eta: Floats
    ) -> Averaged:
        """Average the mean, or one of its derivatives in η."""
        family = self.family
        chunks = []
        for at, effects in self.effects(design):
            if family.has_variance_function and family.link.name == "log":
                chunks.append(effects.average_exponential(function, derivative, eta[at]))
            else:
                n_nodes = self._n_nodes(effects, eta[at])
                chunks.append(effects.average(function, derivative, eta[at], n_nodes))
        return Averaged._make(np.concatenate(arrays) for arrays in zip(*chunks, strict=True))

    def unseen_rows(self, design: Design) -> Mask:
        """Mark the rows that are in some group that the fit did not have."""
        return np.any([_is_unseen(each.term, design) for each in self.distributions], axis=0)

    def effects(
        self, design: Design, only_unseen: bool = False
    ) -> Iterator[tuple[slice, NormalEffects]]:
        """Yield chunks of rows with their Ω: of all the terms, or of those in unseen groups."""
        entered = [predictors_entered(each.term, self.family) for each in self.distributions]
        predictors = sorted({predictor for own in entered for predictor in own})
        slopes = [slopes_of(each.term, design) for each in self.distributions]
        if only_unseen:
            for values, each in zip(slopes, self.distributions, strict=True):
                values *= _is_unseen(each.term, design)[:, None]

        n_matrices = 1 + len(self.coef_changes)
        for at in row_chunks(design.n_rows, at_least=_ROWS_AT_ONCE, at_most=_ROWS_AT_ONCE):
            totals = np.zeros((at.stop - at.start, n_matrices, len(predictors), len(predictors)))
            for each, values, own in zip(self.distributions, slopes, entered, strict=True):
                places = np.searchsorted(predictors, own)
                matrices = np.concatenate([each.covariance[None], each.changes])
                totals[:, :, places[:, None], places] += _quadratic_forms(values[at], matrices)
            yield at, NormalEffects(predictors, totals[:, 0], totals[:, 1:])

    def _n_nodes(self, effects: NormalEffects, eta: Floats) -> int | None:
        """Fix the number of nodes if η has the response's units, so its spread says nothing."""
        link = self.family.link.name
        if link in LINKS_WITH_POLE and 0 in effects.predictors:
            distances = np.abs(eta.reshape(len(eta), -1)[:, 0])
            if (distances < _SDS_FROM_POLE * np.sqrt(effects.covariances[:, 0, 0])).any():
                raise DataError(
                    f"Under the {link} link the mean has no average over groups: their fitted "
                    "distribution reaches the point where it is infinite. Pass random=True or "
                    "random=False, or fit with link='log'."
                )
            return _FEW_NODES
        return _FEW_NODES if link in _POLYNOMIAL_LINKS and effects.predictors == [0] else None


def in_no_group(design: Design, terms: Sequence[RandomTerm]) -> Design:
    """Return rows with zeros in the columns of some random terms, as those of new groups have."""
    firsts = {first for term in terms for first in term.positions[:: term.n_levels]}
    blocks = [
        block._replace(codes=np.full_like(block.codes, block.n_cells - 1))
        if len(block.positions) and block.positions[0] in firsts
        else block
        for block in design.coded
    ]
    return design.with_coded(blocks)


def gradients_of_totals(
    averaged: Averaged, weights: Floats, eta: Floats, pull_back: Callable[[Floats], Floats]
) -> Floats:
    """Return g and then h, in a row for each column of the averages' weighted total."""
    by_column = (weights[:, None, None] * averaged.slopes).swapaxes(0, 1)
    in_coefs = [pull_back(np.ascontiguousarray(own).reshape(eta.shape)) for own in by_column]
    return np.hstack([np.array(in_coefs), np.tensordot(weights, averaged.changes, 1)])


def _is_unseen(term: RandomTerm, design: Design) -> Mask:
    return level_codes(design, term.start) == term.n_levels


def _quadratic_forms(slopes: Floats, matrices: Floats) -> Floats:
    """Return zᵀΣz by row and matrix. In Σ, each slope is repeated for each predictor it enters."""
    n_slopes = slopes.shape[1]
    copies = matrices.shape[1] // n_slopes
    blocks = matrices.reshape(len(matrices), n_slopes, copies, n_slopes, copies)
    products = slopes[:, :, None] * slopes[:, None, :]
    return np.tensordot(products, blocks, axes=([1, 2], [1, 3]))
