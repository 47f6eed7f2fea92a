"""The only classes that a file may hold, under the names that files know them by.

These names are for ever, whatever the classes come to be called. So are the names of their fields,
less any leading underscore, and a new field needs a default. tests/saved holds files that check it.
"""

from glmnet_bridge import classic, families
from glmnet_bridge.comparison import Comparison
from glmnet_bridge.estimation.estimate import Estimate
from glmnet_bridge.estimation.separation import Separation
from glmnet_bridge.estimation.softmax.estimate import SoftmaxEstimate
from glmnet_bridge.estimation.softmax.objective import Classes
from glmnet_bridge.inference.goodness import Goodness
from glmnet_bridge.inference.robust import Sandwich
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.models import glm, images, iterated, multinomial, path
from glmnet_bridge.models.glm.options import GLMOptions
from glmnet_bridge.models.images.labels import LabelCoding
from glmnet_bridge.models.images.objective import Score
from glmnet_bridge.models.images.pixels import PixelScale
from glmnet_bridge.models.iterated.descent import Rule
from glmnet_bridge.models.iterated.estimate import NetworkEstimate
from glmnet_bridge.models.iterated.importance import VariableRow, Variables
from glmnet_bridge.models.iterated.inputs import Scaling
from glmnet_bridge.models.iterated.network import Architecture, Network
from glmnet_bridge.models.iterated.options import Options
from glmnet_bridge.models.iterated.tuning import Candidate, Choice
from glmnet_bridge.models.multinomial.results import MultinomialOptions
from glmnet_bridge.models.path.estimate import PathEstimate
from glmnet_bridge.models.path.options import ByName, PathOptions
from glmnet_bridge.models.path.point import Point
from glmnet_bridge.models.path.trace import Trace
from glmnet_bridge.models.path.validation import Validation
from glmnet_bridge.models.training import RowCounts
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Iteration
from glmnet_bridge.solvers.stochastic import Epoch, Schedule

RESULTS: dict[str, type] = {
    "glm": glm.GLMResults,
    "multinomial": multinomial.MultinomialResults,
    "network": iterated.IteratedGLMResults,
    "multinomial network": iterated.IteratedMultinomialResults,
    "path": path.PathResults,
    "penalised": path.PenalisedResults,
    "penalised multinomial": path.PenalisedMultinomialResults,
    "images": images.ImageResults,
    "comparison": Comparison,
    "mcculloch-pitts": classic.McCullochPittsResults,
    "perceptron": classic.PerceptronResults,
    "circuit": classic.Circuit,
    "sigmoid neuron": classic.SigmoidNeuronResults,
    "kernel mean": classic.KernelMeanResults,
}

#: Dataclasses and named tuples.
RECORDS: dict[str, type] = RESULTS | {
    "row counts": RowCounts,
    "goodness": Goodness,
    "sandwich": Sandwich,
    "basis": Basis,
    "separation": Separation,
    "control": Control,
    "iteration": Iteration,
    "schedule": Schedule,
    "epoch": Epoch,
    "glm estimate": Estimate,
    "glm options": GLMOptions,
    "multinomial estimate": SoftmaxEstimate,
    "multinomial options": MultinomialOptions,
    "classes": Classes,
    "network estimate": NetworkEstimate,
    "network options": Options,
    "network weights": Network,
    "architecture": Architecture,
    "input scaling": Scaling,
    "penalty choice": Choice,
    "penalty candidate": Candidate,
    "penalty rule": Rule,
    "variables": Variables,
    "variable row": VariableRow,
    "path estimate": PathEstimate,
    "path options": PathOptions,
    "path trace": Trace,
    "path validation": Validation,
    "path point": Point,
    "numbers by name": ByName,
    "pixel scale": PixelScale,
    "label coding": LabelCoding,
    "image score": Score,
}

FAMILIES: dict[str, type[families.Family]] = {
    "binomial": families.Binomial,
    "quasibinomial": families.QuasiBinomial,
    "poisson": families.Poisson,
    "quasipoisson": families.QuasiPoisson,
    "negative_binomial": families.NegativeBinomial,
    "gaussian": families.Gaussian,
    "gamma": families.Gamma,
    "inverse_gaussian": families.InverseGaussian,
    "tweedie": families.Tweedie,
    "custom": families.Custom,
}

#: Fields that hold training rows. They are never written, and are None once loaded.
ROW_FIELDS = frozenset({"_training", "_held_out"})
