"""How a network fitted to images is saved."""

from glmnet_bridge.models.images.labels import LabelCoding
from glmnet_bridge.models.images.objective import ImageScore
from glmnet_bridge.models.images.pixels import PixelScale
from glmnet_bridge.nn import Graph
from glmnet_bridge.solvers.stochastic import Schedule
from glmnet_bridge.storage.parts import HISTORY, STATUS
from glmnet_bridge.storage.schema import (
    ARRAY,
    INTEGER,
    NUMBER,
    TEXT,
    VALUE,
    Converted,
    Leaf,
    Many,
    Maybe,
    Record,
    Schema,
)

_SCORE = Record(ImageScore, nobs=INTEGER, deviance=NUMBER, error=NUMBER, character_error=NUMBER)
SCHEMA: Schema = {
    "network": TEXT,
    "graph": Converted(Leaf("graph", dict), Graph.to_dict, Graph.from_dict),
    "params": ARRAY,
    "state": ARRAY,
    "pixel_scale": Record(PixelScale, mean=ARRAY, deviation=ARRAY, low=NUMBER, high=NUMBER),
    "coding": Record(LabelCoding, classes=Many(VALUE), length=Maybe(INTEGER)),
    "schedule": Record(
        Schedule,
        method=TEXT,
        epochs=INTEGER,
        batch_size=INTEGER,
        learning_rate=Maybe(NUMBER),
        momentum=NUMBER,
        patience=Maybe(INTEGER),
    ),
    "status": STATUS,
    "epochs": HISTORY,
    "best_epoch": INTEGER,
    "null_deviance": NUMBER,
    "training": _SCORE,
    "held_out": Maybe(_SCORE),
}
