"""The sigmoid neuron: logistic regression's mean, fitted to the quadratic cost.

Output k is aₖ = 1 / (1 + exp(-xᵀwₖ)), and its target yₖ is 0 or 1. Gradient descent minimises

    cost = Σ (yₖ - aₖ)² / (2 n),    summed over the n rows and the outputs.

The sum is the deviance of a Gaussian GLM with a logit link, which is how it is computed. Each row's
gradient has the factor aₖ (1 - aₖ), so a *saturated* row, whose output is near 0 or 1, teaches
nothing even if it is wrong. See Nielsen (2015), Neural Networks and Deep Learning, chapters 1 and
3.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, Label, Mask, TableLike
from glmnet_bridge.classic import reading
from glmnet_bridge.classic.results import ERRORS, ClassifierResults, Threshold, weight_table
from glmnet_bridge.errors import AliasingWarning, ConvergenceWarning, SeparationWarning, listed
from glmnet_bridge.families import Binomial, Gaussian
from glmnet_bridge.fitting.problem import prepare, prior_gram
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.nn import Activation, Dense, Graph, Input
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.summary import RESPONSE, SummaryHeader
from glmnet_bridge.solvers import first_order
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Evaluation, Status
from glmnet_bridge.storage.parts import CONTROL, STATUS
from glmnet_bridge.storage.schema import ARRAY, INTEGER, Schema

_SQUARED_ERROR = Gaussian(link="logit")
_SATURATED = 1e-3  # a slope of the logistic function at which a row has stopped teaching


class _Logistic(Threshold):
    def mean(self, eta: Floats) -> Array:
        return _SQUARED_ERROR.link.inverse(eta)


class _QuadraticCost(NamedTuple):
    """The summed squared error of several outputs, each with its own weights."""

    outputs: list[Observations]

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        pairs = zip(self.outputs, params.reshape(len(self.outputs), -1), strict=True)
        parts = [
            LinearPredictor().evaluate(
                rows, _SQUARED_ERROR.joint_likelihood, weights, Curvature.NONE
            )
            for rows, weights in pairs
        ]
        scores = np.concatenate([part.score for part in parts])
        return Evaluation(sum(part.deviance for part in parts), scores)

    def dispersion(self, deviance: float) -> float:
        return 0.25  # the most that an output of 0 or 1 can vary


@dataclass(frozen=True, eq=False, repr=False)
class SigmoidNeuronResults(ClassifierResults):
    """A fitted sigmoid neuron, or a layer of them with one for each class.

    Attributes
    ----------
    n_errors : int
        The training rows put in the wrong class.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"y": [0, 0, 0, 1, 0, 1, 1, 1], "x": [0, 0, 0, 0, 1, 1, 1, 1]}
    >>> round(gb.classic.SigmoidNeuron("y ~ x", table).fit().cost, 5)
    0.09375
    """

    _weights: Floats  # a column for each output
    _aliased: Indices
    _control: Control
    _status: Status
    _history: Floats
    _n_saturated: int

    _kind = "sigmoid neuron"
    _schema: ClassVar[Schema] = ClassifierResults._schema | {
        "weights": ARRAY,
        "aliased": ARRAY,
        "control": CONTROL,
        "status": STATUS,
        "history": ARRAY,
        "n_saturated": INTEGER,
    }

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        """The weights, with the bias as "Intercept": a Series, or a column for each class."""
        weights = self._weights.copy()
        weights[self._aliased] = np.nan
        names = list(self._spec.column_names)
        if self._is_single:
            return pd.Series(weights[:, 0], names)
        return pd.DataFrame(weights, names, self.classes)

    @property
    def aliased(self) -> list[str]:
        """The columns that are combinations of earlier ones. Their `params` are NaN."""
        return [self._spec.column_names[position] for position in self._aliased]

    @property
    def cost(self) -> float:
        """Half the mean, over rows, of the squared distance between output and target."""
        return float(self._history[-1, 0] / (2 * self.nobs))

    @property
    def converged(self) -> bool:
        """Whether descent came to rest. The cost is not convex, so that may be a local minimum."""
        return self._status is Status.CONVERGED

    @property
    def n_iter(self) -> int:
        """The number of steps."""
        return len(self._history) - 1

    @property
    def history(self) -> pd.DataFrame:
        """The `cost`, `gradient_norm` and `step_size` of each iteration. Row 0 is the start."""
        scaled = self._history / [2 * self.nobs, self.nobs, 1]
        columns = ["cost", "gradient_norm", "step_size"]
        return pd.DataFrame(scaled, columns=columns).rename_axis("iteration")

    @property
    def family(self) -> Binomial:
        """The family whose deviance `compare` scores a single output by."""
        if not self._is_single:
            self._refuse_deviance()
        return Binomial()

    @property
    def deviance(self) -> float:
        """The binomial deviance of a single output, which logistic regression would minimise."""
        return float(self._score(self._rows().frame)[1].sum())

    @property
    def graph(self) -> Graph:
        """The neuron as a network of one layer."""
        layers = Dense(self._weights.shape[1]), Activation("logistic")
        return Graph.chain(Input(len(reading.input_columns(self._spec))), *layers)

    def summary(self) -> Summary:
        """Return the weights and the cost. There are no standard errors."""
        facts = {
            "Method": "gradient descent",
            "No. Outputs": self._weights.shape[1],
            "No. Iterations": self.n_iter,
            "Converged": "yes" if self.converged else "no",
            "Quadratic Cost": self.cost,
        }
        weights = self.params.to_frame("weight") if self._is_single else self.params
        layout = SummaryHeader("Sigmoid Neuron", (*RESPONSE, *ERRORS), list(facts))
        return self._summarise(layout, facts, [weight_table(weights)])

    @property
    def _is_single(self) -> bool:
        return self._weights.shape[1] == 1

    def _linear(self, design: Design) -> Floats:
        return _linear(design, self._weights)

    @property
    def _output(self) -> Threshold:
        return _Logistic()

    def _refit(self, frame: ModelFrame) -> "SigmoidNeuronResults":
        return _descend(Training.of(frame), replace(self._control, progress=False))

    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        linear = self._linear(frame.design)
        return self._output.mean(linear), self.family.row_terms(frame.y, linear, None, 0).deviance

    def _cautions(self) -> list[Caution]:
        cautions: list[Caution] = []
        if self.aliased:
            message = f"These columns are combinations of earlier ones: {listed(self.aliased)}."
            cautions.append(Caution(f"{message} Their weights are left NaN.", AliasingWarning))
        if not self.converged:
            cautions.append(Caution(f"Gradient descent {self._status.value}.", ConvergenceWarning))
        if self._n_saturated:
            message = (
                f"The output is saturated in {self._n_saturated:,} rows, and larger weights would "
                "cost no more. The classes that it gives are usable, but the weights' size is "
                "only where descent stopped."
            )
            cautions.append(Caution(message, SeparationWarning))
        return cautions


class SigmoidNeuron:
    """The logistic function of a weighted sum, fitted by gradient descent on the quadratic cost.

    Parameters
    ----------
    formula, data, event, missing
        As for `glmnet_bridge.fit`. A response of two values has one output. One of more has an
        output for each class, whose target is 1 for that class and 0 for the others.

    Notes
    -----
    A neuron with one output can be passed to `glmnet_bridge.compare`. With more than two classes,
    the outputs need not add up to 1.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"y": [0, 0, 0, 1, 0, 1, 1, 1], "x": [0, 0, 0, 0, 1, 1, 1, 1]}
    >>> gb.classic.SigmoidNeuron("y ~ x", table).fit().predict({"x": [0, 1]}).round(3).tolist()
    [0.25, 0.75]
    """

    def __init__(
        self, formula: str, data: TableLike, *, event: Label = None, missing: str = "drop"
    ) -> None:
        self._training = reading.read_classes(formula, data, event, missing, several=True)

    def fit(
        self,
        *,
        learning_rate: float | None = None,
        tol: float = 1e-6,
        maxiter: int | None = None,
        progress: bool | None = None,
    ) -> SigmoidNeuronResults:
        """Descend from weights of zero.

        Parameters
        ----------
        learning_rate : float, optional
            A fixed step on the cost, with the inputs standardised. By default steps adapt.
        tol, maxiter, progress
            As for `glmnet_bridge.fit`.
        """
        control = Control("gd", tol, maxiter, learning_rate, progress)
        return _descend(self._training, control)._emit_warnings()


def _descend(training: Training, control: Control) -> SigmoidNeuronResults:
    """Return the neuron fitted by gradient descent from zero, on standardised columns."""
    spec = training.spec
    frame = training.frame
    rows = Observations(frame.design, frame.y)
    basis = prepare(rows, len(spec.column_names), spec.intercept).basis
    codes = [1] if spec.event is not None else range(len(spec.classes or ()))
    working = frame.design.rebased(basis)
    cost = _QuadraticCost([Observations(working, 1.0 * (frame.y == code)) for code in codes])
    metric = np.tile(1 / prior_gram(cost.outputs[0]).diagonal(), len(codes))
    solution = first_order.minimise(cost, np.zeros(len(metric)), control, metric)
    weights = basis.to_original(solution.params.reshape(len(codes), -1).T)
    linear = _linear(frame.design, weights)
    return SigmoidNeuronResults(
        spec,
        training.counts,
        training,
        reading.count_errors(frame, linear),
        weights,
        basis.aliased,
        control,
        solution.status,
        np.array(solution.history),
        _count_saturated(cost, linear),
    )


def _linear(design: Design, weights: Floats) -> Floats:
    columns = [design.matvec(np.ascontiguousarray(column)) for column in weights.T]
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def _count_saturated(cost: _QuadraticCost, linear: Floats) -> int:
    """Return the number of saturated rows, in outputs whose weights are heading for infinity.

    That is so if an output separates its class, or if the other rows do not fix its weights.
    """
    saturated = np.zeros(len(linear), dtype=bool)
    for rows, eta in zip(cost.outputs, linear.reshape(len(linear), -1).T, strict=True):
        is_flat = _SQUARED_ERROR.link.inverse_derivative(eta) < _SATURATED
        if not is_flat.any():
            continue
        separates = ((eta > 0) == rows.y).all()
        if separates or not _has_full_rank(rows, among=~is_flat):
            saturated |= is_flat
    return int(saturated.sum())


def _has_full_rank(rows: Observations, among: Mask) -> bool:
    scale = np.sqrt(prior_gram(rows).diagonal())
    gram = rows.design.sandwich(among.astype(np.float64)) / np.outer(scale, scale)
    return bool(np.linalg.eigvalsh(gram)[0] > 1e-12)
