"""Maximum likelihood for a GLM: from rows to an estimate, through every hard case."""
