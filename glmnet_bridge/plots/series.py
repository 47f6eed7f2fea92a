"""The predictions and outcomes that a plot draws, from fits or from a comparison."""

from collections.abc import Iterator, Sequence
from types import UnionType
from typing import NamedTuple, TypeAlias

import numpy as np

from glmnet_bridge._typing import Label, TableLike
from glmnet_bridge.classic.results import ClassifierResults
from glmnet_bridge.comparison.results import Comparison
from glmnet_bridge.errors import DataWarning, warn
from glmnet_bridge.families import Link
from glmnet_bridge.families.links import RATE_LINKS
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.terms.unseen import Unseen, check_unseen
from glmnet_bridge.inference.scored import Scored, scored_columns
from glmnet_bridge.plots import canvas
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.new_rows import determined_rows
from glmnet_bridge.results.results import Results

Predictive = Results | ClassifierResults
Models: TypeAlias = canvas.Fits[Predictive] | Comparison


class Series(NamedTuple):
    """One model's predictions of a response, or of one class against the rest."""

    name: str
    scored: Scored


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
        return list(_held_out(fits))
    named: dict[Label, Predictive] = canvas.named(fits, kind, wanted)
    peers = list(named.values())
    frames = {name: rows_to_draw(fit, data, unseen, peers) for name, fit in named.items()}
    first, *others = frames.values()
    if data is not None and not all(
        first.index.unique().equals(other.index.unique()) for other in others
    ):
        warn(
            "The models lack values in different rows, so each is drawn on its own rows. To "
            "compare them, drop the rows that have any missing value.",
            DataWarning,
        )
    return [
        Series(canvas.joined(name, scored.outcome), scored)
        for name, fit in named.items()
        for scored in _predicted(fit, frames[name], ranks)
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


def _predicted(fit: Predictive, frame: ModelFrame, ranks: bool) -> list[Scored]:
    if isinstance(fit, ClassifierResults):
        linear = fit._linear(frame.design)
        return scored_columns(frame, linear if ranks else fit._output.mean(linear), None)
    fit._require_scored_means()
    if not ranks and fit.family.link.name in RATE_LINKS:
        fit._spec.require_one_exposure("A plot of rates")
    return scored_columns(frame, fit._score(frame)[0], fit.family.link)


def _held_out(comparison: Comparison) -> Iterator[Series]:
    """Yield the held-out predictions of each model of a comparison, and of each class."""
    rows = comparison.rows
    observed = rows["observed"]
    weights = rows["weight"].to_numpy()
    folds = rows["fold"].to_numpy()
    is_chance = bool(comparison.table["auc"].notna().any())
    offset = rows["offset"].to_numpy() if "offset" in rows else None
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
            yield Series(str(name), scored)
            continue
        for outcome, chances in means.items():
            y = (observed == outcome).to_numpy(np.float64)
            scored = Scored(y, chances.to_numpy(), weights, folds, is_chance=True, outcome=outcome)
            yield Series(canvas.joined(name, outcome), scored)
