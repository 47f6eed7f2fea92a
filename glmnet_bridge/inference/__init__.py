"""Covariances, tests, effects and summary tables."""
