"""The multinomial GLM: one linear predictor for each class, under the softmax."""
