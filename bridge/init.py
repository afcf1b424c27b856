"""The `init` job: a commented profile of what a checkpoint holds, and of what must still be said."""

import json
import os
import re
import textwrap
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
from bridge.profile.model import EDITOR, SIMULATED, source_keys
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


def draft_profile(
    checkpoint: Path,
    output: Path | None,
    *,
    policy: str | None,
    force: bool,
    behavior: str | None = None,
    behavior_name: str | None = None,
) -> DraftResult:
    """Write a profile for `checkpoint`, to the file or into the folder `output`. It is fitted to any `behavior`."""
    from bridge.convert.pipeline import assemble

    if is_profile(checkpoint):
        raise InputError(f"{checkpoint} is a profile already. Name a checkpoint.")
    profile, _ = as_profile(checkpoint, policy=policy, behavior=behavior, behavior_name=behavior_name)
    path = _profile_path(profile, output, force=force)

    module: ContractModule | None = None
    asked: dict[str, str] = {}
    with open_checkpoint(profile.source) as opened:
        try:
            assembly = assemble(profile, opened)
        except MissingKeyError as error:
            asked, found = error.keys, [error.reason]
            message = f"{error.reason} Fill in {', '.join(asked)}, marked FILL IN in {path}."
            findings = [Finding(error.code, "warning", message)]
        else:
            module, findings = assembly.module, list(assembly.findings)
            found = [module.policy.description, *module.policy.facts]
    if module and any(sensor.kind == "buffer" for sensor in module.behavior.sensors):
        message = f"No one file with a buffer sensor serves every runtime. Fill in target, marked FILL IN in {path}."
        findings.append(Finding("target-needed", "warning", message))
        asked = {"target": f"{_EXAMPLES['target']}  # A buffer sensor needs your ML-Agents package version."}

    lines = []
    if not asked:
        for finding in findings:
            lines += _comment(f"{finding.severity}: {finding.message}")
    for text in found:
        lines += _comment(text)
    lines += _source_lines(profile, path, opened.framework, asked)
    if module:
        lines += _agent_lines(module)
    lines += _remaining_lines(profile, path, asked)
    write_atomically(path, "\n".join([*lines, ""]).encode(errors="backslashreplace"))
    return DraftResult(input=str(checkpoint), output=str(path), findings=tuple(findings), missing=tuple(asked))


def _profile_path(profile: Profile, output: Path | None, *, force: bool) -> Path:
    path = output or Path()
    if path.is_dir():
        path = path / f"{default_name(profile.source.checkpoint)}.yaml"
    if not is_profile(path):
        raise InputError(f"A profile's name must end in .yaml, and {path} does not. Choose another.")
    if path.exists() and not force:
        raise InputError(f"{path} exists, and may hold your edits. Choose another name with -o, or pass --force.")
    return path


def _source_lines(profile: Profile, path: Path, framework: Framework, asked: dict[str, str]) -> list[str]:
    lines = [f"checkpoint: {_quoted(_relative(profile.source.checkpoint, path.parent))}"]
    # The last row takes any torch file, so that detection says nothing worth keeping.
    if "source.framework" not in asked and framework is not FRAMEWORKS[-1]:
        lines.append(f"framework: {framework.name}")
    if profile.source.policy:
        lines.append(f"policy: {_quoted(profile.source.policy)}")
    lines += _lines_to_fill(asked, "source.")
    lines.append("# Optional:")
    for key, description in source_keys(framework).items():
        if key not in ("checkpoint", "framework", "policy") and f"source.{key}" not in asked:
            lines += _comment(f"  {key}: {description}")
    return _section("source", lines)


def _agent_lines(module: "ContractModule") -> list[str]:
    entries = []
    for sensor in module.observations.sensors:
        fields = [f"shape: {list(sensor.shape)}"]
        if sensor.key:
            fields.append(f"key: {_quoted(sensor.key)}")
        if sensor.goal:
            fields.append("goal: true")
        if sensor.ignore:
            fields.append("ignore: true")
        entries.append("- {" + ", ".join(fields) + "}")
    return [
        "# Unity's sensors in obs_i order; images as [C, H, W]. A flat vector may be split across several.",
        *_section("observations", entries),
        "# Branches that were flattened for training may be written as Unity has them, such as [3, 3, 3] for 27.",
        f"actions: {{continuous: {module.behavior.continuous}, branches: {list(module.behavior.branches)}}}",
    ]


def _remaining_lines(profile: Profile, path: Path, asked: dict[str, str]) -> list[str]:
    lines = []
    if actions := _lines_to_fill(asked, "actions."):
        lines += _section("actions", actions)
    others = {key: value for key, value in asked.items() if not key.startswith(("source.", "actions."))}
    lines += _lines_to_fill(others, "")
    lines.append(f"output: {_quoted('out/' + path.with_suffix('.onnx').name)}")
    if profile.behavior:
        place = str(profile.behavior)
        if place not in (EDITOR, SIMULATED):
            place = _relative(profile.behavior, path.parent)
        lines.append(f"behavior: {_quoted(place)}")
    if profile.behavior_name:
        lines.append(f"behavior_name: {_quoted(profile.behavior_name)}")
    for key, example in _EXAMPLES.items():
        if key not in asked and key not in profile.model_fields_set:
            field = Profile.model_fields["validation" if key == "validate" else key]
            lines += [*_comment(str(field.description)), f"# {key}: {example}"]
    return lines


def _section(name: str, lines: list[str]) -> list[str]:
    return [f"{name}:", *(f"  {line}" for line in lines)]


def _lines_to_fill(asked: dict[str, str], prefix: str) -> list[str]:
    """The asked keys under `prefix`. They are comments, so that an example is never converted as if it were true."""
    lines = []
    for key, example in asked.items():
        if key.startswith(prefix):
            lines.append(_one_line(f"# {key.removeprefix(prefix)}: {example}  # FILL IN, and remove the first #"))
    return lines


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # Another drive.
        return path.resolve().as_posix()


def _quoted(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_./][\w./-]*", text) and text.lower() != "null"
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _one_line(text: str) -> str:
    """Blank out line breaks and the like, so that text from a checkpoint cannot end a comment and start a key."""
    return "".join(character if character.isprintable() else " " for character in text)


def _comment(text: str) -> list[str]:
    return textwrap.wrap(_one_line(text), 116, initial_indent="# ", subsequent_indent="#     ")
