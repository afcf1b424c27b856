"""The `inspect` job: say what a path holds. It writes nothing, and runs none of the user's code."""

from pathlib import Path

from bridge.errors import InputError, as_bridge_errors
from bridge.inspect import models, unity
from bridge.inspect.result import InspectedBehavior, InspectionResult
from bridge.profile import is_profile
from bridge.profile.model import EDITOR, SIMULATED
from bridge.profile.section import resolve_path
from bridge.unity.assets import SUFFIXES
from bridge.unity.player.builds import holds_player, looks_like_build

__all__ = ["InspectedBehavior", "InspectionResult", "inspect"]


def inspect(path: str | Path, *, policy: str | None = None, start: bool = False) -> InspectionResult:
    """Say what a checkpoint, ONNX file, prefab, scene, demo, build or Unity project holds.

    `path` may also be "simulated" or "editor". `policy` picks one of a checkpoint's policies. A build's files do not
    show its agents; `start` runs the game for a moment to see them, and the game may then write files of its own.
    A path that cannot be read raises `InputError`.
    """
    with as_bridge_errors():
        if str(path).lower() in (EDITOR, SIMULATED):
            return unity.inspect_game(Path(str(path).lower()))
        path = resolve_path(path, Path())
        if is_profile(path):
            raise InputError(f"{path} is a profile, which may name code to run. Inspect the checkpoint that it names.")
        if path.suffix.lower() in (*SUFFIXES, ".meta"):
            return unity.inspect_asset(path)
        if unity.is_project(path):
            return unity.inspect_project(path)
        if holds_player(path):
            return unity.inspect_build(path, start=start)
        if start and looks_like_build(path):
            return unity.inspect_game(path)  # A script that starts a build.
        if path.suffix.lower() == ".onnx":
            return models.inspect_models(path)
        return models.inspect_checkpoints(path, policy)
