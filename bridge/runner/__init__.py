"""Read an ONNX model, and feed and decode it as Unity does."""

from bridge.runner.actions import Actions
from bridge.runner.agents import Runner
from bridge.runner.reading import read_model
from bridge.runner.session import open_session
from bridge.runner.signature import Signature, read_signature

__all__ = ["Actions", "Runner", "Signature", "open_session", "read_model", "read_signature"]
