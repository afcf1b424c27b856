"""Foreign ONNX: the graph is lowered, split off before its sampling, and run as a small torch module."""
