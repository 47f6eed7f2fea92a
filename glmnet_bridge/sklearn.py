"""Every model of `glmnet_bridge.fit` as a scikit-learn estimator."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmnet_bridge import api
from glmnet_bridge._typing import Array, Floats, Label, TableLike
from glmnet_bridge.errors import DataError, FormulaError, listed
from glmnet_bridge.families import Family, Link
from glmnet_bridge.families.lookup import FamilyLike, LinkLike, resolve_family
from glmnet_bridge.formula.evaluate.evaluation import probing
from glmnet_bridge.formula.evaluate.namespace import columns_from_data_alone
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.models.glm.model import StartParams
from glmnet_bridge.predictors.network import Hidden

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, assert_all_finite, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "The estimators need scikit-learn 1.6 or later: pip install 'glmnet_bridge[sklearn]'."
    ) from error

__all__ = ["GLMClassifier", "GLMRegressor"]


@dataclass(eq=False, repr=False)
class _Estimator(BaseEstimator):
    """The fields are the parameters, which scikit-learn reads off the signature."""

    formula: str | None = None
    _: KW_ONLY
    family: FamilyLike | None = None
    link: LinkLike = None
    method: str | None = None
    weights: str | None = None
    freq_weights: str | None = None
    offset: str | None = None
    exposure: str | None = None
    missing: str = "raise"
    unseen: Unseen = "raise"
    absorb: str | Sequence[str] | None = None
    correlation: str | None = None
    cov_type: str | None = None
    cluster: str | Sequence[str] | None = None
    use_t: bool | None = None
    survey_weights: str | None = None
    survey_strata: str | None = None
    survey_fpc: str | None = None
    subset: str | None = None
    firth: bool | None = None
    reml: bool | None = None
    quadrature: int | None = None
    bias_correction: bool | None = None
    hidden: Hidden | None = None
    activation: str | Link | None = None
    skip: bool | None = None
    monotone: Mapping[str, str] | None = None
    penalty: float | str | None = None
    seed: int | None = None
    restarts: int | None = None
    batch_size: int | None = None
    tol: float | None = None
    maxiter: int | None = None
    learning_rate: float | None = None
    start_params: StartParams = None
    progress: bool | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags

    def _family(self) -> Family | None:
        """Return the family, or None if it is left to y or is not valid, which `fit` reports."""
        try:
            return None if self.family is None else resolve_family(self.family)
        except (TypeError, ValueError):
            return None

    def _fit(self, table: dict[str, Any], y: Any, name: object, **chosen: Any) -> None:
        """Fit with the options, and with any `chosen` in their place."""
        options = self.get_params(deep=False)
        for reserved in ("formula", "unseen", "order"):
            options.pop(reserved, None)
        options |= {key: value for key, value in chosen.items() if value is not None}

        # The target takes a name that no formula or option uses, so that none can read it.
        terms = self._terms()
        texts = [terms, *(value for value in options.values() if isinstance(value, str))]
        words = set(re.findall(r"\w+", " ".join(texts)))
        name = name if isinstance(name, str) and name.isidentifier() else "y"
        if name in words - table.keys():  # an error follows, which would suggest a name like it
            name = "target" if name != "target" else "y"
        while name in words or name in table:
            name += "_"

        with columns_from_data_alone():
            self.results_ = api.fit(f"{name} ~ {terms}", table | {name: y}, **options)

    def _terms(self) -> str:
        if self.formula is None:
            return "."
        if not isinstance(self.formula, str) or re.match(
            r"\s*(`.*`|[^\s~(`][^~(`]*)~", self.formula
        ):
            raise FormulaError(
                "formula is only the right-hand side, as in 'x + s(z)', since the response is y; "
                f"got {self.formula!r}."
            )
        return self.formula.strip().removeprefix("~")

    def _training(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[dict[str, Any], Array, Floats | None]:
        table = self._table(X, reset=True)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        response = column_or_1d(y, warn=True)
        weights = self._weights(sample_weight)
        assert_all_finite(response, input_name="y")
        check_consistent_length(next(iter(table.values())), response, weights)
        return table, response, weights

    def _weights(self, sample_weight: ArrayLike | None) -> Floats | None:
        if sample_weight is None:
            return None
        if self.weights is not None:
            raise ValueError("Give weights in one place: as weights=, or as sample_weight.")
        weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
        if weights.ndim > 1:
            raise ValueError(f"sample_weight must be one number for each row; got {weights.shape}.")
        if not weights.any():
            raise ValueError("sample_weight is zero in every row, so there is nothing to fit.")
        return weights

    def _table(self, X: Any, reset: bool) -> dict[str, Any]:
        """A frame's columns keep their types. An array's are numbers, named x0, x1 and so on."""
        if nw.dependencies.is_into_dataframe(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            columns = [series.to_native() for series in nw.from_native(X).iter_columns()]
            columns = [c.array if isinstance(c, pd.Series) else c for c in columns]
            if not columns:
                raise DataError("X has no columns.")
        else:
            finite = self.missing == "raise" or "allow-nan"
            checks = {"ensure_all_finite": finite, "ensure_min_samples": 1 + reset}
            columns = list(validate_data(self, X, reset=reset, **checks).T)
        numbered = [f"x{at}" for at in range(len(columns))]
        return dict(zip(getattr(self, "feature_names_in_", numbered), columns, strict=True))

    def _means(self, X: TableLike) -> pd.Series | pd.DataFrame:
        check_is_fitted(self)
        means = self.results_.predict(self._table(X, reset=False), unseen=self.unseen)
        if self.missing == "raise" and self.unseen != "nan" and means.isna().any(axis=None):
            _refuse_gaps(self._means_at_fitted_coefficients(X).to_numpy())
        return means

    def _means_at_fitted_coefficients(self, X: TableLike) -> pd.Series | pd.DataFrame:
        """Give every complete row a mean, even one that the training rows do not determine."""
        results = self.results_
        with probing():  # `_means` gives the warnings
            rows = results._spec.new_rows(self._table(X, reset=False), unseen=self.unseen)
        eta = results._predictor.linear_predictor(rows.design, rows.offset)
        return results._in_place(rows, results.family.mean(eta))


@dataclass(eq=False, repr=False)
class GLMRegressor(RegressorMixin, _Estimator):
    """A GLM, an additive or mixed model, or a network, for a numeric response.

    Parameters
    ----------
    formula : str, optional
        The right-hand side, such as ``"s(age) + region"``. By default every column is a term. An
        array's columns are named ``x0``, ``x1`` and so on.
    family : str or family, default "gaussian"
    missing : {"raise", "level", "drop"}, default "raise"
        Under "drop", a row with a missing value is not fitted, and its prediction is NaN.
    unseen : {"raise", "nan", "base"}, default "raise"
        What is predicted for a level that the training rows lacked.
    **options
        Any other of `glmnet_bridge.fit`, such as `link` or `hidden`. Those with a value for each
        row, such as `exposure`, name a column of X, so that they are split along with it.

    Attributes
    ----------
    results_
        What `glmnet_bridge.fit` returned.

    Notes
    -----
    A formula sees your own functions and constants, except in the workers that ``n_jobs=`` starts.
    There, use a ``FunctionTransformer`` with ``set_output(transform="pandas")``.

    Examples
    --------
    >>> from glmnet_bridge.sklearn import GLMRegressor
    >>> model = GLMRegressor(family="poisson").fit([[0], [0], [1], [1]], [2, 3, 6, 7])
    >>> model.predict([[1]]).round(3)
    array([6.5])
    """

    _: KW_ONLY
    family: FamilyLike = "gaussian"
    zero: str | None = None
    hurdle: str | None = None
    dispersion: str | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if (family := self._family()) is not None:
            allows_negative = (
                family.response_kind == "numeric" and family.supports_response(-np.ones(1)).all()
            )
            tags.target_tags.positive_only = not allows_negative
        return tags

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to a frame or an array. `sample_weight` is `glmnet_bridge.fit`'s ``weights=``."""
        family = self._family()
        if family is not None and family.response_kind == "classes":
            raise ValueError(f"For the family {self.family!r}, use GLMClassifier.")
        table, response, weights = self._training(X, y, sample_weight)
        self._fit(table, response, getattr(y, "name", None), weights=weights)
        return self

    def predict(self, X: TableLike) -> Floats:
        """Return each row's mean."""
        return self._means(X).to_numpy(copy=True)


@dataclass(eq=False, repr=False)
class GLMClassifier(ClassifierMixin, _Estimator):
    """A GLM, an additive or mixed model, or a network, for two or more classes.

    Parameters
    ----------
    formula, missing, unseen, **options
        As for `GLMRegressor`.
    family : str or family, optional
        By default "binomial" for two classes, and "multinomial" for more.
    order : list, optional
        The classes from lowest to highest, which "ordinal" needs for text. By default, the order is
        that of an ordered Categorical, of a Polars Enum, or of numbers.

    Attributes
    ----------
    classes_ : ndarray
        The sorted classes, which the columns of `predict_proba` follow.
    results_
        What `glmnet_bridge.fit` returned.

    Notes
    -----
    ``cross_val_predict`` and scikit-learn's ensembles renumber text labels alphabetically, so under
    those even an ordered Categorical needs `order`. Where the data do not determine a row's
    probabilities, they are NaN, and its class is taken from the fitted coefficients.

    Examples
    --------
    >>> from glmnet_bridge.sklearn import GLMClassifier
    >>> from statsmodels.datasets import spector
    >>> data = spector.load_pandas().data
    >>> model = GLMClassifier("GPA + C(PSI)").fit(data.drop(columns="GRADE"), data["GRADE"])
    >>> model.results_.params.round(3).to_dict()
    {'Intercept': -11.602, 'C(PSI)[T.1.0]': 2.338, 'GPA': 3.063}
    """

    _: KW_ONLY
    reference: Label = None
    order: Sequence[Label] | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self._is_binary()
        return tags

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to a frame or an array. `sample_weight` is `glmnet_bridge.fit`'s ``weights=``."""
        table, response, weights = self._training(X, y, sample_weight)
        check_classification_targets(response)
        classes = np.unique(response)
        weighted = classes if weights is None else np.unique(response[weights != 0])
        if len(weighted) < 2:
            raise DataError(f"y has one class, {listed(weighted.tolist())}, and needs two or more.")
        if len(weighted) > 2 and self._is_binary():
            raise DataError(
                f"Only binary classification is supported by a binomial family, but y has "
                f"{len(weighted):,} classes. Leave family= out, or pass family='ordinal'."
            )
        family = self.family or ("binomial" if len(weighted) == 2 else "multinomial")
        order = self._in_order(weighted.tolist(), y)
        labels = pd.Categorical(response, dict.fromkeys([*order, *classes.tolist()]), ordered=True)
        self._fit(table, labels, getattr(y, "name", None), weights=weights, family=family)
        self.classes_ = classes
        return self

    def _is_binary(self) -> bool:
        family = self._family()
        return family is not None and family.response_kind == "binomial"

    def _in_order(self, classes: list[Label], y: ArrayLike) -> list[Label]:
        """Put the sorted classes in the order that the model gives them."""
        if self.order is not None:
            return _as_ordered(classes, self.order)
        declared, is_ordered = _declared_classes(y)
        family = self._family()
        needs_order = family is not None and family.has_thresholds and not is_ordered
        if needs_order and any(isinstance(label, str) for label in classes):
            raise DataError(
                f"The classes of y have no order, and that of {listed(classes)} may not be the one "
                "you mean. Pass order=[lowest, ..., highest], or family='multinomial'."
            )
        return sorted(classes, key=declared.index) if declared else classes

    def predict_proba(self, X: TableLike) -> Floats:
        """Return each row's probability of each of `classes_`."""
        return self._by_class(self._means(X))

    def _by_class(self, means: pd.Series | pd.DataFrame) -> Floats:
        if means.ndim == 1:
            means = pd.DataFrame(np.c_[1 - means, means], columns=self.results_._spec.classes)
        return means.reindex(columns=self.classes_, fill_value=0.0).to_numpy(copy=True)

    def predict(self, X: TableLike) -> Array:
        """Return each row's most probable class.

        scikit-learn needs a class for every row. Where the training rows do not determine the
        probabilities, it is the class that the fitted coefficients give.
        """
        probabilities = self.predict_proba(X)
        if np.isnan(probabilities).any():
            probabilities = self._by_class(self._means_at_fitted_coefficients(X))
        _refuse_gaps(probabilities)
        return self.classes_[probabilities.argmax(axis=1)]


def _declared_classes(y: ArrayLike) -> tuple[list[Label], bool]:
    """Return the categories of y's type, if it has any, and whether they are ranked."""
    dtype = getattr(y, "dtype", None)
    if isinstance(y, pd.DataFrame):
        dtype = y.dtypes.iloc[0]
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype.categories.tolist(), bool(dtype.ordered)
    if nw.dependencies.is_into_dataframe(y):
        column = next(nw.from_native(y).iter_columns())
    else:
        column = nw.from_native(y, series_only=True, pass_through=True)
    if isinstance(column, nw.Series) and isinstance(column.dtype, nw.Enum):
        return list(column.dtype.categories), True
    return [], False


def _as_ordered(classes: list[Label], order: Sequence[Label]) -> list[Label]:
    """Sort the classes by the user's order, which may name more than a fold has."""
    is_list = pd.api.types.is_list_like(order, allow_sets=False)
    if not is_list or len(set(order)) != len(order):
        raise ValueError(f"order must list each class once, from lowest to highest; got {order!r}.")
    ranked = list(order)
    is_text = all(isinstance(label, str) for label in ranked)
    if is_text and classes == list(range(len(ranked))):
        # cross_val_predict and scikit-learn's ensembles number the labels alphabetically.
        alphabetical = sorted(map(str, ranked))
        return [alphabetical.index(str(label)) for label in ranked]
    if unknown := [label for label in classes if label not in ranked]:
        raise DataError(f"y has {listed(unknown)}, which order= lacks. List every class of y.")
    return sorted(classes, key=ranked.index)


def _refuse_gaps(predictions: Floats) -> None:
    if len(rows := np.flatnonzero(np.isnan(np.c_[predictions]).any(axis=1))):
        raise DataError(
            f"The predictions of rows {listed(rows.tolist(), 3)} would be NaN, as X has missing "
            "values or unseen levels there. Fill them in, or fit with missing='level'."
        )
