"""Fits each candidate of an ensemble to the rows outside a fold, and predicts the fold."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Totals
from glmnet_bridge.fitting.ensemble.linear import ShrunkGLM
from glmnet_bridge.fitting.ensemble.member import Trainer, count_bins
from glmnet_bridge.fitting.folds import Folds, fold_of
from glmnet_bridge.fitting.network.baseline import Baseline
from glmnet_bridge.fitting.network.descent import Descent, Rule
from glmnet_bridge.fitting.network.restarts import MOST_COST_FOR_IRLS
from glmnet_bridge.fitting.network.task import dispersion_of, set_task
from glmnet_bridge.fitting.problem import prepare
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.predictors.base import FittedPredictor
from glmnet_bridge.predictors.encoding import Encoding
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.predictors.network import Architecture
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.solvers.stochastic import StochasticSolution

SMALL = Architecture((8,))
_MOST_SMALL_INPUTS = 4_000_000


class Fitted(NamedTuple):
    """A candidate on one fold, with its linear predictors on the rows held out."""

    predictor: FittedPredictor
    held_out: Floats
    solution: StochasticSolution | None = None


class FoldFitter:
    """Holds what all the folds share. Its methods may be called from several threads."""

    def __init__(
        self, rows: Observations, spec: DesignSpec, glm: Baseline, folds: Folds, progress: Progress
    ) -> None:
        self._family, self._folds, self._progress = glm.family, folds, progress
        encoding = Encoding.learn(rows, count_bins(rows.n_rows), glm.basis.kept)
        self._rows = ScaledRows(**vars(rows), inputs=encoding.inputs(rows.design, np.float32))
        self.held_out = [fold_of(self._rows, folds, k, True) for k in range(folds.n_folds)]
        totals = Totals.of(rows, glm.family)
        problem = prepare(
            glm.family.joint_likelihood.identifiable(rows), len(spec.column_names), spec.intercept
        )
        self.glm = ShrunkGLM.fit(
            problem,
            glm.family,
            encoding.factors,
            spec.layout.intercepts,
            dispersion_of(glm, totals),
        )
        gain, mass = glm.family._units(self._curvatures, totals.weight, glm.null_deviance)
        self.trainer = Trainer(self._rows, glm.family, encoding, gain, mass)
        refits = (self.glm.refit(self._outside(k), glm.family) for k in range(folds.n_folds))
        self.glms = [self._scored(each, k) for k, each in enumerate(refits)]
        self._task = None
        cost = (problem.size * (SMALL.hidden[0] + len(gain))) ** 2 * len(gain)
        if cost <= MOST_COST_FOR_IRLS and rows.n_rows * problem.size <= _MOST_SMALL_INPUTS:
            self._task = set_task(rows, spec, SMALL, glm, Progress(False, "step"))

    @property
    def affords_small(self) -> bool:
        """Whether the small network's matrices and dense inputs are affordable."""
        return self._task is not None

    def encoded(self, fold: int, sparsity: float) -> Fitted:
        rows, glm = (self._outside(fold), self.held_out[fold]), self.glms[fold].predictor
        assert isinstance(glm, LinearPredictor)
        network, solution = self.trainer.train(*rows, glm, sparsity, (self._folds.seed, fold))
        self._progress.advance()
        return Fitted(network, network.on_rows(self.held_out[fold]), solution)

    def small(self, fold: int) -> Fitted:
        """Train by Gauss-Newton, with a penalty for each term by marginal likelihood."""
        assert self._task is not None
        task = self._task.on(self._task.data.apply(fold_of, self._folds, fold, False))
        descent = Descent(task, Control(), task.random_start((self._folds.seed, 1, fold)))
        (params,) = descent.follow([Rule("evidence", 2.0)])
        self._progress.advance()
        return self._scored(replace(task.network, params=params), fold)

    def _outside(self, fold: int) -> ScaledRows:
        return fold_of(self._rows, self._folds, fold, False)

    def _scored(self, predictor: FittedPredictor, fold: int) -> Fitted:
        rows = self.held_out[fold]
        return Fitted(predictor, predictor.linear_predictor(rows.design, rows.offset))

    def _curvatures(self) -> Floats:
        rows = self._rows
        eta = self.glm.predictor.linear_predictor(rows.design, rows.offset)
        curvature = self._family.joint_likelihood.evaluate(eta, rows.response).curvature.by_row()
        return np.array([curvature.entry(k, k).sum() for k in range(len(self._family.predictors))])
