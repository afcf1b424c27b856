"""How each ONNX operator is written in the portable form, one file for each family of operators."""
