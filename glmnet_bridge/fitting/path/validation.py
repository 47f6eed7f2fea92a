"""K-fold cross-validation of a path.

Fold k has the share pₖ of the weight, and the mean held-out deviance dₖ(λ). As in glmnet,

    mean(λ) = Σₖ pₖ dₖ,    std_error(λ)² = Σₖ pₖ (dₖ - mean)² / (K - 1).

For the one-standard-error rule see Hastie, Tibshirani and Friedman (2009), The Elements of
Statistical Learning, section 7.10.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.folds import Folds, Split
from glmnet_bridge.fitting.path.columns import Columns, Selection
from glmnet_bridge.fitting.path.compiled import suits_core
from glmnet_bridge.fitting.path.loss import PathRows
from glmnet_bridge.fitting.path.options import PathOptions
from glmnet_bridge.fitting.path.trace import Trace, Tracer
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import parallel_map, row_chunks

RULES = ("min", "1se")
_WORTH_THREADS = 300_000  # rows times columns, for the general descent
_WORTH_THREADS_IN_CORE = 10_000
_VALUES_AT_A_TIME = 1 << 17  # of held-out linear predictors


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
    codes = rows.y if rows.follow_up is None else rows.follow_up.event
    for code, label in enumerate(spec.classes or ()):
        if code == 0 and spec.response.is_survival:
            continue  # censoring is not predicted
        class_folds = split.folds[codes[split.rows] == code]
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
        counts = split.counts(split.folds == fold)
        weight, deviances = _held_out_deviance(tracer.columns.plain, trace, rows, counts, family)
        return weight, deviances, trace.converged

    # Where the time goes in Python, threads only get in each other's way.
    least = _WORTH_THREADS_IN_CORE if suits_core(rows.design, family, options) else _WORTH_THREADS
    map_folds = parallel_map if rows.n_rows * rows.design.n_columns > least else map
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
    columns: Columns, trace: Trace, rows: Observations, counts: Floats, family: Family
) -> tuple[float, Floats]:
    """Return the weight of the rows that have `counts`, and their total deviance at each λ."""
    selection = Selection(columns, trace.positions, rows.design)
    held_out = replace(rows, design=selection.narrowed).with_frequencies(counts)
    design = held_out.design
    weights = held_out.weights_or_ones()
    path_rows = PathRows(held_out.response._replace(weights=weights), held_out.offset, family)
    coefs = selection.unscaled(columns.from_original(trace.coefs, trace.positions))
    n_lambdas, n_outputs, n_columns = coefs.shape
    spread = design.spread(coefs.reshape(n_lambdas * n_outputs, n_columns))
    # One reading of the rows serves every λ.
    every_column = native.Selection(
        design.native,
        np.arange(len(design.dense)),
        columns.centres[trace.positions][design.dense_positions],
        np.arange(len(design.coded)),
    )
    totals = np.zeros(n_lambdas)
    chunks = row_chunks(held_out.n_rows, at_most=max(_VALUES_AT_A_TIME // len(spread), 256))
    for at in path_rows.likelihood.chunks(path_rows.response, chunks):
        etas = np.zeros((len(spread), at.stop - at.start))
        every_column.combine(at.start, at.stop, spread, etas)
        totals += path_rows.deviances(at, etas.reshape(n_lambdas, n_outputs, -1))
    return float(weights.sum()), totals
