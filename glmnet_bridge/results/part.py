"""What a fitted model asks of its parts, and what a part does unless it says otherwise.

Every fit has one main part, which is its predictor: coefficients, penalised coefficients or a
network. Its terms may call for more: smooths, random effects, absorbed effects, matched sets. Each
part supplies its own tables, summary lines, warnings and saved keys, so any can join any other.
The kinds of part are in `parts/`.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, TableLike
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.conclusion import Absorption
from glmnet_bridge.fitting.correlated.fit import Dependence
from glmnet_bridge.fitting.estimate import Estimate, Variances
from glmnet_bridge.fitting.null import null_deviance
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.robust import Sandwich
from glmnet_bridge.inference.effects.marginal import Margins
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.goodness import Goodness
from glmnet_bridge.inference.several_predictors import dfs_along, variances_along
from glmnet_bridge.inference.summary import TextTable
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.results.base import Statistics
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.summary import Facts, SummaryHeader
from glmnet_bridge.storage.schema import Schema
from glmnet_bridge.supported.features import Feature

#: The `FittedModel` that holds a part. Its module imports this one, so only subclasses name it.
Fit: TypeAlias = Any


class MarginalFit(Protocol):
    """What is known of a fit whose variances were estimated by a marginal likelihood."""

    @property
    def dispersion(self) -> float: ...

    @property
    def llf(self) -> float: ...

    @property
    def n_parameters(self) -> float: ...


class Part:
    """Something that a fit has found, and what the summary and the saved file hold of it."""

    #: Its name in a saved file.
    key: ClassVar[str]
    #: How its fields are saved.
    schema: ClassVar[Schema] = {}
    #: How the values of its methods that read the rows are saved. See `once_per_fit`.
    statistics_schema: ClassVar[Schema] = {}

    @property
    def features(self) -> tuple[Feature, ...]:
        """Those of its features that the formula and family do not show."""
        return ()

    @property
    def lost_df(self) -> float:
        """The residual degrees of freedom that it leaves with nothing to say of the dispersion."""
        return 0

    @property
    def marginal(self) -> MarginalFit | None:
        """Set if it gives the fit its likelihood, in place of that of independent rows."""
        return None

    def precisions(self, fit: Fit, new: TableLike | None) -> Floats | float:
        """Return the factor by which it divides the dispersion of each row, new or fitted."""
        return 1.0

    def fitted_rows(self, fit: Fit, rows: Dataset) -> Dataset:
        """Return the training rows as the fitter read them."""
        return rows

    def fitted_family(self, fit: Fit, family: Family) -> Family:
        """Return the family by whose `joint_likelihood` the fitter scored those rows."""
        return family

    def amend_goodness(self, fit: Fit, measured: Goodness) -> Goodness:
        """Return the likelihoods, given those of independent rows at their fitted means."""
        return measured

    def amend_inference(self, fit: Fit, inference: Inference) -> Inference:
        """Return the coefficients' model-based inference, given that of independent rows."""
        return inference

    def amend_sandwich(self, sandwich: Sandwich, cov_type: str) -> Sandwich:
        """Return a conventional sandwich, if this kind of model has a convention of its own."""
        return sandwich

    def sample_size(self, fit: Fit) -> float | None:
        """Return the count whose log the BIC charges, if it is not that of the observations."""
        return None

    def dispersion_df(self) -> float | None:
        """Return the dispersion's degrees of freedom, if they are not those of the rows."""
        return None

    @property
    def n_covariances(self) -> int:
        """How many parameters it adds to a likelihood-ratio test, beyond any random effects'."""
        return 0

    def is_special_case_of(self, fit: Fit, larger: Fit) -> bool:
        """Say whether a larger model can take the form that this part has in `fit`."""
        return True

    def label(self, fit: Fit) -> str | None:
        """Return what a table of models must show of it, beside the formula."""
        return None

    def header(self, fit: Fit) -> SummaryHeader | None:
        """Return the head of the coefficients' summary, if this part names the kind of model."""
        return None

    def statistics(self, fit: Fit) -> Statistics:
        """Return what a saved file needs from the rows."""
        return {key: getattr(self, key)(fit) for key in self.statistics_schema}

    def facts(self, fit: Fit) -> Facts:
        """Return this part's entries in the head of the summary."""
        return {}

    def tables(self, fit: Fit, alpha: float, exponentiate: bool) -> list[TextTable]:
        return []

    def notes(self, fit: Fit, exponentiate: bool) -> list[str]:
        return []

    def cautions(self, fit: Fit) -> list[Caution]:
        """Return what a user must be told: as warnings when fitting, and in the summary."""
        return []

    def prediction_cautions(self, fit: Fit, design: Design) -> list[Caution]:
        """Return what a user must be told about the predictions for some rows."""
        return []

    def amend_surface(self, fit: Fit, surface: Surface) -> Surface:
        """Return the function that effects average, given that of the parts before this one."""
        return surface


class MainPart(Part, ABC):
    """The fitted predictor, which takes a row of the design to its linear predictors."""

    @property
    @abstractmethod
    def deviance(self) -> float: ...

    @property
    @abstractmethod
    def converged(self) -> bool: ...

    @abstractmethod
    def refit(self, fit: Fit, training: Training) -> "Fitted":
        """Fit the same model, with the same options, to other rows: silently, tuning afresh."""

    @abstractmethod
    def surface(self, fit: Fit) -> Surface: ...

    @abstractmethod
    def edf(self, fit: Fit) -> float:
        """Return the effective degrees of freedom."""

    @abstractmethod
    def df_model(self, fit: Fit) -> float: ...

    @abstractmethod
    def tidy(self, fit: Fit, exponentiate: bool, alpha: float) -> pd.DataFrame:
        """Return the summary's main table as a frame."""

    @abstractmethod
    def layout(self, fit: Fit) -> SummaryHeader:
        """Return the summary's title, and the facts that its head shows."""

    def df_resid(self, fit: Fit) -> float:
        return fit._df_rows

    def scale(self, fit: Fit) -> float:
        """Return the dispersion: 1, or Pearson's statistic over the rows' degrees of freedom."""
        if not fit.family.estimates_scale:
            return 1.0
        df = fit._df_rows
        return fit.pearson_chi2 / df if df > 0 else math.nan

    def null_deviance(self, fit: Fit) -> float:
        return null_deviance(fit._rows().data, fit.family, fit._spec.intercept is not None)

    def aliased(self, fit: Fit) -> list[str]:
        return []

    def separated(self, fit: Fit) -> list[str]:
        return []

    @property
    def on_boundary(self) -> bool:
        return False

    def inference(self, fit: Fit) -> Inference:
        """Return the parameters' covariance and degrees of freedom: by default, there are none."""
        return Inference()

    def linear_variances(self, fit: Fit, design: Design) -> Floats:
        """Return the variance of each row's linear predictor, or NaN if it is unknown."""
        return np.full(design.n_rows, np.nan)

    def errors_along(
        self, fit: Fit, design: Design, slopes: Floats
    ) -> tuple[Floats, Floats | float]:
        """Return the variances and degrees of freedom of sums of each row's linear predictors.

        `slopes` has their weights, by row, then sum, then linear predictor.
        """
        inference = fit._inference
        assert inference.covariance is not None
        estimate = self.linear_estimate
        variances = variances_along(design, slopes, estimate, inference.covariance)
        return variances, dfs_along(design, slopes, estimate, inference)

    def margins(self, fit: Fit, frame: ModelFrame) -> Margins:
        """Return what averages the predictions over some rows."""
        return Margins(fit._surface, fit._inference, frame, fit._domains)

    def choice(self) -> str | None:
        """Name the kind of model that tuning chose, if it had a choice."""
        return None

    @property
    def linear_estimate(self) -> Estimate:
        """The coefficients among which are those of any random or absorbed effects."""
        raise NotImplementedError

    def linear_inference(self, fit: Fit) -> Inference:
        """Return the inference on the coefficients of `linear_estimate`."""
        return fit._inference

    def with_linear_estimate(self, estimate: Estimate) -> Self:
        raise NotImplementedError


class Fitted(NamedTuple):
    """What a fitter found, from which results are put together.

    `family` has any estimated shape filled in. `variances` are those of any random effects.
    `absorption` is set if the model has absorbed effects, and `dependence` if it has a correlation.
    """

    family: Family
    main: MainPart
    variances: Variances | None = None
    absorption: Absorption | None = None
    dependence: Dependence | None = None
