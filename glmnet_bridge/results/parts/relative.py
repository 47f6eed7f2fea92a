"""What matched sets and a Cox model share: a linear predictor that is known up to a constant."""

from abc import ABC, abstractmethod

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families import Family, Gaussian
from glmnet_bridge.fitting.matched import fitted_family, fitted_observations
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.inference.effects.surface import Relative, Surface
from glmnet_bridge.linalg.observations import Dataset, first_rows
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.part import Part
from glmnet_bridge.supported.features import Feature


class RelativePart(Part, ABC):
    """A likelihood from which each set's or stratum's own level has cancelled."""

    @abstractmethod
    def constant_variables(self, fit: FittedModel) -> tuple[str, ...]:
        """Name the variables whose effects have cancelled with those levels."""

    def fitted_rows(self, fit: FittedModel, rows: Dataset) -> Dataset:
        """Keep the informative rows, and of the columns only what the likelihood can see."""
        likelihood = self.fitted_family(fit, fit.family).joint_likelihood
        return likelihood.identifiable(fitted_observations(fit._rows()), fit._spec.layout.n_fixed)

    def fitted_family(self, fit: FittedModel, family: Family) -> Family:
        return fitted_family(fit._spec, family)

    def amend_surface(self, fit: FittedModel, surface: Surface) -> Surface:
        """Average the linear predictor. Averaged odds or hazards would need the unknown levels."""
        likelihood = self.fitted_family(fit, fit.family).joint_likelihood
        probe = _unknown_directions(fit, surface)
        relative = Relative(probe, self.constant_variables(fit), likelihood)
        return Surface(
            surface.predictor, Gaussian(), flat_outside=surface.flat_outside, relative=relative
        )


def _unknown_directions(fit: FittedModel, surface: Surface) -> Floats:
    """Blend the directions in which the coefficients are aliased or infinite into one probe."""
    if not fit._has(Feature.COEFFICIENTS):  # a penalty keeps every estimate finite
        no_direction = np.zeros(len(fit._spec.column_names))
        return no_direction if surface.alias_probe is None else surface.alias_probe
    estimate = fit._main.linear_estimate
    infinite = estimate.separated % estimate.basis.n_columns
    probe = np.zeros(estimate.basis.n_columns)
    probe[infinite] = 1e5 * (2 + np.cos(infinite))  # unrelated, so that none cancel
    return probe if estimate.alias_probe is None else probe + estimate.alias_probe


def constant_within(fit: FittedModel, groups: Indices) -> tuple[str, ...]:
    """Name the variables that are constant within every group of the training rows."""
    frame = fit._rows().frame
    rows = Rows(frame.source, frame.kept)
    firsts = first_rows(groups)
    columns = {name: rows.column(name).values for name in fit._spec.variables}
    return tuple(name for name, values in columns.items() if np.array_equal(values, values[firsts]))
