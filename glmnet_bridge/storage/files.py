"""A model's plain data to and from a file of any released format."""

from pathlib import Path

from glmnet_bridge._typing import Array, Plain
from glmnet_bridge._version import __version__
from glmnet_bridge.errors import DataError
from glmnet_bridge.storage import archive
from glmnet_bridge.storage.document import from_json, to_json
from glmnet_bridge.storage.migration import FORMAT_1, format_2_as_3

FORMAT = 3


def write_model(path: Path, model: Plain) -> None:
    arrays: list[Array] = []
    document = {"format": FORMAT, "release": __version__, "model": to_json(model, arrays)}
    archive.write(path, document, arrays)


def read_model(document: Plain, arrays: list[Array]) -> Plain:
    """Return what an archive holds, in the present format."""
    if document["format"] > FORMAT:
        raise DataError(
            f"It is in format {document['format']}, from the newer release {document['release']}. "
            f"This release reads up to format {FORMAT}: upgrade glmnet_bridge."
        )
    if document["format"] == 1:
        return format_2_as_3(from_json(document["results"], arrays, FORMAT_1))
    model = from_json(document["model"], arrays, {})
    return format_2_as_3(model) if document["format"] == 2 else model
