"""Draws the picture in the README and on the manual's first page. `make docs` runs this."""

from pathlib import Path

import matplotlib.pyplot as plt
from statsmodels.datasets import fair

import glmnet_bridge as gb

survey = fair.load_pandas().data.eval("affair = affairs > 0")
formula = "affair ~ rate_marriage + religious + yrs_married"
fits = {
    "GLM": gb.fit(formula, survey),
    "additive model": gb.fit("affair ~ rate_marriage + religious + s(yrs_married)", survey),
    "network": gb.fit(formula, survey, hidden=8),
}

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.6), layout="constrained")
gb.plots.effect_curve(fits, "yrs_married", ax=left)
left.set(title="What each model finds", xlabel="Years married", ylabel="Probability of an affair")
gb.plots.comparison(gb.compare(fits), ax=right)
right.set(title="How well it predicts: lower is better", ylabel="")
right.set(xlabel="Held-out deviance per row, less the GLM's (95% interval)")
# Without matplotlib's version in it, the file changes only when the picture does.
figure.savefig(Path(__file__).parent / "_static/bridge.png", dpi=100, metadata={"Software": None})
