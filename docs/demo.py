"""What `make demo` runs: the whole trip, on Fair's survey, which statsmodels ships."""

from statsmodels.datasets import fair

import glmnet_bridge as gb

survey = fair.load_pandas().data
survey["affair"] = survey.affairs > 0
formula = "affair ~ rate_marriage + age + yrs_married + religious + children"

glm = gb.fit(formula, survey)
gam = gb.fit(formula.replace("yrs_married", "s(yrs_married)"), survey)
network = gb.fit(formula, survey, hidden=8)
comparison = gb.compare({"glm": glm, "gam": gam, "network": network})
print(glm.summary(), network.summary(), comparison, network.distil().summary(), sep="\n\n")
