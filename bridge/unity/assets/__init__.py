"""An agent's sensors and actions, read from a prefab, scene or demo without Unity.

docs/reference/behavior.md has the rules.
"""

from bridge.unity.assets.read import SUFFIXES, read_behavior, read_behaviors, read_observations

__all__ = ["SUFFIXES", "read_behavior", "read_behaviors", "read_observations"]
