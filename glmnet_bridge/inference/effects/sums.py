"""Weighted sums of a model's means over some rows, and contrasts between them."""

from functools import partial
from typing import NamedTuple, cast

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Link
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.effects.gradients import Gradient, difference, scaled
from glmnet_bridge.inference.effects.population import gradients_of_totals
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.directions import LEAST_SHIFT
from glmnet_bridge.linalg.threads import row_chunks, sum_over
from glmnet_bridge.predictors.base import Differentiable

_CHUNK_ENTRIES = 2**17


class Sum(NamedTuple):
    """One value for each column of the mean, and a gradient for each if wanted.

    Any `terms` are what each row adds, to first order. `sampling` is the variance that they imply.
    """

    value: Floats
    gradient: Gradient | None
    estimable: bool = True
    unbounded: Floats | None = None  # as from Separation.unbounded
    terms: Floats | None = None
    sampling: Floats | None = None
    shifts: Floats | None = None  # as from Relative.shifts

    def without_error(self) -> "Sum":
        return self._with(self.value, self.value * np.nan)

    def undetermined(self) -> "Sum":
        return self._with(self.value * np.nan, self.value * np.nan)

    def linked(self, link: Link) -> "Sum":
        """Put an average on a link's scale."""
        if link.name == "identity":
            return self
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._with(link(self.value), 1 / link.inverse_derivative(link(self.value)))

    def linked_slope(self, level: "Sum", link: Link) -> "Sum":
        """Turn the slope of an average, whose `level` is given, into that on a link's scale."""
        if link.name == "identity":
            return self
        with np.errstate(divide="ignore", invalid="ignore"):
            factors = 1 / link.inverse_derivative(centre := link(level.value))
            linked = self._with(self.value * factors, factors)
            turned = level._with(
                0 * level.value, linked.value * factors * link.log_slope_derivative(centre)
            )
            rest = change(turned, linked)
        return linked._replace(gradient=rest.gradient, terms=rest.terms)

    def _with(self, value: Floats, slopes: Floats) -> "Sum":
        with np.errstate(invalid="ignore"):
            gradient = None if self.gradient is None else scaled(self.gradient, slopes)
            terms = None if self.terms is None else self.terms * slopes
        return self._replace(value=value, gradient=gradient, terms=terms)


def differ_infinitely(before: Sum, after: Sum) -> bool:
    """Say whether two scenarios differ in their multiples of what is infinite."""
    return before.unbounded is not after.unbounded and bool(
        np.any(before.unbounded != after.unbounded)
    )


def _differ_unknowably(before: Sum, after: Sum) -> bool:
    if before.shifts is None or after.shifts is None:
        return False
    return bool(np.any(np.abs(after.shifts - before.shifts) > LEAST_SHIFT))


def change(before: Sum, after: Sum) -> Sum:
    with np.errstate(invalid="ignore"):
        gradient = None
        if before.gradient is not None and after.gradient is not None:
            gradient = difference(after.gradient, before.gradient)
        terms = None if before.terms is None or after.terms is None else after.terms - before.terms
        contrast = Sum(after.value - before.value, gradient, terms=terms)
    if not (before.estimable and after.estimable) or _differ_unknowably(before, after):
        return contrast.undetermined()
    return contrast.without_error() if differ_infinitely(before, after) else contrast


class Summer:
    """Sums a surface's means over the `observed` rows, as they are or with variables changed."""

    def __init__(
        self, surface: Surface, observed: Scenario, gradients: bool, terms: bool = False
    ) -> None:
        self.surface = surface
        self.gradients = gradients
        self.terms = terms
        if surface.separation is not None:
            self._unbounded = surface.separation.unbounded(observed.design())

    def __call__(self, rows: Scenario, weights: Floats) -> Sum:
        return self.of_predictors(rows, *self.predictors(rows), weights)

    def predictors(self, rows: Scenario) -> tuple[Design, Floats]:
        """Return a scenario's design, as the surface reads it, and its linear predictors."""
        design = self.surface.reading(rows.design())
        return design, self.surface.predictor.linear_predictor(design, rows.offset)

    def of_predictors(self, rows: Scenario, design: Design, eta: Floats, weights: Floats) -> Sum:
        surface = self.surface
        separation = surface.separation
        with np.errstate(invalid="ignore"):  # separation can make a mean infinite
            gradient: Floats | None
            if surface.outcome is None:
                means, gradient = self._means_and_gradient(design, eta, weights)
            else:
                means, gradient = surface.outcome.total(
                    surface, rows, design, eta, weights, self.gradients
                )
            value = np.atleast_1d(weights @ means)
            terms = weights[:, None] * means.reshape(len(means), -1) if self.terms else None
        estimable = surface.alias_probe is None or not surface.inestimable(design).any()
        if separation is None:
            shifts = None if surface.relative is None else surface.relative.shifts(design)
            return Sum(value, gradient, estimable, terms=terms, shifts=shifts)
        unbounded = separation.unbounded(design)
        summed = Sum(value, gradient, estimable and not np.isnan(unbounded).any(), unbounded, terms)
        # A mean that is at its limit only by extrapolation would seem to be known exactly.
        extrapolated = unbounded[unbounded != self._unbounded].any()
        return summed.without_error() if extrapolated or np.isinf(eta).all() else summed

    def _means_and_gradient(
        self, design: Design, eta: Floats, weights: Floats
    ) -> tuple[Floats, Floats | None]:
        """Return each row's mean and, if it is wanted, the gradient of their weighted sum."""
        population = self.surface.population
        if population is None:
            gradient = self._gradient(design, eta, weights) if self.gradients else None
            return self.surface.family.mean(eta), gradient
        averaged = population.means(design, eta, with_slopes=self.gradients)
        if not self.gradients:
            return averaged.values, None
        pull_back = partial(cast(Differentiable, self.surface.predictor).pull_back, design)
        return averaged.values, gradients_of_totals(averaged, weights, eta, pull_back)

    def _gradient(self, design: Design, eta: Floats, weights: Floats) -> Floats:
        predictor = self.surface.predictor
        family = self.surface.family
        has_many_classes = family.has_reference_class and design.n_columns < 8 * eta.shape[1]
        if has_many_classes and isinstance(predictor, Estimate):
            working = design.rebased(predictor.basis)
            return _softmax_gradients(working, family.mean(eta), weights, family.free_predictors)
        pull_back = partial(cast(Differentiable, predictor).pull_back, design)
        return family.mean_gradients(eta, weights, pull_back)


def _softmax_gradients(design: Design, means: Floats, weights: Floats, free: list[int]) -> Floats:
    """Take a matrix product for each column, in place of a pass for each pair of classes."""

    def add_chunk(at: slice) -> Floats:
        shares = means[at]
        columns = design.to_dense(at).T * weights[at]
        return np.array([(shares.T * column) @ shares for column in columns])

    size = means.shape[1]
    products = sum_over(add_chunk, row_chunks(len(means), at_most=_CHUNK_ENTRIES // size + 1))
    # A class's slope in its own predictor is minus the sum of those in the others.
    every = np.arange(size)
    products[:, every, every] = 0
    products[:, every, every] = -products.sum(axis=2)
    return -products[:, :, free].transpose(1, 2, 0).reshape(size, -1)
