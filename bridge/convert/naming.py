"""Where a model is written."""

import difflib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from bridge.checkpoints.contents import Contents
from bridge.errors import InputError
from bridge.profile import Profile
from bridge.sources.detect import OpenCheckpoint, open_checkpoint

_FIELD = re.compile(r"\{(\w+)(?::(0?\d{1,2})d?)?\}")
# What no system allows in a file's name, braces, and a dot or space where Windows or Unity would trip over it.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*{}\ud800-\udfff]|^\.|[. ]$')
FIELDS = ("name", "run", "policy", "step")


@dataclass(frozen=True)
class OutputFields:
    """What tells one model of a batch from another: the fields of an output pattern."""

    name: str
    run: str
    policy: str | None
    step: int | None


def survey(profile: Profile) -> Contents:
    """The policies, step and run that the profile's checkpoint records, read without its weights."""
    with open_checkpoint(profile.source) as checkpoint:
        return checkpoint.contents


def default_name(checkpoint: Path) -> str:
    """The name, without a suffix, of a checkpoint's model. It is never that of the checkpoint itself."""
    name = _stem(Path(os.path.abspath(checkpoint)))  # noqa: PTH100 (resolve() would follow links)
    if checkpoint.suffix.lower() == ".onnx":
        name += ".unity"
    return name


def output_fields(profile: Profile, contents: Contents) -> OutputFields:
    """The value of each field, from what the checkpoint records, or else from its path."""
    path = Path(os.path.abspath(profile.source.checkpoint))  # noqa: PTH100 (resolve() would follow links)
    name = _stem(path)
    policy = profile.source.policy or None
    if policy is None and len(contents.policies) == 1:
        policy = contents.policies[0]
    step = contents.step
    numbers = re.findall(r"\d{1,15}", name)
    # Where a kind chooses among a run's files, the numbers are those in the run's name, such as its date.
    if step is None and numbers and not profile.source.checkpoint_kind:
        step = int(numbers[-1])
    return OutputFields(name, contents.run or path.parent.name, policy, step)


def has_fields(output: Path | None) -> bool:
    """Whether `output` is a pattern, such as out/{step}.onnx."""
    return output is not None and bool(_fields_in(output))


def output_path(profile: Profile, opened: OpenCheckpoint | None = None, *, is_live: bool = False) -> Path:
    """The profile's `output` with its fields filled; a folder, or none, gets the checkpoint's name."""
    checkpoint = profile.source.checkpoint
    output = profile.output or Path()
    if os.path.isdir(output):  # noqa: PTH112 (never raises)
        output /= f"{default_name(checkpoint)}.onnx"
    used = _fields_in(output)
    if used:
        contents = Contents()
        if used != {"name"} and not is_live:
            contents = opened.contents if opened else survey(profile)
        output = _fill_pattern(output, output_fields(profile, contents))
    if not is_live and os.path.realpath(output) == os.path.realpath(checkpoint):
        raise InputError(f"The output {output} is the checkpoint itself, which would be lost. Choose another name.")
    return output


def _fields_in(output: Path) -> set[str]:
    """The fields that `output` uses, misspelled ones too. Other braces are just part of a folder's name: a{b}c."""
    used = set()
    for place in (output, *output.parents):
        for match in _FIELD.finditer(place.name):
            is_whole_name = match[0] == place.name
            is_file = place == output and bool(output.suffix)
            is_misspelled = bool(difflib.get_close_matches(match[1].lower(), FIELDS))
            seems_meant = is_whole_name or is_file or is_misspelled
            if match[1] in FIELDS or (seems_meant and not os.path.isdir(place)):  # noqa: PTH112 (never raises)
                used.add(match[1])
    return used


def _fill_pattern(pattern: Path, fields: OutputFields) -> Path:
    """A name from a checkpoint becomes one harmless piece of a file name, whatever it holds."""
    used = _fields_in(pattern)

    def text_of(match: re.Match[str]) -> str:
        field, width = match[1], int(match[2] or 0)
        if field not in used:
            return match[0]
        if field not in FIELDS:
            known = ", ".join(f"{{{name}}}" for name in FIELDS)
            raise InputError(f"output has the unknown field {match[0]}. The fields are {known}.", code="bad-profile")
        value = getattr(fields, field)
        if value is None and field == "step":
            raise InputError(f"output uses {{step}}, but {fields.name} records none. Use {{name}} instead.")
        if value is None:
            value = "default"
        return _UNSAFE.sub("_", str(value))[:120].rjust(width, "0") or "_"

    return Path(_FIELD.sub(text_of, str(pattern)))


def _stem(path: Path) -> str:
    name = path.name if os.path.isdir(path) else path.stem.removesuffix(".tar")  # noqa: PTH112 (never raises)
    return re.sub("[{}]", "_", name) or "model"
