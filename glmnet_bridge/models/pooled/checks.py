"""Whether some fits are of one model, to imputations of one table."""

from collections.abc import Mapping, Sequence

import numpy as np

from glmnet_bridge._typing import Plain
from glmnet_bridge.errors import DataError, DataWarning, listed
from glmnet_bridge.inference.summary import format_count
from glmnet_bridge.models.nesting import label_of
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.common_summary import reference_notes
from glmnet_bridge.results.results import Results


def pooling_cautions(fits: Sequence[Results]) -> list[Caution]:
    """Point out signs that the fits are not of one table's imputations, or differ in meaning."""
    spec = fits[0]._spec
    estimates = np.array([fit._coefficients.params() for fit in fits])
    messages = []
    if np.array_equal(estimates[1:], estimates[:-1], equal_nan=True):
        messages.append(
            "Every fit has the same estimates, so nothing that the model reads was imputed. "
            "Check that each fit had its own table."
        )
    counts = [fit.nobs for fit in fits]
    if min(counts) < max(counts) and "subset" not in spec.arguments:
        messages.append(
            f"The fits have from {format_count(min(counts))} to {format_count(max(counts))} "
            "observations. If that is not because an imputed value chooses the rows, they are "
            "not imputations of one table."
        )
    if moved := [name for name in spec.factors if _learnt_differently(fits, name)]:
        messages.append(
            f"Each imputation gave {listed(moved)} its own knots or scale, so the coefficients "
            "that are pooled do not quite mean the same. Give fixed values in the formula. "
            "effects() and effect_curve() are right either way."
        )
    return [Caution(message, DataWarning) for message in messages]


def _learnt_differently(fits: Sequence[Results], name: str) -> bool:
    first, *others = (fit._spec.factors[name].states for fit in fits)
    return not all(_is_alike(first, each) for each in others)


def _is_alike(one: Plain, other: Plain) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return _is_alike(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple) and isinstance(other, Sequence):
        return len(one) == len(other) and all(map(_is_alike, one, other))
    if np.asarray(one).dtype.kind == "f" and np.shape(one) == np.shape(other):
        return np.allclose(one, other, rtol=1e-9, atol=0)
    return np.array_equal(one, other)


def require_same_model(first: Results, fit: Results, number: int) -> None:
    def described(each: Results) -> dict[str, object]:
        return {
            "formula": "".join(label_of(each).split()),
            "family": each.family.name,
            "link": each.family.link.name,
            "modelled event": each.event,
            "cov_type": each.cov_type,
            "firth": each._linear.options.firth,
            "arguments": sorted(each._spec.arguments),
        }

    ours = described(first)
    theirs = described(fit)
    for key in (key for key in ours if ours[key] != theirs[key]):
        # The default cov_type can depend on the residuals, and so on the imputation.
        way_out = " Pass the same cov_type= to each." if key == "cov_type" else ""
        raise ValueError(
            f"Fit {number} differs from the first in its {key}: {theirs[key]!r} against "
            f"{ours[key]!r}. Pool fits of one model.{way_out}"
        )
    if first._names != fit._names:
        odd = sorted(set(first._names) ^ set(fit._names)) or ["their order"]
        raise DataError(
            f"Fit {number} has other coefficients than the first: they differ in {listed(odd)}. "
            "Merge rare levels, and give band() its edges, so that every imputation has them all."
        )
    if (own := reference_notes(fit._spec)) != reference_notes(first._spec):
        raise DataError(f"Fit {number} is measured from other levels than the first. {own[0]}")
