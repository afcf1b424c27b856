"""From what the user calls a target to the runtimes meant."""

import difflib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bridge.errors import InputError, UnsupportedError
from bridge.files import read_json
from bridge.files.tracking import find
from bridge.findings import Finding
from bridge.runtimes.table import RUNTIMES, Runtime

MLAGENTS = "com.unity.ml-agents"
_PACKAGE_LISTS = ("manifest.json", "packages-lock.json")
_MAX_JSON_BYTES = 8 << 20
_VERSION = r"\d{1,6}(?:\.\d{1,6}){0,2}(?:-[a-z][a-z0-9.]*)?"

_BARRACUDA, _SENTIS, _ENGINE = "com.unity.barracuda", "com.unity.sentis", "com.unity.ai.inference"
_PACKAGE_OF_MAJOR = {2: _BARRACUDA, 3: _SENTIS, 4: _ENGINE}
# The runtime version of each release that the table does not list, from its package.json or the changelog.
_OTHER_PINS = {
    "2.0.0-exp.1": "1.4.0-preview",
    "2.0.0-pre.3": "2.0.0-pre.3",
    "2.0.0": "2.0.0",
    "2.1.0-exp.1": "2.0.0-pre.3",
    "2.2.1-exp.1": "2.3.1-preview",
    "2.3.0-exp.2": "3.0.0",
    "4.0.1": "2.4.1",
    "4.0.2": "2.5.0",
    "4.0.3": "2.6.1",
}
_GITHUB_RELEASES = dict(
    enumerate(("2.0.0-exp.1", "2.1.0-exp.1", "2.2.1-exp.1", "2.3.0-exp.3", "3.0.0-exp.1", "3.0.0", "4.0.0"), 17)
)
# Sentis 1.2.0 was only ever published with this suffix, so it is the version that the table means.
_PUBLISHED_AS = {(_SENTIS, "1.2.0-exp.2"): "1.2.0"}
_FIRST_WITH_SWITCH = (2, 2)


@dataclass(frozen=True)
class Target:
    """The runtimes meant, and anything that the user should know about that choice."""

    runtimes: tuple[Runtime, ...]
    findings: tuple[Finding, ...] = ()


def resolve_target(target: str | Path | None) -> Target:
    """`target` is a runtime, an ML-Agents package version or a Unity project's folder; None means every runtime."""
    if target is None:
        return Target(RUNTIMES)
    text = str(target).strip()
    name = re.sub(r"[\s_@]+", "-", text.lower()).removeprefix("com.unity.").replace("ai.inference", "inference-engine")
    if name == "all":
        return Target(RUNTIMES)
    named = tuple(runtime for runtime in RUNTIMES if re.match(rf"{re.escape(name)}($|[-.])", runtime.name))
    if named:
        return Target(named)
    version = _package_version(name)
    release = _from_release(version) if version else None
    if release:
        return release
    # os.path, unlike pathlib, does not raise on an unknown ~user or an overlong name.
    folder = os.path.expanduser(text)  # noqa: PTH111
    if text and os.path.exists(folder):  # noqa: PTH110
        return _from_project(Path(folder))
    names = [runtime.name for runtime in RUNTIMES]
    versions = list(_listed_releases())
    nearest = difflib.get_close_matches(name[:100], names + versions, n=1, cutoff=0.5)
    suggestion = f"Did you mean {nearest[0]}? " if nearest else ""
    raise InputError(
        f"The target {text!r} is not a runtime, an ML-Agents version that we know, or a folder. {suggestion}"
        f"Give a runtime ({', '.join(names)}), a package version ({', '.join(versions)}) or your Unity project's "
        "folder.",
        code="unknown-target",
    )


def find_project(path: Path) -> Path | None:
    """The Unity project that `path` is, or is inside."""
    path = Path(os.path.realpath(path))
    marks = ("Packages/manifest.json", "Packages/packages-lock.json", "ProjectSettings/ProjectVersion.txt")
    for folder in (path, *path.parents):
        if any(os.path.isfile(folder / mark) for mark in marks):  # noqa: PTH113
            return folder
    return None


def installed_versions(project: Path) -> dict[str, str]:
    """The versions of ML-Agents and of the runtimes in a project, by package name, as far as its files show them."""
    manifest, lock = (_dependencies(project / "Packages" / name) for name in _PACKAGE_LISTS)
    embedded = [_json(file) for file in find(project / "Packages", "*/package.json")]
    versions: dict[str, str] = {}
    needed: dict[str, Any] = {}
    for name in (MLAGENTS, *_PACKAGE_OF_MAJOR.values()):
        locked = _mapping(lock.get(name))
        wanted = locked.get("version") or manifest.get(name) or needed.get(name)
        package = next((own for own in embedded if own.get("name") == name), None) or _package(project, name, wanted)
        version = str(package.get("version")).lower()
        if re.fullmatch(_VERSION, version):
            # Unity takes the higher of what the project and ML-Agents ask for.
            floor = str(needed.get(name))
            if not locked and version == wanted and re.fullmatch(_VERSION, floor):
                version = max(version, floor, key=_numbers)
            versions[name] = version
        if name == MLAGENTS:
            needed = _mapping(package.get("dependencies") or locked.get("dependencies"))
    return versions


def _numbers(version: str) -> tuple[int, ...]:
    """(2, 3, 0) for 2.3.0-exp.3."""
    return tuple(map(int, version.partition("-")[0].split(".")))


def _package_version(name: str) -> str | None:
    name = re.sub(r"^ml-?agents[-=]*", "", name)
    release = re.fullmatch(r"release-?(\d{1,3})", name)
    if release:
        return _GITHUB_RELEASES.get(int(release[1]))
    version = re.fullmatch(rf"v?({_VERSION})(?:\.x)?", name)
    return version[1] if version else None


def _from_release(version: str) -> Target | None:
    """The runtimes of an ML-Agents version, whole or shortened; None if its major number is one that we don't know."""
    numbers = _numbers(version)
    _refuse_old(version)
    if numbers[0] not in _PACKAGE_OF_MAJOR:
        return None
    listed = _listed_releases()
    if version in listed:
        return Target((listed[version],))
    if len(numbers) < 3 and "-" not in version:
        runtimes = []
        for release, runtime in listed.items():
            # "3.0" is 3.0.0, not its preview; "2" is both 2.0.1 and 2.3, which was never more than a preview.
            superseded = "-" in release and release.partition("-")[0] in listed
            if _numbers(release)[: len(numbers)] == numbers and not superseded:
                runtimes.append(runtime)
        if runtimes:
            return Target(tuple(runtimes))
    pins = _OTHER_PINS | {release: runtime.version for release, runtime in listed.items()}
    release = _nearest_release(version, list(pins))
    package = _PACKAGE_OF_MAJOR[numbers[0]]
    closest, exact = _closest(package, pins[release], release)
    uses = f"uses {package} {pins[release]}"
    if release != version:
        message = f"ML-Agents {version} is not a release that we know; the nearest, {release}, {uses}"
        return Target(closest, (_inexact(message, closest),))
    if not exact:
        return Target(closest, (_inexact(f"ML-Agents {release} {uses}", closest),))
    return Target(closest, (Finding("target-near", "note", f"ML-Agents {release} {uses}.", _names(closest)),))


def _listed_releases() -> dict[str, Runtime]:
    """The ML-Agents releases that the table lists, each with the runtime that it pins."""
    listed = {}
    for runtime in RUNTIMES:
        for release in runtime.mlagents:
            listed[release] = runtime
    return listed


def _nearest_release(version: str, releases: list[str]) -> str:
    """The last release up to `version`, or else the first; among those of its minor version, if there are any."""
    major_minor = _numbers(version)[:2]
    same_major = [release for release in releases if _numbers(release)[0] == major_minor[0]]
    same_minor = [release for release in same_major if _numbers(release)[: len(major_minor)] == major_minor]
    candidates = sorted(same_minor or same_major, key=_order)
    earlier = [release for release in candidates if _order(release) <= _order(version)]
    return earlier[-1] if earlier else candidates[0]


def _from_project(folder: Path) -> Target:
    project = find_project(folder)
    if project is None:
        raise InputError(
            f"{folder} is not in a Unity project: neither it nor a folder above it has Packages/manifest.json. "
            "Give the folder that holds Assets and Packages.",
            code="not-a-project",
        )
    versions = installed_versions(project)
    findings = _stale_lock(project)
    mlagents = versions.pop(MLAGENTS, None)
    if mlagents:
        _refuse_old(mlagents)
        # A project can hold a second runtime for other uses; ML-Agents compiles against only one.
        used = _PACKAGE_OF_MAJOR.get(_numbers(mlagents)[0])
        if used:
            versions = {name: version for name, version in versions.items() if name == used}
        release = None if versions else _from_release(mlagents)
        if release:
            return Target(release.runtimes, (*findings, *release.findings))
    elif versions and not _is_listed(project):
        message = f"No version of {MLAGENTS} was found in {project}, so the target is the runtime installed there."
        findings.append(Finding("target-no-mlagents", "warning", message))
    if not versions:
        raise InputError(
            f"Found no version of {MLAGENTS} that we know in {project / 'Packages'}. Add the package and open the "
            "project in Unity once, or give its version as the target, such as 3.0.0.",
            code="target-no-mlagents",
        )
    runtimes: tuple[Runtime, ...] = ()
    for package, version in versions.items():
        closest, exact = _closest(package, version, mlagents)
        runtimes += closest
        if not exact:
            findings.append(_inexact(f"{project} has {package} {version}", closest))
    if mlagents and _numbers(mlagents) < _FIRST_WITH_SWITCH and runtimes[0].deterministic_switch:
        message = f"{project} has ML-Agents {mlagents}, which has no Deterministic Inference box on any runtime."
        findings.append(Finding("target-no-switch", "note", message, _names(runtimes)))
        runtimes = tuple(replace(runtime, deterministic_switch=False) for runtime in runtimes)
    return Target(runtimes, tuple(findings))


def _stale_lock(project: Path) -> list[Finding]:
    """Unity never installs less than the manifest asks for, so such a lock file predates an edit of the manifest."""
    manifest, lock = (_dependencies(project / "Packages" / name) for name in _PACKAGE_LISTS)
    findings = []
    for name in (MLAGENTS, *_PACKAGE_OF_MAJOR.values()):
        asked, locked = str(manifest.get(name)), str(_mapping(lock.get(name)).get("version"))
        if re.fullmatch(_VERSION, asked) and re.fullmatch(_VERSION, locked) and _order(asked) > _order(locked):
            message = f"{project} asks for {name} {asked}, but still has {locked}. Open it in Unity, then run again."
            findings.append(Finding("target-stale-lock", "warning", message))
    return findings


def _is_listed(project: Path) -> bool:
    """Whether the project asks for ML-Agents, even from a clone that is not on this machine."""
    return any(MLAGENTS in _dependencies(project / "Packages" / name) for name in _PACKAGE_LISTS)


def _closest(package: str, version: str, mlagents: str | None) -> tuple[tuple[Runtime, ...], bool]:
    """The row for a runtime version and True, or else its neighbors on either side and False."""
    rows = sorted((runtime for runtime in RUNTIMES if runtime.package == package), key=lambda row: _order(row.version))
    exact = [row for row in rows if row.version in (version, _PUBLISHED_AS.get((package, version)))]
    if exact:
        return tuple(exact), True
    if mlagents:
        switch = _numbers(mlagents) >= _FIRST_WITH_SWITCH
        rows = [row for row in rows if row.deterministic_switch == switch] or rows
    rows = [row for row in rows if _numbers(row.version)[0] == _numbers(version)[0]] or rows
    below = [row for row in rows if _order(row.version) < _order(version)]
    above = rows[len(below) :]
    return (*below[-1:], *above[:1]), False


def _inexact(found: str, runtimes: tuple[Runtime, ...]) -> Finding:
    names = _names(runtimes)
    message = f"{found}. We have no results for exactly that, so checks use {' and '.join(names)}. Try it in Unity too."
    return Finding("target-near", "warning", message, names)


def _refuse_old(version: str) -> None:
    if _numbers(version)[0] < 2:
        raise UnsupportedError(
            f"ML-Agents {version} is too old: Unity packages before 2.0 cannot load model format 3 (obs_i inputs, "
            f"chosen discrete actions). Upgrade {MLAGENTS} to 2.0.1 or later. If {version} is your Python package's "
            "version, give the one in Unity's Package Manager instead.",
            code="target-too-old",
        )


def _package(project: Path, name: str, wanted: object) -> dict[str, Any]:
    """What is known of the package.json behind an entry: a version, a `file:` folder or tarball, or a Git address."""
    if not isinstance(wanted, str):
        return {}
    if re.fullmatch(_VERSION, wanted):
        return {"version": wanted}
    local = re.sub(r"^///(?=[A-Za-z]:)|^//(?=/)", "", wanted.removeprefix("file:").replace("\\", "/"))
    # A path that starts with two slashes would make Windows contact another machine.
    folders = [project / "Packages" / local] if wanted.startswith("file:") and not local.startswith("//") else []
    for folder in (*folders, *find(project / "Library" / "PackageCache", f"{name}@*")):
        package = _json(folder / "package.json")
        if package and package.get("name", name) == name:
            return package
    label = re.search(r"-(\d[^/]{0,40})\.tgz$|#([^#]{1,40})$", wanted.lower())
    if not label:
        return {}
    return {"version": _package_version((label[1] or label[2]).replace("_", "-"))}


def _json(path: Path) -> dict[str, Any]:
    if not (find(path.parent, path.name) and os.path.isfile(path)):  # noqa: PTH113
        return {}
    return _mapping(read_json(path, _MAX_JSON_BYTES))


def _dependencies(path: Path) -> dict[str, Any]:
    return _mapping(_json(path).get("dependencies"))


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _order(version: str) -> tuple[tuple[int, ...], bool, str]:
    return _numbers(version), "-" not in version, version


def _names(runtimes: tuple[Runtime, ...]) -> tuple[str, ...]:
    return tuple(runtime.name for runtime in runtimes)
