"""The score test that an ordinal model's slopes are the same at every threshold.

It lets the columns enter the gaps between thresholds, which near the null hypothesis is the same
as giving each threshold slopes of its own.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError, check_choice
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.tests.hypotheses import JointTest
from glmnet_bridge.inference.tests.score import Blocks, NullFit, score_tests
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn, SplineBlock
from glmnet_bridge.linalg.design import Design


def parallel_lines_test(
    fit: NullFit, spec: DesignSpec, terms: str | Sequence[str] | None
) -> JointTest:
    n_gaps = len(fit.family.predictors) - 1
    columns = np.intersect1d(_columns(spec, terms), fit.estimate.basis.kept)
    if not (n_gaps and len(columns)):
        raise DataError("The test needs three classes or more, and a term that has a coefficient.")
    blocks_of = partial(_in_every_gap, columns, fit.estimate.basis.shift[columns], n_gaps)
    owners = np.repeat(1 + np.arange(n_gaps), len(columns))
    return score_tests(fit, blocks_of, [len(owners)], owners)[0]


def _columns(spec: DesignSpec, terms: str | Sequence[str] | None) -> Indices:
    known = {name: list(term.positions) for name, term in spec.terms.items() if term.factors}
    known |= {term.call.name: term.unpenalised.tolist() for term in spec.layout.smooths}
    names = list(known) if terms is None else [terms] if isinstance(terms, str) else terms
    for name in names:
        check_choice("term", name, known)
    return np.array([j for name in names for j in known[name]], np.int64)


def _in_every_gap(columns: Indices, centres: Floats, n_gaps: int, design: Design) -> Blocks:
    own = design.select(columns)
    dense = [(j, values - centres[j]) for j, values in own.dense if values is not None]
    starts = len(columns) * np.arange(n_gaps)
    others: list[CodedBlock | SplineBlock] = [*own.coded, *own.splines]
    return [
        *(DenseColumn(int(start + j), values) for start in starts for j, values in dense),
        *(
            block._replace(positions=start + block.positions)
            for start in starts
            for block in others
        ),
    ]
