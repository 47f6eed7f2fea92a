"""How well predictions sort the rows: lift, double lift, and the Lorenz and decision curves."""

from collections.abc import Sequence

import numpy as np

from glmnet_bridge._typing import Floats, Indices, TableLike
from glmnet_bridge.classic.sigmoid import SigmoidNeuronResults
from glmnet_bridge.errors import DataError, check_count
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.diagnostics.measures import gini
from glmnet_bridge.inference.rating.one_way import totals
from glmnet_bridge.inference.scored import Scored, equal_weight_bins, rounded_ranks
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import GREY, GUIDE, Artist, Axes
from glmnet_bridge.plots.predictions import thinned_curve
from glmnet_bridge.plots.series import (
    Models,
    Series,
    rate_name,
    read_series,
    rows_name,
    volume_name,
)
from glmnet_bridge.results.results import Results

_MOST_BINS = 1000
_THRESHOLDS = 100


def lift(
    fits: Models,
    *,
    data: TableLike | None = None,
    bins: int = 10,
    unseen: Unseen = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Draw actual and predicted rates, in bins of equal exposure from the lowest predicted rate.

    A steep rise shows that a model separates risks, and lines that agree show that it prices them.
    Without an exposure, the bins have equal weight. Equal rates share a bin.

    Parameters
    ----------
    fits : results, dict of results, or Comparison
        Each model sorts the rows for itself. A comparison gives held-out predictions.
        A dict may also hold products, predicted means and scikit-learn estimators, as in
        `glmnet_bridge.compare` with `data` as its test rows.
    data : table, optional
        Rows to predict, with their responses. By default, those of each fit.
    bins : int, default 10
    unseen : {"raise", "nan", "base"}
        For the rows of `data`, as in a fit's ``validate``.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> cells = {"claims": [2, 3, 6, 7], "years": [40, 10, 30, 20], "young": [0, 0, 1, 1]}
    >>> fit = gb.fit("claims ~ young", cells, family="poisson", exposure="years")
    >>> gb.plots.lift(fit).lines[0].get_ydata().tolist()
    [0.1, 0.26]
    """
    bins = check_count("bins", bins, most=_MOST_BINS)
    series = _read(fits, data, unseen)
    ax = canvas.one_axes(ax)
    entries = []
    for number, (name, scored, _) in enumerate(series):
        middles, actual, predicted = _binned_rates(scored, scored.rate_ranks, bins)
        style = {"color": canvas.colour(number), "marker": canvas.marker(number), "markersize": 5}
        drawn = ax.plot(middles, actual, **style)[0]
        entries.append((drawn, canvas.joined(name or None, "actual")))
        drawn = ax.plot(middles, predicted, "--", markerfacecolor="white", **style)[0]
        entries.append((drawn, canvas.joined(name or None, "predicted")))
    canvas.legend(ax, entries, loc="upper left")
    first = series[0].scored
    _percent_axis(ax)
    across = f"Share of {volume_name(first)}, from the lowest prediction"
    return canvas.label(ax, across, rate_name(first), f"Lift on {rows_name(fits, data)}")


def double_lift(
    fits: Models,
    *,
    data: TableLike | None = None,
    bins: int = 10,
    unseen: Unseen = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Draw the actual rate and two models', in bins by the ratio of the second's to the first's.

    The models disagree most at the two ends. The better one follows the actual rate there.

    Parameters
    ----------
    fits : dict of two results, or a Comparison of two
    data, bins, unseen, ax
        As for `lift`.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> cells = {"claims": [2, 3, 6, 7], "young": [0, 0, 1, 1]}
    >>> fits = {rhs: gb.fit(f"claims ~ {rhs}", cells, family="poisson") for rhs in ("1", "young")}
    >>> gb.plots.double_lift(fits).lines[0].get_ydata().tolist()
    [2.5, 6.5]
    """
    bins = check_count("bins", bins, most=_MOST_BINS)
    series = _read(fits, data, unseen)
    first, second = _two_of_the_same_rows(series)
    with np.errstate(divide="ignore", invalid="ignore"):  # separation makes a mean zero
        ranks = rounded_ranks(np.log(second.predicted / first.predicted), 1.0)
    middles, actual, _ = _binned_rates(first, ranks, bins)
    ax = canvas.one_axes(ax)
    entries = [(ax.plot(middles, actual, "o-", color="black", markersize=5)[0], "actual")]
    for number, (name, scored, _) in enumerate(series):
        style = canvas.stroke(number + 1) | {"color": canvas.colour(number), "markersize": 5}
        predicted = _binned_rates(scored, ranks, bins)[2]
        line = ax.plot(middles, predicted, marker=canvas.marker(number + 1), **style)[0]
        entries.append((line, name))
    canvas.legend(ax, entries, loc="best")
    _percent_axis(ax)
    ratio = " / ".join(canvas.short(name, 16) for name, _, _ in series[::-1])
    across = f"Share of {volume_name(first)}, from the lowest {ratio}"
    return canvas.label(ax, across, rate_name(first), f"Double lift on {rows_name(fits, data)}")


def lorenz(
    fits: Models,
    *,
    data: TableLike | None = None,
    unseen: Unseen = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of the response against that of the exposure, from the lowest predicted rate.

    The legend gives the Gini index, as `validate` does: twice the area below the diagonal. For a
    probability that is divided by a perfect model's, whose curve is drawn too.

    Parameters
    ----------
    fits, data, unseen, ax
        As for `lift`. A comparison's curve pools the folds, while its index ranks within each.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
    >>> gb.plots.lorenz(fit).get_legend().get_texts()[0].get_text()
    'Gini 0.222'
    """
    series = _read(fits, data, unseen)
    curves = [_lorenz_points(scored) for _, scored, _ in series]
    ax = canvas.one_axes(ax, (5.4, 4.8))
    entries = []
    first = series[0].scored
    for number, ((name, scored, _), curve) in enumerate(zip(series, curves, strict=True)):
        index = f"Gini {gini(scored, scored.weights):.3f}"
        name = f"{canvas.short(name)} ({index})" if name else index
        entries.append((ax.plot(*curve, **canvas.stroke(number))[0], name))
    ax.plot([0, 1], [0, 1], **GUIDE)
    if first.is_binary and first.outcome is None:
        corner = 1 - np.average(first.y, weights=first.weights)
        entries.append((ax.plot([0, corner, 1], [0, 0, 1], color=GREY, lw=0.9)[0], "perfect"))
    ax.set_aspect("equal")
    canvas.legend(ax, entries, loc="upper left")
    across = f"Share of {volume_name(first)}, from the lowest prediction"
    up = f"Share of {'events' if first.is_chance else 'the actual total'}"
    return canvas.label(ax, across, up, f"Lorenz curve on {rows_name(fits, data)}")


def decision_curve(
    fits: Models,
    *,
    data: TableLike | None = None,
    thresholds: Sequence[float] | Floats | None = None,
    unseen: Unseen = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Draw the net benefit of acting on the rows whose prediction reaches each threshold.

    For a probability t, that is the true positives less t / (1 - t) times the false ones, for each
    row. For a rate t, it is those rows' actual total less t times their exposure, for each unit of
    all the exposure. A model helps where it lies above acting on all and on none.

    Parameters
    ----------
    fits, data, unseen, ax
        As for `lift`.
    thresholds : list of float, optional
        By default, from zero to the 99th percentile of the predictions.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("ill + well ~ x", {"ill": [1, 8], "well": [9, 2], "x": [0, 1]})
    >>> gb.plots.decision_curve(fit, thresholds=[0.2, 0.5]).lines[0].get_ydata().round(3).tolist()
    [0.375, 0.3]
    """
    series = _read(fits, data, unseen)
    if any(scored.outcome is not None for _, scored, _ in series):
        raise ValueError("A decision curve is of one event. Fit it against the other classes.")
    first = series[0].scored
    at = _thresholds(series, thresholds)
    ax = canvas.one_axes(ax)
    entries = list[tuple[Artist, str]]()
    benefits = [_net_benefits(scored, scored.rates, at) for _, scored, _ in series]
    for number, ((name, _, _), net_benefits) in enumerate(zip(series, benefits, strict=True)):
        entries.append((ax.plot(at, net_benefits, **canvas.stroke(number))[0], name or "model"))
    of_all = _net_benefits(first, np.full(len(first.y), np.inf), at)
    entries.append((ax.plot(at, of_all, color=GREY, linewidth=0.9)[0], "act on all"))
    entries.append((ax.axhline(0, **GUIDE), "act on none"))
    if (top := max(np.max(benefits), of_all.max())) > 0:  # acting on all soon falls far below
        ax.set_ylim(max(min(np.min(benefits), 0) - 0.1 * top, -top), 1.08 * top)
    canvas.legend(ax, entries, loc="upper right")
    kind = "probability" if first.is_binary else "mean" if first.exposure is None else "rate"
    up = "Net benefit" + " per unit of exposure" * (first.exposure is not None)
    return canvas.label(ax, f"Threshold {kind}", up, f"Decision curve on {rows_name(fits, data)}")


def _read(fits: Models, data: TableLike | None, unseen: Unseen) -> list[Series]:
    series = read_series(fits, data, unseen, Results | SigmoidNeuronResults, "a model of the mean")
    if len({scored.exposure is None for _, scored, _ in series}) > 1:
        raise ValueError(
            "Only some of these models have an exposure, so their rates are in different units. "
            "Draw them apart, or pass what gb.compare returns, which uses the baseline's for all."
        )
    return series


def _two_of_the_same_rows(series: list[Series]) -> tuple[Scored, Scored]:
    if len(series) != 2 or series[0].scored.outcome is not None:
        raise ValueError(
            "A double lift chart needs two models of one mean, as in {'current': a, 'new': b}."
        )
    first, second = (each.scored for each in series)
    if not (np.array_equal(first.y, second.y) and np.allclose(first.volumes, second.volumes)):
        raise DataError(
            "The two models have different rows, responses or exposures. Pass data=, without the "
            "rows that have a missing value in any variable that either uses."
        )
    if min(first.predicted.min(), second.predicted.min()) < 0:
        raise DataError("Some predictions are negative, so have no ratio. Fit with link='log'.")
    return first, second


def _binned_rates(scored: Scored, ranks: Indices, bins: int) -> tuple[Floats, Floats, Floats]:
    """Return each bin's middle, as a share of the exposure, and its actual and predicted rates."""
    exposure, actual, expected = totals(scored, equal_weight_bins(ranks, scored.volumes, bins))
    middles = (np.cumsum(exposure) - exposure / 2) / exposure.sum()
    return middles, actual / exposure, expected / exposure


def _percent_axis(ax: Axes) -> None:
    shares = np.linspace(0, 1, 6)
    ax.set_xticks(shares, [f"{share:.0%}" for share in shares], **canvas.LITERAL)


def _lorenz_points(scored: Scored) -> tuple[Floats, Floats]:
    if (scored.y < 0).any() or not scored.y.any():
        raise DataError(
            "A Lorenz curve needs a response that is never negative, and not always zero. Try "
            "lift()."
        )
    exposure, actual, _ = totals(scored, scored.rate_ranks)
    x = np.append(0, np.cumsum(exposure))
    y = np.append(0, np.cumsum(actual))
    return thinned_curve(x / x[-1], y / y[-1])


def _thresholds(series: list[Series], requested: Sequence[float] | Floats | None) -> Floats:
    most = 1.0 if series[0].scored.is_binary else np.inf
    if requested is None:
        top = max(np.quantile(scored.rates, 0.99, method="lower") for _, scored, _ in series)
        return np.linspace(0, min(top, 0.99 * most), _THRESHOLDS)
    at = np.sort(np.ravel(requested))
    if not (at.dtype.kind in "fiu" and len(at) and at[0] >= 0 and at[-1] < most):
        wanted = "probabilities below 1" if most == 1 else "rates of zero or more"
        raise ValueError(f"thresholds must be {wanted}; got {requested!r}.")
    return at.astype(np.float64)


def _net_benefits(scored: Scored, rates: Floats, thresholds: Floats) -> Floats:
    """Return the net benefit of acting on the rows whose rate reaches each threshold."""
    n_reached = np.searchsorted(thresholds, rates, side="right")
    exposure, actual, _ = totals(scored, n_reached, len(thresholds) + 1)
    # Add up from the top: a row counts for every threshold that it reaches.
    exposure = np.cumsum(exposure[::-1])[::-1][1:]
    actual = np.cumsum(actual[::-1])[::-1][1:]
    benefits = (actual - thresholds * exposure) / scored.volumes.sum()
    return benefits / (1 - thresholds) if scored.is_binary else benefits
