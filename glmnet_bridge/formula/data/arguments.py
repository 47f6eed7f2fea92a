"""The row arguments: those that give a value for each row, such as ``weights=`` or ``cluster=``.

Each is declared here, once. It is then read from a column or an array, loses the rows that the fit
drops, follows its rows into folds and refits, and is saved by its column's name. To add one,
declare it, list it in `ROW_ARGUMENTS`, and put it in the public signatures that take it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Mask


class Role(Enum):
    """What a row argument does."""

    WEIGHT = auto()  # says how much a row counts; one of weight zero is dropped
    OFFSET = auto()  # enters the linear predictor, so predictions need it too
    SAMPLING = auto()  # chooses or groups the training rows, so other rows do without it


class Requirement(NamedTuple):
    """A test that marks the invalid values, and its message, with {argument} and {rows} in it."""

    is_invalid: Callable[[Floats], Mask]
    message: str


@dataclass(frozen=True)
class RowArgument:
    """The declaration of a row argument.

    Attributes
    ----------
    name : str
        Its keyword, and its key among a source's or a spec's arguments.
    role : Role
    requirements : tuple of Requirement
        What its values must satisfy, if they are numbers, besides being finite.
    any_size : bool
        Whether its numbers may be of a size whose square would overflow or vanish.
    labels_groups : bool
        Whether it says which rows were drawn together. Held-out rows use it too, if they have it.
    makes_survey : bool
        Whether it selects design-based standard errors.
    works_on_dask : bool
        Whether a fit can use it one partition at a time.
    """

    name: str
    role: Role
    requirements: tuple[Requirement, ...] = ()
    any_size: bool = False
    labels_groups: bool = False
    makes_survey: bool = False
    works_on_dask: bool = True


_NOT_NEGATIVE = Requirement(
    lambda values: values < 0, "{argument} is negative in {rows}. Weights must be zero or more."
)
_WHOLE = Requirement(
    lambda values: values != np.rint(values),
    "{argument} counts rows, but is not a whole number in {rows}. For other kinds of weight, "
    "pass weights=.",
)
_HAS_LOG = Requirement(
    lambda values: values <= 0,
    "{argument} must be positive, as its log is the offset, but is not in {rows}. "
    "Remove those rows.",
)
_POPULATION_SIZE = Requirement(
    lambda values: values < 1,
    "{argument} is the number of sampling units in the population of each row's stratum, but is "
    "less than 1 in {rows}. For a sampling fraction, divide the number sampled by it.",
)

WEIGHTS = RowArgument("weights", Role.WEIGHT, (_NOT_NEGATIVE,))
FREQ_WEIGHTS = RowArgument("freq_weights", Role.WEIGHT, (_NOT_NEGATIVE, _WHOLE))
CLUSTER = RowArgument("cluster", Role.SAMPLING, labels_groups=True)
OFFSET = RowArgument("offset", Role.OFFSET, any_size=True)
EXPOSURE = RowArgument("exposure", Role.OFFSET, (_HAS_LOG,))
SUBSET = RowArgument("subset", Role.SAMPLING, works_on_dask=False)
SURVEY_WEIGHTS = RowArgument(
    "survey_weights", Role.WEIGHT, (_NOT_NEGATIVE,), makes_survey=True, works_on_dask=False
)
SURVEY_STRATA = RowArgument(
    "survey_strata", Role.SAMPLING, labels_groups=True, makes_survey=True, works_on_dask=False
)
SURVEY_FPC = RowArgument(
    "survey_fpc", Role.SAMPLING, (_POPULATION_SIZE,), makes_survey=True, works_on_dask=False
)
# These two are written within correlation=.
SUBJECT = RowArgument("subject", Role.SAMPLING, labels_groups=True)
VISIT = RowArgument("visit", Role.SAMPLING)

ROW_ARGUMENTS = {
    argument.name: argument
    for argument in (
        WEIGHTS,
        FREQ_WEIGHTS,
        CLUSTER,
        OFFSET,
        EXPOSURE,
        SUBSET,
        SURVEY_WEIGHTS,
        SURVEY_STRATA,
        SURVEY_FPC,
        SUBJECT,
        VISIT,
    )
}


def with_role(role: Role) -> list[RowArgument]:
    return [argument for argument in ROW_ARGUMENTS.values() if argument.role is role]


def declaration_of(key: str) -> RowArgument:
    """Look up a key of a spec's arguments. Further columns of one are numbered: "cluster 2"."""
    return ROW_ARGUMENTS[key.partition(" ")[0]]


def row_arguments_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Pick out the row arguments that a call was given, from all its arguments by name."""
    return {name: arguments[name] for name in ROW_ARGUMENTS if arguments.get(name) is not None}
