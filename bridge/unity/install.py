"""Putting our Unity package into a project. Safe to repeat: nothing that the user wrote is lost."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from bridge.errors import InputError, UnsupportedError
from bridge.files import read_json, read_text, write_atomically
from bridge.findings import Finding, Result
from bridge.runtimes.project import find_project, read_packages
from bridge.runtimes.releases import MLAGENTS

PACKAGE = "com.mlagents-bridge.validation"
SAMPLE = Path("Samples~", "Balance")
# What was installed, so that an old release's file can be told from one that the user changed. Unity skips dot files.
_RECORD = ".installed.json"


@dataclass(frozen=True, kw_only=True)
class InstallResult(Result):
    """`changed` lists the files written or removed, from the project's folder."""

    changed: tuple[str, ...] = ()
    sample_scene: str | None = None


def templates() -> Path:
    """The package's files: inside `bridge` in a wheel, and beside it in a checkout."""
    bridge = Path(__file__).resolve().parent.parent
    for folder in (bridge / "unity_templates", bridge.parent / "unity_templates"):
        if (folder / "package.json").is_file():
            return folder
    raise InputError(f"unity_templates is missing from {bridge}. Install mlagents-bridge again.", code="missing-file")


def open_project(path: Path) -> Path:
    """The Unity project at or above `path`, if our package can work in it."""
    project = find_project(path) if path.exists() else None
    if project is None:
        raise InputError(
            f"{path} is not a Unity project. Give the folder that holds Assets, Packages and ProjectSettings.",
            code="not-a-project",
        )
    version = read_packages(project).versions.get(MLAGENTS)
    if version and version.startswith(("0.", "1.", "2.0.0-", "3.0.0-")):
        raise UnsupportedError(
            f"{project} has ML-Agents {version}, and the Unity package works with 2.0, 2.3, 3.0 and 4. Upgrade "
            f"{MLAGENTS}, or build the player yourself and validate without --in-engine.",
            code="unity-version",
        )
    return project


def is_installed(project: Path) -> bool:
    """Whether the project has our package, as a copy or through its manifest."""
    return (project / "Packages" / PACKAGE / "package.json").is_file() or _in_manifest(project)


def install(project: str | Path, *, sample: bool = False) -> InstallResult:
    """Copy the package into Packages/, where Unity finds it by itself, and with `sample` the sample into Assets/."""
    root = open_project(Path(project))
    folder = root / "Packages" / PACKAGE
    findings: list[Finding] = []
    changed: list[Path] = []
    versions = read_packages(root).versions
    if versions and MLAGENTS not in versions:
        message = f"Found no {MLAGENTS} in {root}, so only the class PolicyRunner is compiled."
        findings.append(Finding("unity-no-mlagents", "note", message))
    elif not versions:
        message = f"Found no {MLAGENTS} in {root}. The package stays switched off until you add it in Package Manager."
        findings.append(Finding("unity-no-mlagents", "warning", message))
    if sample and MLAGENTS not in versions and not _in_manifest(root, MLAGENTS):
        raise InputError(
            f"The sample needs {MLAGENTS}, and would keep {root} from compiling. Add that package in Package Manager, "
            "or leave out --sample.",
            code="unity-no-mlagents",
        )
    try:
        from_manifest = _in_manifest(root) and not folder.exists()
        if from_manifest:
            message = f"Packages/manifest.json already lists {PACKAGE}, so no copy was made. Update it there."
            findings.append(Finding("unity-already-listed", "note", message))
        else:
            changed += _update(folder, findings)
        scene = _add_sample(root, changed) if sample else None
    except OSError as error:
        raise InputError(
            f"Cannot install into {root}: {error}. Check the folder's permissions and run this again.",
            code="cannot-write",
        ) from error
    return InstallResult(
        input=str(project),
        output=None if from_manifest else str(folder),
        findings=tuple(findings),
        changed=tuple(path.relative_to(root).as_posix() for path in changed),
        sample_scene=scene,
    )


def _update(folder: Path, findings: list[Finding]) -> list[Path]:
    """Bring the package in `folder` up to this release, and return the files that changed."""
    shipped = _files(templates())
    present = _files(folder)
    recorded = _read_record(folder)
    changed = []
    # Only files found in the folder are touched, so no name in the record can lead outside it.
    for name in sorted(shipped.keys() | (recorded.keys() & present.keys())):
        path = folder / name
        new, old = shipped.get(name), present.get(name)
        if new is not None and old is not None and _identity(name, old) == _identity(name, new):
            continue
        if old is not None and _identity(name, old) != recorded.get(name):
            copy = _free_backup_path(path)
            write_atomically(copy, old)
            findings.append(Finding("unity-file-kept", "warning", f"{path} had been changed. Your version is {copy}."))
        if new is None:
            path.unlink()
        else:
            write_atomically(path, new)
        changed.append(path)
    record = {name: _identity(name, data) for name, data in shipped.items()}
    if record != recorded:
        write_atomically(folder / _RECORD, json.dumps(record, indent=1).encode())
    return changed


def _free_backup_path(path: Path) -> Path:
    """Unity skips names that end in a tilde, so a copy there is not compiled."""
    number = 1
    while path.with_name(f"{path.name}.{number}~").exists():
        number += 1
    return path.with_name(f"{path.name}.{number}~")


def _add_sample(project: Path, changed: list[Path]) -> str:
    """The sample is the user's to edit and move, so only missing files are written. Returns its scene."""
    files = _files(templates() / SAMPLE)
    scene_meta = "Balance.unity.meta"
    folder = project / "Assets" / "MLAgentsBridgeSample"
    for meta in sorted((project / "Assets").rglob(scene_meta)):
        if _identity(scene_meta, meta.read_bytes()) == _identity(scene_meta, files[scene_meta]):
            folder = meta.parent
            break
    for name, data in files.items():
        if not (folder / name).exists():
            write_atomically(folder / name, data)
            changed.append(folder / name)
    return (folder / "Balance.unity").relative_to(project).as_posix()


def _files(folder: Path) -> dict[str, bytes]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _identity(name: str, data: bytes) -> str:
    """What stays the same when Git changes line endings, or Unity writes a .meta file again in its own way."""
    if name.endswith(".meta") and (guid := re.search(rb"guid: (\w+)", data)):
        return guid[1].decode()
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def _read_record(folder: Path) -> dict[str, object]:
    """Without a readable record, every file that differs counts as the user's, and is kept."""
    try:
        record = read_json(folder / _RECORD, 1 << 20)
    except InputError:
        return {}
    return record if isinstance(record, dict) else {}


def _in_manifest(project: Path, package: str = PACKAGE) -> bool:
    manifest = project / "Packages" / "manifest.json"
    return manifest.is_file() and bool(re.search(rf'"{re.escape(package)}"\s*:', read_text(manifest)))
