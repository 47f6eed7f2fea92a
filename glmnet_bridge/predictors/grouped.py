"""The linear predictor of a model with random or absorbed effects: η = Xβ + ZΛu + offset.

Its parameters are the fixed coefficients β and then the effects u. Λ applies one small matrix, the
`loadings`, to each level's effects. For random effects that is a factor of their covariance, so u
is standard normal and its prior is a plain ridge. Absorbed effects have no loadings and no prior.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, Likelihood, RowTerms
from glmnet_bridge.linalg.absorption import IterativeFactor
from glmnet_bridge.linalg.bordered import (
    BorderedInformation,
    ConjugateInformation,
    CrossedInformation,
    ExactFactor,
    IterativeSolves,
)
from glmnet_bridge.linalg.crossed import sums_by_code
from glmnet_bridge.linalg.observations import Observations, add_offset
from glmnet_bridge.linalg.stacked import weigh
from glmnet_bridge.predictors.joint_design import DenselyWeightedDesign, JointDesign, WeightedDesign
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers.objective import Evaluation


@dataclass(slots=True, eq=False)
class GroupedEvaluation(Evaluation):
    """A feasible evaluation that keeps η and each row's terms, which a mixed model needs again."""

    eta: Floats = field(kw_only=True)
    terms: RowTerms[JointCurvature] = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class GroupedPredictor:
    """A predictor of the rows that its `design` holds.

    Attributes
    ----------
    loadings : array or None
        The block of Λ over a row's slots. None is the identity.
    solves : IterativeSolves or None
        If set, the effects are solved for by conjugate gradients, and not by a factor.
    constant : WeightedDesign or None
        The design's products, if the curvature does not depend on the parameters.
    """

    design: JointDesign
    loadings: Floats | None = None
    solves: IterativeSolves | None = None
    constant: WeightedDesign | None = None

    @property
    def n_fixed(self) -> int:
        return self.design.fixed.size

    @cached_property
    def loaded_values(self) -> Floats:
        """Each stacked row's entries of ZΛ."""
        values = self.design.groups.values
        return values if self.loadings is None else values @ self.loadings

    def times(self, params: Floats) -> Floats:
        """Return Xβ + ZΛu."""
        table = self.design.fixed.times(params[: self.n_fixed])
        return self.design.groups.add_to(table, self.loaded(params[self.n_fixed :]))

    def transpose_times(self, table: Floats) -> Floats:
        """Return [X ZΛ]ᵀ times values for each row's linear predictors."""
        of_effects = self.loaded(self.design.groups.pull_back(table), transposed=True)
        return np.concatenate([self.design.fixed.pull_back(table), of_effects])

    def loaded(self, effects: Floats, transposed: bool = False) -> Floats:
        """Return Λ, or its transpose, times a vector or a matrix."""
        if self.loadings is None:
            return effects
        loadings = self.loadings.T if transposed else self.loadings
        return self.design.groups.pattern.by_level(loadings, effects)

    def on_working(self, part: Observations, params: Floats) -> Floats:
        """Return η."""
        return add_offset(self.times(params), part.offset)

    def evaluate(
        self, part: Observations, likelihood: Likelihood, params: Floats, kind: Curvature
    ) -> Evaluation:
        """Return the deviance and its derivatives. `part` gives the response and the offset."""
        wanted = kind if self.constant is None else Curvature.NONE
        with np.errstate(invalid="ignore", over="ignore"):  # as in an infeasible trial
            eta = self.on_working(part, params)
            terms = likelihood.evaluate(eta, part.response, wanted)
            deviance = float(terms.deviance.sum())
        information = self.information(likelihood, terms.curvature) if kind else None
        if not math.isfinite(deviance):
            return Evaluation(math.inf, np.zeros(len(params)), information)
        score = self.transpose_times(terms.score)
        return GroupedEvaluation(deviance, score, information, eta=eta, terms=terms)

    def products(self, likelihood: Likelihood, curvature: JointCurvature) -> GroupedProducts:
        weighted = DenselyWeightedDesign if likelihood.row_loss is None else WeightedDesign
        return GroupedProducts(self, self.constant or weighted(self.design, curvature))

    def information(self, likelihood: Likelihood, curvature: JointCurvature) -> BorderedInformation:
        """Return [X ZΛ]ᵀW[X ZΛ], of which nothing is computed until it is needed."""
        products = self.products(likelihood, curvature)
        columns = np.arange(self.n_fixed)
        no_ridge = np.zeros(self.n_fixed)
        no_prior = np.zeros(self.design.groups.size)
        if self.solves is None:
            return CrossedInformation(products, columns, no_ridge, no_prior)
        return ConjugateInformation(products, columns, no_ridge, no_prior, self.solves)


@dataclass(frozen=True, eq=False)
class GroupedProducts:
    """The products of X and ZΛ under one curvature, as a `BorderedInformation` asks for them."""

    predictor: GroupedPredictor
    weighted: WeightedDesign

    @property
    def n_fixed(self) -> int:
        return self.predictor.n_fixed

    @property
    def weights(self) -> Floats:
        return self.weighted.weights

    def blocks(self) -> tuple[Floats, Floats]:
        gram, border = self.weighted.blocks
        return gram, self.predictor.loaded(border, transposed=True)

    def effects_diagonal(self) -> Floats:
        groups = self.predictor.design.groups
        values = self.predictor.loaded_values
        products = values * weigh(self.weights, values)
        return sums_by_code(groups.pattern.slots.ravel(), products.ravel(), groups.size)

    def times(self, params: Floats) -> Floats:
        weighted = self.weighted.curvature.times(self.predictor.times(params))
        return self.predictor.transpose_times(weighted)

    def exact_factor(self, prior: Floats) -> ExactFactor:
        return self.weighted.exact_factor(
            self.predictor.loadings, self.predictor.loaded_values, prior
        )

    def iterative_factor(self, prior: Floats) -> IterativeFactor:
        return self.weighted.iterative_factor(prior)


AnyLinearPredictor: TypeAlias = LinearPredictor | GroupedPredictor
