"""The GLM that a network starts from."""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.estimation.fit import estimate_glm
from glmnet_bridge.estimation.observations import Dataset
from glmnet_bridge.estimation.problem import prepare
from glmnet_bridge.estimation.softmax.fit import estimate_softmax
from glmnet_bridge.estimation.softmax.objective import Classes, class_weights
from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.goodness import intercept_only
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.models.iterated.losses import ClassLoss, Loss, MeanLoss
from glmnet_bridge.solvers.control import Control

_QUIETLY = Control(progress=False)


class Baseline(NamedTuple):
    """A GLM and its null model, with any shape estimated in `loss`.

    `coefs` has a column for each linear predictor, and is None under separation.
    """

    loss: Loss
    basis: Basis
    coefs: Floats | None
    alias_probe: Floats | None
    deviance: float
    null_level: Floats
    null_deviance: float


def fit_baseline(data: Dataset, spec: DesignSpec, family: Family | None) -> Baseline:
    """Fit the GLM of a family, or with None the multinomial."""
    shape = len(spec.column_names), spec.intercept
    if family is None:
        return _of_classes(data, *shape, len(spec.classes or ()))
    glm, family = estimate_glm(data, *shape, family, _QUIETLY)
    null, _ = estimate_glm(data.apply(intercept_only), 1, 0, family, _QUIETLY)
    if glm.separation is None:
        basis, coefs = glm.basis, glm.coefs[:, None]
    else:
        basis, coefs = prepare(data, *shape).basis, None
    loss = MeanLoss(family)
    return Baseline(loss, basis, coefs, glm.alias_probe, glm.deviance, null.params(), null.deviance)


def _of_classes(data: Dataset, n_columns: int, intercept: int | None, n_classes: int) -> Baseline:
    glm = estimate_softmax(data, n_columns, intercept, Classes(n_classes, 0), _QUIETLY)
    coefs = None
    if glm.separation is None:
        others = glm.coefs.reshape(n_classes - 1, -1).T
        coefs = np.column_stack([np.zeros(len(others)), others])
    totals = data.total(class_weights, n_classes)
    logs = np.log(np.maximum(totals, totals[totals > 0].min() / 2) / totals.sum())
    null = logs - logs[0], -2 * float(totals @ logs)
    return Baseline(ClassLoss(n_classes), glm.basis, coefs, glm.alias_probe, glm.deviance, *null)
