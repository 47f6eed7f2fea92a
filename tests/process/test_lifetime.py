"""Fits at the edges of a process's life. Each test needs an interpreter of its own."""

import subprocess
import sys
import textwrap

import pytest

FIT = """
import atexit, sys, threading
import glmnet_bridge as gb

def fit(n=40_000, threads=2, **options):
    gb.set_num_threads(threads)
    rows = {"y": [1, 0, 0, 0] * (n // 4), "x": [0, 0, 1, 1, 1, 1, 0, 0] * (n // 8)}
    print(round(gb.fit("y ~ x", rows, **options).fittedvalues.mean(), 6))

def fit_late(**options):
    threading.main_thread().join()
    fit(**options)
"""


def printed(script):
    command = [sys.executable, "-c", FIT + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(
    "script",
    [
        "fit(); threading.Thread(target=fit_late).start(); atexit.register(fit)",
        "threading.Thread(target=fit_late).start(); atexit.register(fit, threads=None)\n"
        "atexit.register(fit, progress=True)",
    ],
    ids=["with_a_pool", "before_any_fit"],
)
def test_fits_after_the_main_thread_has_ended(script):
    assert printed(script) == ["0.25"] * 3


def test_a_small_fit_with_a_bar_leaves_the_process_as_it_was():
    script = """
        import multiprocessing

        fit(80, None, progress=True)
        print(multiprocessing.get_start_method(allow_none=True), threading.active_count())
        print("joblib" in sys.modules)
    """
    assert printed(script) == ["0.25", "None", "1", "False"]
