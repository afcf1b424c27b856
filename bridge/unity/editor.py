"""The jobs that need a Unity Editor: Unity's own model check, and building a player."""

import dataclasses
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bridge.errors import InputError, PlayerError
from bridge.files import read_bytes
from bridge.findings import Finding, Result
from bridge.unity.batch_mode import run_editor
from bridge.unity.hub import find_editor
from bridge.unity.install import is_installed, open_project
from bridge.unity.player.builds import is_il2cpp

TIMEOUT = 3600.0


@dataclass(frozen=True)
class _Platform:
    """Unity's `BuildTarget` for a system, its name on the Editor's command line, and the suffix of a player."""

    build_target: str
    command_line_name: str
    suffix: str


PLATFORMS = {
    "linux": _Platform("StandaloneLinux64", "Linux64", ".x86_64"),
    "macos": _Platform("StandaloneOSX", "OSXUniversal", ".app"),
    "windows": _Platform("StandaloneWindows64", "Win64", ".exe"),
}
_HOST = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")


@dataclass(frozen=True, kw_only=True)
class EditorResult(Result):
    """`runtime` is the inference engine that the project has, with its version."""

    runtime: str


def check_in_editor(
    project: str | Path,
    models: Sequence[str | Path],
    *,
    behaviors: Sequence[str | Path] = (),
    behavior_name: str | None = None,
    unity: str | Path | None = None,
    timeout: float = TIMEOUT,
) -> list[Result]:
    """Import each model and run Unity's model check on it; one result for each model.

    `behaviors` are prefabs or scenes of the project; without them, the scenes of Build Settings are searched.
    """
    root, editor = _project_and_editor(project, unity, timeout)
    assets = [_asset_path(root, Path(path), (".prefab", ".unity")) for path in behaviors]
    results: dict[int, Result] = {}
    files: dict[int, str] = {}
    for position, model in enumerate(models):
        try:
            files[position] = _model_path(Path(model))
        except InputError as error:
            results[position] = Result.from_error(model, error)
    if files:
        job = {"models": list(files.values()), "assets": assets, "behaviorName": behavior_name or ""}
        report = run_editor(editor, root, "Check", job, timeout)
        for index, position in enumerate(files):
            findings = report.findings_of(index, len(files))
            # A pass is a finding too, so silence means that the check did not run.
            if not any(finding.severity == "error" or finding.code == "unity-model-check" for finding in findings):
                findings.append(Finding("editor-failed", "error", "The Editor did not run its check on this model."))
            results[position] = EditorResult(
                input=str(models[position]), findings=tuple(findings), runtime=report.runtime
            )
    return [results[position] for position in sorted(results)]


def build_player(
    project: str | Path,
    output: str | Path | None = None,
    *,
    models: Sequence[str | Path] = (),
    scenes: Sequence[str | Path] = (),
    platform: str | None = None,
    development: bool = False,
    unity: str | Path | None = None,
    timeout: float = TIMEOUT,
) -> EditorResult:
    """Build a player that `validate` can run headless, with `models` in it for `--shipped` and `--in-engine`.

    `output` is the player's program or a folder for it. Without `scenes`, those of Build Settings are built.
    """
    system = (platform or _HOST).lower()
    if system not in PLATFORMS:
        raise InputError(f"--platform is {platform!r}. Choose one of {', '.join(PLATFORMS)}.")
    root, editor = _project_and_editor(project, unity, timeout)
    program = _player_path(root, output, system)
    job = {
        "models": [_model_path(Path(model)) for model in models],
        "assets": [_asset_path(root, Path(scene), (".unity",)) for scene in scenes],
        "output": str(program),
        "target": PLATFORMS[system].build_target,
        "development": development,
    }
    report = run_editor(editor, root, "Build", job, timeout, "-buildTarget", PLATFORMS[system].command_line_name)
    findings = tuple(finding for _, finding in report.findings)
    result = EditorResult(input=str(project), findings=findings, runtime=report.runtime)
    if not result.ok:
        return result
    if not program.exists():
        raise PlayerError(
            f"The Editor reported no error, but {program} is not there. See its log in {root / 'Logs'}.",
            code="unity-build-failed",
        )
    if not models:
        modes = "--shipped" if report.runtime.startswith("barracuda") else "--shipped or --in-engine"
        message = f"The player holds no model. For `validate {modes}`, build again with --model MODEL."
        findings += (Finding("unity-no-models", "note", message),)
    executable = program
    if system == "macos":
        executable = program / "Contents" / "MacOS" / program.stem
    if is_il2cpp(executable):
        message = "The project builds with IL2CPP, from which ML-Agents cannot reach Python. Validate with --shipped."
        findings += (Finding("unity-il2cpp", "note", message),)
    return dataclasses.replace(result, output=str(program), findings=findings)


def _project_and_editor(project: str | Path, unity: str | Path | None, timeout: float) -> tuple[Path, Path]:
    if not 0 < timeout < 1e6:
        raise InputError(f"--timeout is {timeout:g}. Give a number of seconds above 0 and below a million.")
    root = open_project(Path(project))
    if not is_installed(root):
        raise InputError(
            f'{root} does not have our Unity package. Run: mlagents-bridge unity install "{project}"',
            code="unity-not-installed",
        )
    return root, find_editor(root, None if unity is None else Path(unity))


def _model_path(path: Path) -> str:
    read_bytes(path)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path} is not an .onnx file. Make one with `mlagents-bridge convert`.")
    return str(path.absolute())


def _asset_path(project: Path, path: Path, suffixes: tuple[str, ...]) -> str:
    """Unity's name for a file that is given from here or from the project's folder."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} is not a {' or '.join(suffixes)} file.")
    for file in (path, project / path):
        # Unity follows a linked folder under Assets, so the name is tried as given before links are resolved.
        for full in (file.absolute(), file.resolve()):
            if full.is_file() and full.is_relative_to(project) and ".." not in full.parts:
                return full.relative_to(project).as_posix()
    raise InputError(f"{path} is not a file in the project {project}. Check the path.", code="missing-file")


def _player_path(project: Path, output: str | Path | None, system: str) -> Path:
    suffix = PLATFORMS[system].suffix
    path = (project / "Builds" / system if output is None else Path(output)).resolve()
    if path.suffix.lower() != suffix:
        if path.is_file() or path.suffix.lower() in (other.suffix for other in PLATFORMS.values()):
            raise InputError(f"{output} cannot be a player for {system}. Give a folder, or a name ending in {suffix}.")
        path /= f"{project.name}{suffix}"
    if path.parent == project or any(path.is_relative_to(project / own) for own in ("Assets", "Packages", "Library")):
        raise InputError(f"Unity cannot build into {path.parent}. Choose a folder such as {project / 'Builds'}.")
    return path
