"""The Python side of the probe that runs a model on Unity's own engine, inside a player.

See docs/reference/unity.md.
"""

from bridge.unity.probe.client import EngineModel, Probe
from bridge.unity.probe.wire import PROBE_FLAG

__all__ = ["PROBE_FLAG", "EngineModel", "Probe"]
