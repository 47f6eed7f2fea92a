"""How a path's own parts are saved."""

from glmnet_bridge.fitting.path.fit import PathEstimate, PathPoint
from glmnet_bridge.fitting.path.options import ByName, PathOptions
from glmnet_bridge.fitting.path.trace import Trace
from glmnet_bridge.fitting.path.validation import Validation
from glmnet_bridge.storage.families import FAMILY
from glmnet_bridge.storage.schema import (
    ARRAY,
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    Keyed,
    Many,
    Maybe,
    Record,
)

_BY_NAME = Record(ByName, default=NUMBER, named=Keyed(NUMBER))
_TRACE = Record(
    Trace,
    lambdas=ARRAY,
    positions=ARRAY,
    coefs=ARRAY,
    deviance=ARRAY,
    converged=ARRAY,
    on_boundary=ARRAY,
    separated=ARRAY,
    null_deviance=NUMBER,
)
OPTIONS = Record(
    PathOptions,
    family=FAMILY,
    l1_ratio=NUMBER,
    lambdas=Maybe(Many(NUMBER)),
    n_lambdas=INTEGER,
    lambda_min_ratio=Maybe(NUMBER),
    penalty_factor=_BY_NAME,
    lower_limits=_BY_NAME,
    upper_limits=_BY_NAME,
    standardize=FLAG,
    n_folds=Maybe(INTEGER),
    seed=INTEGER,
    tol=NUMBER,
    maxiter=INTEGER,
    by_term=FLAG,
)
_VALIDATION = Record(Validation, mean=ARRAY, std_error=ARRAY, converged=ARRAY, weight=NUMBER)
ESTIMATE = Record(PathEstimate, family=FAMILY, trace=_TRACE, validation=Maybe(_VALIDATION))
POINT = Record(PathPoint, options=OPTIONS, trace=_TRACE, rule=Maybe(TEXT), held_out_deviance=NUMBER)
