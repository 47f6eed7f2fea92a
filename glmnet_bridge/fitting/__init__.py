"""Estimation: from a model's rows and options to its coefficients and their information.

Start at `linear`, which fits every model whose predictors are linear, and at `glm`, its simplest
case. The modules share the notation of `linalg`, and this:

    η = Xβ + offset    the linear predictor, with mean μ = g⁻¹(η) under the link g
    D(β)               the deviance; φ is the dispersion
    score              -½ ∂D/∂β, the gradient of the log-likelihood at φ = 1
    information        ½ ∂²D/∂β∂βᵀ, observed or expected

A `Dataset` may be held in partitions. A function whose first argument is `part` handles one of
them, and ``data.total(function, ...)`` adds up its results.
"""
