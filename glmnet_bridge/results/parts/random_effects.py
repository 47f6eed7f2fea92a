"""Random effects as a part of a fit, beside coefficients or a network."""

from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from glmnet_bridge.fitting.estimate import Variances
from glmnet_bridge.inference.summary import Table
from glmnet_bridge.results.fitted import FittedModel, Part
from glmnet_bridge.results.parts.variance_report import VarianceReport
from glmnet_bridge.storage.linear import VARIANCES
from glmnet_bridge.storage.schema import Schema
from glmnet_bridge.supported.features import Feature

FitT = TypeVar("FitT", bound=FittedModel)


@dataclass(frozen=True, eq=False)
class RandomEffectsPart(Part):
    """The effects' `variances`. The effects themselves are among the main part's coefficients."""

    variances: Variances

    key = "random effects"
    schema: ClassVar[Schema] = {"variances": VARIANCES}

    def report(self, fit: FittedModel) -> VarianceReport:
        variances = self.variances
        # Beside a network, the fitter's residual variance did not count the network's weights.
        if fit._has(Feature.NETWORK) and fit.scale > 0:
            variances = variances._replace(dispersion=fit.scale)
        return VarianceReport(fit._spec, fit.family, variances)

    def tables(self, fit: FittedModel, alpha: float, exponentiate: bool) -> list[Table]:
        return self.report(fit).tables(alpha)

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        return [
            *self.report(fit).notes(),
            "The deviance, fitted values and effects are conditional on each group's effect.",
        ]


def without_random_effects(fit: FitT) -> FitT:
    """Return a fit whose random effects are all zero, and which does not read their groupings."""
    spec = fit._spec
    if not spec.layout.random:
        return fit
    estimate = fit._main.linear_estimate
    # The random columns come last, and none is ever dropped from the working columns.
    n_random = len(spec.column_names) - spec.layout.random[0].start
    coefs = estimate.coefs.reshape(estimate.linear.n_sets, -1).copy()
    coefs[:, -n_random:] = 0
    estimate = replace(estimate, linear=replace(estimate.linear, params=coefs.ravel()))
    still_read = {term.call.grouping for term in spec.layout.absorbed}
    unread = {term.call.grouping for term in spec.layout.random} - still_read
    return replace(
        fit, _spec=spec.not_reading(unread), _main=fit._main.with_linear_estimate(estimate)
    )
