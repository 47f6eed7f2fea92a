"""Fixed effects of so many levels that they are solved for by iteration, and not tabulated."""
