"""Fits each candidate of an ensemble to the rows outside a fold, and predicts the fold.

There are three kinds of candidate: the shrunken GLM (`linear.py`), a small network with a penalty
for each term (`small.py`), and a larger network on encoded inputs (`member.py`).
"""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Totals
from glmnet_bridge.fitting.ensemble.linear import ShrunkGLM
from glmnet_bridge.fitting.ensemble.member import Trainer, count_bins
from glmnet_bridge.fitting.ensemble.resolution import refined
from glmnet_bridge.fitting.ensemble.small import inputs_read, train_small
from glmnet_bridge.fitting.folds import Folds, fold_of
from glmnet_bridge.fitting.network.baseline import Baseline
from glmnet_bridge.fitting.network.restarts import MOST_COST_FOR_IRLS
from glmnet_bridge.fitting.network.task import glm_dispersion, make_task, spread_output
from glmnet_bridge.fitting.problem import Problem, prepare, prior_gram
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.monotone import Monotone
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.predictors.base import FittedPredictor
from glmnet_bridge.predictors.encoding import Encoding
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.predictors.network import Architecture
from glmnet_bridge.solvers.bounds import Bounds
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.solvers.stochastic import StochasticSolution

SMALL = Architecture((8,))
_MOST_SMALL_INPUTS = 4_000_000  # rows times columns, which the small network holds densely


class FoldFit(NamedTuple):
    """A candidate on one fold, with its linear predictors on the rows held out."""

    predictor: FittedPredictor
    held_out: Floats
    solution: StochasticSolution | None = None


class FoldFitter:
    """Holds what all the folds share. Its methods may be called from several threads."""

    def __init__(
        self,
        rows: Observations,
        spec: DesignSpec,
        glm: Baseline,
        folds: Folds,
        progress: Progress,
        monotone: Monotone | None,
    ) -> None:
        self._family = glm.family
        self._folds = folds
        self._progress = progress
        steps = None if monotone is None else monotone.steps
        encoding = Encoding.learn(rows, count_bins(rows.n_rows), glm.basis.kept, steps)

        totals = Totals.of(rows, glm.family)
        problem = prepare(
            glm.family.joint_likelihood.identifiable(rows), len(spec.column_names), spec.intercept
        )
        bounds = None
        if monotone is not None:
            problem, bounds = _constrained(problem, monotone)
        self.glm = ShrunkGLM.fit(
            problem,
            glm.family,
            encoding.factors,
            spec.layout.intercepts,
            glm_dispersion(glm, totals),
            bounds,
        )
        scores, information = self._row_terms(rows)
        encoding = refined(encoding, rows, scores, information)
        self._rows = ScaledRows(**vars(rows), inputs=encoding.inputs(rows.design, np.float32))
        self.held_out = [fold_of(self._rows, folds, k, held_out=True) for k in range(folds.n_folds)]

        gain, information_scale = glm.family.natural_units(
            lambda: information.sum(axis=0), totals.weight, glm.null_deviance
        )
        self.trainer = Trainer(
            self._rows,
            glm.family,
            encoding,
            gain,
            information_scale,
            spread_output(spec, glm.family),
            None if monotone is None else monotone.signs[encoding.columns],
        )
        refits = (self.glm.refit(self._training_rows(k), glm.family) for k in range(folds.n_folds))
        self.glms = [self._with_held_out(predictor, k) for k, predictor in enumerate(refits)]

        self._small_task = None
        gram_cost = (problem.size * (SMALL.hidden[0] + len(gain))) ** 2 * len(gain)
        if gram_cost <= MOST_COST_FOR_IRLS and rows.n_rows * problem.size <= _MOST_SMALL_INPUTS:
            task = make_task(rows, spec, SMALL, glm, Progress(False, "step"), monotone)
            self._small_reads = inputs_read(task, encoding.factors)
            if self._small_reads.any():
                self._small_task = task

    @property
    def affords_small(self) -> bool:
        """Whether the small network's matrices and dense inputs are affordable."""
        return self._small_task is not None

    def encoded(self, fold: int, sparsity: float) -> FoldFit:
        """Return the encoded network trained without a fold, and stopped early on that fold."""
        glm = self.glms[fold].predictor
        assert isinstance(glm, LinearPredictor)
        network, solution = self.trainer.train(
            self._training_rows(fold),
            self.held_out[fold],
            glm,
            sparsity,
            seed=(self._folds.seed, fold),
        )
        self._progress.advance()
        return FoldFit(network, network.on_rows(self.held_out[fold]), solution)

    def small(self, fold: int) -> FoldFit:
        """Return the small network trained without a fold, with penalties learnt by evidence."""
        assert self._small_task is not None
        task = self._small_task.on(self._small_task.data.apply(fold_of, self._folds, fold, False))
        network = train_small(task, self._small_reads, self.glm, seed=(self._folds.seed, 1, fold))
        self._progress.advance()
        return self._with_held_out(network, fold)

    def _training_rows(self, fold: int) -> ScaledRows:
        return fold_of(self._rows, self._folds, fold, held_out=False)

    def _with_held_out(self, predictor: FittedPredictor, fold: int) -> FoldFit:
        rows = self.held_out[fold]
        return FoldFit(predictor, predictor.linear_predictor(rows.design, rows.offset))

    def _row_terms(self, rows: Observations) -> tuple[Floats, Floats]:
        """Return each row's score and information on each linear predictor, at the shrunken GLM."""
        eta = self.glm.predictor.linear_predictor(rows.design, rows.offset)
        terms = self._family.joint_likelihood.evaluate(eta, rows.response)
        curvature = terms.curvature.by_row()
        information = [curvature.entry(k, k) for k in range(len(self._family.predictors))]
        return terms.score.reshape(rows.n_rows, -1), np.column_stack(information)


def _constrained(problem: Problem, monotone: Monotone) -> tuple[Problem, Bounds]:
    """Return the problem in a basis where the constraints are bounds, and those bounds."""
    basis = monotone.basis(problem.basis)
    data = problem.data.rebased(basis)
    return Problem(data, basis, data.total(prior_gram)), Bounds.of_signs(monotone.signs[basis.kept])
