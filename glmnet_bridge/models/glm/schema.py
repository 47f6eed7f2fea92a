"""How a GLM's own parts are saved."""

from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.models.glm.options import GLMOptions
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.storage.families import FAMILY
from glmnet_bridge.storage.parts import BASIS, CONTROL, COVARIANCE, HISTORY, STATUS
from glmnet_bridge.storage.schema import ARRAY, FLAG, INTEGER, NUMBER, TEXT, Maybe, Record

PREDICTOR = Record(
    LinearPredictor,
    n_predictors=INTEGER,
    held=Maybe(INTEGER),
    basis=BASIS,
    coefs=ARRAY.at("params"),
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
        Record(Separation, direction=ARRAY, columns=ARRAY, n_rows=INTEGER, probe=Maybe(ARRAY))
    ),
    on_boundary=FLAG,
    theta_se=Maybe(NUMBER),
)
OPTIONS = Record(GLMOptions, family=FAMILY, control=CONTROL, firth=FLAG, cov_type=TEXT)
