"""From a user's arguments to a `Model`. Every GLM, network and path is built here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

from glmnet_bridge._typing import Label, TableLike
from glmnet_bridge.distributed import is_dask_frame
from glmnet_bridge.families import Family
from glmnet_bridge.families.dispersed import with_dispersion
from glmnet_bridge.families.laws import DISPERSION
from glmnet_bridge.families.lookup import FamilyLike, LinkLike, resolve_family
from glmnet_bridge.families.zeros import with_zeros
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.training import RowCounts, Training
from glmnet_bridge.formula import build_frame, caller_namespace
from glmnet_bridge.formula.data.arguments import row_arguments_among
from glmnet_bridge.formula.data.visits import CorrelationCall
from glmnet_bridge.formula.frame import MAX_COLUMNS
from glmnet_bridge.formula.syntax.survival_calls import starts_with_surv
from glmnet_bridge.models.checks import check_heights, check_response, check_size
from glmnet_bridge.models.exposure import check_offsets, with_response_measure
from glmnet_bridge.supported.combinations import check_combination
from glmnet_bridge.supported.features import (
    Feature,
    Features,
    argument_features,
    family_features,
    present,
    spec_features,
)

#: The arguments that give the formula of a further linear predictor, which takes their name.
PREDICTOR_ARGUMENTS = ("zero", "hurdle", DISPERSION)


@dataclass(frozen=True, eq=False)
class ModelArguments:
    """The arguments that all the entry points share, as `fit` documents them.

    Attributes
    ----------
    further : dict
        The formula of each linear predictor after the first, by name.
    rows : dict
        The row arguments that were given, by name.
    correlation : str or None
        The name of a structure, whose subjects and visits are among the `rows`.
    """

    formula: str
    data: TableLike
    event: Label
    missing: str
    absorb: Sequence[str]
    further: dict[str, str]
    rows: dict[str, Any]
    correlation: str | None = None
    ties: str | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Pick the shared arguments out of an entry point's ``locals()``, which may lack some."""
        absorb = arguments.get("absorb")
        if absorb is None:
            absorb = []
        further = {name: arguments.get(name) for name in PREDICTOR_ARGUMENTS}
        rows = row_arguments_among(arguments)
        structure = None
        if arguments.get("correlation") is not None:
            call = CorrelationCall.parse(arguments["correlation"])
            structure = call.structure
            rows |= call.row_arguments
        return cls(
            formula=arguments["formula"],
            data=arguments["data"],
            event=arguments.get("event"),
            missing=arguments["missing"],
            absorb=[absorb] if isinstance(absorb, str) else list(absorb),
            further={name: text for name, text in further.items() if text is not None},
            rows=rows,
            correlation=structure,
            ties=arguments.get("ties"),
        )

    def family(self, family: FamilyLike | None, link: LinkLike) -> Family:
        """Return the family that was asked for: by default the binomial, or for Surv() Cox's."""
        if family is None:
            family = "cox" if starts_with_surv(self.formula) else "binomial"
        resolved = resolve_family(family, link)
        return resolved if self.ties is None else resolved.with_ties(self.ties)

    @property
    def features(self) -> Features:
        """The features that the arguments show before any row is read."""
        features = argument_features(self.rows)
        if self.absorb:
            features[Feature.ABSORBED_EFFECTS] = "absorb="
        others = {
            Feature.DISPERSION_FORMULA: DISPERSION in self.further,
            Feature.MISSING_AS_LEVEL: self.missing == "level",
            Feature.SEVERAL_CLUSTERINGS: isinstance(self.rows.get("cluster"), list | tuple),
        }
        return features | present(others)


class Fitter(NamedTuple):
    """What the fitter that a model is for can take.

    Attributes
    ----------
    features : dict
        Its entries in the table of what cannot be combined. The linear fitter has none.
    max_columns, max_coefficients : int
        The most columns of the design, and the most coefficients over all the linear predictors.
    max_levels : int
        The most levels of one factor whose columns it eliminates, and which so do not count.
    """

    features: Features
    max_columns: int = MAX_COLUMNS
    max_coefficients: int = MAX_COLUMNS
    max_levels: int = 0


def build_model(arguments: ModelArguments, family: Family, fitter: Fitter) -> Model:
    """Read the rows, give the family what it takes from them, and refuse what cannot be fitted."""
    family = with_zeros(with_dispersion(family, arguments.further), arguments.further)
    if family.dispersion_predictor is not None and DISPERSION not in arguments.further:
        arguments = replace(arguments, further=arguments.further | {DISPERSION: "~ 1"})
    features = family_features(family) | fitter.features
    features |= present({Feature.DASK: is_dask_frame(arguments.data)})
    check_combination(features | arguments.features, family)

    training = _read(arguments, family, fitter)
    spec = training.spec
    check_combination(features | spec_features(spec), family)

    family = family.for_response(spec.response_name, spec.classes)
    check_response(training, family)
    check_offsets(training, family)
    training = with_response_measure(training, family)
    check_heights(spec)
    if spec.shares_offset:
        family = family.with_shared_offset(spec.offset_names[-1])
    model = Model(training, family, arguments.correlation)
    check_size(model, fitter.max_coefficients)
    return model


def _read(arguments: ModelArguments, family: Family, fitter: Fitter) -> Training:
    read = partial(
        _read_table,
        absorb=arguments.absorb,
        absorb_intercept=not family.has_thresholds,
        baseline_hazards=family.has_baseline_hazard,
    )
    if is_dask_frame(arguments.data):
        read = partial(_read_partitions)
    return read(
        arguments.formula,
        arguments.data,
        response=family.response_kind,
        namespace=caller_namespace(),
        event=arguments.event,
        missing=arguments.missing,
        max_columns=fitter.max_columns,
        max_levels=0 if family.has_own_columns or family.has_baseline_hazard else fitter.max_levels,
        further=arguments.further,
        constant_predictors=family.constant_predictors,
        **arguments.rows,
    )


def _read_table(formula: str, data: TableLike, **arguments: Any) -> Training:
    return Training.of(build_frame(formula, data, **arguments))


def _read_partitions(formula: str, data: TableLike, **arguments: Any) -> Training:
    from glmnet_bridge.distributed.reading import read_partitions

    spec, partitions, census = read_partitions(formula, data, **arguments)
    nobs = int(census.nobs) if census.nobs == int(census.nobs) else census.nobs
    return Training(spec, partitions, RowCounts(nobs, *census[1:]), data)
