"""Intervals for effects that are averaged over groups, under the log link.

Such an effect is a product R L. The level L is the average mean, which few groups fix only to
within a wide factor (see `covariance/skew.py`). The relative effect R is nearly normal, and it is
zero just when the effect is, so it gives the test. The limits are the extremes of R L over the
ellipse whose shadows are the intervals of R and of log L.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.domains import Domain
from glmnet_bridge.inference.effects.averages import Averages, Question, average_levels
from glmnet_bridge.inference.effects.gradients import Gradient, Mixture
from glmnet_bridge.inference.effects.surface import Surface

_ANGLES = np.linspace(0, 2 * np.pi, 361)


def with_factors(
    average: Callable[..., Averages],
    question: Question,
    frame: ModelFrame,
    surface: Surface,
    domains: Mapping[str, Domain] | None,
    gradients: bool = True,
) -> Averages:
    """Return three runs of rows: the effects that `average` gives, each one's R, and its L."""
    effects = average(frame, surface, gradients=gradients, domains=domains)
    levels = average_levels(frame, surface, question, gradients, domains)
    owners = _level_of_each(effects.index, levels.index)
    sizes = levels.estimates[owners]
    with np.errstate(divide="ignore", invalid="ignore"):
        relative = effects.estimates / sizes
    stacked = None
    if effects.gradients is not None and levels.gradients is not None:
        of_levels = [np.asarray(levels.gradients[owner]) for owner in owners]
        of_relative = _of_quotients(effects.gradients, of_levels, owners, relative, sizes)
        stacked = [*effects.gradients, *of_relative, *of_levels]
    return Averages(
        effects.index[np.tile(np.arange(len(owners)), 3)],
        np.concatenate([effects.estimates, relative, sizes]),
        stacked,
        np.tile(effects.families, 3),
        np.tile(effects.sampling, 3),
    )


def _level_of_each(effects: pd.Index, levels: pd.Index) -> Indices:
    """Match effects with levels by their subgroups and settings, which lead both indexes."""
    if effects.nlevels == 1:
        return np.zeros(len(effects), np.int64)
    return levels.droplevel(-1).get_indexer(effects.droplevel(-1))


def _of_quotients(
    of_effects: list[Gradient],
    of_levels: list[Floats],
    owners: Indices,
    relative: Floats,
    sizes: Floats,
) -> list[Gradient]:
    """Return the gradient of each R, which is (∇effect − R ∇L) / L."""
    widened: dict[tuple[int, int], Floats] = {}  # mixtures that shared an array must still do so
    gradients: list[Gradient] = []
    with np.errstate(divide="ignore", invalid="ignore"):
        for at, (gradient, of_level) in enumerate(zip(of_effects, of_levels, strict=True)):
            if not isinstance(gradient, Mixture):
                gradients.append((gradient - relative[at] * of_level) / sizes[at])
                continue
            key = id(gradient.shared), int(owners[at])
            if key not in widened:
                widened[key] = np.vstack([gradient.shared, of_level])
            weights = np.append(gradient.weights, -relative[at]) / sizes[at]
            slope = gradient.slope / sizes[at]
            gradients.append(replace(gradient, shared=widened[key], weights=weights, slope=slope))
    return gradients


def product_limits(
    relative: Floats,
    margins: Floats,
    levels: Floats,
    log_margins: tuple[Floats, Floats],
    correlations: Floats,
) -> tuple[Floats, Floats]:
    """Return the limits of R L, given the `margins` of R, those of log L, and their correlation."""
    along = np.cos(_ANGLES)[:, None]
    across = np.sin(_ANGLES)[:, None]
    # The point on the ellipse, as a share of the way to each of the two limits.
    of_level = correlations * along + np.sqrt(1 - correlations**2) * across
    below, above = log_margins
    with np.errstate(over="ignore", invalid="ignore"):
        factors = np.exp(of_level * np.where(of_level > 0, above, below))
        products = (relative + margins * along) * levels * factors
    return products.min(axis=0), products.max(axis=0)
