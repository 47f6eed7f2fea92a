"""Every use of patsy, some of it through names that patsy keeps private."""

from collections.abc import Container
from types import SimpleNamespace

from patsy import ContrastMatrix, Diff, Helmert, PatsyError, Poly, Sum, Treatment
from patsy.constraint import linear_constraint
from patsy.contrasts import code_contrast_matrix
from patsy.mgcv_cubic_splines import CC, CR, _get_crs_dmatrix, _get_te_dmatrix, _row_tensor_product
from patsy.redundancy import pick_contrasts_for_term
from patsy.splines import BS
from patsy.tokens import normalize_token_spacing

from glmnet_bridge._typing import Floats, Operand, Plain

__all__ = [
    "PatsyError",
    "Poly",
    "Sum",
    "Treatment",
    "code_contrast_matrix",
    "linear_constraint",
    "normalize_token_spacing",
]

CONTRASTS = {
    contrast.__name__: contrast
    for contrast in (ContrastMatrix, Diff, Helmert, Poly, Sum, Treatment)
}
cubic_basis = _get_crs_dmatrix
tensor_basis = _get_te_dmatrix
tensor_product = _row_tensor_product


def choose_codings(
    factors: tuple[str, ...], numeric: Container[str], spanned: set[object]
) -> list[dict[str, bool]]:
    """Split a term into the parts not yet `spanned`; each says which factors are coded in full."""
    return pick_contrasts_for_term(SimpleNamespace(factors=factors), numeric, spanned)


def learn_spline(kind: str, x: Floats, options: dict[str, Operand]) -> dict[str, Plain]:
    """Place the knots of ``bs``, ``cr`` or ``cc``."""
    spline = {"bs": BS, "cr": CR, "cc": CC}[kind]()
    spline.memorize_chunk(x, **options)
    spline.memorize_finish()
    if kind == "bs":
        return {"knots": spline._all_knots.astype(float), "degree": int(spline._degree)}
    return {"knots": spline._all_knots, "constraints": spline._constraints}


def transform_class(function: object) -> Operand:
    """Return the class behind a function made by ``patsy.stateful_transform``, else None."""
    return getattr(function, "__patsy_stateful_transform__", None)
