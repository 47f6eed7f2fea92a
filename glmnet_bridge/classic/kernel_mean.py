"""The nearest class mean, in the feature space of a kernel.

Let k(x, z) = ⟨φ(x), φ(z)⟩, and let m₁ and m₀ be the means of φ over the positive and the negative
rows. A point is nearer to m₁ where

    ⟨φ(x), m₁⟩ - ⟨φ(x), m₀⟩ + b > 0,    b = (‖m₀‖² - ‖m₁‖²) / 2.

Each of these inner products is a mean of kernel values. See Schölkopf and Smola (2002), Learning
with Kernels, section 1.2.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label, TableLike
from glmnet_bridge.classic import reading
from glmnet_bridge.classic.kernels import KERNEL, Kernel, KernelFunction
from glmnet_bridge.classic.results import ERRORS, ClassifierResults, unit_normal, weight_table
from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.inference.summary import Summary, format_number
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.results.summary import RESPONSE, SummaryHeader
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.storage.schema import ARRAY, NUMBER, Schema

_ROWS_A_STEP = 2048


@dataclass(frozen=True, eq=False, repr=False)
class KernelMeanResults(ClassifierResults):
    """A fitted kernel mean classifier. Any kernel but the linear predicts from the training rows.

    Attributes
    ----------
    bias : float
        Half of the negatives' mean kernel value among themselves less the positives'.
    n_errors : int
        The training rows put in the wrong class.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"y": [0, 0, 1, 1], "x": [0, 2, 4, 6]}
    >>> gb.classic.KernelMeanClassifier("y ~ x", table).fit().boundary.to_dict()
    {'Intercept': -3.0, 'x': 1.0}
    """

    bias: float
    _kernel: Kernel
    _means: Floats  # of the design's columns, with a row for each class

    _kind = "kernel mean"
    _schema: ClassVar[Schema] = ClassifierResults._schema | {
        "bias": NUMBER,
        "kernel": KERNEL,
        "means": ARRAY,
    }

    @property
    def kernel(self) -> str:
        """The kernel's name: "linear", "polynomial", "rbf" or "callable"."""
        return self._kernel.name

    @property
    def class_means(self) -> pd.DataFrame:
        """The mean of each input, with a row for each class."""
        inputs = list(self._spec.column_names[1:])
        return pd.DataFrame(self._means[:, 1:], self.classes, inputs, copy=True)

    @property
    def params(self) -> pd.Series:
        """For the linear kernel, the bias as "Intercept" and the difference of the class means."""
        if self.kernel != "linear":
            raise AttributeError(
                f"The {self.kernel} kernel's weights and boundary lie in its feature space. Use "
                "predict(which='linear'), or gb.plots.decision_boundary."
            )
        return pd.Series(_linear_weights(self._means), list(self._spec.column_names))

    @property
    def boundary(self) -> pd.Series:
        """`params` scaled so that the weighted sum is a point's distance from the boundary."""
        return unit_normal(self.params, self.params.to_numpy()[1:])

    def summary(self) -> Summary:
        """Return the kernel, the bias and the class means."""
        settings = {key: f"{value:g}" for key, value in self._kernel.settings.items()}
        table = self.class_means.T.rename(columns=lambda label: f"mean of {label}")
        if self.kernel == "linear":
            table["weight"] = self.params.to_numpy()[1:]
        rule = (
            f"A row x is classed as {self.event} where mean k(x, those rows) - mean k(x, the "
            "others) + bias is above zero."
        )
        layout = SummaryHeader(
            "Kernel Mean Classifier", (*RESPONSE, *ERRORS), ("Kernel", *settings, "Bias")
        )
        facts = {"Kernel": self.kernel, "Bias": format_number(self.bias), **settings}
        return self._summarise(layout, facts, [weight_table(table)], [rule])

    @cached_property
    def _points(self) -> Floats:
        return reading.input_values(self._spec, self._rows().frame.design)

    def _linear(self, design: Design) -> Floats:
        if self.kernel == "linear":
            return design.matvec(_linear_weights(self._means))
        averaging = _averaging_weights(self._rows().frame)
        x = reading.input_values(self._spec, design)
        negatives, positives = self._kernel.sums(x, self._points, averaging).T
        return positives - negatives + self.bias


class KernelMeanClassifier:
    """Give each row the class whose mean is nearest in a kernel's feature space.

    Parameters
    ----------
    formula, data, event, missing
        As for `glmnet_bridge.fit`. The response has two values, and the event is the positive.
    kernel : {"linear", "polynomial", "rbf"} or callable, default "linear"
        These are x·z, (gamma x·z + coef0) ** degree and exp(-gamma ‖x - z‖²). A callable takes two
        arrays of rows, and returns the matrix of their kernel values.
    gamma : float, optional
        By default, one over the number of inputs.
    degree : int, default 3
    coef0 : float, default 1

    Notes
    -----
    A nonlinear kernel predicts from the training rows, which a file never holds. So open a saved
    one with ``gb.load(path, data=table)``.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> xor = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]}
    >>> gb.classic.KernelMeanClassifier("y ~ a + b", xor, "rbf").fit().predict().tolist()
    [0, 1, 1, 0]
    """

    def __init__(
        self,
        formula: str,
        data: TableLike,
        kernel: str | KernelFunction = "linear",
        *,
        gamma: float | None = None,
        degree: int | None = None,
        coef0: float | None = None,
        event: Label = None,
        missing: str = "drop",
    ) -> None:
        self._training = reading.read_classes(formula, data, event, missing, several=False)
        spec = self._training.spec
        if spec.intercept is None:
            raise FormulaError(
                "This classifier always has a bias, so keep the formula's intercept."
            )
        n_inputs = len(spec.column_names) - 1
        self._kernel = Kernel.of(kernel, n_inputs, gamma=gamma, degree=degree, coef0=coef0)

    def fit(self, *, progress: bool | None = None) -> KernelMeanResults:
        """Return the classifier. Unless the kernel is linear, time grows as the rows squared.

        Parameters
        ----------
        progress : bool, optional
            Show a progress bar. By default a terminal or notebook gets one after two seconds.
        """
        training = self._training
        frame = self._training.frame
        sums = np.array([frame.design.transpose_matvec(1.0 * (frame.y == y)) for y in (0, 1)])
        means = sums / sums[:, :1]  # the intercept's sum is the class's size
        if self._kernel.name == "linear":
            weights = _linear_weights(means)
            bias = weights[0]
            linear = frame.design.matvec(weights)
        else:
            averaging = _averaging_weights(frame)
            negatives, positives = self._mean_kernels(averaging, progress).T
            bias = (negatives @ averaging[:, 0] - positives @ averaging[:, 1]) / 2
            linear = positives - negatives + bias
        n_errors = reading.count_errors(frame, linear)
        return KernelMeanResults(
            training.spec, training.counts, training, n_errors, float(bias), self._kernel, means
        )

    def _mean_kernels(self, averaging: Floats, show: bool | None) -> Floats:
        """Return each training row's mean kernel value with each class."""
        points = reading.input_values(self._training.spec, self._training.frame.design)
        starts = range(0, len(points), _ROWS_A_STEP)
        parts = []
        with Progress(show, "block", len(starts)) as progress:
            for start in starts:
                parts.append(self._kernel.sums(points[start:][:_ROWS_A_STEP], points, averaging))
                progress.advance()
        return np.concatenate(parts)


def _averaging_weights(frame: ModelFrame) -> Floats:
    """Return the weights, a column for each class, that average over its rows."""
    members = frame.y[:, None] == [0, 1]
    return members / members.sum(axis=0)


def _linear_weights(means: Floats) -> Floats:
    """Return m₁ - m₀, led by the bias that puts the boundary midway between the two means."""
    weights = means[1] - means[0]
    midpoint = means[:, 1:].mean(axis=0)
    weights[0] = 0.0 - weights[1:] @ midpoint  # plain negation could give -0.0
    return weights
