"""Unity's inference runtimes, as data."""

from bridge.runtimes.table import RUNTIMES, Runtime
from bridge.runtimes.targets import resolve_target

__all__ = ["RUNTIMES", "Runtime", "resolve_target"]
