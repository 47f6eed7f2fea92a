"""The tables of the manual's page on what combines, as Markdown."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from glmnet_bridge import families
from glmnet_bridge.families.dispersed import with_dispersion
from glmnet_bridge.families.lookup import FAMILIES
from glmnet_bridge.families.zeros import with_zeros
from glmnet_bridge.supported.combinations import CONFLICTS, Conflict, conflict_in
from glmnet_bridge.supported.features import Feature, Features, family_features
from glmnet_bridge.supported.requests import REFUSALS, Refusal


class Response(NamedTuple):
    """A kind of response, with those of its features that only its rows or formula would show."""

    family: families.Family
    others: tuple[Feature, ...] = ()


_CLASSES = (0, 1, 2)

#: The grid's columns.
RESPONSES = {
    "binomial": Response(families.Binomial()),
    "Poisson": Response(families.Poisson()),
    "negative binomial": Response(families.NegativeBinomial()),
    "quasi-Poisson": Response(families.QuasiPoisson(), (Feature.QUASI_LIKELIHOOD,)),
    "Gaussian": Response(families.Gaussian()),
    "gamma": Response(families.Gamma()),
    "Tweedie": Response(families.Tweedie()),
    **{
        name: Response(kind(None), (Feature.SEVERAL_PARTS,))
        for name, kind in FAMILIES.items()
        if kind.dispersion_predictor is not None
    },
    "dispersion=": Response(
        with_dispersion(families.Gaussian(), ["dispersion"]), (Feature.SEVERAL_PARTS,)
    ),
    "zero=": Response(with_zeros(families.Poisson(), ["zero"]), (Feature.SEVERAL_PARTS,)),
    "hurdle=": Response(with_zeros(families.Poisson(), ["hurdle"]), (Feature.SEVERAL_PARTS,)),
    "Cox": Response(families.Cox()),
    "competing causes": Response(families.Cox(causes=("a", "b")), (Feature.COMPETING_CAUSES,)),
    "ordinal": Response(families.Ordinal().for_response("y", _CLASSES)),
    "multinomial": Response(families.Multinomial().for_response("y", _CLASSES)),
}

#: The grid's rows, as a user writes them.
STRUCTURES: dict[str, tuple[Feature, ...]] = {
    "x + z": (),
    "s(x)": (Feature.SMOOTHS,),
    "s(x, shape=)": (Feature.SMOOTHS, Feature.SHAPED_SMOOTHS),
    "(1 | g)": (Feature.RANDOM_EFFECTS,),
    "absorb=": (Feature.ABSORBED_EFFECTS,),
    "strata()": (Feature.MATCHED_SETS,),
    "correlation=": (Feature.CORRELATION,),
    "cluster=": (Feature.ROBUST,),
    "survey_weights=": (Feature.SURVEY, Feature.ROBUST),
    "firth=True": (Feature.FIRTH,),
    "fit_path": (Feature.ELASTIC_NET,),
    "hidden=": (Feature.NETWORK,),
    "monotone=": (Feature.NETWORK, Feature.MONOTONE),
}

# Stand-ins for what a message would quote from the user's own model.
_EXAMPLES = {
    Feature.SMOOTHS: "s(x)",
    Feature.RANDOM_EFFECTS: "(1 | g)",
    Feature.ABSORBED_EFFECTS: "absorb=",
    Feature.MATCHED_SETS: "strata(set)",
    Feature.COMPETING_CAUSES: "cause",
    Feature.ELASTIC_NET: "fit_path",
    Feature.FURTHER_RANDOM_EFFECTS: "(1 | g) in zero=",
    Feature.PART_WITHOUT_INTERCEPT: "zero=",
}
_SHOWN: Features = {feature: _EXAMPLES.get(feature, feature.value) for feature in Feature}
_ANY = "…"


def conflict_of(response: str, *structures: str) -> Conflict | None:
    """Return the row that refuses one of the `RESPONSES` with some of the `STRUCTURES`, if any."""
    family, others = RESPONSES[response]
    features = [*others, *(feature for name in structures for feature in STRUCTURES[name])]
    if family.has_baseline_hazard:  # whose strata are not matched sets
        features = [feature for feature in features if feature is not Feature.MATCHED_SETS]
    return conflict_in(family_features(family) | dict.fromkeys(features, ""))


def responses_by_structures() -> str:
    rows = [
        [_code(structure), *(_mark(conflict_of(response, structure)) for response in RESPONSES)]
        for structure in STRUCTURES
    ]
    return _table(["", *(_code(n) if n.endswith("=") else n for n in RESPONSES)], rows)


def structures_by_structures() -> str:
    """Return the lower triangle of pairs, for the binomial family, which takes every structure."""
    names = list(STRUCTURES)[1:]
    rows = []
    for at, later in enumerate(names[1:], start=1):
        marks = [_mark(conflict_of("binomial", later, earlier)) for earlier in names[:at]]
        rows.append([_code(later), *marks, *[""] * (len(names) - 1 - at)])
    return _table(["", *map(_code, names[:-1])], rows)


def reasons() -> str:
    rows = [
        [str(number), *_pair(conflict), conflict.message(_SHOWN, _ANY, _ANY)]
        for number, conflict in enumerate(CONFLICTS, start=1)
    ]
    return _table(["", "Refused", "When", "The error says"], rows)


def refused_requests() -> str:
    """List first what a feature rules out, and then what needs one."""
    by_kind: dict[str, list[Refusal]] = {}
    for refusal in sorted(REFUSALS, key=lambda row: row.needed):
        kind = f"A fit {'without' if refusal.needed else 'with'} {refusal.feature.value}"
        by_kind.setdefault(kind, []).append(refusal)
    rows = [
        [kind * (at == 0), ", ".join(map(_code, row.requests)), row.message(_SHOWN, _ANY)]
        for kind, refusals in by_kind.items()
        for at, row in enumerate(refusals)
    ]
    return _table(["", "Refuses", "The error says"], rows)


TABLES = (responses_by_structures, structures_by_structures, reasons, refused_requests)


def _pair(conflict: Conflict) -> tuple[str, str]:
    other = f"{'without' if conflict.needed else 'with'} {conflict.second.value}"
    if conflict.only_with is not None:
        other += f" and {conflict.only_with.value}"
    return conflict.first.value, other


def _mark(conflict: Conflict | None) -> str:
    return "✓" if conflict is None else f"no ({CONFLICTS.index(conflict) + 1})"


def _code(text: str) -> str:
    return f"`{text}`"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in escaped)
