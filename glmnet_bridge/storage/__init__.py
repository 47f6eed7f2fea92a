"""Results as files of JSON and arrays."""

from glmnet_bridge.storage.files import load

__all__ = ["load"]
