"""Interaction on the additive scale: how far two exposures' joint excess risk exceeds their sum."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Label
from glmnet_bridge.errors import DataError, DataWarning, warn
from glmnet_bridge.formula.domains import learn_domains
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.effects import Question, average_predictions, grid
from glmnet_bridge.inference.marginal import Margins
from glmnet_bridge.inference.wald import exponentiated, wald_frame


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
    question = question._replace(at={**(question.at or {}), second: pairs[1]})
    measured = margins.measure(
        partial(average_predictions, variable=first, values=pairs[0], question=question)
    )
    if len(means := measured.averages.estimates) != 4:
        raise ValueError("This needs a response of one mean, and single values in at=.")
    link, against_first = question.link, np.c_[-np.ones(3), np.eye(3)]
    logs, slopes = against_first @ link(means), against_first / link.inverse_derivative(link(means))
    ratios, signs = np.exp(logs), np.array([-1, -1, 1])
    excess, of_excess = signs @ ratios + 1, signs * ratios @ slopes
    slopes = np.vstack([slopes, of_excess, (of_excess - excess * slopes[2]) / ratios[2]])
    errors = np.sqrt(np.diag(slopes @ measured.covariance(np.arange(4)) @ slopes.T))
    if (logs[:2] < 0).any():
        warn(
            f"{names[int(logs[:2].argmin())]!r} alone lowers the mean, and RERI is read for "
            "harmful exposures. Give its two values the other way round, in values=.",
            DataWarning,
        )
    index = pd.Index(
        [f"{first} alone", f"{second} alone", "both", "RERI", "attributable proportion"]
    )
    table = wald_frame(
        index, np.r_[logs, excess, excess / ratios[2]], errors, alpha, measured.dfs().min()
    )
    return pd.concat([exponentiated(table[:3]), table[3:]])


def _two_values(margins: Margins, name: str, values: Mapping[str, Sequence[Label]]) -> list[Label]:
    domains = margins.domains or learn_domains(margins.frame)
    pair = values[name] if name in values else grid(Scenario.of(margins.frame), name, 3, domains)
    if len(pair) != 2:
        raise DataError(
            f"{name!r} does not have just two values. Choose the unexposed and the exposed, as in "
            f"values={{{name!r}: (..., ...)}}."
        )
    return list(pair)
