"""Names for the types used throughout."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | Sequence[int] | np.random.Generator | None


class _Frame(Protocol):
    @property
    def columns(self) -> object: ...


#: A pandas, Polars, PyArrow or Dask table, a structured array, or a dict of columns.
TableLike: TypeAlias = pd.DataFrame | _Frame | Mapping[Any, object] | NDArray[np.void]
#: A value for each row: the name of a column, an array or a Series.
RowValues: TypeAlias = str | pd.Series | ArrayLike | Sequence[Hashable] | None
#: A level of a factor, a class of a response, or a name that a user chose.
Label: TypeAlias = Hashable
#: Nested dicts and lists of scalars and arrays, as saved models hold.
Plain: TypeAlias = Any
#: The user's own code that a saved model needs, by name.
Functions: TypeAlias = Mapping[str, Any]
#: Whatever a part of a user's formula evaluates to.
Operand: TypeAlias = Any
#: One column as a user holds it: an array, Series or list of any library, or a single value.
ColumnLike: TypeAlias = Any
#: A NumPy matrix or a SciPy sparse one. SciPy is not imported to name it, as that is slow.
Matrix: TypeAlias = Any
