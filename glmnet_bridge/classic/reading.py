"""The rows of a classifier, and the spec of a unit that is built without any."""

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Label, TableLike
from glmnet_bridge.errors import DataError, FormulaError, listed
from glmnet_bridge.families import Binomial
from glmnet_bridge.fitting.training import RowCounts, Training
from glmnet_bridge.formula import DesignSpec, ModelFrame, build_frame, caller_namespace
from glmnet_bridge.formula.frame import ResponseKind
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.supported.combinations import check_combination
from glmnet_bridge.supported.features import Feature, features_of, present

NO_ROWS = RowCounts(0, 0, 0, 0)
_MOST_TRUTH_INPUTS = 16


def read_rows(
    formula: str, data: TableLike, kind: ResponseKind, event: Label, missing: str
) -> Training:
    """Return the training rows, whose response is of a `kind` that `build_frame` knows."""
    frame = build_frame(
        formula, data, response=kind, event=event, missing=missing, namespace=caller_namespace()
    )
    spec = frame.spec
    family = Binomial()
    check_combination(present({Feature.CLASSIC: True}) | features_of(spec, family), family)
    if spec.offsets:
        raise FormulaError(
            f"This model has no use for {spec.offsets[0].expression.name}. Leave it out, or make "
            "it an input."
        )
    if spec.classes is None:
        raise DataError(
            f"This model needs a label in each row, but {spec.response_name!r} is a proportion or "
            "a pair of counts. Recode it, or use gb.fit."
        )
    if not len(input_columns(spec)):
        raise FormulaError(f"{formula!r} has no inputs. Name some after the '~'.")
    return Training.of(frame)


def read_classes(
    formula: str, data: TableLike, event: Label, missing: str, several: bool
) -> Training:
    """Return rows of two classes, coded 1 for the event, or if allowed of `several`."""
    training = read_rows(formula, data, "classes", None, missing)
    classes = training.spec.classes or ()
    if len(classes) == 2:
        return read_rows(formula, data, "binomial", event, missing)
    described = f"{training.spec.response_name!r} has {listed(classes)}"
    if not several:
        raise DataError(
            f"This model tells two classes apart, but {described}. Recode it to two values, or "
            "use SigmoidNeuron, which has an output for each class."
        )
    if event is not None:
        raise DataError(f"event= chooses between two values, but {described}. Leave it out.")
    return training


def wired_spec(formula: str) -> DesignSpec:
    """Return the spec of "output ~ a + b", whose inputs are numbers and whose output is 0 or 1."""
    output, _, inputs = str(formula).partition("~")
    names = [name.strip() for name in (output, *inputs.split("+"))]
    if not all(map(str.isidentifier, names)) or len(set(names)) < len(names):
        raise FormulaError(
            f"Without data, the formula must be distinct plain names, as in 'out ~ a + b'; got "
            f"{formula!r}."
        )
    example = {name: [0.0, 1.0] for name in names[1:]} | {names[0]: [0, 1]}
    return read_rows(formula, example, "binomial", None, "raise").spec


def input_columns(spec: DesignSpec) -> Indices:
    """Return the positions of the design's columns other than the intercept."""
    first = 0 if spec.intercept is None else 1
    return np.arange(first, len(spec.column_names))


def input_values(spec: DesignSpec, design: Design) -> Floats:
    """Return the design as a dense matrix, without the intercept."""
    first = 0 if spec.intercept is None else 1
    return design.to_dense(slice(None))[:, first:]


def count_errors(frame: ModelFrame, linear: Floats) -> int:
    """Return how many rows are misclassified by one linear predictor, or one for each class."""
    chosen = linear > 0 if linear.ndim == 1 else linear.argmax(axis=1)
    return int(np.count_nonzero(chosen != frame.y))


def every_pattern(names: list[str]) -> pd.DataFrame:
    """Return each way of setting some inputs to 0 or 1, counting up in binary."""
    if len(names) > _MOST_TRUTH_INPUTS:
        raise ValueError(
            f"A truth table may have {_MOST_TRUTH_INPUTS} inputs, and this has {len(names):,}. "
            "Pass the rows of interest to predict()."
        )
    numbers = np.arange(2 ** len(names))
    shifts = np.arange(len(names))[::-1]
    bits = (numbers[:, None] >> shifts) & 1
    return pd.DataFrame(bits, columns=names)
