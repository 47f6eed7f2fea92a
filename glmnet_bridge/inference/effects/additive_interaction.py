"""Interaction on the additive scale: how far two exposures' joint excess risk exceeds their sum."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import DataError, DataWarning, warn
from glmnet_bridge.families import Link
from glmnet_bridge.formula.domains import learn_domains
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.effects.averages import (
    Question,
    average_effects,
    average_predictions,
    grid,
)
from glmnet_bridge.inference.effects.marginal import Margins, warn_if_undetermined
from glmnet_bridge.inference.tests.wald import exponentiated, wald_frame


def additive_interaction(
    margins: Margins,
    names: tuple[str, str],
    values: Mapping[str, Sequence[Label]],
    question: Question,
    alpha: float,
) -> pd.DataFrame:
    """Return the three ratios to the doubly unexposed, then RERI and its share of the last."""
    first, second = names
    pairs = [_two_values(margins, name, values) for name in names]
    chosen = dict(zip(names, pairs, strict=True))
    is_known = margins.surface.relative is None or _are_known(margins, chosen, question)
    question = question._replace(at={**(question.at or {}), second: pairs[1]})
    measured = margins.measure(
        partial(average_predictions, variable=first, values=pairs[0], question=question)
    )
    if len(means := measured.averages.estimates) != 4:
        raise ValueError("This needs a response of one mean, and single values in at=.")
    with np.errstate(divide="ignore", invalid="ignore"):
        estimates, errors = _contrasts(means, measured.covariance(np.arange(4)), question.link)
    if not is_known:
        estimates[:] = errors[:] = np.nan
    if (lowers := estimates[:2] < 0).any():
        warn(
            f"{names[int(lowers.argmax())]!r} alone lowers the mean, and RERI is read for "
            "harmful exposures. Give its two values the other way round, in values=.",
            DataWarning,
        )
    index = pd.Index(
        [f"{first} alone", f"{second} alone", "both", "RERI", "attributable proportion"]
    )
    warn_if_undetermined(index[np.isnan(estimates)], question.link)
    table = wald_frame(index, estimates, errors, alpha, measured.dfs().min())
    return pd.concat([exponentiated(table[:3]), table[3:]])


def _are_known(margins: Margins, pairs: Mapping[str, list[Label]], question: Question) -> bool:
    """Say whether the data determine each exposure's effect at both values of the other."""
    for name, other in permutations(pairs):
        asked = question._replace(at={**(question.at or {}), other: pairs[other]})
        average = partial(average_effects, variables=[name], question=asked, values=pairs)
        if np.isnan(margins.measure(average).averages.estimates).any():
            return False
    return True


def _contrasts(means: Floats, covariance: Floats, link: Link) -> tuple[Floats, Floats]:
    """Return three log ratios to the first mean, RERI and its share, with their errors."""
    logs = link(means[1:]) - link(means[:1])
    rates = 1 / link.inverse_derivative(link(means))
    slopes = np.c_[np.full(3, -rates[0]), np.diag(rates[1:])]
    ratios = np.exp(logs)
    signs = np.array([-1, -1, 1])
    excess = signs @ ratios + 1
    of_excess = signs * ratios @ slopes
    slopes = np.vstack([slopes, of_excess, (of_excess - excess * slopes[2]) / ratios[2]])
    # A mean that has no error spoils only what it enters.
    variances = [
        row[row != 0] @ covariance[row != 0][:, row != 0] @ row[row != 0] for row in slopes
    ]
    return np.r_[logs, excess, excess / ratios[2]], np.sqrt(variances)


def _two_values(margins: Margins, name: str, values: Mapping[str, Sequence[Label]]) -> list[Label]:
    domains = margins.domains or learn_domains(margins.frame)
    pair = values[name] if name in values else grid(Scenario.of(margins.frame), name, 3, domains)
    if len(pair) != 2:
        raise DataError(
            f"{name!r} does not have just two values. Choose the unexposed and the exposed, as in "
            f"values={{{name!r}: (..., ...)}}."
        )
    return list(pair)
