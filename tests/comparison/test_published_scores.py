"""Scores that learn nothing from the rows."""

from outside_cases import TEST, TRAIN
from scipy.special import expit

import glmnet_bridge as gb


def test_no_rows_flatter_a_published_score():
    score = gb.fit("status ~ 0 + offset(score)", TRAIN, event="bad")
    found = gb.compare({"score": score, "array": expit(TRAIN.score)}, test=TRAIN)
    assert "flatter" not in str(found)


def test_a_published_prognostic_index_ranks_as_its_cox_model_does():
    tables = [
        gb.fit(f"Surv(years, status == 'bad') ~ {terms}", TRAIN).validate(TEST, 0)
        for terms in ("offset(score)", "score")
    ]
    assert tables[0].loc["concordance", "estimate"] == tables[1].loc["concordance", "estimate"]
