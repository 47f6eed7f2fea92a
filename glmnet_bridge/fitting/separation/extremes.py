"""Other directions that separate the training rows as well as the fitted one does.

A *rival* is an outcome other than a training row's own. Let a_i·d be the *lead* that a direction d
gives the row's outcome over a rival: the change in their log odds. Every d with

    a_i·d ≥ 0 where the fit rules the rival out, and a_i·d = 0 elsewhere,

leaves the likelihood at its supremum (Albert and Anderson 1984). These directions form a cone. The
data determine a new row's limit only if all of them put it on the same side (Geyer 2009).

It is enough to check the cone's extreme rays, or *edges*. They are the vertices of a *slice*: the
polytope in which the cone meets a hyperplane. In few dimensions all of them are found, and no
undetermined row is missed. In more they are very many, and a saved model that held them all would
disclose training rows, so linear programs find only some. A row that one of those puts on the other
side is certainly undetermined.
"""

import numpy as np
from scipy.linalg import null_space

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.separation.base import EDGE_TOLERANCE, Separation, by_outcome
from glmnet_bridge.linalg.directions import LEAST_SHIFT
from glmnet_bridge.linalg.observations import Dataset, Observations

_MOST_COEFFICIENTS = 200
_MOST_ENTRIES = 20_000_000  # in all the a_i; so many rows leave a very narrow cone
_N_PROGRAMS = 32
_MOST_DIMENSIONS = 5  # of a cone whose edges are all sought
_MOST_EDGES = 200
_ROWS_A_ROUND = 200  # the constraints added to a linear program at a time
_RANK_TOLERANCE = 1e-10


def extreme_directions(data: Dataset, separation: Separation) -> Floats | None:
    """Return edges of the cone, as `Separation.extremes` holds them, or None if it has but one."""
    columns = separation.design_columns
    n_log_odds = len(by_outcome(separation.direction)) - 1
    n_coefficients = n_log_odds * len(columns)
    n_entries = data.n_rows * n_log_odds * n_coefficients
    if not 1 < n_coefficients <= _MOST_COEFFICIENTS or n_entries > _MOST_ENTRIES:
        return None
    parts = data.gather(_leads, separation, columns)
    rows, leads = map(np.concatenate, zip(*parts, strict=True))
    sizes = np.abs(rows).max(axis=0)
    sizes[sizes == 0] = 1
    rows /= sizes
    is_ahead = leads > LEAST_SHIFT
    # The cone lies in the null space of the rows where a_i·d must be zero.
    tied_rows = np.linalg.qr(rows[~is_ahead], mode="r")
    free = null_space(tied_rows, _RANK_TOLERANCE) if len(tied_rows) else np.eye(n_coefficients)
    if free.shape[1] < 2:
        return None
    # In units of the fitted direction's leads, and in orthonormal coordinates.
    relative = rows[is_ahead] @ free / leads[is_ahead, None]
    left, singular, right = np.linalg.svd(relative, full_matrices=False)
    is_kept = singular > _RANK_TOLERANCE * singular[0]
    if is_kept.sum() < 2 or not len(edges := _edges(left[:, is_kept])):
        return None
    directions = edges / singular[is_kept] @ right[is_kept] @ free.T / sizes
    return directions.reshape(len(edges), n_log_odds, len(columns))


def _leads(part: Observations, separation: Separation, columns: Indices) -> tuple[Floats, Floats]:
    """Return each a_i, of a row's leading outcome over a rival, and the fitted direction's lead."""
    shifts = separation.shifts_by_outcome(part.design)
    units = np.eye(shifts.shape[1])
    leader = shifts.argmax(axis=1)
    row, rival = np.nonzero(units[leader] == 0)
    contrasts = (units[leader[row]] - units[rival])[:, 1:]
    values = part.design.select(columns).to_dense()[row]
    products = contrasts[:, :, None] * values[:, None, :]
    leads = shifts[row, leader[row]] - shifts[row, rival]
    return products.reshape(len(row), contrasts.shape[1] * len(columns)), leads


def _edges(rows: Floats) -> Floats:
    """Return distinct edges of the cone `rows` c ≥ 0, each scaled so that max(`rows` c) = 1."""
    centre = rows.sum(axis=0)
    within_slice = null_space(centre[None])
    if 2 < len(centre) <= _MOST_DIMENSIONS:
        every = _all_edges(rows, centre, within_slice)
        if every is not None:
            return every
    objectives = within_slice.T
    if len(objectives) > 1:
        objectives = np.random.default_rng(0).normal(size=(_N_PROGRAMS // 2, len(within_slice) - 1))
        objectives = objectives @ within_slice.T
    edges: dict[bytes, Floats] = {}
    for objective in (*objectives, *-objectives):
        if (edge := _minimising_edge(rows, centre, objective)) is not None:
            edges.setdefault((edge.round(8) + 0.0).tobytes(), edge)
    return np.array(list(edges.values()))


def _all_edges(rows: Floats, centre: Floats, within_slice: Floats) -> Floats | None:
    """Return the vertices of the slice c = `centre` + Nu, or None if they are too many.

    N is `within_slice`, and A is `rows`. The fitted direction is the centre, where Ac = 1. So the
    slice is 1 + ANu ≥ 0, and by polar duality its vertices correspond to the facets of the convex
    hull of the rows of -AN.
    """
    from scipy.spatial import ConvexHull, QhullError

    try:
        facets = np.unique(ConvexHull(-rows @ within_slice).equations, axis=0)
    except QhullError:
        return None
    normals = facets[:, :-1]
    distances = -facets[:, -1:]
    edges = distances * centre + normals @ within_slice.T
    if len(edges) > _MOST_EDGES:
        return None
    leads = np.array([(lead.min(), lead.max()) for lead in (rows @ edge for edge in edges)])
    is_sound = (leads[:, 0] >= -EDGE_TOLERANCE / 10 * leads[:, 1]).all()
    return edges / leads[:, 1:] if is_sound else None


def _minimising_edge(rows: Floats, centre: Floats, objective: Floats) -> Floats | None:
    """Return the edge that minimises objective·c on the slice centre·c = 1, or None on failure.

    Constraints are added only as they are violated. The columns of `rows` are orthonormal, so the
    slice lies within the unit ball.
    """
    from scipy.optimize import linprog

    normals = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)
    active = np.argsort(normals @ centre)[:_ROWS_A_ROUND]
    while True:
        answer = linprog(
            objective, -normals[active], np.zeros(len(active)), centre[None], [1], bounds=(-1, 1)
        )
        if not answer.success:
            return None
        edge = answer.x / (rows @ answer.x).max()
        violated = np.flatnonzero(rows @ edge < -EDGE_TOLERANCE / 10)
        if not len(violated):
            return edge
        unused = np.setdiff1d(violated, active)
        if not len(unused):  # so the solver was too rough
            return None
        active = np.r_[active, unused[np.argsort(normals[unused] @ edge)[:_ROWS_A_ROUND]]]
