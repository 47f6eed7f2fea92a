"""Rosenblatt's perceptron.

The output is 1 where xᵀw > 0, and otherwise 0. The rows are visited in order, and each makes the
update

    w ← w + rate × (target - output) × x,

which changes w only at a mistake. If a linear boundary separates the classes, the mistakes end
after finitely many updates. The rule is deterministic, so weights that recur at the end of an epoch
prove that they never will. See Rosenblatt (1958), "The perceptron", Psychological Review 65.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Floats, Label, Mask, Plain, TableLike
from glmnet_bridge.classic import reading
from glmnet_bridge.classic.results import ERRORS, ThresholdResults, weight_table
from glmnet_bridge.errors import ConvergenceWarning, DataError, check_count, check_positive, warn
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.positional import refuse_ambiguous_order
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.models.glm.model import StartParams, read_params
from glmnet_bridge.results.summary import RESPONSE, Facts, SummaryHeader
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.storage.schema import ARRAY, FLAG, NUMBER, Maybe, Schema

_LOOK_AHEAD = 64  # rows tried at once, since the weights change only at a mistake


@dataclass(frozen=True, eq=False, repr=False)
class PerceptronResults(ThresholdResults):
    """A perceptron, and how it learnt.

    Attributes
    ----------
    n_errors : int
        The training rows that the final weights get wrong.
    learning_rate : float or None
        None if the weights were given.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.classic.Perceptron("y ~ x", {"y": [0, 1], "x": [0, 1]}).fit()
    >>> fit.converged, fit.history["errors"].tolist()
    (True, [1, 1, 0])
    """

    learning_rate: float | None
    _path: Floats | None  # the weights at the start and after each epoch; None if from a file
    _tallies: Floats  # beside them, the updates made and the errors left
    _was_cycling: bool = False  # what a file keeps of the path

    _kind = "perceptron"
    _schema: ClassVar[Schema] = ThresholdResults._schema | {
        "learning_rate": Maybe(NUMBER),
        "path": Maybe(ARRAY),
        "tallies": ARRAY,
        "was_cycling": FLAG,
    }

    @property
    def converged(self) -> bool:
        """Whether every training row is classed rightly, so that the rule has stopped."""
        return self.n_errors == 0

    @property
    def n_iter(self) -> int:
        """The number of epochs, or passes over the rows."""
        return len(self._tallies) - 1

    @property
    def history(self) -> pd.DataFrame:
        """The `updates` made in each epoch and the `errors` left after it. Row 0 is the start."""
        tallies = pd.DataFrame(self._tallies.astype(np.int64), columns=["updates", "errors"])
        return tallies.rename_axis("epoch")

    @property
    def params_history(self) -> pd.DataFrame:
        """The weights after each epoch. Row 0 is the start. A saved model lacks them."""
        if self._path is None:
            raise DataError(
                "A saved perceptron holds no weights by epoch, since their steps are training "
                "rows. Fit it again."
            )
        path = pd.DataFrame(self._path, columns=list(self._spec.column_names), copy=True)
        return path.rename_axis("epoch")

    def summary(self) -> Summary:
        """Return the weights, and say whether the rule converged."""
        facts: Facts = {
            "Learning Rate": f"{self.learning_rate or 0:g}",
            "Epochs": self.n_iter,
            "Updates": int(self._tallies[:, 0].sum()),
            "Converged": "yes" if self.converged else "no",
        }
        layout = SummaryHeader(
            "Perceptron", (*RESPONSE, *ERRORS), list(facts) if self.learning_rate else ()
        )
        notes = self._outcome(), "It fires where the weighted sum is above zero."
        return self._summarise(layout, facts, [weight_table(self.params.to_frame("weight"))], notes)

    @property
    def _is_cycling(self) -> bool:
        if self._path is None:
            return self._was_cycling
        return bool((self._path[:-1] == self._path[-1]).all(axis=1).any())

    def _saved(self) -> Plain:
        # An epoch with one update moves the weights by exactly one row.
        return super()._saved() | {"path": None, "was_cycling": self._is_cycling}

    def _outcome(self) -> str:
        if self.learning_rate is None:
            return "The weights were given, not learnt."
        if self.converged:
            return "The perceptron converged: its boundary separates the training rows."
        wrong = f"it gets {self.n_errors:,} of {self._counts.n_rows:,} rows wrong"
        if self._is_cycling:
            return (
                f"The perceptron did not converge, and never will: {wrong}, and its weights have "
                "begun to repeat, so no linear boundary separates the classes. Add terms, or use "
                "gb.fit with hidden units."
            )
        return (
            f"The perceptron did not converge in {self.n_iter:,} epochs: {wrong}. Either no linear "
            "boundary separates the classes, when gb.fit is the better tool, or the margin is "
            "narrow: standardize() the inputs, or raise maxiter."
        )


class Perceptron:
    """A threshold unit that learns by Rosenblatt's rule, w += rate * (target - output) * x.

    Parameters
    ----------
    formula, data, event, missing
        As for `glmnet_bridge.fit`. The response has two values, and the intercept is the bias.

    Notes
    -----
    Where the classes overlap, the perceptron is slow, and its last weights are arbitrary. Use
    `glmnet_bridge.fit` instead.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "both": [0, 0, 0, 1]}
    >>> gb.classic.Perceptron("both ~ a + b", table).fit().params.to_dict()
    {'Intercept': -2.0, 'a': 2.0, 'b': 1.0}
    """

    def __init__(
        self, formula: str, data: TableLike, *, event: Label = None, missing: str = "drop"
    ) -> None:
        self._training = reading.read_classes(formula, data, event, missing, several=False)

    @staticmethod
    def from_weights(formula: str, weights: ArrayLike, bias: float = 0.0) -> PerceptronResults:
        """Return a perceptron with given weights, and no data.

        Parameters
        ----------
        formula : str
            Plain names, as in "out ~ a + b".
        weights : sequence or dict
            One for each input.
        bias : float

        Examples
        --------
        >>> nand = Perceptron.from_weights("nand ~ a + b", [-2, -2], bias=3)
        >>> nand.truth_table()["nand"].tolist()
        [1, 1, 1, 0]
        """
        spec = reading.wired_spec(formula)
        names = spec.column_names
        params = np.append(
            read_params([bias], names[:1], "bias"), read_params(weights, names[1:], "weights")
        )
        return PerceptronResults(
            spec,
            reading.NO_ROWS,
            None,
            n_errors=0,
            _weights=params,
            learning_rate=None,
            _path=params[None],
            _tallies=np.zeros((1, 2)),
        )

    def fit(
        self,
        *,
        learning_rate: float = 1.0,
        maxiter: int = 1000,
        start_params: StartParams = None,
        progress: bool | None = None,
    ) -> PerceptronResults:
        """Pass over the rows in order, until none is wrong or the weights repeat.

        Parameters
        ----------
        learning_rate : float, default 1
            From a start of zero, it only scales the weights.
        maxiter : int, default 1000
            The most epochs.
        start_params : sequence or dict, optional
            The first weights, bias first. By default zeros.
        progress : bool, optional
            Show a progress bar. By default a terminal or notebook gets one after two seconds.
        """
        check_positive("learning_rate", learning_rate)
        training = self._training
        names = self._training.spec.column_names
        start = np.zeros(len(names)) if start_params is None else read_params(start_params, names)
        refuse_ambiguous_order("start_params", start_params, training.spec)
        path, tallies = _learn(
            training.frame,
            start,
            float(learning_rate),
            check_count("maxiter", maxiter),
            progress,
        )
        results = PerceptronResults(
            training.spec,
            training.counts,
            training,
            n_errors=int(tallies[-1, 1]),
            _weights=path[-1],
            learning_rate=float(learning_rate),
            _path=path,
            _tallies=tallies,
        )
        if not results.converged:
            warn(results._outcome(), ConvergenceWarning)
        return results


def _learn(
    frame: ModelFrame, start: Floats, rate: float, maxiter: int, show: bool | None
) -> tuple[Floats, Floats]:
    """Return the weights, and the counts of updates and errors, at the start and each epoch."""
    weights = start.copy()
    targets = frame.y == 1
    path = []
    tallies = []
    seen = set()
    updates = 0
    with Progress(show, "epoch", maxiter) as progress:
        while True:
            wrong = np.flatnonzero((frame.design.matvec(weights) > 0) != targets)
            path.append(weights.copy())
            tallies.append((updates, len(wrong)))
            if not len(wrong) or len(path) > maxiter or weights.tobytes() in seen:
                return np.array(path), np.array(tallies, dtype=np.float64)
            seen.add(weights.tobytes())
            # The first mistake is the one that predict() would make, whatever the rounding.
            first = int(wrong[0])
            sign = 1 if targets[first] else -1
            weights += rate * sign * frame.design.to_dense(slice(first, first + 1))[0]
            updates = 1
            for chunk in frame.design.chunks:
                if chunk.stop > first + 1:
                    at = slice(max(chunk.start, first + 1), chunk.stop)
                    updates += _sweep(frame.design.to_dense(at), targets[at], weights, rate)
            progress.advance(f"{len(wrong):,} errors")


def _sweep(x: Floats, targets: Mask, weights: Floats, rate: float) -> int:
    """Apply the rule to each row in turn, changing `weights` in place. Return how often it did."""
    row = updates = 0
    while row < len(x):
        ahead = slice(row, row + _LOOK_AHEAD)
        wrong = (x[ahead].dot(weights) > 0) != targets[ahead]
        first = int(wrong.argmax())
        if wrong[first]:
            weights += (rate if targets[row + first] else -rate) * x[row + first]
            row = row + first + 1
            updates = updates + 1
        else:
            row += _LOOK_AHEAD
    return updates
