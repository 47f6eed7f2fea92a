"""How many threads a fit takes, and what it leaves of BLAS's."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import joblib
import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import glmnet_bridge as gb
from glmnet_bridge.linalg import blas_threads, threads
from glmnet_bridge.linalg.threads import parallel_map, serial_blas


@pytest.fixture(autouse=True)
def _eight_cpus(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    gb.get_num_threads()  # which counts the CPUs afresh
    yield
    gb.set_num_threads(None)


@pytest.fixture
def blas():
    """Give OpenBLAS four threads and no owner, and return a function that reads its count."""
    found = ThreadpoolController().select(internal_api="openblas")
    if {each["threading_layer"] for each in found.info()} != {"pthreads"}:
        pytest.skip("needs an OpenBLAS with threads of its own")
    with ThreadPoolExecutor(1) as passing:
        limiter = passing.submit(found.limit, limits=4).result()
    yield lambda: {each["num_threads"] for each in found.info()}
    with limiter:
        pass


@pytest.fixture
def elsewhere():
    """Call functions on one other thread, which lives on between the calls."""
    with ThreadPoolExecutor(1) as other:
        yield lambda function, *arguments: other.submit(function, *arguments).result()


@pytest.mark.parametrize(
    ("value", "count"), [("1", 1), (" 3,2", 3), ("64", 4), ("", 4), ("0", 4), ("all", 4)]
)
def test_the_default_follows_omp_num_threads(blas, monkeypatch, value, count):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert gb.get_num_threads() == count


def test_the_default_follows_the_cpus_that_joblib_finds_usable(blas, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    assert gb.get_num_threads() == 3


def test_the_default_follows_threadpoolctl_but_not_our_own_hold(blas):
    with threadpool_limits(2):
        with serial_blas:
            assert (gb.get_num_threads(), blas()) == (2, {1})
        assert blas() == {2}
    assert gb.get_num_threads() == 4


def test_a_count_that_was_asked_for_beats_the_limits(blas):
    gb.set_num_threads(3)
    with threadpool_limits(1):
        assert gb.get_num_threads() == 3


def test_work_stays_on_the_callers_thread_under_a_limit_of_one(blas):
    def threads_used():
        return set(parallel_map(lambda _: threading.current_thread(), range(8)))

    with threadpool_limits(1):
        assert threads_used() == {threading.current_thread()}
    assert threading.current_thread() not in threads_used()


def test_a_hold_lasts_until_the_last_thread_leaves(blas, elsewhere):
    with serial_blas:
        elsewhere(serial_blas.__enter__)
    during = blas()
    elsewhere(serial_blas.__exit__)
    assert (during, blas()) == ({1}, {4})


def test_another_thread_can_set_limits_after_a_fit(blas, elsewhere):
    with serial_blas:
        pass

    def under_a_limit():
        with threadpool_limits(2):
            return blas()

    assert elsewhere(under_a_limit) == {2}


def test_a_fit_on_another_thread_leaves_the_callers_limit(blas, elsewhere):
    with threadpool_limits(2):
        elsewhere(lambda: list(parallel_map(abs, range(4))))
        assert blas() == {2}
    assert blas() == {4}


class ThreadLocalBlas:
    """Stands in for MKL, whose limit reaches only the thread that sets it."""

    internal_api = "mkl"

    def __init__(self, threading_layer, count):
        self.threading_layer, self._default, self._local = threading_layer, count, threading.local()

    def get_num_threads(self):
        return getattr(self._local, "count", self._default)

    def set_num_threads(self, count):
        self._local.count = count

    num_threads = property(get_num_threads)


def load_only(monkeypatch, library):
    libraries = blas_threads._Libraries([], [library], nullcontext())
    monkeypatch.setattr(blas_threads, "_libraries", lambda: libraries)


def test_a_limit_for_each_thread_is_held_on_the_pool_too(monkeypatch):
    load_only(monkeypatch, library := ThreadLocalBlas("intel", 4))
    assert set(parallel_map(lambda _: library.num_threads, range(8))) == {1}
    assert library.num_threads == 4


def test_a_blas_built_without_threads_is_no_limit(monkeypatch):
    load_only(monkeypatch, ThreadLocalBlas("sequential", 1))
    assert gb.get_num_threads() == 8


def test_a_helper_that_has_not_started_keeps_no_array_alive():
    gb.set_num_threads(2)
    release = threading.Event()
    threads._pool(1).submit(release.wait)  # so the caller does all the work
    try:
        values = np.arange(4)
        watched = weakref.ref(values)
        assert list(parallel_map(values.item, range(4))) == [0, 1, 2, 3]
        del values
        assert watched() is None
    finally:
        release.set()
