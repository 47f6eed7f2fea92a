"""A refusal names the arguments that were given, and kinds of fit as a user knows them."""

import pytest
from grouped_cases import DATA

import glmnet_bridge as gb


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x + (1 | a)", {"survey_weights": "copies"}, "Leave out survey_weights=, or"),
        ("x + (1 | a)", {"cluster": ["a", "b"]}, "or leave cluster= out"),
        ("x + (1 | a)", {"cov_type": "HC1"}, "cov_type='HC1' takes them as independent"),
        ("x + strata(a)", {"survey_weights": "copies"}, "A survey samples single rows"),
        ("x", {"hidden": 2, "firth": True}, "A fit with hidden= would ignore 'firth'"),
        ("x", {"seed": 1}, "A fit without hidden= would ignore 'seed'"),
        ("x", {"reference": 1}, "not multinomial would ignore 'reference'"),
    ],
)
def test_a_refusal_names_what_was_given(terms, options, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(f"binary ~ {terms}", DATA, **options)


@pytest.mark.parametrize(
    "use", [gb.table, gb.plots.terms, lambda fit: gb.pool([fit, fit]), lambda f: gb.anova(f, f)]
)
def test_a_refusal_names_no_class_of_results(use):
    with pytest.raises(TypeError, match="a whole path"):
        use(gb.fit_path("level ~ x", DATA, family="gaussian"))
