"""The named linear predictors of a model.

Each is Xβ + smooths + Zb + offsets, with terms of its own. The main formula gives the first, which
is named "mean". An argument such as ``zero=`` gives a further one, which takes its name. Every
term, smooth and random effect records the number of its `predictor`, counting from 0.
"""

from typing import NamedTuple

from glmnet_bridge.formula.syntax.operators import Factors

MEAN = "mean"


class FurtherPredictor(NamedTuple):
    """A linear predictor after the first.

    Attributes
    ----------
    name : str
    terms : tuple
        Its parametric terms.
    text : str or None
        Its formula. Without one it is a constant that the family asked for, such as a threshold.
    shares_offset : bool
        Whether the mean's offset is added to it too.
    n_offsets : int
        How many offset() terms it has. A model lists them all in the order of their predictors.
    """

    name: str
    terms: tuple[Factors, ...] = ((),)
    text: str | None = None
    shares_offset: bool = False
    n_offsets: int = 0

    def label(self, name: str) -> str:
        """Name one of its columns or terms among those of the whole model."""
        return self.name if self.text is None else f"{self.name}:{name}"
