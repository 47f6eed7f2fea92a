"""The GLM workloads, and the same rows as users might have them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import workloads


class Case(NamedTuple):
    formula: str
    data: pd.DataFrame
    family: str = "binomial"
    weights: str | None = None
    has_interactions: bool = False


def _numeric(data: pd.DataFrame) -> list[str]:
    return [name for name in data if name.startswith("x")]


def string_factors() -> Case:
    formula, data = workloads.factors()
    return Case(formula, data.astype({name: str for name in data if name.startswith("f")}))


def interactions() -> Case:
    formula, data = workloads.factors()
    return Case(f"{formula} + f1:x0 + f0:f1", data, has_interactions=True)


def narrow_columns() -> Case:
    formula, data = workloads.dense()
    names = _numeric(data)
    data[names[25:]] = (100 * data[names[25:]]).round()
    types = dict.fromkeys(names[:25], "float32") | dict.fromkeys(names[25:], "int32")
    return Case(formula, data.astype(types))


def missing_values() -> Case:
    formula, data = workloads.dense()
    rng = np.random.default_rng(1)
    for name in _numeric(data)[:5]:
        data[name] = data[name].mask(rng.random(len(data)) < 0.01)
    return Case(formula, data)


def weighted() -> Case:
    formula, data = workloads.dense()
    weights = np.random.default_rng(1).integers(1, 5, len(data))
    return Case(formula, data.assign(w=weights.astype(float)), weights="w")


def _with_family(family: str) -> Case:
    formula, data = workloads.factors()
    rng = np.random.default_rng(1)
    eta = sum(0.1 * (data[name] - data[name].mean()) / data[name].std() for name in _numeric(data))
    mean = np.exp(eta + 0.3 * np.sin(data.f4.cat.codes) - 0.5).to_numpy()
    draw = {
        "poisson": lambda: rng.poisson(mean),
        "gamma": lambda: rng.gamma(2, mean / 2),
        "tweedie": lambda: rng.gamma(rng.poisson(mean**0.5), mean**0.5),
    }
    return Case(formula, data.assign(y=draw[family]()), family)


CASES: dict[str, Callable[[], Case]] = {
    "dense": lambda: Case(*workloads.dense()),
    "factors": lambda: Case(*workloads.factors()),
    "strings": string_factors,
    "interactions": interactions,
    "narrow": narrow_columns,
    "missing": missing_values,
    "weights": weighted,
    "poisson": lambda: _with_family("poisson"),
    "gamma": lambda: _with_family("gamma"),
    "tweedie": lambda: _with_family("tweedie"),
}
