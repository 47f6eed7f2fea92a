"""Layers, and the graph that joins them."""

from glmnet_bridge.nn.backprop import Backprop
from glmnet_bridge.nn.graph import Graph
from glmnet_bridge.nn.layers import (
    Activation,
    Add,
    BatchNorm,
    Concatenate,
    Convolution,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    Input,
    MaxPool,
)
from glmnet_bridge.nn.tape import Tape
from glmnet_bridge.nn.toeplitz import convolution_matrix

__all__ = [
    "Activation",
    "Add",
    "Backprop",
    "BatchNorm",
    "Concatenate",
    "Convolution",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "Graph",
    "Input",
    "MaxPool",
    "Tape",
    "convolution_matrix",
]
