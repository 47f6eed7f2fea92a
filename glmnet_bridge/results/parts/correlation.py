"""The correlation within subjects as a part of a fit: repeated measures, or GEE."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, TableLike
from glmnet_bridge.families import Family
from glmnet_bridge.families.correlated import Correlated
from glmnet_bridge.fitting.correlated.fit import Dependence, GaussianErrors, unseparated
from glmnet_bridge.fitting.correlated.rows import by_subject
from glmnet_bridge.formula.data import tables
from glmnet_bridge.formula.data.arguments import VISIT
from glmnet_bridge.formula.data.levels import label
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.visits import CorrelationCall, match_visits
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.kenward_roger import KenwardRoger
from glmnet_bridge.inference.covariance.robust import Sandwich
from glmnet_bridge.inference.goodness import Goodness
from glmnet_bridge.inference.summary import TextTable, format_number
from glmnet_bridge.likelihoods.correlations import STRUCTURES, Correlation, Unstructured
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.part import Part
from glmnet_bridge.results.parts.linear import LinearPart
from glmnet_bridge.results.parts.linear_summary import MODEL, REML_NOTE
from glmnet_bridge.results.summary import COVARIANCE, DIVERGENCE, ROWS, Facts, SummaryHeader
from glmnet_bridge.storage.linear import DEPENDENCE
from glmnet_bridge.storage.schema import Schema
from glmnet_bridge.supported.features import Feature


@dataclass(frozen=True, eq=False)
class CorrelationPart(Part):
    """The fitted correlation. The coefficients, which are the main part, describe the mean."""

    dependence: Dependence

    key = "correlation"
    schema: ClassVar[Schema] = {"dependence": DEPENDENCE}

    @property
    def features(self) -> tuple[Feature, ...]:
        if self.dependence.errors is None:
            return (Feature.ESTIMATING_EQUATIONS,)
        return (Feature.VISIT_VARIANCES,) if self.dependence.visits else ()

    @property
    def marginal(self) -> GaussianErrors | None:
        return self.dependence.errors

    @property
    def structure(self) -> Correlation:
        return STRUCTURES[self.dependence.structure](self.dependence.value)

    def call(self, fit: FittedModel) -> CorrelationCall:
        return CorrelationCall.of(self.dependence.structure, fit._spec.arguments)

    def fitted_rows(self, fit: FittedModel, rows: Dataset) -> Dataset:
        in_order = by_subject(fit._rows().frame, self.dependence.structure)
        return unseparated(in_order, fit._main.linear_estimate)

    def fitted_family(self, fit: FittedModel, family: Family) -> Family:
        return Correlated(family, self.structure)

    def amend_goodness(self, fit: FittedModel, measured: Goodness) -> Goodness:
        if self.dependence.errors is not None:
            return measured
        return measured._replace(llf=math.nan, llnull=math.nan)

    def amend_inference(self, fit: FittedModel, inference: Inference) -> Inference:
        errors = self.dependence.errors
        if errors is None or not inference.uses_t:
            return inference
        every_coefficient = np.arange(errors.sensitivities.shape[1])
        return replace(inference, rule=KenwardRoger(errors.sensitivities, every_coefficient))

    def amend_sandwich(self, sandwich: Sandwich, cov_type: str) -> Sandwich:
        """Liang and Zeger's sandwich lacks the factor G / (G - 1) of G clusters."""
        return sandwich.without_cluster_factor() if cov_type == "cluster-HC0" else sandwich

    def dispersion_df(self) -> float | None:
        return None if self.dependence.errors is None else self.dependence.errors.dispersion_df

    @property
    def n_covariances(self) -> int:
        return self.structure.n_parameters - 1

    def is_special_case_of(self, fit: FittedModel, larger: FittedModel) -> bool:
        if (other := larger._find(CorrelationPart)) is None:
            return False
        inner = self.call(fit)
        outer = other.call(larger)
        if outer.structure != Unstructured.name or inner.subject != outer.subject:
            return inner == outer
        return inner.visit in (None, outer.visit)

    def label(self, fit: FittedModel) -> str:
        return str(self.call(fit))

    def correlation(self, fit: FittedModel) -> float | pd.DataFrame:
        if not self.dependence.visits:
            return float(self.dependence.value)
        return self._by_visit(fit, Unstructured(self.dependence.value).correlations)

    def covariance(self, fit: FittedModel) -> pd.DataFrame:
        return self._by_visit(fit, fit.scale * self.dependence.value)

    def precisions(self, fit: FittedModel, new: TableLike | None) -> Floats | float:
        """Return the dispersion over each row's variance: NaN where the visit is missing.

        The rows are those of a table, or else the ones that the fit used.
        """
        if not fit._has(Feature.VISIT_VARIANCES):
            return 1.0
        name = self.call(fit).visit
        if new is None:
            frame = fit._rows().frame
            rows = Rows(frame.source, frame.kept)
        else:
            rows = Rows(tables.Table(new).snapshot((), {VISIT.name: name}))
        by_visit = np.append(1 / self.dependence.value.diagonal(), np.nan)
        return by_visit[match_visits(rows, self.dependence.visits)]

    def header(self, fit: FittedModel) -> SummaryHeader:
        model = (*MODEL, *COVARIANCE)
        sizes = (*ROWS, "No. Subjects", "Df Model")
        if self.dependence.errors is None:
            title = "Generalized Estimating Equations Results"
            return SummaryHeader(title, model, (*sizes, "Scale", "Deviance", *DIVERGENCE))
        title = "Repeated Measures Model Results"
        return SummaryHeader(title, model, (*sizes, "Log-Likelihood", "AIC", "BIC"))

    def facts(self, fit: FittedModel) -> Facts:
        method = "REML" if fit._part(LinearPart).options.reml else "ML"
        return {
            "Method": "GEE" if self.dependence.errors is None else method,
            "No. Subjects": self.dependence.n_subjects,
        }

    def tables(self, fit: FittedModel, alpha: float, exponentiate: bool) -> list[TextTable]:
        dependence = self.dependence
        has_variances = dependence.errors is not None
        caption = f"{'Residual' if has_variances else 'Working'} correlation: {self.call(fit)}"
        if dependence.visits:
            names = headings = [label(visit) for visit in dependence.visits]
            correlations = Unstructured(dependence.value).correlations
            sds = np.sqrt(fit.scale * dependence.value.diagonal())
        else:
            names = ["successive visits" if self.call(fit).visit else "any two rows"]
            headings = ["correlation"]
            correlations = dependence.value.reshape(1, 1)
            sds = np.array([math.sqrt(fit.scale)])
        rows = []
        for at, name in enumerate(names):
            lower = [f"{value:z.3f}" for value in correlations[at, : at + 1]]
            blanks = [""] * (len(names) - at - 1)
            rows.append((name, *[format_number(sds[at], 4)] * has_variances, *lower, *blanks))
        return [TextTable(("", *["std dev"] * has_variances, *headings), rows, caption=caption)]

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        if self.dependence.errors is not None:
            return [REML_NOTE] if fit._part(LinearPart).options.reml else []
        return ["The coefficients are population averages. GEE has no likelihood, so no AIC."]

    def _by_visit(self, fit: FittedModel, matrix: Floats) -> pd.DataFrame:
        visits = pd.Index(self.dependence.visits, name=self.call(fit).visit, tupleize_cols=False)
        return pd.DataFrame(matrix, visits, visits, copy=True)
