"""A fitted GLM of classes, whose coefficients are laid out by class."""

from dataclasses import dataclass

import pandas as pd

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.models.glm.linear import LinearResults
from glmnet_bridge.results.summary import COVARIANCE, DEVIANCES, FAMILY, RESPONSE, ROWS, Layout

_LAYOUT = Layout(
    "Multinomial Logistic Regression Results",
    (*RESPONSE, "Reference Class", *FAMILY, "Method", "Converged", "No. Iterations", *COVARIANCE),
    (*ROWS, "Df Residuals", "Df Model", *DEVIANCES, "AIC", "BIC"),
)


@dataclass(frozen=True, eq=False, repr=False)
class MultinomialResults(LinearResults[pd.DataFrame]):
    """A fitted multinomial GLM, as `Multinomial.fit` and `fit` return it.

    `params`, `bse`, `tvalues` and `pvalues` have a row for each column of the design, and a column
    for each class but the `reference`. `tidy`, `conf_int` and `cov_params` are indexed by class and
    then coefficient. Elsewhere one coefficient is named as in ``"car:Intercept"``.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> trips = {"by": ["bus", "car", "foot"] * 2, "wet": [0, 0, 0, 1, 1, 1]}
    >>> fit = gb.fit("by ~ wet", trips, family="multinomial", freq_weights=[4, 4, 8, 5, 10, 2])
    >>> fit.tidy(exponentiate=True).loc[("foot", "wet"), "estimate"].round(2).item()
    0.2
    """

    _kind = "multinomial"

    @property
    def classes(self) -> list[Label]:
        """The values of the response, in the order of `predict`'s columns."""
        return list(self.family.predictors)

    @property
    def reference(self) -> Label:
        """The class against which the others' log odds are modelled."""
        return self.classes[self.family.held_predictor or 0]

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return a summary that prints as text, and renders in a notebook.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        exponentiate : bool
            Show estimates and limits as ratios, as `tidy` does.
        """
        tables = self._tables(alpha, exponentiate)
        return self._summary(_LAYOUT, {"Reference Class": str(self.reference)}, tables)

    @property
    def _others(self) -> list[Label]:
        return [self.family.predictors[code] for code in self.family.free_predictors]

    @property
    def _index(self) -> pd.Index:
        levels = [self._others, self._spec.parametric_names]
        return pd.MultiIndex.from_product(levels, names=["class", "coefficient"])

    def _labelled(self, values: Floats) -> pd.DataFrame:
        by_column = values.reshape(len(self._others), -1).T
        return pd.DataFrame(by_column, list(self._spec.parametric_names), self._others, copy=True)
