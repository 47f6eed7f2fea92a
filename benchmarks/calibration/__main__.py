"""Runs the designs of each area, and prints their rates as Markdown tables."""

import argparse
import importlib
import pkgutil
import time
import warnings
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Parallel, delayed

import glmnet_bridge as gb
from benchmarks import calibration
from benchmarks.calibration import Design

AREAS = [area.name for area in pkgutil.iter_modules(calibration.__path__) if area.name[0] != "_"]
# R's default is held to no goal, so after the first samples it is run on only some.
_ALWAYS_BOTH = 100
_THINNING = 4


def outcome(method: Callable[[Any], Any] | None, sample: Any) -> float:
    """Return the share of a sample's tests that reject or intervals that cover: NaN if refused."""
    if method is None:
        return np.nan
    try:
        return float(np.nanmean(np.asarray(method(sample), float)))
    except gb.DataError:
        return np.nan


def rate(outcomes: np.ndarray) -> str:
    """Format the rate among the samples that were answered, and the share that were not."""
    refused = np.isnan(outcomes).mean()
    if refused == 1:
        return "refused"
    return f"{np.nanmean(outcomes):.1%}" + (f" ({refused:.0%} refused)" if refused >= 0.005 else "")


def row(design: Design, runs: int | None, seconds: float) -> str:
    """Simulate a design's samples, or as many as take some `seconds` of processor time."""
    gb.set_num_threads(1)
    rng = np.random.default_rng(zlib.crc32(design.name.encode()))
    deadline = time.process_time() + seconds
    ours: list[float] = []
    theirs: list[float] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while len(ours) < (runs or design.runs) and time.process_time() < deadline:
            sample = design.simulate(rng)
            ours.append(outcome(design.default, sample))
            if len(ours) <= _ALWAYS_BOTH or len(ours) % _THINNING == 0:
                theirs.append(outcome(design.conventional, sample))
        meets_goal = design.measure.meets_goal(np.nanmean(ours))
    default = rate(np.array(ours)) if meets_goal else f"**{rate(np.array(ours))}**"
    conventional = rate(np.array(theirs)) if design.conventional else ""
    name = design.name.replace("|", r"\|")
    return f"| {name} | {design.measure.value} | {default} | {conventional} | {len(ours):,} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", default=AREAS, metavar="area", help=", ".join(AREAS))
    parser.add_argument("--runs", type=int, help="samples for each design, in place of its own")
    parser.add_argument("--seconds", type=float, default=np.inf, help="the most for one design")
    parser.add_argument("--match", default="", help="only the designs with this in their names")
    parser.add_argument("--jobs", type=int, default=1, help="designs to run at once")
    options = parser.parse_args()
    for name in options.areas:
        area = importlib.import_module(f"benchmarks.calibration.{name}")
        title = area.__doc__.splitlines()[0].rstrip(".")
        print(f"\n## {title}\n")
        print("| design | | default | R's default | samples |\n| --- | --- | --- | --- | --- |")
        designs = [design for design in area.DESIGNS if options.match in design.name]
        jobs = (delayed(row)(design, options.runs, options.seconds) for design in designs)
        for line in Parallel(options.jobs, return_as="generator")(jobs):
            print(line, flush=True)


main()
