"""A scikit-learn estimator, fitted to the rows, response and weights of a fit.

Estimators have no offset. Under the log link, with e = exp(offset) and a variance of mean^p, the
quasi-likelihood of y with mean e·r is that of the rate y / e with mean r and weight e^(2 - p). So
the estimator is fitted to that rate, and its predictions are multiplied by e. For counts the weight
is the exposure. Under the identity link the offset is subtracted, and added again.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.comparison.estimator_inputs import Inputs, components, inner_estimator
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.inference.scored import is_published_score, known_offset
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.stand_in import StandIn

_BY_HAND = "fit it yourself, and pass its predictions for the rows of a test set"


@runtime_checkable
class Estimator(Protocol):
    """Whatever follows scikit-learn's interface."""

    def fit(self, *args: Any, **kwargs: Any) -> Any: ...

    def get_params(self, deep: bool = True) -> Any: ...


class _Examples(NamedTuple):
    """What an estimator learns from: positions among the rows, each with a target and a weight."""

    rows: Indices
    targets: Array
    weights: Floats


@dataclass(frozen=True, eq=False, repr=False)
class EstimatorStandIn(StandIn):
    """An estimator, which is unfitted until `_refit` returns a fitted copy."""

    estimator: Any
    inputs: Inputs

    @classmethod
    def of(
        cls, estimator: Any, judge: FormulaResults, family: Family, frame: ModelFrame, seed: int
    ) -> "EstimatorStandIn":
        """Take a copy of the estimator, or refuse one that cannot model the judge's response."""
        unfitted = _unfitted_copy(estimator, seed)
        _check_kind(unfitted, frame)
        if known_offset(frame, family.link) is not None:
            _check_offset(frame, family)
        inputs = Inputs.of(unfitted, frame, is_published_score(frame.spec, family.link))
        return cls.beside(judge, family, estimator=unfitted, inputs=inputs)

    def _refit(self, frame: ModelFrame) -> "EstimatorStandIn":
        from sklearn import clone, config_context

        estimator = clone(self.estimator)
        examples = self._examples(frame)
        options = {}
        if (examples.weights != 1).any():
            if (keyword := _weight_keyword(estimator)) is not None:
                options[keyword] = examples.weights
            else:
                examples = _repeated(examples, frame, self.family)
        table = self.inputs.table(frame).take(examples.rows).reset_index(drop=True)
        try:
            with config_context(enable_metadata_routing=False):  # the keyword names the step
                estimator.fit(table, examples.targets, **options)
        except (TypeError, ValueError) as error:
            given = ", ".join(f"{name} ({dtype})" for name, dtype in table.dtypes[:20].items())
            raise DataError(f"It was given {given}, and failed: {error}") from error
        counts = self._counts._replace(nobs=frame.observations.frequencies_or_ones().sum())
        return replace(self, estimator=estimator, _counts=counts)

    def _examples(self, frame: ModelFrame) -> _Examples:
        rows = np.arange(len(frame.y))
        weights = frame.observations.weights_or_ones()
        if frame.spec.response.kind == "classes":
            return _Examples(rows, frame.y, weights)
        if _is_classifier(self.estimator):
            # The event is class 1. A row of several trials gives an example of each class.
            by_class = np.column_stack([1 - frame.y, frame.y]) * weights[:, None]
            rows, classes = np.nonzero(by_class)
            return _Examples(rows, classes, by_class[rows, classes])
        offset = known_offset(frame, self.family.link)
        if offset is None:
            return _Examples(rows, frame.y, weights)
        if self.family.link.name == "identity":
            return _Examples(rows, frame.y - offset, weights)
        power = _variance_power(self.family)
        return _Examples(rows, frame.y / np.exp(offset), weights * np.exp((2 - power) * offset))

    def _means(self, frame: ModelFrame) -> Floats:
        try:
            means = self._predictions(frame)
        except (TypeError, ValueError) as error:
            raise DataError(f"The estimator failed to predict: {error}") from error
        if not np.isfinite(means).all():
            raise DataError("Some of the estimator's predictions are not finite.")
        if (offset := known_offset(frame, self.family.link)) is None:
            return means
        return means + offset if self.family.link.name == "identity" else means * np.exp(offset)

    def _predictions(self, frame: ModelFrame) -> Floats:
        table = self.inputs.table(frame)
        if not _is_classifier(self.estimator):
            return np.asarray(self.estimator.predict(table), np.float64).reshape(len(table))
        chances = np.zeros((len(table), len(self._spec.classes or (0, 1))))
        chances[:, self.estimator.classes_] = self.estimator.predict_proba(table)
        return chances if self._spec.response.kind == "classes" else chances[:, 1]


def is_fitted(estimator: Any) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def _unfitted_copy(estimator: Any, seed: int) -> Any:
    """Clone an estimator, which drops all that it learnt, and seed whatever has no seed."""
    from sklearn import clone

    copy = clone(estimator)
    is_frozen = (type(part).__name__ == "FrozenEstimator" for part in components(copy))
    parameters = copy.get_params(deep=True)
    is_prefit = (isinstance(value, str) and value == "prefit" for value in parameters.values())
    if any(is_frozen) or any(is_prefit):
        raise DataError(
            "It holds a fitted estimator that cannot be refitted, and that may have seen the rows "
            "on which it would be scored. Pass its predictions for the rows of a test set."
        )
    unseeded = [
        name
        for name, value in parameters.items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    copy.set_params(**dict.fromkeys(unseeded, seed))
    for part in components(copy):
        if type(part).__module__.startswith("glum") and _is_unpenalised(part):
            part.set_params(drop_first=True)  # the same model, whose matrix is then not singular
    return copy


def _is_unpenalised(glum_estimator: Any) -> bool:
    parameters = glum_estimator.get_params(deep=False)
    if "alpha" not in parameters or parameters.get("alpha_search"):
        return False
    return not np.any(parameters["alpha"])


def _is_classifier(estimator: Any) -> bool:
    from sklearn.base import is_classifier

    return bool(is_classifier(estimator))


def _check_kind(estimator: Any, frame: ModelFrame) -> None:
    response = frame.spec.response
    if not _is_classifier(estimator):
        if not hasattr(estimator, "predict"):
            raise DataError("It has no predict(). End a pipeline with a classifier or a regressor.")
        if response.kind == "classes":
            raise DataError(f"It is a regressor, but {response.name!r} has classes.")
    elif response.kind == "numeric":
        raise DataError(
            f"It is a classifier, but the first fit models {response.name!r} as a number. Pass a "
            "regressor, or fit with family='binomial' or 'multinomial'."
        )
    elif not hasattr(estimator, "predict_proba"):
        raise DataError(
            "It gives no probabilities, and so has no deviance. Wrap it in CalibratedClassifierCV."
        )


def _check_offset(frame: ModelFrame, family: Family) -> None:
    if family.link.name not in ("log", "identity") or frame.spec.response.kind != "numeric":
        raise DataError(
            f"An estimator cannot take {' + '.join(frame.spec.offset_names)}, and for a "
            f"{family.name} model under the {family.link.name} link no weights can stand for that. "
            f"Put first a fit that has it as a predictor, or {_BY_HAND}."
        )


def _variance_power(family: Family) -> float:
    """Return p, where the variance is mean^p. Any model of counts is weighted as Poisson's is."""
    if family.models_counts or not family.has_variance_function:
        return 1.0
    at_one, at_two = family.variance(np.array([1.0, 2.0]))
    return math.log2(at_two / at_one)


def _weight_keyword(estimator: Any) -> str | None:
    """Return the argument of fit() by which weights reach the final estimator, if they can."""
    from sklearn.utils.validation import has_fit_parameter

    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        keyword = _weight_keyword(last)
        return keyword and f"{name}__{keyword}"
    inner = inner_estimator(estimator)
    if not has_fit_parameter(estimator, "sample_weight"):
        if inner is not None:
            return _weight_keyword(inner)
        members = [member for _, member in getattr(estimator, "estimators", ())]
        passes_on = members and all(_weight_keyword(each) == "sample_weight" for each in members)
        return "sample_weight" if passes_on else None
    # A wrapper may take weights, and yet fit its inner estimator without them.
    return "sample_weight" if inner is None or _weight_keyword(inner) == "sample_weight" else None


def _repeated(examples: _Examples, frame: ModelFrame, family: Family) -> _Examples:
    """Repeat rows in place of weights that count them, and refuse any other weights."""
    counts = np.rint(examples.weights).astype(np.int64)
    only_counts = frame.weights is None and known_offset(frame, family.link) is None
    if not (only_counts and np.allclose(counts, examples.weights)):
        raise DataError(
            "Its fit() takes no sample_weight, so it would ignore the weights or the exposure. "
            f"Choose an estimator that does, or {_BY_HAND}."
        )
    rows = np.repeat(examples.rows, counts)
    return _Examples(rows, np.repeat(examples.targets, counts, axis=0), np.ones(len(rows)))
