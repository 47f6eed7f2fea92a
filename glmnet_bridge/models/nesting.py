"""Whether one fit is a special case of another, and whether it lies on that one's boundary."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.families.laws import DISPERSION
from glmnet_bridge.fitting.shape import has_free_shape
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.inference.summary import format_count
from glmnet_bridge.inference.tests.anova import is_nested, predictor_frame, same_rows
from glmnet_bridge.inference.tests.hypotheses import upper_tail
from glmnet_bridge.linalg.blocks import DenseColumn
from glmnet_bridge.linalg.observations import select_columns
from glmnet_bridge.results.results import Results


def frees_shape(small: Family, big: Family) -> bool:
    """Say whether a family estimates a shape or power of which another has one value."""
    shape = big.shape_parameter
    if shape is None or not shape.is_free or has_free_shape(small):
        return False
    return shape.includes(small)


def adds_dispersion(small: Family, big: Family) -> bool:
    """Say whether a family becomes another at a limit of its dispersion's linear predictor."""
    return big.simpler_name == small.name and len(small.predictors) == 1


def adds_overdispersion(fits: Sequence[Results]) -> Mask:
    """Mark each fit that follows a Poisson or a binomial which is its family's boundary."""
    pairs = pairwise(fit._linear.options.family for fit in fits)
    return np.array(
        [False, *(_is_at_boundary(small, big) for small, big in pairs)],
    )


def boundary_pvalues(statistic: Floats, df: Floats, on_boundary: Mask) -> Floats:
    """Return likelihood ratios' p-values. A parameter on its boundary adds 0 half the time."""
    fewer = np.where(df > 1, upper_tail(statistic, df - 1), statistic < 1e-8)
    pvalues = upper_tail(statistic, np.where(df > 0, df, np.nan))
    return np.where(on_boundary, (pvalues + fewer) / 2, pvalues)


def _is_at_boundary(small: Family, big: Family) -> bool:
    if adds_dispersion(small, big):
        return True
    shape = big.shape_parameter
    return shape is not None and frees_shape(small, big) and shape.has_at_boundary(small)


def label_of(fit: Results) -> str:
    absorbed = " + ".join(term.call.name for term in fit._spec.layout.absorbed)
    label = f"{fit.formula} | {absorbed}" if absorbed else fit.formula
    for of_part in filter(None, (part.label(fit) for part in fit._others)):
        label += f", {of_part}"
    for predictor in fit._spec.layout.further:
        if predictor.name == DISPERSION and predictor.text != "~ 1":
            label += f", {DISPERSION} {predictor.text}"
    return label


def row_labels(fits: Sequence[Results], label: Callable[[Results], str] = label_of) -> pd.Index:
    """Label the rows of a table of fits, adding whatever tells apart those of one formula."""
    labels = [label(fit) for fit in fits]
    for describe in (_family_label, _parts_label):
        details = [describe(fit) for fit in fits]
        if len(set(zip(labels, details, strict=True))) > len(set(labels)):
            labels = [", ".join(filter(None, pair)) for pair in zip(labels, details, strict=True)]
    return pd.Index(labels, name="model")


def _family_label(fit: Results) -> str:
    return fit._linear.options.family.display_name


def _parts_label(fit: Results) -> str:
    """Give the formulas of ``zero=``, ``hurdle=`` and ``dispersion=``."""
    parts = (part for part in fit._spec.layout.further if part.text is not None)
    return ", ".join(f"{part.name} {part.text}" for part in parts)


def require_nested(small: Results, big: Results) -> None:
    pair = f"{label_of(small)!r} and {label_of(big)!r}"
    small_family = small._linear.options.family
    big_family = big._linear.options.family
    is_special_case = small_family.same_deviance(big_family) or frees_shape(
        small_family, big_family
    )
    if is_limit := adds_dispersion(small_family, big_family):
        if any(each.text != "~ 1" for each in big._spec.layout.further):
            raise ValueError(
                f"Without overdispersion the terms of dispersion= mean nothing, so {pair} have no "
                "likelihood-ratio test. Put a fit with dispersion='~ 1' between them."
            )
        is_special_case = True
    has_formulas = {each.dispersion_predictor is not None for each in (small_family, big_family)}
    if not is_special_case and small_family.name == big_family.name and len(has_formulas) > 1:
        raise ValueError(
            f"Only one of {pair} has dispersion=, so their deviances are on different scales. Fit "
            "the other with dispersion='~ 1'."
        )
    if not is_special_case or small_family.link != big_family.link:
        raise ValueError(f"{pair} differ in family or link, so are not nested. Use compare().")
    sets = [fit._spec.layout.conditioned for fit in (small, big)]
    if len({each and frozenset(each.call.groups) for each in sets}) > 1:
        raise ValueError(f"{pair} do not condition on the same sets, so cannot be compared.")
    if not (small._rows().in_memory and big._rows().in_memory) and _has_columns_of(big, small):
        return
    for term in small._spec.layout.absorbed:
        if not any({*term.call.groups} <= {*own.call.groups} for own in big._spec.layout.absorbed):
            raise DataError(
                f"{pair} are not nested, since the larger does not absorb {term.call.name!r}."
            )
    frames = _fixed_frame(small), _fixed_frame(big)
    if not same_rows(*frames):
        raise DataError(
            f"{pair} were fitted to different rows, responses or weights "
            f"({format_count(small.nobs)} and {format_count(big.nobs)} observations). Drop the "
            "rows that have missing values first, and fit both to what is left, in one order."
        )
    if is_limit:
        frames = frames[0], predictor_frame(frames[1], 0)
    if not is_nested(*frames):
        raise DataError(
            f"{pair} are not nested: neither is a special case of the other on these rows. "
            "Use their aic, or compare()."
        )


def _has_columns_of(big: Results, small: Results) -> bool:
    """Say whether one fit only adds columns to another's rows, which sums over parts can show."""
    places = pd.Index(big._spec.column_names).get_indexer(small._spec.column_names)
    if (places < 0).any():
        return False
    rows = big._rows()
    try:
        cut = replace(rows, data=rows.data.apply(select_columns, places))
        cut.require_same(small._counts, small._fingerprint)
    except DataError:
        return False
    return True


def _fixed_frame(fit: Results) -> ModelFrame:
    """Return the rows without their groupings, but with the intercept that any absorb."""
    frame = fit._rows().frame
    layout = fit._spec.layout
    design = frame.design.select(np.arange(layout.n_fixed))
    if layout.absorbs_intercept:
        design = design.beside([DenseColumn(0, None)], 1)
    return replace(frame, design=design)
