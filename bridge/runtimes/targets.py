"""From what the user calls a target to the runtimes meant."""

from dataclasses import dataclass
from pathlib import Path

from bridge.errors import InputError
from bridge.findings import Finding
from bridge.runtimes.table import RUNTIMES, Runtime


@dataclass(frozen=True)
class Target:
    """The runtimes meant, and anything that the user should know about that choice."""

    runtimes: tuple[Runtime, ...]
    findings: tuple[Finding, ...] = ()


def resolve_target(target: str | Path | None) -> Target:
    """`target` is a runtime, an ML-Agents package version or a Unity project's folder; None means every runtime."""
    if target is None:
        return Target(RUNTIMES)
    if found := tuple(runtime for runtime in RUNTIMES if str(target) in (runtime.name, *runtime.mlagents)):
        return Target(found)
    raise InputError(f"Unknown target {target}.")
