"""A fit's prediction as one graph of operations, and that graph as SQL or ONNX."""
