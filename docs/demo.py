"""What `make demo` runs: a GLM and a network of Fair's survey, which statsmodels ships."""

from statsmodels.datasets import fair

import glmnet_bridge as gb

survey = fair.load_pandas().data
survey["affair"] = survey.affairs > 0
formula = "affair ~ rate_marriage + age + yrs_married + religious"

glm = gb.fit(formula, survey)
network = gb.fit(formula, survey, hidden=8)
comparison = gb.compare({"glm": glm, "network": network})
print(glm.summary(), network.summary(), comparison, sep="\n\n")
