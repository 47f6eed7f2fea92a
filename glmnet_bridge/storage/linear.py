"""How a linear predictor's estimate, options and variances are saved."""

import numpy as np

from glmnet_bridge.fitting.correlated.fit import Dependence, GaussianErrors
from glmnet_bridge.fitting.estimate import (
    Estimate,
    Smoothing,
    VarianceChanges,
    Variances,
    ZeroVariances,
)
from glmnet_bridge.fitting.options import GLMOptions, RobustCause
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.formula.data.encoding import decode, encode
from glmnet_bridge.inference.tests.smooths import SmoothTest, SmoothTests
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.storage.families import FAMILY
from glmnet_bridge.storage.parts import BASIS, CONTROL, COVARIANCE, HISTORY, STATUS
from glmnet_bridge.storage.schema import (
    ARRAY,
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    VALUE,
    Converted,
    Many,
    Maybe,
    Record,
)

PREDICTOR = Record(
    LinearPredictor,
    n_predictors=INTEGER,
    held=Maybe(INTEGER),
    basis=BASIS,
    coefs=ARRAY.at("params"),
    parted=FLAG.at("has_own_columns"),
)
ESTIMATE = Record(
    Estimate,
    predictor=PREDICTOR.at("linear"),
    inverse_information=COVARIANCE,
    deviance=NUMBER,
    status=STATUS,
    history=HISTORY,
    aliased=ARRAY.at("aliased_columns"),
    alias_probe=Maybe(ARRAY),
    separation=Maybe(
        Record(
            Separation,
            direction=ARRAY,
            columns=ARRAY,
            n_rows=INTEGER,
            probe=Maybe(ARRAY),
            extremes=Maybe(ARRAY),
        )
    ),
    on_boundary=FLAG,
    theta_se=Maybe(NUMBER).at("shape_error"),
    redundant=INTEGER,
    limits=Maybe(ARRAY),
    smoothing=Maybe(
        Record(Smoothing, penalty=ARRAY, shrinkage=ARRAY, test_shrinkage=ARRAY, extra_df=NUMBER)
    ),
)
OPTIONS = Record(
    GLMOptions,
    family=FAMILY,
    control=CONTROL,
    firth=FLAG,
    cov_type=TEXT,
    reml=FLAG,
    quadrature=Maybe(INTEGER),
    use_t=Maybe(FLAG),
    bias_correction=FLAG,
    correlation=Maybe(TEXT),
    robust_cause=Maybe(Converted(TEXT, lambda cause: cause.name, RobustCause.__getitem__)),
)
_SMOOTH_TEST = Record(SmoothTest, edf=NUMBER, df=NUMBER, statistic=NUMBER, pvalue=NUMBER)
SMOOTH_TESTS = Record(
    SmoothTests,
    curves=Many(_SMOOTH_TEST),
    terms=Many(_SMOOTH_TEST),
    finer=Many(NUMBER),
    design_effects=Many(NUMBER),
)
_GAUSSIAN_ERRORS = Record(
    GaussianErrors,
    dispersion=NUMBER,
    dispersion_df=NUMBER,
    llf=NUMBER,
    n_parameters=NUMBER,
    sensitivities=ARRAY,
)
DEPENDENCE = Record(
    Dependence,
    structure=TEXT,
    value=Converted(ARRAY, np.atleast_1d, np.squeeze),
    errors=Maybe(_GAUSSIAN_ERRORS),
    visits=Many(Converted(VALUE, encode, decode)),
    schedule=Many(Converted(VALUE, encode, decode)),
    n_subjects=INTEGER,
)
VARIANCES = Record(
    Variances,
    covariances=Many(ARRAY),
    log_errors=ARRAY,
    errors=ARRAY,
    counts=ARRAY,
    sensitivities=Maybe(ARRAY),
    dispersion=NUMBER,
    llf=NUMBER,
    n_parameters=NUMBER,
    n_nodes=INTEGER,
    by_quadrature=Many(TEXT),
    integrated_llf=Maybe(NUMBER),
    restricted_sds=Maybe(ARRAY),
    changes=Maybe(
        Record(VarianceChanges, centres=Many(ARRAY), covariances=Many(ARRAY), coefs=ARRAY)
    ),
    at_zero=Maybe(Record(ZeroVariances, of_sds=ARRAY, of_effects=ARRAY)),
)
