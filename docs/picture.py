"""Draws the README's picture: python docs/picture.py"""

from pathlib import Path

import matplotlib.pyplot as plt
from statsmodels.datasets import fair

import glmnet_bridge as gb

survey = fair.load_pandas().data.eval("affair = affairs > 0")
formula = "affair ~ rate_marriage + age + yrs_married + religious + children"
network = gb.fit(formula, survey, hidden=8)
fits = {
    "GLM": network.glm,
    "additive": gb.fit(formula.replace("yrs_married", "s(yrs_married)"), survey),
    "network": network,
    "distilled": network.distil(),
}

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.6), layout="constrained")
gb.plots.effect_curve(fits, "yrs_married", ax=left)
gb.plots.comparison(gb.compare(fits), ax=right)
figure.savefig(Path(__file__).parent / "_static" / "bridge.png", dpi=100)
