"""The distribution of a new response, which allows for what a fit does not know."""
