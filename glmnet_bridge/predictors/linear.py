"""The design times coefficients, with a set of them for each linear predictor.

With η = Xβ + offset, and the likelihood's score u and curvature W in η (`likelihoods/base.py`),

    the score in β is Xᵀu, and the information is XᵀWX.

Several linear predictors give a block XᵀWⱼₖX for each pair (j, k). There are three ways to take
these sums. Independent rows are read a chunk at a time, by the core's fused pass if it knows the
family. Predictors that have their own columns go through `Parts`. Dependent rows ask the curvature,
and so do an ordinal model's, whose η is compact.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families.base import Family
from glmnet_bridge.likelihoods.base import Curvature, Likelihood, Loss, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature, as_matrices, block_matrix, pairs_of
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Observations, add_offset
from glmnet_bridge.linalg.parts import CompactParts, Parts, is_compact
from glmnet_bridge.linalg.threads import row_chunks, sum_of_trial, sum_over
from glmnet_bridge.solvers.objective import Evaluation

_JOINT_CHUNK_ROWS = 65_536  # of dependent rows, each chunk of which costs many calls to NumPy


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """`n_predictors` linear predictors, of which the one `held`, if any, is zero.

    `params` has the coefficients of each of the others in turn: of the working columns of `basis`,
    or without one of the design's own. If it `has_own_columns`, as a two-part model does, each
    column enters only the predictor that `Design.owners` names, and so has just one coefficient.
    """

    n_predictors: int = 1
    held: int | None = None
    basis: Basis | None = None
    params: Floats = field(default_factory=lambda: np.empty(0))
    has_own_columns: bool = False

    @classmethod
    def of(cls, family: Family, has_own_columns: bool = False) -> "LinearPredictor":
        return cls(len(family.predictors), family.held_predictor, has_own_columns=has_own_columns)

    @property
    def n_sets(self) -> int:
        """How many coefficients each column has."""
        return 1 if self.has_own_columns else self.n_predictors - (self.held is not None)

    def n_params(self, design: Design) -> int:
        return design.n_columns * (len(self.free) if design.owners is None else 1)

    @cached_property
    def free(self) -> list[int]:
        return [k for k in range(self.n_predictors) if k != self.held]

    def table(self, params: Floats, owners: Indices | None = None) -> Floats:
        """Return coefficients with a row for each linear predictor, if there are several."""
        if self.n_predictors == 1:
            return params
        if owners is not None:
            return np.where(owners == np.arange(self.n_predictors)[:, None], params, 0.0)
        rows = params.reshape(len(self.free), len(params) // len(self.free))
        return rows if self.held is None else np.insert(rows, self.held, 0.0, axis=0)

    def on_working(self, part: Observations, params: Floats) -> Floats:
        """Return the linear predictors of rows that are in the working columns already."""
        if part.design.owners is None:
            return part.linear_predictor(self.table(params))
        return add_offset(Parts(part.design, self.n_predictors).matvec(params), part.offset)

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        if design.owners is not None:
            parts = Parts(design.rebased(self.basis), self.n_predictors)
            return add_offset(parts.matvec(self.params), offset)
        coefs = self.table(self.params)
        if self.basis is not None:
            return add_offset(design.rebased(self.basis).matvec(coefs), offset)
        used = np.flatnonzero(np.atleast_2d(coefs).any(axis=0))  # few, after a lasso
        return add_offset(design.select(used).matvec(coefs[..., used]), offset)

    def compact(self, design: Design, offset: Floats | None) -> Floats:
        """Return `linear_predictor` as a compact vector, for a design that `CompactParts` suit."""
        parts = CompactParts(design.rebased(self.basis), self.n_predictors)
        return add_offset(parts.matvec(self.params), offset)

    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        """Return Xᵀ times `cotangent`, in the working columns."""
        if is_compact(cotangent, design.n_rows):
            parts = CompactParts(design.rebased(self.basis), self.n_predictors)
            return parts.transpose_matvec(cotangent)
        return self.from_rows(design.rebased(self.basis), np.atleast_2d(cotangent.T))

    def from_rows(self, working: Design, columns: Floats) -> Floats:
        """Do as `pull_back` does, given the working columns and a row for each linear predictor."""
        if working.owners is not None:
            return Parts(working, self.n_predictors).transpose_matvec(columns)
        return np.concatenate(
            [working.transpose_matvec(np.ascontiguousarray(columns[k])) for k in self.free]
        )

    def evaluate(
        self, part: Observations, likelihood: Likelihood, params: Floats, kind: Curvature
    ) -> Evaluation:
        """Return the deviance and its derivatives, for rows in the working columns already."""
        if (loss := likelihood.row_loss) is None:
            return self._evaluate_jointly(part, likelihood, params, kind)
        design = part.design
        compiled = loss.compiled
        if design.owners is not None:
            if kind != Curvature.EXPECTED and likelihood.takes_compact(part):
                return self._evaluate_compactly(part, likelihood, params, kind)
            return _evaluate_parts(Parts(design, self.n_predictors), part, loss, params, kind)
        slots = design.spread(self.table(params))
        free = self.free
        n_sums = 1 if self.n_predictors == 1 else len(self._pairs(kind))
        size = 1 + n_sums * design.sums_size(bool(kind))  # the deviance, then each pair's sums

        def add_chunk(at: slice) -> Floats:
            sums = np.zeros(size)
            if compiled is None:
                self._add_terms(part, at, loss, slots, kind, sums)
            else:
                compiled.fused_pass(
                    kind,
                    design.native,
                    at.start,
                    at.stop,
                    part.y,
                    part.weights,
                    part.offset,
                    slots,
                    sums,
                )
            return sums

        total = sum_of_trial(add_chunk, design.chunks)
        if self.n_predictors == 1:
            information = design.unpack_gram(total[1:]) if kind else None
            return Evaluation(float(total[0]), design.unpack_vector(total[1:]), information)
        by_pair = dict(zip(self._pairs(kind), total[1:].reshape(n_sums, -1), strict=True))
        score = np.concatenate([design.unpack_vector(by_pair[k, k]) for k in free])
        if not kind:
            return Evaluation(float(total[0]), score)
        matrix = block_matrix(free, lambda j, k: design.dense_gram(by_pair[j, k]))
        return Evaluation(float(total[0]), score, DenseInformation(matrix))

    def _evaluate_jointly(
        self, part: Observations, likelihood: Likelihood, params: Floats, kind: Curvature
    ) -> Evaluation:
        """Evaluate rows that depend on one another, in the chunks that their likelihood allows."""
        eta = self.on_working(part, params)
        response = part.response
        wanted = row_chunks(part.n_rows, at_least=_JOINT_CHUNK_ROWS, at_most=_JOINT_CHUNK_ROWS)
        chunks = likelihood.chunks(response, wanted)

        def of_chunk(at: slice) -> Evaluation:
            design = part.design
            if len(chunks) > 1:
                design = design.take(np.arange(at.start, at.stop))
            terms = likelihood.evaluate(eta[at], response.take(at), kind)
            score = self.from_rows(design, np.atleast_2d(terms.score.T))
            information = terms.curvature.gram(design) if kind else None
            return Evaluation(float(terms.deviance.sum()), score, information)

        return sum_over(of_chunk, chunks)

    def _evaluate_compactly(
        self, part: Observations, likelihood: Likelihood, params: Floats, kind: Curvature
    ) -> Evaluation:
        parts = CompactParts(part.design, self.n_predictors)
        with np.errstate(invalid="ignore", over="ignore"):  # as in an infeasible trial
            eta = add_offset(parts.matvec(params), part.offset)
            terms = likelihood.evaluate(eta, part.response, kind)
            score = parts.transpose_matvec(terms.score)
            information = terms.curvature.gram(part.design) if kind else None
        return Evaluation(float(terms.deviance.sum()), score, information)

    def _pairs(self, kind: Curvature) -> list[tuple[int, int]]:
        """The sums to take. That of a predictor with itself holds its score too."""
        return pairs_of(self.free) if kind else [(k, k) for k in self.free]

    def _add_terms(
        self,
        part: Observations,
        at: slice,
        loss: Loss,
        slots: Floats,
        kind: Curvature,
        sums: Floats,
    ) -> None:
        """Do in Python, for a chunk, what the fused pass does for a family that the core knows."""
        design = part.design
        eta = np.empty((*slots.shape[:-1], at.stop - at.start))
        design.multiply(at, slots, eta)
        with np.errstate(invalid="ignore", over="ignore"):  # as in an infeasible trial
            terms = _terms(part, at, loss, eta, kind)
            sums[0] = terms.deviance.sum()
            scores = np.atleast_2d(terms.score.T)
            pairs = self._pairs(kind)
            curvature = as_matrices(terms.curvature)
            for (j, k), out in zip(pairs, sums[1:].reshape(len(pairs), -1), strict=True):
                values = np.ascontiguousarray(scores[j]) if j == k else None
                entry = curvature.entry(j, k) if kind else None
                design.native.accumulate(at.start, at.stop, values, entry, out)


def _terms(
    part: Observations, at: slice, loss: Loss, eta: Floats, kind: Curvature
) -> RowTerms[Floats | RowCurvature]:
    offset = None if part.offset is None else part.offset[at]
    response = part.response.take(at)
    loss = loss.given_response(response)
    return loss.row_terms(response.y, add_offset(eta.T, offset), response.weights, kind)


def _evaluate_parts(
    parts: Parts, part: Observations, loss: Loss, params: Floats, kind: Curvature
) -> Evaluation:
    slots = parts.spread(params)

    def add_chunk(at: slice) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):  # as in an infeasible trial
            terms = _terms(part, at, loss, parts.multiply(at, slots), kind)
            entry = as_matrices(terms.curvature).entry if kind else None
            return np.append(terms.deviance.sum(), parts.sums(at, terms.score.T, entry))

    with np.errstate(invalid="ignore", over="ignore"):
        total = sum_over(add_chunk, parts.chunks)
        score, matrix = parts.unpack(total[1:], bool(kind))
    return Evaluation(float(total[0]), score, DenseInformation(matrix) if kind else None)
