"""Cross-validation of a path."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.estimation.observations import Observations
from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.threads import parallel_map, row_chunks
from glmnet_bridge.models.folds import assign_rows
from glmnet_bridge.models.path.columns import Selection
from glmnet_bridge.models.path.options import PathOptions
from glmnet_bridge.models.path.trace import Trace, Tracer, make_loss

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


def assign_folds(rows: Observations, spec: DesignSpec, n_folds: int, seed: int) -> Indices:
    """Deal out whole groups if there are any, or else rows, sharing each class evenly."""
    # Stratifying by a number would shrink the folds' spread, on which `lambda_1se` rests.
    strata = rows.y if spec.classes else np.zeros(rows.n_rows)
    folds = assign_rows(strata, rows.cluster, n_folds, np.random.default_rng(seed))
    for code, label in enumerate(spec.classes or ()):
        holders = folds[rows.y == code]
        if len(holders) and holders.min() == holders.max():
            raise DataError(
                f"Every row of class {label!r} ({len(holders):,} in all) is in one fold, so the "
                "fit without that fold could not predict it. Merge or drop the class, or choose "
                "other folds."
            )
    return folds


def cross_validate(
    rows: Observations,
    spec: DesignSpec,
    family: Family | None,
    options: PathOptions,
    folds: Indices,
    lambdas: Floats,
    advance: Callable[[], None],
) -> Validation:
    """Fit each fold's complement at exactly these lambdas, standardising afresh."""
    weights = rows.weights_or_ones()

    def of_fold(fold: int) -> tuple[Floats, Mask]:
        held_out = folds == fold
        tracer = Tracer(rows, spec, family, options, held_out)
        trace = tracer.follow(lambdas.tolist(), advance)
        return _held_out_deviance(tracer, trace, rows, spec, family, held_out), trace.converged

    sizes = np.bincount(folds, weights)
    # On small data the time goes in Python, where threads only get in each other's way.
    each = parallel_map if rows.n_rows * rows.design.n_columns > _WORTH_THREADS else map
    totals, converged = zip(*each(of_fold, range(len(sizes))), strict=True)
    means, shares = np.array(totals) / sizes[:, None], sizes / sizes.sum()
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
    tracer: Tracer,
    trace: Trace,
    rows: Observations,
    spec: DesignSpec,
    family: Family | None,
    held_out: Mask,
) -> Floats:
    held = rows.take(np.flatnonzero(held_out))
    loss = make_loss(held, held.weights_or_ones(), spec, family)
    selection = Selection(tracer.columns, trace.positions, held.design)
    coefs = tracer.columns.from_original(trace.coefs, trace.positions)
    spread = selection.spread(coefs.reshape(len(coefs) * loss.n_outputs, coefs.shape[-1]))
    totals = np.zeros(len(coefs))
    for at in row_chunks(held.n_rows, at_most=4096):
        etas = loss.linear_predictor(selection, at, spread).reshape(len(coefs), loss.n_outputs, -1)
        totals += [loss.row_terms(at, eta)[0].sum() for eta in etas]
    return totals
