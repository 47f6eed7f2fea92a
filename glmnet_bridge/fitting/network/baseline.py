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
from glmnet_bridge.formula.monotone import Monotone
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.observations import Dataset


class Baseline(NamedTuple):
    """A GLM and its null model. `family` holds the estimate of any shape parameter, such as θ.

    `coefs` has a column for each linear predictor, and is None under separation.
    `unseen` lists the columns that only hidden units can use, since a relative likelihood (that of
    matched sets) does not depend on their linear terms.
    """

    family: Family
    basis: Basis
    coefs: Floats | None
    alias_probe: Floats | None
    deviance: float
    null_level: Floats
    null_deviance: float
    unseen: Indices = np.empty(0, np.int64)

    def in_basis_of(self, monotone: Monotone) -> "Baseline":
        """Return the same GLM in a basis where each constraint is the sign of a coefficient."""
        basis = monotone.basis(self.basis)
        if self.coefs is None:
            return self._replace(basis=basis)
        recipes = basis.to_original(np.eye(len(basis.kept)))[basis.kept]
        coefs = np.linalg.solve(recipes, self.basis.to_original(self.coefs)[basis.kept])
        return self._replace(basis=basis, coefs=coefs.astype(np.float64))

    def require_something_to_learn(self, spec: DesignSpec) -> None:
        n_intercepts = 0 if self.basis.intercept is None else 1
        if len(self.basis.kept) == n_intercepts:
            raise DataError("Hidden units need a term that varies. Add one, or leave out hidden=.")
        if self.family.has_saturated_model and not self.null_deviance > 0:
            raise DataError(f"{spec.response_name!r} does not vary, so there is nothing to learn.")


def fit_baseline(data: Dataset, spec: DesignSpec, family: Family) -> Baseline:
    """Return the GLM and the null model that a network of this design starts from."""
    if family.joint_likelihood.is_relative:
        return _relative_baseline(data, len(spec.column_names), family)
    n_columns = len(spec.column_names)
    glm, family = estimate_glm(data, n_columns, spec.intercept, family)
    owners = spec.layout.owners
    is_slope = spec.slopes if owners is None else spec.slopes & (owners == 0)
    if glm.separation is None and not is_slope[glm.separated].any():
        table = glm.linear.table(glm.coefs, None if owners is None else owners[glm.basis.kept])
        basis = glm.basis
        coefs = np.atleast_2d(table).T
    else:
        # Under separation the GLM's basis lacks columns that the network needs as inputs.
        basis = prepare(data, n_columns, spec.intercept).basis
        coefs = None
    null_level, null_deviance = _null_model(data, family)
    return Baseline(family, basis, coefs, glm.alias_probe, glm.deviance, null_level, null_deviance)


def _relative_baseline(data: Dataset, n_columns: int, family: Family) -> Baseline:
    """Return the baseline for matched sets.

    Columns that are constant within sets stay among the inputs, as they may modify others' effects.
    """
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


def _null_model(data: Dataset, family: Family) -> tuple[Floats, float]:
    """Return the intercepts and the deviance of the model with no predictors."""
    totals = data.total(Totals.of, family)
    deviance = family.null_deviance_from(totals)
    if deviance is not None:  # there is a closed form
        return family.starting_eta(totals), deviance
    null, _ = estimate_glm(data.apply(intercept_only), 1, 0, family)
    return null.linear.table(null.coefs).ravel(), null.deviance
