"""From a formula and a frame to a design: the only layer that imports patsy."""
