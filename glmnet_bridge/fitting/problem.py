"""The rows of a fit, in working columns that are of full rank and well conditioned.

Before any iteration the numeric columns are centred, and the Gram XᵀWX is taken under the prior
weights. If it shows aliasing or near collinearity, `linalg.conditioning` drops or replaces columns.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.families import Family
from glmnet_bridge.likelihoods.curvature import as_matrices
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.conditioning import Conditioned, condition, needs_no_change
from glmnet_bridge.linalg.information import DenseInformation, Information
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.parts import CompactParts
from glmnet_bridge.linalg.standardiser import dense_totals

_THINNING = 16  # a large fit takes its first steps on one row in so many
_LEAST_SAMPLE = 4_000
_AMPLE_SAMPLE = 1_000_000
_LEAST_SAMPLE_FOR_EACH_COLUMN = 30


@dataclass(frozen=True)
class Problem:
    """A dataset in the working columns of `basis`.

    `sample` is a thinned copy of a large dataset, and `gram` is the weighted Gram of the sample if
    there is one, or else of the whole. `conditioned` is set if the basis is more than a shift. If
    only some coefficients are `free`, the others are held at zero.
    """

    data: Dataset
    basis: Basis
    gram: Information
    sample: Dataset | None = None
    conditioned: Conditioned | None = None
    free: Mask | None = None

    @property
    def size(self) -> int:
        return len(self.basis.kept)

    def alias_probe(self) -> Floats | None:
        """Return a vector d with xᵀd = 0 for estimable rows x, or None if every row is estimable.

        It blends the dependencies among the columns, so that a row that breaks any has a large xᵀd.
        """
        if self.conditioned is None or not (
            len(self.conditioned.dependencies) or len(self.conditioned.empty)
        ):
            return None
        _, _, dependencies, sizes, empty = self.conditioned
        typical = np.abs(dependencies) @ sizes / math.sqrt(self.data.n_rows or 1)
        blend = 1e5 * (2 + np.sin(np.arange(len(typical) + len(empty))))  # so that none cancel
        probe = blend[: len(typical)] / np.where(typical > 0, typical, 1.0) @ dependencies
        probe[empty] += blend[len(typical) :]
        return probe


def prepare(data: Dataset, n_columns: int, intercept: int | None) -> Problem:
    """Centre the columns, drop the aliased ones and mend any near collinearity.

    A sample that is of full rank shows that the whole is, so usually only a sample is read.
    """
    sample = sample_of(data, n_columns) or data
    is_large = sample is not data
    basis = centred(sample, n_columns, intercept)
    sample = sample.rebased(basis)
    gram = sample.total(prior_gram)
    if needs_no_change(basis, gram):
        if not is_large:
            return Problem(sample, basis, gram)
        return Problem(data.rebased(basis), basis, gram, sample)
    problem = identify(data, basis)
    if not is_large:
        return problem
    sample = sample.rebased(problem.basis)
    return replace(problem, gram=sample.total(prior_gram), sample=sample)


def sample_of(data: Dataset, n_columns: int) -> Dataset | None:
    """Return a thinned copy of the rows, if they are so many that it is worth fitting first."""
    least = max(_LEAST_SAMPLE, _LEAST_SAMPLE_FOR_EACH_COLUMN * n_columns)
    if data.n_rows < _THINNING * least:
        return None
    return data.thinned(max(_THINNING, data.n_rows // max(least, _AMPLE_SAMPLE)))


def identify(data: Dataset, shifted: Basis) -> Problem:
    """Find which of a shifted basis's columns these rows can estimate."""
    conditioned = condition(shifted, lambda basis: data.total(prior_gram, basis))
    return Problem(
        data.rebased(conditioned.basis), conditioned.basis, conditioned.gram, None, conditioned
    )


def identified(data: Dataset, like: Basis) -> Problem:
    """Find which of the columns that `like` keeps these rows can estimate."""
    return identify(data, centred(data, like.n_columns, like.intercept, like.kept))


def centred(
    data: Dataset, n_columns: int, intercept: int | None, kept: Indices | None = None
) -> Basis:
    """Return the basis that centres the dense columns, of all columns or those `kept`."""
    shift = np.zeros(n_columns)
    if intercept is not None and data.n_rows:
        totals = data.total(dense_totals)
        shift = totals / totals[intercept]
        shift[intercept] = 0
    basis = Basis.shifted(shift, intercept)
    return basis if kept is None else replace(basis, kept=kept)


def prior_gram(part: Observations, basis: Basis | None = None) -> Information:
    """Return XᵀWX under the prior weights, in the working columns of `basis` if one is given."""
    design = part.design if basis is None else part.design.rebased(basis)
    weights = part.weights_or_ones()
    if design.owners is None:
        return design.gram(weights)
    owners = design.working_owners  # columns of two linear predictors are never aliased
    if not CompactParts.suit(design):
        return DenseInformation(design.sandwich(weights) * (owners[:, None] == owners))
    gram = weights.sum() * np.eye(len(owners))
    if len(first := np.flatnonzero(owners == 0)):
        gram[np.ix_(first, first)] = design.owned_by(0).sandwich(weights)
    return DenseInformation(gram)


def working_weights(part: Observations, family: Family, coefs: Floats) -> Floats:
    """Return each row's expected information at some coefficients, in a family of one mean."""
    terms = family.row_terms(part.y, part.linear_predictor(coefs), part.weights)
    return as_matrices(terms.curvature).entry(0, 0)


def owners_of(data: Dataset) -> Indices | None:
    """Return the linear predictor of each working column, if they have their own."""
    return data.gather(_owners)[0]


def predictors_have_own_columns(data: Dataset, family: Family) -> bool:
    """Say whether each linear predictor has columns of its own, as in a two-part model."""
    return family.has_own_columns and owners_of(data) is not None


def _owners(part: Observations) -> Indices | None:
    return None if part.design.owners is None else part.design.working_owners


def least_squares(data: Dataset) -> Floats:
    """Return the weighted regression of a dataset's response on its design."""
    moments, gram = data.total(_normal_equations)
    return gram.least_damped().solve(moments)


def _normal_equations(part: Observations) -> tuple[Floats, Information]:
    weights = part.weights_or_ones()
    return part.design.normal_equations(weights * part.y, weights)
