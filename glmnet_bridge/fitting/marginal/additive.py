"""The strategy for smooths without random effects: REML by working models.

The parameters are the working fixed coefficients, and then any absorbed effects. The smoothing
parameters are searched as ρ = log λ. An unknown dispersion is profiled out as φ = Dₚ / `df_resid`,
where Dₚ is the penalised deviance. Outside the Gaussian family `df_resid` depends on the fit, so
the search for ρ alternates with updates of it, and of any shape parameter of the family.

With many rows ρ is first chosen on a sample. One last fit at the chosen values gives the
coefficients and their covariance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import Totals
from glmnet_bridge.fitting.alternation import MOST_ROUNDS, alternate_with_shape
from glmnet_bridge.fitting.boundary import Barrier, follow_barrier, has_edges, may_be_jammed
from glmnet_bridge.fitting.dispersion import effective_count
from glmnet_bridge.fitting.effects import Placement
from glmnet_bridge.fitting.estimate import Estimate, Smoothing
from glmnet_bridge.fitting.marginal.reml import Reml, RemlDescent
from glmnet_bridge.fitting.marginal.smoothness import (
    SmoothPenalties,
    rounding_deviance,
    sizing_curvature,
)
from glmnet_bridge.fitting.marginal.strategy import Optimum, feasible_start, smoothing_of
from glmnet_bridge.fitting.marginal.working_model import WorkingModel
from glmnet_bridge.fitting.objective import Deviance, Dispersion, Penalised, with_ridge
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.shape import (
    has_free_shape,
    shape_likelihood,
)
from glmnet_bridge.fitting.terms import Terms
from glmnet_bridge.fitting.unpenalised import Unpenalised
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.independent import IndependentRows
from glmnet_bridge.linalg.absorption import rank_of
from glmnet_bridge.linalg.bordered import IterativeSolves
from glmnet_bridge.linalg.covariance import undefined_covariance
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.predictors.grouped import AnyLinearPredictor, GroupedPredictor
from glmnet_bridge.predictors.joint_design import JointDesign
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.constrained import Constrained
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.line_search import Point
from glmnet_bridge.solvers.objective import Iteration, Solution, Status
from glmnet_bridge.solvers.progress import Progress

_BARRIER = 1e-3  # in units of dispersion: it keeps the means inside their range, and little more
# With more absorbed effects than this outside the largest grouping, they are solved for by
# iteration, and only the largest grouping's are integrated out of the criterion.
_MOST_FOR_EXACT_CRITERION = 2_000


class _Precision(NamedTuple):
    """The tolerances of a search.

    Attributes
    ----------
    coefficients : float
        For the coefficients at each ρ, in standard errors.
    criterion : float
        For the REML criterion.
    nuisance : float
        For the relative change in `df_resid`, and for any shape parameter.
    """

    coefficients: float
    criterion: float
    nuisance: float


_EXACT = _Precision(1e-4, 1e-8, 1e-5)
#: With many rows the deviance is so nearly quadratic that the working model, which is its quadratic
#: approximation, finds the optimum even from a few standard errors away.
_MANY_ROWS = _Precision(3.0, 0.02, 1e-3)
_PILOT = _Precision(1.0, 1.0, 0.05)
# A Pearson statistic under this multiple of the rounding error is that of an exact fit.
_EXACT_FIT = 1e6


class _Choice(NamedTuple):
    """The log smoothing parameters, the coefficients there, and the working model that gave both.

    `df_resid` is what the criterion divided the penalised deviance by, if the dispersion is
    unknown.
    """

    log_lambda: Floats | None
    params: Floats
    family: Family
    shape_error: float | None
    model: WorkingModel | None = None
    df_resid: float | None = None
    status: Status = Status.CONVERGED
    history: tuple[Iteration, ...] = ()

    @property
    def penalised_edf(self) -> float:
        if self.model is None or self.log_lambda is None:
            return 0.0
        return self.model.penalised_edf(self.log_lambda)


class _FinalFit(NamedTuple):
    """The coefficients at the chosen smoothing parameters, and the constraints that bind there."""

    solution: Solution
    on_boundary: bool
    binding: Floats


@dataclass(frozen=True, eq=False)
class _Chooser:
    """Chooses the smoothing parameters by REML, on all the rows or on a pilot sample.

    Attributes
    ----------
    diagonals : array
        A row for each smoothing parameter's penalty, over all the parameters.
    ridge : array
        A fixed penalty, on parameters that the data do not determine.
    n_unpenalised : int
        How many independent parameters have a flat prior.
    barrier : bool
        Keep the means away from the edge of their range, where Laplace's approximation fails.
    """

    rows: Dataset
    sample: Dataset | None
    predictor: AnyLinearPredictor
    diagonals: Floats
    ridge: Floats
    n_unpenalised: int
    free_shape: bool
    barrier: bool
    precision: _Precision
    limit: int

    def deviance(self, family: Family) -> Deviance:
        scale = Dispersion.of(family, self.rows.total(Totals.of, family))
        return Deviance(self.rows, family.joint_likelihood, self.predictor, scale)

    def choose(self, start: _Choice, progress: Progress) -> _Choice:
        """Minimise the criterion in ρ repeatedly, until `df_resid` and any shape have settled."""
        totals = self.rows.total(Totals.of, start.family)
        df_resid = None
        if start.family.estimates_scale:
            df_resid = max(totals.nobs - self.n_unpenalised, 1.0)
        next_df: float | None = df_resid

        def descend(choice: _Choice, family: Family) -> _Choice:
            nonlocal next_df
            choice = self._descend(choice._replace(family=family, df_resid=next_df), progress)
            if next_df is not None:
                next_df = self._df_resid(choice, totals.nobs)
            return choice

        def is_settled(choice: _Choice) -> bool:
            if choice.df_resid is None or next_df is None:
                return True
            return math.isclose(choice.df_resid, next_df, rel_tol=self.precision.nuisance)

        choice = descend(start, start.family)
        if self.free_shape:
            likeliest = self.likeliest_shape(start.family)
            alternated = alternate_with_shape(
                choice,
                start.family,
                likeliest=lambda fit, family: likeliest(fit.params, family, fit.penalised_edf),
                refit=descend,
                tol=self.precision.nuisance,
                is_settled=is_settled,
                ends_with_refit=False,
            )
            choice = alternated.fit._replace(family=alternated.family, shape_error=alternated.error)
            return choice if alternated.converged else choice._replace(status=Status.MAXITER)
        for _ in range(MOST_ROUNDS):
            if is_settled(choice):
                return choice
            choice = descend(choice, choice.family)
        return choice._replace(status=Status.MAXITER)

    def likeliest_shape(
        self, family: Family
    ) -> Callable[[Floats, Family, float], tuple[Family, float]]:
        """Return what estimates the shape, given the parameters, a start and the curves' edf.

        The curves follow some of the noise, so the shape's likelihood is adjusted for them. Their
        leverage is taken to be spread evenly over the rows.
        """
        likelihood = shape_likelihood(self.rows, family)
        weight = self.rows.total(Totals.of, family).weight

        def likeliest(params: Floats, start: Family, edf: float) -> tuple[Family, float]:
            return likelihood.maximise(params, start, self.predictor, edf / weight)

        return likeliest

    def _descend(self, last: _Choice, progress: Progress) -> _Choice:
        family = last.family
        deviance = self.deviance(family)
        unpenalised = with_ridge(deviance, self.ridge)
        if last.model is None:
            information = unpenalised.evaluate(last.params, sizing_curvature(family)).matrix
            least = rounding_deviance(family, self.rows.total(Totals.of, family))
            penalties = SmoothPenalties.of(
                self.diagonals, information.diagonal(), last.df_resid, least
            )
        else:
            penalties = last.model.penalties._replace(df_resid=last.df_resid)
        if self.barrier:
            unit = deviance.dispersion(unpenalised.evaluate(last.params, Curvature.NONE).deviance)
            with_barrier = IndependentRows(Barrier(family, _BARRIER * unit))
            deviance = replace(deviance, likelihood=with_barrier)

        log_lambda = penalties.first_logs if last.log_lambda is None else last.log_lambda
        reml, here = self._criterion(deviance, family, penalties, log_lambda, last.params)
        descent = RemlDescent(reml, here, self.precision.criterion, self.limit)
        solution = descent.descend(progress)
        log_lambda = descent.logs if solution.converged else solution.params
        params = descent.model.optimum(log_lambda)
        if has_edges(family) and math.isinf(deviance.evaluate(params, Curvature.NONE).deviance):
            params = reml.start
        return last._replace(
            log_lambda=log_lambda,
            params=params,
            model=descent.model,
            status=solution.status,
            history=_joined(last.history, solution.history, reml.origin),
        )

    def _criterion(
        self,
        deviance: Deviance,
        family: Family,
        penalties: SmoothPenalties,
        log_lambda: Floats,
        start: Floats,
    ) -> tuple[Reml, Point]:
        """Use the observed information, as Laplace's method does, unless it is indefinite."""
        for method in ("newton", "irls"):
            control = Control(method, self.precision.coefficients, progress=False)
            reml = Reml(deviance, self.ridge, self.sample, family, penalties, control, start)
            here = Point(log_lambda, reml.evaluate(log_lambda, Curvature.NONE))
            if math.isfinite(here.evaluation.deviance) and (method == "irls" or reml.is_convex):
                return reml, here
        raise DataError(
            f"The smooths cannot be fitted: the {family.name} deviance under the "
            f"{family.link.name} link has no finite, curved minimum here. Check for extreme "
            "values, or choose another link."
        )

    def _df_resid(self, choice: _Choice, nobs: float) -> float:
        """Return what the penalised deviance must be divided by, to estimate the dispersion.

        That comes from the likelihood. Without one it comes from Pearson's statistic, since the
        deviance of small counts or of many zeros understates the dispersion.
        """
        family = choice.family
        assert choice.model is not None
        assert choice.log_lambda is not None
        assert choice.df_resid is not None
        deviance = choice.model.penalised_deviance(choice.log_lambda)
        count = self.rows.total(effective_count, family, deviance / choice.df_resid)
        if not math.isnan(count):
            return max(count - self.n_unpenalised, 1.0)
        if family.has_variance_function:
            penalty = float(choice.model.penalties.total(choice.log_lambda) @ choice.params**2)
            squares = self.rows.total(_pearson, family, self.predictor, choice.params) + penalty
            if squares > _EXACT_FIT * choice.model.penalties.least_deviance:
                return max(nobs - self.n_unpenalised, 1.0) * deviance / squares
        return choice.df_resid


class WorkingModelSearch:
    """The `Strategy` for smooths, with or without absorbed effects."""

    def __init__(self, terms: Terms, base: Unpenalised, options: GLMOptions) -> None:
        self._base = base
        self._control = replace(options.control, progress=False)
        diagonals = base.on_working(terms.roughness())
        chooser = _Chooser(
            rows=base.rows,
            sample=base.sample,
            predictor=LinearPredictor.of(base.family),
            diagonals=diagonals,
            ridge=base.held + base.drift_ridge,
            n_unpenalised=int(np.count_nonzero(~diagonals.any(axis=0))),
            free_shape=has_free_shape(options.family),
            barrier=base.estimate.on_boundary,
            precision=_MANY_ROWS if base.is_large else _EXACT,
            limit=options.control.limit,
        )
        self._first_params = base.coefs
        if base.absorbed is not None:
            chooser = _with_absorbed_effects(chooser, base)
            self._first_params = np.r_[base.coefs, base.absorbed.effects]
        self._chooser = chooser
        self._choice = _Choice(None, self._first_params, base.family, base.estimate.shape_error)
        self._final: _FinalFit

    @property
    def coefs(self) -> Floats:
        return self._final.solution.params[: len(self._base.coefs)]

    def minimise(self, progress: Progress) -> None:
        chooser = self._chooser
        start = self._choice
        if not len(chooser.diagonals):  # every curve has too few values to be more than a line
            self._choice = start._replace(
                log_lambda=np.empty(0), history=self._base.estimate.history
            )
            self._final = self._fit_freely()
            return
        if self._base.sample is not None:
            start = self._pilot(start, progress)
        self._choice = chooser.choose(start, progress)
        self._final = self._fit_freely()
        if self._final.on_boundary and not chooser.barrier:
            self._choice = replace(chooser, barrier=True).choose(start, progress)
            self._final = self._fit_freely()

    def constrain(self, constraints: Floats, progress: Progress) -> None:
        chooser = self._chooser
        family = self._choice.family
        n_effects = len(self._first_params) - constraints.shape[1]
        constraints = np.pad(constraints, [(0, 0), (0, n_effects)])

        def fit_within(start: Floats, family: Family) -> _FinalFit:
            deviance = chooser.deviance(family)
            objective = Penalised(deviance, self._penalty())
            solver = Constrained(objective, start, constraints, self._control)
            solution = solver.descend()
            on_boundary = has_edges(family) and may_be_jammed(deviance, family, solution)
            return _FinalFit(solution, on_boundary, solver.binding)

        free = self._final.solution
        objective = Penalised(chooser.deviance(family), self._penalty())
        points = [free.params, self._first_params]
        start = feasible_start(objective, constraints, free.evaluation.matrix, points, family)
        self._final = fit_within(start, family)
        if not (chooser.free_shape and len(self._final.binding)):
            return
        # The means have moved, and each binding constraint takes back a degree of freedom at most.
        likeliest = chooser.likeliest_shape(family)
        edf = max(self._choice.penalised_edf - len(self._final.binding), 0.0)
        alternated = alternate_with_shape(
            self._final,
            family,
            likeliest=lambda fit, family: likeliest(fit.solution.params, family, edf),
            refit=lambda fit, family: fit_within(fit.solution.params, family),
            tol=chooser.precision.nuisance,
        )
        self._final = alternated.fit
        self._choice = self._choice._replace(
            family=alternated.family,
            shape_error=alternated.error,
            status=self._choice.status if alternated.converged else Status.MAXITER,
        )

    def conclude(self) -> Optimum:
        base = self._base
        choice = self._choice
        solution, on_boundary, binding = self._final
        assert choice.log_lambda is not None
        inverse = solution.evaluation.matrix.inverse()
        status = choice.status if solution.converged and not on_boundary else solution.status
        if inverse is None and solution.converged and not on_boundary:
            status = Status.STALLED
        extra_df = 0.0 if choice.model is None else choice.model.extra_df(choice.log_lambda)
        penalty = np.exp(choice.log_lambda) @ self._chooser.diagonals
        limits = None
        if inverse is not None and choice.family.separation_kind == "by drifting":
            of_fixed = (
                inverse if base.absorbed is None else inverse.among(np.arange(len(base.coefs)))
            )
            limits = base.limits(self.coefs, of_fixed)
        estimate = replace(
            base.estimate,
            linear=replace(base.estimate.linear, params=solution.params),
            inverse_information=inverse or undefined_covariance(len(penalty)),
            deviance=(solution.evaluation.unpenalised or solution.evaluation).deviance,
            status=status,
            history=choice.history,
            on_boundary=on_boundary,
            shape_error=choice.shape_error,
            smoothing=smoothing_of(penalty, inverse, binding, extra_df),
            limits=limits,
        )
        if base.absorbed is not None:
            estimate = self._restated(estimate)
        if on_boundary:
            estimate = replace(
                estimate, inverse_information=undefined_covariance(len(estimate.coefs))
            )
        return Optimum(estimate, choice.family)

    def _restated(self, solved: Estimate) -> Estimate:
        """Carry an estimate of the solver's parameters over to the absorbed design's columns."""
        assert self._base.absorbed is not None
        assert solved.smoothing is not None
        problem = self._base.absorbed.problem
        predictor = self._chooser.predictor
        assert isinstance(predictor, GroupedPredictor)
        ridge = self._penalty().quadratic[: predictor.n_fixed]
        information = problem.exact_information(self._choice.family, predictor, solved.coefs, ridge)
        coefs, covariance = problem.restated(solved.coefs, information)
        placed = Placement(problem.template, problem.places, problem.absorbed.effects).placed
        penalty, shrinkage, test_shrinkage, extra_df = solved.smoothing
        return replace(
            solved,
            linear=replace(solved.linear, params=coefs),
            inverse_information=covariance,
            smoothing=Smoothing(
                placed(penalty), placed(shrinkage), placed(test_shrinkage), extra_df
            ),
        )

    def _penalty(self) -> Ridge:
        assert self._choice.log_lambda is not None
        return Ridge(
            np.exp(self._choice.log_lambda) @ self._chooser.diagonals + self._chooser.ridge
        )

    def _pilot(self, start: _Choice, progress: Progress) -> _Choice:
        """Return a start for the search on all the rows, from a rough one on the sample.

        λ is a prior precision, so it carries over unchanged. Its soft bounds are set against the
        information, so they grow with the number of rows.
        """
        sample = self._base.sample
        assert sample is not None
        rough = replace(self._chooser, rows=sample, precision=_PILOT).choose(start, progress)
        assert rough.model is not None
        assert rough.log_lambda is not None
        growth = self._base.rows.n_rows / sample.n_rows
        penalties = rough.model.penalties
        penalties = penalties._replace(
            weak=penalties.weak + math.log(growth),
            strong=penalties.strong + math.log(growth),
            least_deviance=penalties.least_deviance * growth,
        )
        log_lambda = np.minimum(rough.log_lambda, penalties.strong)
        return rough._replace(
            log_lambda=log_lambda, model=replace(rough.model, penalties=penalties), history=()
        )

    def _fit_freely(self) -> _FinalFit:
        """Fit the coefficients in full at the chosen smoothing parameters, with no constraints."""
        family = self._choice.family
        start = self._choice.params
        deviance = self._chooser.deviance(family)
        objective = Penalised(deviance, self._penalty())
        solution = newton.minimise(objective, start, self._control, reuse=self._base.is_large)
        on_boundary = False
        if has_edges(family) and may_be_jammed(deviance, family, solution):
            solution, on_boundary = follow_barrier(deviance, family, start, objective.penalty)
        kind = solution.curvature
        # Under a canonical link, the observed and the expected information are the same.
        either_will_do = kind != Curvature.NONE and family.is_canonical
        if kind != family.information_kind and not either_will_do:
            evaluation = objective.evaluate(solution.params, family.information_kind)
            solution = replace(solution, evaluation=evaluation)
        return _FinalFit(solution, on_boundary, binding=np.empty((0, len(start))))


def _with_absorbed_effects(chooser: _Chooser, base: Unpenalised) -> _Chooser:
    """Add the absorbed effects to the parameters, with an exact factor if that is cheap."""
    assert base.absorbed is not None
    problem = base.absorbed.problem
    effects = problem.absorbed.effects
    predictor = GroupedPredictor(JointDesign(problem.fixed, effects.columns))
    if effects.size - effects.groupings[0].block.size <= _MOST_FOR_EXACT_CRITERION:
        effects = base.absorbed.identified_effects()
        rank = int(np.count_nonzero(effects.prior == 0))
    else:
        predictor = replace(predictor, solves=IterativeSolves(step_tol=1e-6, slopes_tol=1e-7))
        rank, _ = rank_of(sorted(problem.absorbed.groupings, key=lambda levels: -levels.size))
    return replace(
        chooser,
        predictor=predictor,
        diagonals=np.pad(chooser.diagonals, [(0, 0), (0, effects.size)]),
        ridge=np.r_[chooser.ridge, effects.prior],
        n_unpenalised=chooser.n_unpenalised + rank,
    )


def _joined(
    earlier: tuple[Iteration, ...], later: tuple[Iteration, ...], origin: float
) -> tuple[Iteration, ...]:
    """Join two descents' histories, whose criteria differ by a constant as the dispersion does."""
    later = tuple(step._replace(deviance=step.deviance + origin) for step in later)
    if not earlier:
        return later
    shift = later[0].deviance - earlier[-1].deviance
    return (*(step._replace(deviance=step.deviance + shift) for step in earlier), *later[1:])


def _pearson(
    part: Observations, family: Family, predictor: AnyLinearPredictor, params: Floats
) -> float:
    return family.pearson_statistic(part.y, predictor.on_working(part, params), part.weights)
