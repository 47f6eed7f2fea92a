"""Random effects, whose variances maximise Laplace's approximation to the likelihood."""
