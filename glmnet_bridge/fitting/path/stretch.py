"""The solutions at consecutive lambdas, of which only the nonzero coefficients are held."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.fitting.path.descent import LambdaSolution


class Stretch(NamedTuple):
    """Solution i has the next `counts[i]` of the standardised coefficients in `values`.

    Their `coordinates` index a flattened table of outputs by columns. The other fields have an
    entry for each solution, as in `LambdaSolution`.
    """

    counts: Indices
    coordinates: Indices
    values: Floats
    deviance: Floats
    converged: Mask
    on_boundary: Mask
    separated: Mask

    @classmethod
    def of(cls, solution: LambdaSolution) -> "Stretch":
        coordinates = np.flatnonzero(solution.coefs)
        return cls(
            counts=np.array([len(coordinates)]),
            coordinates=coordinates,
            values=solution.coefs.ravel()[coordinates],
            deviance=np.array([solution.deviance]),
            converged=np.array([solution.converged]),
            on_boundary=np.array([solution.on_boundary]),
            separated=np.array([solution.separated]),
        )

    @classmethod
    def joined(cls, stretches: Sequence["Stretch"]) -> "Stretch":
        return cls(*map(np.concatenate, zip(*stretches, strict=True)))

    def nonzero(self, at: int) -> tuple[Indices, Floats]:
        """Return the coordinates and the values of solution number `at`."""
        first = self.counts[:at].sum()
        entries = slice(first, first + self.counts[at])
        return self.coordinates[entries], self.values[entries]

    def head(self, n_solutions: int) -> "Stretch":
        n_values = self.counts[:n_solutions].sum()
        shortened = Stretch._make(field[:n_solutions] for field in self)
        return shortened._replace(
            coordinates=self.coordinates[:n_values], values=self.values[:n_values]
        )
