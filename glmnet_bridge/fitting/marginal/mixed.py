"""The strategy for random effects: a quasi-Newton search over Laplace's approximation.

One search moves the variances, the smoothing parameters, any shape parameter of the family and the
outer coefficients together. `modes.py` has the notation. The search starts from the average
information, and corrects that by secants.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpstrf

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.base import Totals
from glmnet_bridge.fitting.effects import Effects, Placement, level_codes
from glmnet_bridge.fitting.estimate import (
    Estimate,
    Smoothing,
    VarianceChanges,
    Variances,
    ZeroVariances,
)
from glmnet_bridge.fitting.glm import deviance_of
from glmnet_bridge.fitting.marginal.beside_smooths import df_for_smoothness, likelihood_at_curves
from glmnet_bridge.fitting.marginal.boundary import zero_variances
from glmnet_bridge.fitting.marginal.few_groups import (
    FewGroups,
    correct_for_few_groups,
    has_few_groups,
    widened,
    with_zero_variances,
)
from glmnet_bridge.fitting.marginal.laplace import Laplace, descend
from glmnet_bridge.fitting.marginal.modes import MixedProblem, Modes
from glmnet_bridge.fitting.marginal.node_choice import (
    Discrepancy,
    finer_rules,
    given_rule,
    integrable_groupings,
    rule_for_limits,
)
from glmnet_bridge.fitting.marginal.random_effects import RandomEffects, refuse_spanned
from glmnet_bridge.fitting.marginal.smoothness import (
    SmoothPenalties,
    rounding_deviance,
    sizing_curvature,
)
from glmnet_bridge.fitting.marginal.strategy import Optimum, feasible_start, smoothing_of
from glmnet_bridge.fitting.marginal.uncertainty import (
    Reported,
    conditional_errors,
    joint_covariance,
    log_errors_at,
    sensitivities_at,
    sensitivity,
    variance_changes,
)
from glmnet_bridge.fitting.objective import Dispersion
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.problem import owners_of
from glmnet_bridge.fitting.shape import error_from_root, first_root, has_free_shape
from glmnet_bridge.fitting.terms import Terms
from glmnet_bridge.fitting.unpenalised import Unpenalised
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Observations, add_offset
from glmnet_bridge.predictors.joint_design import FixedColumns
from glmnet_bridge.solvers.objective import Solution, Status
from glmnet_bridge.solvers.progress import Progress

_FINEST_TOL = 1e-4  # standard errors: the gradient is no better than the modes
_AT_ZERO = 0.003  # standard errors, within which a parameter of a variance is on its boundary
# If more nodes would move the estimates by this many standard errors, the coarse rule's optimum is
# no guide, and the search starts afresh.
_FALSE_OPTIMUM = 5
_RESTART_SCALE = 8  # a second search multiplies the starting standard deviations by this
_LEAST_INFORMATION = 1e-3  # over all the rows; with less, a smooth's prior outweighs the data
# Each step reads the smooths' columns many times, so they are stored, up to this many entries.
_MOST_STORED = 2**25
# A coefficient whose information is under this multiple of the stabilising ridge has none left.
_NO_INFORMATION = 1e3


class LaplaceSearch:
    """The `Strategy` for random effects, with or without smooths and absorbed effects.

    `all_rows` are in the design's own columns, and include those that a separation fits exactly.
    """

    def __init__(
        self, all_rows: Observations, terms: Terms, base: Unpenalised, options: GLMOptions
    ) -> None:
        self._all_rows = all_rows
        self._terms = terms
        self._base = base
        self._options = options
        self._is_determined = base.held == 0
        self.used = base.used(all_rows)
        self.laplace, self._start = self._set_up(options)
        self.placement = Placement(
            base.estimate, base.places[self._is_determined], self.laplace.problem.effects
        )
        self._solution: Solution
        quadrature = self.laplace.quadrature
        self._by_quadrature = () if quadrature is None else quadrature.nesting.names
        self._criterion_gap = 0.0  # what a finer rule of quadrature adds to L

    @property
    def modes(self) -> Modes:
        assert self.laplace.latest is not None
        return self.laplace.latest

    @property
    def coefs(self) -> Floats:
        coefs = np.zeros(len(self._is_determined))
        coefs[self._is_determined] = self.modes.coefs
        return coefs

    def minimise(self, progress: Progress) -> None:
        self._search_from_start(progress)
        if self._options.quadrature is None:
            self._refine_quadrature(progress)

    def _refine_quadrature(self, progress: Progress) -> None:
        """Refit with ever more quadrature nodes, until more would hardly move the estimates.

        Laplace's fit is restored if a grouping that has no nodes proves too weakly determined to be
        profiled out (see `Laplace.has_vague_effects`).
        """
        laplace = self.laplace
        by_laplace = self._solution, self.modes
        self._by_quadrature = integrable_groupings(laplace.problem)
        for finer in finer_rules(self.modes):
            solution = self._solution
            trial = replace(laplace, quadrature=finer)
            fine = trial.evaluate(solution.params, Curvature.NONE)
            discrepancy = Discrepancy.between(solution.evaluation, fine)
            if discrepancy.is_negligible(laplace.quadrature):
                self._criterion_gap = discrepancy.gap
                return
            laplace.quadrature = finer
            laplace.latest = trial.latest
            if solution.converged and discrepancy.shift < _FALSE_OPTIMUM:
                self._solution = self._descend_or_refuse(
                    self._with_zeros_restarted(solution), progress
                )
                self._solution = self._solution.after(solution)
            else:
                laplace.latest = None
                self._search_from_start(progress)
            if laplace.has_vague_effects():
                laplace.quadrature = None
                self._solution, laplace.latest = by_laplace
                self._by_quadrature = ()
                return

    def _search_from_start(self, progress: Progress) -> None:
        """Minimise L from the starting values, and search again if a variance ends at zero."""
        random = self.laplace.problem.random
        self._solution = self._descend_or_refuse(self._start, progress)
        theta = self.laplace.problem.split(self._with_exact_zeros(self._solution)).theta
        if theta[random.is_diagonal].all():
            return
        # When several random effects can explain the same variation, zero may be a local optimum.
        if len(theta) > 1:
            wider = np.r_[_RESTART_SCALE * self._start[: len(theta)], self._start[len(theta) :]]
            self._search_again(wider, progress)
        if self._may_have_false_zero(self._solution):
            self._search_again(self._with_zeros_restarted(self._solution), progress)

    def _search_again(self, start: Floats, progress: Progress) -> None:
        """Search from another start, and keep its solution if that is the better."""
        first_modes = self.modes
        second = self._descend(start, progress)
        best = self._solution.evaluation.deviance
        if second and second.converged and second.evaluation.deviance < best - 1e-3:
            self._solution = second
        else:
            self.laplace.latest = first_modes

    def _may_have_false_zero(self, solution: Solution) -> bool:
        """Say whether L may fall away from a standard deviation that has come to rest at zero.

        One can collapse while a much larger one is still far from its estimate. Its gradient is
        then too small to bring it back, but still points outwards. Among correlated effects the way
        out may be a combination of them, which the gradient's signs do not show.
        """
        problem = self.laplace.problem
        is_diagonal = problem.random.is_diagonal
        is_zero = is_diagonal & (problem.split(self._with_exact_zeros(solution)).theta == 0)
        if not is_diagonal.all():
            return bool(is_zero.any())
        directions = np.sign(solution.params) * np.sign(solution.evaluation.score)
        return bool((problem.split(directions).theta[is_zero] >= 0).any())

    def llf_without_variances(self) -> float:
        """Return the maximum of -L/2 with every variance at zero, or NaN if none is found."""
        start = self._start.copy()
        is_free = np.ones(len(start), bool)
        self.laplace.problem.split(start).theta[:] = 0
        self.laplace.problem.split(is_free).theta[:] = False
        solution = self._descend(start, None, is_free)
        return -solution.evaluation.deviance / 2 if solution and solution.converged else math.nan

    def constrain(self, constraints: Floats, progress: Progress) -> None:
        """Search again for the variances, with the modes held within the constraints.

        A constraint joins a curve's straight line to its penalised part, so the line becomes inner.
        An inner coefficient ignores the determinant, so the determinant's gradient at the free
        optimum is kept as a constant linear term f. The fit is then continuous: a constraint that
        only just binds changes nothing.
        """
        modes = self.modes
        constraints = constraints[:, self._is_determined]
        is_inner = modes.problem.is_inner | constraints.any(axis=0)
        problem = replace(modes.problem, is_inner=is_inner)
        outer, free_optimum, linear_term = modes.held_in(problem)
        objective = problem.objective(outer, modes.absorbed)
        at_free_optimum = objective.evaluate(free_optimum, Curvature.OBSERVED)

        constraints = np.pad(constraints[:, is_inner], [(0, 0), (0, problem.inner_effects.size)])
        problem = replace(problem, constraints=constraints)
        start = feasible_start(
            objective, constraints, at_free_optimum.matrix, [free_optimum], modes.family
        )
        quadrature = self.laplace.quadrature
        self.laplace = Laplace(
            problem, start, modes.absorbed, linear_term, quadrature, holds_linear_term=True
        )
        params = np.concatenate(outer)
        is_free = np.ones(len(params), bool)
        problem.split(is_free).logs[:] = False
        self._solution = self._descend_or_refuse(params, progress, is_free).after(self._solution)

    def conclude(self) -> Optimum:
        laplace = self.laplace
        solution = self._solution
        params = self._with_exact_zeros(solution)
        at_optimum = laplace.evaluate(params, Curvature.NONE)
        at_optimum.information = solution.evaluation.matrix
        modes = self.modes
        outer = modes.outer

        limits, is_informed = self._infinite_coefficients()
        # A smooth's errors take its smoothness as known, as an additive model's do.
        varied = np.r_[
            outer.theta != 0, np.zeros(len(outer.logs), bool), outer.shape != 0, is_informed
        ]
        reported = Reported.at(modes, self.placement)
        changes, is_minimum = sensitivity(laplace, params, at_optimum, varied, self.placement)
        coefs = reported.coefs
        few_groups = self._allow_for_few_groups(params, reported, changes, limits)
        all_changes = np.r_[changes.coefs, few_groups.changes]
        covariance = joint_covariance(modes, self.placement, all_changes)
        random_errors = conditional_errors(
            self._conditional_covariance(covariance), modes.dispersion
        )
        if self._base.absorbed is not None:
            restatement = self._base.absorbed.problem.restatement
            coefs = restatement.coefs(coefs)
            covariance = restatement.covariance(covariance)
        shape_error = None
        if len(outer.shape):
            root_error = float(np.linalg.norm(changes.shape))
            shape_error = error_from_root(modes.family, float(outer.shape[0]), root_error)

        template = self._base.estimate
        estimate = replace(
            template,
            linear=replace(template.linear, params=coefs),
            inverse_information=covariance,
            status=solution.status if is_minimum or not solution.converged else Status.STALLED,
            history=solution.history,
            on_boundary=False,
            limits=limits,
            shape_error=shape_error,
            smoothing=self._smoothing(),
        )
        estimate = replace(estimate, deviance=deviance_of(self._all_rows, modes.family, estimate))
        self._refuse_exact_fit(estimate)
        llf = -(at_optimum.deviance + self._criterion_gap) / 2
        variances = self._variances(few_groups, random_errors, llf)
        moves = few_groups.restricted or variance_changes(modes, reported, changes)
        variances = variances._replace(
            changes=self._as_estimated(moves, reported.coefs),
            at_zero=self._at_zero(params, variances.log_errors),
        )
        if modes.problem.smooths.is_penalised.any():
            variances = self._at_fitted_curves(variances, estimate)
        return Optimum(estimate, modes.family, variances)

    # The start

    def _set_up(self, options: GLMOptions) -> tuple[Laplace, Floats]:
        """Return the objective, and the first ψ."""
        base = self._base
        rows = base.rows
        family = base.family
        assert isinstance(rows, Observations)
        design = (
            self._all_rows.design if self.used is None else self._all_rows.design.take(self.used)
        )
        columns = rows.design.with_curves_stored(_MOST_STORED)
        is_compact = family.joint_likelihood.takes_compact(rows)
        fixed = FixedColumns(columns, base.estimate.linear, self._is_determined, is_compact)
        coefs = base.coefs[self._is_determined]
        eta = add_offset(fixed.times(coefs), rows.offset)
        random = RandomEffects(self._terms.random, design, family)
        effects = random.effects
        absorbed = None
        if base.absorbed is not None:
            refuse_spanned(self._terms.random, design, base.absorbed.problem.absorbed)
            absorbed = base.absorbed.effects
            base.absorbed.problem.absorbed.effects.columns.add_to(eta, absorbed)
            effects = Effects([*effects.groupings, *base.absorbed.identified_effects().groupings])
        effects.check_border(fixed.size)

        totals = Totals.of(rows, family)
        terms = family.joint_likelihood.evaluate(eta, rows.response, sizing_curvature(family))
        first = family.free_predictors[0]
        row_information = np.abs(terms.curvature.by_row().entry(first, first))
        information = float(row_information.sum())
        smooths = self._smooth_penalties(fixed, terms.curvature, information, totals)
        is_inner = smooths.is_penalised | (options.reml or family.is_least_squares)
        problem = MixedProblem(
            rows=rows,
            family=family,
            scale=Dispersion.of(family, totals),
            fixed=fixed,
            random=random,
            effects=effects,
            smooths=smooths,
            is_inner=is_inner,
            reml=options.reml,
            free_shape=has_free_shape(options.family),
        )
        first_effects = np.zeros(random.effects.size)
        if absorbed is not None and not problem.has_outer_effects:
            first_effects = effects.joined(first_effects, absorbed)
            absorbed = None
        first_modes = np.r_[coefs[is_inner], first_effects]
        quadrature = given_rule(problem, options.quadrature, row_information)
        laplace = Laplace(problem, first_modes, absorbed, quadrature=quadrature)

        # Each standard deviation starts at half the noise of one observation on the scale of η,
        # 1/√w for the mean working weight w. Rare events or large counts would make that extreme,
        # so it is clipped where η has a natural scale, as under the log and logit links.
        noise = math.sqrt(totals.nobs / information)
        if not (family.estimates_scale or family.link.has_units) and family.eta_range == (
            -math.inf,
            math.inf,
        ):
            noise = float(np.clip(noise, 0.5, 1.2))
        shape = [first_root(family)] if problem.free_shape else []
        theta = noise / 2 * random.is_diagonal
        return laplace, np.concatenate([theta, smooths.first_logs, shape, coefs[~is_inner]])

    def _smooth_penalties(
        self, fixed: FixedColumns, curvature: JointCurvature, information: float, totals: Totals
    ) -> SmoothPenalties:
        family = self._base.family
        diagonals = self._base.on_working(self._terms.roughness())[:, self._is_determined]
        sizes = np.ones(fixed.size)
        if len(diagonals):
            has_units = family.estimates_scale or family.dispersion_predictor is not None
            if not has_units and information < _LEAST_INFORMATION:
                raise DataError(
                    f"Under the {family.name} family these rows hold far less information than one "
                    "observation, which is too little for smooths beside random effects. Give the "
                    "response as counts, and scale any weights to a mean of 1."
                )
            sizes = curvature.gram(fixed.design).diagonal()[fixed.chosen]
        return SmoothPenalties.of(diagonals, sizes, None, rounding_deviance(family, totals))

    # The search

    def _descend(
        self, start: Floats, progress: Progress | None, is_free: Mask | None = None
    ) -> Solution | None:
        """Search over the parameters that are free. Return None if the start has no modes."""
        control = self._options.control
        tol = max(control.tol, _FINEST_TOL)
        return descend(self.laplace, start, tol, control.limit, progress, is_free)

    def _descend_or_refuse(
        self, start: Floats, progress: Progress, is_free: Mask | None = None
    ) -> Solution:
        if (solution := self._descend(start, progress, is_free)) is None:
            family = self._base.family
            raise DataError(
                f"The random effects have no proper modes under the {family.link.name} link: "
                f"some group's mean reaches the limit of the {family.name} family, or its "
                "likelihood has no curvature. Choose a link without bounds, such as the log or "
                "logit."
            )
        return solution

    def _with_zeros_restarted(self, solution: Solution) -> Floats:
        """Return ψ with each zero put back to its starting value.

        L is even in a standard deviation, so its gradient at zero vanishes for any number of nodes,
        and a search could never leave.
        """
        return np.where(self._with_exact_zeros(solution) == 0, self._start, solution.params)

    def _with_exact_zeros(self, solution: Solution) -> Floats:
        """Return ψ, with exact zeros for the variances and any shape that came to rest there."""
        params = solution.params.copy()
        if solution.converged:
            split = self.laplace.problem.split
            distances = split(np.abs(params) * np.sqrt(solution.evaluation.matrix.diagonal()))
            split(params).theta[distances.theta < _AT_ZERO] = 0
            split(params).shape[distances.shape < _AT_ZERO] = 0
        return params

    # The conclusion

    def _infinite_coefficients(self) -> tuple[Floats | None, Mask]:
        """Return `Estimate.limits`, and mark the outer coefficients that have any information.

        L is flat in a coefficient that has drifted towards infinity. So it can be left out of the
        numerical Hessian without changing the other standard errors.
        """
        modes = self.modes
        base = self._base
        problem = modes.problem
        is_outer = ~problem.is_inner
        is_informed = np.ones(is_outer.sum(), bool)
        if problem.family.separation_kind != "by drifting":
            return None, is_informed
        if base.absorbed is None:
            gram = modes.curvature.gram(problem.fixed.design).dense()
        else:  # a coefficient may drift together with the absorbed effects
            gram = modes.whole.elimination.schur
        ridge = base.drift_ridge + problem.smooths.total(modes.outer.logs)
        inverse = DenseInformation(gram + np.diag(ridge)).least_damped().inverse()
        limits = base.limits(modes.coefs, inverse)
        if limits is not None and is_outer.any():
            sizes = np.sqrt(base.stabilising_ridge[is_outer])
            scaled = gram[np.ix_(is_outer, is_outer)] / np.outer(sizes, sizes)
            _, order, rank, _ = dpstrf(scaled, tol=_NO_INFORMATION)
            is_informed[order[rank:] - 1] = False
        return limits, is_informed

    def _allow_for_few_groups(
        self, params: Floats, reported: Reported, changes: Reported, limits: Floats | None
    ) -> FewGroups:
        problem = self.modes.problem
        use_t = self._options.use_t
        plain = FewGroups(changes.coefs[:0], None, log_errors_at(self.modes, reported, changes))
        if use_t is False:
            return plain
        first_theta = problem.split(self._start).theta
        if problem.is_gaussian:
            sensitivities = sensitivities_at(self.modes, reported, changes)
            sensitivities = with_zero_variances(sensitivities, self.laplace, params, first_theta)
            return plain._replace(sensitivities=sensitivities)
        if not (use_t or has_few_groups(problem)):
            return plain

        # A predictor without random effects, such as a threshold's, costs the variances nothing.
        integrated = np.ones(len(self._is_determined), bool)
        if (owners := owners_of(self._base.rows)) is not None:
            integrated = np.isin(owners, problem.random.effects.columns.predictors)
        if limits is not None:
            integrated &= limits[self._base.columns[self._base.basis.kept]] == 0
        correction = correct_for_few_groups(
            self.laplace, integrated[self._is_determined], first_theta, self.placement
        )
        if correction is None:
            return plain
        assert correction.sensitivities is not None
        sensitivities = widened(correction.sensitivities, self._is_determined)
        return correction._replace(sensitivities=sensitivities)

    def _conditional_covariance(self, covariance: CrossedCovariance) -> CrossedCovariance:
        """Return a covariance whose M⁻¹ is that of the random effects, given all other parameters.

        `conditional_errors` reads only M⁻¹. In the joint `covariance`, M includes any absorbed
        effects, so it is then factored again without them.
        """
        if self._base.absorbed is None:
            return covariance
        modes = self.modes
        random = modes.problem.random
        no_coefs = np.zeros_like(modes.problem.is_inner)
        alone = modes.information_on(no_coefs, random.effects).factorise().inverse()
        assert isinstance(alone, CrossedCovariance)
        placement = Placement(self._base.estimate, np.empty(0, np.int64), random.effects)
        return placement.covariance(alone, random.factor(modes.outer.theta))

    def _smoothing(self) -> Smoothing:
        """Count the degrees of freedom of the smooths and of the random effects.

        A spherical effect has a penalty of 1, so loses its own diagonal entry of H⁻¹.
        """
        modes = self.modes
        problem = modes.problem
        reduced = modes.whole.reduced()
        information = DenseInformation(reduced.matrix)
        if not information.least_damped().positive:  # a coefficient has drifted, and has none left
            information = information.plus_diagonal(self._base.drift_ridge[self._is_determined])
        inverse = information.least_damped().inverse()
        binding = np.zeros((len(modes.binding), len(problem.is_inner)))
        binding[:, problem.is_inner] = modes.binding[:, : modes.predictor.n_fixed]
        extra_df = df_for_smoothness(modes) if len(modes.outer.logs) else 0.0
        of_fixed = smoothing_of(modes.whole.ridge, inverse, binding, extra_df)
        variances = modes.whole.effects.inverse_diagonal() + inverse.variances(reduced.slopes)
        of_effects = variances * problem.effects.is_random

        # The design has the random columns in every predictor, though some may have no effects.
        is_unused = np.zeros(len(self._base.estimate.coefs), bool)
        random_columns = np.arange(self._terms.random[0].start, self._terms.n_columns)
        is_unused[self._base.estimate.working_positions(random_columns)] = True
        is_unused[self.placement.places] = False
        placed = self.placement.placed
        return Smoothing(
            penalty=placed(np.r_[of_fixed.penalty, 0 * of_effects]),
            shrinkage=placed(np.r_[of_fixed.shrinkage, of_effects]) + is_unused,
            test_shrinkage=placed(np.r_[of_fixed.test_shrinkage, of_effects]) + is_unused,
            extra_df=of_fixed.extra_df,
        )

    def _variances(self, few_groups: FewGroups, random_errors: Floats, llf: float) -> Variances:
        modes = self.modes
        problem = modes.problem
        quadrature = self.laplace.quadrature
        n_random_columns = self._terms.n_columns - self._terms.random[0].start
        n_unpenalised = self._base.estimate.rank - n_random_columns * problem.fixed.linear.n_sets
        n_unpenalised -= int(problem.smooths.is_penalised.sum())
        n_outer = len(modes.outer.theta) + len(modes.outer.logs) + len(modes.outer.shape)
        return Variances(
            covariances=problem.random.covariances_by_term(modes.outer.theta, modes.dispersion),
            log_errors=few_groups.log_errors,
            errors=random_errors,
            counts=self._counts(),
            sensitivities=few_groups.sensitivities,
            dispersion=modes.dispersion,
            llf=llf,
            n_parameters=int(n_unpenalised + n_outer + modes.family.estimates_scale),
            n_nodes=1 if quadrature is None else quadrature.n_nodes,
            by_quadrature=self._by_quadrature,
            restricted_sds=few_groups.restricted_sds,
        )

    def _at_zero(self, params: Floats, log_errors: Floats) -> ZeroVariances | None:
        """Return the errors that go with any variances of zero, less the fixed coefficients'."""
        laplace = self.laplace
        if laplace.quadrature is None and self._options.quadrature is None:
            laplace = replace(laplace, quadrature=rule_for_limits(laplace.problem))
        errors = zero_variances(laplace, params, self._start, self.placement, log_errors)
        if errors is None:
            return None
        n_random = self._terms.n_columns - self._terms.random[0].start
        by_set = errors.of_effects.reshape(self._base.estimate.linear.n_sets, -1)
        return errors._replace(of_effects=by_set[:, -n_random:].ravel())

    def _as_estimated(self, changes: VarianceChanges, coefs: Floats) -> VarianceChanges:
        """Restate the changes of `coefs` as the estimate's are, and drop the random effects'."""
        moves = changes.coefs
        if self._base.absorbed is not None:
            restate = self._base.absorbed.problem.restatement.coefs
            with np.errstate(invalid="ignore"):  # a separated group's effect is infinite
                moved = np.array([restate(coefs + move) for move in moves])
                moves = np.nan_to_num(moved - restate(coefs.copy()))
        n_random = self._terms.n_columns - self._terms.random[0].start
        by_set = moves.reshape(len(moves), self._base.estimate.linear.n_sets, -1)
        return changes._replace(coefs=by_set[..., :-n_random].copy())

    def _at_fitted_curves(self, variances: Variances, estimate: Estimate) -> Variances:
        """Report the likelihood and count the parameters as an additive model does."""
        modes = self.modes
        assert estimate.smoothing is not None
        n_penalised = np.count_nonzero(modes.problem.smooths.is_penalised)
        shrunk_df = estimate.smoothing.shrinkage[self.placement.fixed].sum()
        effective_df = float(n_penalised - shrunk_df + estimate.smoothing.extra_df)
        return variances._replace(
            llf=likelihood_at_curves(modes, self.laplace.quadrature) - self._criterion_gap / 2,
            n_parameters=variances.n_parameters - len(modes.outer.logs) + effective_df,
            integrated_llf=variances.llf,
        )

    def _counts(self) -> Floats:
        """Return the observations in the level of each random column."""
        rows = self._all_rows
        counts = []
        for term in self._terms.random:
            codes = level_codes(rows.design, term.start)
            of_levels = np.bincount(codes, rows.frequencies_or_ones(), term.n_levels)
            counts.append(np.tile(of_levels, len(term.slopes.column_names)))
        return np.concatenate(counts)

    def _refuse_exact_fit(self, estimate: Estimate) -> None:
        """Refuse a fit without residuals, whose likelihood grows without bound as φ shrinks."""
        family = self.modes.family
        if estimate.status is Status.CONVERGED or not family.estimates_scale:
            return
        if estimate.deviance <= rounding_deviance(family, Totals.of(self._all_rows, family)):
            raise DataError(
                "The terms and the random effects fit the response exactly, so it has no residual "
                "variance. If it is the same in every row of a group, fit one row for each group."
            )
