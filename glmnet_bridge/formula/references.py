"""Making aliasing fall on a reference level that was named.

In ``C(year, Treatment(2)):treated`` no term spans ``treated``, so the formula gives every year a
column. If absorbed effects or other terms span it after all, one of those columns is aliased. A fit
leaves out the last, which would then be the reference in place of year 2.
"""

from collections.abc import Collection
from dataclasses import replace

from glmnet_bridge.formula.spec import DesignSpec
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.formula.terms.layout import lay_out, with_random


def with_references_last(spec: DesignSpec, aliased: Collection[int]) -> DesignSpec | None:
    """Reorder the terms that name a reference and have `aliased` columns. None if none change."""
    if not aliased:
        return None
    layout = spec.layout
    factors = dict(spec.factors)
    for term in layout.parametric_terms.values():
        treated = [name for name in term.factors if _has_reference(spec.factors[name])]
        is_named = any(spec.factors[name].expression.options for name in treated)
        if is_named and any(column in term.positions for column in aliased):
            factors |= {name: _reference_last(spec.factors[name]) for name in treated}
    if all(factor is spec.factors[name] for name, factor in factors.items()):
        return None
    smooths = [term.smooth for term in layout.smooths]
    width = len(layout.column_names) + 1  # with any intercept that is absorbed
    fixed = lay_out(layout.planned_terms, factors, width, layout.compact, smooths, layout.further)
    n_levels = {name: len(grouping.cells) for name, grouping in spec.groupings.items()}
    reordered = with_random(fixed, [term.call for term in layout.grouped], factors, n_levels)
    if reordered.column_names == layout.column_names:
        return None
    return replace(spec, factors=factors, layout=reordered._replace(written=layout.written))


def _has_reference(factor: Factor) -> bool:
    return factor.levels is not None and factor.contrast.kind == "treatment"


def _reference_last(factor: Factor) -> Factor:
    return factor._replace(contrast=factor.contrast._replace(reference_last=True))
