"""Wald tests between nested fits, which need no likelihood."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from glmnet_bridge._typing import TableLike
from glmnet_bridge.errors import described
from glmnet_bridge.inference.tests.anova import nesting_constraints
from glmnet_bridge.inference.tests.hypotheses import JointTest
from glmnet_bridge.models.nesting import (
    adds_dispersion,
    frees_shape,
    label_of,
    require_nested,
    row_labels,
)
from glmnet_bridge.models.pooled import PooledResults
from glmnet_bridge.results.results import Results, has_feature
from glmnet_bridge.supported.features import Feature


def wald_anova(fits: Sequence[Results | PooledResults], data: TableLike | None) -> pd.DataFrame:
    """Test what each fit adds to the next smaller, by its own covariance."""
    pairs = sorted(((fit, _single(fit, data)) for fit in fits), key=lambda p: len(p[1]._names))
    tests = [_test(small, big, tester) for (_, small), (tester, big) in pairwise(pairs)]
    columns = ["df", "df_denom", "statistic", "pvalue"]
    rows = [[getattr(test, each, np.nan) for each in columns] for test in (None, *tests)]
    index = row_labels([fit for _, fit in pairs])
    table = pd.DataFrame(rows, index, columns, dtype=np.float64)
    table.insert(0, "df_resid", [fit.df_resid for _, fit in pairs])
    return table if np.isfinite(table["df_denom"]).any() else table.drop(columns="df_denom")


def _single(fit: Results | PooledResults, data: TableLike | None) -> Results:
    fit = fit.fits[0] if isinstance(fit, PooledResults) else fit
    if not has_feature(fit, Feature.COEFFICIENTS):
        raise TypeError(f"There are no coefficients to test in {described(fit)}. Use compare().")
    fit._require_converged("Wald tests")
    return fit._given(data)


def _test(small: Results, big: Results, tester: Results | PooledResults) -> JointTest | None:
    require_nested(small, big)
    big._require_unaliased("Wald tests")
    _require_only_coefficients_differ(small, big)
    if set(small._spec.parametric_names) <= set(names := big._spec.parametric_names):
        extra = np.flatnonzero(~np.isin(names, small._spec.parametric_names))
        rows = big._coefficients.zero_constraints(extra)
    else:
        found = nesting_constraints(small._rows().frame, big._rows().frame)
        rows = big._coefficients.in_every_predictor(found)
    return tester.wald_test(rows) if len(rows) else None


def _require_only_coefficients_differ(small: Results, big: Results) -> None:
    def parts(fit: Results) -> dict[str, set[str]]:
        spec = fit._spec
        offsets = {each.expression.name for each in spec.mean_offsets}
        for name, predictor in list(spec.predictors.items())[1:]:
            offsets |= {f"{name}:{each.expression.name}" for each in predictor.offsets}
        return {
            "smooths": {term.call.name for term in spec.layout.smooths},
            "random or absorbed effects": {term.call.name for term in spec.layout.grouped},
            "offsets": offsets | (spec.arguments.keys() & {"offset", "exposure"}),
        }

    differences = [kind for kind, names in parts(big).items() if names != parts(small)[kind]]
    families = small._linear.options.family, big._linear.options.family
    if frees_shape(*families) or adds_dispersion(*families):
        differences.append("family")
    if differences:
        raise ValueError(
            f"{label_of(small)!r} and {label_of(big)!r} differ in their {differences[0]}, and a "
            "Wald test is of coefficients. Pass test='lr', or use the larger fit's .anova()."
        )
