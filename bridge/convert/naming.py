"""Where a model is written."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from bridge.errors import InputError
from bridge.profile import Profile
from bridge.sources.detect import located
from bridge.sources.table import Contents

_FIELD = re.compile(r"\{(\w+)(?::(0?\d{1,2})d?)?\}")
FIELDS = ("name", "run", "policy", "step")


@dataclass(frozen=True)
class Identity:
    """What tells one model of a batch from another: the fields of an output pattern."""

    name: str
    run: str
    policy: str | None
    step: int | None


def survey(profile: Profile) -> Contents:
    with located(profile.source) as (framework, path):
        contents: Contents = framework.module("find").survey(path)
    return contents


def default_name(checkpoint: Path) -> str:
    """The name, without a suffix, of a checkpoint's model. It is never that of the checkpoint itself."""
    return _stem(Path(os.path.abspath(checkpoint))) + ".unity" * (checkpoint.suffix.lower() == ".onnx")  # noqa: PTH100


def identify(profile: Profile, contents: Contents) -> Identity:
    path = Path(os.path.abspath(profile.source.checkpoint))  # noqa: PTH100 (resolve() would follow links)
    name = _stem(path)
    policy = profile.source.policy or (contents.policies[0] if len(contents.policies) == 1 else None)
    numbers = re.findall(r"\d{1,15}", name)
    step = contents.step if contents.step is not None else int(numbers[-1]) if numbers else None
    return Identity(name, contents.run or path.parent.name, policy, step)


def has_fields(output: Path | None) -> bool:
    return output is not None and _FIELD.search(str(output)) is not None


def fill(pattern: Path, identity: Identity) -> Path:
    """A name from a checkpoint becomes one harmless piece of a file name, whatever it holds."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in FIELDS:
            known = ", ".join(f"{{{name}}}" for name in FIELDS)
            raise InputError(f"output has the unknown field {match[0]}. The fields are {known}.", code="bad-profile")
        found = getattr(identity, match[1])
        if found is None and match[1] == "step":
            raise InputError(f"output uses {{step}}, but {identity.name} records none. Use {{name}} instead.")
        text = re.sub(
            r'[\x00-\x1f<>:"/\\|?*{}\ud800-\udfff]|^\.|[. ]$', "_", "default" if found is None else str(found)
        )
        return text[:120].rjust(int(match[2] or 0), "0") or "_"

    return Path(_FIELD.sub(value, str(pattern)))


def output_path(profile: Profile, is_live: bool = False) -> Path:
    """The profile's `output` with its fields filled; a folder, or none, gets the checkpoint's name."""
    checkpoint, output = profile.source.checkpoint, profile.output or Path()
    if os.path.isdir(output):  # noqa: PTH112 (never raises)
        output /= f"{default_name(checkpoint)}.onnx"
    if has_fields(output):
        needs_contents = not is_live and any(match[1] != "name" for match in _FIELD.finditer(str(output)))
        output = fill(output, identify(profile, survey(profile) if needs_contents else Contents()))
    if not is_live and os.path.realpath(output) == os.path.realpath(checkpoint):
        raise InputError(f"The output {output} is the checkpoint itself, which would be lost. Choose another name.")
    return output


def _stem(path: Path) -> str:
    name = path.name if os.path.isdir(path) else path.stem.removesuffix(".tar")  # noqa: PTH112 (never raises)
    return re.sub("[{}]", "_", name) or "model"
