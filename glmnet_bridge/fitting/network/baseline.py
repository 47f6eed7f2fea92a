"""The GLM that a network starts from."""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.fitting.null import deviance_of_offset, intercept_only
from glmnet_bridge.fitting.problem import prepare
from glmnet_bridge.fitting.start import given_start
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.observations import Dataset


class Baseline(NamedTuple):
    """A GLM and its null model, with any shape estimated in `family`.

    `coefs` has a column for each linear predictor, and is None under separation.
    `unseen` lists the columns that only hidden units can use, since a relative likelihood does not
    see their linear terms.
    """

    family: Family
    basis: Basis
    coefs: Floats | None
    alias_probe: Floats | None
    deviance: float
    null_level: Floats
    null_deviance: float
    unseen: Indices = np.empty(0, np.int64)

    def require_something_to_learn(self, spec: DesignSpec) -> None:
        if len(self.basis.kept) == (self.basis.intercept is not None):
            raise DataError("Hidden units need a term that varies. Add one, or leave out hidden=.")
        if self.family._has_saturated_model and not self.null_deviance > 0:
            raise DataError(f"{spec.response_name!r} does not vary, so there is nothing to learn.")


def fit_baseline(data: Dataset, spec: DesignSpec, family: Family) -> Baseline:
    if family.joint_likelihood.is_relative:
        return _relative_baseline(data, len(spec.column_names), family)
    shape = len(spec.column_names), spec.intercept
    glm, family = estimate_glm(data, *shape, family)
    owners = spec.layout.owners
    is_slope = spec.slopes if owners is None else spec.slopes & (owners == 0)
    if glm.separation is None and not is_slope[glm.separated].any():
        table = glm.linear.table(glm.coefs, None if owners is None else owners[glm.basis.kept])
        basis, coefs = glm.basis, np.atleast_2d(table).T
    else:
        basis, coefs = prepare(data, *shape).basis, None
    return Baseline(family, basis, coefs, glm.alias_probe, glm.deviance, *_null(data, family))


def _relative_baseline(data: Dataset, n_columns: int, family: Family) -> Baseline:
    """Keep as inputs the columns that are constant within sets: they may modify others' effects."""
    within = data.apply(family.joint_likelihood.identifiable)
    glm, family = estimate_glm(within, n_columns, None, family)
    inputs = prepare(data, n_columns, None)
    coefs = None
    if not len(glm.separated):
        coefs = given_start(inputs, glm.basis.to_original(glm.coefs))[:, None]
    return Baseline(
        family,
        inputs.basis,
        coefs,
        glm.alias_probe,
        glm.deviance,
        null_level=np.zeros(1),
        null_deviance=data.total(deviance_of_offset, family),
        unseen=glm.aliased_columns,
    )


def _null(data: Dataset, family: Family) -> tuple[Floats, float]:
    totals = data.total(Totals.of, family)
    if (deviance := family._null_deviance(totals)) is not None:
        return family._level(totals), deviance
    null, _ = estimate_glm(data.apply(intercept_only), 1, 0, family)
    return null.linear.table(null.coefs).ravel(), null.deviance
