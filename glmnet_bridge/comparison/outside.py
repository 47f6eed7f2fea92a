"""Models that are not one fit of a formula: estimators, predicted means, and products.

Each becomes a `StandIn` on the rows of a judge, which is the first fit. The judge says what the
response, the event, the weights and the exposure are, and its deviance scores the means.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from glmnet_bridge._typing import Label, Mask, TableLike
from glmnet_bridge.comparison.estimators import Estimator, EstimatorStandIn, is_fitted
from glmnet_bridge.comparison.given import Means, is_means, positions_in_table, read_means
from glmnet_bridge.comparison.products import ProductStandIn, unit_factors
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.families import Family
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.models.product import Product
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.held_out import family_of, quietly
from glmnet_bridge.results.stand_in import GivenMeans, StandIn, attach

Outsider: TypeAlias = Estimator | Means | Product


class Entrant(NamedTuple):
    """A model that can be scored, and the rows to score it on."""

    fit: FormulaResults
    frame: ModelFrame


def is_outsider(model: object) -> bool:
    if isinstance(model, type):
        return False
    return isinstance(model, Product | Estimator) or is_means(model)


def own_fits(models: Mapping[Label, Any]) -> dict[Label, Any]:
    return {name: model for name, model in models.items() if not is_outsider(model)}


def unpredicted_rows(models: Mapping[Label, Any], data: TableLike, unseen: Unseen) -> Mask | None:
    """Mark the rows of a table for which some product has no mean."""
    marks = []
    for name, model in models.items():
        if isinstance(model, Product):
            with _naming(name):
                marks.append(model.predict(data, unseen=unseen).isna().to_numpy())
    return np.any(marks, axis=0) if marks else None


def on_given_rows(
    models: Mapping[Label, Any],
    own: Mapping[Label, Entrant],
    data: TableLike | None,
    unseen: Unseen,
) -> dict[Label, Entrant]:
    """Add the outsiders to the `own` fits, ready to score `data` or else the training rows."""
    return _with_outsiders(
        models, own, data, unseen, lambda model, judge: _to_score(model, judge, data, unseen)
    )


def for_folds(
    models: Mapping[Label, Any], own: Mapping[Label, Entrant], data: TableLike | None, seed: int
) -> dict[Label, Entrant]:
    """Add the outsiders to the `own` fits, ready to be refitted on the training rows' folds."""
    return _with_outsiders(
        models, own, data, "raise", lambda model, judge: _to_refit(model, judge, data, seed)
    )


def _with_outsiders(
    models: Mapping[Label, Any],
    own: Mapping[Label, Entrant],
    data: TableLike | None,
    unseen: Unseen,
    as_entrant: Callable[[Any, Entrant], Entrant],
) -> dict[Label, Entrant]:
    """Return an entrant for every model. `as_entrant` makes one from an outsider and the judge."""
    if len(own) == len(models):
        return dict(own)
    judge = _judge(models, own, data, unseen)
    entrants = dict(own)
    for name, model in models.items():
        if name not in own:
            with _naming(name):
                entrants[name] = as_entrant(model, judge)
    return {name: entrants[name] for name in models}


def _judge(
    models: Mapping[Label, Any],
    own: Mapping[Label, Entrant],
    data: TableLike | None,
    unseen: Unseen,
) -> Entrant:
    if own:
        return next(iter(own.values()))
    for name, model in models.items():
        if isinstance(model, Product):
            with quietly():
                excluded = unpredicted_rows(models, _table_for_product(data), unseen)
            with _naming(name):
                frame = model._rows_to_score(_table_for_product(data), unseen, excluded)
            return Entrant(model._stand_in, frame)
    raise TypeError(
        "At least one model must be the results of a formula, which says what the response is. "
        "Add one, such as gb.fit('y ~ x', data)."
    )


def _to_score(model: Outsider, judge: Entrant, data: TableLike | None, unseen: Unseen) -> Entrant:
    family = _family(judge)
    if isinstance(model, Estimator):
        return Entrant(_fitted_like_judge(model, judge, data), judge.frame)
    if isinstance(model, Product):
        table = _table_for_product(data)
        with quietly():  # `unpredicted_rows` has given the warnings
            predictions = model.predict(table, unseen=unseen).to_numpy()
        means = predictions[positions_in_table(judge.frame)]
        means = means * unit_factors(model, table, judge.frame, unseen)
    else:
        means = read_means(model, judge.frame, family, data)
    return Entrant(GivenMeans.beside(judge.fit, family), attach(judge.frame, means))


def _fitted_like_judge(model: Estimator, judge: Entrant, data: TableLike | None) -> StandIn:
    if data is None:
        raise DataError(
            "Its training rows would flatter it. Pass held-out rows as data=, or draw what "
            "gb.compare returns."
        )
    if is_fitted(model):
        raise DataError(
            "It is fitted already, to columns and classes that are not known here. Pass its "
            "predicted means for these rows, or sklearn.clone() it to have it fitted to the first "
            "fit's training rows."
        )
    _require_variables(judge)
    if judge.fit._training is None:
        raise DataError(
            "It is fitted to the first fit's training rows, which a saved model lacks. Load that "
            "with data=, or pass the estimator's predictions."
        )
    training = judge.fit._rows().frame
    return EstimatorStandIn.of(model, judge.fit, _family(judge), training, seed=0)._refit(training)


def _to_refit(model: Outsider, judge: Entrant, data: TableLike | None, seed: int) -> Entrant:
    family = _family(judge)
    if isinstance(model, Estimator):
        _require_variables(judge)
        return Entrant(
            EstimatorStandIn.of(model, judge.fit, family, judge.frame, seed), judge.frame
        )
    if isinstance(model, Product):
        table = _table_for_product(data)
        return Entrant(*ProductStandIn.of(model, table, judge.fit, family, judge.frame))
    raise DataError(
        "Predictions cannot be refitted on folds, and those of the training rows would flatter "
        "their model. Pass predictions for the rows of test=, or the unfitted estimator. A score "
        "that never saw these rows can enter as gb.fit('y ~ 0 + offset(score)', data)."
    )


def _family(judge: Entrant) -> Family:
    """Return the judge's family, if its deviance is a function of the mean alone."""
    family = family_of(judge.fit)
    spec = judge.frame.spec
    if not spec.has_row_means:
        raise DataError(
            "The first fit's likelihood is of times or of matched sets, which a mean for each row "
            "does not give. Enter the other model's score as a predictor in a fit of that kind."
        )
    if not family.has_saturated_model:
        raise DataError(
            f"It gives only means, and the {family.name} deviance needs more. Put first a fit of "
            "one mean, such as a Poisson or Tweedie model."
        )
    return family


def _require_variables(judge: Entrant) -> None:
    if isinstance(judge.fit, StandIn):
        raise DataError(
            "It is given the variables of one formula, and a product has two. Add a fit of the "
            "total, such as a Tweedie model."
        )


def _table_for_product(data: TableLike | None) -> TableLike:
    if data is None:
        raise DataError(
            "A product's severity keeps only the rows with claims. Pass the whole table as data=."
        )
    return data


@contextmanager
def _naming(name: Label) -> Iterator[None]:
    try:
        yield
    except (DataError, FormulaError) as error:
        raise type(error)(f"{name or 'The model'!r} cannot be scored. {error}") from error
