"""Penalties whose strengths maximise the marginal likelihood, and fits under them."""
