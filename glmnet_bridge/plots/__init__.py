"""Plots of results. They need matplotlib, and return the axes that they drew on."""

from glmnet_bridge.plots.boundaries import decision_boundary
from glmnet_bridge.plots.coefficients import forest
from glmnet_bridge.plots.counts import rootogram
from glmnet_bridge.plots.curves import effect_curve
from glmnet_bridge.plots.diagnostics import residuals
from glmnet_bridge.plots.diagrams import graph
from glmnet_bridge.plots.images import feature_maps, filters
from glmnet_bridge.plots.intervals import comparison, effects
from glmnet_bridge.plots.iterates import solver_paths
from glmnet_bridge.plots.lifetimes import proportional_hazards, survival
from glmnet_bridge.plots.one_way import actual_expected
from glmnet_bridge.plots.partial_effects import terms
from glmnet_bridge.plots.paths import cross_validation, path
from glmnet_bridge.plots.predictions import calibration, roc
from glmnet_bridge.plots.random_effects import caterpillar
from glmnet_bridge.plots.ranking import decision_curve, double_lift, lift, lorenz
from glmnet_bridge.plots.training import convergence, learning_curves
from glmnet_bridge.plots.waterfall import explanation

__all__ = [
    "actual_expected",
    "calibration",
    "caterpillar",
    "comparison",
    "convergence",
    "cross_validation",
    "decision_boundary",
    "decision_curve",
    "double_lift",
    "effect_curve",
    "effects",
    "explanation",
    "feature_maps",
    "filters",
    "forest",
    "graph",
    "learning_curves",
    "lift",
    "lorenz",
    "path",
    "proportional_hazards",
    "residuals",
    "roc",
    "rootogram",
    "solver_paths",
    "survival",
    "terms",
]
