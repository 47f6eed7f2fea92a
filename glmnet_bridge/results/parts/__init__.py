"""The parts that results hold. See `fitted.Part`."""
