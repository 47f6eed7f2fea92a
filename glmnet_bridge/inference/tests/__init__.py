"""Tests of hypotheses, and the intervals that invert them."""
