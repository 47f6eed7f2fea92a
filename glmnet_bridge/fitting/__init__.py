"""From a family, a predictor and a penalty to estimates, through whatever the data hold."""
