"""What `make demo` runs: from a GLM to a network and back, with a sentence before each table."""

import textwrap

import pandas as pd
from statsmodels.datasets import fair

import glmnet_bridge as gb


def tell(text, code):
    """Print what the next table shows, and the call that makes it."""
    print(f"\n\n{textwrap.fill(text, width=78)}\n\n    {code}\n", flush=True)


survey = fair.load_pandas().data.eval("affair = affairs > 0")
formula = "affair ~ rate_marriage + religious + yrs_married"
print(f"Who reported an affair, among the {len(survey):,} married women of Fair's 1974 survey?")
print(f'\n    formula = "{formula}"', end="")

tell(
    "1. A formula gives a logistic GLM, fitted by iteratively reweighted least squares (IRLS). Its "
    "coefficients are log odds ratios. The last line shows that its deviance is twice a "
    "Kullback-Leibler (KL) divergence, which is the loss that neural networks are trained on.",
    "glm = gb.fit(formula, survey)",
)
glm = gb.fit(formula, survey)
print(glm.summary())

tell(
    "2. Gradient descent minimises the same deviance, so it finds the same coefficients. It takes "
    "more steps, because it does not use the curvature.",
    'gb.fit(formula, survey, method="gd")',
)
descent = gb.fit(formula, survey, method="gd")
solvers = {
    f"IRLS, {glm.n_iter} steps": glm.params,
    f"gradient descent, {descent.n_iter} steps": descent.params,
}
print(pd.DataFrame(solvers).round(4))

tell(
    "3. Feed eight GLMs into a ninth, and it is a neural network. Single weights mean nothing, so "
    "its summary gives each variable's average effect on the probability.",
    "network = gb.fit(formula, survey, hidden=8)",
)
network = gb.fit(formula, survey, hidden=8)
print(network.summary())

tell(
    "4. Was that worth it? A network nearly always fits its own rows better, so both models are "
    "refitted on the same folds and scored on the rows held out. The verdict is below the tables.",
    'gb.compare({"GLM": glm, "network": network})',
)
print(gb.compare({"GLM": glm, "network": network}))

tell(
    "5. What did the network find? Distilling turns it back into a formula, in which s(x) is a "
    "smooth curve. An edf above 1 means that the curve is not a straight line.",
    "network.distil()",
)
distilled = network.distil()
print(distilled.formula, distilled.summary(), sep="\n\n")

print("\n\nNext, read docs/first_steps.md, or build the whole manual with `make docs`.")
