"""The functions that an `Activation` may name, and how the core knows each."""

from glmnet_bridge._core import native

ACTIVATIONS: dict[str, tuple[native.Nonlinearity, int]] = {
    "logistic": (native.Nonlinearity.logistic, 0),
    "tanh": (native.Nonlinearity.tanh, 0),
    "relu": (native.Nonlinearity.relu, 0),
    "softplus": (native.Nonlinearity.softplus, 0),
}
