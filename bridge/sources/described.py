"""Moved to `bare`."""

from bridge.sources.bare.heads import Description, described_heads
from bridge.sources.bare.outputs import CONTINUOUS, Output

__all__ = ["CONTINUOUS", "Description", "Output", "described_heads"]
