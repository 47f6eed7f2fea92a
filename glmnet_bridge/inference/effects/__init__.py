"""What a fitted surface says of each variable: average effects, curves and interactions."""
