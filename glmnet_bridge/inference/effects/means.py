"""Estimated marginal means, and contrasts among them.

A level's marginal mean is the average of its predictions over a reference grid, in which every
combination of the other factors' levels counts alike. For a family with one linear predictor the
average is of η, and is then carried through the link. Otherwise it is of the means themselves.

Reference: Searle, Speed and Milliken (1980), Population marginal means in the linear model.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family, Gaussian
from glmnet_bridge.families.base import mean_slopes
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.levels import plain_level
from glmnet_bridge.formula.domains import Domain
from glmnet_bridge.formula.reference_grid import Grid, rows_of_grid
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.effects.averages import Averages, collect, value_text
from glmnet_bridge.inference.effects.sums import Sum, Summer, change
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.linalg.directions import LEAST_SHIFT, displacement
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.predictors.base import Differentiable
from glmnet_bridge.predictors.linear import LinearPredictor

_MOST_ESTIMATES = 10_000


@dataclass(frozen=True)
class MarginalMeans:
    """The means of a `variable` within each combination of `by`, or a `contrast` of them.

    They are averages of the linear predictor if `on_link_scale`.
    """

    grid: Grid
    variable: str
    by: tuple[str, ...]
    contrast: str | None
    on_link_scale: bool

    def __call__(
        self,
        row: ModelFrame,
        surface: Surface,
        gradients: bool = True,
        domains: Mapping[str, Domain] | None = None,
    ) -> Averages:
        """Estimate the marginal means, from any one `row`, as `Margins.measure` asks."""
        self._check_size()
        shown = (*self.by, self.variable)
        others = {name: values for name, values in self.grid.items() if name not in shown}
        is_additive = self.on_link_scale and isinstance(
            surface.predictor, Estimate | LinearPredictor
        )
        rows, weights = rows_of_grid(row, others, is_additive)
        families = []
        with serial_blas:
            for key in itertools.product(*(self.grid[name] for name in self.by)):
                subgroup = rows
                for name, value in zip(self.by, key, strict=True):
                    subgroup = subgroup.with_value(name, value)
                means = {
                    level: self._average(
                        subgroup.with_value(self.variable, level), weights, surface, gradients
                    )
                    for level in self.grid[self.variable]
                }
                within = tuple(map(plain_level, key))
                families.append({(*within, label): mean for label, mean in self._reported(means)})
        if self.on_link_scale:  # which has one value, however many classes there are
            surface = surface._replace(family=Gaussian())
        return collect(families, list(shown), surface)

    def _check_size(self) -> None:
        count = len(self.grid[self.variable])
        if self.contrast == "pairwise":
            count = math.comb(count, 2)
        count *= math.prod(len(self.grid[name]) for name in self.by)
        if count > _MOST_ESTIMATES:
            raise DataError(
                f"That is {count:,} estimates, over the limit of {_MOST_ESTIMATES:,}. Name some "
                "levels in at=."
            )

    def _average(self, rows: Scenario, weights: Floats, surface: Surface, gradients: bool) -> Sum:
        if self.on_link_scale:
            return _linear_average(rows, weights, surface, gradients)
        return Summer(surface, rows, gradients)(rows, weights)

    def _reported(self, means: dict[Label, Sum]) -> Iterator[tuple[Label, Sum]]:
        if self.contrast is None:
            for level, mean in means.items():
                is_shifted = mean.shifts is not None and (abs(mean.shifts) > LEAST_SHIFT).any()
                is_determined = mean.estimable and not is_shifted
                yield plain_level(level), mean if is_determined else mean.undetermined()
            return
        for base, level in _pairs(list(means), self.contrast):
            yield f"{value_text(level)} vs {value_text(base)}", change(means[base], means[level])


def _pairs(levels: Sequence[Label], contrast: str) -> Iterator[tuple[Label, Label]]:
    if contrast == "pairwise":
        return itertools.combinations(levels, 2)
    return ((levels[0], level) for level in levels[1:])


def _linear_average(rows: Scenario, weights: Floats, surface: Surface, gradients: bool) -> Sum:
    """Average the linear predictor. The `shifts` say how it depends on what is not identified.

    Those cancel from some contrasts, as an empty cell does among factors that are not compared.
    """
    design = rows.design()
    eta = surface.predictor.linear_predictor(design, None)
    with np.errstate(invalid="ignore", divide="ignore"):  # separation makes some rows infinite
        values, slopes = _linear_scale(surface.family, eta)
        value = np.atleast_1d(weights @ values)
    gradient = None
    if gradients:
        cotangent = (weights * slopes.T).T
        gradient = cast(Differentiable, surface.predictor).pull_back(design, cotangent)[None]
    shifts = [np.zeros(len(weights))]
    if surface.alias_probe is not None:
        shifts.append(displacement(design, surface.alias_probe))
    if surface.relative is not None:
        shifts.append(surface.relative.shifts(design))
    # One row that shifts must count as much as it would alone.
    mean_shifts = len(weights) * np.array(shifts) @ weights
    return Sum(value, gradient, bool(np.isfinite(value).all()), shifts=mean_shifts)


def _linear_scale(family: Family, eta: Floats) -> tuple[Floats, Floats]:
    """Return each row's first linear predictor, and the slope of that in each of them.

    An ordinal model's latent scale has no zero of its own, so it is the mean of the thresholds.
    """
    if family.has_thresholds:
        below = family.link(np.cumsum(family.mean(eta), axis=1)[:, :-1])  # θⱼ − η
        slopes = np.cumsum(mean_slopes(family, eta), axis=1)[:, :-1]
        slopes /= family.link.inverse_derivative(below)[:, :, None]
        return -below.mean(axis=1), -slopes.mean(axis=1).reshape(eta.shape)
    if eta.ndim == 1:
        return eta, np.ones(len(eta))
    return eta[:, 0], np.broadcast_to(np.eye(1, eta.shape[1]), eta.shape)
