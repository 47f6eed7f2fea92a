"""Model frames of any rows, under a spec that is learnt already."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Array, Floats, Mask, RowValues, TableLike
from glmnet_bridge.errors import DataError, DataWarning, listed, warn
from glmnet_bridge.formula.data.arguments import Role, declaration_of
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.sampling import with_ways
from glmnet_bridge.formula.data.tables import Source, Table
from glmnet_bridge.formula.evaluate.evaluation import probing
from glmnet_bridge.formula.frame import ModelFrame, frame_under
from glmnet_bridge.formula.spec import DesignSpec, columns_read_by
from glmnet_bridge.formula.terms.factors import UnseenLevelError
from glmnet_bridge.formula.terms.response import ResponseSpec
from glmnet_bridge.formula.terms.unseen import Unseen, apply_policy, check_unseen, with_flags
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
    return _frame_of(spec, source, missing, allow_empty)


def _frame_of(spec: DesignSpec, source: Source, missing: str, allow_empty: bool) -> ModelFrame:
    frame = frame_under(spec, source, missing, allow_empty)
    labelled = with_labels_of(Rows(frame.source, frame.kept), spec)
    if labelled is spec:
        return frame
    if spec.layout.matched is None:
        return replace(frame, spec=labelled)
    return frame_under(labelled, source, missing, allow_empty)  # to give each row its set


def other_rows(
    spec: DesignSpec, data: TableLike, unseen: Unseen = "raise", peers: Iterable[DesignSpec] = ()
) -> ModelFrame:
    """Build rows to score, which need a response but no clusters, strata or subset.

    `peers` are the models that this one is to be compared with. So that all are scored on the same
    rows, ``unseen="nan"`` also leaves out the rows of levels that one of those has not seen.
    """
    check_unseen(unseen)
    named = {
        name: column
        for name, column in spec.arguments.items()
        if declaration_of(name).role is not Role.SAMPLING
    }
    for name, column in named.items():
        if column is None:
            raise DataError(
                f"The fit had {name}= as values, so data= has none. Fit with {name}= as a "
                f"column's name, or for the training rows use fit.with_data(data, {name}=...)."
            )
    spec = replace(spec, arguments=named)
    if unseen != "raise":
        return _despite_unseen(spec, data, unseen, peers if unseen == "nan" else ())
    try:
        return model_frame(spec, data)
    except UnseenLevelError as error:
        if not _unseen_predictors(spec, data):
            raise  # it is a class of the response, which unseen= does not cover
        raise DataError(f"{error} To go on without those rows, pass unseen='nan'.") from None


def _despite_unseen(
    spec: DesignSpec, data: TableLike, policy: Unseen, peers: Iterable[DesignSpec]
) -> ModelFrame:
    arguments = spec.row_arguments(dict.fromkeys(spec.arguments))
    source, marks = spec.find_unseen(spec._snapshot(data, tuple(spec.inputs), arguments), policy)
    for peer in peers:
        for name, mask in _unseen_predictors(peer, data).items():
            marks[name] = mask | marks.get(name, False)
    source, kept = apply_policy(source, marks, policy, "they are left out")
    if kept is not None:
        if not kept.any():
            raise DataError(
                f"Every row has a level of {listed(marks)} that the model has not seen, so none "
                "is left. Check that the labels are written as they were in the fit."
            )
        source = with_flags(source, "subset", kept)
    return _frame_of(spec, source, "drop", allow_empty=False)


def _unseen_predictors(spec: DesignSpec, data: TableLike) -> dict[str, Mask]:
    source = spec._snapshot(data, columns_read_by(spec.design_parts), {}, lasting=False)
    return spec.find_unseen(source, "nan")[1]


def rows_to_average(spec: DesignSpec, data: TableLike, unseen: Unseen = "raise") -> ModelFrame:
    """Build rows as `other_rows` does, whether or not they have a response. `y` is void."""
    needed = columns_read_by((*spec.design_parts, *spec.offsets))
    response = _Unread(*spec.response)
    inputs = {name: spec.inputs[name] for name in needed}
    frame = other_rows(replace(spec, response=response, inputs=inputs), data, unseen)
    table = Table(data)
    if spec.response.grouped and all(
        name in table for name in columns_read_by(spec.response.parts)
    ):
        with suppress(DataError), probing():  # no row may have trials; any warning was given
            if (counted := other_rows(spec, data, unseen)).n_missing == frame.n_missing:
                return counted
        message = f"{spec.response_name!r} lacks trials in some rows, so all count alike."
        warn(message, DataWarning)
    return replace(frame, spec=replace(frame.spec, response=spec.response))


class _Unread(ResponseSpec):
    """A response that needs no columns."""

    @property
    def grouped(self) -> bool:
        return False

    def follow_up(self, rows: Rows, constants: Mapping[str, object]) -> None:
        return None

    def values(self, rows: Rows, constants: Mapping[str, object]) -> tuple[Array, Floats | None]:
        return np.full(rows.n, np.nan), None
