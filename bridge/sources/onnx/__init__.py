"""Foreign ONNX: the graph is lowered, cut before its sampling, and run as a small torch module."""
