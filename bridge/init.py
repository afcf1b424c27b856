"""The `init` job: a commented profile of what a checkpoint holds, and of what must still be said."""

import json
import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.convert.naming import default_name
from bridge.convert.request import as_profile
from bridge.errors import InputError, MissingKeyError
from bridge.files import write_atomically
from bridge.findings import Finding, Result
from bridge.profile import Profile, is_profile
from bridge.profile.frameworks import FRAMEWORKS, Framework
from bridge.profile.model import source_keys
from bridge.sources.detect import open_checkpoint

if TYPE_CHECKING:
    from bridge.builder import ContractModule

_EXAMPLES = {
    "behavior": "Assets/Agent.prefab",
    "deterministic": "true",
    "target": "3.0.0",
    "validate": "{build: builds/Game.x86_64, episodes: 20, min_mean_reward: 0.5}",
}


@dataclass(frozen=True, kw_only=True)
class DraftResult(Result):
    """`missing` lists the keys that must be filled in before the profile converts."""

    missing: tuple[str, ...] = ()


def draft_profile(checkpoint: Path, output: Path | None, *, policy: str | None, force: bool) -> DraftResult:
    from bridge.convert.pipeline import assemble

    if is_profile(checkpoint):
        raise InputError(f"{checkpoint} is a profile already. Name a checkpoint.")
    profile, _ = as_profile(checkpoint, policy=policy)
    path = output or Path()
    path = path / f"{default_name(profile.source.checkpoint)}.yaml" if path.is_dir() else path
    if not is_profile(path):
        raise InputError(f"A profile's name must end in .yaml, and {path} does not. Choose another.")
    if path.exists() and not force:
        raise InputError(f"{path} exists, and may hold your edits. Choose another name with -o, or pass --force.")
    module, gap = None, MissingKeyError("")
    with open_checkpoint(profile.source) as opened:
        framework = opened.framework
        try:
            assembly = assemble(profile, opened)
            module, findings = assembly.module, assembly.findings
        except MissingKeyError as error:
            message = f"{error.reason} Fill in {', '.join(error.keys)}, marked FILL IN in {path}."
            gap, findings = error, (Finding(error.code, "warning", message),)
    missing = tuple(gap.keys)
    if module and any(sensor.kind == "buffer" for sensor in module.behavior.sensors):
        message = f"No one file with a buffer sensor serves every runtime. Fill in target, marked FILL IN in {path}."
        missing, findings = ("target",), (*findings, Finding("target-needed", "warning", message))
    lines = [*_source(profile, path, framework, module, gap), *_agent(module, gap), *_rest(path, missing)]
    notes = [] if missing else [line for one in findings for line in _comment(f"{one.severity}: {one.message}")]
    write_atomically(path, "\n".join([*notes, *lines, ""]).encode(errors="backslashreplace"))
    return DraftResult(input=str(checkpoint), output=str(path), findings=findings, missing=missing)


def _source(
    profile: Profile, path: Path, framework: Framework, module: "ContractModule | None", gap: MissingKeyError
) -> Iterator[str]:
    for found in (module.policy.description, *module.policy.facts) if module else (gap.reason,):
        yield from _comment(found)
    yield "source:"
    yield f"  checkpoint: {_quoted(_relative(profile.source.checkpoint, path.parent))}"
    # The last row takes any torch file, so that detection says nothing worth keeping.
    if not any(key.startswith("source.framework") for key in gap.keys) and framework is not FRAMEWORKS[-1]:
        yield f"  framework: {framework.name}"
    if profile.source.policy:
        yield f"  policy: {_quoted(profile.source.policy)}"
    yield from (f"  {line}" for line in _to_fill(gap, "source."))
    yield "  # Optional:"
    for key, description in source_keys(framework).items():
        if key not in ("checkpoint", "framework", "policy") and f"source.{key}" not in gap.keys:
            yield from (f"  {line}" for line in _comment(f"  {key}: {description}"))


def _agent(module: "ContractModule | None", gap: MissingKeyError) -> Iterator[str]:
    if module is None:
        if wanted := list(_to_fill(gap, "actions.")):
            yield from ("actions:", *(f"  {line}" for line in wanted))
        yield from _to_fill(gap, "")
        return
    yield "# Unity's sensors in obs_i order; images as [C, H, W]. A flat vector may be split across several."
    yield "observations:"
    for sensor in module.observations.sensors:
        yield f"  - {{shape: {list(sensor.shape)}{f', key: {_quoted(sensor.key)}' if sensor.key else ''}}}"
    yield "# Branches that were flattened for training may be written as Unity has them, such as [3, 3, 3] for 27."
    yield f"actions: {{continuous: {module.behavior.continuous}, branches: {list(module.behavior.branches)}}}"


def _rest(path: Path, missing: tuple[str, ...]) -> Iterator[str]:
    name = path.with_suffix(".onnx").name
    yield f"output: {_quoted(f'out/{name}')}"
    for key, example in _EXAMPLES.items():
        field = Profile.model_fields["validation" if key == "validate" else key]
        if key == "target" and key in missing:
            yield f"# target: {example}  # FILL IN: a buffer sensor needs your ML-Agents package version"
        else:
            yield from (*_comment(str(field.description)), f"# {key}: {example}")


def _to_fill(gap: MissingKeyError, prefix: str) -> Iterator[str]:
    """Commented out, so that an example is never converted as if it were the truth."""
    for key, example in gap.keys.items():
        if key.startswith(prefix) and (prefix or not key.startswith(("source.", "actions."))):
            yield f"# {_one_line(f'{key.removeprefix(prefix)}: {example}')}  # FILL IN, and remove the first #"


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # Another drive.
        return path.resolve().as_posix()


def _quoted(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_./][\w./-]*", text) and text.lower() != "null"
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _one_line(text: str) -> str:
    """Text from a checkpoint must not be able to end a comment and start a key."""
    return "".join(character if character.isprintable() else " " for character in text)


def _comment(text: str) -> list[str]:
    return textwrap.wrap(_one_line(text), 116, initial_indent="# ", subsequent_indent="#     ")
