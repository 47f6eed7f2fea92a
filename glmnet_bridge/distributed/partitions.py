"""A dataset whose parts are made, used and let go on Dask's workers."""

from collections.abc import Callable
from functools import reduce
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar

import dask
import numpy as np
from dask.delayed import Delayed

from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import single_threaded

T = TypeVar("T")
#: A function of a part, and its further arguments.
Transformation = tuple[Callable[..., object], tuple[object, ...]]
#: A number, an array, None, or a tuple of such: whatever a part returns to be added up.
Sums: TypeAlias = Any
_FAN_IN = 8  # results added by one task


class _Chain:
    """Functions applied in turn, as one task. Dask does not look inside it."""

    def __init__(self, steps: tuple[Transformation, ...]) -> None:
        self.steps = steps


def _run(chain: _Chain, value: object) -> object:
    with single_threaded():  # the worker's own threads already share out its cores
        for function, args in chain.steps:
            value = function(value, *args)
    return value


def _add(left: Sums, right: Sums) -> Sums:
    """Return the sum of two parts' results, field by field if they are tuples."""
    if isinstance(left, tuple):
        sums = map(_add, left, right)
        return left._make(sums) if hasattr(left, "_make") else tuple(sums)
    return None if left is None else left + right


def _add_all(*parts: Sums) -> Sums:
    with np.errstate(invalid="ignore", over="ignore"):  # the sums of an infeasible trial
        return reduce(_add, parts)


class Partitions:
    """Delayed sources, and the steps that make a part of each.

    Nothing is kept between passes. So the data may exceed memory, and Dask can remake whatever a
    lost worker held.
    """

    def __init__(
        self,
        sources: list[Delayed],
        steps: tuple[Transformation, ...] = (),
        n_rows: int | None = None,
    ) -> None:
        self._sources = sources
        self._steps = steps
        self._n_rows = n_rows

    @property
    def n_rows(self) -> int:
        if self._n_rows is None:
            self._n_rows = self.total(attrgetter("n_rows"))
        return self._n_rows

    def total(self, function: Callable[..., T], *args: object) -> T:
        """Return the sum of `function` over the parts.

        The workers add in a tree whose order is fixed, so that rounding is the same in every run.
        """
        level = self._tasks(function, args)
        while len(level) > 1:
            groups = (level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN))
            level = [dask.delayed(_add_all)(*group) for group in groups]
        return level[0].compute()

    def gather(self, function: Callable[..., T], *args: object) -> list[T]:
        """Return the result of `function` on each part."""
        return list(dask.compute(*self._tasks(function, args)))

    def apply(self, function: Callable[..., object], *args: object) -> "Partitions":
        """Return the dataset whose parts are `function` of these. Nothing is computed yet."""
        return Partitions(self._sources, (*self._steps, (function, args)))

    def replacing(self, old: object, new: object) -> "Partitions":
        """Return the same rows, made by steps that are given `new` wherever they had `old`."""
        steps = tuple(
            (function, tuple(new if argument is old else argument for argument in args))
            for function, args in self._steps
        )
        return Partitions(self._sources, steps, self._n_rows)

    def rebased(self, basis: Basis | None) -> "Partitions":
        steps = (*self._steps, (Observations.rebased, (basis,)))
        return Partitions(self._sources, steps, self._n_rows)

    def thinned(self, factor: int) -> "Partitions":
        """Return a sample that stays on the workers, so that passes over it read no files."""
        tasks = self.apply(Observations.thinned, factor)._tasks(Observations.compacted, ())
        return Partitions(list(dask.persist(*tasks)))

    def _tasks(self, function: Callable[..., object], args: tuple[object, ...]) -> list[Delayed]:
        # As a node of its own, the chain is sent once and not with every task.
        chain = dask.delayed(_Chain((*self._steps, (function, args))), traverse=False)
        return [dask.delayed(_run)(chain, source) for source in self._sources]
