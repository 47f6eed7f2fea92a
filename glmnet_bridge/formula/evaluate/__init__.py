"""Running the Python code between a formula's operators."""
