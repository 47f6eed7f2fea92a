"""An older name of a function of `marginal/random_effects.py`."""

from glmnet_bridge.fitting.marginal.random_effects import n_predictors_with_random_effects

count_carriers = n_predictors_with_random_effects
