"""Choosing the penalties' strengths, in turn with any dispersion or shape of the family."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import Totals
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.families.zeros import TwoPart
from glmnet_bridge.fitting.boundary import Barrier
from glmnet_bridge.fitting.dispersion import effective_count
from glmnet_bridge.fitting.objective import Deviance, Penalised
from glmnet_bridge.fitting.shape import shape_likelihood, shape_of
from glmnet_bridge.fitting.smoothing.search import Reml, Search
from glmnet_bridge.fitting.smoothing.working import Criterion, WorkingModel
from glmnet_bridge.likelihoods.base import Curvature, Loss
from glmnet_bridge.likelihoods.independent import IndependentRows
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.line_search import Point
from glmnet_bridge.solvers.objective import Iteration, Objective, Status
from glmnet_bridge.solvers.progress import Progress

MOST_ROUNDS = 50
_BARRIER = 1e-3  # in units of dispersion: it keeps the means inside their range, and little more


class Precision(NamedTuple):
    """How well to fit the coefficients, in standard errors; the criterion; and the dispersion."""

    coefficients: float
    criterion: float
    nuisance: float


EXACT = Precision(1e-4, 1e-8, 1e-5)
#: With many rows the deviance is so nearly quadratic that a working model does the rest.
AMPLE = Precision(3.0, 0.02, 1e-3)
ROUGH = Precision(1.0, 1.0, 0.05)


class Chosen(NamedTuple):
    """The logs of the strengths, the coefficients there, and the working model that gave both."""

    logs: Floats | None
    params: Floats
    family: Family
    model: WorkingModel | None = None
    status: Status = Status.CONVERGED
    history: tuple[Iteration, ...] = ()
    shape_error: float | None = None


@dataclass(frozen=True, eq=False)
class Chooser:
    """Rows and any `sample`, each penalty's `diagonals`, and a ridge on what is `held`.

    With `barrier`, means are kept away from the edge of their range, where Laplace's approximation
    fails.
    """

    data: Dataset
    sample: Dataset | None
    diagonals: Floats
    held: Floats
    free_shape: bool
    barrier: bool
    precision: Precision
    limit: int

    def choose(self, chosen: Chosen, progress: Progress) -> Chosen:
        totals = self.data.total(Totals.of, chosen.family)
        n_unpenalised = int(np.count_nonzero(~self.diagonals.any(axis=0)))
        df = max(totals.nobs - n_unpenalised, 1.0) if chosen.family.estimates_scale else None
        for _ in range(MOST_ROUNDS):
            chosen = self._search(chosen, totals, df, progress)
            moves = []
            if df is not None:
                moves.append((df, df := self._df_resid(chosen, df, totals.nobs, n_unpenalised)))
            if self.free_shape:
                before, chosen = chosen.family, self.with_shape(chosen)
                moves.append((shape_of(before), shape_of(chosen.family)))
            if all(math.isclose(*move, rel_tol=self.precision.nuisance) for move in moves):
                return chosen
        return chosen._replace(status=Status.MAXITER)

    def plain(self, family: Family, totals: Totals, loss: Loss | None = None) -> Objective:
        deviance = Deviance.linear(self.data, family, totals)
        if loss is not None:
            deviance = replace(deviance, likelihood=IndependentRows(loss))
        return Penalised(deviance, Ridge(self.held)) if self.held.any() else deviance

    def _search(self, last: Chosen, totals: Totals, df: float | None, progress: Progress) -> Chosen:
        family, plain = last.family, self.plain(last.family, totals)
        loss: Loss = family
        if last.model is None:
            first = plain.evaluate(last.params, sizing_curvature(family))
            least = rounding_deviance(family, totals)
            criterion = Criterion.of(self.diagonals, first.matrix, df, least)
        else:
            criterion = last.model.criterion._replace(df_resid=df)
        if self.barrier:
            unit = plain.dispersion(plain.evaluate(last.params, Curvature.NONE).deviance)
            plain = self.plain(family, totals, loss := Barrier(family, _BARRIER * unit))
        logs = criterion.first_logs if last.logs is None else last.logs
        # Laplace's approximation takes the observed information, unless that is indefinite.
        for method in ("newton", "irls"):
            control = Control(method, self.precision.coefficients, progress=False)
            reml = Reml(
                self.data,
                self.sample or self.data,
                family,
                loss,
                plain,
                criterion,
                control,
                last.params,
            )
            here = Point(logs, reml.evaluate(logs, Curvature.NONE))
            if math.isfinite(here.evaluation.deviance) and (method == "irls" or _is_convex(reml)):
                break
        else:
            raise DataError(
                f"The smooths cannot be fitted: the {family.name} deviance under the "
                f"{family.link.name} link has no finite, curved minimum here. Check for extreme "
                "values, or choose another link."
            )
        search = Search(reml, here, self.precision.criterion, self.limit)
        solution = search.descend(progress)
        logs = search.logs if solution.converged else solution.params
        params = search.model.optimum(logs)
        if any(map(math.isfinite, family.eta_range)):
            feasible = math.isfinite(plain.evaluate(params, Curvature.NONE).deviance)
            params = params if feasible else reml.start
        history = _joined(last.history, solution.history, reml.origin)
        return Chosen(
            logs, params, family, search.model, solution.status, history, last.shape_error
        )

    def with_shape(self, chosen: Chosen) -> Chosen:
        likelihood = shape_likelihood(self.data, chosen.family)
        family, error = likelihood.maximise(chosen.params, chosen.family)
        return chosen._replace(family=family, shape_error=error)

    def _df_resid(self, chosen: Chosen, df: float, nobs: float, n_unpenalised: int) -> float:
        """Return what the penalised deviance must be divided by, to estimate the dispersion.

        That comes from the likelihood. Without one it comes from Pearson's statistic, since the
        deviance of small counts or of many zeros understates the dispersion.
        """
        family, model, logs = chosen.family, chosen.model, chosen.logs
        assert model is not None
        assert logs is not None
        deviance = model.penalised_deviance(logs)
        count = self.data.total(effective_count, family, deviance / df)
        if math.isnan(count) and isinstance(family, ExponentialFamily):
            penalty = float(np.exp(logs) @ self.diagonals @ chosen.params**2)
            squares = self.data.total(_pearson, family, chosen.params) + penalty
            if squares > 1e6 * model.criterion.least_deviance:
                return max(nobs - n_unpenalised, 1.0) * deviance / squares
        return df if math.isnan(count) else max(count - n_unpenalised, 1.0)


def sizing_curvature(family: Family) -> Curvature:
    """Return the information against which a penalty counts as weak or strong.

    In a two-part model, a zero at a far value may have a vast mean, and so a vast expected
    information, although it says nothing of that mean.
    """
    return Curvature.OBSERVED if isinstance(family, TwoPart) else Curvature.EXPECTED


def rounding_deviance(family: Family, totals: Totals) -> float:
    """Return what rounding leaves of an exact fit's: far less than the floor of a solver."""
    return 1e-10 * totals.nobs * family.least_dispersion(totals)


def _joined(
    earlier: tuple[Iteration, ...], later: tuple[Iteration, ...], origin: float
) -> tuple[Iteration, ...]:
    """Join two searches' histories, whose criteria differ by a constant as the dispersion does."""
    later = tuple(each._replace(deviance=each.deviance + origin) for each in later)
    if not earlier:
        return later
    shift = later[0].deviance - earlier[-1].deviance
    return (*(each._replace(deviance=each.deviance + shift) for each in earlier), *later[1:])


def _is_convex(reml: Reml) -> bool:
    assert reml.latest is not None
    matrix = reml.latest.reduced.matrix
    return reml.family.is_canonical or np.linalg.eigvalsh(matrix)[0] > -1e-9 * matrix.trace()


def _pearson(part: Observations, family: ExponentialFamily, params: Floats) -> float:
    return family.pearson_statistic(part.y, part.linear_predictor(params), part.weights)
