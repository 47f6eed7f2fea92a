"""Separation: a direction in which the likelihood rises for ever."""
