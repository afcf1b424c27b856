"""From what the user calls a target to the runtimes meant."""

import difflib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from bridge.errors import InputError, UnsupportedError
from bridge.findings import Finding
from bridge.runtimes import releases
from bridge.runtimes.project import ProjectPackages, find_project, read_packages
from bridge.runtimes.releases import (
    BARRACUDA,
    ENGINES,
    INFERENCE_ENGINE,
    MLAGENTS,
    SENTIS,
    VERSION,
    version_numbers,
    version_order,
)
from bridge.runtimes.table import RUNTIMES, Runtime

_PACKAGE_OF_NAME = {"barracuda": BARRACUDA, "sentis": SENTIS, "inference-engine": INFERENCE_ENGINE}
# Sentis 1.2.0 was only ever published with this suffix, so it is the version that the table means.
_PUBLISHED_AS = {(SENTIS, "1.2.0-exp.2"): "1.2.0"}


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
    found = _from_runtime_name(name)
    if found:
        return found
    version = releases.typed_version(name)
    found = _from_release(version) if version else None
    if found:
        return found
    # os.path, unlike pathlib, does not raise on an unknown ~user or an overlong name.
    folder = os.path.expanduser(text)  # noqa: PTH111
    if text and os.path.exists(folder):  # noqa: PTH110
        return _from_project(Path(folder))
    raise _unknown_target(text, name)


def _unknown_target(text: str, name: str) -> InputError:
    """The error for a target as it was typed (`text`). `name` is its normalized spelling."""
    names = []
    versions: list[str] = []
    for runtime in RUNTIMES:
        names.append(runtime.name)
        versions += runtime.mlagents
    nearest = difflib.get_close_matches(name[:100], names + versions, n=1, cutoff=0.5)
    suggestion = f"Did you mean {nearest[0]}? " if nearest else ""
    return InputError(
        f"The target {text!r} is not a runtime, an ML-Agents version that we know, or a folder. {suggestion}"
        f"Give a runtime ({', '.join(names)}), a package version ({', '.join(versions)}) or your Unity project's "
        "folder.",
        code="unknown-target",
    )


def project_engines(packages: ProjectPackages) -> dict[str, str]:
    """The version of the engine that a project's ML-Agents runs on, by package; without ML-Agents, of each engine."""
    engines = {}
    for name in ENGINES:
        if name in packages.versions:
            package = _true_package(name, packages.versions[name])
            engines[package] = packages.versions.get(package, packages.versions[name])
    # A project can hold a second engine for other uses; ML-Agents compiles against only one.
    used = set(packages.dependencies)
    if not used and MLAGENTS in packages.versions:
        major = version_numbers(packages.versions[MLAGENTS])[0]
        used = {releases.ENGINE_OF_MAJOR.get(major, INFERENCE_ENGINE)}
    if used & engines.keys():
        return {name: version for name, version in engines.items() if name in used}
    # Without a lock file, an engine that the manifest lists says nothing of the one that ML-Agents brings with it.
    if used and not packages.locked and packages.dependencies.isdisjoint(packages.versions):
        return {}
    return engines


def _from_runtime_name(name: str) -> Target | None:
    """The runtimes whose names start so, or else the neighbors of a version of an engine that we have not run."""
    named = []
    for runtime in RUNTIMES:
        if any(re.match(rf"{re.escape(name)}($|[-.])", known) for known in _known_as(runtime)):
            named.append(runtime)
    if named:
        return Target(tuple(named))
    engine = re.fullmatch(rf"({'|'.join(_PACKAGE_OF_NAME)})-?v?({VERSION})", name)
    if not engine or version_numbers(engine[2])[0] > 3:
        return None
    package = _true_package(_PACKAGE_OF_NAME[engine[1]], engine[2])
    return _from_engine(package, engine[2], f"The target is {engine[1]} {engine[2]}")


def _known_as(runtime: Runtime) -> list[str]:
    """From 2.4, Unity calls Inference Engine Sentis again."""
    if runtime.package == INFERENCE_ENGINE and version_numbers(runtime.version) >= (2, 4):
        return [runtime.name, f"sentis-{runtime.version}"]
    return [runtime.name]


def _true_package(package: str, version: str) -> str:
    """From 2.2, a version of Sentis is that version of the Inference Engine package."""
    if package == SENTIS and version_numbers(version) >= (2, 2):
        return INFERENCE_ENGINE
    return package


def _from_release(version: str) -> Target | None:
    """Every runtime that an ML-Agents version may get. None if its major number is one that we don't know."""
    _refuse_old(version)
    package = releases.ENGINE_OF_MAJOR.get(version_numbers(version)[0])
    if package is None:
        return None
    known = releases.releases_meant(version)
    meant = known or [releases.nearest_release(version)]
    runtimes: list[Runtime] = []
    for release in meant:
        possible = _from_minimum(package, releases.MINIMUM_ENGINE[release])
        if release in releases.OTHER_ENGINE:
            possible += _neighbors(*releases.OTHER_ENGINE[release])
        runtimes += _as_driven_by(release, possible)
    # Of two releases that may get one runtime, the older decides whether it has the Deterministic Inference box.
    by_name: dict[str, Runtime] = {}
    for runtime in runtimes:
        by_name.setdefault(runtime.name, runtime)
    chosen = tuple(by_name[row.name] for row in RUNTIMES if row.name in by_name)

    minimum = releases.MINIMUM_ENGINE[meant[-1]]
    uses = f"ML-Agents {meant[-1]} uses {package} {minimum} or later"
    if meant[-1] != version and not known:
        uses = f"ML-Agents {version} is taken to be like {meant[-1]}, which uses {package} {minimum} or later"
    if _is_newer_than_any_run(package, minimum) or not known:
        return Target(chosen, (_untested_version(uses, package, minimum, chosen),))
    return Target(chosen)


def _from_project(folder: Path) -> Target:
    """The runtimes that the Unity project at or above `folder` has installed, or may get."""
    project = find_project(folder)
    if project is None:
        raise InputError(
            f"{folder} is not in a Unity project: neither it nor a folder above it has Packages/manifest.json. "
            "Give the folder that holds Assets and Packages.",
            code="not-a-project",
        )
    packages = read_packages(project)
    findings = _stale_lock(project, packages)
    mlagents = packages.versions.get(MLAGENTS)
    engines = project_engines(packages)
    if mlagents:
        _refuse_old(mlagents)
        release = None if engines else _from_release(mlagents)
        if release:
            return Target(release.runtimes, (*findings, *release.findings))
    elif engines and MLAGENTS not in packages.asked | packages.locked:
        message = f"No version of {MLAGENTS} was found in {project}, so the target is the runtime installed there."
        findings.append(Finding("target-no-mlagents", "warning", message))
    if not engines:
        raise InputError(
            f"Found no version of {MLAGENTS} that we know in {project / 'Packages'}. Add the package and open the "
            "project in Unity once, or give its version as the target, such as 3.0.0.",
            code="target-no-mlagents",
        )

    runtimes: list[Runtime] = []
    for package, version in engines.items():
        installed = _from_engine(package, version, f"{project} has {package} {version}")
        findings += installed.findings
        runtimes += _from_minimum(package, version) if package in packages.minimums else installed.runtimes
    if mlagents and runtimes != _as_driven_by(mlagents, runtimes):
        runtimes = _as_driven_by(mlagents, runtimes)
        message = f"{project} has ML-Agents {mlagents}, which has no Deterministic Inference box on any runtime."
        findings.append(Finding("target-no-switch", "note", message, _names(runtimes)))
    return Target(tuple(runtimes), tuple(findings))


def _from_engine(package: str, version: str, found: str) -> Target:
    """The row for a version of an engine, or else its neighbors and a warning that starts with `found`."""
    runtimes = tuple(_neighbors(package, version))
    if runtimes[0].version == _PUBLISHED_AS.get((package, version), version):
        return Target(runtimes)
    return Target(runtimes, (_untested_version(found, package, version, runtimes),))


def _rows(package: str, version: str) -> list[Runtime]:
    """The rows of an engine, oldest first. Sentis 1 and 2 differ so much that neither stands in for the other."""
    rows = [runtime for runtime in RUNTIMES if runtime.package == package]
    same_major = [row for row in rows if version_numbers(row.version)[0] == version_numbers(version)[0]]
    return same_major if package == SENTIS and same_major else rows


def _neighbors(package: str, version: str) -> list[Runtime]:
    """The row for a version of an engine, or else the rows on either side of it."""
    rows = _rows(package, version)
    order = version_order(_PUBLISHED_AS.get((package, version), version))
    below = [row for row in rows if version_order(row.version) <= order]
    if below and version_order(below[-1].version) == order:
        return below[-1:]
    above = rows[len(below) :]
    return below[-1:] + above[:1]


def _from_minimum(package: str, version: str) -> list[Runtime]:
    """The rows for this version of an engine and every later one: the Editor raises a dependency as it sees fit."""
    rows = _rows(package, version)
    oldest = _neighbors(package, version)[0]
    return rows[rows.index(oldest) :]


def _as_driven_by(mlagents: str, runtimes: list[Runtime]) -> list[Runtime]:
    """The Deterministic Inference box belongs to ML-Agents, whichever engine is under it."""
    if version_numbers(mlagents)[:2] >= releases.FIRST_WITH_SWITCH:
        return runtimes
    return [replace(runtime, deterministic_switch=False) for runtime in runtimes]


def _is_newer_than_any_run(package: str, version: str) -> bool:
    newest = [runtime for runtime in RUNTIMES if runtime.package == package][-1]
    return version_order(version) > version_order(newest.version)


def _untested_version(found: str, package: str, version: str, runtimes: tuple[Runtime, ...]) -> Finding:
    names = _names(runtimes)
    gap = "We have no results for exactly that"
    if _is_newer_than_any_run(package, version):
        gap = "That is newer than any runtime that was run"
    message = f"{found}. {gap}, so checks use {' and '.join(names)}. Try the model with `validate --shipped` too."
    return Finding("target-near", "warning", message, names)


def _stale_lock(project: Path, packages: ProjectPackages) -> list[Finding]:
    """Unity never installs less than the manifest asks for, so such a lock file predates an edit of the manifest."""
    findings = []
    for name in (MLAGENTS, *ENGINES):
        asked, locked = packages.asked.get(name, ""), packages.locked.get(name, "")
        if not (re.fullmatch(VERSION, asked) and re.fullmatch(VERSION, locked)):
            continue
        if version_order(asked) > version_order(locked):
            message = f"{project} asks for {name} {asked}, but still has {locked}. Open it in Unity, then run again."
            findings.append(Finding("target-stale-lock", "warning", message))
    return findings


def _refuse_old(version: str) -> None:
    if version_numbers(version)[0] < 2:
        raise UnsupportedError(
            f"ML-Agents {version} is too old: Unity packages before 2.0 cannot load model format 3 (obs_i inputs, "
            f"chosen discrete actions). Upgrade {MLAGENTS} to 2.0.1 or later. If {version} is your Python package's "
            "version, give the one in Unity's Package Manager instead.",
            code="target-too-old",
        )


def _names(runtimes: Iterable[Runtime]) -> tuple[str, ...]:
    return tuple(runtime.name for runtime in runtimes)
