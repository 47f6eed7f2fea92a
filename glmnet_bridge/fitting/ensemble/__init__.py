"""What hidden="auto" fits: three kinds of model on each of some folds, and their best blend."""
