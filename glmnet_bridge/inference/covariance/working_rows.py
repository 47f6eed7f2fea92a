"""The rows of a fit as those of a linear model, which is what the fit is near its optimum.

With X the working columns, u the score in the linear predictors η and W their curvature, some rows
have the score Xᵀu and the information XᵀWX. A row has K free linear predictors. So X has K rows for
each, and arrays here have the shape (rows, K) or (rows, K, columns). An ordinal model has K = 2,
however many its classes: see `interval_rows.py`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.inference.covariance.robust import Scores
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature
from glmnet_bridge.likelihoods.curvature import pairs_of
from glmnet_bridge.likelihoods.thresholds import Intervals
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import row_chunks

ENTRIES_AT_ONCE = 2**21


class Columns(NamedTuple):
    """Some columns X, and WX. The information on their coefficients is the product of the two."""

    plain: Floats
    weighted: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class WorkingRows(Observations):
    """Rows whose design is X, with factors still coded, and whose offset is the fitted η.

    `scores` is u, and `kind` says which curvature W is. If there are `log_gaps`, the offset is only
    the first linear predictor of an ordinal model, and u and W are in each row's a and w.
    """

    scores: Floats
    family: Family
    kind: Curvature
    log_gaps: Floats | None = None

    @classmethod
    def at_fit(
        cls, part: Observations, family: Family, estimate: Estimate, kind: Curvature
    ) -> "WorkingRows":
        eta = estimate.linear_predictor(part.design, part.offset)
        return cls.of(replace(part.rebased(estimate.basis), offset=eta), family, kind)

    @classmethod
    def of(cls, part: Observations, family: Family, kind: Curvature) -> "WorkingRows":
        """Take rows that have the working columns, and the fitted η as their offset, already."""
        eta = part.offset
        assert eta is not None
        if eta.ndim == 1 and part.sets is None and (is_separated := np.isinf(eta)).any():
            # Such a row is fitted exactly, so it has no weight, and any valid η will do for it.
            stand_in = eta[np.argmin(is_separated)] if not is_separated.all() else 0.0
            eta = np.where(is_separated, stand_in, eta)
            part = replace(part, offset=eta, weights=part.weights_or_ones() * ~is_separated)
        scores = family.joint_likelihood.unit_scores(eta, part.response).scores
        scores = scores[:, None] if scores.ndim == 1 else scores[:, family.free_predictors]
        return cls(**row_fields(part), scores=scores, family=family, kind=kind)

    def take(self, positions: Indices) -> Self:
        return replace(super().take(positions), scores=self.scores[positions])

    @property
    def n_coefs(self) -> int:
        n_sets = self.scores.shape[1] if self.design.owners is None else 1
        return n_sets * self.design.n_columns

    @cached_property
    def curvature(self) -> JointCurvature:
        assert self.offset is not None
        eta = self.offset if self.log_gaps is None else np.concatenate([self.offset, self.log_gaps])
        return self.family.joint_likelihood.evaluate(eta, self.response, self.kind).curvature

    def own_weights(self) -> Floats:
        """Return the diagonal of W."""
        entry = self.curvature.by_row().entry
        return np.column_stack([entry(k, k) for k in self.family.free_predictors])

    def along(self, directions: Floats) -> Floats:
        """Return X times each column of `directions`."""
        design = self.design
        n_free = self.scores.shape[1]
        if design.owners is None:
            by_predictor = np.split(directions, n_free)
        else:
            owners = design.working_owners[:, None]
            by_predictor = [directions * (owners == k) for k in range(n_free)]
        return np.stack([design.matvec(of_predictor.T) for of_predictor in by_predictor], axis=1)

    def weigh(self, columns: Floats) -> Floats:
        """Return W times some columns."""
        if isinstance(self.curvature, Intervals):
            return self.curvature.in_ends @ columns
        if len(self.family.predictors) == 1:
            return self.curvature.times(columns[:, 0])[:, None]
        return self.curvature.times_columns(columns, self.family.free_predictors)

    def pull_back(self, values: Floats) -> Floats:
        """Return Xᵀ times some values of the shape of u."""
        design = self.design
        sums = np.array(
            [
                design.transpose_matvec(np.ascontiguousarray(of_predictor))
                for of_predictor in values.T
            ]
        )
        if design.owners is None:
            return sums.ravel()
        return sums[design.working_owners, np.arange(design.n_columns)]

    def columns(self, directions: Floats) -> Columns:
        plain = self.along(directions)
        return Columns(plain, self.weigh(plain))

    def information(self) -> Floats:
        return self.curvature.gram(self.design).dense()

    def leverages(self, root: Floats) -> Floats:
        """Return each row's share of the trace of RᵀXᵀWXR, where R is `root`."""
        if self.scores.shape[1] == 1 and self.family.joint_likelihood.row_loss is not None:
            return self.design.quadratic_forms(root @ root.T) * self.own_weights()[:, 0]
        return self._leverages_from_columns(root)

    def predictor_covariances(self, root: Floats) -> Floats:
        """Return each row's K by K matrix XRRᵀXᵀ, where R is `root`."""
        n_free = self.scores.shape[1]
        if self.design.owners is not None or not self.design.n_columns:
            by_piece = (piece.along(root) for piece in self.pieces())
            return np.concatenate([columns @ columns.transpose(0, 2, 1) for columns in by_piece])
        # Each class has all the design's columns, which would take far longer to form.
        roots = np.split(root, n_free)
        covariances = np.empty((self.n_rows, n_free, n_free))
        for j, k in pairs_of(range(n_free)):
            block = roots[j] @ roots[k].T
            covariances[:, j, k] = self.design.quadratic_forms((block + block.T) / 2)
            covariances[:, k, j] = covariances[:, j, k]
        return covariances

    def unit_scores(self) -> Scores:
        """Return what the meat of a sandwich is made from."""
        return Scores(self.design, np.ascontiguousarray(self.scores.T))

    def stepped(self, step: Floats) -> Self:
        """Return the rows, with the scores they would have after the coefficients' `step`."""
        return replace(self, scores=self.scores - self.columns(step[:, None]).weighted[:, :, 0])

    def formed(self, loadings: Floats, partners: Floats | None = None) -> "FormedRows":
        """Return rows whose columns are X times `loadings`. See there for the `partners`."""
        of_partners = None if partners is None else self.along(partners)
        return self.with_columns(self.along(loadings), of_partners)

    def with_columns(self, plain: Floats, partners: Floats | None = None) -> "FormedRows":
        return FormedRows(
            **row_fields(replace(self, design=Design(self.n_rows, 0, [], []))),
            scores=self.scores,
            family=self.family,
            kind=self.kind,
            log_gaps=self.log_gaps,
            plain=plain,
            partners=partners,
        )

    def _leverages_from_columns(self, root: Floats) -> Floats:
        pieces = (piece.columns(root) for piece in self.pieces())
        return np.concatenate([np.einsum("ikj,ikj->i", *columns) for columns in pieces])

    def pieces(self, width: int | None = None) -> Iterator[Self]:
        """Cut the rows into runs that are short enough to form their columns, or `width` others."""
        most_rows = ENTRIES_AT_ONCE // max((width or self.n_coefs) * self.scores.shape[1], 1) + 1
        chunks = self.response.whole_sets(row_chunks(self.n_rows, at_most=most_rows))
        for at in chunks:
            yield self if len(chunks) == 1 else self.take(np.arange(at.start, at.stop))


@dataclass(frozen=True, eq=False, kw_only=True)
class FormedRows(WorkingRows):
    """Rows whose columns X are held as an array, since they are not those of a design.

    If they have `partners` X̃, their information is XᵀWX̃. That is a mixed model's, where X̃ is X less
    its prediction by the random effects.
    """

    plain: Floats
    partners: Floats | None

    def take(self, positions: Indices) -> Self:
        partners = None if self.partners is None else self.partners[positions]
        return replace(super().take(positions), plain=self.plain[positions], partners=partners)

    @property
    def n_coefs(self) -> int:
        return self.plain.shape[2]

    def along(self, directions: Floats) -> Floats:
        return np.tensordot(self.plain, directions, 1)

    def pull_back(self, values: Floats) -> Floats:
        return np.tensordot(values, self.plain, 2)

    def columns(self, directions: Floats) -> Columns:
        if self.partners is None:
            return super().columns(directions)
        partners = np.tensordot(self.partners, directions, 1)
        return Columns(self.along(directions), self.weigh(partners))

    def information(self) -> Floats:
        weighted = self.weigh(self.plain if self.partners is None else self.partners)
        products = np.tensordot(self.plain, weighted, ((0, 1), (0, 1)))
        return (products + products.T) / 2

    def leverages(self, root: Floats) -> Floats:
        return self._leverages_from_columns(root)

    def unit_scores(self) -> Scores:
        by_row = np.einsum("ik,ikj->ij", self.scores, self.plain)
        return Scores(Design.from_array(by_row), np.ones((1, self.n_rows)))


def unit_scores(rows: WorkingRows) -> Scores:
    """The scorer that `robust` takes, for rows of either class."""
    return rows.unit_scores()


def row_fields(part: Observations) -> dict[str, Any]:
    """Return what any `Observations` has, by name."""
    return {field.name: getattr(part, field.name) for field in fields(Observations)}
