"""A fitted model's prediction, as SQL or ONNX.

`description` builds the prediction as one graph of the elementary operations in `graph`:

1. `tracing` runs each term's own code on the `symbols` that stand for columns.
2. `design` multiplies terms by coefficients; `predictors` and `layers` give the linear predictor.
3. `means` applies the inverse link.
4. `determined` and `limits` add the conditions under which a row has a prediction.

Then `sql` or `onnx` writes the graph.
"""
