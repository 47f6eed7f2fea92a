"""One pool of threads, over which rows are shared in chunks.

Chunks depend on the problem alone and are added in order, so no result depends on the number of
threads. The kernels release the GIL, and Ctrl-C is heard between chunks.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

TILE_ROWS = 256  # that the core reads at a time
_MIN_CHUNK_ROWS = 8192
_MAX_CHUNK_ROWS = 131_072
_CHUNKS_WANTED = 16

_requested: int | None = None
_this_thread = threading.local()


def set_num_threads(count: int | None) -> None:
    """Set how many threads a fit may use. Results are the same for any number.

    Parameters
    ----------
    count : int or None
        None restores the default: the number of CPUs that this process may run on.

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

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> gb.get_num_threads() >= 1
    True
    """
    if _requested is not None:
        return _requested
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _SerialBlas:
    """Holds BLAS to one thread while anyone is inside: its own threads would fight the pool's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._holders == 0:
                self._before = [library.get_num_threads() for library in _blas_libraries()]
                for library in _blas_libraries():
                    library.set_num_threads(1)
            self._holders += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                for library, count in zip(_blas_libraries(), self._before, strict=True):
                    library.set_num_threads(count)


serial_blas = _SerialBlas()


def _mark_as_worker() -> None:
    _this_thread.is_worker = True


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's work on this thread, BLAS included."""
    before, _this_thread.is_worker = getattr(_this_thread, "is_worker", False), True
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
        pool = _pools[size] = ThreadPoolExecutor(size, "glmnet_bridge", _mark_as_worker)
    return pool


def _forget_parents_threads() -> None:
    _pools.clear()
    serial_blas._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_threads)


def parallel_map(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield ``work(item)`` in order, computed on the pool. Inside the pool it runs serially."""
    items = list(items)
    size = get_num_threads() if len(items) > 1 else 1
    with serial_blas:
        if size == 1 or getattr(_this_thread, "is_worker", False):
            yield from map(work, items)
            return
        pool = _pool(size)
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > 2 * size:  # bounds the memory held by unread results
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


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


def for_each(work: Callable[[T], object], items: list[T]) -> None:
    """Run ``work(item)`` for its effect, on the pool."""
    if len(items) == 1:
        work(items[0])
    else:
        deque(parallel_map(work, items), maxlen=0)
