"""Any model of weighted sums as units in columns, and the weights between them."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.classic import Circuit, KernelMeanResults, SigmoidNeuronResults
from glmnet_bridge.classic.results import ClassifierResults
from glmnet_bridge.results.results import Results, has_feature
from glmnet_bridge.supported.features import Feature

Unit = tuple[int, int]  # a column, and a place in it
Wired = Results | ClassifierResults | Circuit


class UnitColumn(NamedTuple):
    """Units side by side, and what each does to its weighted sum."""

    names: list[str]
    caption: str


class Connections(NamedTuple):
    """The weights from some units, by row, to others, by column."""

    sources: list[Unit]
    targets: list[Unit]
    weights: Floats


class Wiring(NamedTuple):
    columns: list[UnitColumn]
    blocks: list[Connections]


def wiring_of(model: Wired) -> Wiring:
    """Lay out a model. Biases are left out, but for that of a lone layer."""
    if isinstance(model, Circuit):
        return _circuit(model)
    if has_feature(model, Feature.NETWORK):
        return _network(model)
    if isinstance(model, KernelMeanResults) and model.kernel != "linear":
        raise ValueError(
            f"The {model.kernel} kernel has no weights to draw. Try decision_boundary()."
        )
    weights = model.params  # type: ignore[union-attr]  # which each concrete class has
    if weights.ndim == 1:
        weights = weights.to_frame(model._spec.response_name)
    columns = [_column(weights.index, "inputs"), _column(weights.columns, _output_caption(model))]
    return Wiring(
        columns, [Connections(_units(columns, 0), _units(columns, 1), weights.to_numpy())]
    )


def _column(names: Iterable[object], caption: str) -> UnitColumn:
    return UnitColumn(list(map(str, names)), caption)


def _units(columns: list[UnitColumn], depth: int) -> list[Unit]:
    return [(depth, place) for place in range(len(columns[depth].names))]


def _output_caption(model: Results | ClassifierResults) -> str:
    if isinstance(model, ClassifierResults):
        return "logistic" if isinstance(model, SigmoidNeuronResults) else "threshold"
    return (
        "softmax" if model.family.held_predictor is not None else f"{model.family.link.name} link"
    )


def _network(model: Results) -> Wiring:
    if model._has(Feature.ENSEMBLE):
        raise ValueError("hidden='auto' has too many weights to draw. Pass its .graph instead.")
    tables: list[pd.DataFrame] = [table.iloc[1:] for table in model.layer_weights.values()]
    columns = [_column(tables[0].index, "inputs")]
    columns += [_column([""] * size, f"{size:,} {model.activation}") for size in model.hidden]
    columns.append(_column(tables[-1].columns, _output_caption(model)))
    blocks = []
    for depth, table in enumerate(tables):
        direct = _units(columns, 0) if model.skip and table is tables[-1] else []
        sources = direct + _units(columns, depth)
        blocks.append(Connections(sources, _units(columns, depth + 1), table.to_numpy()))
    return Wiring(columns, blocks)


def _circuit(circuit: Circuit) -> Wiring:
    columns = [_column(circuit.inputs, "inputs")]
    blocks = []
    places = dict(zip(circuit.inputs, _units(columns, 0), strict=True))
    for name, unit in circuit._by_output.items():
        spec = unit._spec
        wires = list(spec.variables)
        terms = [term for term in spec.terms if term != "Intercept"]
        if terms != wires or len(unit.params) != len(spec.terms):
            raise ValueError(f"The unit {name!r} transforms its inputs. Draw it on its own.")
        depth = 1 + max(places[wire][0] for wire in wires)
        if depth == len(columns):
            columns.append(UnitColumn([], "threshold"))
        places[name] = depth, len(columns[depth].names)
        columns[depth].names.append(f"{name}\nbias {unit.params.get('Intercept', 0):g}")
        weights = unit.params.to_numpy()[-len(wires) :, None]
        blocks.append(Connections([places[wire] for wire in wires], [places[name]], weights))
    return Wiring(columns, blocks)
