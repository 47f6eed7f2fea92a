"""The predictions and outcomes that a plot draws, from fits or from a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from types import UnionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from glmnet_bridge._typing import Label, TableLike
from glmnet_bridge.classic.results import ClassifierResults
from glmnet_bridge.comparison.outside import (
    Entrant,
    Outsider,
    on_given_rows,
    own_fits,
    unpredicted_rows,
)
from glmnet_bridge.comparison.results import Comparison
from glmnet_bridge.errors import DataWarning, warn
from glmnet_bridge.families import Link
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.terms.unseen import Unseen, check_unseen
from glmnet_bridge.inference.scored import Scored, require_known_exposure, scored_columns
from glmnet_bridge.models.product import Product
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.calibration_curve import Units
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.new_rows import determined_rows, rows_to_score
from glmnet_bridge.results.results import Results
from glmnet_bridge.results.stand_in import StandIn

Predictive = Results | ClassifierResults
Models: TypeAlias = Predictive | Product | Mapping[Any, Predictive | Outsider] | Comparison


class Series(NamedTuple):
    """One model's predictions of a response, or of one class against the rest."""

    name: str
    scored: Scored
    units: Units


def read_series(
    fits: Models,
    data: TableLike | None,
    unseen: Unseen,
    kind: type | UnionType,
    wanted: str,
    ranks: bool = False,
) -> list[Series]:
    """Return each model's predictions of each response, with the outcomes.

    With `ranks`, a classifier that has no mean gives its linear predictor.
    """
    if isinstance(fits, Comparison):
        if data is not None or unseen != "raise":
            raise ValueError("A comparison has its own held-out rows. Leave out data= and unseen=.")
        if fits.rows.attrs["is_survival"]:
            raise ValueError(
                "This plot sets each row's response against its mean, and a censored time is no "
                "such response. Pass the fits to plots.calibration(time=), with data= for new rows."
            )
        if not ranks and (doubt := fits.rows.attrs.get("exposure_doubt")):
            raise ValueError(f"A plot of rates needs to know {doubt}")
        return list(_held_out(fits))
    models: dict[Label, Any] = dict(fits) if isinstance(fits, Mapping) else {None: fits}
    named = own_fits(models) if isinstance(fits, Mapping | Product) else models
    if named or not models:
        canvas.named(named, kind, wanted)
    check_unseen(unseen)
    peers = list(named.values())
    excluded = None if data is None else unpredicted_rows(models, data, unseen)
    own = {}
    for name, fit in named.items():
        if data is not None and isinstance(fit, Results):  # with its clusters, for any band
            own[name] = Entrant(fit, rows_to_score(fit, data, unseen, peers, excluded))
        else:
            own[name] = Entrant(fit, rows_to_draw(fit, data, unseen, peers))
    entrants = on_given_rows(models, own, data, unseen)
    first, *others = (entrant.frame for entrant in entrants.values())
    if data is not None and not all(
        first.index.unique().equals(other.index.unique()) for other in others
    ):
        warn(
            "The models lack values in different rows, so each is drawn on its own rows. To "
            "compare them, drop the rows that have any missing value.",
            DataWarning,
        )
    return [
        Series(canvas.joined(name, scored.outcome), scored, _units(frame))
        for name, (fit, frame) in entrants.items()
        for scored in _predicted(fit, frame, ranks)
    ]


def rows_to_draw(
    fit: FormulaResults,
    data: TableLike | None,
    unseen: Unseen,
    peers: Sequence[FormulaResults] = (),
) -> ModelFrame:
    """Return a fit's own rows, or else those of `data` under its formula."""
    check_unseen(unseen)
    return fit._rows().frame if data is None else determined_rows(fit, data, unseen, peers)


def rows_name(fits: Models, data: TableLike | None) -> str:
    if isinstance(fits, Comparison):
        return "held-out rows"
    return "the training rows" if data is None else "the rows given"


def rate_name(scored: Scored) -> str:
    if scored.exposure is not None:
        return f"{canvas.short(scored.response, 20)} per unit of exposure"
    return "Proportion" if scored.is_chance else f"Mean of {canvas.short(scored.response, 30)}"


def volume_name(scored: Scored) -> str:
    if scored.exposure is not None:
        return "exposure"
    return "rows" if (scored.weights == 1).all() else "weight"


def _units(frame: ModelFrame) -> Units:
    return Units(frame.freq_weights, frame.observations.clusterings)


def _predicted(fit: FormulaResults, frame: ModelFrame, ranks: bool) -> list[Scored]:
    if isinstance(fit, StandIn):
        return scored_columns(frame, fit._score(frame)[0], fit.family.link)
    if isinstance(fit, ClassifierResults):
        linear = fit._linear(frame.design)
        return scored_columns(frame, linear if ranks else fit._output.mean(linear), None)
    assert isinstance(fit, Results)
    fit._require_scored_means()
    if not ranks:
        require_known_exposure(fit._spec, fit.family.link, "A plot of rates")
    return scored_columns(frame, fit._score(frame)[0], fit.family.link)


def _held_out(comparison: Comparison) -> Iterator[Series]:
    """Yield the held-out predictions of each model of a comparison, and of each class."""
    rows = comparison.rows
    observed = rows["observed"]
    weights = rows["weight"].to_numpy()
    folds = rows["fold"].to_numpy()
    is_chance = bool(comparison.table["auc"].notna().any())
    offset = rows["offset"].to_numpy() if "offset" in rows else None
    units = Units(
        copies=rows["copies"].to_numpy() if "copies" in rows else None,
        clusterings=[codes.to_numpy() for _, codes in rows.filter(like="group_").items()],
    )
    for name, means in comparison.predictions.items():
        if means.ndim == 1:
            scored = Scored(
                y=observed.to_numpy(),
                predicted=means.to_numpy(),
                weights=weights,
                folds=folds,
                is_chance=is_chance,
                offset=offset,
                link=None if offset is None else Link(rows.attrs["link"]),
                exposure=rows["exposure"].to_numpy() if "exposure" in rows else None,
                response=rows.attrs["response"],
            )
            yield Series(str(name), scored, units)
            continue
        for outcome, chances in means.items():
            y = (observed == outcome).to_numpy(np.float64)
            scored = Scored(y, chances.to_numpy(), weights, folds, is_chance=True, outcome=outcome)
            yield Series(canvas.joined(name, outcome), scored, units)
