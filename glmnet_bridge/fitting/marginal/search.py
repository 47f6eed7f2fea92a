"""The one search for the parameters of a model's penalties.

A penalty vᵀPv on coefficients v is a normal prior. Its parameters ψ, which are smoothing parameters
and variances, maximise the likelihood with v integrated out. With D the deviance, φ the dispersion,
v̂ the minimum of D + vᵀPv and H the penalised information there, Laplace's approximation gives

    -2 log L(ψ) = (D(v̂) + v̂ᵀPv̂) / φ + log|H| - log|P|₊ + terms in φ and the family's shape.

Two strategies minimise this, and the model's terms choose between them:

- `WorkingModelSearch`, for smooths alone. H is small, so a quadratic model of D gives the criterion
  at any ψ without reading the rows. Every coefficient is integrated out, which is REML.
- `LaplaceSearch`, if there are random effects. Their covariance is written as a triangular factor,
  so that it may be singular, and the criterion's exact gradient drives a quasi-Newton search.

Either then holds curves to any ``shape=``, at the smoothness that was chosen without it.

Reference: Wood (2011), Fast stable restricted maximum likelihood and marginal likelihood estimation
of semiparametric generalized linear models.
"""

from dataclasses import replace

from glmnet_bridge.fitting.marginal.additive import WorkingModelSearch
from glmnet_bridge.fitting.marginal.mixed import LaplaceSearch
from glmnet_bridge.fitting.marginal.strategy import Optimum, Strategy
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.terms import Terms
from glmnet_bridge.fitting.unpenalised import Unpenalised, fit_unpenalised
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.solvers.objective import Status
from glmnet_bridge.solvers.progress import Progress


def strategy_for(data: Dataset, terms: Terms, base: Unpenalised, options: GLMOptions) -> Strategy:
    if not terms.random:
        return WorkingModelSearch(terms, base, options)
    assert isinstance(data, Observations)
    return LaplaceSearch(data, terms, base, options)


def search(strategy: Strategy, terms: Terms, base: Unpenalised, options: GLMOptions) -> Optimum:
    """Choose the penalties, impose any shapes, and return the fit there."""
    constraints = base.on_working(terms.constraints(base.estimate))
    with Progress(options.control.progress, "iteration") as progress:
        strategy.minimise(progress)
        if (constraints @ strategy.coefs < 0).any():
            strategy.constrain(constraints, progress)
    optimum = strategy.conclude()
    if base.absorbed is not None and base.estimate.status is Status.DRIFTING:
        # No penalty stops an unpenalised coefficient, and its separation could not be resolved.
        return optimum._replace(estimate=replace(optimum.estimate, status=Status.DRIFTING))
    return optimum


def llf_without_variances(rows: Observations, terms: Terms, options: GLMOptions) -> float:
    """Return the criterion's likelihood for a mixed model whose variances are all zero.

    That is the additive model's with its smooths integrated out, just as the mixed model's are.
    """
    options = replace(options, quadrature=1)
    base = fit_unpenalised(rows, terms, options.family)
    return LaplaceSearch(rows, terms, base, options).llf_without_variances()
