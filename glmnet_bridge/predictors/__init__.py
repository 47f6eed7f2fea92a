"""From parameters to each row's linear predictors: a linear map, or a network."""
