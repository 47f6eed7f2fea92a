"""Predictions outside Python: as SQL, or as an ONNX graph."""

from glmnet_bridge.results.savable import Savable


class Exportable(Savable):
    """A fit whose prediction can be described, and so written in another language."""
