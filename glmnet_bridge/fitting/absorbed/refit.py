"""The absorbed effects of a finished fit, fitted again as its other coefficients are moved."""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.fit import AbsorbedFit
from glmnet_bridge.fitting.effects import Placement
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.objective import with_ridge
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, RowTerms
from glmnet_bridge.linalg.bordered import ConjugateInformation, IterativeSolves
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.predictors.grouped import GroupedPredictor
from glmnet_bridge.predictors.joint_design import JointDesign
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control, method_for

_SOLVES = IterativeSolves(step_tol=1e-3, slopes_tol=1e-3)
_CONTROL = Control(tol=1e-6, progress=False)


class EffectsRefit:
    """The `coefs` of an estimate, whose effects stay at their maximum given the others.

    Attributes
    ----------
    eta : array
        The linear predictors at `coefs`, for the rows of the absorbed problem.
    is_coefficient : array of bool
        Marks the `coefs` that can be moved: the finite ones that the effects do not determine.
    """

    def __init__(
        self, rows: Observations, fit: AbsorbedFit, estimate: Estimate, family: Family
    ) -> None:
        self._problem = problem = fit.problem
        self._stabilising_ridge = fit.stabilising_ridge
        self._family = family
        self._estimate = estimate
        self._design = rows.design.take(problem.used)
        self.coefs = estimate.coefs
        offset = None if rows.offset is None else rows.offset[problem.used]
        self.eta = self._eta_of(estimate.linear, offset)
        if estimate.separation is not None:
            self.eta += estimate.separation.limits(self._design)
        self._first_deviance = self._terms(Curvature.NONE).deviance.sum()

        effects = problem.absorbed.effects
        no_columns = problem.fixed.among(np.zeros(problem.fixed.size, bool))
        self._placement = Placement(estimate, np.empty(0, np.int64), effects)
        self._of_effects = GroupedPredictor(
            JointDesign(no_columns, effects.columns), solves=replace(_SOLVES)
        )
        self._of_all = GroupedPredictor(
            JointDesign(problem.fixed, effects.columns), solves=replace(_SOLVES)
        )
        is_finite = np.isfinite(estimate.params()).reshape(estimate.linear.n_sets, -1)
        self.is_coefficient = is_finite[:, estimate.basis.kept].ravel()
        self.is_coefficient[self._placement.levels] = False
        if problem.absorbed.intercept is not None:
            self.is_coefficient[problem.absorbed.intercept] = False
        self._latest: ConjugateInformation | None = None
        self._first_diagonal = self._information().elimination.schur.diagonal()

    def move(self, step: Floats) -> None:
        """Add a step to the coefficients, and fit the effects again."""
        problem = self._problem
        predictor = self._of_effects
        moves = np.zeros(len(self.coefs))
        moves[self.is_coefficient] = step
        shift = self._eta_of(replace(self._estimate.linear, params=moves))

        # Start from the effects that undo most of the shift, which is large if X is not centred.
        curvature = self._terms(self._family.rough_kind).curvature
        information = predictor.information(self._family.joint_likelihood, curvature)
        information = information.plus_diagonal(problem.absorbed.effects.prior)
        start = -information.solve_effects(predictor.transpose_times(curvature.times(shift)))

        shifted = replace(problem, rows=replace(problem.rows, offset=self.eta + shift))
        deviance = shifted.deviance(self._family, predictor)
        objective = with_ridge(deviance, problem.absorbed.effects.prior)
        assert predictor.solves is not None
        predictor.solves.negligible = deviance.dispersion(self._first_deviance) * 1e-16
        control = replace(_CONTROL, method=method_for(self._family.rough_kind))
        changes = newton.minimise(objective, start, control).params
        self.eta = predictor.on_working(shifted.rows, changes)
        moves += self._placement.placed(changes)
        self.coefs = problem.restatement.normalised(self.coefs + moves)
        self._latest = None

    def solve(self, scores: Floats) -> Floats:
        """Return H⁻¹Xᵀ times some scores of the rows. Only its coefficients' entries are meant.

        With penalties, H is the estimate's own, rescaled by how its diagonal has grown since.
        """
        if self._estimate.smoothing is None:
            return self.inverse_information().times(self._estimate.pull_back(self._design, scores))
        # The estimate's slopes on the effects are out of date, so take out what the effects hold.
        held = self._information().solve_effects(self._of_effects.transpose_times(scores))
        curvature = self._terms(self._family.information_kind).curvature
        scores = scores - curvature.times(self._of_effects.times(held))
        growth = self._growth()
        scales = np.full(len(self.coefs), growth.mean() ** -0.5)
        scales[self._problem.places] = growth**-0.5
        moments = scales * self._estimate.pull_back(self._design, scores)
        return scales * self._estimate.inverse_information.times(moments)

    def inverse_information(self) -> Covariance:
        """Return H⁻¹ at `coefs`. With penalties, it errs on the large side."""
        if self._estimate.smoothing is not None:
            return self._estimate.inverse_information.scaled(1 / self._growth().min())
        no_change = np.zeros(self._problem.fixed.size + self._problem.absorbed.effects.size)
        return self._problem.restated(no_change, self._information())[1]

    def added_deviance(self) -> float:
        """Return how much the moves have raised the deviance."""
        return float(self._terms(Curvature.NONE).deviance.sum() - self._first_deviance)

    def _eta_of(self, linear: LinearPredictor, offset: Floats | None = None) -> Floats:
        if self._problem.is_compact:
            return linear.compact(self._design, offset)
        return linear.linear_predictor(self._design, offset)

    def _growth(self) -> Floats:
        """Return the information on each fixed coefficient, over what it was at the estimate."""
        if not self._problem.fixed.size:
            return np.ones(1)
        now = self._information().elimination.schur.diagonal()
        before = self._first_diagonal
        return np.divide(now, before, np.ones(len(now)), where=(now > 0) & (before > 0))

    def _information(self) -> ConjugateInformation:
        """Return the unpenalised information on the fixed columns and the effects, at `coefs`."""
        if self._latest is None:
            problem = replace(self._problem, rows=replace(self._problem.rows, offset=self.eta))
            no_change = np.zeros(problem.fixed.size + problem.absorbed.effects.size)
            self._latest = problem.exact_information(
                self._family, self._of_all, no_change, self._stabilising_ridge
            )
            # The next solve starts from this one's slopes.
            self._of_all = replace(self._of_all, solves=self._latest.solves)
        return self._latest

    def _terms(self, kind: Curvature) -> RowTerms[JointCurvature]:
        return self._family.joint_likelihood.evaluate(self.eta, self._problem.rows.response, kind)
