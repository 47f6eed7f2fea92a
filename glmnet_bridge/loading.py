"""Opening saved results."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from glmnet_bridge import classic
from glmnet_bridge._typing import Functions, TableLike
from glmnet_bridge._version import __version__
from glmnet_bridge.comparison import Comparison
from glmnet_bridge.errors import DataError, FormulaError, check_count, described
from glmnet_bridge.models import images, path
from glmnet_bridge.models.pooled import PooledResults
from glmnet_bridge.models.product import Product
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.results import Results
from glmnet_bridge.results.savable import Saved
from glmnet_bridge.storage import archive
from glmnet_bridge.storage.files import read_model

MODEL = Saved(
    Results,
    PooledResults,
    Product,
    path.PathResults,
    images.ImageResults,
    Comparison,
    classic.Circuit,
    classic.KernelMeanResults,
    classic.McCullochPittsResults,
    classic.PerceptronResults,
    classic.SigmoidNeuronResults,
)
_DAMAGE = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError, AssertionError),
    *(RuntimeError, MemoryError, EOFError, zipfile.BadZipFile),
)


def load(
    path: str | os.PathLike[str],
    *,
    data: TableLike | Sequence[TableLike] | None = None,
    functions: Functions | None = None,
    max_bytes: int = 2**32,
) -> Any:
    """Open the results that `save` wrote, in this release or any earlier one.

    Parameters
    ----------
    path : str or path
    data : table, optional
        The training rows, which the file does not hold. Residuals, fitted values and refits need
        them; predictions and the summary do not. Pooled results take a list of their tables,
        and so may a product.
    functions : dict, optional
        Your own functions, by the names that the formula calls them. Those of a custom family are
        "family.deviance" and "family.variance", a family of your own class is "family", and a
        classifier's kernel is "kernel". Nothing else is run but an allow-list of formula functions
        and operators.
    max_bytes : int, default 4 GiB
        A larger file is refused.

    Raises
    ------
    DataError
        If the file is truncated, altered, too large, or from a newer release.
    FormulaError
        If a function is missing from `functions`, or the formula would run what is not allowed.

    Notes
    -----
    Unused `functions` are ignored, so one dict can serve many files. The file's JSON document may
    have up to 64 MiB. Without `data`, a clustered fit has each coefficient's degrees of freedom,
    but conservative ones for other contrasts. Unlike a file, a pickle of a formula that calls a
    lambda needs cloudpickle.

    Examples
    --------
    >>> import tempfile
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ log(x)", {"y": [2, 3, 6, 7], "x": [1, 1, 2, 2]}, family="poisson")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/claims.gb")
    ...     loaded = gb.load(f"{folder}/claims.gb")
    >>> loaded.predict({"x": [2]}).round(3).tolist()
    [6.5]
    """
    if not isinstance(functions, Mapping | None):
        raise TypeError("functions must map names to functions, as in {'logit': logit}.")
    check_count("max_bytes", max_bytes)
    source = Path(path).expanduser()
    release = __version__
    with source.open("rb") as file:
        try:
            document, arrays = archive.read(file, max_bytes)
            release = str(document["release"])
            results = MODEL.read(read_model(document, arrays), functions or {})
            results.summary()  # which reads nearly every field, so any that disagree fail here
        except (DataError, FormulaError) as error:
            raise type(error)(f"Cannot load {str(source)!r}. {error}") from None
        except _DAMAGE as error:
            newer = f" Release {release} saved it: if that is newer, upgrade glmnet_bridge."
            raise DataError(
                f"Cannot load {str(source)!r}. Its contents are not those of a model ({error!r})."
                + newer * (release != __version__)
            ) from error
    if data is not None and not isinstance(results, FormulaResults | PooledResults | Product):
        raise ValueError(f"Loading {described(results)} would ignore data=. Leave it out.")
    return results if data is None else results.with_data(data)
