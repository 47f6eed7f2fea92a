"""Which variables a formula may read: those of the user's code, and never a library's."""

import sys
import sysconfig
from collections import ChainMap
from collections.abc import Mapping
from functools import cache
from pathlib import PurePath
from types import FrameType, FunctionType, ModuleType

_PACKAGE = __name__.partition(".")[0]
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")  # frames of their own in Python 3.11
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})


def caller_namespace() -> Mapping[str, object]:
    """Return the variables of the nearest caller that can have written the formula.

    A library that only passes the call on, as ``df.pipe`` or a pipeline does, has variables such as
    ``y`` and ``data`` of its own, so its frames are skipped. In a worker there may be no others.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_users(frame):
        frame = frame.f_back
    if frame is None:
        return {}
    scopes = [frame.f_locals]
    while frame.f_back and frame.f_code.co_name in _COMPREHENSIONS:
        frame = frame.f_back
        scopes.append(frame.f_locals)
    scopes.append(frame.f_globals)
    return ChainMap(*scopes)


def _is_users(frame: FrameType) -> bool:
    """Users install their own packages too. Unlike a library's modules, theirs import this one."""
    if _is_ours(frame.f_globals.get("__name__")):
        return False
    return not _is_installed(frame.f_code.co_filename) or _imports_package(frame)


def _is_ours(module_name: object) -> bool:
    return isinstance(module_name, str) and module_name.partition(".")[0] == _PACKAGE


@cache
def _is_installed(filename: str) -> bool:
    path = PurePath(filename)
    is_standard = filename.startswith("<frozen ") or path.is_relative_to(
        sysconfig.get_path("stdlib")
    )
    return is_standard or not _INSTALL_FOLDERS.isdisjoint(path.parts)


def _imports_package(frame: FrameType) -> bool:
    if any(map(_is_ours, frame.f_code.co_names)):  # an import inside the function
        return True
    for value in list(frame.f_globals.values()):
        kind = type(value)  # isinstance() would wake a lazy proxy
        if kind is ModuleType and _is_ours(value.__name__):
            return True
        if issubclass(kind, FunctionType | type) and _is_ours(getattr(value, "__module__", None)):
            return True
    return False
