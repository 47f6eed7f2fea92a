"""The schema of what a file holds of the training rows' distribution."""

import numpy as np

from glmnet_bridge._typing import Array, Plain
from glmnet_bridge.inference.diagnostics.stability import Deciles
from glmnet_bridge.inference.explanation.background import Background
from glmnet_bridge.inference.explanation.shapley import StandIns, Walkers
from glmnet_bridge.storage.schema import ARRAY, NUMBER, VALUE, Converted, Keyed, Many, Maybe, Record


def _labels_as_tuple(values: Array) -> Plain:
    return tuple(values.tolist()) if values.dtype == object else values


def _as_array(saved: Plain) -> Array:
    return np.fromiter(saved, object) if isinstance(saved, tuple) else ARRAY.read(saved, {})


_INPUTS = Keyed(Converted(VALUE, _labels_as_tuple, _as_array))
BACKGROUND = Maybe(
    Record(
        Background,
        column_means=ARRAY,
        means=Keyed(ARRAY),
        stand_ins=Keyed(Many(Record(StandIns, inputs=_INPUTS, weights=ARRAY))),
        walkers=Keyed(Record(Walkers, inputs=_INPUTS, turns=ARRAY, centres=ARRAY)),
    )
)
DECILES = Maybe(Many(Record(Deciles, edges=Many(NUMBER), shares=Many(NUMBER))))
