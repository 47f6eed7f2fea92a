"""Smooth terms as a part of a fit. Their coefficients are among the main part's."""

import math
from dataclasses import dataclass
from typing import ClassVar

from glmnet_bridge.inference.summary import TextTable
from glmnet_bridge.inference.tests.smooths import SmoothTests, smooth_tests
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.results.caching import once_per_fit
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.part import Part
from glmnet_bridge.results.parts.linear import LinearPart
from glmnet_bridge.results.parts.smooth_report import (
    SmoothReport,
    extrapolation_cautions,
    smooth_cautions,
)
from glmnet_bridge.storage.linear import SMOOTH_TESTS
from glmnet_bridge.storage.schema import Schema
from glmnet_bridge.supported.features import Feature


@dataclass(frozen=True, eq=False)
class SmoothsPart(Part):
    """The tests of the smooths, and what a user is told about them."""

    key = "smooths"
    statistics_schema: ClassVar[Schema] = {"smooth_tests": SMOOTH_TESTS}

    @once_per_fit
    def smooth_tests(self, fit: FittedModel) -> SmoothTests:
        linear = fit._part(LinearPart)
        terms = fit._spec.layout.smooths
        return smooth_tests(linear.null_fit(fit), terms, fit._inference)

    def tables(self, fit: FittedModel, alpha: float, exponentiate: bool) -> list[TextTable]:
        return smooth_report(fit).tables()

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        return list(smooth_report(fit).notes())

    def cautions(self, fit: FittedModel) -> list[Caution]:
        return smooth_cautions(fit._spec, fit.family, fit._main.linear_estimate)

    def prediction_cautions(self, fit: FittedModel, design: Design) -> list[Caution]:
        return list(extrapolation_cautions(fit._spec, design))


def smooth_report(fit: FittedModel) -> SmoothReport:
    """Return the report on a linear predictor's smooths, which is empty if it has none."""
    linear = fit._part(LinearPart)
    smooths = fit._find(SmoothsPart)
    tests = SmoothTests((), (), (), ()) if smooths is None else smooths.smooth_tests(fit)
    if fit._has(Feature.DISTILLED):  # whose terms were kept for their small p-values
        tests = tests._replace(
            curves=tuple(test._replace(pvalue=math.nan) for test in tests.curves),
            terms=tuple(test._replace(pvalue=math.nan) for test in tests.terms),
        )
    return SmoothReport(fit._spec, fit.family, linear.estimate, tests, fit._inference.uses_t)
