"""Compiling the Unity package with the stand-ins beside this file, and talking to the result."""

import contextlib
import functools
import json
import os
import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bridge.runtimes import RUNTIMES
from bridge.unity.install import PACKAGE, templates

DOTNET = shutil.which("dotnet")
ENVIRONMENT = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
    "DOTNET_NOLOGO": "1",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    "DOTNET_EnableDiagnostics": "0",
    "DOTNET_TieredPGO": "0",
}
# Each ML-Agents version, with the runtime that it pins.
VERSIONS = {
    "2.0.1": "barracuda-2.0.0",
    "2.3.0-exp.3": "barracuda-3.0.0",
    "3.0.0": "sentis-2.1.0",
    "4.0.0": "inference-engine-2.2.1",
}


def environment() -> dict[str, str]:
    return os.environ | ENVIRONMENT


def packages(version: str | None, runtime: str | None = None) -> dict[str, str]:
    """What a project has installed: a version of ML-Agents or none, and a runtime, by default the one that it pins."""
    (row,) = (row for row in RUNTIMES if row.name == (runtime or VERSIONS[version]))
    return {row.package: row.version} | ({"com.unity.ml-agents": version} if version else {})


def defines(assembly: str, installed: dict[str, str]) -> set[str] | None:
    """What an assembly definition's version defines give with these packages; None if Unity would leave it out."""

    def order(text):
        number, _, preview = text.partition("-")
        return tuple(map(int, number.split("."))), not preview

    (file,) = (templates() / assembly).glob("*.asmdef")
    definition = json.loads(file.read_text())
    found = set()
    for rule in definition["versionDefines"]:
        low, *high = rule["expression"].strip("[]").split(",")
        version = installed.get(rule["name"])
        if version and order(low) <= order(version) and all(order(version) <= order(limit) for limit in high):
            found.add(rule["define"])
    for constraint in definition["defineConstraints"]:
        if not set(constraint.split(" || ")) & (found | {"UNITY_EDITOR"}):
            return None
    return found


@functools.cache
def _sdk() -> tuple[Path, list[Path], str]:
    """The compiler, the reference assemblies and their framework version. Calling csc needs no NuGet and no server."""
    listing = subprocess.run([DOTNET, "--list-sdks"], capture_output=True, text=True, env=environment())
    version, folder = re.findall(r"(\S+) \[(.+)\]", listing.stdout)[-1]
    major = version.split(".")[0]
    pack = sorted((Path(folder).parent / "packs" / "Microsoft.NETCore.App.Ref").glob(f"{major}.*/ref/net*"))[-1]
    wanted = "Runtime Collections Linq Console Memory Text.Json Text.Encoding.Extensions Security.Cryptography"
    references = [pack / f"System.{name}.dll" for name in wanted.split()]
    return Path(folder, version, "Roslyn", "bincore", "csc.dll"), references, f"{major}.0.0"


def compile_package(installed: dict[str, str], folder: Path, *, editor: bool) -> Path:
    """Any warning fails. The language is C# 7.3, the newest that Unity 2019.4 takes."""
    compiler, references, framework = _sdk()
    symbols = {"UNITY_EDITOR" if editor else "UNITY_STANDALONE"}
    folders = []
    for assembly in ("Inference", "Components", "Runtime", "Editor")[: 4 if editor else 3]:
        own = defines(assembly, installed)
        if own is not None:
            symbols |= own
            folders.append(templates() / assembly)
    if "BRIDGE_MLAGENTS" in symbols:
        folders.append(templates() / "Samples~")
    # The stand-ins offer only the engine that is installed, whatever the package's defines say.
    symbols |= {f"STANDIN_{name.rpartition('.')[2].upper()}" for name in installed if "ml-agents" not in name}
    if installed.get("com.unity.ml-agents", "").startswith("2.0."):
        symbols.add("STANDIN_MLAGENTS_2_0")
    sources = [file for each in (*folders, Path(__file__).parent / "standins") for file in each.rglob("*.cs")]
    program = folder / "StandIn.dll"
    options = ["-nologo", "-noconfig", "-nostdlib", "-langversion:7.3", "-warnaserror", f"-out:{program}"]
    options += [f"-define:{symbol}" for symbol in symbols] + [f"-reference:{file}" for file in references]
    done = subprocess.run([DOTNET, compiler, *options, *sources], capture_output=True, text=True, env=environment())
    assert done.returncode == 0, done.stdout + done.stderr
    settings = {"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": framework}}}
    program.with_suffix(".runtimeconfig.json").write_text(json.dumps(settings))
    return program


def executable(path: Path, *command: object) -> Path:
    """A program at `path` that runs `command` with its own arguments added."""
    path.parent.mkdir(parents=True, exist_ok=True)
    words = " ".join(f'"{word}"' for word in command)
    if sys.platform == "win32":
        path = path.with_suffix(".cmd")
        path.write_text(f"@{words} %*\n")
    else:
        path.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        path.chmod(0o755)
    return path


def make_project(folder: Path, version: str | None = "3.0.0", *, listed: bool = False) -> Path:
    """An empty Unity project with that version of ML-Agents, and with our package in its manifest if `listed`."""
    for name in ("Assets", "Packages", "ProjectSettings"):
        (folder / name).mkdir(parents=True)
    dependencies = {"com.unity.ml-agents": version} if version else {}
    dependencies |= {PACKAGE: "file:../../unity_templates"} if listed else {}
    (folder / "Packages" / "manifest.json").write_text(json.dumps({"dependencies": dependencies}))
    (folder / "ProjectSettings" / "ProjectVersion.txt").write_text("m_EditorVersion: 2023.2.20f1\n")
    return folder.resolve()


def toy_model(shapes: dict[str, list[int]], repeats: dict[str, str] | None = None, **more: object) -> bytes:
    """A model for the stand-in engines; see standins/Engines.cs."""
    declared = {name: [-1, *shape] for name, shape in shapes.items()}
    return json.dumps({"shapes": declared, "repeats": repeats or {}, **more}).encode()


class Game:
    """A running stand-in player. `step` counts the game's steps, and `applied` is the last action that it took."""

    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process
        self._receive()

    def exchange(self, side_channel: bytes, action: int = 0) -> bytes:
        self._process.stdin.write(struct.pack("<ii", action, len(side_channel)) + side_channel)
        self._process.stdin.flush()
        return self._receive()

    def _receive(self) -> bytes:
        self.step, self.applied, size = struct.unpack("<iii", self._process.stdout.read(12))
        return self._process.stdout.read(size)


@contextlib.contextmanager
def play(program: Path, *arguments: object) -> Iterator[Game]:
    command = [DOTNET, program, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment()) as game:
        try:
            yield Game(game)
        finally:
            game.kill()
