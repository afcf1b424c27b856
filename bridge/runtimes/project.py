"""Which versions of ML-Agents and of the engines a Unity project has, as far as its files show."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridge.files import read_json
from bridge.files.tracking import find
from bridge.runtimes.releases import ENGINES, MLAGENTS, VERSION, typed_version, version_order

_MAX_JSON_BYTES = 8 << 20


@dataclass(frozen=True)
class ProjectPackages:
    """`versions` holds each package found, by name, and `dependencies` the engines that ML-Agents itself asks for.

    `minimums` names the engines whose version is only what ML-Agents asks for: the Editor may install a later one.
    `asked` and `locked` are the entries of the manifest and of the lock file.
    """

    versions: dict[str, str]
    dependencies: frozenset[str]
    minimums: frozenset[str]
    asked: dict[str, str]
    locked: dict[str, str]


def find_project(path: Path) -> Path | None:
    """The Unity project that `path` is, or is inside."""
    path = Path(os.path.realpath(path))
    marks = ("Packages/manifest.json", "Packages/packages-lock.json", "ProjectSettings/ProjectVersion.txt")
    for folder in (path, *path.parents):
        if any(os.path.isfile(folder / mark) for mark in marks):  # noqa: PTH113
            return folder
    return None


def read_packages(project: Path) -> ProjectPackages:
    """An embedded package comes first, then the lock file, then the manifest, then what ML-Agents asks for."""
    manifest = _dependencies(project / "Packages" / "manifest.json")
    lock = _dependencies(project / "Packages" / "packages-lock.json")
    embedded = {}
    for file in find(project / "Packages", "*/package.json"):
        package = _json(file)
        embedded[str(package.get("name"))] = package

    versions = {}
    minimums = set()
    needed: dict[str, Any] = {}
    for name in (MLAGENTS, *ENGINES):
        locked = _mapping(lock.get(name))
        wanted = locked.get("version") or manifest.get(name) or needed.get(name)
        package = embedded.get(name) or _package(project, name, wanted)
        if name == MLAGENTS:
            needed = _mapping(package.get("dependencies") or locked.get("dependencies"))
        version = str(package.get("version")).lower()
        if not re.fullmatch(VERSION, version):
            continue
        floor = str(needed.get(name))
        if not locked and version == wanted and re.fullmatch(VERSION, floor):
            # Unity takes the higher of what the project and ML-Agents ask for.
            version = max(version, floor, key=version_order)
            if name not in manifest:
                minimums.add(name)
        versions[name] = version
    return ProjectPackages(
        versions,
        dependencies=frozenset(needed).intersection(ENGINES),
        minimums=frozenset(minimums),
        asked={name: str(entry) for name, entry in manifest.items()},
        locked={name: str(_mapping(entry).get("version")) for name, entry in lock.items()},
    )


def _package(project: Path, name: str, wanted: object) -> dict[str, Any]:
    """What is known of the package.json behind an entry: a version, a `file:` folder or tarball, or a Git address."""
    if not isinstance(wanted, str):
        return {}
    if re.fullmatch(VERSION, wanted):
        return {"version": wanted}
    # As a URL, a path is `file:///C:/Game` on Windows and `file:///home/game` elsewhere.
    local = re.sub(r"^///(?=[A-Za-z]:)|^//(?=/)", "", wanted.removeprefix("file:").replace("\\", "/"))
    folders = []
    # A path that starts with two slashes would make Windows contact another machine.
    if wanted.startswith("file:") and not local.startswith("//"):
        folders.append(project / "Packages" / local)
    for folder in (*folders, *find(project / "Library" / "PackageCache", f"{name}@*")):
        package = _json(folder / "package.json")
        if package and package.get("name", name) == name:
            return package
    # The version may be in a tarball's name, or in the tag that ends a Git address.
    label = re.search(r"-(\d[^/]{0,40})\.tgz$|#([^#]{1,40})$", wanted.lower())
    if not label:
        return {}
    return {"version": typed_version((label[1] or label[2]).replace("_", "-"))}


def _json(path: Path) -> dict[str, Any]:
    """The JSON object in a file; empty if there is no such file. `find` notes that it was looked for."""
    if not (find(path.parent, path.name) and os.path.isfile(path)):  # noqa: PTH113
        return {}
    return _mapping(read_json(path, _MAX_JSON_BYTES))


def _dependencies(path: Path) -> dict[str, Any]:
    return _mapping(_json(path).get("dependencies"))


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
