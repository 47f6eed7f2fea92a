"""How a network's own parts are saved."""

from glmnet_bridge.fitting.ensemble.fit import EnsembleEstimate
from glmnet_bridge.fitting.network.descent import Rule
from glmnet_bridge.fitting.network.estimate import NetworkEstimate
from glmnet_bridge.fitting.network.options import Options
from glmnet_bridge.fitting.network.tuning import Candidate, PenaltyChoice
from glmnet_bridge.inference.effects.importance import VariableEffects, VariableRow
from glmnet_bridge.predictors.blend import Blend
from glmnet_bridge.predictors.encoding import Encoding
from glmnet_bridge.predictors.inputs import Scaling
from glmnet_bridge.predictors.network import Architecture, EncodedNetwork, Network
from glmnet_bridge.storage.linear import PREDICTOR
from glmnet_bridge.storage.parts import BASIS, COVARIANCE, HISTORY, STATUS
from glmnet_bridge.storage.schema import (
    ARRAY,
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    VALUE,
    Keyed,
    Many,
    Maybe,
    OneOf,
    Record,
)

_ARCHITECTURE = Record(Architecture, hidden=Many(INTEGER), activation=TEXT, skip=FLAG)
_CANDIDATE = Record(Candidate, kind=TEXT, strength=NUMBER, deviance=NUMBER, std_error=NUMBER)
_NETWORK = Record(
    Network,
    architecture=_ARCHITECTURE,
    scaling=Record(Scaling, basis=BASIS, centre=ARRAY, spread=ARRAY),
    level=ARRAY,
    gain=ARRAY,
    params=ARRAY,
    owners=Maybe(ARRAY),
    spread_output=Maybe(INTEGER),
)
_CHOICE = Record(
    PenaltyChoice,
    rules=Many(Record(Rule, kind=TEXT, strength=NUMBER)),
    n_folds=INTEGER,
    candidates=Many(_CANDIDATE),
)
_SINGLE = Record(
    NetworkEstimate,
    network=_NETWORK,
    penalties=ARRAY,
    choice=_CHOICE,
    inverse_information=Maybe(COVARIANCE),
    effective_df=NUMBER,
    deviance=NUMBER,
    glm_deviance=NUMBER,
    glm_separated=FLAG,
    alias_probe=Maybe(ARRAY),
    on_boundary=FLAG,
    method=TEXT,
    status=STATUS,
    history=HISTORY,
    restart_deviances=ARRAY,
    restart_spread=Many(NUMBER),
    screened=FLAG,
    replicates=Many(_NETWORK),
    restart_params=Many(ARRAY),
)
_ENCODED = Record(
    EncodedNetwork,
    architecture=_ARCHITECTURE,
    encoding=Record(
        Encoding, numbers=ARRAY, knots=Many(ARRAY), factors=Many(ARRAY), steps=Maybe(BASIS)
    ),
    level=ARRAY,
    gain=ARRAY,
    params=ARRAY,
    owners=Maybe(ARRAY),
    spread_output=Maybe(INTEGER),
)
_BLEND = Record(
    Blend,
    glms=Many(PREDICTOR),
    small=Many(_NETWORK),
    encoded=Many(_ENCODED),
    weights=ARRAY,
    shift=ARRAY,
    corrections=ARRAY,
    links=Maybe(Many(TEXT)),
)
_ENSEMBLE = Record(
    EnsembleEstimate,
    predictor=_BLEND,
    candidates=Many(_CANDIDATE),
    effective_df=NUMBER,
    deviance=NUMBER,
    glm_deviance=NUMBER,
    aliased=ARRAY,
    alias_probe=Maybe(ARRAY),
    status=STATUS,
    history=HISTORY,
)
NETWORK_ESTIMATE = OneOf({"single": _SINGLE, "ensemble": _ENSEMBLE})
NETWORK_OPTIONS = Record(
    Options,
    method=Maybe(TEXT),
    penalty=VALUE,
    seed=INTEGER,
    restarts=Maybe(INTEGER),
    tol=Maybe(NUMBER),
    maxiter=Maybe(INTEGER),
    learning_rate=Maybe(NUMBER),
    batch_size=Maybe(INTEGER),
    progress=VALUE,
    cov_type=TEXT,
    monotone=Keyed(TEXT),
)
_ROW = Record(
    VariableRow, outcome=INTEGER, variable=TEXT, label=TEXT, estimate=NUMBER, std_error=NUMBER
)
VARIABLES = Record(VariableEffects, rows=Many(_ROW), importance=Keyed(NUMBER), n_rows=INTEGER)
