"""Saving and loading."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from glmnet_bridge._version import __version__
from glmnet_bridge.errors import DataError, FormulaError, check_count
from glmnet_bridge.models.results import Results
from glmnet_bridge.storage import archive
from glmnet_bridge.storage.codec import Decoder, Encoder
from glmnet_bridge.storage.registry import RESULTS

FORMAT = 1
_DAMAGE = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError, AssertionError),
    *(RuntimeError, MemoryError, EOFError, zipfile.BadZipFile),
)


def save(results: Any, path: str | os.PathLike[str]) -> None:
    target, encode = Path(path).expanduser(), Encoder()
    document = {"format": FORMAT, "release": __version__, "results": encode(results)}
    archive.write(target, document, encode.arrays)


def load(
    path: str | os.PathLike[str],
    *,
    data: Any = None,
    functions: Mapping[str, Any] | None = None,
    max_bytes: int = 2**32,
) -> Any:
    """Open the results that `save` wrote, in this release or any earlier one.

    Parameters
    ----------
    path : str or path
    data : table, optional
        The training rows, which the file does not hold. Residuals, fitted values and refits need
        them; predictions and the summary do not.
    functions : dict, optional
        Your own functions, by the names that the formula calls them. Those of a custom family are
        "family.deviance" and "family.variance", and a classifier's kernel is "kernel". Nothing else
        is run but an allow-list of formula functions and operators.
    max_bytes : int, default 4 GiB
        A larger file is refused.

    Raises
    ------
    DataError
        If the file is truncated, altered, too large, or from a newer release.
    FormulaError
        If a function is missing from `functions`, or the formula would run what is not allowed.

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
    source, release = Path(path).expanduser(), __version__
    with source.open("rb") as file:
        try:
            document, arrays = archive.read(file, max_bytes)
            release = str(document["release"])
            results = _results(document, Decoder(arrays, functions or {}))
        except (DataError, FormulaError) as error:
            raise type(error)(f"Cannot load {str(source)!r}. {error}") from None
        except _DAMAGE as error:
            newer = f" Release {release} saved it: if that is newer, upgrade glmnet_bridge."
            raise DataError(
                f"Cannot load {str(source)!r}. Its contents are not those of a model ({error!r})."
                + newer * (release != __version__)
            ) from error
    if data is not None and not isinstance(results, Results):
        raise ValueError(f"A {type(results).__name__} would ignore data=. Leave it out.")
    return results if data is None else results.with_data(data)


def _results(document: dict[str, Any], decode: Decoder) -> Any:
    if document["format"] > FORMAT:
        raise DataError(
            f"It is in format {document['format']}, from the newer release {document['release']}. "
            f"This release reads up to format {FORMAT}: upgrade glmnet_bridge."
        )
    results = decode(document["results"])
    if type(results) not in RESULTS.values():
        raise TypeError(f"it holds a {type(results).__name__}")
    results.summary()  # which reads nearly every field, so any that do not agree fail here
    return results
