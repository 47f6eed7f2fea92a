"""Rows in a basis of full rank that is fit to solve in."""

from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.estimation.observations import Dataset, Observations
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.cholesky import least_damped
from glmnet_bridge.linalg.conditioning import Conditioned, condition, needs_no_change

_THINNING = 16
_LEAST_SAMPLE = 4_000
_AMPLE_SAMPLE = 1_000_000
_LEAST_SAMPLE_FOR_EACH_COLUMN = 30


@dataclass(frozen=True)
class Problem:
    """A dataset in the working columns of `basis`.

    `sample` is a thinned copy of a large dataset, and `gram` is the weighted Gram of the sample if
    there is one, or else of the whole. `found` is set if the basis is more than a shift.
    """

    data: Dataset
    basis: Basis
    gram: Floats
    sample: Dataset | None = None
    found: Conditioned | None = None

    @property
    def size(self) -> int:
        return len(self.basis.kept)


def prepare(data: Dataset, n_columns: int, intercept: int | None) -> Problem:
    """Centre the columns, drop the aliased ones and mend any near collinearity.

    A sample that is of full rank shows that the whole is, so usually only a sample is read.
    """
    least = max(_LEAST_SAMPLE, _LEAST_SAMPLE_FOR_EACH_COLUMN * n_columns)
    large = data.n_rows >= _THINNING * least
    thinning = max(_THINNING, data.n_rows // max(least, _AMPLE_SAMPLE))
    sample = data.thinned(thinning) if large else data
    basis = centred(sample, n_columns, intercept)
    sample = sample.rebased(basis)
    gram = sample.total(prior_gram)
    if needs_no_change(basis, gram):
        if not large:
            return Problem(sample, basis, gram)
        return Problem(data.rebased(basis), basis, gram, sample)
    problem = identify(data, basis)
    if not large:
        return problem
    sample = sample.rebased(problem.basis)
    return replace(problem, gram=sample.total(prior_gram), sample=sample)


def identify(data: Dataset, shifted: Basis) -> Problem:
    """Find which of a shifted basis's columns these rows can estimate."""
    found = condition(shifted, lambda basis: data.total(prior_gram, basis))
    return Problem(data.rebased(found.basis), found.basis, found.gram, None, found)


def centred(
    data: Dataset, n_columns: int, intercept: int | None, kept: Indices | None = None
) -> Basis:
    """Return the basis that centres the dense columns, of all columns or those `kept`."""
    shift = np.zeros(n_columns)
    if intercept is not None and data.n_rows:
        totals = data.total(_dense_totals)
        shift = totals / totals[intercept]
        shift[intercept] = 0
    basis = Basis.shifted(shift, intercept)
    return basis if kept is None else replace(basis, kept=kept)


def _dense_totals(part: Observations) -> Floats:
    design = part.design if part.design.basis is None else part.design.rebased(None)
    totals = design.transpose_matvec(part.weights_or_ones())
    for block in design.coded:
        totals[block.positions] = 0
    return totals


def prior_gram(part: Observations, basis: Basis | None = None) -> Floats:
    design = part.design if basis is None else part.design.rebased(basis)
    return design.sandwich(part.weights_or_ones())


def least_squares(data: Dataset) -> Floats:
    """Return the weighted regression of a dataset's response on its design."""
    moments, gram = data.total(_normal_equations)
    return least_damped(gram).solve(moments)


def _normal_equations(part: Observations) -> tuple[Floats, Floats]:
    weights = part.weights_or_ones()
    return part.design.accumulate(weights * part.y, weights)
