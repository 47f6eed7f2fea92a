"""A network's weights, in the units of the data, and its units' values, as labelled tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Label
from glmnet_bridge.fitting.mixed_network import fixed_part
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.predictors.network import Network


def layer_tables(
    network: Network, columns: tuple[str, ...], outputs: Sequence[Label]
) -> dict[str, pd.DataFrame]:
    """Return a table for each layer. `outputs` names the last of the linear predictors."""
    scaling = network.scaling
    layers = network.graph.unpack(network.wired(network.params))
    inputs = list(columns[scaling.basis.intercept is not None :])
    sources = inputs
    tables = {}
    for depth, size in enumerate(network.architecture.hidden, 1):
        weights, bias = layers[f"hidden_{depth}"].values()
        slopes, bias = scaling.in_data_units(weights, bias) if depth == 1 else (weights.T, bias)
        units = _unit_names(depth, size)
        table = pd.DataFrame(np.vstack([bias, slopes]), ["Intercept", *sources], units)
        tables[f"hidden_{depth}"] = table
        sources = units

    gain = network.gain[:, -len(outputs) :]
    level = network.level[-len(outputs) :]
    biased = layers.get("direct", layers["output"])
    bias = level + biased.get("bias", np.zeros(len(gain))) @ gain
    rows = [bias, layers["output"]["weights"].T @ gain]
    if network.architecture.skip:
        slopes, bias = scaling.in_data_units(gain.T @ layers["direct"]["weights"], bias)
        rows = [bias, slopes, rows[1]]
        sources = inputs + sources
    tables["output"] = pd.DataFrame(np.vstack(rows), ["Intercept", *sources], outputs)
    return tables


def unit_values(network: Network, design: Design, spec: DesignSpec) -> pd.DataFrame:
    """Return each hidden unit's value, after its activation, in each row."""
    inputs = network.inputs(fixed_part(design, spec))
    params = network.wired(network.params)
    layers = []
    for depth, size in enumerate(network.architecture.hidden, 1):
        values = network.graph.values_at(f"units_{depth}", params, inputs)
        layers.append(pd.DataFrame(values, columns=_unit_names(depth, size)))
    return pd.concat(layers, axis=1)


def _unit_names(depth: int, size: int) -> list[str]:
    return [f"h{depth}[{number}]" for number in range(1, size + 1)]
