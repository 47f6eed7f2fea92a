"""Score tests of every pair of variables that a GLM or an additive model does not join."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmnet_bridge.errors import DataError
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.writing import usable_variables, written
from glmnet_bridge.inference.tests.hypotheses import JointTest
from glmnet_bridge.inference.tests.pair_columns import Pair, PairColumns, Refit
from glmnet_bridge.inference.tests.score import NullFit
from glmnet_bridge.inference.tests.smooths import finer_basis_pvalues

MOST_PAIRS = 5_000
_TOO_COARSE = 0.02
_MOST_KNOTS = 100
_LEVEL = 0.05
_MOST_ADDED = 10
_COLUMNS = ["statistic", "df", "pvalue"]


def pair_index(pairs: Sequence[Pair]) -> pd.MultiIndex:
    return pd.MultiIndex.from_tuples(list(pairs), names=["first", "second"])


def unjoined_pairs(frame: ModelFrame) -> list[Pair]:
    """List the pairs of raw variables that no one term reads."""
    spec = frame.spec
    names = usable_variables(frame)
    if (count := math.comb(len(names), 2)) > MOST_PAIRS:
        raise DataError(
            f"{len(names):,} variables make {count:,} pairs, over the limit of {MOST_PAIRS:,} for "
            "interactions. Fit a model of the variables that matter most, and ask that one."
        )
    joined = [
        {column for name in term.factors for column in spec.factors[name].expression.columns}
        for term in spec.terms.values()
        if not term.predictor
    ]
    pairs = itertools.combinations(names, 2)
    return [pair for pair in pairs if not any(variables.issuperset(pair) for variables in joined)]


def finer_sizes(fit: NullFit, spec: DesignSpec) -> dict[str, int]:
    """Return more knots for each variable, as written, whose finest curve is too coarse."""
    if not (terms := spec.layout.smooths):
        return {}
    tested = zip(terms, finer_basis_pvalues(fit, terms), strict=True)
    calls = ((term.call, pvalue) for term, pvalue in tested if not term.call.predictor)
    curves = [(call.sizes[0], call.inputs[0], p) for call, p in calls if not call.factors[1:]]
    finest = {written(spec.factors[name]): (size, pvalue) for size, name, pvalue in sorted(curves)}
    return {
        text: max(2 * size, 20)
        for text, (size, pvalue) in finest.items()
        if pvalue < _TOO_COARSE and size < _MOST_KNOTS
    }


def pair_table(
    fit: NullFit, frame: ModelFrame, pairs: Sequence[Pair], refit: Refit
) -> pd.DataFrame:
    """Return the tests, strongest first, with Holm's correction. The fit is of these rows.

    A real interaction makes others appear, through correlated variables or through the link. So the
    strongest is added to the model, and the rest that seemed real are tested again.
    """
    columns = PairColumns(fit, frame)
    tests = dict(zip(pairs, columns.tests(fit, pairs), strict=True))
    added = list[Pair]()
    while True:
        rest = sorted((p for p in pairs if p not in added), key=lambda p: -strength(tests[p]))
        seeming = [pair for pair in rest if tests[pair].pvalue * len(rest) < _LEVEL]
        if len(seeming) < 2 or len(added) == _MOST_ADDED:
            break
        if (larger := columns.added(fit, seeming[0], refit)) is None:
            break
        fit = larger
        added = [*added, seeming[0]]
        tests.update(zip(seeming[1:], columns.tests(fit, seeming[1:]), strict=True))
    figures = [(tests[pair].statistic, tests[pair].df, tests[pair].pvalue) for pair in added + rest]
    table = pd.DataFrame(figures, pair_index(added + rest), _COLUMNS, dtype=np.float64)
    left = table["pvalue"].count() - np.arange(len(table))
    corrected = np.minimum(np.maximum.accumulate(table["pvalue"].to_numpy() * left), 1)
    table = table if (table["df"] % 1).any() else table.astype({"df": np.int64})
    return table.assign(pvalue=corrected)


def strength(test: JointTest) -> float:
    """Return minus the log of a p-value, or about that where it underflows."""
    if not test.pvalue < 1e-300:
        return -math.log(test.pvalue) if test.pvalue > 0 else -math.inf
    return 700 + test.statistic * (1 if test.distribution == "chi2" else test.df) - test.df
