"""Relativities that an offset fixes, such as a no-claims discount, as rating factors."""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Array
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.syntax.expressions import bare_column
from glmnet_bridge.formula.terms.factors import Factor, Variable


def with_fixed_relativities(rows: Scenario) -> Scenario:
    """Add the offsets other than exposure= to the factors, though they are in no term."""
    spec = rows.spec
    offsets = {factor.expression.name: factor for factor in spec.mean_offsets}
    inputs = dict(spec.inputs)
    columns = dict(rows.source.columns)
    if "offset" in spec.arguments:
        name = spec.arguments["offset"] or "offset"
        columns.setdefault(name, rows.source.arguments["offset"])
        inputs.setdefault(name, Variable(name, "numeric", columns[name].dtype))
        offsets["offset="] = Factor(bare_column(name)._replace(wrapper="offset"))
    parts = spec.offset_parts(Rows(rows.source))
    return replace(
        rows,
        spec=replace(spec, factors=spec.factors | offsets, inputs=inputs),
        source=replace(rows.source, columns=columns),
        values={**rows.values, **{key: parts[key] for key in offsets}},
    )


def fixed_keys(rows: Scenario) -> list[str]:
    return [
        key for key, factor in rows.spec.factors.items() if factor.expression.wrapper == "offset"
    ]


def neutral_level(rows: Scenario, values: dict[str, Array]) -> int | None:
    """Return the level whose offset is zero, if a variable has one and enters nothing else.

    With that as the base, the table shows the relativities as they were given.
    """
    if not values.keys() <= set(fixed_keys(rows)):
        return None
    neutral = np.flatnonzero(np.sum(list(values.values()), axis=0) == 0)
    return int(neutral[0]) if len(neutral) else None
