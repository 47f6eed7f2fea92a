"""Kernels, and their weighted sums over many rows in blocks.

linear      k(x, z) = x·z
polynomial  k(x, z) = (gamma x·z + coef0) ** degree
rbf         k(x, z) = exp(-gamma ‖x - z‖²)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Floats, Functions, Plain
from glmnet_bridge.errors import DataError, FormulaError, check_choice, check_count, check_positive
from glmnet_bridge.linalg.threads import for_each
from glmnet_bridge.storage.schema import NUMBER, TEXT, Converted, Keyed, Record

_BLOCK = 512  # rows on each side of a block of kernel values
_SETTINGS = {"linear": (), "polynomial": ("gamma", "degree", "coef0"), "rbf": ("gamma",)}
KernelFunction = Callable[[Floats, Floats], ArrayLike]


@dataclass(frozen=True)
class Kernel:
    """A kernel with its settings. One of the user's has the name "callable" and a `function`."""

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0
    function: KernelFunction | None = None

    @classmethod
    def of(cls, kernel: str | KernelFunction, n_inputs: int, **settings: float | None) -> "Kernel":
        """Return the kernel that a user chose, checked. Settings of None take their defaults."""
        if not callable(kernel):
            check_choice("kernel", kernel, _SETTINGS)
        name = "callable" if callable(kernel) else kernel
        chosen = {key: value for key, value in settings.items() if value is not None}
        ignored = [key for key in chosen if key not in _SETTINGS.get(name, ())]
        if ignored:
            raise ValueError(f"The {name} kernel would ignore {ignored[0]}=. Leave it out.")
        gamma = chosen.get("gamma", 1 / n_inputs)
        coef0 = chosen.get("coef0", 1.0)
        check_positive("gamma", gamma)
        if coef0 != 0:
            check_positive("coef0, unless it is 0,", coef0)
        degree = check_count("degree", chosen.get("degree", 3))
        return cls(name, float(gamma), degree, float(coef0), kernel if callable(kernel) else None)

    @property
    def settings(self) -> dict[str, float]:
        """The settings that this kernel uses."""
        return {key: getattr(self, key) for key in _SETTINGS.get(self.name, ())}

    def sums(self, x: Floats, points: Floats, weights: Floats) -> Floats:
        """Return k(x, points) @ weights, holding one block of kernel values at a time."""
        totals = np.zeros((len(x), *weights.shape[1:]))

        def fill(rows: slice) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                for at in _blocks(len(points)):
                    totals[rows] += self._values(x[rows], points[at]) @ weights[at]

        if self.function is None and len(x):
            for_each(fill, _blocks(len(x)))
        else:  # the user's function may not be safe on threads
            for rows in _blocks(len(x)):
                fill(rows)
        if not math.isfinite(totals.sum()):
            raise DataError(
                f"The {self.name} kernel gave values that are not finite. Rescale the inputs, as "
                "with standardize()."
            )
        return totals

    def _values(self, x: Floats, z: Floats) -> Floats:
        if self.name == "rbf":
            from scipy.spatial.distance import cdist

            return np.exp(-self.gamma * cdist(x, z, "sqeuclidean"))
        if self.function is None:
            return (self.gamma * (x @ z.T) + self.coef0) ** self.degree
        values = np.asarray(self.function(x.copy(), z.copy()), dtype=np.float64)
        if values.shape != (len(x), len(z)):
            raise ValueError(
                f"kernel(x, z) takes two arrays of rows, and must return a value for each pair: "
                f"shape {(len(x), len(z))} here, not {values.shape}."
            )
        return values


def _restored(saved: Plain, functions: Functions) -> Kernel:
    """Return a saved kernel. A user's function is not saved, so must come in `functions`."""
    is_users = saved["name"] == "callable"
    if is_users and "kernel" not in functions:
        raise FormulaError(
            "The kernel is a function of your own, which a saved model does not hold. Pass "
            "functions={'kernel': ...}."
        )
    return Kernel.of(functions["kernel"] if is_users else saved["name"], 1, **saved["settings"])


KERNEL = Converted(
    Record(dict, name=TEXT, settings=Keyed(NUMBER)),
    lambda kernel: {"name": kernel.name, "settings": kernel.settings},
    _restored,
    takes_functions=True,
)


def _blocks(n_rows: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, n_rows, _BLOCK)]
