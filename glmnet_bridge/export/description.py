"""A fit's whole prediction, from the raw variables to the mean."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from glmnet_bridge import nn
from glmnet_bridge._typing import Array, Floats, Label
from glmnet_bridge.errors import listed, suggestion
from glmnet_bridge.export import graph
from glmnet_bridge.export.design import SymbolicDesign
from glmnet_bridge.export.determined import conditions
from glmnet_bridge.export.graph import OpNode, RawVariable, where
from glmnet_bridge.export.layers import by_channel, network_output
from glmnet_bridge.export.means import mean_of
from glmnet_bridge.export.predictors import WithGroups, linear_predictors
from glmnet_bridge.export.products import column, times
from glmnet_bridge.export.tracing import FactorTracer
from glmnet_bridge.export.variables import Variables
from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.linalg.directions import LEAST_SHIFT
from glmnet_bridge.predictors.blend import Blend
from glmnet_bridge.predictors.network import Network

_RULED_OUT = -1e100  # stands for minus infinity, of which a difference would be NaN


class Description(NamedTuple):
    """The `mean` of the rows that are `valid`. Any other has none.

    Several means are those of `classes`. `bulk` names the part that has the most coefficients.
    """

    inputs: tuple[OpNode, ...]
    valid: OpNode
    mean: OpNode
    classes: tuple[Label, ...]
    bulk: str

    def of_class(self, outcome: Label) -> "Description":
        if not self.classes:
            raise ValueError("This model has one mean, so it would ignore outcome=. Leave it out.")
        if outcome not in self.classes:
            raise ValueError(
                f"Unknown outcome {outcome!r}.{suggestion(outcome, self.classes)} "
                f"The classes are {listed(self.classes)}."
            )
        return self._replace(mean=column(self.mean, self.classes.index(outcome)), classes=())


def describe(
    spec: DesignSpec,
    surface: Surface,
    arguments: Mapping[str, str],
    has_singles: bool,
    known_inputs: Iterable[OpNode] = (),
    part: str | None = None,
) -> Description:
    """Describe a formula's model. `arguments` names the columns of offset= and exposure=.

    An engine that `has_singles` may hold a column of floats in single precision. Models that are to
    be combined must share their `known_inputs`. A two-part model may give a `part` of its mean.
    """
    spec.require_row_wise((*spec.design_parts, *spec.offsets))
    variables = Variables(spec, has_singles)
    variables.inputs.update({node.data.name: node for node in known_inputs})
    design = SymbolicDesign(spec, variables)
    eta = linear_predictors(surface.predictor, design)
    offset_predictors = (
        spec.by_predictor(np.ones(1)) if spec.shares_offset else np.eye(1, eta.width)
    )
    offsets = (times(offset, offset_predictors) for offset in _offsets(spec, variables, arguments))
    eta = graph.total([eta, *offsets, *_further_offsets(spec, variables, eta.width)], eta.width)
    if part is not None:
        mean = mean_of(surface.family, eta, part)
    else:
        mean = eta if spec.layout.baselines else _mean(surface, design, eta)
    determined = list(conditions(spec, surface, design, eta))
    classes = tuple(spec.response.causes or spec.classes or ()) if mean.width > 1 else ()
    inputs = tuple(variables.inputs.values())
    valid = graph.every([*variables.conditions, *determined])
    return Description(inputs, valid, mean, classes, _bulk(spec, surface.predictor))


def average(descriptions: Sequence[Description]) -> Description:
    """Describe the average of some means. The last of them must have all their inputs."""
    last = descriptions[-1]
    total = graph.total([description.mean for description in descriptions], last.mean.width)
    valid = graph.every(description.valid for description in descriptions)
    return last._replace(valid=valid, mean=total / len(descriptions))


def multiply(first: Description, second: Description) -> Description:
    """Describe the product of two means. The second must have all their inputs."""
    valid = graph.every([first.valid, second.valid])
    return second._replace(valid=valid, mean=first.mean * second.mean)


def describe_images(
    network: nn.Graph,
    params: Array,
    state: Array,
    standardiser: tuple[Floats, Floats],
    classes: tuple[Label, ...],
    n_softmaxes: int,
) -> Description:
    """Describe an image network, whose `standardiser` is each channel's mean and deviation."""
    shape = network.input_shape
    centre, deviation = standardiser
    images = OpNode("input", width=shape[-1], data=RawVariable("images", "image", shape))
    pixels = by_channel(images, 1 / deviation, -centre / deviation, shape)
    mean = graph.softmax(network_output(network, params, pixels, state), n_softmaxes)
    return Description((images,), graph.constant(True), mean, classes, "the network")


def _further_offsets(spec: DesignSpec, variables: Variables, width: int) -> Iterator[OpNode]:
    """Yield the offsets of the linear predictors after the first, each in its own column."""
    for number, predictor in list(enumerate(spec.predictors.values()))[1:]:
        for factor in predictor.offsets:
            yield times(FactorTracer(factor, spec, variables).numbers(), np.eye(1, width, number))


def _offsets(
    spec: DesignSpec, variables: Variables, columns: Mapping[str, str]
) -> Iterator[OpNode]:
    yield from (FactorTracer(factor, spec, variables).numbers() for factor in spec.mean_offsets)
    if "offset" in columns:
        yield variables.finite(variables.argument(columns["offset"]))
    if "exposure" in columns:
        exposure = variables.finite(variables.argument(columns["exposure"]))
        variables.require("positive exposure", exposure > 0.0)
        yield graph.apply("log", exposure)


def _mean(surface: Surface, design: SymbolicDesign, eta: OpNode) -> OpNode:
    """Describe the mean, which is at its limit in the rows that a separation moves."""
    family = _family(surface)
    if surface.separation is None:
        return mean_of(family, eta)
    shifts = design.times(np.atleast_2d(surface.separation.direction).T)
    if shifts.width == 1:
        limits = family.link.inverse([-math.inf, math.inf])
        low, high = np.where(np.isfinite(limits), limits, math.nan)
        inside = mean_of(family, eta)
        return where(shifts > LEAST_SHIFT, high, where(shifts < -LEAST_SHIFT, low, inside))
    class_shifts = (column(shifts, at) for at in range(shifts.width))
    is_behind = shifts < reduce(lambda a, b: graph.apply("max", a, b), class_shifts) - LEAST_SHIFT
    return where(is_behind, 0.0, mean_of(family, where(is_behind, _RULED_OUT, eta)))


def _family(surface: Surface) -> Family:
    """Return the family whose inverse link gives the mean. A blend may have its own link."""
    blend = surface.predictor
    if isinstance(blend, Blend) and blend.links:
        return surface.family.with_link(blend.links[0])
    return surface.family


def _bulk(spec: DesignSpec, predictor: object) -> str:
    """Name the part of the model that has the most coefficients, for a message about size."""
    sizes = {name: len(term.positions) for name, term in spec.terms.items()}
    sizes |= {term.call.name: len(term.positions) for term in spec.layout.grouped}
    match predictor.network if isinstance(predictor, WithGroups) else predictor:
        case Blend() as blend if not blend.is_glm:
            sizes["the network of hidden='auto'"] = blend.n_params
        case Network() as network:
            sizes[f"the network of hidden={network.architecture.hidden}"] = len(network.params)
    return max(sizes, key=sizes.__getitem__, default="the offset")
