"""Run a torch module once, record its operators, and lower those that the outputs need (docs/lowering.md)."""

from bridge.builder.recorder.replay import replay
from bridge.builder.recorder.tape import NotRecordableError, record

__all__ = ["NotRecordableError", "record", "replay"]
