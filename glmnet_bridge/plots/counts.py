"""How often each count occurs, against how often a model expects it."""

import numpy as np

from glmnet_bridge._typing import TableLike
from glmnet_bridge.errors import DataError, check_count
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import BLUE, GUIDE, RED, Axes
from glmnet_bridge.plots.series import rows_to_draw
from glmnet_bridge.results.results import Results

_USUAL_MOST = 60
_MOST = 1_000


def rootogram(
    fit: Results,
    *,
    most: int | None = None,
    data: TableLike | None = None,
    unseen: Unseen = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Hang a bar for each count's frequency from the curve of those that the model expects.

    Both are on the square-root scale, where chance moves a bar's foot by about 1 either way. A bar
    that reaches well below zero is a count that occurs more often than the model allows.

    Parameters
    ----------
    fit : results
        Of the Poisson or negative binomial family, with or without `zero` or `hurdle`.
    most : int, optional
        The largest count to draw. By default that of 99.5% of the rows, up to 60.
    data : table, optional
        Other rows to judge by. A model loaded from a file needs some.
    unseen : {"raise", "nan", "base"}
        For the rows of `data`, as in a fit's ``validate``.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ 1", {"y": [0, 0, 0, 0, 1, 2, 2, 3]}, family="poisson")
    >>> [round(float(bar.get_height()) ** 2) for bar in gb.plots.rootogram(fit).patches]
    [4, 1, 2, 1]
    """
    canvas.require(fit, Results, "a GLM, a network or path.at(lam)")
    family = fit.family
    frame = rows_to_draw(fit, data, unseen)
    if not family.models_counts or family.estimates_scale:
        raise ValueError(
            f"A rootogram needs a distribution of counts, which the {family.name} family is not. "
            "Fit the Poisson or the negative binomial."
        )
    y = frame.y
    weights = frame.observations.weights_or_ones()
    if not ((y >= 0) & (y == np.rint(y))).all():
        raise DataError(f"A rootogram needs {frame.spec.response_name!r} to be whole counts.")
    usual = int(np.clip(np.ceil(np.quantile(y, 0.995)), 1, _USUAL_MOST))
    counts = np.arange(1 + (usual if most is None else check_count("most", most, most=_MOST)))
    eta = fit._predictor.linear_predictor(frame.design, frame.offset)
    expected = np.sqrt([weights @ chances for chances in family.count_chances(eta, len(counts))])
    observed = np.sqrt(
        np.bincount(np.minimum(y, len(counts)).astype(np.intp), weights, len(counts))
    )
    observed = observed[counts]
    ax = canvas.one_axes(ax)
    ax.use_sticky_edges = False  # before anything is drawn, or the lowest bar ends on the frame
    bars = ax.bar(counts, observed, 0.85, expected - observed, color=BLUE, alpha=0.55)
    (curve,) = ax.plot(counts, expected, color=RED, marker="o", markersize=4)
    ax.axhline(0, **GUIDE)
    ax.locator_params(axis="x", integer=True)
    canvas.legend(ax, [(bars, "observed"), (curve, "expected")])
    return canvas.label(ax, canvas.short(frame.spec.response_name), "Square root of frequency")
