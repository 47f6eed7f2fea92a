"""Rows that are correlated within subjects: repeated measures by REML, and GEE."""
