"""Networks in a few lines of NumPy and SciPy: the reference for the compiled layers."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from glmnet_bridge import nn

FUNCTIONS = {
    "logistic": special.expit,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "softplus": lambda x: np.logaddexp(0, x),
    "silu": lambda x: x * special.expit(x),
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda x: -np.expm1(-np.exp(x)),
    "loglog": lambda x: np.exp(-np.exp(-x)),
    "cauchit": lambda x: 0.5 + np.arctan(x) / np.pi,
    "log": np.exp,
    "inverse": lambda x: 1 / x,
    "inverse_squared": lambda x: x**-0.5,
    "sqrt": np.square,
}


def _windows(x, layer):
    down, across = layer.stride
    return sliding_window_view(x, layer.size, axis=(1, 2))[:, ::down, ::across]


def _apply(layer, parts, x, *others):
    match layer:
        case nn.Dense():
            return x @ parts["weights"].T + parts.get("bias", 0)
        case nn.Convolution():
            padded = np.pad(x, [(0, 0), *[(p, p) for p in layer.padding], (0, 0)])
            sums = np.einsum("nyxcij,fcij->nyxf", _windows(padded, layer), parts["weights"])
            return sums + parts.get("bias", 0)
        case nn.MaxPool():
            return _windows(x, layer).max(axis=(-2, -1))
        case nn.Activation():
            return FUNCTIONS[layer.function](x)
        case nn.Add():
            return sum(others, x)
        case nn.Concatenate():
            return np.concatenate([x, *others], axis=-1)
        case nn.Flatten():
            return np.moveaxis(x, -1, 1).reshape(len(x), -1)
        case nn.BatchNorm():
            axes = tuple(range(x.ndim - 1))
            standard = (x - x.mean(axes)) / np.sqrt(x.var(axes) + 1e-5)
            return standard * parts["scale"] + parts["shift"]
        case nn.Dropout():
            return x


def all_values(graph, params, x):
    """Every layer's values, without dropout and with the moments of `x` itself."""
    first, *rest = graph.to_dict()["layers"]
    values, parts = {first["name"]: x}, graph.unpack(params)
    for entry in rest:
        name, sources = entry["name"], [values[source] for source in entry["sources"]]
        values[name] = _apply(graph.layers[name], parts.get(name), *sources)
    return values


def output(graph, params, x):
    return list(all_values(graph, params, x).values())[-1]


def differences(function, at, step=1e-6):
    """Central differences, with the entries of `at` along the last axis."""
    steps = step * np.eye(at.size).reshape(at.size, *at.shape)
    return np.stack([(function(at + h) - function(at - h)) / (2 * step) for h in steps], axis=-1)
