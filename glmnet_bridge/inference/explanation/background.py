"""All that explanations need to know of the training rows, and the explanations themselves.

A term of one variable needs only its mean. A term of a few needs stand-ins, which are synthetic
rows, for each subset of its variables. A network, or a term of more, needs walkers, which are
synthetic rows of them all. `stand_ins.py` makes both, and `shapley.py` uses them.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.explanation import shapley
from glmnet_bridge.inference.explanation.components import (
    Component,
    Components,
    Network,
    TermSum,
)
from glmnet_bridge.inference.explanation.inputs import Inputs, read_inputs, taken
from glmnet_bridge.inference.explanation.shapley import StandIns, Walkers
from glmnet_bridge.inference.explanation.stand_ins import (
    LEAST_ROWS,
    Sample,
    stand_ins_beside,
    walkers_for,
    with_small_cells_pooled,
)
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.directions import drift
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.predictors.linear import LinearPredictor

# The most variables whose subsets are all enumerated: in a multilinear term, and in any other.
_MOST_MULTILINEAR = 6
_MOST_ENUMERATED = 4


class Background(NamedTuple):
    """A summary of some rows, from which none of them can be recovered.

    Attributes
    ----------
    column_means : array
        Those of the design's fixed columns, which give their terms' means under any coefficients.
        Only a path keeps them, since the mean of x:g in a level of one row gives that row's x.
    means : dict
        The mean of each component, by its name, unless `column_means` gives it.
    stand_ins, walkers : dict
        Those of the components that have several variables: one or the other for each.
    """

    column_means: Floats
    means: dict[str, Floats]
    stand_ins: dict[str, tuple[StandIns, ...]]
    walkers: dict[str, Walkers]

    @classmethod
    def learn(
        cls,
        surface: Surface,
        n_predictors: int,
        frame: ModelFrame,
        data: Dataset,
        least_rows: int = LEAST_ROWS,
    ) -> "Background":
        """Summarise `data`, of which `frame` has all the rows or, if they are too many, a sample.

        Rows are weighted as in effects. Those that a separation takes to infinity are left out.
        """
        spec = frame.spec
        totals = data.total(_column_totals, spec.layout.n_fixed, surface.separation)
        total_weight = totals[0]
        if not total_weight:
            raise DataError(
                "Separation makes every prediction infinite, so there is no average to explain "
                "them against. Fit with firth=True, or with a penalty."
            )
        background = cls(column_means=totals[1:] / total_weight, means={}, stand_ins={}, walkers={})
        predictor = surface.predictor
        components = Components.of(spec, predictor, n_predictors).parts
        # The columns' means are enough for a fixed term of one variable.
        need_rows = [part for part in components if len(part.variables) > 1 or not _is_fixed(part)]
        is_on_path = isinstance(predictor, LinearPredictor)
        if need_rows:
            sample = _sample(frame, surface.separation, least_rows)
            for component in need_rows:
                background._add(component, sample, is_on_path)
        if is_on_path:
            return background
        means = {component.name: background.mean(component) for component in components}
        return background._replace(column_means=np.zeros(0), means=means)

    def _add(self, component: Component, sample: Sample, is_on_path: bool) -> None:
        """Store a component's mean, unless `column_means` can give it, and its stand-ins."""
        n_rows = len(sample.weights)
        if not _is_fixed(component):
            self.means[component.name] = sample.weights @ component(sample.inputs, n_rows)
        elif is_on_path and (pooled := with_small_cells_pooled(component, sample)) is not sample:
            design = component.design(pooled.inputs, n_rows)
            self.column_means[component.columns] = design.transpose_matvec(pooled.weights)
            sample = pooled
        self._add_stand_ins(component, sample, is_on_path)

    def _add_stand_ins(self, component: Component, sample: Sample, is_on_path: bool) -> None:
        """Store stand-ins or walkers for a component of several variables.

        The points of a path share one background. So it is matched to each of a term's columns, and
        then suits any coefficients.
        """
        variables = component.variables
        if len(variables) < 2:
            return
        most = _MOST_MULTILINEAR if component.is_multilinear else _MOST_ENUMERATED
        if isinstance(component, Network) or len(variables) > most:
            component = _by_column(component)
            self.walkers[component.name] = walkers_for(component, sample, self.mean(component))
        else:
            component = _by_column(component) if is_on_path else component
            subsets = shapley.proper_subsets(variables)
            found = (stand_ins_beside(component, subset, sample) for subset in subsets)
            self.stand_ins[component.name] = tuple(found)

    def mean(self, component: Component) -> Floats:
        if _is_fixed(component) and component.name not in self.means:
            return component.coefs @ self.column_means[component.columns]
        return self.means[component.name]

    def contributions(
        self, components: Iterable[Component], rows: Inputs, n_rows: int
    ) -> dict[str, Floats]:
        """Return each variable's Shapley values, by row and linear predictor."""
        totals: dict[str, Floats] = {}
        for component in components:
            values = self._shapley_values(component, rows, n_rows)
            for j, variable in enumerate(component.variables):
                totals[variable] = totals.get(variable, 0.0) + values[:, j]
        return totals

    def _shapley_values(self, component: Component, rows: Inputs, n_rows: int) -> Floats:
        mean = self.mean(component)
        if not n_rows or (isinstance(component, TermSum) and not component.coefs.any()):
            return np.zeros((n_rows, len(component.variables), len(mean)))
        if (walkers := self.walkers.get(component.name)) is None:
            stand_ins = self.stand_ins.get(component.name, ())
            return shapley.enumerated(component, rows, n_rows, mean, stand_ins)
        if _is_fixed(component):
            walkers = walkers._replace(centres=walkers.centres @ component.coefs.T)
        return shapley.sampled(component, rows, n_rows, walkers)


def _is_fixed(component: Component) -> TypeGuard[TermSum]:
    return isinstance(component, TermSum) and not component.layout.grouped


def _by_column(component: Component) -> Component:
    """Give a fixed term an output for each of its columns, in place of their weighted sums."""
    if _is_fixed(component):
        return replace(component, coefs=np.eye(len(component.columns)))
    return component


def separation_reaches(design: Design, separation: Separation) -> Mask:
    """Mark the rows that have an infinite linear predictor."""
    is_infinite = drift(design, separation.direction) != 0
    return is_infinite if is_infinite.ndim == 1 else is_infinite.any(axis=1)


def _finite_weights(design: Design, weights: Floats, separation: Separation | None) -> Floats:
    if separation is None:
        return weights
    return weights * ~separation_reaches(design, separation)


def _column_totals(part: Observations, n_fixed: int, separation: Separation | None) -> Floats:
    """Return the total weight, and then each fixed column's weighted total."""
    weights = _finite_weights(part.design, part.weights_or_ones(), separation)
    return np.r_[weights.sum(), part.design.transpose_matvec(weights)[:n_fixed]]


def _sample(frame: ModelFrame, separation: Separation | None, least_rows: int) -> Sample:
    inputs = read_inputs(frame.spec, frame.source, frame.kept)
    weights = _finite_weights(frame.design, frame.observations.weights_or_ones(), separation)
    if not weights.all():
        inputs = taken(inputs, inputs, np.flatnonzero(weights))
    return Sample(inputs, weights[weights > 0] / weights.sum(), least_rows)
