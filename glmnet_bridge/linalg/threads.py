"""One pool of threads, over which rows are shared in chunks.

Chunks depend on the problem alone and are added in order, so no result depends on the number of
threads. The kernels release the GIL, and Ctrl-C is heard between chunks.
"""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import lru_cache
from numbers import Integral
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.blas_threads import serial_blas

T = TypeVar("T")
R = TypeVar("R")

TILE_ROWS = 256  # that the core reads at a time
_MIN_CHUNK_ROWS = 8192
_MAX_CHUNK_ROWS = 131_072
_CHUNKS_WANTED = 16
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1

_requested: int | None = None
_this_thread = threading.local()


def set_num_threads(count: int | None) -> None:
    """Set how many threads a fit may use. Results are the same for any number.

    Parameters
    ----------
    count : int or None
        None restores the default, which `get_num_threads` describes.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> gb.set_num_threads(1)
    >>> gb.get_num_threads()
    1
    >>> gb.set_num_threads(None)
    """
    global _requested
    if count is not None and not (isinstance(count, Integral) and 1 <= count <= 1024):
        raise ValueError(f"count must be a whole number from 1 to 1024, or None; got {count!r}.")
    _requested = None if count is None else int(count)


def get_num_threads() -> int:
    """Return how many threads a fit may use.

    Unless `set_num_threads` says otherwise, it is the least of the CPUs that this process may use,
    a container's quota, ``OMP_NUM_THREADS``, and any limit that threadpoolctl or joblib has set on
    BLAS.

    Notes
    -----
    The limit on BLAS may come from ``threadpool_limits``, or a variable such as
    ``OPENBLAS_NUM_THREADS``.

    While a fit runs, BLAS itself is held to one thread, usually for the whole process. On x86-64
    the fastest instruction set is chosen at import. To force one, set the environment variable
    ``GLMNET_BRIDGE_ISA`` to "baseline", "avx2" or "avx512".

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> gb.get_num_threads() >= 1
    True
    """
    _usable_cpus.cache_clear()
    return _allowed_threads()


def _allowed_threads() -> int:
    if _requested is not None:
        return _requested
    return min([_usable_cpus(int(monotonic())), *_openmp_limit(), *serial_blas.limits()])


@lru_cache(maxsize=1)
def _usable_cpus(second: int) -> int:
    """Return the number of CPUs, cached for each `second`, since a quota is slow to read."""
    try:
        from joblib import cpu_count  # slow to import, and small fits never ask
    except RuntimeError:  # it cannot be imported once Python is shutting down, nor a pool used
        return 1
    return cpu_count()


def _openmp_limit() -> list[int]:
    """Return the limit that OMP_NUM_THREADS sets, if any. Not every BLAS heeds it."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return [int(outermost)] if outermost.isdecimal() and int(outermost) else []


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's work on this thread, BLAS included."""
    before = getattr(_this_thread, "is_worker", False)
    _this_thread.is_worker = True
    try:
        with serial_blas:
            yield
    finally:
        _this_thread.is_worker = before


_pools: dict[int, ThreadPoolExecutor] = {}


def _pool(size: int) -> ThreadPoolExecutor:
    pool = _pools.get(size)
    if pool is None:
        _pools.clear()  # a pool's threads end once nothing refers to it
        pool = _pools[size] = ThreadPoolExecutor(size, "glmnet_bridge")
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)


class _Queue(Generic[T, R]):
    """Items that the caller and some helpers take in turn, and results that wait to be read.

    The caller works too. Were it only to wait, each item would cost two switches of thread.
    """

    def __init__(self, work: Callable[[T], R], items: list[T], size: int) -> None:
        self._work = work
        self._items = items
        self._size = size
        self._changed = threading.Condition()
        self._results: dict[int, R | _Failure] = {}
        self._n_taken = 0
        self._n_read = 0
        self._n_helpers = 0

    def next_result(self) -> R:
        while self._n_read not in self._results:
            self._call_helpers()
            with single_threaded():
                is_idle = not self._run_one(Exception)
            with self._changed:
                if is_idle and self._n_read not in self._results:
                    # In short spells, because on Windows Ctrl-C does not end a wait for a lock.
                    self._changed.wait(_SECONDS_BETWEEN_SIGNAL_CHECKS)
        result = self._results.pop(self._n_read)
        self._n_read += 1
        if isinstance(result, _Failure):
            raise result.error
        return result

    def close(self) -> None:
        with self._changed:
            self._n_taken = len(self._items)

    def _call_helpers(self) -> None:
        with self._changed:
            wanted = min(self._size, len(self._items) - self._n_taken) - 1 - self._n_helpers
            self._n_helpers += max(wanted, 0)
        for _ in range(wanted):
            try:
                _pool(self._size - 1).submit(_call_if_alive, weakref.WeakMethod(self._help))
            except RuntimeError as error:
                # Python closes every pool when the main thread ends, perhaps during a fit.
                if "cannot schedule" not in str(error):
                    raise

    def _help(self) -> None:
        with single_threaded():
            while self._run_one(BaseException):
                pass
        with self._changed:
            self._n_helpers -= 1

    def _run_one(self, deferred: type[BaseException]) -> bool:
        """Take an item, unless none is left or too many results hold memory."""
        with self._changed:
            at = self._n_taken
            if at >= min(len(self._items), self._n_read + 2 * self._size + 1):
                return False
            self._n_taken += 1
        try:
            result: R | _Failure = self._work(self._items[at])
        except deferred as error:
            result = _Failure(error)
        with self._changed:
            self._results[at] = result
            self._changed.notify()
        return True


class _Failure(NamedTuple):
    error: BaseException


def _call_if_alive(reference: "weakref.WeakMethod[Callable[[], None]]") -> None:
    """Run a helper's task. Until it starts, it must not keep finished work's arrays in memory."""
    if (method := reference()) is not None:
        method()


def parallel_map(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield ``work(item)`` in order, shared among the threads. Within such work it is serial."""
    items = list(items)
    is_serial = len(items) < 2 or getattr(_this_thread, "is_worker", False)
    size = 1 if is_serial else _allowed_threads()
    # Named now, since an abandoned generator may be closed from any thread.
    process_hold, thread_hold = serial_blas.holds
    with process_hold, thread_hold:
        if size == 1:
            yield from map(work, items)
            return
        with closing(_Queue(work, items, size)) as queue:
            for _ in items:
                yield queue.next_result()


def row_chunks(n_rows: int, at_least: int = 0, at_most: int = _MAX_CHUNK_ROWS) -> list[slice]:
    """Cut the rows into an even number of nearly equal chunks, or leave a few rows whole."""
    size = min(max(n_rows // _CHUNKS_WANTED, _MIN_CHUNK_ROWS), at_most)
    size = max(size, at_least, 1)
    if n_rows <= size:
        return [slice(0, n_rows)]
    count = 2 * -(-n_rows // (2 * size))
    unit = TILE_ROWS if size >= _MIN_CHUNK_ROWS else 1
    cuts = [n_rows * k // (count * unit) * unit for k in range(count)]
    return list(map(slice, cuts, [*cuts[1:], n_rows]))


def sum_over(work: Callable[[T], Any], items: list[T]) -> Any:
    """Add up ``work(item)`` in order. The first result is added to in place."""
    if len(items) == 1:
        return work(items[0])
    parts = parallel_map(work, items)
    total = next(parts)
    for part in parts:
        total += part
    return total


def sum_of_trial(work: Callable[[T], Floats], items: list[T]) -> Floats:
    """Add up ``work(item)`` at a trial point, where sums may overflow without a warning."""
    if len(items) == 1:
        return work(items[0])
    with np.errstate(invalid="ignore", over="ignore"):
        return sum_over(work, items)


def for_each(work: Callable[[T], object], items: list[T]) -> None:
    """Run ``work(item)`` for its effect, on the pool."""
    if len(items) == 1:
        work(items[0])
    else:
        deque(parallel_map(work, items), maxlen=0)
