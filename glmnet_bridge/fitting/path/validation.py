"""K-fold cross-validation of a path.

Fold k has the share pₖ of the weight, and the mean held-out deviance dₖ(λ). As in glmnet,

    mean(λ) = Σₖ pₖ dₖ,    std_error(λ)² = Σₖ pₖ (dₖ - mean)² / (K - 1).

For the one-standard-error rule see Hastie, Tibshirani and Friedman (2009), The Elements of
Statistical Learning, section 7.10.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.folds import Folds, Split
from glmnet_bridge.fitting.path.columns import Columns, Selection
from glmnet_bridge.fitting.path.loss import PathRows
from glmnet_bridge.fitting.path.options import PathOptions
from glmnet_bridge.fitting.path.trace import Trace, Tracer
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import parallel_map, row_chunks

RULES = ("min", "1se")
_WORTH_THREADS = 300_000  # rows times columns


@dataclass(frozen=True, eq=False)
class Validation:
    """The mean held-out deviance at each lambda, and its standard error across the folds.

    The mean is over the rows' total `weight`, which a file of format 2 lacks.
    """

    mean: Floats
    std_error: Floats
    converged: Mask
    weight: float = math.nan

    def choose(self, rule: str) -> int:
        """Return the index of the best λ, or for "1se" of the largest within a standard error."""
        best = int(np.argmin(self.mean))
        if rule == "min":
            return best
        return int(np.argmax(self.mean <= self.mean[best] + self.std_error[best]))


def split_rows(rows: Observations, spec: DesignSpec, n_folds: int, seed: int) -> Split:
    """Return the folds: of whole groups if there are any, or else sharing each class evenly."""
    # Stratifying by a number would shrink the folds' spread, on which `lambda_1se` rests.
    split = Folds.exactly(rows, n_folds, seed)._replace(stratify=bool(spec.classes)).split(rows)
    for code, label in enumerate(spec.classes or ()):
        class_folds = split.folds[rows.y[split.rows] == code]
        if len(class_folds) and class_folds.min() == class_folds.max():
            raise DataError(
                f"Every row of class {label!r} ({len(class_folds):,} in all) is in one fold, so "
                "the fit without that fold could not predict it. Merge or drop the class, or "
                "choose other folds."
            )
    if np.ptp(split.folds) == 0:
        raise DataError("There are too few observations to fill two folds. Leave out folds=.")
    return split


def cross_validate(
    rows: Observations,
    spec: DesignSpec,
    family: Family,
    options: PathOptions,
    split: Split,
    lambdas: Floats,
    advance: Callable[[int], None],
) -> Validation:
    """Return the held-out deviances, refitting without each fold and standardising afresh."""

    def validate_fold(fold: int) -> tuple[float, Floats, Mask]:
        weights = rows.prior_weights() * split.counts(split.folds != fold)
        tracer = Tracer(rows, spec, family, options, weights)
        trace = tracer.follow(lambdas.tolist(), advance)
        held_out = rows.with_frequencies(split.counts(split.folds == fold))
        deviances = _held_out_deviance(tracer.columns.plain, trace, held_out, family)
        return held_out.weights_or_ones().sum(), deviances, trace.converged

    # On small data the time goes in Python, where threads only get in each other's way.
    map_folds = parallel_map if rows.n_rows * rows.design.n_columns > _WORTH_THREADS else map
    by_fold = list(map_folds(validate_fold, np.unique(split.folds).tolist()))
    sizes = np.array([size for size, _, _ in by_fold])
    totals = np.array([deviances for _, deviances, _ in by_fold])
    converged = np.array([flags for _, _, flags in by_fold])
    fold_means = totals / sizes[:, None]
    shares = sizes / sizes.sum()
    mean = shares @ fold_means
    if np.isinf(mean).all():
        raise DataError(
            "At every lambda some held-out row has no valid mean under this link, so none can be "
            "chosen. Add larger lambdas, or choose another link."
        )
    with np.errstate(invalid="ignore", over="ignore"):
        std_error = np.sqrt(shares @ (fold_means - mean) ** 2 / (len(sizes) - 1))
    return Validation(mean, std_error, np.all(converged, axis=0), float(sizes.sum()))


def _held_out_deviance(
    columns: Columns, trace: Trace, held_out: Observations, family: Family
) -> Floats:
    """Return the held-out rows' total deviance at each λ, from one reading of those rows."""
    rows = PathRows(
        held_out.response._replace(weights=held_out.weights_or_ones()), held_out.offset, family
    )
    selection = Selection(columns, trace.positions, held_out.design)
    coefs = columns.from_original(trace.coefs, trace.positions)
    spread = selection.spread(coefs.reshape(len(coefs) * rows.n_outputs, coefs.shape[-1]))
    totals = np.zeros(len(coefs))
    for at in rows.likelihood.chunks(rows.response, row_chunks(held_out.n_rows, at_most=4096)):
        etas = rows.linear_predictor(selection, at, spread).reshape(len(coefs), rows.n_outputs, -1)
        totals += [rows.terms(at, eta, Curvature.NONE).deviance.sum() for eta in etas]
    return totals
