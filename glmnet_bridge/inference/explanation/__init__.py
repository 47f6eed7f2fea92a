"""Shapley values of a linear predictor, and the summary of the training rows that they need."""
