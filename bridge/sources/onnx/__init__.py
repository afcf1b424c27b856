"""The onnx source."""
