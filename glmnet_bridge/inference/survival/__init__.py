"""What is reported of a time to an event: curves, their intervals, and checks of a model."""
