"""Training a network: its start from the GLM, its penalties and its restarts."""
