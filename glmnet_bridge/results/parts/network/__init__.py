"""A network as the main part of a fit. It is imported only when a network is fitted or loaded."""
