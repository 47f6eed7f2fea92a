"""A path's mean deviance in the coordinates of a working set, with its score and curvature.

With Z the standardised columns, η = Z β + offset, and weights that sum to 1, the likelihood gives
the deviance D(η), the rows' scores r = -½ ∂D/∂η (here `residuals`) and their curvature W. Then

    score = Zᵀ r,    D(β + δ) ≈ D(β) - 2 δᵀ score + δᵀ Zᵀ W Z δ.

Proximal Newton minimises this quadratic model plus the penalty. A *coordinate* is one column's
coefficient in one linear predictor (an *output*). Rows are *dependent* if the deviance is not a sum
over them, as with matched sets. Then the likelihood has no `row_loss`, and W is not diagonal.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Mask
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.fitting.path.columns import Columns, Selection
from glmnet_bridge.fitting.path.dual import DualQuadratic, RidgeKernel
from glmnet_bridge.likelihoods.base import Curvature, Likelihood, Loss, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature, as_matrices, block_matrix
from glmnet_bridge.likelihoods.independent import IndependentRows
from glmnet_bridge.linalg.covariance import require_dense
from glmnet_bridge.linalg.observations import Response, add_offset
from glmnet_bridge.linalg.threads import parallel_map, sum_of_trial
from glmnet_bridge.penalties import ElasticNet, GroupLasso, Penalty
from glmnet_bridge.solvers.coordinate import GramQuadratic, GroupQuadratic, Quadratic, RowQuadratic
from glmnet_bridge.solvers.objective import Evaluation

# A Gram matrix may have twice as many coordinates as there are rows, within these two limits.
_SMALL_GRAM = 256
_LARGEST_GRAM = 3000


@dataclass(frozen=True, eq=False)
class PathRows:
    """A response with weights that sum to 1, and the `family` that gives its deviance.

    A `barrier` replaces that deviance by one with a log barrier at the limits of η (see `edges`).
    Rows held out of a fit have no weight. Arrays over rows have a row for each linear predictor.
    """

    response: Response
    offset: Floats | None
    family: Family
    barrier: Loss | None = None

    @cached_property
    def likelihood(self) -> Likelihood:
        return (
            self.family.joint_likelihood if self.barrier is None else IndependentRows(self.barrier)
        )

    @property
    def y(self) -> Array:
        return self.response.y

    @property
    def weights(self) -> Floats:
        assert self.response.weights is not None
        return self.response.weights

    @property
    def n_outputs(self) -> int:
        return len(self.family.predictors)

    def linear_predictor(self, selection: Selection, at: slice, spread: Floats) -> Floats:
        """Return η on the rows `at`, with a row for each output."""
        return self._with_offset(at, selection.combine(at, spread))

    def _with_offset(self, at: slice, eta: Floats) -> Floats:
        if self.offset is not None:
            for output, offset in enumerate(np.atleast_2d(self.offset[at].T)):
                eta[..., output, :] += offset
        return eta

    def deviances(self, at: slice, etas: Floats) -> Floats:
        """Return each fit's deviance on the rows `at`, from Z β by fit, output and row."""
        etas = self._with_offset(at, etas)
        if self.likelihood.row_loss is None:
            return np.array([self.terms(at, eta, Curvature.NONE).deviance.sum() for eta in etas])
        # Independent rows can be repeated, so that one evaluation serves all the fits.
        n_fits = len(etas)
        response = self.response.take(np.tile(np.arange(at.start, at.stop), n_fits))
        eta = etas.transpose(1, 0, 2).reshape(self.n_outputs, -1)
        terms = PathRows(response, None, self.family).terms(slice(None), eta, Curvature.NONE)
        return terms.deviance.reshape(n_fits, -1).sum(axis=1)

    def terms(self, at: slice, eta: Floats, kind: Curvature) -> RowTerms[Floats | RowCurvature]:
        """Return each row's deviance, score and curvature: for dependent rows, W's diagonal."""
        columns = eta[0] if len(eta) == 1 else eta.T
        loss = self.likelihood.row_loss
        if loss is not None:
            loss = loss.given_response(self.response.take(at))
            return loss.row_terms(self.y[at], columns, self.weights[at], kind)
        deviance, score, curvature = self.likelihood.evaluate(columns, self.response.take(at), kind)
        if not kind:
            return RowTerms(deviance, score, score[:0])
        by_row = curvature.by_row()
        return RowTerms(deviance, score, by_row.entry(0, 0) if len(eta) == 1 else by_row)

    def curvature(self, eta: Floats) -> RowCurvature:
        """Return W for the quadratic model, which is never negative."""
        expected = as_matrices(self.terms(slice(None), eta, Curvature.EXPECTED).curvature)
        if self.family.is_canonical or self.n_outputs > 1:
            return expected
        # Newton's curvature converges faster than Fisher's, but must be kept above zero.
        observed = as_matrices(self.terms(slice(None), eta, Curvature.OBSERVED).curvature)
        fisher = expected.entry(0, 0)
        floor = 0.01 * np.minimum(fisher, np.median(fisher[self.weights > 0]))
        return as_matrices(np.maximum(observed.entry(0, 0), floor))

    def starts(self) -> list[Floats]:
        """Return intercepts to start from, of which the first that is feasible will do."""
        sums = self.family.given_response(self.response).response_sums(self.y, self.weights)
        level = self.family.starting_eta(Totals(len(self.y), 1.0, sums))
        if self.offset is None:
            return [level]
        offsets = add_offset(np.zeros((len(self.weights), len(level))), self.offset)
        used = offsets[self.weights > 0]
        shifts = self.weights @ offsets, used.max(axis=0), used.min(axis=0)
        return [level - shift for shift in shifts]


@dataclass(slots=True, eq=False, kw_only=True)
class PathEvaluation(Evaluation):
    """An evaluation with what screening needs: Zᵀ r for whole columns, and r itself.

    `total_curvature` is the sum of W, by which an old Gram matrix is rescaled.
    """

    column_scores: Floats
    residuals: Floats
    total_curvature: float


class WorkingSet:
    """The deviance in the coordinates that are `chosen`, in order of output and then of column.

    Attributes
    ----------
    selection : Selection
        The columns that have a chosen coordinate in any output.
    outputs, places, positions : array of int
        For each coordinate, its output, and its column's number in `selection` and in the design.
    """

    def __init__(
        self, columns: Columns, rows: PathRows, chosen: Mask, unit_penalty: ElasticNet
    ) -> None:
        self.rows = rows
        self.chosen = chosen
        self.unit_penalty = unit_penalty.among(chosen)
        self.selection = columns.select(np.flatnonzero(chosen.any(axis=0)))
        self.outputs, self.places = np.nonzero(chosen[:, self.selection.positions])
        self.positions = self.selection.positions[self.places]
        self._columns = columns
        self._chunks = rows.likelihood.chunks(rows.response, self.selection.chunks)
        self._kernel: RidgeKernel | None = None

    def in_full(self, params: Floats) -> Floats:
        """Return the coefficients of all outputs and columns, with zeros outside the set."""
        coefs = np.zeros(self.chosen.shape)
        coefs[self.outputs, self.positions] = params
        return coefs

    def linear_predictor(self, params: Floats) -> Floats:
        parts = partial(self.rows.linear_predictor, self.selection, spread=self._spread(params))
        return np.hstack(list(parallel_map(parts, self.selection.chunks)))

    def evaluate(self, params: Floats, curvature: Curvature = Curvature.NONE) -> PathEvaluation:
        """Return the deviance and the scores. The curvature comes from `quadratic` instead."""
        selection = self.selection
        rows = self.rows
        residuals = np.empty((rows.n_outputs, len(rows.y)))
        loss = rows.likelihood.row_loss
        compiled = None if loss is None else loss.compiled
        if compiled is not None and selection.suits_fused_pass:
            return self._by_fused_pass(compiled, params, residuals)
        spread = self._spread(params)
        # One predictor's curvature is nearly free, and its total rescales a reused Gram matrix.
        kind = Curvature.EXPECTED if rows.n_outputs == 1 else Curvature.NONE

        def evaluate_chunk(at: slice) -> tuple[float, Floats, float]:
            terms = rows.terms(at, rows.linear_predictor(selection, at, spread), kind)
            scores = np.ascontiguousarray(np.atleast_2d(terms.score.T))
            residuals[:, at] = scores
            with np.errstate(over="ignore", invalid="ignore"):  # at an infeasible trial
                total = terms.curvature.sum() if isinstance(terms.curvature, np.ndarray) else 1.0
            return terms.deviance.sum(), selection.correlate(at, scores), total

        map_chunks = parallel_map if len(self._chunks) > 1 else map
        deviances, sums, curvatures = zip(*map_chunks(evaluate_chunk, self._chunks), strict=True)
        deviance = sum(deviances)
        if not math.isfinite(deviance):
            return self.evaluation(math.inf, 0 * self._by_column(params), residuals, math.nan)
        scores = selection.gather(sum(sums[1:], sums[0]))
        return self.evaluation(deviance, scores, residuals, sum(curvatures))

    def _by_fused_pass(
        self, compiled: native.Likelihood, params: Floats, residuals: Floats
    ) -> PathEvaluation:
        """Evaluate by the core's fused pass, which reads each value of a column only once."""
        design = self.selection.narrowed
        rows = self.rows
        slot_coefs = design.spread(self.selection.unscaled(params))

        def sum_chunk(at: slice) -> Floats:
            """Return the total curvature, the deviance, and then each slot's score."""
            sums = np.zeros(2 + len(slot_coefs))
            sums[0] = compiled.fused_pass(
                Curvature.NONE,
                design.native,
                at.start,
                at.stop,
                rows.y,
                rows.weights,
                rows.offset,
                slot_coefs,
                sums[1:],
                residuals[0, at],
            )
            return sums

        totals = sum_of_trial(sum_chunk, design.chunks)
        total_curvature, deviance = totals[:2]
        if not math.isfinite(deviance):
            return self.evaluation(math.inf, 0 * params[None], residuals, math.nan)
        scores = self.selection.standardised(design.unpack_vector(totals[2:]))
        return self.evaluation(deviance, scores[None], residuals, total_curvature)

    def evaluation(
        self, deviance: float, scores: Floats, residuals: Floats, total_curvature: float
    ) -> PathEvaluation:
        """Return the evaluation in this set's coordinates, from the scores of its whole columns."""
        coordinate_scores = scores[self.outputs, self.places]
        return PathEvaluation(
            deviance,
            coordinate_scores,
            column_scores=scores,
            residuals=residuals,
            total_curvature=total_curvature,
        )

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def growth(self, before: Evaluation, after: Evaluation) -> float:
        """Return the factor by which the total curvature grew, or 1 if it is too far off to use."""
        assert isinstance(before, PathEvaluation)
        assert isinstance(after, PathEvaluation)
        growth = after.total_curvature / (before.total_curvature or math.inf)
        return growth if 0.5 < growth < 2 else 1.0

    @property
    def suits_gram(self) -> bool:
        return len(self.places) <= min(max(2 * len(self.rows.y), _SMALL_GRAM), _LARGEST_GRAM)

    def quadratic(self, params: Floats, penalty: Penalty) -> Quadratic:
        """Return the quadratic model in its cheapest form.

        That is ZᵀWZ for few coordinates, an n × n kernel for a ridge on few rows, and otherwise no
        matrix at all: coordinate descent then updates the residuals, as in glmnet's naive method.
        """
        selection = self.selection
        places = self.places
        if not len(places):
            return GramQuadratic(np.zeros((0, 0)))
        eta = self.linear_predictor(params)
        suits_gram = self.suits_gram
        if isinstance(penalty, GroupLasso) and (suits_gram or not self._suits_dual(penalty)):
            require_dense(len(places), "Use larger lambdas, or a larger l1_ratio.")
            return GroupQuadratic(self._gram(eta), penalty.groups)
        if suits_gram:
            return GramQuadratic(self._gram(eta))
        # For dependent rows this is a cruder model of the deviance, as the line search allows.
        curvature = self.rows.curvature(eta)
        if self._suits_dual(penalty):
            self._kernel = self._kernel or RidgeKernel(
                self._columns, selection, self.unit_penalty.l2
            )
            return DualQuadratic(self._kernel, curvature.entry(0, 0))
        # Each row's W is diag(c) - c sᵀ. The `shares` s are None where it is taken as diagonal.
        row_curvature, shares = curvature.for_coordinates()
        return RowQuadratic(
            dense=selection.native,
            sparse=selection.sparse,
            columns=selection.dense_first_index[places],
            outputs=self.outputs,
            scales=selection.scales[places],
            curvature=row_curvature,
            shares=shares,
        )

    def _gram(self, eta: Floats) -> Floats:
        """Return Zᵀ W Z over the set's coordinates, with a block for each pair of outputs."""
        if self.rows.likelihood.row_loss is None:
            return self._gram_of_dependent_rows(eta)
        curvature = self.rows.curvature(eta)
        if self.rows.n_outputs == 1:
            return self.selection.gram(curvature.entry(0, 0))

        def block(j: int, k: int) -> Floats:
            down = self.places[self.outputs == j]
            across = self.places[self.outputs == k]
            # A predictor with only its intercept needs column sums, not a whole Gram matrix.
            if self.selection.positions[across].tolist() == [self._columns.intercept]:
                return self.selection.products(curvature.entry(j, k)[None]).T[down]
            return self.selection.gram(curvature.entry(j, k))[np.ix_(down, across)]

        return np.ascontiguousarray(block_matrix(np.unique(self.outputs).tolist(), block))

    def _gram_of_dependent_rows(self, eta: Floats) -> Floats:
        columns = eta[0] if len(eta) == 1 else eta.T
        joint = self.rows.likelihood.evaluate(columns, self.rows.response).curvature
        gram = joint.gram(self.selection.narrowed).dense()
        if len(eta) == 1:
            return self.selection.scaled(gram)
        by_pair = gram.reshape(len(eta), -1, len(eta), len(gram) // len(eta))

        def block(j: int, k: int) -> Floats:
            scaled = self.selection.scaled(by_pair[j, :, k].copy())
            return scaled[np.ix_(self.places[self.outputs == j], self.places[self.outputs == k])]

        return np.ascontiguousarray(block_matrix(np.unique(self.outputs).tolist(), block))

    def _suits_dual(self, penalty: Penalty) -> bool:
        """Return whether the problem is a plain ridge, with few enough rows for `dual.py`."""
        l1, l2, lower, upper = penalty.proximal_terms()
        is_ridge = not l1.any() and np.isinf(lower).all() and np.isinf(upper).all()
        is_small = len(self.rows.y) <= _LARGEST_GRAM and np.sum(l2 == 0) < _SMALL_GRAM
        return bool(is_ridge and is_small and self.rows.n_outputs == 1)

    def _by_column(self, params: Floats) -> Floats:
        """Return the coefficients as a table of outputs by selected columns."""
        coefs = np.zeros((len(self.chosen), len(self.selection.positions)))
        coefs[self.outputs, self.places] = params
        return coefs

    def _spread(self, params: Floats) -> Floats:
        return self.selection.spread(self._by_column(params))
