"""The standard errors of the effects of a network with random effects."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.mixed_network import NetworkWithGroups
from glmnet_bridge.inference.effects.averages import Averages
from glmnet_bridge.inference.effects.gradients import ErrorSource, Gradient
from glmnet_bridge.inference.effects.marginal import Margins, Measured
from glmnet_bridge.inference.effects.variance_errors import Adjustment, split_off_variances


class MarginsWithGroups(Margins):
    """The network's standard errors leave out those of the mixed model, which are added."""

    def measure(self, average: Callable[..., Averages]) -> Measured:
        measured = super().measure(average)
        predictor = replace(cast(NetworkWithGroups, self.surface.predictor), in_groups=True)
        surface = self.surface._replace(predictor=predictor)
        gradients = average(self.frame, surface, domains=self.domains).gradients
        if not (measured.sources and gradients):
            return measured
        in_coefs, of_variances = split_off_variances(gradients, surface.population)
        of_groups = Adjustment(in_coefs, predictor.groups.inverse_information)
        assert self.of_groups is not None
        df = np.fmin(measured.df, self.of_groups.df_of_many(len(in_coefs), of_groups.rows))
        return measured._replace(sources=[*measured.sources, of_groups, *of_variances], df=df)

    def _split(self, gradients: list[Gradient]) -> tuple[list[Gradient], list[ErrorSource]]:
        """Keep the gradients in the weights. The variances' errors go with the mixed model's."""
        if self.surface.population is None:
            return gradients, []
        n_errors = len(self.surface.population.coef_changes)
        return [cast(Floats, gradient)[:-n_errors] for gradient in gradients], []
