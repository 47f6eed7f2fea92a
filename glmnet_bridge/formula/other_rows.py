"""Model frames of any rows, under a spec that is learnt already."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Array, Floats, RowValues, TableLike
from glmnet_bridge.errors import DataError, DataWarning, warn
from glmnet_bridge.formula.frame import ModelFrame, frame_under
from glmnet_bridge.formula.response import Response
from glmnet_bridge.formula.rows import Rows
from glmnet_bridge.formula.sampling import is_of_design, with_ways
from glmnet_bridge.formula.spec import DesignSpec, columns_read_by
from glmnet_bridge.formula.tables import Table
from glmnet_bridge.formula.withholding import with_labels_of


def model_frame(
    spec: DesignSpec,
    data: TableLike,
    *,
    missing: str = "drop",
    allow_empty: bool = False,
    **given: RowValues,
) -> ModelFrame:
    """Build a model frame without learning anything. Named row arguments are read again."""
    if given.get("cluster") is not None:
        given = with_ways(given, Table(data))
    arguments = spec.row_arguments(dict.fromkeys(spec.arguments) | given)
    source = spec.read(data, tuple(spec.inputs), arguments)
    frame = frame_under(spec, source, missing, allow_empty)
    labelled = with_labels_of(Rows(frame.source, frame.kept), spec)
    if labelled is spec:
        return frame
    if spec.layout.matched is None:
        return replace(frame, spec=labelled)
    return frame_under(labelled, source, missing, allow_empty)  # to give each row its set


def other_rows(spec: DesignSpec, data: TableLike) -> ModelFrame:
    """Build rows to score, which need a response but no clusters, strata or subset."""
    named = {name: column for name, column in spec.arguments.items() if not is_of_design(name)}
    for name, column in named.items():
        if column is None:
            raise DataError(
                f"The fit had {name}= as values, so data= has none. Fit with {name}= as a "
                f"column's name, or for the training rows use fit.with_data(data, {name}=...)."
            )
    return model_frame(replace(spec, arguments=named), data)


def rows_to_average(spec: DesignSpec, data: TableLike) -> ModelFrame:
    """Build rows as `other_rows` does, whether or not they have a response. `y` is void."""
    needed = columns_read_by((*spec.design_parts, *spec.offsets))
    response = _Unread(*spec.response)
    inputs = {name: spec.inputs[name] for name in needed}
    frame = other_rows(replace(spec, response=response, inputs=inputs), data)
    table = Table(data)
    if spec.response.grouped and all(
        name in table for name in columns_read_by(spec.response.parts)
    ):
        with suppress(DataError):  # no row has trials
            if (counted := other_rows(spec, data)).n_missing == frame.n_missing:
                return counted
        message = f"{spec.response_name!r} lacks trials in some rows, so all count alike."
        warn(message, DataWarning)
    return replace(frame, spec=replace(frame.spec, response=spec.response))


class _Unread(Response):
    """A response that needs no columns."""

    @property
    def grouped(self) -> bool:
        return False

    def values(self, rows: Rows, constants: Mapping[str, object]) -> tuple[Array, Floats | None]:
        return np.full(rows.n, np.nan), None
