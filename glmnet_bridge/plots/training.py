"""How a fit got where it is."""

from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Label
from glmnet_bridge.classic import PerceptronResults, SigmoidNeuronResults
from glmnet_bridge.errors import check_choice
from glmnet_bridge.models.images import ImageResults
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import GUIDE, Artist, Axes, Panels
from glmnet_bridge.results.results import Results, has_feature
from glmnet_bridge.solvers.control import METHOD_NAMES
from glmnet_bridge.supported.features import Feature

_Solved = Results | SigmoidNeuronResults
_MOST_MARKED = 40
_LOSSES = {
    "deviance": "Deviance",
    "reml": "REML criterion",
    "cost": "Quadratic cost",
    "errors": "Rows classed wrongly",
}


def convergence(
    fits: canvas.Fits[_Solved], *, which: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw how fast solvers approach the optimum, on a log scale.

    Parameters
    ----------
    fits : results or dict of results
        Such as one GLM by IRLS and by gradient descent.
    which : {"excess", "gradient_norm"}, optional
        "excess" is the deviance above the least reached: by any of these fits of the same GLM, or
        else by the fit itself. It stops at the deviance's rounding error. It is the default, but
        for networks, whose penalty may change on the way.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> model = gb.GLM("y ~ x", {"y": [0, 1, 0, 1, 1], "x": [1, 2, 3, 4, 5]})
    >>> len(gb.plots.convergence({name: model.fit(name) for name in ("irls", "gd")}).lines)
    2
    """
    fits = canvas.named(fits, _Solved, "a GLM, a multinomial, a network or a sigmoid neuron")
    has_network = any(has_feature(fit, Feature.NETWORK) for fit in fits.values())
    which = ("gradient_norm" if has_network else "excess") if which is None else which
    check_choice("which", which, ("excess", "gradient_norm"))
    if has_network and which == "excess":
        raise ValueError(
            "A network has no one optimum to measure from. Pass which='gradient_norm'."
        )
    histories = {name: fit.history for name, fit in fits.items()}
    if any(history.index.name == "epoch" for history in histories.values()):
        raise ValueError("A fit by mini-batches has epochs. Draw it with learning_curves().")
    if any(history.empty for history in histories.values()):
        raise ValueError("The solver took no steps, since every row was separated.")
    ax = canvas.one_axes(ax)
    entries = []
    for number, (name, fit) in enumerate(fits.items()):
        values = histories[name]["gradient_norm"]
        if which == "excess":
            peers = [key for key, other in fits.items() if same_problem(fit, other)]
            least = min(histories[key].iloc[:, 0].min() for key in peers)
            losses = histories[name].iloc[:, 0]
            values = (losses - least).clip(lower=np.spacing(max(least, 1e-16 * losses.iloc[0])))
        entries.append((_line(ax, values, number), steps_taken(name, fit)))
    ax.set_yscale("log")
    if max(map(len, histories.values())) > 100:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.set_xlim(left=0)
    else:
        ax.locator_params(axis="x", integer=True)
    canvas.legend(ax, entries)
    losses = {_LOSSES[history.columns[0]] for history in histories.values()}
    excess = f"{losses.pop() if len(losses) == 1 else 'Loss'} above the least reached"
    return canvas.label(ax, "Iteration", excess if which == "excess" else "Gradient norm")


def learning_curves(fit: _Solved | ImageResults | PerceptronResults, *, ax: Panels = None) -> Array:
    """Draw the training loss by epoch, beside the held-out deviance and error where there are any.

    Parameters
    ----------
    fit : results
        Of images, a network, a perceptron or a sigmoid neuron.
    ax : Axes or sequence of Axes, optional
        Two if held-out errors were counted, as they are for images.

    Returns
    -------
    array of Axes

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.classic.Perceptron("y ~ x", {"y": [0, 1], "x": [0, 1]}).fit()
    >>> gb.plots.learning_curves(fit)[0].lines[0].get_ydata().tolist()
    [1, 1, 0]
    """
    canvas.require(fit, _Solved | ImageResults | PerceptronResults, "results with a history")
    history = fit.history.dropna(axis=1, how="all")
    if not fit.n_iter:
        raise ValueError("This fit took no steps, so it has no learning curve.")
    loss = next(key for key in _LOSSES if key in history)
    step = history.index.name.capitalize()
    axes = canvas.panels(ax, 1 + ("held_out_error" in history), size=(4.8, 3.6))
    entries = [(_line(axes[0], history[loss], 0), "training")]
    if "held_out_deviance" in history:
        entries.append((_line(axes[0], history["held_out_deviance"], 1), "held out"))
    if len(axes) > 1:
        _line(axes[1], history["held_out_error"], 1)
        axes[1].set_ylim(bottom=0)
        canvas.label(axes[1], step, "Share of held-out labels wrong")
    if isinstance(fit, ImageResults) and fit.held_out is not None:
        marks = [panel.axvline(fit.best_epoch, **GUIDE) for panel in axes]
        entries.append((marks[0], "epoch kept"))
    canvas.legend(axes[0], entries if len(entries) > 1 else [])
    per_row = loss == "deviance" and step == "Epoch"
    penalised = has_feature(fit, Feature.NETWORK) and not per_row
    canvas.label(axes[0], step, _LOSSES[loss] + " per row" * per_row + " plus penalty" * penalised)
    if loss == "errors":
        axes[0].locator_params(axis="y", integer=True)
    for panel in axes:
        panel.locator_params(axis="x", integer=True)
    return axes


def steps_taken(name: Label, fit: _Solved) -> str:
    """Name a fit, or else its solver, and say how far it got."""
    method = getattr(fit, "method", "gd")
    steps = f"{fit.n_iter:,} {'epochs' if method == 'sgd' else 'steps'}"
    ending = "" if fit.converged else ", not converged"
    return f"{METHOD_NAMES[method] if name is None else name} ({steps}{ending})"


def _line(ax: Axes, values: pd.Series, number: int) -> Artist:
    marks = (
        {"marker": canvas.marker(number), "markersize": 4} if len(values) <= _MOST_MARKED else {}
    )
    return ax.plot(values.index, values.to_numpy(), **canvas.stroke(number), **marks)[0]


def same_problem(first: Any, second: Any) -> bool:
    """Say whether two fits minimise one convex deviance, and so share an optimum."""
    if first is second:
        return True
    if not all(has_feature(fit, Feature.COEFFICIENTS) for fit in (first, second)):
        return False
    keys = [
        (fit._spec.column_names, fit.family.link, fit._linear.options.firth)
        for fit in (first, second)
    ]
    alike = keys[0] == keys[1] and first.family.same_deviance(second.family)
    return alike and np.allclose(first._fingerprint, second._fingerprint, 1e-10)
