"""From rows and options to a path, with its cross-validation."""

import math
import threading
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.fitting.matched import fitted_family, fitted_observations
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.path.columns import packed
from glmnet_bridge.fitting.path.compiled import for_core
from glmnet_bridge.fitting.path.options import PathOptions
from glmnet_bridge.fitting.path.trace import Trace, Tracer
from glmnet_bridge.fitting.path.validation import Validation, cross_validate, split_rows
from glmnet_bridge.fitting.shape import has_free_shape, shape_name
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.solvers.progress import Progress

_WIDEST_FOR_SHAPE = 5000


@dataclass(frozen=True, eq=False)
class PathEstimate:
    """`family` has any estimated shape filled in."""

    family: Family
    trace: Trace
    validation: Validation | None

    def point(self, options: PathOptions, at: int, rule: str | None) -> "PathPoint":
        """Return the point at one of the lambdas."""
        validation = self.validation
        held_out = math.nan if validation is None else validation.mean[at] * validation.weight
        return PathPoint(options, self.trace.only(at), rule, float(held_out))


@dataclass(frozen=True, eq=False)
class PathPoint:
    """A `trace` of one lambda. `rule` is "min" or "1se" if cross-validation chose it.

    `held_out_deviance` is the total over the folds, or NaN if there were none.
    """

    options: PathOptions
    trace: Trace
    rule: str | None
    held_out_deviance: float = math.nan


def estimate_path(model: Model, options: PathOptions, show: bool | None) -> PathEstimate:
    """Fit a path, with no warnings."""
    training = model.training
    rows = fitted_observations(training)
    spec = training.spec
    n_folds = options.n_folds
    folds = None if n_folds is None else split_rows(rows, spec, n_folds, options.seed)
    family = _with_shape(training, model.family)
    scoring = fitted_family(spec, family)
    rows = replace(rows, design=for_core(packed(rows.design), scoring, options))
    count = options.n_lambdas if options.lambdas is None else len(options.lambdas)
    with _SharedProgress(show, "lambda", count) as progress:
        trace = Tracer(rows, spec, scoring, options).follow(options.lambdas, progress.advance_by)
        progress.expect(len(trace.lambdas) * (1 + (n_folds or 0)))
        if folds is None:
            return PathEstimate(family, trace, None)
        validation = cross_validate(
            rows, spec, scoring, options, folds, trace.lambdas, progress.advance_by
        )
    return PathEstimate(family, trace, validation)


def own_coefs(table: Floats, spec: DesignSpec) -> Floats:
    """Lay out a row for each linear predictor as `LinearPredictor` takes them.

    Where each has its own columns, a path still keeps all their intercepts in the first.
    """
    if (owners := spec.layout.owners) is None:
        return table.ravel()
    coefs = table[owners, np.arange(len(owners))]
    coefs[spec.layout.intercepts] = table[:, 0]
    return coefs


def shown_coefs(table: Floats, spec: DesignSpec, family: Family) -> Floats:
    restated = family.shown_coefficients(coefs := own_coefs(table, spec))
    return coefs if restated is None else restated.values


def _with_shape(training: Training, family: Family) -> Family:
    """Take the shape from the unpenalised fit. One value keeps the path's deviances comparable."""
    if not has_free_shape(family):
        return family
    spec = training.spec
    width = len(training.spec.column_names)
    if width > min(training.counts.n_rows / 2, _WIDEST_FOR_SHAPE):
        name = shape_name(family)
        raise DataError(
            f"{name} is estimated without a penalty, which {width:,} coefficients on "
            f"{training.counts.n_rows:,} rows do not allow. Give it: "
            f"family=gb.families.{type(family).__name__}({name}=...)."
        )
    return estimate_glm(training.data, width, spec.intercept, family)[1]


class _SharedProgress(Progress):
    """A bar that the folds' threads advance. Once it closes, as on Ctrl-C, it stops them."""

    def __enter__(self) -> "_SharedProgress":
        self._lock = threading.Lock()
        self._closed = False
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed = True
        super().__exit__(*exception)

    def expect(self, total: int) -> None:
        self._total = total
        if self._bar is not None:
            self._bar.total = total

    def advance_by(self, count: int) -> None:
        with self._lock:
            if self._closed:
                raise InterruptedError
            for _ in range(count):
                self.advance()
