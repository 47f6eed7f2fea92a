"""A dataset in several parts, as a cluster would hold it."""

from functools import reduce
from operator import add

import numpy as np


class Parts:
    """It gives no other access to its rows."""

    def __init__(self, parts):
        self._parts, self.n_rows = parts, sum(part.n_rows for part in parts)

    @classmethod
    def of(cls, whole, cuts):
        return cls([whole.take(at) for at in np.split(np.arange(whole.n_rows), cuts)])

    def gather(self, function, *args):
        return [function(part, *args) for part in self._parts]

    def apply(self, function, *args):
        return Parts(self.gather(function, *args))

    def thinned(self, step):
        return Parts([part.thinned(step) for part in self._parts])

    def rebased(self, basis):
        return Parts([part.rebased(basis) for part in self._parts])

    def total(self, function, *args):
        return _sum(self.gather(function, *args))


def _sum(values):
    if not isinstance(values[0], tuple):
        return None if values[0] is None else reduce(add, values)
    sums = [_sum(each) for each in zip(*values, strict=True)]
    return getattr(values[0], "_make", tuple)(sums)
