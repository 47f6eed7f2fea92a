"""Satterthwaite's degrees of freedom for contrasts of absorbed effects, beside random ones.

The average of the absorbed effects stands for an intercept, and so errs with the random effects.
Let V be the covariance of all the coefficients, and G that of one term's random effects. A contrast
c gives those the weights t = G⁻¹(V c), in the rows of that term. Its variance v has the part tᵀGt
from them, which changes by tᵀ(dG)t with each independent error of the variances. The rest of v has
the residual's degrees of freedom, and is taken to err independently.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.fitting.estimate import VarianceChanges
from glmnet_bridge.linalg.covariance import Covariance


class AbsorbedDf(NamedTuple):
    """Each random term has its effects' `places`, a row for each slope, and one level's G."""

    covariance: Covariance
    places: Sequence[Indices]
    priors: Sequence[Floats]
    changes: VarianceChanges
    residual_df: float

    def applies_to(self, contrasts: Floats) -> Mask:
        """Mark the contrasts that no random effect enters."""
        random = np.concatenate([each.ravel() for each in self.places])
        return np.asarray(~contrasts[:, random].any(axis=1))

    def each(self, contrasts: Floats) -> Floats:
        variances = self.covariance.variances(contrasts)
        pulled = self.covariance.times(contrasts.T)
        of_residual = variances.copy()
        errors = np.zeros((len(self.changes.covariances[0]), len(contrasts)))
        terms = zip(
            self.places, self.priors, self.changes.centres, self.changes.covariances, strict=True
        )
        for places, prior, centre, changes in terms:
            weights = np.tensordot(np.linalg.pinv(prior, hermitian=True), pulled[places], 1)
            products = np.einsum("slc,tlc->stc", weights, weights)
            of_residual -= np.tensordot(prior, products)
            # The changes are about REML's estimate, which may not be the fit's.
            variances = variances + np.tensordot(centre - prior, products)
            errors += np.tensordot(changes, products)
        spread = (errors**2).sum(axis=0) + 2 * of_residual**2 / self.residual_df
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * variances**2 / spread
