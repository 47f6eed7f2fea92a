"""The choice of smoothing parameters, variances and shape parameters by marginal likelihood."""
