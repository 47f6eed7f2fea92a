"""Linear predictors after the first, each with terms of its own."""

from typing import NamedTuple

from glmnet_bridge.formula.syntax.operators import Factors


class Part(NamedTuple):
    """The parametric `terms` of the argument `name`, whose value was `text`.

    Without a text, it is a constant that the family asked for: an intercept and no more. If it
    `has_offset`, the main formula's offset is added to it too.
    """

    name: str
    terms: tuple[Factors, ...] = ((),)
    text: str | None = None
    has_offset: bool = False

    def label(self, column: str) -> str:
        """Name one of its columns or terms among those of the whole model."""
        return self.name if self.text is None else f"{self.name}:{column}"
