"""Solvers' iterates, over the contours of the deviance that they minimise."""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import check_choice
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.glm import deviance_of, estimate_glm
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import GREY, Axes
from glmnet_bridge.plots.training import same_problem, steps_taken
from glmnet_bridge.results.results import Results
from glmnet_bridge.supported.features import Feature

_N_RADII = 30
_N_ANGLES = 73
_N_CONTOURS = 9
_MOST_BOLD = 60  # iterates. A longer path would hide the others.
_BOLD: canvas.Style = {"linewidth": 1.4, "markersize": 4, "zorder": 3}
_FAINT: canvas.Style = {"linewidth": 0.7, "markersize": 1.5, "zorder": 2}


def solver_paths(
    fits: canvas.Fits[Results],
    x: str | None = None,
    y: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw each solver's path in two coefficients, over the contours of the deviance.

    If the model has other coefficients, the contours have them at about their best values for each
    point, so an iterate's own deviance may be higher than its contour.

    Parameters
    ----------
    fits : results or dict of results
        One GLM of the same rows, such as by IRLS and by gradient descent.
    x, y : str, optional
        The coefficients. By default they are the first two, after the intercept if there are more.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> model = gb.GLM("y ~ x", {"y": [0, 1, 0, 1, 1], "x": [1, 2, 3, 4, 5]})
    >>> gb.plots.solver_paths({name: model.fit(name) for name in ("irls", "gd")}).get_xlabel()
    'Intercept'
    """
    fits = canvas.named(fits, Results, "a GLM")
    first = next(iter(fits.values()))
    for fit in fits.values():
        for feature in (Feature.COEFFICIENTS, Feature.VARIANCE_FUNCTION):
            canvas.require_feature(fit, feature, "a GLM with one linear predictor")
    paths = {name: fit.params_history for name, fit in fits.items()}
    if not all(same_problem(first, fit) for fit in fits.values()):
        raise ValueError("These fits have different deviances. Pass one model of the same rows.")
    optimum = _optimum(first)
    pair = _pair(first, x, y)

    ax = canvas.one_axes(ax, size=(6.4, 4.8))
    entries = []
    for number, (name, fit) in enumerate(fits.items()):
        path = paths[name][pair].to_numpy()
        style = _FAINT if len(path) > _MOST_BOLD else _BOLD
        [line] = ax.plot(*path.T, marker=canvas.marker(number), **canvas.stroke(number), **style)
        entries.append((line, steps_taken(name, fit)))
    columns = [first._spec.column_names.index(name) for name in pair]
    [star] = ax.plot(*optimum.params()[columns], "*", color="black", markersize=11, zorder=5)
    ax.margins(0.15)
    _draw_contours(ax, first, optimum, columns)
    canvas.legend(ax, [*entries, (star, "optimum")])
    has_others = len(optimum.coefs) > 2
    title = "Deviance, with the other coefficients refitted" if has_others else "Deviance"
    return canvas.label(ax, pair[0], pair[1], title)


def _optimum(fit: Results) -> Estimate:
    """Return the maximum-likelihood estimate, which the fits themselves may not have reached."""
    spec = fit._spec
    estimate, _ = estimate_glm(
        fit._observations, len(spec.column_names), spec.intercept, fit.family
    )
    if len(estimate.separated) or estimate.on_boundary or fit._has(Feature.MATCHED_SETS):
        raise ValueError(
            "This plot needs independent rows, and an optimum that is finite and off the "
            "boundary. See params_history for the iterates."
        )
    return estimate


def _pair(fit: Results, x: str | None, y: str | None) -> list[str]:
    names = [name for name in fit._spec.column_names if name not in fit.aliased]
    if len(names) < 2 or (x is not None and x == y):
        raise ValueError("This plot needs two different coefficients. For one, see convergence().")
    for given in (x, y):
        if given is not None:
            check_choice("coefficient", given, names)
    skips_intercept = len(names) > 2 and fit._spec.intercept is not None
    others = (name for name in names[skips_intercept:] if name not in (x, y))
    return [next(others) if given is None else given for given in (x, y)]


def _draw_contours(ax: Axes, fit: Results, optimum: Estimate, columns: list[int]) -> None:
    """Fill the axes with contours, from a polar grid in standard errors about the optimum.

    A rectangular grid would miss the narrow valley of two correlated coefficients.
    """
    picks = optimum.basis.to_working_rows(np.eye(optimum.basis.n_columns)[columns])
    with_pair = optimum.inverse_information.times(picks.T)
    root = np.linalg.cholesky(picks @ with_pair)
    centre = optimum.params()[columns]
    limits = ax.get_xlim(), ax.get_ylim()
    corners = np.array(np.meshgrid(*limits)).reshape(2, -1).T
    reach = np.linalg.norm(np.linalg.solve(root, (corners - centre).T), axis=0).max()

    angles = np.linspace(0, 2 * np.pi, _N_ANGLES)
    radii = 1.01 * reach * np.linspace(0, 1, _N_RADII) ** 2
    points = radii[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    # The other coefficients follow their regression on the pair, as in a quadratic deviance.
    coefs = optimum.coefs + points @ np.linalg.solve(root, with_pair.T)
    deviances = np.apply_along_axis(_deviance_at, 2, coefs, fit, optimum)
    grid_x, grid_y = np.moveaxis(centre + points @ root.T, 2, 0)

    # Levels are closest together near the minimum, so contours show both it and the steep sides.
    excess = np.nanmin(deviances[-1]) - optimum.deviance
    if not excess > 0:  # the whole rim has invalid means
        excess = np.nanmax(deviances) - optimum.deviance
    levels = optimum.deviance + 2 * excess * np.linspace(0, 1, _N_CONTOURS + 1)[1:] ** 3
    contours = ax.contour(grid_x, grid_y, deviances, levels, colors=GREY, linewidths=0.6, zorder=1)
    ax.set(xlim=limits[0], ylim=limits[1])
    ax.clabel(contours, fmt="%.4g", fontsize="x-small")


def _deviance_at(coefs: Floats, fit: Results, optimum: Estimate) -> float:
    with np.errstate(all="ignore"):
        deviance = deviance_of(fit._observations, fit.family, replace(optimum.linear, params=coefs))
    return deviance if np.isfinite(deviance) else np.nan
