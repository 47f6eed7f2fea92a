"""New responses from a fit: their intervals, and random draws of them."""
