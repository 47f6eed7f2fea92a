"""Optimisers. Each sees only an objective, and returns a solution."""
