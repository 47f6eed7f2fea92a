"""Cross-validation of a path."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.base import Curvature, Family
from glmnet_bridge.fitting.folds import Folds, Split
from glmnet_bridge.fitting.path.columns import Columns, Selection
from glmnet_bridge.fitting.path.loss import PathRows
from glmnet_bridge.fitting.path.options import PathOptions
from glmnet_bridge.fitting.path.trace import Trace, Tracer
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import parallel_map, row_chunks

RULES = ("min", "1se")
_WORTH_THREADS = 300_000  # rows times columns


@dataclass(frozen=True, eq=False)
class Validation:
    """The mean held-out deviance at each lambda, and its standard error across the folds."""

    mean: Floats
    std_error: Floats
    converged: Mask

    def choose(self, rule: str) -> int:
        """Return the place of the best lambda, or of the first within one error of it."""
        best = int(np.argmin(self.mean))
        if rule == "min":
            return best
        return int(np.argmax(self.mean <= self.mean[best] + self.std_error[best]))


def split_rows(rows: Observations, spec: DesignSpec, n_folds: int, seed: int) -> Split:
    """Deal out whole groups if there are any, or else observations, sharing each class evenly."""
    # Stratifying by a number would shrink the folds' spread, on which `lambda_1se` rests.
    split = Folds.exactly(rows, n_folds, seed)._replace(stratify=bool(spec.classes)).split(rows)
    for code, label in enumerate(spec.classes or ()):
        holders = split.folds[rows.y[split.rows] == code]
        if len(holders) and holders.min() == holders.max():
            raise DataError(
                f"Every row of class {label!r} ({len(holders):,} in all) is in one fold, so the "
                "fit without that fold could not predict it. Merge or drop the class, or choose "
                "other folds."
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
    advance: Callable[[], None],
) -> Validation:
    """Fit each fold's complement at exactly these lambdas, standardising afresh."""

    def of_fold(fold: int) -> tuple[float, Floats, Mask]:
        weights = rows.prior_weights() * split.counts(split.folds != fold)
        tracer = Tracer(rows, spec, family, options, weights)
        trace = tracer.follow(lambdas.tolist(), advance)
        held = rows.with_frequencies(split.counts(split.folds == fold))
        deviances = _held_out_deviance(tracer.columns, trace, held, family)
        return held.weights_or_ones().sum(), deviances, trace.converged

    # On small data the time goes in Python, where threads only get in each other's way.
    each = parallel_map if rows.n_rows * rows.design.n_columns > _WORTH_THREADS else map
    found = zip(*each(of_fold, np.unique(split.folds).tolist()), strict=True)
    sizes, totals, converged = map(np.array, found)
    means, shares = totals / sizes[:, None], sizes / sizes.sum()
    mean = shares @ means
    if np.isinf(mean).all():
        raise DataError(
            "At every lambda some held-out row has no valid mean under this link, so none can be "
            "chosen. Add larger lambdas, or choose another link."
        )
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.sqrt(shares @ (means - mean) ** 2 / (len(sizes) - 1))
    return Validation(mean, error, np.all(converged, axis=0))


def _held_out_deviance(
    columns: Columns, trace: Trace, held: Observations, family: Family
) -> Floats:
    rows = PathRows(held.response._replace(weights=held.weights_or_ones()), held.offset, family)
    selection = Selection(columns, trace.positions, held.design)
    coefs = columns.from_original(trace.coefs, trace.positions)
    spread = selection.spread(coefs.reshape(len(coefs) * rows.n_outputs, coefs.shape[-1]))
    totals = np.zeros(len(coefs))
    for at in rows.likelihood.chunks(rows.response, row_chunks(held.n_rows, at_most=4096)):
        etas = rows.linear_predictor(selection, at, spread).reshape(len(coefs), rows.n_outputs, -1)
        totals += [rows.terms(at, eta, Curvature.NONE).deviance.sum() for eta in etas]
    return totals
