"""Average effects and effect curves as tables, with their errors and intervals."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataWarning, check_count, listed, warn
from glmnet_bridge.families import Family, Link
from glmnet_bridge.families.links import PROBABILITY_LINKS
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.domains import Domain, learn_domains
from glmnet_bridge.inference.effects import (
    Averages,
    Settings,
    Values,
    average_effects,
    average_predictions,
)
from glmnet_bridge.inference.surface import Surface, Uncertainty
from glmnet_bridge.inference.wald import critical_value, wald_frame


class Margins(NamedTuple):
    """A model's averages over the rows of `frame`. Without `domains`, those rows give them."""

    surface: Surface
    uncertainty: Uncertainty
    frame: ModelFrame
    domains: Mapping[str, Domain] | None

    def averages(
        self, variables: Sequence[str] | None, at: Settings = None
    ) -> tuple[Averages, Floats]:
        """Return the average effects and their standard errors."""
        return self._with_errors(partial(average_effects, variables=variables, at=at))

    def effects(self, variables: Sequence[str] | None, at: Settings, alpha: float) -> pd.DataFrame:
        domains = self.domains or learn_domains(self.frame)
        found, errors = self._replace(domains=domains).averages(variables, at)
        for message in chord_notes(domains, found.index.get_level_values(-1)):
            warn(message, DataWarning)
        _warn_if_undetermined(found)
        return wald_frame(found.index, found.estimates, errors, alpha, self.uncertainty.df)

    def curve(
        self, variable: str, values: Values, points: int, at: Settings, alpha: float
    ) -> pd.DataFrame:
        points = check_count("points", points, 2, most=1_000_000)
        critical = critical_value(alpha, self.uncertainty.df)
        found, errors = self._with_errors(
            partial(average_predictions, variable=variable, values=values, at=at, points=points)
        )
        _warn_if_undetermined(found)
        low, high = _band(found.estimates, critical * errors, self.surface.family)
        columns = {"estimate": found.estimates, "std_error": errors}
        return pd.DataFrame(columns | {"conf_low": low, "conf_high": high}, index=found.index)

    def _with_errors(self, average: Callable[..., Averages]) -> tuple[Averages, Floats]:
        average = partial(average, self.frame, domains=self.domains)
        covariance, _, replicates, _ = self.uncertainty
        found = average(self.surface, gradients=covariance is not None and not replicates)
        if not replicates:
            return found, found.errors(covariance)
        # Replicates' parameters are not comparable with each other, so only their averages are.
        again = (
            average(self.surface._replace(predictor=each), gradients=False) for each in replicates
        )
        return found, np.sqrt(self.uncertainty.among_replicates(each.estimates for each in again))


def chord_notes(domains: Mapping[str, Domain], labels: Collection[str]) -> list[str]:
    """Point out the effects, among `labels`, that are slopes across a step."""
    stepped = [
        name
        for name, each in domains.items()
        if each.stepped and not each.is_indicator and name in labels
    ]
    note = (
        f"The mean jumps at some values of {listed(stepped)}, so the effect is a slope that "
        "spreads each step over a standard deviation, and not the size of a step. For that, "
        "take effect_curve() at values on either side, or the condition's own coefficient."
    )
    return [note] if stepped else []


def _warn_if_undetermined(found: Averages) -> None:
    if len(lost := found.index[np.isnan(found.estimates)]):
        warn(
            f"The data do not determine {listed(lost)}, so the result is NaN there: it rests on an "
            "aliased or infinite coefficient, or the variable is not one varying column.",
            DataWarning,
        )


def _band(means: Floats, margins: Floats, family: Family) -> Floats:
    """Return limits, symmetric on a scale that suits the link, cut to the means allowed."""
    link, allowed = family.link, family._mean_range
    if link.name in PROBABILITY_LINKS:
        scale = Link("logit")
    else:
        scale = Link("log" if link.name in ("log", "sqrt", "inverse_squared") else "identity")
    centres = scale(means)
    with np.errstate(divide="ignore", invalid="ignore"):
        widths = margins / scale.inverse_derivative(centres)
        limits = scale.inverse([centres - widths, centres + widths])
    return np.where(means == np.clip(means, *allowed), np.clip(limits, *allowed), limits)
