"""Fits in plain words, for a paper's tables and figures."""
