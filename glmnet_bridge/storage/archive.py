"""The container: an uncompressed ZIP of one JSON document and its arrays, sealed by a digest."""

import hashlib
import json
import os
import secrets
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from glmnet_bridge._typing import Array
from glmnet_bridge.errors import DataError

MOST_JSON_BYTES = 2**26
_DOCUMENT = "model.json"
# The ZIP's comment, and so the file's end: this mark, then the digest of all before the digest.
_MARK = b"glmnet_bridge sha256 "
_DIGEST_SIZE = 64
_BLOCK = 2**20


def write(path: Path, document: Any, arrays: list[Array]) -> None:
    """Write a document and its arrays. An error names `path` as it was given."""
    text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
    if len(text) > MOST_JSON_BYTES:
        raise DataError(
            f"This model needs {len(text):,} bytes of names and levels, over the limit of "
            f"{MOST_JSON_BYTES:,}. Shorten them, or shrink the tables that its formula looks up."
        )
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"There is no folder {str(target.parent)!r} to save {path.name!r} into."
        )
    if target.exists() and not target.is_file():
        raise ValueError(f"{str(target)!r} is not a file. Give the name of a file to save to.")
    try:
        _replace(target, text, arrays)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _replace(path: Path, text: bytes, arrays: list[Array]) -> None:
    """Write beside `path`, then move into place, so that no reader sees half a file."""
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("x+b") as file:
            if path.exists():
                shutil.copymode(path, draft)
            _fill(file, text, arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with suppress(FileNotFoundError):
            draft.chmod(0o600)  # Windows does not delete a read-only file
            draft.unlink()


def _fill(file: IO[bytes], text: bytes, arrays: list[Array]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = _MARK + b"0" * _DIGEST_SIZE
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    digest = _digest(file, file.seek(-_DIGEST_SIZE, os.SEEK_END))
    file.seek(-_DIGEST_SIZE, os.SEEK_END)
    file.write(digest)


def _digest(file: IO[bytes], size: int) -> bytes:
    file.seek(0)
    digest = hashlib.sha256()
    for start in range(0, size, _BLOCK):
        digest.update(file.read(min(_BLOCK, size - start)))
    return digest.hexdigest().encode()


def read(file: IO[bytes], max_bytes: int) -> tuple[Any, list[Array]]:
    """Return the document and the arrays, which take no more memory than the file's own size."""
    size = file.seek(0, os.SEEK_END)
    if size > max_bytes:
        raise DataError(
            f"It has {size:,} bytes, over the limit of {max_bytes:,}. If that is as it should be, "
            "raise max_bytes."
        )
    _check_seal(file, size)
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        compressed = any(member.compress_type != zipfile.ZIP_STORED for member in members)
        if compressed or sum(member.file_size for member in members) > size:
            raise DataError("It is compressed, as a saved model never is. Use the original file.")
        if archive.getinfo(_DOCUMENT).file_size > MOST_JSON_BYTES:
            raise DataError(f"Its JSON is over the limit of {MOST_JSON_BYTES:,} bytes.")
        arrays = [_array(archive, number) for number in range(len(members) - 1)]
        return json.loads(archive.read(_DOCUMENT)), arrays


def _check_seal(file: IO[bytes], size: int) -> None:
    file.seek(0)
    start = file.read(100)
    file.seek(max(size - _DIGEST_SIZE - len(_MARK), 0))
    end = file.read()
    if end.startswith(_MARK) and end[len(_MARK) :] == _digest(file, size - _DIGEST_SIZE):
        return
    if end.startswith(_MARK):
        raise DataError("It has been altered or damaged since it was saved. Use another copy.")
    if _DOCUMENT.encode() in start:
        raise DataError("It is truncated, or has been altered at its end. Use another copy.")
    pickled = " It looks like a pickle, which load() never opens." * start.startswith(b"\x80")
    raise DataError(f"It is {'not a file that save() wrote' if size else 'empty'}.{pickled}")


def _array(archive: zipfile.ZipFile, number: int) -> Array:
    with archive.open(f"{number}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"array {number} does not hold numbers")
    return array.astype(array.dtype.newbyteorder("="), copy=False)
