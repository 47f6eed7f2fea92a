"""What summaries, tables and messages say that depends on the family."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families.links import RATIO_LINKS, Link


class Section(NamedTuple):
    """One table of a summary: the `rows` of the coefficients that it shows, under a `caption`."""

    caption: str
    rows: Indices
    has_ratios: bool = True  # whether the exponential of these coefficients means anything


class Explained(NamedTuple):
    """The `reasons` why an optimum is on a boundary, and the coefficients that they account for."""

    reasons: Sequence[str] = ()
    names: Sequence[str] = ()


class Wording:
    """The words for a family of one regression. Others override what differs."""

    link: Link
    models_counts: bool

    @property
    def ratio_name(self) -> str | None:
        """What the exponential of a coefficient is a ratio of, if anything."""
        if self.link.name == "log" and self.models_counts:
            return "Rate ratio"
        return RATIO_LINKS.get(self.link.name)

    @property
    def imbalance_advice(self) -> str:
        """What to try if, with an offset, the fitted total is far from the observed one."""
        return ""

    @property
    def dispersion_name(self) -> str | None:
        """What the parameter is called whose log ``dispersion=`` models."""
        return None

    @property
    def simpler_name(self) -> str | None:
        """The name of the family that this one becomes at a limit of that parameter."""
        return None

    def coefficient_sections(self, response: str, owners: Indices, odds: str) -> list[Section]:
        """Divide a summary's coefficients into tables.

        `owners` has an entry for each coefficient: its linear predictor, if those have their own
        columns. `odds` is what to call log odds, which may have been exponentiated.
        """
        return [Section("", np.arange(len(owners)))]

    def coefficient_notes(self, params: Floats) -> list[str]:
        """Say what any coefficients that are not a regression's stand for."""
        return []

    def explain_limits(self, limits: Mapping[str, float]) -> Explained:
        """Account for any coefficients whose infinite `limits` do not come from separation."""
        return Explained()

    def family_to_try(self, example: float) -> str:
        """Name the arguments that would allow a response outside this family's support."""
        return "family='tweedie', which allows zeros" if example == 0 else "family='gaussian'"
