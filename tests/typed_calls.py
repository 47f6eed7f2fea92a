"""What mypy and an editor know of `fit`. `make lint` checks this file, and nothing runs it."""

from typing import assert_type

import glmnet_bridge as gb

ROWS = {"y": [0, 1], "x": [1, 2]}

assert_type(gb.fit("y ~ x", ROWS), gb.Results)
assert_type(gb.fit("y ~ x", ROWS, family="poisson", exposure="x"), gb.Results)
assert_type(gb.fit("y ~ x", ROWS, family=gb.families.Gamma("log"), hidden=None), gb.Results)
assert_type(gb.fit("y ~ x", ROWS, family="multinomial"), gb.Results)
assert_type(gb.fit("y ~ x", ROWS, hidden=8), gb.Results)
assert_type(gb.fit("y ~ x", ROWS, hidden=(8, 4), family="gaussian"), gb.Results)
assert_type(gb.fit("y ~ x", ROWS, hidden=8, family="multinomial"), gb.Results)
assert_type(gb.fit("y ~ x", ROWS, hidden="auto"), gb.Results)
gb.fit("y ~ x", ROWS, hiden=8)  # type: ignore[call-arg]
