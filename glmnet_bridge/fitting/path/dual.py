"""Ridge steps with more columns than rows, solved through a matrix of rows by rows."""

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
    """The sum of z z' / l2 over the penalised columns z, which serves every lambda and step."""

    def __init__(self, columns: Columns, selection: Selection, unit_l2: Floats) -> None:
        self.selection, self.unit_l2, self.penalised = selection, unit_l2, unit_l2 > 0

        def of_group(places: Indices) -> Floats:
            scaled = Selection(columns, selection.positions[places]).to_dense()
            scaled /= np.sqrt(unit_l2[places])
            return scaled @ scaled.T

        places = np.flatnonzero(self.penalised)
        groups = np.array_split(places, 1 + len(places) // _COLUMNS_AT_A_TIME)
        self.matrix = sum_over(of_group, groups)
        self.free_columns = Selection(columns, selection.positions[~self.penalised]).to_dense()


@dataclass(eq=False)
class DualQuadratic(Quadratic):
    """A model of the deviance whose ridge minimum follows from the Woodbury identity."""

    kernel: RidgeKernel
    curvature: Floats

    def minimise(
        self, point: Floats, score: Floats, penalty: Penalty, absolute: float, relative: float
    ) -> Minimum:
        """Solve exactly, for t = sqrt(curvature) times the change in the linear predictor."""
        kernel, roots = self.kernel, np.sqrt(self.curvature)
        selection, penalised = kernel.selection, kernel.penalised
        lam = penalty.quadratic.max() / kernel.unit_l2.max()
        softness = np.divide(1, penalty.quadratic, np.zeros(len(point)), where=penalised)
        pull = score - penalty.gradient(point)
        reach = selection.combine(slice(0, len(roots)), selection.spread((softness * pull)[None]))

        system = kernel.matrix * (roots / lam) * roots[:, None]
        system.flat[:: len(roots) + 1] += 1
        free = kernel.free_columns.T * roots
        solved = _solve(system, np.vstack([roots * reach, free]))
        free_step = _solve(free @ solved[1:].T, pull[~penalised] - free @ solved[0])
        t = solved[0] + free_step @ solved[1:]

        step = softness * (pull - selection.products((roots * t)[None])[0])
        step[~penalised] = free_step
        decrease = float(2 * step.dot(score) - t.dot(t))
        return Minimum(point + step, decrease, float(step.dot(pull)), True)


def _solve(matrix: Floats, rhs: Floats) -> Floats:
    return DenseInformation(matrix).least_damped().solve(rhs)
