"""A fit's raw variables, as the table that a scikit-learn estimator can take.

A factor goes as a pandas Categorical to an estimator that encodes factors itself, and otherwise as
indicators. A missing number goes as NaN to one that can take it, and otherwise as the fit had it:
filled in, beside an indicator. To try the raw table first would not do, since most estimators read
levels such as 1, 2 and 3 as numbers without complaint.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Label
from glmnet_bridge.errors import DataError
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.columns import CODED, recode
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.spec import columns_read_by
from glmnet_bridge.formula.terms.unseen import AS_BASE

#: Libraries whose estimators read a Categorical, though their tags may not say so.
_READ_FACTORS = ("lightgbm", "glum", "glmnet_bridge", "skrub", "category_encoders")


class Inputs(NamedTuple):
    """The variables, each with its `levels` if it is a factor, and the forms that they take."""

    levels: dict[str, tuple[Label, ...] | None]
    takes_factors: bool
    takes_missing: bool

    @classmethod
    def of(cls, estimator: Any, frame: ModelFrame, is_score: bool) -> "Inputs":
        """Learn the levels. A published score's variables are those that its offset reads."""
        spec = frame.spec
        parts = (*spec.design_parts, *(spec.mean_offsets if is_score else ()))
        groupings = set(columns_read_by(spec.design_parts[len(spec.factors) :]))
        indicators = {fill.indicator for fill in spec.fills.values()}
        rows = Rows(frame.source, frame.kept)
        levels = {}
        for name in columns_read_by(parts):
            if name in indicators:
                continue
            column = rows.column(name)
            is_factor = column.dtype != "bool" and spec.inputs[name].kind == "categorical"
            is_factor = is_factor or column.dtype in CODED or name in groupings
            levels[name] = column.coded().used_levels() if is_factor else None
        if not levels:
            raise DataError(
                "It is given the first fit's variables, and that has none. Put first a fit whose "
                "formula names them."
            )
        return cls(levels, _takes_factors(estimator), _takes_missing(estimator))

    def table(self, frame: ModelFrame) -> pd.DataFrame:
        rows = Rows(frame.source, frame.kept)
        columns: dict[str, Any] = {}
        for name, levels in self.levels.items():
            if levels is None:
                columns.update(self._numbers(name, rows, frame))
            else:
                columns.update(self._factor(name, _codes(name, levels, rows, frame), levels))
        return pd.DataFrame(columns)

    def _numbers(self, name: str, rows: Rows, frame: ModelFrame) -> dict[str, Any]:
        numbers = rows.column(name).floats()
        if numbers.ndim > 1:
            return {f"{name}_{at}": column for at, column in enumerate(numbers.T)}
        fill = frame.spec.fills.get(name)
        if fill is None or not fill.indicator:
            return {name: numbers}
        is_missing = rows.column(fill.indicator).floats()
        if self.takes_missing:
            return {name: np.where(is_missing == 1, np.nan, numbers)}
        return {name: numbers, fill.indicator: is_missing}

    def _factor(self, name: str, codes: Array, levels: tuple[Label, ...]) -> dict[str, Any]:
        if self.takes_factors:
            is_mixed = len(set(map(type, levels))) > 1  # which encoders cannot sort
            labels = list(map(str, levels) if is_mixed else levels)
            return {name: pd.Categorical.from_codes(codes, labels)}
        # A penalty should treat the levels alike, so none is left out, unless there are just two.
        first = 1 if len(levels) == 2 else 0
        return {f"{name}_level_{at}": 1.0 * (codes == at) for at in range(first, len(levels))}


def _codes(name: str, levels: tuple[Label, ...], rows: Rows, frame: ModelFrame) -> Array:
    """Code a factor. A new level is -1, or under ``unseen="base"`` the reference."""
    codes = np.maximum(recode(rows.column(name).coded(), levels)[0], -1)
    as_base = rows.argument(AS_BASE)
    reference = frame.spec.inputs[name].levels[:1]
    if as_base is None or not (reference and reference[0] in levels):
        return codes
    return np.where((codes < 0) & as_base.values, levels.index(reference[0]), codes)


def components(estimator: Any) -> Iterator[Any]:
    """Yield an estimator, and every other within it."""
    yield estimator
    for value in estimator.get_params(deep=True).values():
        if hasattr(value, "fit") and not isinstance(value, type):
            yield value


def inner_estimator(estimator: Any) -> Any | None:
    """Return the one estimator that a search, or another such wrapper, fits."""
    parameters = estimator.get_params(deep=False)
    wrapped = (parameters.get(name) for name in ("estimator", "regressor"))
    return next((inner for inner in wrapped if hasattr(inner, "fit")), None)


def _steps(estimator: Any) -> list[Any]:
    """List the estimators that the table passes through, in order."""
    if hasattr(estimator, "steps"):
        steps = (step for _, step in estimator.steps if hasattr(step, "fit"))
        return [inner for step in steps for inner in _steps(step)]
    inner = inner_estimator(estimator)
    keeps_table = hasattr(estimator, "cv") or hasattr(estimator, "regressor")
    return _steps(inner) if inner is not None and keeps_table else [estimator]


def _takes_factors(estimator: Any) -> bool:
    from sklearn.compose import ColumnTransformer
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

    encoders = ColumnTransformer | OneHotEncoder | OrdinalEncoder | TargetEncoder
    if any(isinstance(component, encoders) for component in components(estimator)):
        return True
    first = _steps(estimator)[0]
    parameters = first.get_params(deep=False)
    if parameters.get("categorical_features") is not None or parameters.get("enable_categorical"):
        return True
    return type(first).__module__.partition(".")[0] in _READ_FACTORS


def _takes_missing(estimator: Any) -> bool:
    modules = (type(component).__module__ for component in components(estimator))
    if any(module.startswith("sklearn.impute") for module in modules):
        return True
    steps = _steps(estimator)
    # A ColumnTransformer's tags do not speak for its parts, which as a rule pass NaN on.
    judged = [step for step in steps if not hasattr(step, "transformers")]
    return all(
        hasattr(step, "__sklearn_tags__") and step.__sklearn_tags__().input_tags.allow_nan
        for step in judged
    )
