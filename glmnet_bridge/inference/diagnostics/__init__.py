"""Checks of a fit: residuals, influence, overdispersion and calibration."""
