"""Predictions beside their outcomes, ranked by rate and weighted by exposure."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices, Label
from glmnet_bridge.families import Link
from glmnet_bridge.families.links import RATE_LINKS
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.syntax.exposure import may_hold_exposure
from glmnet_bridge.linalg.observations import first_offset


@dataclass(frozen=True, eq=False)
class Scored:
    """Predictions of a response, or of one `outcome` against the other classes.

    Predictions in different `folds` come from different refits. The `offset` holds the log of any
    `exposure`. If that is `in_doubt`, skill cannot be told from exposure.
    """

    y: Floats
    predicted: Floats
    weights: Floats
    folds: Indices
    is_chance: bool
    offset: Floats | None = None
    link: Link | None = None
    exposure: Floats | None = None
    outcome: Label = None
    response: str = ""
    in_doubt: bool = False

    @property
    def volumes(self) -> Floats:
        """Each row's exposure times its weight: what totals are divided by, to give rates."""
        return self.weights if self.exposure is None else self.weights * self.exposure

    @property
    def rates(self) -> Floats:
        return self.predicted if self.exposure is None else self.predicted / self.exposure

    @property
    def is_binary(self) -> bool:
        """Whether the predictions are probabilities, with no exposure to turn them into rates."""
        return self.is_chance and self.exposure is None

    @cached_property
    def ranks(self) -> Indices:
        """Number the distinct predictions from the lowest."""
        return dense_ranks(self.predicted)

    @cached_property
    def rate_ranks(self) -> Indices:
        """Do as `ranks` does without the exposure, which would pass for skill."""
        return self.ranks if self.exposure is None else self.ranks_without(np.log(self.exposure))

    def ranks_without(self, offset: Floats) -> Indices:
        assert self.link is not None
        eta = self.link(self.predicted)
        return rounded_ranks(eta - offset, np.abs(eta[np.isfinite(eta)]).max(initial=0))


def scored_columns(
    frame: ModelFrame, means: Floats, link: Link | None, folds: Indices | None = None
) -> list[Scored]:
    """Return one for a response of one mean, or else one for each class."""
    folds = np.zeros(len(frame.y), np.int64) if folds is None else folds
    shared = frame.observations.weights_or_ones(), folds
    if means.ndim == 1:
        is_chance = frame.spec.response.kind == "binomial"
        exposure = exposure_of(frame, link)
        facts = *shared, is_chance, known_offset(frame, link), link, exposure
        name = frame.spec.response_name
        in_doubt = exposure_doubt(frame.spec, link) is not None
        return [Scored(frame.y, means, *facts, response=name, in_doubt=in_doubt)]
    return [
        Scored(1.0 * (frame.y == code), means[:, code], *shared, True, outcome=outcome)
        for code, outcome in enumerate(frame.spec.classes or ())
    ]


def scored_predictors(frame: ModelFrame, eta: Floats) -> list[Scored]:
    """Return each cause's linear predictor, which is what ranks the rows of a time to an event."""
    shared = frame.observations.weights_or_ones(), np.zeros(len(frame.y), np.int64)
    by_cause = eta.reshape(len(eta), -1).T[: len(frame.spec.response.causes)]
    return [Scored(frame.y, own, *shared, is_chance=False) for own in by_cause]


def exposure_of(frame: ModelFrame, link: Link | None) -> Floats | None:
    """Return ``exposure=``. Without it, an offset that multiplies a rate is the log of one."""
    if link is None or frame.offset is None or frame.spec.is_weighted_rate:
        return None
    is_implied = link.name in RATE_LINKS and not is_published_score(frame.spec, link)
    if not ("exposure" in frame.spec.arguments or is_implied):
        return None
    return np.exp(frame.spec.log_exposure(Rows(frame.source, frame.kept)))


def exposure_doubt(spec: DesignSpec, link: Link | None) -> str | None:
    """Return what a fit leaves unsaid about its exposure, with the way out, or None if nothing."""
    if link is None or link.name not in RATE_LINKS or not spec.offset_names:
        return None
    if "exposure" in spec.arguments or spec.is_weighted_rate or spec.response.is_survival:
        return None
    if is_published_score(spec, link):
        # One offset with coefficients of its own, such as 0.3 * a + 0.2 * b, is all score.
        scores = (factor.expression for factor in spec.mean_offsets)
        is_mixed = len(spec.offset_names) > 1 or any(map(may_hold_exposure, scores))
        return spec.which_offset if is_mixed else None
    if spec.exposure_is_ambiguous:
        return spec.which_offset
    if spec.response.measure == "unclear":
        return (
            f"whether the exposure is in {spec.offset_names[0]} or in weights=. Fit the total with "
            "that as exposure=, or write a rate as I(total / years), with weights='years'."
        )
    return None


def require_known_exposure(spec: DesignSpec, link: Link | None, asker: str) -> None:
    if doubt := exposure_doubt(spec, link):
        raise ValueError(f"{asker} needs to know {doubt}")


def is_published_score(spec: DesignSpec, link: Link | None) -> bool:
    """Say whether the offset is itself the prediction, with at most its intercept estimated anew.

    Beside an intercept, the lone offset of a rate is its exposure.
    """
    if link is None or spec.factors or spec.layout.grouped:
        return False
    if not (spec.mean_offsets or "offset" in spec.arguments):
        return False
    return spec.intercept is None or link.name not in RATE_LINKS or "exposure" in spec.arguments


def known_offset(frame: ModelFrame, link: Link | None) -> Floats | None:
    """Return the part of the linear predictor that is no credit to the model."""
    if not is_published_score(frame.spec, link):
        return first_offset(frame.offset)
    exposure = exposure_of(frame, link)
    return None if exposure is None else np.log(exposure)


def dense_ranks(values: Array) -> Indices:
    return np.unique(values, return_inverse=True)[1]


def rounded_ranks(differences: Floats, size: float) -> Indices:
    """Rank differences of numbers of some `size`, whose rounding errors would split ties."""
    return dense_ranks((differences / (size or 1.0)).round(9))


def equal_weight_bins(ranks: Indices, weights: Floats, bins: int) -> Indices:
    """Number up to `bins` runs of ranks that have about equal weight. Ties share a bin."""
    mass = np.bincount(ranks, weights)
    return dense_ranks(np.floor((np.cumsum(mass) - mass / 2) / mass.sum() * bins))[ranks]
