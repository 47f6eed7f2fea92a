"""Holds BLAS to one thread while a fit runs: its own threads would fight the pool's.

The exception is when another thread is inside ``threadpool_limits``. From threadpoolctl 3.8 only
that thread may change OpenBLAS's limit, which then stands, and may affect a fit's last bits.
"""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import NamedTuple

from threadpoolctl import LibController, ThreadpoolController


class _Libraries(NamedTuple):
    """The BLAS libraries that are loaded, by how far a limit set on them reaches."""

    process_wide: list[LibController]
    per_thread: list[LibController]
    empty_limit: AbstractContextManager[object]  # on no library, so it can be entered again


def _threading_layer(library: LibController) -> str | None:
    return getattr(library, "threading_layer", None)


@cache
def _libraries() -> _Libraries:
    loaded = ThreadpoolController()
    libraries = _Libraries(
        process_wide=[], per_thread=[], empty_limit=loaded.select(user_api=[]).limit()
    )
    for library in loaded.select(user_api="blas").lib_controllers:
        api = library.internal_api
        if api == "mkl" or (api == "openblas" and _threading_layer(library) == "openmp"):
            libraries.per_thread.append(library)
        else:
            libraries.process_wide.append(library)
    return libraries


def _is_threaded_by_default(library: LibController) -> bool:
    """Whether a count of one is somebody's limit, and not merely how the library was built."""
    is_serial = _threading_layer(library) in ("disabled", "sequential")
    return library.internal_api in ("openblas", "mkl") and not is_serial


def _set_counts(counts: dict[LibController, int]) -> None:
    # The thread that sets OpenBLAS's count owns it, and others are ignored, until its outermost
    # limit() ends. A hold may end on another thread than it began on, so none stays the owner.
    with _libraries().empty_limit:
        for library, count in counts.items():
            library.set_num_threads(count)


class _Hold:
    """Keeps some libraries at one thread from when the first holder enters till the last leaves."""

    def __init__(self, libraries: Callable[[], list[LibController]]) -> None:
        self.lock = threading.RLock()
        self._libraries = libraries
        self._holders = 0
        self._lowered_from: dict[LibController, int] = {}

    def __enter__(self) -> None:
        with self.lock:
            if self._holders == 0:
                self._lower()
            self._holders += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self._holders -= 1
            if self._holders == 0 and self._lowered_from:
                _set_counts(self._lowered_from)
                self._lowered_from = {}

    def _lower(self) -> None:
        for library in self._libraries():
            if (count := library.get_num_threads() or 1) > 1:
                self._lowered_from[library] = count
        if self._lowered_from:
            _set_counts(dict.fromkeys(self._lowered_from, 1))
            # One that another thread owns has ignored this, and is that thread's to restore.
            for library in list(self._lowered_from):
                if library.get_num_threads() != 1:
                    del self._lowered_from[library]

    def limits(self) -> list[int]:
        """Return the limits that others have set, as they would be without this hold."""
        with self.lock:
            threaded = filter(_is_threaded_by_default, self._libraries())
            return [self._lowered_from.get(library) or library.num_threads for library in threaded]


_process_hold = _Hold(lambda: _libraries().process_wide)


class _SerialBlas(threading.local):
    """The process's hold together with this thread's."""

    def __init__(self) -> None:
        self.holds = _process_hold, _Hold(lambda: _libraries().per_thread)

    def __enter__(self) -> None:
        for hold in self.holds:
            hold.__enter__()

    def __exit__(self, *exception: object) -> None:
        for hold in self.holds:
            hold.__exit__()

    def limits(self) -> list[int]:
        """Return how many threads each library was allowed, by the environment or threadpoolctl."""
        return [count for hold in self.holds for count in hold.limits() if count]


serial_blas = _SerialBlas()


def _forget_parents_lock() -> None:
    _process_hold.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_lock)
