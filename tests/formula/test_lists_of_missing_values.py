"""A list that names a missing value is written for rows that would be dropped before it is read."""

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb

ROWS = pd.DataFrame({"y": np.arange(12.0) % 5, "a": ["p", "q", None] * 4})


@pytest.mark.parametrize("labels", ["['p', None]", "('p', np.nan)", "unknown"])
def test_it_is_refused(labels):
    unknown = ["p", None]  # noqa: F841
    with pytest.raises(gb.DataError, match="4 such rows would be left out"):
        gb.fit(f"y ~ a.isin({labels})", ROWS, family="gaussian")


def test_a_list_of_labels_alone_drops_the_missing_rows():
    assert gb.fit("y ~ a.isin(['p'])", ROWS, family="gaussian").nobs == 8
