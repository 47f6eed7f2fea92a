"""The whole of an ensemble's fit: race the candidates on a few folds, finish the rest, blend."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import Totals
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.ensemble.folds import Fitted, FoldFitter
from glmnet_bridge.fitting.ensemble.jackknife import with_corrections
from glmnet_bridge.fitting.ensemble.stacking import Judge, blended
from glmnet_bridge.fitting.folds import Folds
from glmnet_bridge.fitting.glm import deviance_of, estimate_glm
from glmnet_bridge.fitting.network.baseline import fit_baseline
from glmnet_bridge.fitting.network.descent import History
from glmnet_bridge.fitting.network.tuning import CLEAR_ERRORS, Candidate
from glmnet_bridge.fitting.null import intercept_only
from glmnet_bridge.fitting.shape import has_free_shape, shape_likelihood, with_first_shape
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import parallel_map, serial_blas
from glmnet_bridge.predictors.blend import KINDS, Blend
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.predictors.network import EncodedNetwork, Network
from glmnet_bridge.solvers.objective import Status
from glmnet_bridge.solvers.progress import Progress

FEWEST_OBSERVATIONS = 30
_MANY_ROWS = 200_000
_SPARSITIES = (0.0, 0.55, 1.0)
_ROWS_TO_JUDGE_BY, _MOST_FOLDS_RACED = 1_000, 3
_PLAIN_GAIN = 0.1  # a share of the deviance that needs no test
_WEIGHT_TO_GO_ON = 0.25  # the small network's, in the folds raced


@dataclass(frozen=True, eq=False)
class EnsembleEstimate:
    """What the fit found, as plain data.

    Attributes
    ----------
    candidates : tuple of Candidate
        The held-out deviance of the GLM, of each network that was fitted to all the folds, and of
        their best blend. A strength is the encoded networks' sparsity.
    effective_df : float
        Half of the deviance, in dispersions, by which the training rows flatter the fit.
    history
        That of the first encoded network.
    """

    predictor: Blend
    candidates: tuple[Candidate, ...]
    effective_df: float
    deviance: float
    glm_deviance: float
    aliased: Indices
    alias_probe: Floats | None
    status: Status
    history: History
    method = "adam"


def estimate_ensemble(
    rows: Observations, spec: DesignSpec, given: Family, seed: int, show: bool | None
) -> tuple[EnsembleEstimate, Family]:
    """Train silently. Return the estimate, and the family with any shape filled in."""
    with serial_blas, Progress(show, "network") as progress:
        inner = _without_edges(given, rows)
        glm = fit_baseline(rows, spec, inner)
        glm.require_something_to_learn(spec)
        fitter = FoldFitter(rows, spec, glm, folds := _folds(rows, seed), progress)
        try:
            sparsity, kinds = _race(fitter, glm.family)
        finally:
            fitter.trainer.cancelled.set()
        weights, candidates, etas = _stack(Judge(fitter.held_out, glm.family), kinds, sparsity)
        family = _with_shape(fitter.held_out, etas, inner) if has_free_shape(given) else glm.family
        blend, deviance = _balanced(rows, family, _blend(kinds, weights, family))
        blend = with_corrections(blend, rows, family, fitter.glm, folds)
        held_out = Judge(fitter.held_out, family).deviance(etas)
        df = _effective_df(Totals.of(rows, family).nobs, deviance, held_out, family, glm.basis)
        if inner is not given:
            blend = replace(blend, links=(inner.link.name, given.link.name))
            family = family._with_link(given.link)
        if family != glm.family:
            glm = fit_baseline(rows, spec, family)
    aliasing = glm.basis.aliased, glm.alias_probe
    facts = candidates, df, deviance, glm.deviance, *aliasing, *_outcome(kinds[2])
    return EnsembleEstimate(blend, *facts), family


def _outcome(encoded: list[Fitted]) -> tuple[Status, History]:
    """A member that diverges keeps its best epoch, so has failed only if it had none."""
    solutions = [each.solution for each in encoded if each.solution is not None]
    failed = any(each.status is Status.DIVERGED and not each.best_epoch for each in solutions)
    return Status.STALLED if failed else Status.CONVERGED, solutions[0].history


def _without_edges(family: Family, rows: Observations) -> Family:
    """Take a link under which every linear predictor is feasible, so that no step can go wrong."""
    if not has_edges(family):
        return family
    link = "logit" if family._mean_range[1] == 1 else "log"
    if rows.offset is not None:
        raise DataError(
            f"With an offset or exposure, hidden='auto' cannot keep the {family.link.name} link's "
            f"means valid. Pass link={link!r}, or give the hidden units, as in hidden=8."
        )
    return family._with_link(link)


def _folds(rows: Observations, seed: int) -> Folds:
    if (nobs := rows.frequencies_or_ones().sum()) < FEWEST_OBSERVATIONS:
        raise DataError(
            f"hidden='auto' chooses on held-out rows, so needs at least {FEWEST_OBSERVATIONS} "
            f"observations; there are {nobs:g}. Fit the GLM, or pass hidden=2 and a penalty."
        )
    if rows.cluster is not None and not np.ptp(rows.cluster):
        raise DataError("cluster= has only one value, and the folds need at least two.")
    if rows.sets is not None and (n_sets := len(np.unique(rows.sets))) < FEWEST_OBSERVATIONS:
        raise DataError(
            f"hidden='auto' chooses on held-out sets, so needs at least {FEWEST_OBSERVATIONS} that "
            f"hold both outcomes; there are {n_sets}. Leave hidden= out."
        )
    if rows.other_clusters is not None:
        raise ValueError(
            "hidden='auto' takes its errors from folds, which can keep only one clustering whole. "
            "Pass one column as cluster=, or give the hidden units, as in hidden=8."
        )
    return Folds.over(rows, 6 if rows.n_rows < _MANY_ROWS else 5, seed).within_strata(rows)


def _run(jobs: list[Callable[[], Fitted]]) -> list[Fitted]:
    return list(parallel_map(lambda job: job(), jobs))


def _race(fitter: FoldFitter, family: Family) -> tuple[float, list[list[Fitted]]]:
    """Return the best sparsity, and each kind's fits on every fold: none, if it dropped out."""
    sizes = np.cumsum([each.frequencies_or_ones().sum() for each in fitter.held_out])
    n_raced = min(int(np.sum(sizes < _ROWS_TO_JUDGE_BY)) + 1, _MOST_FOLDS_RACED, len(sizes))
    entrants: list[Callable[[int], Fitted]] = [
        partial(fitter.encoded, sparsity=each) for each in _SPARSITIES
    ]
    entrants += [fitter.small] * fitter.affords_small
    fits = _run([partial(each, k) for each in entrants for k in range(n_raced)])
    by_entrant = [fits[at : at + n_raced] for at in range(0, len(fits), n_raced)]
    judge, etas = Judge(fitter.held_out[:n_raced], family), list(map(_held_out, by_entrant))
    best = int(np.argmin([judge.deviance(each) for each in etas[: len(_SPARSITIES)]]))
    going_on = [best]
    if fitter.affords_small:
        trio = _held_out(fitter.glms[:n_raced]), etas[-1], etas[best]
        going_on += [-1] * bool(judge.best_weights(trio)[1] >= _WEIGHT_TO_GO_ON)
    rest = range(n_raced, len(sizes))
    later = iter(_run([partial(entrants[at], k) for at in going_on for k in rest]))
    encoded, *small = (by_entrant[at] + [next(later) for _ in rest] for at in going_on)
    return _SPARSITIES[best], [fitter.glms, small[0] if small else [], encoded]


def _held_out(fits: list[Fitted]) -> list[Floats]:
    return [each.held_out for each in fits]


def _stack(
    judge: Judge, kinds: list[list[Fitted]], sparsity: float
) -> tuple[Floats, tuple[Candidate, ...], list[Floats]]:
    """Return each kind's weight, how all did, and the held-out linear predictors of the choice."""
    etas = {name: _held_out(fits) for name, fits in zip(KINDS, kinds, strict=True) if fits}
    weights, glm = np.zeros(len(KINDS)), etas[KINDS[0]]
    weights[[name in etas for name in KINDS]] = found = judge.best_weights(list(etas.values()))
    etas["blend"] = blended(list(etas.values()), found)
    candidates = tuple(
        Candidate(
            name,
            sparsity if name == KINDS[2] else math.nan,
            judge.deviance(each),
            judge.error(each, glm),
        )
        for name, each in etas.items()
    )
    first, last = candidates[0], candidates[-1]
    # One row that the GLM gets wildly wrong makes the error as large as the gain.
    needed = min(_PLAIN_GAIN * abs(last.deviance), CLEAR_ERRORS * last.std_error)
    # Each fold chose when to stop on these same rows, which is worth about a parameter.
    dispersion = last.deviance if judge.family.estimates_scale else 1.0
    needed = max(needed, 2 * len(judge.folds) * dispersion / judge.nobs)
    if first.deviance - last.deviance > needed:
        return weights, candidates, etas["blend"]
    return np.eye(len(KINDS))[0], candidates, glm


def _blend(kinds: list[list[Fitted]], weights: Floats, family: Family) -> Blend:
    glms, small, encoded = (tuple(each.predictor for each in fits) for fits in kinds)
    return Blend(
        cast(tuple[LinearPredictor, ...], glms),
        cast(tuple[Network, ...], small if weights[1] else ()),
        cast(tuple[EncodedNetwork, ...], encoded if weights[2] else encoded[:1]),
        weights,
        np.zeros(len(family.predictors)),
        np.empty((len(glms), 0)),
    )


def _balanced(rows: Observations, family: Family, blend: Blend) -> tuple[Blend, float]:
    """Solve for the intercept, so that under a canonical link the totals match."""
    if family.joint_likelihood.is_relative:
        return blend, deviance_of(rows, family, blend)
    beside = intercept_only(replace(rows, offset=blend.linear_predictor(rows.design, rows.offset)))
    found, _ = estimate_glm(beside, 1, 0, family, start_params=np.zeros(len(family._free)))
    return replace(blend, shift=found.linear.table(found.coefs).ravel()), found.deviance


def _with_shape(folds: list[ScaledRows], etas: list[Floats], family: Family) -> Family:
    """Estimate the shape about held-out predictions: the GLM's took what it missed for noise."""
    y = np.concatenate([each.y for each in folds])
    weights = np.concatenate([each.weights_or_ones() for each in folds])
    counts = np.concatenate([each.frequencies_or_ones() for each in folds])
    design = Design.from_array(np.ones((len(y), 1)))
    pooled = Observations(design, y, weights, np.concatenate(etas), frequencies=counts)
    return shape_likelihood(pooled, family).maximise(np.zeros(1), with_first_shape(family))[0]


def _effective_df(
    nobs: float, deviance: float, held_out: float, family: Family, glm: Basis
) -> float:
    n_sets = 1 if family.has_own_columns else len(family._free)
    dispersion = math.sqrt(held_out * deviance / nobs) if family.estimates_scale else 1.0
    optimism = (nobs * held_out - deviance) / (2 * dispersion) if dispersion else 0.0
    return float(max(min(optimism, nobs / 2), len(glm.kept) * n_sets))
