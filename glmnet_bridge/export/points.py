"""A scorecard's total, described as a sum of look-ups."""

from collections.abc import Sequence
from dataclasses import replace

from glmnet_bridge.export import graph
from glmnet_bridge.export.description import Description
from glmnet_bridge.export.symbols import number_of
from glmnet_bridge.export.tracing import FactorTracer
from glmnet_bridge.export.variables import Variables
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.rating.points import Characteristic


def describe_score(
    prediction: Description,
    spec: DesignSpec,
    base: int,
    characteristics: Sequence[Characteristic],
    has_singles: bool,
) -> Description:
    """Describe the score of the rows that have a `prediction`."""
    variables = Variables(spec, has_singles)
    variables.inputs.update({node.data.name: node for node in prediction.inputs})
    parts = [graph.constant(base)]
    for characteristic in characteristics:
        levels = characteristic.factor.levels or ()
        reading = replace(spec, constants=characteristic.constants(spec))
        code = FactorTracer(characteristic.factor, reading, variables).codes(levels, all_seen=False)
        # The last entry is for an unseen level, whose row has no prediction.
        points = graph.take(code, [*characteristic.points[: len(levels)], 0])
        if characteristic.indicator:
            is_missing = number_of(variables.symbol(characteristic.indicator)).value.equals(1.0)
            points = graph.where(is_missing, float(characteristic.points[-1]), points)
        parts.append(points)
    return prediction._replace(mean=graph.total(parts, 1))
