"""Makes an ensemble's folds vary as a jackknife's should.

Each fold's blend leaves out one group of rows. But folds that are stratified by the response all
have the same mean, and shrunken levels vary less than they err. So the part of each blend's
departure that is linear in the columns is exchanged for one from plain folds and a looser ridge.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Curvature, Family
from glmnet_bridge.fitting.ensemble.linear import ShrunkGLM
from glmnet_bridge.fitting.folds import Folds, fold_of
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.predictors.blend import Blend


def with_corrections(
    blend: Blend, rows: Observations, family: Family, glm: ShrunkGLM, folds: Folds
) -> Blend:
    linear, zeros = glm.predictor, np.zeros_like(glm.predictor.params)
    eta = blend.linear_predictor(rows.design, rows.offset)
    likelihood = family.joint_likelihood
    beside = replace(likelihood.identifiable(rows).rebased(linear.basis), offset=eta)
    information = linear.evaluate(beside, likelihood, zeros, Curvature.EXPECTED).matrix

    def departures(among: Folds, penalty: Ridge) -> Floats:
        """Return the Newton step that leaving out each fold would bring."""
        count, solve = among.n_folds, penalty.added_to(information).least_damped().solve
        held_out = (fold_of(beside, among, k, True) for k in range(count))
        scores = (
            linear.evaluate(each, likelihood, zeros, Curvature.NONE).score for each in held_out
        )
        steps = np.array(list(map(solve, scores)))
        return count / (count - 1) * (steps.mean(axis=0) - steps)

    plain = departures(folds._replace(stratify=False), glm.looser)
    return replace(blend, corrections=plain - departures(folds, glm.penalty))
