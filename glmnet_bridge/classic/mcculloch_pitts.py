"""McCulloch and Pitts's neuron, which counts its inputs and does not learn.

The neuron fires when at least θ excitatory inputs are on and no inhibitory one is. That is the
threshold unit with the bias ½ - θ, a weight of 1 on each excitatory input, and on each inhibitory
input a negative weight that outweighs them all. See McCulloch and Pitts (1943), "A logical calculus
of the ideas immanent in nervous activity", Bull. Math. Biophys. 5.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from glmnet_bridge._typing import Floats, Label, TableLike
from glmnet_bridge.classic import reading
from glmnet_bridge.classic.results import ERRORS, ThresholdResults, truth_tables
from glmnet_bridge.errors import DataError, FormulaError, check_choice, check_count
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.summary import Summary, TextTable
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.results.summary import RESPONSE, SummaryHeader
from glmnet_bridge.storage.schema import INTEGER, TEXT, Many, Schema


@dataclass(frozen=True, eq=False, repr=False)
class McCullochPittsResults(ThresholdResults):
    """A McCulloch-Pitts neuron. Its `params` are those of the perceptron that acts the same.

    Attributes
    ----------
    threshold : int
    excitatory, inhibitory : tuple of str
    n_errors : int
        The rows of the data, if any were given, whose response it does not reproduce.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> gb.classic.McCullochPitts("either ~ a + b", threshold=1).fit().params.tolist()
    [-0.5, 1.0, 1.0]
    """

    threshold: int
    excitatory: tuple[str, ...]
    inhibitory: tuple[str, ...]

    _kind = "mcculloch-pitts"
    _schema: ClassVar[Schema] = ThresholdResults._schema | {
        "threshold": INTEGER,
        "excitatory": Many(TEXT),
        "inhibitory": Many(TEXT),
    }

    def summary(self) -> Summary:
        """Return the inputs' roles and the truth table."""
        roles = [(name, "excitatory") for name in self.excitatory]
        roles += [(name, "inhibitory") for name in self.inhibitory]
        rule = (
            f"It fires when {self.threshold} or more excitatory inputs are on, and no inhibitory "
            "one is. It does not learn."
        )
        are_wires = {name for name, _ in roles} == set(self._spec.variables)
        truth = truth_tables(self.truth_table, len(roles)) if are_wires else []
        layout = SummaryHeader("McCulloch-Pitts Neuron", (*RESPONSE, "Threshold"), ERRORS)
        facts = {"Threshold": str(self.threshold)}
        return self._summarise(layout, facts, [TextTable(("", "role"), roles), *truth], [rule])

    def _linear(self, design: Design) -> Floats:
        _require_binary(self._spec, design)
        return super()._linear(design)


class McCullochPitts:
    """A neuron that fires when enough excitatory inputs are on, and no inhibitory one is.

    Parameters
    ----------
    formula : str
        Names the output and the inputs, each of which is 0 or 1.
    data : table, optional
        Rows to count the neuron's errors on. Without them, the formula is plain names.
    threshold : int
        How many excitatory inputs must be on.
    inhibitory : str or list of str, optional
        The formula's terms that veto.
    event, missing
        As for `glmnet_bridge.fit`.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> unit = gb.classic.McCullochPitts("go ~ a + stop", threshold=1, inhibitory="stop").fit()
    >>> unit.truth_table()["go"].tolist()
    [0, 0, 1, 0]
    """

    def __init__(
        self,
        formula: str,
        data: TableLike | None = None,
        *,
        threshold: int,
        inhibitory: str | Sequence[str] = (),
        event: Label = None,
        missing: str = "drop",
    ) -> None:
        if data is not None:
            training = reading.read_rows(formula, data, "binomial", event, missing)
            self._training: Training | None = training
            self._spec = training.spec
        elif event is not None or missing != "drop":
            raise ValueError("event= and missing= describe data. Pass data, or leave them out.")
        else:
            self._training = None
            self._spec = reading.wired_spec(formula)
        terms = [name for name, term in self._spec.terms.items() if term.factors]
        if self._spec.intercept is None or len(terms) != len(self._spec.column_names) - 1:
            raise FormulaError(
                "Each term must be one input that is on or off, and the threshold needs the "
                f"intercept; {formula!r} gives the columns {list(self._spec.column_names)}."
            )
        vetoes = [inhibitory] if isinstance(inhibitory, str) else list(inhibitory)
        for name in vetoes:
            check_choice("inhibitory input", name, terms)
        self._terms = terms
        self._vetoes = vetoes
        self._threshold = check_count("threshold", threshold, 0)

    def fit(self) -> McCullochPittsResults:
        """Return the neuron, with its errors on any data counted. Nothing is learnt."""
        excitatory = tuple(name for name in self._terms if name not in self._vetoes)
        inhibitory = tuple(name for name in self._terms if name in self._vetoes)
        veto = -1.0 - len(excitatory)  # outweighs all the rest
        slopes = [veto if name in inhibitory else 1.0 for name in self._terms]
        weights = np.array([0.5 - self._threshold, *slopes])
        counts = reading.NO_ROWS
        n_errors = 0
        if self._training is not None:
            counts = self._training.counts
            frame = self._training.frame
            _require_binary(self._spec, frame.design)
            n_errors = reading.count_errors(frame, frame.design.matvec(weights))
        return McCullochPittsResults(
            self._spec,
            counts,
            self._training,
            n_errors,
            weights,
            self._threshold,
            excitatory,
            inhibitory,
        )


def _require_binary(spec: DesignSpec, design: Design) -> None:
    for at in design.chunks:
        values = design.to_dense(at)
        not_binary = np.argwhere((values != 0) & (values != 1))
        if len(not_binary):
            row, column = not_binary[0]
            name = spec.column_names[column]
            raise DataError(
                f"A McCulloch-Pitts neuron's inputs are 0 or 1, but {name!r} holds "
                f"{values[row, column]:g}. Make it a comparison, as in I(x > 0), or use Perceptron."
            )
