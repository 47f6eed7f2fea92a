"""The models, each with its frozen results."""
