"""A simulated player: a process that speaks the ML-Agents protocol, with no Unity in it."""

import sys

BUILD = "simulated"
# What it calls itself in the handshake, as an engine and in its demos,
# so that it is known for what it is however it was started.
PLAYER_NAME = "mlagents-bridge simulated player"
RUNTIME = "simulated (onnxruntime)"
DEMO_NAME = "simulated"
PACKAGE_VERSION = "4.0.0"


def is_named_by(build: str | None) -> bool:
    """Whether the `build` setting asks for the simulated player."""
    return build is not None and build.lower() == BUILD


def command() -> list[str]:
    """Starts the simulated player with our own import path; `-m` would put the user's folder first."""
    path = [str(entry) for entry in sys.path]
    return [sys.executable, "-c", f"import sys; sys.path[:] = {path!r}; import {__name__}.__main__ as m; m.main()"]
