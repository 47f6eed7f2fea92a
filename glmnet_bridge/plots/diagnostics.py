"""Residual diagnostics."""

import math
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Array, Floats, TableLike
from glmnet_bridge.errors import DataError
from glmnet_bridge.inference.diagnostics.quantile import quantile_residuals
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import BLUE, GUIDE, LITERAL, RED, Axes, Panels
from glmnet_bridge.plots.thinning import MOST_POINTS, binned_means, dots, some_rows
from glmnet_bridge.results.predictive.errors import eta_for_residuals
from glmnet_bridge.results.results import Results

_MOST_COPIES = 1_000_000
_NAMED_ROWS = 3


def residuals(
    fit: Results, *, data: TableLike | None = None, seed: int = 0, ax: Panels = None
) -> Array:
    """Draw residuals against the linear predictor, their normal Q-Q plot, and their spread.

    A GLM has a fourth panel, of leverage, which names the rows of greatest Cook's distance. A model
    of classes has one panel, of each class's mean residual. A time to an event has two for each
    cause, of martingale and deviance residuals. With random or absorbed effects, the
    residuals are about one draw of those, as `quantile_residuals` are. Lines use every row, while
    the points of large data are a sample with the extremes.

    Parameters
    ----------
    fit : results
        Any fit of a formula, or a point on a path.
    data : table, optional
        The training rows, for a model loaded from a file.
    seed : int
        Decides the quantile residuals of a discrete response, and the draw of any groups' effects.
    ax : sequence of Axes, optional
        One for each panel.

    Returns
    -------
    array of Axes

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7, 8], "x": [0, 1, 2, 3, 4]}, family="poisson")
    >>> gb.plots.residuals(fit)[3].get_xlabel()
    'Leverage'
    """
    canvas.require(fit, Results, "a GLM, a network or path.at(lam)")
    fit = fit._given(data)
    rows = fit._rows().frame.observations
    bins = int(np.clip(math.sqrt(rows.n_rows) / 2, 2, 30))
    if fit._spec.response.is_survival:
        return _of_events(fit, bins, ax)
    rng = np.random.default_rng(seed)
    etas = eta_for_residuals(fit, rng)
    if fit.family.outcome_labels:
        axes = canvas.panels(ax, 1, size=(6.0, 4.2))
        _by_class(axes[0], fit, rows, etas, bins)
        return axes
    eta = etas if etas.ndim == 1 else etas[:, 0]
    pearson = fit._pearson_residuals(etas) / math.sqrt(fit.scale or math.nan)
    has_leverage = fit._answers("get_influence()")
    counts = rows.frequencies_or_ones()
    if not np.isfinite(eta).any():
        raise DataError("Every row is separated, so there are no residuals to draw.")
    kind, normal = _normal_residuals(fit, rows, etas, rng)
    axes = canvas.panels(ax, 3 + has_leverage, 2 if has_leverage else 3)
    _with_trend(axes[0], eta, pearson, binned_means(eta, pearson, counts, bins), "binned mean")
    axes[0].axhline(0, **GUIDE)
    canvas.label(axes[0], "Linear predictor", "Scaled Pearson residual", _title("Residuals", eta))
    _quantiles(axes[1], np.sort(normal[np.isfinite(normal)]), kind)
    centres, squares = binned_means(eta, pearson**2, counts, bins)
    _with_trend(axes[2], eta, abs(pearson), (centres, np.sqrt(squares)), "root mean square")
    axes[2].axhline(1, **GUIDE)
    canvas.label(axes[2], "Linear predictor", "|Scaled Pearson residual|", "Spread")
    if has_leverage:
        _leverage(axes[3], fit)
    return axes


def _of_events(fit: Results, bins: int, ax: Panels) -> Array:
    """Draw each cause's martingale residuals with their trend, and its deviance residuals."""
    causes = fit._spec.response.causes
    counts = fit._observations.weights_or_ones()
    tables = fit._eta, fit.resid_martingale.to_numpy(), fit.resid_deviance.to_numpy()
    etas, martingales, deviances = (table.reshape(len(counts), -1).T for table in tables)
    axes = canvas.panels(ax, 2 * len(causes))
    for k, (left, right) in enumerate(axes.reshape(-1, 2)):
        eta = etas[k]
        title = _title(f"Residuals of {causes[k]}" if len(causes) > 1 else "Residuals", eta)
        trend = binned_means(eta, martingales[k], counts, bins)
        _with_trend(left, eta, martingales[k], trend, "binned mean")
        shown = some_rows(eta, deviances[k])
        right.scatter(eta[shown], deviances[k, shown], color=BLUE, **dots(len(shown)))
        for panel, kind in ((left, "Martingale"), (right, "Deviance")):
            panel.axhline(0, **GUIDE)
            canvas.label(panel, "Linear predictor", f"{kind} residual", title)
    return axes


def _title(title: str, eta: Floats) -> str:
    if separated := np.count_nonzero(np.isinf(eta)):
        return f"{title}, less {separated:,} separated rows"
    return f"{title}, thinned from {len(eta):,} rows" if len(eta) > MOST_POINTS else title


def _with_trend(ax: Axes, x: Floats, y: Floats, trend: tuple[Floats, Floats], name: str) -> None:
    shown = some_rows(x, y)
    ax.scatter(x[shown], y[shown], color=BLUE, **dots(len(shown)))
    (line,) = ax.plot(*trend, color=RED, marker=".")
    canvas.legend(ax, [(line, name)])


def _normal_residuals(
    fit: Results, rows: Observations, eta: Floats, rng: np.random.Generator
) -> tuple[str, Floats]:
    """Return a residual for each observation: a row with a frequency has one for each copy."""
    at = np.arange(rows.n_rows)
    if (counts := rows.frequencies) is not None:
        if counts.sum() <= _MOST_COPIES:
            at = np.repeat(at, counts.astype(np.int64))
        else:
            at = rng.choice(at, _MOST_COPIES, p=counts / counts.sum())
        rows = replace(rows, weights=rows.prior_weights(), frequencies=None).take(at)
    try:
        scales = np.broadcast_to(fit.scale / fit._precisions(), len(eta))[at]
        return "Quantile", quantile_residuals(rows, fit.family, eta[at], scales, rng)
    except ValueError:  # the family has no distribution, or these responses have no place in it
        return "Scaled deviance", fit.resid_deviance.to_numpy()[at] / math.sqrt(fit.scale or 1)


def _quantiles(ax: Axes, ordered: Floats, kind: str) -> None:
    from scipy.special import ndtr, ndtri

    count = len(ordered)
    ranks = np.arange(len(ordered))
    if count > MOST_POINTS:  # evenly along the axis, which keeps every row of the tails
        edge = -ndtri(0.5 / count)
        ranks = np.unique((ndtr(np.linspace(-edge, edge, 1000)) * count).astype(np.int64))
    ax.scatter(ndtri((ranks + 0.5) / count), ordered[ranks], color=BLUE, **dots(len(ranks)))
    ax.axline((0, 0), slope=1, **GUIDE)
    canvas.label(ax, "Normal quantile", f"{kind} residual", "Normal Q-Q")


def _leverage(ax: Axes, fit: Results) -> None:
    canvas.label(ax, "Leverage", "Standardised Pearson residual", "Greatest Cook's distances")
    try:
        influence = fit.get_influence()
        index = fit._rows().frame.index
    except DataError:  # as on a boundary, where the other panels still hold
        ax.text(0.5, 0.5, "This fit has no standard errors", ha="center", transform=ax.transAxes)
        return
    x = influence.hat_matrix_diag
    y = influence.resid_studentized
    distances = influence._cooks_distances
    worst = np.argsort(-distances)[:_NAMED_ROWS]
    worst = worst[np.isfinite(distances[worst])]
    shown = some_rows(x, y)
    ax.scatter(x[shown], y[shown], color=BLUE, **dots(len(shown)))
    ax.scatter(x[worst], y[worst], s=60, facecolors="none", edgecolors=RED)
    for row, lift in zip(worst[np.argsort(y[worst])], (-11, -3, 5), strict=False):
        place = {"xytext": (6, lift), "textcoords": "offset points", "fontsize": "small"}
        ax.annotate(canvas.short(index[row], 20), (x[row], y[row]), **place, **LITERAL)
    ax.axhline(0, **GUIDE)
    ax.margins(x=0.12, y=0.1)
    ax.locator_params(axis="x", nbins=5)


def _by_class(ax: Axes, fit: Results, rows: Observations, eta: Floats, bins: int) -> None:
    means = fit.family.mean(eta)
    response_residuals = fit.family.observed_means(rows.y) - means
    weights = rows.weights_or_ones()
    entries = []
    for code, name in enumerate(fit.family.outcome_labels or ()):
        trend = binned_means(means[:, code], response_residuals[:, code], weights, bins)
        style = canvas.stroke(code) | {"marker": canvas.marker(code), "markersize": 4}
        entries.append((ax.plot(*trend, **style)[0], name))
    ax.axhline(0, **GUIDE)
    canvas.legend(ax, entries)
    canvas.label(ax, "Fitted probability", "Mean response residual", "Binned residuals")
