"""How the rows were drawn: in clusters, perhaps of several kinds, or by a survey's design."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Mask, RowValues
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.formula.data.arguments import (
    CLUSTER,
    ROW_ARGUMENTS,
    SUBJECT,
    SURVEY_FPC,
    SURVEY_STRATA,
    SURVEY_WEIGHTS,
    Role,
    RowArgument,
    with_role,
)
from glmnet_bridge.formula.data.rows import Rows, numeric_argument
from glmnet_bridge.formula.data.tables import Source, Table
from glmnet_bridge.linalg.grouped import crossed_codes
from glmnet_bridge.linalg.observations import first_rows

_OTHER_WAY = "cluster "  # and a number, among the names of the row arguments
_MOST_WAYS = 6
_SURVEY_ARGUMENTS = {name for name, argument in ROW_ARGUMENTS.items() if argument.makes_survey}


class SamplingDesign(NamedTuple):
    """How each of the used rows was drawn. The fields are described in `Observations`."""

    cluster: Indices | None
    other_clusters: Indices | None
    strata: Indices | None
    sampling_fractions: Floats | None


def sampling_design(rows: Rows, columns: Mapping[str, str | None]) -> SamplingDesign:
    """Return the clusters and strata that the row arguments, read from these `columns`, give."""
    if not rows.source.arguments:
        return SamplingDesign(None, None, None, None)
    strata = _strata_and_sizes(rows)
    fractions = None
    population_sizes = numeric_argument(rows, SURVEY_FPC, columns)
    if population_sizes is not None:
        assert strata is not None
        fractions = strata[:, 1] / population_sizes
    return SamplingDesign(cluster_codes(rows), _other_cluster_codes(rows), strata, fractions)


def is_survey(arguments: Collection[str]) -> bool:
    return not _SURVEY_ARGUMENTS.isdisjoint(arguments)


def with_ways(arguments: Mapping[str, RowValues], table: Table) -> dict[str, RowValues]:
    """Give each of a list of columns in ``cluster=`` a row argument of its own."""
    names = arguments.get("cluster")
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        return dict(arguments)
    if len(names) == len(table.index) and not all(name in table for name in set(names)):
        return dict(arguments)  # a label for each row
    if len(names) > _MOST_WAYS or len(set(names)) < len(names):
        raise DataError(
            f"cluster= takes a label for each of the {len(table.index):,} rows, or the names of up "
            f"to {_MOST_WAYS} different columns; got {listed(names)}."
        )
    others = {f"{_OTHER_WAY}{at}": name for at, name in enumerate(names[1:], 2)}
    return {**arguments, "cluster": names[0], **others}


def check_design(arguments: Collection[str]) -> None:
    if not is_survey(arguments):
        return
    for weight in with_role(Role.WEIGHT):
        if weight.name in arguments and not weight.makes_survey:
            raise ValueError(
                f"A survey's rows have only survey_weights=. Leave {weight.name}= out."
            )
    if any(name.startswith(_OTHER_WAY) for name in arguments):
        raise ValueError(
            "In a survey, cluster= is one column: the first-stage sampling unit. Its variance "
            "takes in that of any later stages."
        )


def in_subset(source: Source) -> Mask | None:
    """Return which rows ``subset=`` chooses. One whose answer is missing is not among them."""
    if (column := source.arguments.get("subset")) is None:
        return None
    is_missing = column.missing()
    answers = np.asarray(
        (column if is_missing is None else column.take(np.flatnonzero(~is_missing))).to_pandas()
    )
    if answers.ndim > 1 or not set(pd.unique(answers)) <= {0, 1}:
        raise DataError("subset= must be True or False for each row, as data['age'] >= 65 is.")
    chosen = np.zeros(len(source.index), bool)
    chosen[slice(None) if is_missing is None else ~is_missing] = answers
    if not chosen.any():
        raise DataError("subset= is true in no row, so there is nothing to fit.")
    return chosen


def survey_weights(
    rows: Rows, columns: Mapping[str, str | None], fractions: Floats | None
) -> Floats | None:
    """Return the survey weights with a mean of 1, so that a deviance is on the sample's scale.

    If none are given, they are the reciprocals of any sampling `fractions`.
    """
    weights = numeric_argument(rows, SURVEY_WEIGHTS, columns)
    if weights is None and fractions is not None:
        weights = 1 / fractions
    return None if weights is None or not rows.n else weights / weights.mean()


def cluster_codes(rows: Rows) -> Indices | None:
    """Number the clusters, which by default are any subjects of repeated measures.

    A survey's are within strata, and without any are its rows.
    """
    codes = _codes(rows, CLUSTER if CLUSTER.name in rows.source.arguments else SUBJECT)
    if not is_survey(rows.source.arguments):
        return codes
    if codes is None:
        return np.arange(rows.n)
    strata = _codes(rows, SURVEY_STRATA)
    return codes if strata is None else crossed_codes(strata, codes)


def _other_cluster_codes(rows: Rows) -> Indices | None:
    """Return a column for each set of the ways of clustering, crossed, but for the first alone.

    Counting from 2, the bits of a column's number say which ways it has.
    """
    names = [name for name in rows.source.arguments if name.startswith("cluster")]
    sets: list[Indices] = []
    for name in sorted(names) if len(names) > 1 else ():
        codes = rows.argument(name).group_codes()  # type: ignore[union-attr]
        sets += [codes, *[crossed_codes(earlier, codes) for earlier in sets]]
    return np.array(sets[1:]).T if sets else None


def _strata_and_sizes(rows: Rows) -> Indices | None:
    """Return each row's stratum, and how many units that has in the whole table.

    Units count whether or not the fit uses their rows, since how many fall in a domain is chance.
    """
    source = rows.source
    if not is_survey(source.arguments):
        return None
    in_design = np.ones(len(source.index), bool)
    for argument in (CLUSTER, SURVEY_STRATA, SURVEY_WEIGHTS):
        column = source.arguments.get(argument.name)
        if column is not None and (is_missing := column.missing()) is not None:
            in_design &= ~is_missing
    whole = Rows(source, None if in_design.all() else np.flatnonzero(in_design))
    units = cluster_codes(whole)
    assert units is not None
    strata = _codes(whole, SURVEY_STRATA)
    if strata is None:
        strata = np.zeros(whole.n, np.int64)
    stratum_of_unit = np.zeros(units.max(initial=-1) + 1, np.int64)
    stratum_of_unit[units] = strata
    table = np.zeros((len(source.index), 2), np.int64)
    table[in_design] = np.c_[strata, np.bincount(stratum_of_unit)[strata]]
    return table if rows.kept is None else table[rows.kept]


def check_population_sizes(rows: Rows, strata: Indices | None, fractions: Floats | None) -> None:
    """Refuse population sizes that vary within a stratum, or are less than its sample."""
    if strata is None or fractions is None:
        return
    stratum = strata[:, 0]
    varies = fractions != fractions[first_rows(stratum)]
    if varies.any():
        raise DataError(
            f"{SURVEY_FPC.name}= is the size of a stratum's population, so must be the same in "
            f"all its rows, but differs from the first in {rows.where(varies)}."
        )
    if (fractions > 1).any():
        raise DataError(
            f"{SURVEY_FPC.name}= is less than the number of units sampled from the stratum in "
            f"{rows.where(fractions > 1)}. Give the number of units in its whole population."
        )


def refuse_lonely_units(
    rows: Rows, strata: Indices | None, fractions: Floats | None = None
) -> None:
    """Refuse a stratum of one unit, unless its sampling fraction shows that it has no other."""
    if strata is None:
        return
    is_sampled = True if fractions is None else fractions < 1
    if not len(lonely := np.flatnonzero((strata[:, 1] < 2) & is_sampled)):
        return
    if (column := rows.argument(SURVEY_STRATA.name)) is None:
        raise DataError(
            "cluster= has only one value, and a survey's standard errors need at least two."
        )
    labels = pd.unique(np.asarray(column.take(lonely).to_pandas())).tolist()
    raise DataError(
        f"These strata of {SURVEY_STRATA.name}= have only one sampling unit, so their variance is "
        f"unknown: {listed(labels)}. Merge each with a similar stratum, which errs on the side of "
        "caution. If rows were removed to study a subgroup, pass the whole table and subset=."
    )


def _codes(rows: Rows, argument: RowArgument) -> Indices | None:
    if (column := rows.argument(argument.name)) is None:
        return None
    if column.values.ndim > 1:
        raise DataError(f"{argument.name}= must be one label for each row.")
    return column.group_codes()
