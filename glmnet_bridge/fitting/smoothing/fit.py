"""The whole of an additive model's fit: its unpenalised part, its strengths, then its shapes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, orth

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import Totals
from glmnet_bridge.fitting.boundary import follow_barrier, has_edges, may_be_jammed
from glmnet_bridge.fitting.estimate import Estimate, Smoothing
from glmnet_bridge.fitting.glm import deviance_of
from glmnet_bridge.fitting.objective import Deviance, Penalised
from glmnet_bridge.fitting.separation.drift import limits_of
from glmnet_bridge.fitting.shape import has_free_shape, shape_of
from glmnet_bridge.fitting.smoothing.far_values import refuse_far_values
from glmnet_bridge.fitting.smoothing.strengths import (
    AMPLE,
    EXACT,
    MOST_ROUNDS,
    ROUGH,
    Chooser,
    Chosen,
)
from glmnet_bridge.fitting.smoothing.unpenalised import Unpenalised, fit_unpenalised
from glmnet_bridge.formula.smooths import SmoothTerm
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import Covariance, undefined_covariance
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.constrained import Constrained, project
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Objective, Solution, Status
from glmnet_bridge.solvers.progress import Progress


class _Final(NamedTuple):
    """The coefficients at the chosen strengths, and the rows of the constraints that bind."""

    solution: Solution
    on_boundary: bool
    binding: Floats


def estimate_additive(
    data: Dataset,
    n_columns: int,
    intercept: int | None,
    family: Family,
    control: Control,
    smooths: Sequence[SmoothTerm],
) -> tuple[Estimate, Family]:
    """Do as `estimate_glm` does, for a design that has smooths."""
    diagonals = penalty_diagonals(smooths, n_columns)
    with serial_blas, Progress(control.progress, "iteration") as progress:
        free = np.flatnonzero(~diagonals.any(axis=0))
        base = fit_unpenalised(data, free, n_columns, intercept, family)
        kept, copies = base.estimate.basis.kept, base.estimate.linear.n_sets
        diagonals = block_diag(*[diagonals[:, kept]] * copies)
        rows = block_diag(*[_constraints(smooths, base.estimate)[:, kept]] * copies)
        precision = AMPLE if base.is_large else EXACT
        nuisance = has_free_shape(family), base.estimate.on_boundary
        chooser = Chooser(
            base.data, base.sample, diagonals, base.ridge, *nuisance, precision, control.limit
        )
        chosen, final = _solve(base, chooser, rows, replace(control, progress=False), progress)
        if chooser.free_shape and len(final.binding):
            chosen, final = _with_own_shape(base, chooser, chosen, rows, control, final)
        estimate = _estimate(base, chooser, chosen, final)
        if estimate.separation is not None:
            estimate = replace(estimate, deviance=data.total(deviance_of, chosen.family, estimate))
    refuse_far_values(smooths, estimate.status, control)
    _refuse_exact_curves(smooths, chosen.family, estimate)
    return estimate, chosen.family


def _refuse_exact_curves(smooths: Sequence[SmoothTerm], family: Family, estimate: Estimate) -> None:
    """Curves that separate the rows lose their penalty, and leave no information to invert."""
    assert estimate.smoothing is not None
    is_singular = math.isnan(estimate.smoothing.extra_df) and not estimate.on_boundary
    if is_singular and family.separation_kind:
        names = ", ".join(term.call.name for term in smooths)
        raise DataError(
            f"Separation: {names} and the other terms fit rows exactly, so there are no finite "
            "estimates. Use fewer terms, or ns(x, df) with firth=True."
        )


def penalty_diagonals(smooths: Sequence[SmoothTerm], n_columns: int) -> Floats:
    """Return a row for the roughness of each curve in each of its variables."""
    found = [np.empty((0, n_columns))]
    for term in smooths:
        roughness = term.smooth.basis.roughness
        for columns in term.curves.values():
            found.append(np.zeros((len(roughness), n_columns)))
            found[-1][:, columns] = roughness
    diagonals = np.vstack(found)
    return diagonals[diagonals.any(axis=1)]


def _constraints(smooths: Sequence[SmoothTerm], base: Estimate) -> Floats:
    basis, found = base.basis, [np.empty((0, base.basis.n_columns))]
    lost = np.r_[basis.aliased, base.separated % basis.n_columns]
    for term in (each for each in smooths if each.call.shapes):
        if np.isin(term.positions, lost).any():
            raise DataError(
                f"{term.call.name} cannot be held to a shape, since its slope is aliased with "
                "another term or has no finite estimate. Remove that term, or shape=."
            )
        rows = term.constraints()
        for columns in term.curves.values():
            found.append(np.zeros((len(rows), basis.n_columns)))
            found[-1][:, columns] = rows
    rows = np.vstack(found)
    working = np.zeros(rows.shape)
    working[:, basis.kept] = basis.to_working_rows(rows)
    return working


def _solve(
    base: Unpenalised, chooser: Chooser, rows: Floats, control: Control, progress: Progress
) -> tuple[Chosen, _Final]:
    chosen = Chosen(None, base.estimate.coefs, base.family, shape_error=base.estimate.shape_error)
    if not len(chooser.diagonals):
        chosen = chosen._replace(logs=np.empty(0), history=base.estimate.history)
        return chosen, _final(base, chooser, chosen, rows, control)
    if base.sample is not None:
        chosen = _pilot(base, chooser, chosen, progress)
    chosen = chooser.choose(start := chosen, progress)
    final = _final(base, chooser, chosen, rows, control)
    if final.on_boundary and not chooser.barrier:
        chosen = replace(chooser, barrier=True).choose(start, progress)
        final = _final(base, chooser, chosen, rows, control)
    return chosen, final


def _with_own_shape(
    base: Unpenalised,
    chooser: Chooser,
    chosen: Chosen,
    rows: Floats,
    control: Control,
    final: _Final,
) -> tuple[Chosen, _Final]:
    """Estimate the family's shape again, since constraints have moved the means."""
    for _ in range(MOST_ROUNDS):
        before = shape_of(chosen.family)
        chosen = chooser.with_shape(chosen._replace(params=final.solution.params))
        final = _final(base, chooser, chosen, rows, replace(control, progress=False))
        if math.isclose(before, shape_of(chosen.family), rel_tol=chooser.precision.nuisance):
            return chosen, final
    return chosen._replace(status=Status.MAXITER), final


def _pilot(base: Unpenalised, chooser: Chooser, start: Chosen, progress: Progress) -> Chosen:
    """Choose on the sample, where a strength means what it does on all the rows."""
    assert base.sample is not None
    rough = replace(chooser, data=base.sample, precision=ROUGH).choose(start, progress)
    assert rough.model is not None
    assert rough.logs is not None
    criterion, growth = rough.model.criterion, math.log(base.data.n_rows / base.sample.n_rows)
    logs = np.minimum(rough.logs, criterion.strong + growth)
    grown = criterion._replace(
        weak=criterion.weak + growth,
        strong=criterion.strong + growth,
        least_deviance=criterion.least_deviance * math.exp(growth),
    )
    return rough._replace(logs=logs, model=replace(rough.model, criterion=grown), history=())


def _final(
    base: Unpenalised, chooser: Chooser, chosen: Chosen, rows: Floats, control: Control
) -> _Final:
    assert chosen.logs is not None
    family, totals = chosen.family, base.data.total(Totals.of, chosen.family)
    ridge = Ridge(np.exp(chosen.logs) @ chooser.diagonals + base.ridge)
    deviance = Deviance.linear(base.data, family, totals)
    objective = Penalised(deviance, ridge)
    solution = newton.minimise(objective, chosen.params, control, reuse=base.is_large)
    on_boundary = False
    if has_edges(family) and may_be_jammed(deviance, family, solution):
        solution, on_boundary = follow_barrier(deviance, family, chosen.params, ridge)
    kind = solution.curvature
    if kind != family.information_kind and not (kind and family.is_canonical):
        found = objective.evaluate(solution.params, family.information_kind)
        solution = replace(solution, evaluation=found)
    if (rows @ solution.params >= 0).all():
        return _Final(solution, on_boundary, rows[:0])
    shaped = Constrained(objective, _shaped_start(base, objective, solution, rows), rows, control)
    solution = shaped.descend()
    on_boundary = has_edges(family) and may_be_jammed(deviance, family, solution)
    return _Final(solution, on_boundary, shaped.binding)


def _shaped_start(base: Unpenalised, objective: Objective, free: Solution, rows: Floats) -> Floats:
    """Return the nearest point of the right shape or, if that is infeasible, flat curves."""
    starts = [np.where(rows.any(axis=0), 0.0, each) for each in (free.params, base.estimate.coefs)]
    if (inverse := free.evaluation.matrix.inverse()) is not None:
        starts.insert(0, project(free.params, inverse, rows)[0])
    for start in starts:
        if math.isfinite(objective.evaluate(start, Curvature.NONE).deviance):
            return start
    raise DataError(
        f"No curves of the shapes asked for were found that keep every mean within the "
        f"{base.family.name} family's range. Choose a link that needs no bounds, such as the log."
    )


def _estimate(base: Unpenalised, chooser: Chooser, chosen: Chosen, final: _Final) -> Estimate:
    assert chosen.logs is not None
    solution, penalty = final.solution, np.exp(chosen.logs) @ chooser.diagonals
    found, inverse = solution.evaluation, solution.evaluation.matrix.inverse()
    status = chosen.status if solution.converged and not final.on_boundary else solution.status
    if inverse is None and solution.converged and not final.on_boundary:
        status = Status.STALLED
    extra = 0.0 if chosen.model is None else chosen.model.extra_df(chosen.logs)
    smoothing = smoothing_of(penalty, inverse, final.binding, extra)
    limits = None
    if inverse is not None and chosen.family.separation_kind == "by drifting":
        basis = base.estimate.basis
        limits = limits_of(base.data, basis, solution.params, inverse, base.drift_ridge)
    if inverse is None or final.on_boundary:
        inverse = undefined_covariance(len(penalty))
    return replace(
        base.estimate,
        linear=replace(base.estimate.linear, params=solution.params),
        inverse_information=inverse,
        deviance=(found.unpenalised or found).deviance,
        status=status,
        history=chosen.history,
        on_boundary=final.on_boundary,
        shape_error=chosen.shape_error,
        smoothing=smoothing,
        limits=limits,
    )


def smoothing_of(
    penalty: Floats, inverse: Covariance | None, binding: Floats, extra: float
) -> Smoothing:
    if inverse is None:
        return Smoothing(penalty, penalty * np.nan, penalty * np.nan, math.nan)
    at, shrinkage = np.flatnonzero(penalty), inverse.diagonal() * penalty
    twice = np.zeros(len(penalty))
    twice[at] = penalty[at] * (inverse.block(at) ** 2 @ penalty[at])
    extra = min(extra, float(shrinkage.sum() - twice.sum()))
    if len(binding):  # what a binding constraint fixes is not estimated either
        rows = orth(binding.T)
        pulled = inverse.times(rows)
        fixed = pulled @ np.linalg.pinv(rows.T @ pulled, rcond=1e-15, hermitian=True)
        shrinkage = shrinkage + (fixed * (rows - penalty[:, None] * pulled)).sum(axis=1)
    return Smoothing(penalty, shrinkage, twice, extra)
