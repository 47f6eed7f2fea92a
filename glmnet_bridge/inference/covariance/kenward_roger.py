"""Joint tests of coefficients whose covariance rests on many estimated variances.

Under an unstructured covariance, the Wald statistic of q contrasts is like Hotelling's T², which is
larger than q times F on each contrast's degrees of freedom. Kenward and Roger (1997, Biometrics 53)
match its first two moments by a scaled F, which is exact for T² and for a balanced analysis of
variance. With Cₖ the relative change in the contrasts' covariance under each independent error of
the variances, the moments depend on

    A₁ = Σ tr(Cₖ)²    and    A₂ = Σ tr(Cₖ²).

For one contrast this is Satterthwaite's rule. Their inflation of the covariance is not made.
"""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.covariance.reference import Reference
from glmnet_bridge.inference.covariance.satterthwaite import Satterthwaite


class KenwardRoger(Satterthwaite):
    """Satterthwaite's degrees of freedom for one contrast, and a scaled F for several."""

    __slots__ = ()

    def joint(self, contrasts: Floats) -> Reference:
        q = len(contrasts)
        if q == 1:
            return super().joint(contrasts)
        rows = contrasts[:, self.places]
        blocks = rows @ self.sensitivities @ rows.T
        changes = np.linalg.solve(blocks[0], blocks[1:])
        a1 = float(np.sum(changes.trace(axis1=1, axis2=2) ** 2))
        a2 = float(np.sum(changes * changes.transpose(0, 2, 1)))

        # The paper's section 4, in its notation.
        b = (a1 + 6 * a2) / (2 * q)
        g = ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        with np.errstate(divide="ignore", invalid="ignore"):
            inverse_mean = 1 - a2 / q
            variance = 2 / q * (1 + c1 * b) / ((1 - c2 * b) ** 2 * (1 - c3 * b))
            rho = variance * inverse_mean**2 / 2
            df = 4 + (q + 2) / (q * rho - 1)
        if inverse_mean > 0 and 2 < df < np.inf:
            return Reference(float(df), float(inverse_mean * df / (df - 2)))
        # The statistic has no moments to match. Take it as T² of the contrasts' least df.
        least = float(self.each(contrasts).min())
        df = max(least - q + 1, min(least, 1.0))
        return Reference(df, df / least)
