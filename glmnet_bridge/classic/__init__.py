"""The models that came before the network: threshold neurons, the sigmoid neuron and kernels."""

from glmnet_bridge.classic.circuit import Circuit
from glmnet_bridge.classic.kernel_mean import KernelMeanClassifier, KernelMeanResults
from glmnet_bridge.classic.mcculloch_pitts import McCullochPitts, McCullochPittsResults
from glmnet_bridge.classic.perceptron import Perceptron, PerceptronResults
from glmnet_bridge.classic.sigmoid import SigmoidNeuron, SigmoidNeuronResults

__all__ = [
    "Circuit",
    "KernelMeanClassifier",
    "KernelMeanResults",
    "McCullochPitts",
    "McCullochPittsResults",
    "Perceptron",
    "PerceptronResults",
    "SigmoidNeuron",
    "SigmoidNeuronResults",
]
