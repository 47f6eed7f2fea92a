"""Ridge steps with more columns than rows, solved through a matrix of rows by rows.

Z holds the penalised columns and F the free ones, W is the rows' curvature, Q = λ diag(l2) the
ridge, and g = score - Q β the penalised score. A Newton step (δ, γ) solves

    Zᵀ W^½ t + Q δ = g_Z,    Fᵀ W^½ t = g_F,    where t = W^½ (Z δ + F γ).

Eliminating δ (the Woodbury identity) leaves A = I + W^½ K W^½ / λ, with K = Z diag(1 / l2) Zᵀ:

    t = A⁻¹ W^½ (Z Q⁻¹ g_Z + F γ),    δ = Q⁻¹ (g_Z - Zᵀ W^½ t),

and putting this t in the second equation gives γ. K depends on neither λ nor W.
"""

from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.path.columns import Columns, Selection
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.threads import sum_over
from glmnet_bridge.penalties import Penalty
from glmnet_bridge.solvers.coordinate import Minimum, Quadratic

_COLUMNS_AT_A_TIME = 1024


class RidgeKernel:
    """The kernel K as `matrix`, and F as `free_columns`. They serve every λ and every step."""

    def __init__(self, columns: Columns, selection: Selection, unit_l2: Floats) -> None:
        self.selection = selection
        self.unit_l2 = unit_l2
        self.penalised = unit_l2 > 0

        def kernel_of_columns(places: Indices) -> Floats:
            scaled = columns.select(selection.positions[places]).to_dense()
            scaled /= np.sqrt(unit_l2[places])
            return scaled @ scaled.T

        places = np.flatnonzero(self.penalised)
        groups = np.array_split(places, 1 + len(places) // _COLUMNS_AT_A_TIME)
        self.matrix = sum_over(kernel_of_columns, groups)
        self.free_columns = columns.select(selection.positions[~self.penalised]).to_dense()


@dataclass(eq=False)
class DualQuadratic(Quadratic):
    """A quadratic model of the deviance, with the rows' `curvature` W, minimised in the dual."""

    kernel: RidgeKernel
    curvature: Floats

    def minimise(
        self, point: Floats, score: Floats, penalty: Penalty, absolute: float, relative: float
    ) -> Minimum:
        """Return the exact minimum under a ridge. The tolerances are not needed."""
        kernel = self.kernel
        selection = kernel.selection
        penalised = kernel.penalised
        root_w = np.sqrt(self.curvature)
        n_rows = len(root_w)
        lam = penalty.quadratic.max() / kernel.unit_l2.max()
        q_inverse = np.divide(1, penalty.quadratic, np.zeros(len(point)), where=penalised)
        penalised_score = score - penalty.gradient(point)

        system = kernel.matrix * (root_w / lam) * root_w[:, None]
        system.flat[:: n_rows + 1] += 1  # A
        slots = selection.spread((q_inverse * penalised_score)[None])
        eta_of_score = selection.combine(slice(0, n_rows), slots)  # Z Q⁻¹ g
        weighted_free = kernel.free_columns.T * root_w  # Fᵀ W^½
        solutions = _solve(system, np.vstack([root_w * eta_of_score, weighted_free]))
        t_of_score = solutions[0]
        t_per_free = solutions[1:]
        free_step = _solve(
            weighted_free @ t_per_free.T, penalised_score[~penalised] - weighted_free @ t_of_score
        )
        t = t_of_score + free_step @ t_per_free

        step = q_inverse * (penalised_score - selection.products((root_w * t)[None])[0])
        step[~penalised] = free_step
        return Minimum(
            point=point + step,
            deviance_decrease=float(2 * step.dot(score) - t.dot(t)),
            decrease=float(step.dot(penalised_score)),
            solved=True,
        )


def _solve(matrix: Floats, rhs: Floats) -> Floats:
    return DenseInformation(matrix).least_damped().solve(rhs)
