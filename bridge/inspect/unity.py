"""What a prefab, scene, demo, build or Unity project holds."""

import re
from pathlib import Path

from bridge.behavior import Behavior
from bridge.errors import InputError
from bridge.files import decode_text, peek, read_bytes
from bridge.files.globs import files_under
from bridge.findings import Finding
from bridge.inspect.result import Details, InspectedBehavior, InspectedKind, InspectionResult
from bridge.profile.model import SIMULATED
from bridge.runtimes import resolve_target
from bridge.runtimes.project import find_project, read_packages
from bridge.unity.assets import read_behaviors
from bridge.unity.game import game_label, game_settings, observe_game
from bridge.unity.player.builds import find_any_program, is_il2cpp

_KINDS: dict[str, InspectedKind] = {".prefab": "prefab", ".unity": "scene", ".demo": "demo"}
_UNITY_VERSION = re.compile(r"\d{4}\.\d+\.\d+[abfp]\d+")
_ASSEMBLIES = {
    "Unity.ML-Agents.dll": "ML-Agents",
    "Unity.Barracuda.dll": "Barracuda",
    "Unity.Sentis.dll": "Sentis",
    "Unity.InferenceEngine.dll": "Inference Engine",
    "MLAgentsBridge.dll": "mlagents-bridge",
}


def inspect_asset(path: Path) -> InspectionResult:
    """The agents in a prefab, scene or demo."""
    behaviors = tuple(map(_agent, read_behaviors(path)))
    return InspectionResult(input=str(path), kind=_KINDS[path.suffix.lower()], behaviors=behaviors)


def inspect_game(source: Path) -> InspectionResult:
    """The agents that a running game shows."""
    game = observe_game(game_settings(source))
    seen_in = game_label(Path(SIMULATED) if game.simulated else source)
    behaviors = tuple(map(_agent, game.behaviors))
    return InspectionResult(input=str(source), kind="game", details={"seen_in": seen_in}, behaviors=behaviors)


def inspect_build(path: Path, *, start: bool) -> InspectionResult:
    """What a player's files show and, with `start`, the agents in it."""
    program, system = find_any_program(path)
    data = program.with_name(f"{program.stem}_Data")
    if system == "macOS":
        data = program.parent.parent / "Resources" / "Data"
    details: Details = {"program": str(program), "system": system}
    # Unity's own files start with the version that wrote them.
    header = peek(data / "globalgamemanagers", 256) + peek(data / "data.unity3d", 256)
    if version := _UNITY_VERSION.search(header.decode("latin-1")):
        details["unity_version"] = version.group()
    if is_il2cpp(program):
        details["scripting_backend"] = "IL2CPP"
    elif (data / "Managed").is_dir():
        details["scripting_backend"] = "Mono"
        details["packages"] = [name for file, name in _ASSEMBLIES.items() if (data / "Managed" / file).is_file()]
    if not start:
        return InspectionResult(input=str(path), kind="build", details=details)
    game = inspect_game(path)
    return InspectionResult(input=str(path), kind="build", details=details | game.details, behaviors=game.behaviors)


def is_project(path: Path) -> bool:
    """Whether `path` is a Unity project's folder, or its Assets."""
    project = find_project(path)
    return project is not None and path.resolve() in (project, project / "Assets")


def inspect_project(path: Path) -> InspectionResult:
    """A project's packages, its models, and the agents in its prefabs and scenes."""
    project = find_project(path) or path
    details: Details = {}
    findings: list[Finding] = []
    if version := _UNITY_VERSION.search(decode_text(peek(project / "ProjectSettings" / "ProjectVersion.txt", 256))):
        details["unity_version"] = version.group()
    details["packages"] = [f"{name} {version}" for name, version in read_packages(project).versions.items()]
    try:
        target = resolve_target(project)
        details["runtime"] = [runtime.name for runtime in target.runtimes]
        findings += target.findings
    except InputError as error:
        findings.append(Finding(error.code, "warning", str(error)))

    files = files_under(project / "Assets")
    details["models"] = [file.relative_to(project).as_posix() for file in files if file.suffix.lower() == ".onnx"]
    behaviors = []
    for file in files:
        try:
            # A file that only places a prefab is left to that prefab, so that a large project is read quickly.
            if file.suffix.lower() in (".prefab", ".unity") and b"m_BrainParameters" in read_bytes(file):
                behaviors += [_agent(one, file.relative_to(project)) for one in read_behaviors(file)]
        except InputError as error:
            findings.append(Finding(error.code, "warning", str(error)))
    return InspectionResult(
        input=str(path), kind="project", details=details, behaviors=tuple(behaviors), findings=tuple(findings)
    )


def _agent(behavior: Behavior, file: Path | None = None) -> InspectedBehavior:
    details: Details = {}
    if file:
        details["file"] = file.as_posix()
    if behavior.decision_period:
        details["decision_period"] = behavior.decision_period
    if behavior.deterministic is not None:
        details["deterministic_inference"] = "ticked" if behavior.deterministic else "unticked"
    if behavior.gaps:
        details["not_shown"] = list(behavior.gaps)
    return InspectedBehavior(behavior.name, behavior, details)
