"""The linear predictors of every kind of model, without their offset."""

from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.export import graph
from glmnet_bridge.export.design import SymbolicDesign
from glmnet_bridge.export.graph import OpNode
from glmnet_bridge.export.layers import network_output
from glmnet_bridge.export.library import interpolated
from glmnet_bridge.export.products import times
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.predictors.base import FittedPredictor
from glmnet_bridge.predictors.blend import Blend
from glmnet_bridge.predictors.encoding import Encoding, recipe_of
from glmnet_bridge.predictors.inputs import Scaling
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.predictors.network import EncodedNetwork, Network


@runtime_checkable
class WithGroups(Protocol):
    """A network of the fixed columns, plus a linear predictor of them all."""

    network: FittedPredictor
    groups: Estimate


def linear_predictors(predictor: object, design: SymbolicDesign) -> OpNode:
    """Describe a model's linear predictors, without any separation's infinite part."""
    match predictor:
        case Estimate():
            return _linear(predictor.linear, design)
        case LinearPredictor():
            return _linear(predictor, design)
        case Network() | EncodedNetwork():
            return _network(predictor, design)
        case Blend():
            width = len(predictor.shift)
            members = (
                times(linear_predictors(member, design), weight * np.eye(width))
                for weight, member in predictor.weighted_members()
            )
            return graph.total([graph.constant(predictor.shift), *members], width)
        case WithGroups():
            parts = [linear_predictors(p, design) for p in (predictor.network, predictor.groups)]
            return graph.total(parts, parts[0].width)
    raise ValueError(f"A model whose predictor is a {type(predictor).__name__} cannot be exported.")


def _linear(predictor: LinearPredictor, design: SymbolicDesign) -> OpNode:
    basis = predictor.basis
    owners = design.owners
    if basis is None:
        return design.times(np.atleast_2d(predictor.table(predictor.params, owners)).T)
    table = predictor.table(predictor.params, None if owners is None else owners[basis.kept])
    return design.working_times(basis, np.atleast_2d(table).T)


def _network(network: Network | EncodedNetwork, design: SymbolicDesign) -> OpNode:
    if isinstance(network, Network):
        first_layer = partial(_on_scaled, design, network.scaling)
    else:
        first_layer = partial(_on_encoded, design, network.encoding)
    outputs = network_output(network.graph, network.wired(network.params), first_layer)
    gain = np.atleast_2d(network.gain)
    return graph.total([graph.constant(network.level), times(outputs, gain)], gain.shape[1])


def _on_scaled(design: SymbolicDesign, scaling: Scaling, weights: Floats, bias: Floats) -> OpNode:
    slopes = weights / scaling.spread[:, None]
    level = graph.constant(bias - scaling.centre @ slopes)
    slopes = np.pad(slopes, [(int(scaling.basis.intercept is not None), 0), (0, 0)])
    return graph.total([level, design.working_times(scaling.basis, slopes)], len(bias))


def _on_encoded(
    design: SymbolicDesign, encoding: Encoding, weights: Floats, bias: Floats
) -> OpNode:
    tables = np.split(weights, np.cumsum(encoding.sizes)[:-1])
    parts = []
    for at, knots, table in zip(encoding.numbers, encoding.knots, tables, strict=False):
        recipe = recipe_of(at, encoding.steps)
        column = design.column(at) if recipe is None else design.times(recipe[:, None])
        parts.append(interpolated(column, knots, table))
    coefs = np.zeros((design.n_columns, len(bias)))
    for columns, table in zip(encoding.factors, tables[len(parts) :], strict=True):
        bias = bias + table[0]
        coefs[columns] = table[1:] - table[0]
    return graph.total([graph.constant(bias), *parts, design.times(coefs)], len(bias))
