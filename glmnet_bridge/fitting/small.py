"""A small GLM, ordinal or multinomial model in one call of the core, to spare Python's time.

The core does just what `problem.py`, `start.py` and `solve.py` do when all goes well. It centres
the columns, checks that they are well conditioned, chooses a cold start, takes full Newton steps
and inverts the information. At the first sign of anything else it gives up, and those modules start
afresh. `tests/engine/test_small_fits.py` holds the two routes to the same iterates.
"""

import math

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.objective import Dispersion
from glmnet_bridge.fitting.problem import Problem
from glmnet_bridge.fitting.solve import Solved
from glmnet_bridge.fitting.start import mean_for_regression, offset_total, starting_targets
from glmnet_bridge.likelihoods.thresholds import ThresholdRows
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import DenseCovariance
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import ROUNDING_FLOOR
from glmnet_bridge.solvers.objective import Evaluation, Iteration, Solution, Status

# With more columns the passes outweigh Python, and Ctrl-C should be heard between them.
_MOST_COLUMNS = 100


def solve_small(
    data: Dataset, intercept: int | None, family: Family, control: Control, start: Floats | None
) -> Solved | None:
    """Return what `prepare` and `solve` would, or None unless the problem is small and plain.

    Any `start` has coefficients of the design's own columns.
    """
    if not (isinstance(data, Observations) and intercept == 0 and _is_small(data)):
        return None
    model = _compiled(data, family)
    if model is None or not _takes_plain_steps(family, control):
        return None
    design = data.design
    first = design if design.owners is None else design.owned_by(0)
    n_sets = len(family.free_predictors) if family.has_reference_class else 1
    if n_sets * first.slots.n_slots > _MOST_COLUMNS:
        return None
    size = n_sets * design.n_columns
    totals = Totals.of(data, family)
    weighted_target = None
    if start is None:
        null_eta = family.starting_eta(totals)[family.free_predictors]
        start = np.zeros(size)
        # The later intercepts are those of the other classes, or else the log gaps.
        start[first.n_columns :: 1 if n_sets == 1 else first.n_columns] = null_eta[1:]
        start[0] = null_eta[0] - offset_total(data) / totals.weight
        if (mean := mean_for_regression(family, totals)) is not None:
            target = starting_targets(data, family, mean, null_eta)[0]
            weighted_target = data.weights_or_ones() * target

    dispersion = Dispersion.of(family, totals)
    vectors = np.empty((3, size))
    matrices = np.empty((3, size, size))
    records = native.fit_small(
        model,
        control.curvature,
        first.native,
        first.slots.picks,
        np.asarray(data.y, np.float64),
        data.weights,
        data.offset,
        start,
        weighted_target,
        dispersion,
        control.tol,
        control.limit,
        vectors,
        matrices,
    )
    if not records:
        return None

    shift, params, score = vectors
    gram, information, inverse = matrices
    # The start follows no step, and the core takes only full ones.
    steps = [Iteration(deviance, score_norm, 1.0) for deviance, score_norm in records[1:]]
    history = (Iteration(*records[0], math.nan), *steps)
    evaluation = Evaluation(history[-1].deviance, score, DenseInformation(information))
    own = slice(design.n_columns)
    basis = Basis.shifted(shift[own], intercept)
    return Solved(
        problem=Problem(data.rebased(basis), basis, DenseInformation(gram[own, own])),
        solution=Solution(params, evaluation, Status.CONVERGED, history, control.curvature),
        dispersion=dispersion.at(evaluation.deviance),
        information=evaluation.matrix,
        inverse=DenseCovariance(inverse),
    )


def _compiled(
    rows: Observations, family: Family
) -> native.Likelihood | native.Link | native.Softmax | None:
    """Return the core's twin of the family, which for an ordinal model is its link."""
    likelihood = family.joint_likelihood
    owners = rows.design.owners
    n_predictors = len(family.predictors)
    if isinstance(likelihood, ThresholdRows):
        if n_predictors == 1:
            return likelihood.link
        last_owners = [] if owners is None else owners[-n_predictors:].tolist()
        has_gaps_last = last_owners == list(range(n_predictors))
        return likelihood.link if has_gaps_last and likelihood.takes_compact(rows) else None
    loss = likelihood.row_loss
    if loss is None or owners is not None:
        return None
    if family.has_reference_class and rows.offset is None:
        assert family.held_predictor is not None
        return native.Softmax(n_predictors, family.held_predictor)
    return loss.compiled


def _is_small(rows: Observations) -> bool:
    """Say whether the rows are one chunk, of columns that are each one of the core's slots."""
    design = rows.design
    is_plain = design.basis is None and design.slots.matrix is None
    is_one_chunk = rows.n_rows > 0 and len(design.chunks) == 1
    return is_plain and is_one_chunk


def _takes_plain_steps(family: Family, control: Control) -> bool:
    """Say whether Newton's method runs unwatched to the end, on the standard errors' curvature."""
    if not control.second_order or control.progress or control.tol > ROUNDING_FLOOR:
        return False
    if control.keeps_iterates:
        return False
    has_its_curvature = family.is_canonical or control.curvature == family.information_kind
    return has_its_curvature and not has_edges(family)
