"""A spec as JSON values and arrays, for saving. The layout is derived again on loading."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Functions, Plain
from glmnet_bridge.errors import DataError, FormulaError, listed
from glmnet_bridge.formula.data.encoding import decode, encode_typed
from glmnet_bridge.formula.data.foreign import as_array, is_foreign
from glmnet_bridge.formula.evaluate.captured import LIBRARIES, Attributes, Module, flattened
from glmnet_bridge.formula.evaluate.evaluation import VERSION_1
from glmnet_bridge.formula.evaluate.gate import Constants
from glmnet_bridge.formula.evaluate.safety import LIBRARY_ALIASES, outside_names
from glmnet_bridge.formula.spec import DesignSpec
from glmnet_bridge.formula.syntax.expressions import Expression
from glmnet_bridge.formula.syntax.predictors import FurtherPredictor
from glmnet_bridge.formula.syntax.random_calls import RandomCall
from glmnet_bridge.formula.syntax.smooth_calls import MOST_KNOTS, SmoothCall
from glmnet_bridge.formula.terms.contrasts import Coding, Contrast
from glmnet_bridge.formula.terms.factors import Factor, Variable
from glmnet_bridge.formula.terms.filling import Fill
from glmnet_bridge.formula.terms.groupings import Grouping
from glmnet_bridge.formula.terms.layout import lay_out, with_random
from glmnet_bridge.formula.terms.response import ResponseSpec
from glmnet_bridge.formula.terms.smooths import Smooth
from glmnet_bridge.linalg.bsplines import BSplines
from glmnet_bridge.penalties.curvature import SmoothBasis

_VERSION = 2
_MOST_LEVELS = 2**27  # matched sets take no room in a file, which could claim any number of them
_OLD_FIELDS = {"part": "predictor", "has_offset": "shares_offset"}  # as release 0.2.0 saved them
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, SyntaxError)


def to_state(spec: DesignSpec) -> dict[str, Plain]:
    modules = {}
    data = {}
    functions = []
    for name, value in spec.constants.items():
        if isinstance(value, Module) and value.name in LIBRARIES:
            modules[name] = value.name
            continue
        for key, part in flattened(name, value).items():
            with suppress(TypeError):
                data[key] = encode_typed(_as_series(part))
        if name not in data:
            functions.append(name)
    everything = (*spec.response.parts, *spec.design_parts, *spec.offsets)
    _required(everything, modules, data, functions)  # so that what is saved can be loaded
    return {
        "version": _VERSION,
        "formula": spec.formula,
        "response": {
            "kind": spec.response.kind,
            "parts": [_factor_state(part) for part in spec.response.parts],
            "classes": _encoded(spec.classes, f"The classes of {spec.response_name!r}"),
            "measure": spec.response.measure,
        },
        "factors": [_factor_state(factor) for factor in spec.factors.values()],
        "offsets": [_factor_state(offset) for offset in spec.offsets],
        "terms": list(map(list, spec.layout.planned_terms)),
        "parts": [_record(predictor, predictor.name) for predictor in spec.layout.further],
        "smooths": [_smooth_state(term.smooth) for term in spec.layout.smooths],
        "random": [_record(term.call, term.call.name) for term in spec.layout.grouped],
        "groupings": {
            name: _record(each, repr(name), parts=list(map(_factor_state, each.parts)))
            for name, each in spec.groupings.items()
        },
        "column_names": ["Intercept"] * spec.layout.absorbs_intercept
        + list(spec.column_names[: spec.layout.n_fixed]),
        "compact": spec.layout.compact,
        "inputs": [_record(each, repr(name)) for name, each in spec.inputs.items()],
        "arguments": dict(spec.arguments),
        "fills": {name: _record(fill, repr(name)) for name, fill in spec.fills.items()},
        "keeps_missing": spec.keeps_missing,
        "modules": modules,
        "constants": data,
        "functions": functions,
    }


def _as_series(value: object) -> object:
    """Save a Polars or PyArrow column as pandas holds it, so that loading needs neither."""
    return pd.Series(as_array(value)) if is_foreign(value) else value


def _encoded(value: object, what: str) -> Plain:
    try:
        return encode_typed(value)
    except TypeError as error:
        raise DataError(f"{what} cannot be saved: {error}. Use numbers, text or dates.") from None


def _record(record: NamedTuple, what: str, **given: Plain) -> dict[str, Plain]:
    fields = record._asdict().items()
    return {key: given[key] if key in given else _encoded(value, what) for key, value in fields}


def _factor_state(factor: Factor) -> dict[str, Plain]:
    name = factor.expression.name
    contrast = factor.contrast
    codings = {key: getattr(contrast, key) for key in ("reduced", "full")}
    codings = {key: coding and _record(coding, name) for key, coding in codings.items()}
    expression = _record(factor.expression, name)
    contrast_state = _record(contrast, name, **codings)
    return _record(factor, name, expression=expression, contrast=contrast_state)


def _smooth_state(smooth: Smooth) -> dict[str, Plain]:
    name = smooth.call.name
    return _record(smooth, name, call=_record(smooth.call, name), basis=_record(smooth.basis, name))


def from_state(state: Plain, functions: Functions | None = None) -> DesignSpec:
    """Rebuild a spec, running no code but allowed formula functions and `functions`."""
    try:
        return _from_state(state, functions or {})
    except FormulaError:
        raise
    except (*_DAMAGE, RecursionError) as error:
        raise DataError(f"The saved formula is damaged: {error!r}.") from error


def _from_state(state: Plain, functions: Functions) -> DesignSpec:
    if state["version"] not in range(1, _VERSION + 1):
        raise FormulaError("The formula was saved by a newer release. Upgrade glmnet_bridge.")
    read = partial(_read_factor, version=state["version"])
    parts = tuple(map(read, state["response"]["parts"]))
    factors = {factor.expression.name: factor for factor in map(read, state["factors"])}
    offsets = tuple(map(read, state["offsets"]))
    groupings = {
        name: Grouping(**_decoded(each, parts=tuple(map(read, each["parts"]))))
        for name, each in state.get("groupings", {}).items()
    }
    grouped = (part for each in groupings.values() for part in each.parts)
    everything = (*parts, *factors.values(), *offsets, *grouped)
    inputs = {each["name"]: Variable(**_decoded(each)) for each in state["inputs"]}
    names = tuple(state["column_names"])
    compact = bool(state.get("compact"))
    smooths = tuple(map(_read_smooth, state.get("smooths", ())))
    further = [FurtherPredictor(**_renamed(_decoded(each))) for each in state.get("parts", ())]
    terms = tuple(map(tuple, state["terms"]))
    layout = lay_out(terms, factors, len(names), compact, smooths, further)
    used = {name for factor in everything for name in factor.expression.columns}
    if len(layout.column_names) != len(names) or used != inputs.keys() or not parts:
        raise ValueError("its terms do not match its columns")
    layout = layout._replace(column_names=names)  # as they were, however levels are now printed
    calls = [RandomCall(**_decoded(each)) for each in state.get("random", ())]
    n_offsets = [predictor.n_offsets for predictor in further]
    if min(n_offsets, default=0) < 0 or sum(n_offsets) > len(offsets):
        raise ValueError("its linear predictors do not match its offsets")
    n_levels = {name: len(each.cells) for name, each in groupings.items()}
    if max(n_levels.values(), default=0) > _MOST_LEVELS:
        raise ValueError("a grouping has too many levels")
    return DesignSpec(
        str(state["formula"]),
        ResponseSpec(
            state["response"]["kind"],
            parts,
            decode(state["response"]["classes"]),
            measure=str(state["response"].get("measure", "total")),
        ),
        factors,
        offsets,
        with_random(layout, calls, factors, n_levels),
        inputs,
        dict(state["arguments"]),
        _read_constants(state, everything, functions),
        groupings,
        {name: Fill(**_decoded(each)) for name, each in state.get("fills", {}).items()},
        bool(state.get("keeps_missing", state.get("fills"))),  # older files show it only by a fill
    )


def _decoded(record: dict[str, Plain], **given: Plain) -> dict[str, Plain]:
    return {key: given[key] if key in given else decode(value) for key, value in record.items()}


def _renamed(fields: dict[str, Plain]) -> dict[str, Plain]:
    return {_OLD_FIELDS.get(name, name): value for name, value in fields.items()}


def _read_factor(record: dict[str, Plain], version: int) -> Factor:
    saved = record["contrast"]
    codings = {key: saved[key] and Coding(**_decoded(saved[key])) for key in ("reduced", "full")}
    contrast = Contrast(**_decoded(saved, **codings))
    expression = Expression(**_decoded(record["expression"]))
    factor = Factor(**_decoded(record, expression=expression, contrast=contrast))
    n_levels = len(factor.levels or ())
    shapes_agree = all(
        coding is None or np.shape(coding.matrix) == (n_levels, len(coding.suffixes))
        for coding in codings.values()
    )
    if not (shapes_agree and expression.columns and 0 <= contrast.reference < max(n_levels, 1)):
        raise ValueError(f"the parts of {expression.name} do not agree")
    return factor._replace(native=(*factor.native, VERSION_1)) if version == 1 else factor


def _read_smooth(record: dict[str, Plain]) -> Smooth:
    call = SmoothCall(**_renamed(_decoded(record["call"])))
    basis = SmoothBasis(**_decoded(record["basis"]))
    smooth = Smooth(**_decoded(record, call=call, basis=basis))
    n_splines = math.prod(len(BSplines(knots)) for knots in smooth.knots)
    rising = all(1 < len(each) <= MOST_KNOTS and (np.diff(each) > 0).all() for each in smooth.knots)
    counts = {len(each) for each in (call.inputs, call.periods, smooth.knots, basis.roughness)}
    if (
        not rising
        or len(counts) > 1
        or basis.columns.shape != (n_splines, basis.roughness.shape[1])
    ):
        raise ValueError(f"the parts of {call.name} do not agree")
    return smooth


def _required(
    factors: Iterable[Factor], modules: dict[str, str], data: Mapping[str, Plain], own: list[str]
) -> set[str]:
    """Check every expression, and return the names that the user must supply."""
    modules = {k: v for k, v in LIBRARY_ALIASES.items() if k not in own and k not in data} | modules
    needed: set[str] = set()
    for factor in factors:
        for code in filter(None, (factor.expression.code, factor.expression.options)):
            needed |= outside_names(code, modules, data, own)
    return needed


def _read_constants(state: Plain, factors: Iterable[Factor], functions: Functions) -> Constants:
    modules = dict(state["modules"])
    data = dict(state["constants"])
    if not set(modules.values()) <= set(LIBRARIES):
        raise FormulaError(f"A saved model may not import {listed(modules.values())}.")
    needed = _required(factors, modules, data, list(state["functions"]))
    # An attribute of what is itself supplied would be looked up on it, whatever the file holds.
    held = {name for name in needed & data.keys() if needed.isdisjoint(_owners(name))}
    if absent := sorted(needed - held - functions.keys()):
        example = ", ".join(f"{name!r}: ..." for name in absent)
        raise FormulaError(
            f"The formula uses {listed(absent)}, which a saved model does not hold. "
            f"If you trust it, pass functions={{{example}}}."
        )
    values = {name: decode(value) for name, value in data.items()}
    # Only the named attributes of a module are reachable.
    own = Attributes.of({name: (values if name in held else functions)[name] for name in needed})
    constants = {name: value for name, value in values.items() if "." not in name}
    constants |= {name: Module(library) for name, library in modules.items()}
    return Constants(constants | vars(own), supplied=needed - held)


def _owners(name: str) -> list[str]:
    return [name[:at] for at, character in enumerate(name) if character == "."]
