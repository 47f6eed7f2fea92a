"""Maximum likelihood with absorbed effects, whose numbers are those of the dummy-variable fit.

The model is η = Xβ + Aα + offset, where A has an indicator for each level of some groupings.
Newton's method runs on (β, α) together. Its steps need not be exact, so it solves with the effects
roughly, and only the information that gives the standard errors is found in full.

Reference: Stammann (2018), Fast and feasible estimation of generalized linear models with
high-dimensional k-way fixed effects.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import Totals
from glmnet_bridge.fitting.absorbed.columns import WorkingColumns, is_doubtful, working_columns
from glmnet_bridge.fitting.absorbed.effects import (
    AbsorbedLevels,
    Restatement,
    absorbed_effects,
    predictors_with_absorbed_effects,
)
from glmnet_bridge.fitting.absorbed.levels import (
    SeparatedLevels,
    connection_probe,
    separate_levels,
)
from glmnet_bridge.fitting.absorbed.leverage import CountedGrouping, counted_groupings, leverages
from glmnet_bridge.fitting.absorbed.regressors import at_limit, unfitted_rows
from glmnet_bridge.fitting.alternation import alternate_with_shape
from glmnet_bridge.fitting.effects import Effects, Placement, level_codes
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.objective import Deviance, Dispersion, Penalised
from glmnet_bridge.fitting.separation.drift import limits_of, stabilising_ridge_of
from glmnet_bridge.fitting.shape import (
    has_free_shape,
    shape_likelihood,
    with_first_shape,
)
from glmnet_bridge.fitting.terms import Terms
from glmnet_bridge.fitting.weights import variance_ratios
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.absorption import rank_of
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.bordered import ConjugateInformation, IterativeSolves
from glmnet_bridge.linalg.covariance import Covariance, LowRankCovariance, undefined_covariance
from glmnet_bridge.linalg.crossed import Levels
from glmnet_bridge.linalg.observations import Observations, add_offset
from glmnet_bridge.linalg.stacked import diagonal_weights
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.predictors.grouped import GroupedPredictor
from glmnet_bridge.predictors.joint_design import FixedColumns, JointDesign, WeightedDesign
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Objective, Solution, Status

_FIRST_STEP = IterativeSolves(step_tol=0.03, slopes_tol=2e-3, reuse_within=0.1)
_ROUGH = IterativeSolves(step_tol=1e-3, slopes_tol=2e-3, reuse_within=0.1)
_CAREFUL = IterativeSolves(step_tol=1e-8, slopes_tol=1e-10)
_FOR_ERRORS = IterativeSolves(step_tol=1e-10, slopes_tol=2e-8)
_ROUGH_STEPS = 20
_DOUBTFUL = 1e-5  # of a column's sum of squares: with so little left, it may be aliased after all
_SUSPICIOUS_SHRINKAGE = 1e8  # of the information on a coefficient, which separation drives to zero


@dataclass(frozen=True, eq=False)
class AbsorbedProblem:
    """The rows of one fit, in working columns and in order of the largest grouping.

    `used` has their positions among all the rows, and `columns` the design's own column for each
    column of theirs. `template` is an estimate with everything but the solution filled in.
    If it `is_compact`, so are its linear predictors (`linalg/parts.py`).
    """

    rows: Observations
    used: Indices
    columns: Indices
    absorbed: AbsorbedLevels
    working: WorkingColumns
    template: Estimate
    is_compact: bool

    @cached_property
    def fixed(self) -> FixedColumns:
        return FixedColumns(self.rows.design, self.template.linear, is_compact=self.is_compact)

    @cached_property
    def places(self) -> Indices:
        """Where each working fixed coefficient stands among the estimate's."""
        basis = self.rows.design.basis
        assert basis is not None
        return self.template.working_positions(self.columns[basis.kept])

    @cached_property
    def restatement(self) -> Restatement:
        n_sets = self.template.linear.n_sets
        groupings = self.absorbed.indicators.groupings
        columns = np.sort(np.concatenate([grouping.columns.ravel() for grouping in groupings]))
        levels = self.template.working_positions(columns).reshape(n_sets, -1)
        fixed = self.places.reshape(n_sets, len(self.places) // n_sets)
        return Restatement(self.absorbed, fixed, levels, self.working.swept_out)

    def deviance(self, family: Family, predictor: GroupedPredictor) -> Deviance:
        """Return the deviance, with steps measured by a row's if that is more than the dispersion.

        The effects' equations are singular, and conjugate gradients diverge once the score is mere
        rounding. That is in proportion to the deviance, whatever the scale of counts or weights.
        """
        scale = Dispersion.of(family, Totals.of(self.rows, family))
        scale = scale._replace(per_deviance=max(scale.per_deviance, 1 / self.rows.n_rows))
        return Deviance(self.rows, family.joint_likelihood, predictor, scale)

    def exact_information(
        self, family: Family, predictor: GroupedPredictor, params: Floats, ridge: Floats
    ) -> ConjugateInformation:
        """Return the information for standard errors, with a `ridge` on the fixed columns."""
        solves = replace(_FOR_ERRORS)
        if predictor.solves is not None:
            solves.latest = predictor.solves.latest
            solves.slopes_tol = min(solves.slopes_tol, predictor.solves.slopes_tol)
        likelihood = family.joint_likelihood
        eta = predictor.on_working(self.rows, params)
        curvature = likelihood.evaluate(eta, self.rows.response, family.information_kind).curvature
        information = replace(predictor, solves=solves).information(likelihood, curvature)
        assert isinstance(information, ConjugateInformation)
        return information.plus_diagonal(np.r_[ridge, self.absorbed.effects.prior])

    def restated(
        self,
        params: Floats,
        information: ConjugateInformation,
        chosen: Indices | slice = slice(None),
    ) -> tuple[Floats, Covariance]:
        """Return the estimate's coefficients and covariance, from a fit of the `chosen` ones."""
        placement = Placement(self.template, self.places[chosen], self.absorbed.effects)
        coefs = self.restatement.coefs(placement.placed(params))
        if not (factor := information.factorise()).positive:
            return coefs, undefined_covariance(len(coefs))
        inverse = factor.inverse()
        assert isinstance(inverse, LowRankCovariance)
        left_out = None
        if self.absorbed.intercept is not None:  # whose variance needs every grouping's
            cell = np.zeros(self.absorbed.effects.size)
            cell[self.absorbed.solver_places] = self.absorbed.reference
            of_effects = information.solve_effects(cell) - inverse.root.T @ (inverse.root @ cell)
            left_out = placement.placed(np.r_[np.zeros(len(placement.fixed)), of_effects])
        return coefs, self.restatement.covariance(placement.reordered(inverse), left_out)

    def limits(
        self, coefs: Floats, inverse: Covariance, stabilising_ridge: Floats
    ) -> Floats | None:
        """Return the estimate's `limits`, from the working fixed coefficients and their errors."""
        basis = self.rows.design.basis
        assert basis is not None
        limits = np.zeros(self.template.basis.n_columns)
        if (
            len(coefs)
            and (of_fixed := limits_of(self.rows, basis, coefs, inverse, stabilising_ridge))
            is not None
        ):
            limits[self.columns] = of_fixed
        if self.absorbed.limits is not None:
            levels = self.template.basis.kept[self.restatement.levels[0]]
            limits[levels] = self.absorbed.limits.limits()
        return limits if (limits != 0).any() else None


class AbsorbedFit(NamedTuple):
    """A fit of the unpenalised columns and the effects, and the problem that it solved.

    `coefs` and `effects` are the solver's. The penalised coefficients are zero. The
    `stabilising_ridge` keeps coefficients finite, in a family where they may drift to infinity.
    """

    estimate: Estimate
    family: Family
    problem: AbsorbedProblem
    coefs: Floats
    effects: Floats
    stabilising_ridge: Floats
    rank_is_exact: bool = True

    def identified_effects(self) -> Effects:
        """Return the effects, with a prior on those that are redundant at this fit."""
        problem = self.problem
        design = JointDesign(problem.fixed, problem.absorbed.effects.columns)
        eta = GroupedPredictor(design).on_working(problem.rows, np.r_[self.coefs, self.effects])
        likelihood = self.family.joint_likelihood
        _, _, curvature = likelihood.evaluate(eta, problem.rows.response, self.family.rough_kind)
        return problem.absorbed.identified(WeightedDesign(design, curvature).weights)


def fit_absorbed(
    rows: Observations, terms: Terms, family: Family, control: Control, adjusts_shape: bool = False
) -> AbsorbedFit:
    """Fit the unpenalised columns and the absorbed effects, to their limit if separated.

    With `adjusts_shape`, the estimate of θ allows for the variation that the effects take up.
    """
    groupings = [Levels(level_codes(rows.design, t.start), t.n_levels, 1) for t in terms.absorbed]
    columns = range(terms.n_fixed, terms.absorbed[-1].positions.stop)
    separated = separate_levels(rows, family, groupings, columns)
    remaining = separated.informative
    if not remaining.any():
        raise DataError(
            "Every row is in an absorbed group whose responses all lie at one limit, such as all "
            "zeros, so nothing is left to fit. Absorb larger groups."
        )
    fit = _fit_rows(rows, terms, groupings, separated, family, control, adjusts_shape)
    if (rest := unfitted_rows(rows, fit.family, fit.estimate, remaining)) is not None:
        separated = separated._replace(informative=rest)
        again = _fit_rows(rows, terms, groupings, separated, family, control, adjusts_shape)
        limit = at_limit(rows, fit.family, fit.estimate, again.estimate, remaining, rest)
        if limit is not None:
            fit = again._replace(estimate=limit)
    rank, is_exact = rank_of(sorted(groupings, key=lambda levels: -levels.size))
    redundant = len(columns) - rank + (terms.intercept is not None)
    return fit._replace(estimate=replace(fit.estimate, redundant=redundant), rank_is_exact=is_exact)


def _fit_rows(
    rows: Observations,
    terms: Terms,
    groupings: list[Levels],
    separated: SeparatedLevels,
    family: Family,
    control: Control,
    adjusts_shape: bool,
) -> AbsorbedFit:
    free_shape = has_free_shape(family)
    if free_shape:
        family = with_first_shape(family)
    columns = np.setdiff1d(
        np.arange(terms.n_fixed), [terms.intercept] if terms.intercept == 0 else []
    )
    unpenalised = np.flatnonzero(np.isin(columns, terms.unpenalised_columns()))
    used, sorted_rows, absorbed = _sorted_rows(rows, terms, columns, groupings, separated, family)
    start = _Start(sorted_rows, family, absorbed.informative)
    for exact in (False, True):
        working = working_columns(sorted_rows, absorbed, unpenalised, start.weights, exact)
        template = _template(rows, terms, columns, absorbed, working, separated, family)
        working_rows = replace(sorted_rows, design=working.design)
        compact = family.joint_likelihood.takes_compact(working_rows)
        problem = AbsorbedProblem(working_rows, used, columns, absorbed, working, template, compact)
        solver = _Solver(problem, unpenalised, family)
        solution, fitted, shape_error = solver.solve(start, control, free_shape, adjusts_shape)
        information = problem.exact_information(
            fitted, solver.predictor, solution.params, solver.stabilising_ridge
        )
        if working.is_exact or not _may_be_aliased(information):
            break
    return solver.conclude(solution, fitted, shape_error, information, start)


def _may_be_aliased(information: ConjugateInformation) -> bool:
    """Say whether the exact information shows a column that the rough screen let through."""
    if not information.effects.positive:
        return False
    gram, _, schur = information.elimination
    return is_doubtful(schur, gram.diagonal(), _DOUBTFUL)


def _sorted_rows(
    rows: Observations,
    terms: Terms,
    columns: Indices,
    groupings: list[Levels],
    separated: SeparatedLevels,
    family: Family,
) -> tuple[Indices, Observations, AbsorbedLevels]:
    """Put the rows in order of the largest grouping, whose effects are then read in sequence."""
    used = np.flatnonzero(separated.informative | family.has_own_columns)
    largest = max(groupings, key=lambda levels: levels.size)
    used = np.sort(largest.codes[used] * rows.n_rows + used) % rows.n_rows
    offset = rows.offset
    if separated.limits is not None:
        of_limits = separated.limits.offset
        offset = of_limits if offset is None else add_offset(offset.copy(), of_limits)
    elif separated.separation is not None and separated.separation.direction.ndim > 1:
        offset = separated.separation.limits(rows.design)
    design = rows.design.select(columns)
    needed = Observations(
        design,
        rows.y,
        rows.weights,
        offset,
        rows.trials,
        rows.frequencies,
        strata=rows.strata,
        sizes=rows.sizes,
    )

    groupings = [levels._replace(codes=levels.codes[used]) for levels in groupings]
    n_levels = sum(levels.size for levels in groupings)
    held = np.zeros(n_levels, bool) if separated.limits is None else separated.limits.is_held
    predictors = predictors_with_absorbed_effects(family)
    effects = absorbed_effects(terms.absorbed, groupings, predictors, held)
    effects.check_border(len(columns) * len(predictors))
    indicators = effects
    if predictors != [0]:
        indicators = absorbed_effects(terms.absorbed, groupings, [0], held)
    informative = separated.informative[used]
    if not informative.all():
        groupings = [levels._replace(codes=levels.codes[informative]) for levels in groupings]
    absorbed = AbsorbedLevels(
        groupings, informative, effects, indicators, separated.limits, terms.intercept
    )
    return used, needed.take(used).compacted(), absorbed


def _template(
    rows: Observations,
    terms: Terms,
    columns: Indices,
    absorbed: AbsorbedLevels,
    working: WorkingColumns,
    separated: SeparatedLevels,
    family: Family,
) -> Estimate:
    """Return an estimate that knows what is aliased and separated, with coefficients of zero."""
    assert working.design.basis is not None
    aliased = columns[working.design.basis.aliased]
    basis = Basis.shifted(np.zeros(terms.n_columns), None)
    basis = replace(basis, kept=np.delete(basis.kept, aliased))
    linear = LinearPredictor.of(family, has_own_columns=rows.design.owners is not None)
    coefs = np.zeros(linear.n_sets * len(basis.kept))

    levels = np.arange(terms.n_fixed, terms.n_fixed + absorbed.indicators.size)
    blend = 1e4 * (2 + np.sin(np.arange(len(working.dependencies))))  # so that none cancel
    probe = np.zeros(terms.n_columns)
    probe[np.r_[columns, levels]] = blend @ working.dependencies
    probe[levels] += connection_probe(absorbed.groupings)
    return Estimate(
        linear=replace(linear, basis=basis, params=coefs),
        inverse_information=undefined_covariance(len(coefs)),
        deviance=math.nan,
        status=Status.CONVERGED,
        history=(),
        aliased_columns=aliased,
        alias_probe=probe if probe.any() else None,
        separation=separated.separation,
    )


class _Start:
    """Where a fit starts: from means near the responses, as IRLS does, or else from one level.

    `weights` are the working weights there, or the prior weights if there are several predictors.
    """

    def __init__(self, rows: Observations, family: Family, informative: Mask) -> None:
        self._rows = rows
        self._informative = informative
        self._family = family
        totals = Totals.of(rows, family)
        self._level = family.starting_eta(totals)
        self._terms = None
        self.weights = rows.weights_or_ones()
        if family.has_variance_function:
            low, high = family.eta_range
            eta = family.link((rows.y + family.typical_mean(totals)) / 2)
            self._eta = np.where((eta > low) & (eta < high), eta, self._level[0])
            self._terms = family.joint_likelihood.evaluate(self._eta, rows.response)
            self.weights = self._terms.curvature.by_row().entry(0, 0)

    def params(self, predictor: GroupedPredictor, objective: Objective) -> tuple[Floats, float]:
        """Return the first feasible of a step of IRLS and a flat fit, and the dispersion there."""
        likelihood = self._family.joint_likelihood
        for candidate in (self._irls_step, self._flat):
            if (params := candidate(predictor)) is None:
                continue
            eta = predictor.on_working(self._rows, params)
            deviance = likelihood.evaluate(eta, self._rows.response, Curvature.NONE).deviance.sum()
            if math.isfinite(deviance):
                return params, objective.dispersion(float(deviance))
        raise DataError(
            f"No starting value gives every row a mean that the {self._family.name} family allows "
            f"under the {self._family.link.name} link. Check the offset, or choose another link."
        )

    def _irls_step(self, predictor: GroupedPredictor) -> Floats | None:
        """Regress the working response η - offset + score / weight on the columns and effects."""
        if self._terms is None:
            return None
        offset = 0 if self._rows.offset is None else self._rows.offset
        moments = predictor.transpose_times(self.weights * (self._eta - offset) + self._terms.score)
        information = predictor.information(self._family.joint_likelihood, self._terms.curvature)
        factor = information.least_damped()
        return factor.solve(moments) if factor.positive else None

    def _flat(self, predictor: GroupedPredictor) -> Floats:
        """Give all rows the same linear predictors, by the largest grouping or an intercept."""
        level = self._level.copy()
        offset = self._rows.offset
        if offset is not None and np.isfinite(offset).all():  # else it rules out classes
            weights = self.weights * self._informative
            typical = np.atleast_1d(weights @ offset / weights.sum())
            level[: len(typical)] -= typical
        largest = predictor.design.groups.blocks[0]
        effects = np.zeros(predictor.design.groups.size)
        effects[: largest.size] = np.tile(level[list(largest.predictors)], largest.n_levels)
        fixed = predictor.design.fixed
        coefs = np.zeros(fixed.n_coefs)
        if (owners := fixed.design.owners) is not None:
            assert fixed.design.basis is not None
            for position, values in fixed.design.dense:
                if values is None:
                    coefs[fixed.design.basis.kept == position] = level[owners[position]]
        return np.r_[coefs[fixed.chosen], effects]


class _Solver:
    """Newton's method on the unpenalised columns and the effects of one problem."""

    def __init__(self, problem: AbsorbedProblem, unpenalised: Indices, family: Family) -> None:
        self._problem = problem
        self._family = family
        basis = problem.rows.design.basis
        assert basis is not None
        n_sets = problem.template.linear.n_sets
        self._is_chosen = np.tile(np.isin(basis.kept, unpenalised), n_sets)
        fixed = problem.fixed.among(self._is_chosen)
        self.predictor = GroupedPredictor(JointDesign(fixed, problem.absorbed.effects.columns))
        self._may_drift = family.separation_kind == "by drifting"
        self._ridge_of_all_columns = np.zeros(len(self._is_chosen))
        if self._may_drift and len(self._is_chosen):
            self._ridge_of_all_columns = (
                stabilising_ridge_of(problem.rows, family, len(self._is_chosen)) * self._is_chosen
            )
        self.stabilising_ridge = self._ridge_of_all_columns[self._is_chosen]

    def solve(
        self, start: _Start, control: Control, free_shape: bool, adjusts_shape: bool
    ) -> tuple[Solution, Family, float | None]:
        """Return the solution, the family with any shape filled in, and that shape's error."""
        family = self._family
        working = self._problem.working
        self._solve_with(_FIRST_STEP)
        solves = self.predictor.solves
        assert solves is not None
        if working.is_unchanged and family.has_variance_function:
            solves.latest = working.elimination
            solves.latest_weights = start.weights
        params, dispersion = start.params(self.predictor, self._objective(family))
        solves.negligible = dispersion * (control.tol / 100) ** 2

        self._solve_with(_ROUGH)
        limit = min(control.limit, _ROUGH_STEPS)
        solution = newton.minimise(self._objective(family), params, replace(control, maxiter=limit))
        if solution.status is Status.MAXITER and limit < control.limit:
            self._solve_with(_CAREFUL)  # rough solves hide a coefficient whose information vanishes
            solution = self._go_on(
                solution, family, replace(control, maxiter=control.limit - limit)
            )
        if not free_shape:
            return solution, family, None

        likelihood = shape_likelihood(self._problem.rows, family)

        def likeliest(fit: Solution, family: Family) -> tuple[Family, float]:
            is_adjusted = adjusts_shape and family.models_counts
            taken_up = self._leverages(fit.params, family) if is_adjusted else None
            return likelihood.maximise(fit.params, family, self.predictor, taken_up)

        alternated = alternate_with_shape(
            solution,
            family,
            likeliest=likeliest,
            refit=lambda fit, family: self._go_on(fit, family, control),
            tol=control.tol,
        )
        solution = alternated.fit
        if not alternated.converged:
            solution = replace(solution, status=Status.MAXITER)
        return solution, alternated.family, alternated.error

    def conclude(
        self,
        solution: Solution,
        family: Family,
        shape_error: float | None,
        information: ConjugateInformation,
        start: _Start,
    ) -> AbsorbedFit:
        problem = self._problem
        chosen = np.flatnonzero(self._is_chosen)
        estimates, covariance = problem.restated(solution.params, information, chosen)
        coefs = np.zeros(len(self._is_chosen))
        coefs[chosen] = solution.params[: len(chosen)]
        status = solution.status
        limits = None
        if self._may_drift:
            if information.factorise().positive:
                inverse = information.factorise().corner.inverse().embedded(chosen, len(coefs))
                limits = problem.limits(coefs, inverse, self._ridge_of_all_columns)
            elif solution.converged:
                status = Status.STALLED
        elif (solution.converged or family.separation_kind) and self._is_drifting(
            information, start
        ):
            status = Status.DRIFTING
        evaluation = solution.evaluation.unpenalised or solution.evaluation
        estimate = replace(
            problem.template,
            linear=replace(problem.template.linear, params=estimates),
            inverse_information=covariance,
            deviance=evaluation.deviance,
            status=status,
            history=solution.history,
            shape_error=shape_error,
            limits=limits,
        )
        effects = solution.params[len(chosen) :]
        return AbsorbedFit(estimate, family, problem, coefs, effects, self._ridge_of_all_columns)

    def _leverages(self, params: Floats, family: Family) -> Floats:
        """Return each row's leverage on the effects, times any sampling weight."""
        rows = self._problem.rows
        eta = self.predictor.on_working(rows, params)
        weights = (
            family.joint_likelihood.evaluate(eta, rows.response).curvature.by_row().entry(0, 0)
        )
        return leverages(self._groupings, weights) * self._variance_ratios

    @cached_property
    def _groupings(self) -> list[CountedGrouping]:
        return counted_groupings(self._problem.absorbed)

    @cached_property
    def _variance_ratios(self) -> Floats:
        return variance_ratios(self._problem.rows)

    def _is_drifting(self, information: ConjugateInformation, start: _Start) -> bool:
        """Say whether the rows that inform some coefficient have all lost their weight."""
        if not (factor := information.factorise()).positive:
            return True
        n_sets = self._problem.template.linear.n_sets
        growth = diagonal_weights(information.products.weights).mean() / start.weights.mean()
        expected = np.kron(np.eye(n_sets), growth * self._problem.working.elimination.schur)
        return not np.sum(factor.corner.inverse().matrix * expected) < _SUSPICIOUS_SHRINKAGE

    def _objective(self, family: Family) -> Objective:
        deviance = self._problem.deviance(family, self.predictor)
        if not self._may_drift:
            return deviance
        return Penalised(
            deviance, Ridge(np.r_[self.stabilising_ridge, self._problem.absorbed.effects.prior])
        )

    def _go_on(self, solution: Solution, family: Family, control: Control) -> Solution:
        return newton.minimise(self._objective(family), solution.params, control).after(solution)

    def _solve_with(self, accuracy: IterativeSolves) -> None:
        """Change the tolerances, and keep the latest elimination."""
        solves = replace(accuracy)
        if self._problem.rows.design.owners is not None:  # the other predictors' weights change too
            solves.reuse_within = 0.0
        if (before := self.predictor.solves) is not None:
            solves.negligible = before.negligible
            solves.latest = before.latest
            solves.latest_weights = before.latest_weights
        self.predictor = replace(self.predictor, solves=solves)
