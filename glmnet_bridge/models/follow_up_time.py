"""Finds a follow-up time that was passed as the exposure of a binary response.

Under the cloglog link, P(event) = 1 - exp(-t exp(xβ)) holds for a period t that is fixed in
advance. Then log t, as a predictor, has the coefficient 1. If t instead ends at the event, longer
rows have no more events and usually fewer, and exp(β) is not a hazard ratio.
"""

import math
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.syntax.exposure import is_logarithm
from glmnet_bridge.linalg.blocks import DenseColumn
from glmnet_bridge.linalg.observations import Observations

# The coefficient must be this far below 1, and by this many standard errors. Differences in risk
# that the model lacks lower it too, but leave it well above zero.
_MOST_SLOPE = 0.25
_CRITICAL_Z = 3.5
_MOST_ROWS = 20_000


def refuse_exposure_ended_by_event(training: Training, family: Family) -> None:
    """Refuse exposure=, or the log in an offset() term, if the risk does not rise with it."""
    spec = training.spec
    logs = [each.expression.name for each in spec.mean_offsets if is_logarithm(each.expression)]
    name = "exposure=" if "exposure" in spec.arguments else next(iter(logs), None)
    if name is None:
        return
    frame = training.representative_rows()
    log_exposure = spec.offset_parts(Rows(frame.source, frame.kept))[name]
    chosen = np.arange(0, len(frame.y), -(-len(frame.y) // _MOST_ROWS))
    rows = frame.observations.take(chosen)
    predictors = rows.design.select(np.arange(spec.layout.n_fixed))
    # Without the predictors the test is quick, and clears most models.
    for design in (predictors.select(chosen[:0]), predictors):
        slope, error = _slope(replace(rows, design=design), log_exposure[chosen], family)
        if not (slope < _MOST_SLOPE and 1 - slope > _CRITICAL_Z * error):
            return
    raise DataError(
        f"Under the cloglog link, {name} must be a period that was fixed in advance, so that the "
        f"risk rises with it. Here it does not: its log has the coefficient {slope:.2f}, and not "
        "1. If it ends at the event, this fit would give no hazard ratios. Write Surv(time, event) "
        "as the response, or for a constant hazard pass family='poisson'. To add its log to the "
        "linear predictor all the same, pass that as offset=."
    )


def _slope(rows: Observations, log_exposure: Floats, family: Family) -> tuple[float, float]:
    """Return the coefficient of the log exposure and its standard error: NaN if it has none."""
    assert rows.offset is not None
    added = [DenseColumn(0, None), DenseColumn(1, log_exposure)]
    design = rows.design.beside(added, 2)
    last = design.n_columns - 1
    rows = replace(rows, design=design, offset=rows.offset - log_exposure)
    estimate, _ = estimate_glm(rows, design.n_columns, None, family)
    slope = float(estimate.params()[last])
    if not math.isfinite(slope):
        return math.nan, math.nan
    variances = estimate.inverse_information.to_original(estimate.basis).diagonal()
    return slope, math.sqrt(abs(variances[last]))
