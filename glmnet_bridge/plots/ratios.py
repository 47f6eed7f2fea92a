"""An axis of ratios."""

from typing import Literal

from glmnet_bridge._typing import Floats
from glmnet_bridge.plots.canvas import Axes


def ratio_axis(ax: Axes, which: Literal["x", "y"]) -> None:
    """Space ratios by their logs, and label them as plain numbers."""
    from matplotlib import ticker

    class Ratios(ticker.Locator):
        def __call__(self) -> Floats:
            low, high = sorted(self.axis.get_view_interval())
            if high / low < 5:
                return ticker.MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high)
            multiples = (1, 2, 5) if high / low < 500 else (1,)
            return ticker.LogLocator(subs=multiples, numticks=7).tick_values(low, high)

    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set(major_locator=Ratios(), minor_locator=ticker.NullLocator())
    axis.set_major_formatter("{x:g}")
