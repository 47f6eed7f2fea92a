"""The whole of an ensemble's fit, which is what `hidden="auto"` asks for.

1. Split the rows into folds. Each candidate is fitted without a fold, and predicts that fold.
2. Race the networks on the first few folds: the encoded network at each sparsity, and the small
   network. Only the best sparsity, and the small network if it improves the blend, finish the rest.
   A small network that gets no weight on the very first fold drops out there.
3. Stack the kinds of candidate by their held-out linear predictors (`stacking.py`). Keep the GLM
   alone unless the blend clearly beats it.
4. Average the folds' blends, and solve for the intercept on all the rows.
5. Correct the folds so that their spread gives jackknife standard errors (`jackknife.py`).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple, cast

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import Totals
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.ensemble.folds import FoldFit, FoldFitter
from glmnet_bridge.fitting.ensemble.jackknife import with_corrections
from glmnet_bridge.fitting.ensemble.stacking import Judge, blended
from glmnet_bridge.fitting.folds import Folds
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.fitting.held_out import HeldOut
from glmnet_bridge.fitting.network.baseline import fit_baseline
from glmnet_bridge.fitting.network.descent import History
from glmnet_bridge.fitting.network.options import Options
from glmnet_bridge.fitting.network.tuning import CRITICAL_Z, Candidate
from glmnet_bridge.fitting.null import intercept_only
from glmnet_bridge.fitting.shape import has_free_shape, shape_likelihood, with_first_shape
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.monotone import Monotone
from glmnet_bridge.likelihoods.base import Curvature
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
_MANY_ROWS = 200_000  # from which there are five folds, not six
_SPARSITIES = (0.0, 0.55, 1.0)  # strengths of the encoded network's group lasso
_ROWS_TO_JUDGE_BY = 1_000  # held-out observations that are enough to decide the race
_MOST_FOLDS_RACED = 3
_PLAIN_GAIN = 0.1  # a share of the deviance that needs no test
_WEIGHT_TO_GO_ON = 0.25  # the small network's, in the folds raced

#: Trains one candidate without the fold whose number it is given.
_Entrant = Callable[[int], FoldFit]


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
    held_out : HeldOut or None
        Each fold's predictions for the rows that it left out. A file lacks them.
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
    held_out: HeldOut | None = None
    method = "adam"


class _FitsByKind(NamedTuple):
    """Each kind's fit on every fold, in the order of `KINDS`. A kind that dropped out has none."""

    glm: list[FoldFit]
    small: list[FoldFit]
    encoded: list[FoldFit]


def estimate_ensemble(
    rows: Observations, spec: DesignSpec, requested: Family, options: Options
) -> tuple[EnsembleEstimate, Family]:
    """Return the estimate, and the family with any shape parameter estimated. Nothing is warned."""
    with serial_blas, Progress(options.progress, "network") as progress:
        working = _without_edges(requested, rows)
        glm = fit_baseline(rows, spec, working)
        glm.require_something_to_learn(spec)
        folds = _make_folds(rows, options.seed)
        monotone = Monotone.of(spec, working, options.monotone)
        fitter = FoldFitter(rows, spec, glm, folds, progress, monotone)
        try:
            sparsity, fits = _race(fitter, glm.family)
        finally:
            fitter.trainer.cancelled.set()  # after an error or Ctrl-C, other threads must stop

        weights, candidates, etas = _stack(Judge(fitter.held_out, glm.family), fits, sparsity)
        family = glm.family
        if has_free_shape(requested):
            family = _with_shape_parameter(fitter.held_out, etas, working)
        blend = _blend(fits, weights, family)
        unshifted = blend.linear_predictor(rows.design, rows.offset)
        shift, deviance = _solve_intercept(replace(rows, offset=unshifted), family)
        blend = replace(blend, shift=shift)
        blend = with_corrections(blend, unshifted + shift, rows, family, fitter.glm, folds)

        held_out_mean = Judge(fitter.held_out, family).deviance(etas)
        nobs = Totals.of(rows, family).nobs
        effective_df = _effective_df(nobs, deviance, held_out_mean, family, glm.basis)
        if working is not requested:
            etas = [requested.link(working.link.inverse(eta)) for eta in etas]
            blend = replace(blend, links=(working.link.name, requested.link.name))
            family = family.with_link(requested.link)
        if family != glm.family:  # the GLM's deviance must be comparable with the blend's
            glm = fit_baseline(rows, spec, family)

    status, history = _outcome(fits.encoded)
    estimate = EnsembleEstimate(
        predictor=blend,
        candidates=candidates,
        effective_df=effective_df,
        deviance=deviance,
        glm_deviance=glm.deviance,
        aliased=glm.basis.aliased,
        alias_probe=glm.alias_probe,
        status=status,
        history=history,
        held_out=HeldOut.of(fitter.held_out, etas),
    )
    return estimate, family


def _outcome(encoded: list[FoldFit]) -> tuple[Status, History]:
    """Return the status of the encoded networks' training, and the first one's history."""
    solutions = [fit.solution for fit in encoded if fit.solution is not None]
    # A member that diverges keeps its best epoch, so has failed only if it had none.
    failed = any(run.status is Status.DIVERGED and not run.best_epoch for run in solutions)
    status = Status.STALLED if failed else Status.CONVERGED
    return status, solutions[0].history


def _without_edges(family: Family, rows: Observations) -> Family:
    """Return the family with a link that allows every linear predictor, so that no step fails."""
    if not has_edges(family):
        return family
    link = "logit" if family.mean_range[1] == 1 else "log"
    if rows.offset is not None:
        raise DataError(
            f"With an offset or exposure, hidden='auto' cannot keep the {family.link.name} link's "
            f"means valid. Pass link={link!r}, or give the hidden units, as in hidden=8."
        )
    return family.with_link(link)


def _make_folds(rows: Observations, seed: int) -> Folds:
    nobs = rows.frequencies_or_ones().sum()
    if nobs < FEWEST_OBSERVATIONS:
        raise DataError(
            f"hidden='auto' chooses on held-out rows, so needs at least {FEWEST_OBSERVATIONS} "
            f"observations; there are {nobs:g}. Fit the GLM, or pass hidden=2 and a penalty."
        )
    if rows.cluster is not None and not np.ptp(rows.cluster):
        raise DataError("cluster= has only one value, and the folds need at least two.")
    n_sets = None if rows.sets is None else len(np.unique(rows.sets))
    if n_sets is not None and n_sets < FEWEST_OBSERVATIONS:
        raise DataError(
            f"hidden='auto' chooses on held-out sets, so needs at least {FEWEST_OBSERVATIONS} that "
            f"hold both outcomes; there are {n_sets}. Leave hidden= out."
        )
    return Folds.over(rows, 6 if rows.n_rows < _MANY_ROWS else 5, seed).within_strata(rows)


def _fit_in_parallel(*heats: tuple[_Entrant, range]) -> list[list[FoldFit]]:
    """Return each entrant's fits on the folds that are given with it."""
    jobs = [partial(entrant, fold) for entrant, folds in heats for fold in folds]
    fits = iter(list(parallel_map(lambda job: job(), jobs)))
    return [list(islice(fits, len(folds))) for _, folds in heats]


def _race(fitter: FoldFitter, family: Family) -> tuple[float, _FitsByKind]:
    """Return the best sparsity, and the fits on every fold of the kinds that stay in."""
    n_folds = len(fitter.held_out)
    cumulative_nobs = np.cumsum([rows.frequencies_or_ones().sum() for rows in fitter.held_out])
    n_needed = int(np.sum(cumulative_nobs < _ROWS_TO_JUDGE_BY)) + 1
    n_raced = min(n_needed, _MOST_FOLDS_RACED, n_folds)
    judge = Judge(fitter.held_out[:n_raced], family)

    entrants = [partial(fitter.encoded, sparsity=value) for value in _SPARSITIES]
    small, *early = _fit_in_parallel(
        (fitter.small, range(1 if fitter.affords_small else 0)),
        *((entrant, range(n_raced)) for entrant in entrants),
    )
    best = int(np.argmin([judge.deviance(_held_out_etas(fits)) for fits in early]))
    rivals = [_held_out_etas(fitter.glms[:n_raced]), _held_out_etas(early[best])]

    # With many columns, the small network costs more on one fold than all the encoded ones do.
    small_goes_on = bool(small) and _has_weight_on_first_fold(judge, small[0].held_out, rivals)
    more_small, late = _fit_in_parallel(
        (fitter.small, range(1, n_raced) if small_goes_on else range(0)),
        (entrants[best], range(n_raced, n_folds)),
    )
    small += more_small
    if small_goes_on and _earns_its_place(judge, _held_out_etas(small), rivals):
        small += parallel_map(fitter.small, range(n_raced, n_folds))
    else:
        small = []
    return _SPARSITIES[best], _FitsByKind(fitter.glms, small, encoded=early[best] + late)


def _has_weight_on_first_fold(judge: Judge, eta: Floats, others: list[list[Floats]]) -> bool:
    """Return whether the first fold's best blend has any use for a candidate that predicts η."""
    everyone = [[eta], *(other[:1] for other in others)]
    return bool(Judge(judge.folds[:1], judge.family).best_weights(everyone)[0] > 0)


def _earns_its_place(judge: Judge, candidate: list[Floats], others: list[list[Floats]]) -> bool:
    """Return whether a candidate gets a fair weight, and improves the blend by a standard error."""
    everyone = [candidate, *others]
    weights = judge.best_weights(everyone)
    if weights[0] < _WEIGHT_TO_GO_ON:
        return False
    with_it = blended(everyone, weights)
    without = blended(others, judge.best_weights(others))
    return judge.deviance(without) - judge.deviance(with_it) > judge.error(with_it, without)


def _held_out_etas(fits: list[FoldFit]) -> list[Floats]:
    return [fit.held_out for fit in fits]


def _stack(
    judge: Judge, fits: _FitsByKind, sparsity: float
) -> tuple[Floats, tuple[Candidate, ...], list[Floats]]:
    """Return each kind's weight, every candidate's score, and the choice's held-out η."""
    glm_name, _, encoded_name = KINDS
    etas = {name: _held_out_etas(kind) for name, kind in zip(KINDS, fits, strict=True) if kind}
    glm_etas = etas[glm_name]
    best_weights = judge.best_weights(list(etas.values()))
    weights = np.zeros(len(KINDS))
    weights[[name in etas for name in KINDS]] = best_weights
    etas["blend"] = blended(list(etas.values()), best_weights)
    candidates = tuple(
        Candidate(
            kind=name,
            strength=sparsity if name == encoded_name else math.nan,
            deviance=judge.deviance(eta),
            std_error=judge.error(eta, glm_etas),
        )
        for name, eta in etas.items()
    )

    glm = candidates[0]
    blend = candidates[-1]
    # The gain must be significant, or else large: one row that the GLM gets wildly wrong makes the
    # standard error as large as the gain.
    needed = min(_PLAIN_GAIN * abs(blend.deviance), CRITICAL_Z * blend.std_error)
    # Each fold chose when to stop on these same rows, which is worth about a parameter, as in AIC.
    dispersion = blend.deviance if judge.family.estimates_scale else 1.0
    needed = max(needed, 2 * len(judge.folds) * dispersion / judge.nobs)
    if glm.deviance - blend.deviance > needed:
        return weights, candidates, etas["blend"]
    glm_alone = np.eye(len(KINDS))[0]
    return glm_alone, candidates, glm_etas


def _blend(fits: _FitsByKind, weights: Floats, family: Family) -> Blend:
    """Return the blend, with no shift or corrections yet, and without the networks of no weight.

    One encoded network is always kept, to describe the model's layers.
    """
    glms, small, encoded = (tuple(fit.predictor for fit in kind) for kind in fits)
    _, small_weight, encoded_weight = weights
    return Blend(
        cast(tuple[LinearPredictor, ...], glms),
        cast(tuple[Network, ...], small if small_weight else ()),
        cast(tuple[EncodedNetwork, ...], encoded if encoded_weight else encoded[:1]),
        weights,
        shift=np.zeros(len(family.predictors)),
        corrections=np.empty((len(glms), 0)),
    )


def _solve_intercept(at_blend: Observations, family: Family) -> tuple[Floats, float]:
    """Return the best shift of a blend that is the rows' offset, and the deviance after it.

    Under a canonical link, the fitted total then matches the observed one.
    """
    likelihood = family.joint_likelihood
    if likelihood.is_relative:
        assert at_blend.offset is not None
        terms = likelihood.evaluate(at_blend.offset, at_blend.response, Curvature.NONE)
        return np.zeros(len(family.predictors)), float(terms.deviance.sum())
    zeros = np.zeros(len(family.free_predictors))
    fit, _ = estimate_glm(intercept_only(at_blend), 1, 0, family, start_params=zeros)
    return fit.linear.table(fit.coefs).ravel(), fit.deviance


def _with_shape_parameter(folds: list[ScaledRows], etas: list[Floats], family: Family) -> Family:
    """Return the family with its shape parameter estimated about the held-out predictions.

    The GLM's estimate took the effects that it missed for noise.
    """
    y = np.concatenate([rows.y for rows in folds])
    weights = np.concatenate([rows.weights_or_ones() for rows in folds])
    counts = np.concatenate([rows.frequencies_or_ones() for rows in folds])
    design = Design.from_array(np.ones((len(y), 1)))
    pooled = Observations(design, y, weights, np.concatenate(etas), frequencies=counts)
    return shape_likelihood(pooled, family).maximise(np.zeros(1), with_first_shape(family))[0]


def _effective_df(
    nobs: float, deviance: float, held_out_mean: float, family: Family, glm_basis: Basis
) -> float:
    """Return the effective number of parameters, from the optimism of the training deviance.

    As in AIC, held-out deviance - training deviance ≈ 2 φ df. An unknown φ is estimated by the
    geometric mean of the two mean deviances. The result is capped at half the observations, but is
    never below the GLM's number of coefficients.
    """
    n_coefs_per_column = 1 if family.has_own_columns else len(family.free_predictors)
    dispersion = math.sqrt(held_out_mean * deviance / nobs) if family.estimates_scale else 1.0
    optimism = (nobs * held_out_mean - deviance) / (2 * dispersion) if dispersion else 0.0
    return float(max(min(optimism, nobs / 2), len(glm_basis.kept) * n_coefs_per_column))
