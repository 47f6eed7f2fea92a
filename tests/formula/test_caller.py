"""Whose variables a formula reads."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd
import pytest

import glmnet_bridge as gb

ROWS = pd.DataFrame({"x": [0.0, 1, 2, 3], "z": [1.0, 3, 5, 7.5], "g": "a"})
SLOPE = 2.15


def installed(source):
    """Return the function `run` of a module that seems to be installed."""
    module = {"__name__": "library"}
    exec(compile(source, "/env/site-packages/library.py", "exec"), module)
    return module["run"]


def test_a_librarys_variables_are_not_read():
    run = installed("def run(function, data):\n    k = 2\n    return function(data)")
    with pytest.raises(gb.FormulaError, match="no column 'k'"):
        run(partial(gb.fit, "z ~ I(x / k)", family="gaussian"), ROWS)


def test_the_users_variables_are_read_through_a_library():
    k = 2
    fit = partial(gb.fit, "z ~ I(x / k)", family="gaussian")
    for result in (ROWS.pipe(fit), ROWS.groupby("g")[["x", "z"]].apply(fit)["a"]):
        assert result.params.iloc[1] == pytest.approx(k * SLOPE)


def test_a_worker_has_no_variables():
    with ThreadPoolExecutor(1) as pool, pytest.raises(gb.FormulaError, match="no column 'self'"):
        pool.submit(gb.fit, "z ~ I(x + self)", ROWS, family="gaussian").result()


@pytest.mark.parametrize(
    "start",
    [
        "import glmnet_bridge as gb\ndef run(data):\n    fit = gb.fit",
        "from glmnet_bridge import fit\ndef run(data):",
        "def run(data):\n    from glmnet_bridge import fit",
    ],
)
def test_a_users_installed_package_reads_its_own_variables(start):
    run = installed(f"{start}\n    k = 3\n    return fit('z ~ I(x / k)', data, family='gaussian')")
    assert run(ROWS).params.iloc[1] == pytest.approx(3 * SLOPE)
