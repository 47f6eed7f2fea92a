"""From linear predictors to what `predict` gives, for every model."""

from typing import Literal, Protocol, TypeAlias, get_args

import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import check_choice
from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec, NewRows
from glmnet_bridge.results.group_predictions import AveragedOutput, of_part

OfPart: TypeAlias = Literal["prob-zero", "prob-main", "mean-main", "mean-nonzero"]
Which: TypeAlias = Literal[
    "mean", "linear", "class", "rate", "terms", "dispersion", "hidden", OfPart
]


class Output(Protocol):
    """A family, or any other rule that turns linear predictors into answers."""

    def mean(self, eta: Floats) -> Array: ...

    def most_likely_class(self, eta: Floats) -> Indices: ...


def check_which(
    which: str,
    has_classes: bool,
    has_terms: bool = False,
    has_rate: bool = False,
    has_dispersion: bool = False,
    has_two_parts: bool = False,
) -> None:
    if which in get_args(OfPart):
        if has_two_parts:
            return
        raise ValueError(f"which={which!r} needs a fit with zero= or hurdle=. Use which='mean'.")
    if which == "dispersion":
        if has_dispersion:
            return
        raise ValueError(
            "which='dispersion' needs a fit with dispersion=. For one that is the same in every "
            "row, see scale or the summary."
        )
    if which == "terms" and not has_terms:
        raise ValueError(
            "which='terms' needs a linear predictor that is a sum of terms, as a GLM's or an "
            "additive model's is. For one of those from a network, see distil()."
        )
    choices = get_args(Which)[: 3 + has_rate + has_terms]
    choices += ("dispersion",) * has_dispersion + get_args(OfPart) * has_two_parts
    check_choice("which", which, choices)
    if which == "class" and not has_classes:
        raise ValueError("which='class' needs a two-valued response. Use which='mean'.")


def linear_table(
    spec: DesignSpec, family: Family, rows: NewRows, eta: Floats
) -> pd.Series | pd.DataFrame:
    """Label the linear predictors, and leave out the dispersion's and any last constants."""
    count = len(family.predictors) - len(family.constant_predictors(spec.classes))
    count = family.dispersion_predictor or count
    if eta.ndim > 1:
        eta = eta[:, :count] if count > 1 else eta[:, 0]
    return rows.in_place(eta, family.predictors[:count])


def on_scale(eta: Floats, which: Which, output: Output) -> Array:
    """Return the linear predictors themselves, the means, or the codes of the classes."""
    if which == "linear":
        return eta
    if which == "dispersion" or which in get_args(OfPart):
        assert isinstance(output, Family | AveragedOutput)
        if isinstance(output, AveragedOutput):
            return output.of_part(eta, which)
        return of_part(output, eta, which)
    return output.most_likely_class(eta) if which == "class" else output.mean(eta)
