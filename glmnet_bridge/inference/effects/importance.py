"""The row that each raw variable has in a network's summary: its effects and its importance."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.data.levels import label as level_label
from glmnet_bridge.formula.evaluate.coarsening import OTHER
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.effects.marginal import Margins
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.observations import first_rows

_ROWS_TO_SHUFFLE = 10_000
_MOST_SHUFFLES = 10
_AFFORDABLE = 2e8  # entries of the design, over all of the effects
_FEWEST_ROWS = 2_000


class VariableRow(NamedTuple):
    """An average effect. `outcome` is the position of its class, or 0 for a mean."""

    outcome: int
    variable: str
    label: str
    estimate: float
    std_error: float


class VariableEffects(NamedTuple):
    """The effects and importances, and how many rows they were averaged over."""

    rows: tuple[VariableRow, ...]
    importance: dict[str, float]
    n_rows: int


def describe_variables(margins: Margins) -> VariableEffects:
    """Return each variable's effects and importance, on as many of the rows as is affordable."""
    n_outcomes = len(margins.surface.family.outcome_labels or [None])
    frame = _affordable_rows(margins.frame, n_outcomes + len(margins.inference.replicates))
    rise = _shuffler(frame, margins.surface)
    rows = []
    importance = {}
    for name in frame.spec.variables:
        try:
            averages, errors = margins._replace(frame=frame).averages([name])
            importance[name] = rise(name)
        except (DataError, FormulaError):  # the formula cannot be evaluated at other values
            rows += [VariableRow(k, name, name, math.nan, math.nan) for k in range(n_outcomes)]
            importance[name] = math.nan
            continue
        labels = averages.index.get_level_values(-1)
        rows += [
            VariableRow(at * n_outcomes // len(labels), name, label, float(value), float(error))
            for at, (label, value, error) in enumerate(
                zip(labels, averages.estimates, errors, strict=True)
            )
        ]
    return VariableEffects(tuple(rows), importance, len(frame.y))


def without_pooled_labels(variables: VariableEffects, spec: DesignSpec) -> VariableEffects:
    """Merge the rows of the labels that lump() pooled, which format 2 listed one by one."""
    pooled = set()
    for name, variable in spec.variables.items():
        readers = [factor for factor in spec.factors.values() if name in factor.expression.columns]
        if all(factor.expression.lumps for factor in readers):
            kept = {level for factor in readers for level in factor.levels or ()}
            pooled |= {f"{name}[{level_label(x)}]" for x in variable.levels if x not in kept}
    rows: dict[tuple[int, str, str], VariableRow] = {}
    for row in variables.rows:
        text = f"{row.variable}[{OTHER}]" if row.label in pooled else row.label
        rows.setdefault((row.outcome, row.variable, text), row._replace(label=text))
    return variables._replace(rows=tuple(rows.values()))


def _affordable_rows(frame: ModelFrame, repeats: int) -> ModelFrame:
    """Return the frame or, if going through it for every column would be slow, a sample."""
    n_rows = len(frame.y)
    most = max(int(_AFFORDABLE / (repeats * len(frame.spec.column_names) ** 2)), _FEWEST_ROWS)
    if n_rows <= most:
        return frame
    chosen = np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))
    if frame.sets is not None:  # those that start at a chosen row, whole
        chosen = np.flatnonzero(np.isin(first_rows(frame.sets), chosen))
    return frame.take(chosen)


def _shuffler(frame: ModelFrame, surface: Surface) -> Callable[[str], float]:
    """Return a function of a variable: the rise in mean deviance when its values are shuffled."""
    part = frame.observations
    observed = Scenario.of(frame)
    counts = part.frequencies_or_ones()
    likelihood = (
        surface.family.joint_likelihood if surface.relative is None else surface.relative.likelihood
    )

    def mean_deviance(rows: Scenario) -> float:
        eta = surface.predictor.linear_predictor(rows.design(), part.offset)
        total = likelihood.evaluate(eta, part.response, Curvature.NONE).deviance.sum()
        return math.inf if math.isnan(total) else total / counts.sum()

    def rise(name: str) -> float:
        rng = np.random.default_rng(0)
        shares = counts / counts.sum()
        orders = [
            rng.permutation(part.n_rows)
            if part.frequencies is None
            else rng.choice(part.n_rows, part.n_rows, p=shares)
            for _ in range(min(math.ceil(_ROWS_TO_SHUFFLE / part.n_rows), _MOST_SHUFFLES))
        ]
        if part.sets is not None and surface.relative and name in surface.relative.matched:
            # A set's rows all take one value, so that it stays a property of the set.
            orders = [order[first_rows(part.sets)] for order in orders]
        return float(np.mean([mean_deviance(observed.shuffled(name, o)) for o in orders])) - fitted

    fitted = mean_deviance(observed)
    return rise
