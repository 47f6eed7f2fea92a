"""Time and peak memory of a call. Memory is read from Linux's /proc."""

import ctypes
import gc
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

import glmnet_bridge as gb
from glmnet_bridge._core import native


class Measured(NamedTuple):
    seconds: float  # the median run
    megabytes: float  # the first run's peak, beyond what the process held before it
    answer: Any


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024 / 1e6


def measure(call: Callable[[], Any], repeats: int = 5, patience: float = 8.0) -> Measured:
    """Run `call` up to `repeats` times, or until `patience` seconds are spent."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before, peak, times = megabytes("VmRSS"), None, []
    while len(times) < repeats and sum(times) < patience:
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
        peak = megabytes("VmHWM") - before if peak is None else peak
    return Measured(sorted(times)[(len(times) - 1) // 2], peak, answer)


def measure_peer(call: Callable[[], Any], repeats: int = 3, patience: float = 8.0) -> Measured:
    """Measure another library with all its threads and with one, and keep the faster."""
    with_all = measure(call, repeats, patience)
    with threadpool_limits(1):
        with_one = measure(call, repeats, patience)
    return min(with_all, with_one, key=lambda measured: measured.seconds)


def machine() -> str:
    name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    threads, isa = gb.get_num_threads(), native.instruction_set()
    return f"{name[0] if name else platform.machine()}, {threads} threads, {isa}"
